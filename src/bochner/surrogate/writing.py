"""Predictions and statistics as files."""

import os
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bochner.arrays import Array, blocks
from bochner.data.readers.cells import inert
from bochner.data.writing import write_collection, write_mesh, write_records, write_table
from bochner.errors import InputError, listing
from bochner.files import PathLike, check_writable, replacing
from bochner.model.elsewhere import Elsewhere
from bochner.model.model import Model
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.surrogate.surrogate import Surrogate

# A mesh file gets one array for each point, and ParaView lists them all.
MOST_MESH_FIELDS = 1_000
KINDS = (".csv", ".npy", ".npz", ".vtu", ".pvd")


def file_kind(outputs: Outputs, path: PathLike) -> str:
    check_writable(path)
    kind = Path(path).suffix.lower()
    if kind not in KINDS:
        raise InputError(f"Cannot write {path}: the name must end in one of {listing(KINDS)}.")
    if kind in (".vtu", ".pvd"):
        _shared_mesh(outputs, path)
    return kind


def write_predictions(fitted: Model, points: Any, destination: PathLike | TextIO, mesh: Mesh | None = None) -> None:
    """One row, or one mesh array, for each point. Tables and .npy files are written a block at a time."""
    model = fitted if mesh is None else Elsewhere.of(fitted, mesh)
    outputs, reference = model.outputs, fitted.inputs.to_reference(fitted.query(points))
    moving = mesh is None and any(part.geometry.moved for part in fitted.parts)
    parts = (model.at_reference(reference[rows]) for rows in blocks(len(reference), outputs.size))
    if not isinstance(destination, str | os.PathLike) or (kind := file_kind(outputs, destination)) == ".csv":
        write_table(destination, outputs.labels(), (row.tolist() for part in parts for row in part))
    elif kind == ".npy":
        dtype = np.dtype([(q.name, float, q.shape) for q in outputs] if outputs.as_dict else float)
        header = {
            "descr": np.lib.format.dtype_to_descr(dtype),
            "fortran_order": False,
            "shape": (len(reference), *(outputs.shape or ())),
        }
        with replacing(destination) as scratch, scratch.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(part.tobytes() for part in parts)
    elif kind == ".npz":
        flat = model.at_reference(reference)
        arrays = {q.name or "values": outputs.part(flat, k) for k, q in enumerate(outputs)}
        nodes = {"points": np.array([own.points for own in fitted.meshes(reference)])} if moving else {}
        _write_archive(destination, outputs, nodes | arrays)
    elif len(reference) > MOST_MESH_FIELDS:
        raise InputError(f"A {kind} file takes at most {MOST_MESH_FIELDS} predictions. Write .npy.")
    else:

        def name(quantity: Quantity, row: str) -> str:
            return quantity.name if quantity.name and len(reference) == 1 else f"{quantity.name or 'prediction'}_{row}"

        rows, shapes = {str(k): row for k, row in enumerate(model.at_reference(reference))}, None
        if moving:
            shapes = dict(zip(rows, fitted.meshes(reference), strict=True))
        _write_on_mesh(destination, outputs, rows, name, shapes)


def write_bands(
    s: Surrogate[Any], points: Any, level: float, destination: PathLike | TextIO, mesh: Mesh | None
) -> None:
    """Each prediction, followed by the same names with `_low` and `_high`."""
    outputs, endings = s.outputs if mesh is None else Elsewhere.of(s.model, mesh).outputs, ("", "_low", "_high")
    table = s.model.inputs.decode(s.model.inputs.table(points, "points"))

    def rows(own: slice) -> list[Array]:
        return [outputs.flatten(values) for values in (s.predict(table[own], mesh), *s.band(table[own], level, mesh))]

    if not isinstance(destination, str | os.PathLike) or (kind := file_kind(outputs, destination)) == ".csv":
        parts = (np.hstack(rows(own)) for own in blocks(len(table), 3 * outputs.size))
        first, names = (
            next(parts, np.zeros((0, 0))),
            [label + ending for ending in endings for label in outputs.labels()],
        )
        write_table(destination, names, (row.tolist() for part in chain([first], parts) for row in part))
    elif kind == ".npz":
        flats = dict(zip(endings, rows(slice(None)), strict=True))
        arrays = {(q.name or "values") + e: outputs.part(flats[e], k) for e in endings for k, q in enumerate(outputs)}
        _write_archive(destination, outputs, arrays)
    elif kind == ".npy" or 3 * len(table) > MOST_MESH_FIELDS:
        raise InputError(
            f"Cannot write these bands to {destination}. Write .csv or .npz, or a .vtu file of a few points."
        )
    else:
        named = {
            f"{k}{e}": row for e, flat in zip(endings, rows(slice(None)), strict=True) for k, row in enumerate(flat)
        }
        moving = mesh is None and any(part.geometry.moved for part in s.model.parts)
        shapes = {str(k): shape for k, shape in enumerate(s.meshes(table))} if moving else None
        _write_on_mesh(
            destination, outputs, named, lambda quantity, key: f"{quantity.name or 'prediction'}_{key}", shapes
        )


