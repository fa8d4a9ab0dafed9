"""One run's result, from the files that a simulator wrote."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from bochner.arrays import Array, real_array
from bochner.data.readers.arrays import read_archive, read_array
from bochner.data.readers.calculix import read_dat, read_frd
from bochner.data.readers.columns import Columns
from bochner.data.readers.meshes import MESH_FILES, read_mesh_fields
from bochner.data.readers.spice import is_spice, read_spice
from bochner.data.readers.tables import Table, read_table
from bochner.data.results import (
    NODE_NUMBERS,
    POSITION_AXES,
    TIME_AXES,
    Layout,
    Result,
    as_result,
    is_ordered,
    is_temperature,
    series_axis,
)
from bochner.data.runs import are_ids
from bochner.errors import InputError, listing
from bochner.names import find_names, loose, share_names, split_unit
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity

RESULT_FILES = (".npy", ".txt", ".csv", ".tsv", ".dat", ".out", ".raw", ".frd", *MESH_FILES)
# One field, which gives an array; or a list of fields, or a dict from our names to the files', which give a dict.
type FieldsLike = str | Sequence[str] | Mapping[str, str] | None


class Source(Protocol):
    """One result file."""

    @property
    def names(self) -> Sequence[str]:
        """Of its fields."""

    def read(self, field: str | None) -> Result | None:
        """One field, or with None all that the file holds. None if it has no such field."""


def read_result(paths: Sequence[Path], fields: FieldsLike = None, axis: str | None = None) -> Result:
    """`axis` names a table's column of times or positions, or is "none". By default it is found by its name."""
    sources = [_source(path, axis) for path in paths]

    def read(field: str | None, among: Sequence[Source] = sources) -> Result:
        for source in among:
            if (result := source.read(field)) is not None:
                return result
        names = listing((name for source in among for name in source.names), 30) or "none"
        problem = "several fields" if field is None else f"no field {field!r}"
        raise InputError(f"{listing(paths)}: {problem}. Choose among {names} with `field` (--field).")

    if isinstance(fields, str) or (fields is None and len(paths) == 1):
        return read(fields)
    if fields is None:
        return _as_dict({path.stem: read(None, [source]) for path, source in zip(paths, sources, strict=True)})
    if isinstance(fields, Mapping):
        return _as_dict({name: read(field) for name, field in fields.items()})
    found = [(field, read(field)) for field in fields]
    return _as_dict({_name(field, result): result for field, result in found})


def _name(field: str, result: Result) -> str:
    """As the file spells it, if it names it."""
    return result.outputs.names[0] or field if len(result.outputs) == 1 else field


def _as_dict(results: Mapping[str, Result]) -> Result:
    quantities = []
    for name, result in results.items():
        outputs = result.outputs
        quantity = (
            outputs.quantities[0]
            if outputs.is_plain
            else outputs.merged().on(outputs.quantities[0].axes[:1] or None).quantities[0]
        )
        quantities.append(replace(quantity, name=name, labels=quantity.labels if quantity.size > 1 else None))
    layout = Layout(Outputs(tuple(quantities)), any(result.layout.guessed_axis for result in results.values()))
    return Result(layout, np.concatenate([result.values for result in results.values()]))


def _source(path: Path, axis: str | None) -> Source:
    suffix = path.suffix.lower()
    if suffix in MESH_FILES:
        return NamedFields(read_mesh_fields(path))
    if suffix == ".frd":
        return NamedFields(read_frd(path))
    if suffix == ".npy":
        return NamedFields({"": as_result(real_array(read_array(path, "values"), str(path)))})
    if suffix == ".npz":
        whole = as_result(read_archive(path))
        return NamedFields(
            {
                q.name: Result.of(Outputs.single(q), whole.outputs.part(whole.values, k))
                for k, q in enumerate(whole.outputs)
            }
        )
    if suffix == ".dat" and (blocks_of_dat := read_dat(path)):
        return NamedFields(blocks_of_dat, lambda: TableSource(read_table(path, series=True), axis))
    if is_spice(path):
        analyses = [(title, TableSource(table, axis)) for title, table in read_spice(path)]
        return analyses[0][1] if len(analyses) == 1 else Analyses(path, analyses)
    return TableSource(read_table(path, series=True), axis)


@dataclass(frozen=True)
class Analyses:
    """A file with several tables. A field that more than one has is asked for as in "transient:v(out)"."""

    path: Path
    parts: Sequence[tuple[str, Source]]

    @property
    def names(self) -> Sequence[str]:
        return [f"{title}:{name}" for title, source in self.parts for name in source.names]

    def read(self, field: str | None) -> Result | None:
        if field is None:
            return None
        wanted, _, name = field.rpartition(":")
        results = [(title, source.read(name)) for title, source in self.parts if loose(wanted) in ("", title)]
        found = [(title, result) for title, result in results if result is not None]
        if len(found) > 1:
            choices = listing(f"{title}:{name}" for title, _ in found)
            raise InputError(f"{self.path} has {name} in several analyses. Set `field` to one of {choices}.")
        return found[0][1] if found else None


