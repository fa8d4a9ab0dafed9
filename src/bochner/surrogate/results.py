"""Predictions and statistics as files."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from bochner.arrays import Array, blocks
from bochner.errors import InputError
from bochner.files.atomic import PathLike, check_writable, replacing
from bochner.files.meshes import write_fields
from bochner.files.tables import inert, print_table, write_table
from bochner.surrogate.model import Surrogate

# A mesh file gets one array for each point, and ParaView lists them all.
MOST_MESH_FIELDS = 1_000


def output_labels(s: Surrogate) -> Sequence[str]:
    return s.output_names or ["_".join(["u", *map(str, index)]) for index in np.ndindex(s.field_shape)]


def file_kind(s: Surrogate, path: PathLike) -> str:
    check_writable(path)
    kind = Path(path).suffix.lower()
    if kind not in (".csv", ".npy", ".vtu"):
        raise InputError(f"Cannot write {path}: the name must end in .csv, .npy or .vtu.")
    if kind == ".vtu" and s.mesh is None:
        raise InputError(f"Cannot write {path}: the model has no mesh. Give one with --mesh.")
    return kind


def write_predictions(s: Surrogate, points: Array, destination: PathLike | io.TextIOBase) -> None:
    """One row, or one mesh array, for each point. Tables and arrays are written a block at a time."""
    kind = "" if isinstance(destination, io.TextIOBase) else file_kind(s, destination)
    reference = s.inputs.query(points)
    parts = (s.at_reference(reference[rows]) for rows in blocks(len(reference), len(s.basis.offset)))
    rows = (row.tolist() for part in parts for row in part)
    if isinstance(destination, io.TextIOBase):
        print_table(destination, output_labels(s), rows)
    elif kind == ".csv":
        write_table(destination, output_labels(s), rows)
    elif kind == ".npy":
        with replacing(destination) as scratch, scratch.open("wb") as file:
            header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": (len(reference), *s.field_shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(part.tobytes() for part in parts)
    elif len(reference) > MOST_MESH_FIELDS:
        raise InputError(f"A .vtu file takes at most {MOST_MESH_FIELDS} predictions. Write .npy.")
    else:
        assert s.mesh is not None
        write_fields(destination, s.mesh, {f"prediction_{k}": s.shaped(u) for k, u in enumerate(chain(*parts))})


def write_estimates(
    figures: Mapping[str, Array], names: Sequence[str], parts: Mapping[str, Array], path: PathLike | None
) -> None:
    """A row for each data set: its `figures`, then for each name its `parts`, whose keys end the columns' names.

    An .npy file holds a record array with the same names.
    """
    header = [*figures, *(name + ending for name in names for ending in parts)]
    if path is not None and Path(path).suffix.lower() == ".npy":
        columns = [*figures.values(), *(part[:, k] for k in range(len(names)) for part in parts.values())]
        with replacing(path) as scratch:
            return np.save(scratch, np.rec.fromarrays(columns, [(name, float) for name in header]))
    if path is not None and Path(path).suffix.lower() != ".csv":
        raise InputError(f"Cannot write {path}: the name must end in .csv or .npy.")
    first = zip(*((column + 0).tolist() for column in figures.values()), strict=True)
    rows = ([*own, *np.stack(row, axis=1).ravel().tolist()] for own, *row in zip(first, *parts.values(), strict=True))
    return print_table(sys.stdout, header, rows) if path is None else write_table(path, header, rows)  # type: ignore[arg-type]


def statistic_fields(
    s: Surrogate, levels: Sequence[float], thresholds: Sequence[float], sobol: bool
) -> dict[str, Array]:
    """Each statistic and its error bar, by name."""

    def pairs() -> Iterator[tuple[str, Array, Array]]:
        bars = s.error_bars
        yield "mean", s.mean(), bars.mean()
        variance, spread = s.variance(), bars.variance()
        yield "variance", variance, spread
        yield "std", np.sqrt(variance), np.sqrt(variance + spread) - np.sqrt(variance)
        yield from zip((f"quantile_{q:g}" for q in levels), s.quantile(levels), bars.quantile(levels), strict=True)
        for threshold in thresholds:
            yield f"above_{threshold:g}", s.exceedance(threshold), bars.exceedance(threshold)
        if sobol:
            found = s.sobol(s.inputs.independent_groups())
            yield from zip((f"first_{n}" for n in found.names), found.first_field, found.first_field_error, strict=True)
            yield from zip((f"total_{n}" for n in found.names), found.total_field, found.total_field_error, strict=True)

    return {key: field for name, value, bar in pairs() for key, field in ((name, value), (f"{name}_error", bar))}


def write_statistics(s: Surrogate, fields: Mapping[str, Array], path: PathLike) -> None:
    """A table has a row for each output. An .npy file holds a record array with the statistics' names."""
    kind = file_kind(s, path)
    if kind == ".csv":
        columns = np.column_stack([np.ravel(field) for field in fields.values()])
        rows = ([inert(label), *row.tolist()] for label, row in zip(output_labels(s), columns, strict=True))
        write_table(path, ["output", *fields], rows)
    elif kind == ".npy":
        with replacing(path) as scratch:
            np.save(scratch, np.rec.fromarrays(list(fields.values()), [(name, float) for name in fields]))
    else:
        assert s.mesh is not None
        write_fields(path, s.mesh, fields)