def write_estimates(
    figures: Mapping[str, Array],
    names: Sequence[str],
    parts: Mapping[str, Array],
    labels: Sequence[str] | None,
    path: PathLike | None,
) -> None:
    """A row for each data set: its `figures`, its label last, and for each name its `parts`, whose keys end the
    columns' names. An .npy file holds a record array with the same names."""
    columns = {name: column + 0 for name, column in figures.items()}
    columns |= {name + ending: part[:, k] for k, name in enumerate(names) for ending, part in parts.items()}
    if path is not None and Path(path).suffix.lower() == ".npy":
        return write_records(path, columns)
    if path is not None and Path(path).suffix.lower() != ".csv":
        raise InputError(f"Cannot write {path}: the name must end in .csv or .npy.")
    if labels is not None:
        columns["label"] = np.array([inert(label) for label in labels], dtype=object)
    count = len(next(iter(columns.values())))
    chunks = (
        zip(*(c[rows].tolist() for c in columns.values()), strict=True) for rows in blocks(count, len(columns), 100_000)
    )
    return write_table(sys.stdout if path is None else path, list(columns), (row for chunk in chunks for row in chunk))


def statistic_fields(
    s: Surrogate[Any], levels: Sequence[float], thresholds: Sequence[float], sobol: bool
) -> dict[str, Array]:
    """Each statistic and its error bar by name, as flat rows.

    A field `given_success` of ones labels statistics that are. Their names do not change, since scripts read them.
    """

    def flat(values: Any) -> Array:
        return s.outputs.flatten(
            {name: v[None] for name, v in values.items()} if isinstance(values, dict) else values[None]
        )[0]

    def pairs() -> Iterator[tuple[str, Array, Array]]:
        bars = s.error_bars
        yield "mean", flat(s.mean()), flat(bars.mean())
        variance, spread = flat(s.variance()), flat(bars.variance())
        yield "variance", variance, spread
        yield "std", np.sqrt(variance), np.sqrt(variance + spread) - np.sqrt(variance)
        names = (f"quantile_{level:g}" for level in levels)
        yield from zip(
            names, s.outputs.flatten(s.quantile(levels)), s.outputs.flatten(bars.quantile(levels)), strict=True
        )
        for threshold in thresholds:
            yield f"above_{threshold:g}", flat(s.exceedance(threshold)), flat(bars.exceedance(threshold))
        if sobol:
            found: Any = s.sobol(s.inputs.independent_groups())
            names_of_sets = (next(iter(found.values())) if isinstance(found, dict) else found).names

            def indices(key: str) -> Array:
                return s.outputs.flatten(
                    {n: getattr(own, key) for n, own in found.items()}
                    if isinstance(found, dict)
                    else getattr(found, key)
                )

            for kind in ("first", "total"):
                labels = (f"{kind}_{name}" for name in names_of_sets)
                yield from zip(labels, indices(f"{kind}_field"), indices(f"{kind}_field_error"), strict=True)

    presence = {"presence": s.model.presence()} if any(part.geometry.domain for part in s.model.parts) else {}
    fields = {key: field for name, value, bar in pairs() for key, field in ((name, value), (f"{name}_error", bar))}
    label = {"given_success": np.ones(s.outputs.size)} if s.given_success else {}
    return presence | fields | label