@dataclass(frozen=True)
class NamedFields:
    """A file of arrays by name. `as_table` reads it as a plain table, for a field that is a column's position."""

    fields: Mapping[str, Result]
    as_table: Callable[[], Source] | None = None

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.fields if name]

    def read(self, field: str | None) -> Result | None:
        if self.as_table is not None and len(self.fields) == 1 and not share_names([field or ""], self.names):
            return self.as_table().read(field)
        if field is None or not self.names:
            return next(iter(self.fields.values())) if len(self.fields) == 1 else None
        found = find_names([field], self.names)[0]
        return self.fields[self.names[found[0]]] if found else None


def _by_row(quantity: Quantity, rows: Array) -> Quantity:
    """With its values named after the labels of the table's rows, as in T(left), so that runs are matched by those."""
    columns = Quantity("", quantity.shape[1:]).index_labels(quantity.name or "u")
    return replace(quantity, labels=tuple(f"{column}({row})" for row in rows for column in columns))


class TableSource:
    """A table's rows are steps or nodes. A table of one row, or of names beside values, holds single numbers."""

    def __init__(self, table: Table, axis: str | None) -> None:
        words = [j for j, column in table.text.items() if not set(column) <= {"=", ":"}]
        if words == [0] and list(table.text) == list(range(table.width - 1)) and are_ids(table.text[0]):
            table = Table(table.source, tuple(name.rstrip(" :=") for name in table.text[0]), table.values[:, -1:].T)
        self.columns, self.axis = Columns.of(table), axis

    @property
    def names(self) -> Sequence[str]:
        return self.columns.labels()

    def read(self, field: str | None) -> Result | None:
        columns = self.columns
        if field is None:
            columns.words()
            index = [j for j in columns.run_labels() if columns.table.label(j).startswith(("column ", "Unnamed"))]
            chosen = columns.without(index).numeric or columns.numeric
        elif any(columns.matching(part.strip(), "field") for part in (field, *field.split(","))):
            chosen = columns.select(field, "field")
        else:
            return None
        values = columns.numbers(chosen)
        outputs = columns.outputs(chosen, values.shape[:1] if len(values) > 1 else ())
        axes, guessed = self._axes(chosen) if len(values) > 1 else (None, False)
        labelling = [column for column in columns.table.text.values() if are_ids(column)]
        if len(values) > 1 and labelling and (guessed or (axes is None and self.axis is None)):
            outputs, guessed = outputs.with_quantities(_by_row(q, labelling[0]) for q in outputs), False
        elif axes is not None:
            outputs = outputs.with_quantities(q.on((axes, *q.axes[1:])) for q in outputs)
        return Result(Layout(outputs, guessed), values.ravel())

    def _axes(self, chosen: Sequence[int]) -> tuple[Mesh | None, bool]:
        """What the rows run over, and whether that is only a guess."""
        columns, table = self.columns, self.columns.table
        if self.axis is not None:
            return None if loose(self.axis) == "none" else self._mesh(columns.select(self.axis, "axis")), False
        named = [(table.label(j), table.values[:, j]) for j in columns.numeric] if table.names else []
        found = [places[0] for places in find_names(["x", "y", "z"], [name for name, _ in named]) if places]
        space = [columns.numeric[k] for k in found]
        series = series_axis(named)
        if series is not None and not (len(space) > 1 and loose(series.name) in "xyz"):
            own = next(j for j in columns.numeric if split_unit(table.label(j))[0].startswith(series.name))
            if list(chosen) != [own]:
                # A coordinate that is asked for with the other columns may be an output, as in a trajectory.
                may_be_output = own in chosen and loose(series.name) in POSITION_AXES
                return replace(series, unit=series.unit or self._unit(own)), may_be_output
        keys = [j for j in columns.numeric if table.names and loose(split_unit(table.label(j))[0]) in TIME_AXES]
        keys = [j for j in keys if not is_temperature(table.label(j))][:1]
        if keys and keys[0] not in chosen and not np.isfinite(table.values[:, keys[0]]).all():
            raise InputError(f"{table.source}: the column {table.label(keys[0])!r} has gaps, so rows cannot be placed.")
        for key in (
            space,
            keys + space,
            keys,
            *([j] for j in columns.numeric if loose(table.label(j)) in NODE_NUMBERS),
        ):
            points = table.values[:, key]
            distinct = 0 < len(key) <= 3 and np.isfinite(points).all() and len(np.unique(points, axis=0)) == len(points)
            if distinct and not set(chosen) <= set(key):
                return self._mesh(key), bool(set(space) & set(chosen))
        first = table.values[:, columns.numeric[0]]
        if len(columns.numeric) > 1 and list(chosen) != columns.numeric[:1] and is_ordered(first):
            return self._mesh(columns.numeric[:1]), True
        return None, False

    def _mesh(self, key: Sequence[int]) -> Mesh:
        table = self.columns.table
        name, unit = split_unit(table.names[key[0]]) if table.names and len(key) == 1 else ("", "")
        return Mesh(self.columns.numbers(key), association="point", name=name, unit=unit or self._unit(key[0]))

    def _unit(self, j: int) -> str:
        return self.columns.table.units[j] if self.columns.table.units else ""