def write_statistics(outputs: Outputs, fields: Mapping[str, Array], path: PathLike) -> None:
    """A table has a row for each output. An .npy file holds a record array with the statistics' names."""

    def name(quantity: Quantity, statistic: str) -> str:
        return f"{quantity.name}_{statistic}" if quantity.name else statistic

    kind = file_kind(outputs, path)
    if kind == ".csv":
        columns = np.column_stack(list(fields.values()))
        rows = ([inert(label), *row.tolist()] for label, row in zip(outputs.labels(), columns, strict=True))
        write_table(path, ["output", *fields], rows)
    elif kind == ".npy":
        write_records(
            path, {key: field.reshape(-1 if outputs.shape is None else outputs.shape) for key, field in fields.items()}
        )
    elif kind == ".npz":
        arrays = {name(q, key): outputs.part(field, k) for k, q in enumerate(outputs) for key, field in fields.items()}
        _write_archive(path, outputs, arrays)
    else:
        _write_on_mesh(path, outputs, fields, name)


def _write_archive(path: PathLike, outputs: Outputs, arrays: dict[str, Array]) -> None:
    """With the values of each named axis, such as the times, and the positions of a mesh."""
    axes = {mesh.name: mesh.coordinate for quantity in outputs for mesh in quantity.axes if mesh and mesh.name}
    if placed := [quantity.mesh for quantity in outputs if quantity.mesh and quantity.mesh.extent > 1]:
        axes["points"] = placed[0].positions
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in (axes | arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array))


def _shared_mesh(outputs: Outputs, path: PathLike) -> Mesh:
    """That of most dimensions. Quantities on lines beside it, and single numbers, become the file's field data."""
    placed = [(quantity.name, quantity.mesh) for quantity in outputs if quantity.mesh is not None]
    if not placed:
        raise InputError(f"Cannot write {path}: the model has no mesh. Give one with --mesh.")
    name, mesh = max(placed, key=lambda pair: pair[1].extent)
    if others := [own for own, other in placed if other.extent > 1 and not mesh.same_as(other)]:
        raise InputError(
            f"Cannot write {path}: {name} and {listing(others)} are on different meshes. Choose with --field."
        )
    return mesh


def _write_on_mesh(
    path: PathLike,
    outputs: Outputs,
    rows: Mapping[str, Array],
    name: Callable[[Quantity, str], str],
    shapes: Mapping[str, Mesh] | None = None,
) -> None:
    """In a .vtu file each time step is an array of its own. A .pvd file lists one .vtu file for each.

    A single row's shape is the file's mesh. Of several, each is an array of displacements from the mesh.
    """
    mesh, steady, by_time = _shared_mesh(outputs, path), [], defaultdict(list)
    written = next(iter(shapes.values())) if shapes and len(shapes) == 1 else mesh
    for key, shape in shapes.items() if shapes and len(shapes) > 1 else ():
        moved = np.pad(shape.points - mesh.points, ((0, 0), (0, 3 - mesh.points.shape[1])))
        steady.append((f"node_displacement_{key}", "point", moved))
    for key, row in rows.items():
        for k, quantity in enumerate(outputs):
            label, values, axis = name(quantity, key), row[outputs.columns[k]], quantity.mesh_axis
            if axis is None or quantity.mesh is None or not mesh.same_as(quantity.mesh):
                steady.append((label, "field", values))
                continue
            kind, count, values = (
                quantity.mesh.association or "point",
                quantity.layout[axis],
                values.reshape(quantity.layout),
            )
            if (steps := quantity.time_axis) is None:
                steady.append((label, kind, np.moveaxis(values, axis, 0).reshape(count, -1)))
                continue
            for time, step in zip(
                quantity.coordinate(steps).tolist(), np.moveaxis(values, [steps, axis], [0, 1]), strict=True
            ):
                by_time[time].append((label, kind, step.reshape(count, -1)))
    target = Path(path)
    if target.suffix.lower() == ".vtu":
        stepped = [
            (f"{label}({time:.9g})", kind, values) for time, arrays in by_time.items() for label, kind, values in arrays
        ]
        return write_mesh(target, written, steady + stepped)
    files = {time: f"{target.stem}_{k:04d}.vtu" for k, time in enumerate(sorted(by_time) or [0.0])}
    for time, file in files.items():
        write_mesh(target.with_name(file), written, steady + by_time[time])
    return write_collection(target, files)
