"""The run table: points, results and failures, however they were obtained."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from bochner.arrays import Array, real_array
from bochner.data.alignment import Stacked, stacked
from bochner.data.own_meshes import OwnMesh
from bochner.data.results import Layout, Result, as_result
from bochner.errors import InputError, listing
from bochner.names import column_names, loose, named_columns, row_index, split_unit, with_names
from bochner.spaces.inputs.discrete import as_text
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs, Values
from bochner.spaces.outputs.quantity import Quantity

# Names of a column that numbers the runs.
RUN_NUMBER = re.compile(
    r"|#|no\.?|nr\.?|id|idx|index|unnamed: \d+"
    r"|(run|eval|case|sample|sim|simulation|trial|row)[ _.-]?(id|no\.?|nr|number|#)?"
)
# Rows that are compared to tell which of two pairings of points and results is meant.
COMPARED_ROWS = 300


@dataclass(frozen=True)
class Failure:
    """A run that gave no result: its `id`, its point `params` and the `cause`."""

    id: Any
    params: Any
    cause: str


@dataclass(frozen=True)
class FieldBlocks:
    """Some rows and columns of an (m, …) array, as `ColumnBlocks`. A memory map is read a block at a time."""

    array: Array
    rows: Array | None = None
    columns: slice | Array = field(default_factory=lambda: slice(None))

    @cached_property
    def _columns(self) -> range | Array:
        return range(prod(self.array.shape[1:]))[self.columns] if isinstance(self.columns, slice) else self.columns

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.array if self.rows is None else self.rows), len(self._columns)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        columns = self._columns[key[1]]
        if self.array.ndim <= 2 or self.array.flags.c_contiguous:
            flat = self.array.reshape(len(self.array), -1)
            part = flat[:, slice(columns.start, columns.stop, columns.step) if isinstance(columns, range) else columns]
        else:
            part = np.moveaxis(self.array, 0, -1)[np.unravel_index(columns, self.array.shape[1:])].T
        return np.asarray(part if self.rows is None else part[self.rows], dtype=float)[key[0]]


@dataclass(frozen=True, repr=False)
class RunTable:
    """Runs of a simulator, as `run` and `read_runs` give them and `fit` takes them.

    Attributes
    ----------
    params : array (m, d)
        The points. With text categories it is an array of objects.
    values : array (m, …), or a dict of those by quantity
        Runs that were meshed anew give a list, with an array for each.
    meshes : list of Mesh
        Each run's own.
    outputs : Outputs
        The quantities' names, units and meshes.
    ids : array (m,)
        A store's run numbers, a file's run numbers or labels, or else the rows counted from 0.
    inputs : Inputs or None
        The distributions, if they are known.
    failed : list of Failure
        The runs of a store that gave no result. In a file, a failed run is a row with NaN.
    pending : int
        How many runs of a store are still to be made.
    seconds : array (m,)
        NaN where it is not known.
    chosen : bool array (m,)
        Whether the point was picked, by `learn` or by you, and so is no draw of the inputs.

    Examples
    --------
    >>> runs = bochner.run("echo {a} 1", {"a": (0, 1)}, n=4, store="echoes")
    >>> runs.values.shape, runs.ids, runs.failed
    ((4, 2), array([1, 2, 3, 4]), [])
    """

    params: Any
    arrays: Any  # `values`, before `rows` are chosen
    outputs: Outputs
    ids: Array
    seconds: Array
    chosen: Array
    inputs: Inputs | None = None
    failed: list[Failure] = field(default_factory=list)
    pending: int = 0
    rows: Array | None = None  # of `arrays`, so that choosing runs never copies a memory map
    text_columns: dict[str, Array] = field(default_factory=dict)  # of a file, that were left out
    notes: tuple[str, ...] = ()
    has_gaps: bool = False  # whether `checked` has kept runs that lack some values
    own_meshes: tuple[dict[str, OwnMesh], ...] = ()  # for each run, of the quantities whose meshes change

    @staticmethod
    def of(params: Any, values: Any, outputs: Outputs | None = None, ids: Array | None = None, **rest: Any) -> RunTable:
        """From a user's points and values. Without `outputs`, the quantities are those that the values' names show."""
        arrays, found = _arrays(values)
        count = _row_count(params)
        for name, array in arrays.items() if isinstance(arrays, dict) else [("values", arrays)]:
            if array.ndim == 0 or len(array) != count:
                hint = f" Transpose {name}." if array.ndim > 1 and array.shape[-1] == count else ""
                raise InputError(
                    f"params has {count} rows but {name} has shape {array.shape}. Runs are rows in both.{hint}"
                )
        ids = np.arange(count) if ids is None else ids
        defaults: dict[str, Any] = {"seconds": np.full(count, np.nan), "chosen": np.zeros(count, bool)}
        return RunTable(params, arrays, outputs or found, ids, **defaults | rest)

    @staticmethod
    def of_results(params: Any, found: Stacked, ids: Array | None = None, **rest: Any) -> RunTable:
        values = found.outputs.split(found.rows)
        return RunTable.of(params, values, found.outputs, ids, notes=found.notes, own_meshes=found.own_meshes, **rest)

    @cached_property
    def values(self) -> Any:
        def chosen_rows(array: Array) -> Array:
            return array if self.rows is None else array[self.rows]

        if self.remeshed:
            each = [result.outputs.split(result.values) for result in self.results()]
            return {name: [own[name] for own in each] for name in self.outputs.names} if self.outputs.as_dict else each
        if isinstance(self.arrays, dict):
            return {name: chosen_rows(array) for name, array in self.arrays.items()}
        labelled = len(self.outputs.shape or ()) == 1 and all(quantity.labels for quantity in self.outputs)
        return with_names(chosen_rows(self.arrays), self.outputs.labels() if labelled else None)

    @property
    def mesh(self) -> Mesh | None:
        """The first mesh among the quantities."""
        return self.outputs.mesh

    @property
    def meshes(self) -> list[Mesh | None]:
        """Each run's mesh."""
        own = next(filter(None, map(self.own, range(len(self.outputs)))), None)
        return [self.mesh] * len(self) if own is None else [run.mesh for run in own]

    @property
    def remeshed(self) -> list[int]:
        """The quantities that have a new mesh in each run. `fields` has only zeros for them."""
        return [k for k in range(len(self.outputs)) if (own := self.own(k)) and own[0].values is not None]

    def own(self, k: int) -> list[OwnMesh] | None:
        """Quantity k of each run, if its mesh changes."""
        name = self.outputs.names[k]
        return [run[name] for run in self.own_meshes] if self.own_meshes and name in self.own_meshes[0] else None

    def results(self) -> list[Result]:
        """Each run on its own mesh."""
        found, columns = [], [self.fields(k)[:, :] for k in range(len(self.outputs))]
        for row, run in enumerate(self.own_meshes or [{}] * len(self)):
            quantities, parts = list(self.outputs), [own[row] for own in columns]
            for k, quantity in enumerate(self.outputs):
                if (own := run.get(quantity.name)) is not None and quantity.mesh_axis is not None:
                    quantities[k] = quantity.with_axis(quantity.mesh_axis, own.mesh)
                    parts[k] = parts[k] if own.values is None else own.values.ravel()
            outputs = self.outputs.with_quantities(quantities)
            found.append(Result(Layout(outputs), outputs.join(parts)))
        return found

    def __len__(self) -> int:
        return len(self.ids)

    def fields(self, k: int) -> FieldBlocks:
        """The flat values of quantity k."""
        if isinstance(self.arrays, dict):
            return FieldBlocks(list(self.arrays.values())[k], self.rows)
        return FieldBlocks(self.arrays, self.rows, self.outputs.columns[k])

    def select(self, rows: Array) -> RunTable:
        """The runs at these positions. `params` must be an array."""
        return replace(
            self,
            params=with_names(self.params[rows], column_names(self.params)),
            ids=self.ids[rows],
            seconds=self.seconds[rows],
            chosen=self.chosen[rows],
            rows=rows if self.rows is None else self.rows[rows],
            own_meshes=self.own_meshes and tuple(self.own_meshes[row] for row in rows),
            text_columns={name: column[rows] for name, column in self.text_columns.items()},
        )

    @cached_property
    def table(self) -> Array:
        """`params` as the inputs' table. The inputs must be known."""
        assert self.inputs is not None
        return self.inputs.table(self.params, "params")

    def __repr__(self) -> str:
        lines = [f"{len(self.ids)} runs finished, {len(self.failed)} failed, {self.pending} still to run"]
        lines += [f"  run {failure.id}: {failure.cause}" for failure in self.failed[:5]]
        return "\n".join([*lines, *self.notes])


def from_arguments(params: Any, values: Any) -> RunTable:
    """The runs that a call was given. Data frames are matched by a column of run numbers, or else by their index, which
    then gives the runs' ids."""
    index = row_index(params)
    if (
        isinstance(values, list | tuple)
        and values
        and all(isinstance(v, Mapping) or hasattr(v, "iloc") for v in values)
    ):
        names = [f"values[{k}]" for k in range(len(values))]
        runs = RunTable.of_results(params, stacked([as_result(v) for v in values], names))
    else:
        if (numbers := _run_column(values)) is not None:
            if (own := _run_column(params)) is None:
                values = values.drop(columns=numbers)
            else:
                index, values = params.set_index(own).index, values.set_index(numbers)
        runs = RunTable.of(params, values)
    if index is None or not index.is_unique or len(index) != len(runs):
        return runs
    in_order = partial(_in_order_of, params, index)
    if isinstance(values, Mapping):
        arrays: Values = {str(name): in_order(given, runs.arrays[str(name)]) for name, given in values.items()}
    else:
        arrays = in_order(values, runs.arrays)
    return replace(runs, arrays=arrays, ids=as_ids(index.to_numpy()) if are_ids(index.to_numpy()) else runs.ids)


def _run_column(frame: Any) -> Any:
    """The label of a data frame's column that numbers the runs, or None."""
    labels = frame.columns if hasattr(frame, "iloc") and frame.ndim == 2 and frame.shape[1] > 1 else ()
    return next((c for c in labels[::-1] if is_run_label(str(c)) and are_ids(frame[c].to_numpy())), None)


def _in_order_of(params: Any, index: Any, values: Any, array: Array) -> Array:
    """`array`, which holds `values`, with its rows in the order of `index`, which is that of `params`."""
    if not hasattr(values, "iloc") or values.index.equals(index) or not values.index.is_unique:
        return array
    order = values.index.get_indexer(index)
    counts_rows = [np.array_equal(own, np.arange(len(array))) for own in (index, values.index)]
    if (order < 0).any():
        if any(counts_rows):
            return array
        raise InputError(f"values has no row for the runs {listing(index[order < 0])} in the index of params.")
    if not any(counts_rows):
        return array[order]
    # An index 0, 1, 2, … may name the runs, or may only have been reset. The wrong pairing is pure noise.
    columns = [np.asarray(column) for _, column in named_columns(params) or [("", params)]]
    points = np.column_stack([np.zeros(len(array)), *(c for c in columns if c.dtype.kind in "fiu" and c.ndim)])
    by_index, by_position = (dependence(points, array[rows]) for rows in (order, np.arange(len(array))))
    if abs(by_index - by_position) < 3:
        raise InputError(
            "params and values have the same index in different orders, and it is not clear whether rows match by "
            "index or by position. Sort both by their index, or pass values.to_numpy()."
        )
    return array[order] if by_index > by_position else array


def dependence(points: Array, values: Array) -> float:
    """Mantel's statistic, in standard deviations above chance: whether near points have near values."""
    from scipy.spatial.distance import pdist

    flat = np.nan_to_num(values[:COMPARED_ROWS].reshape(min(len(values), COMPARED_ROWS), -1))
    sides = np.nan_to_num(points[:COMPARED_ROWS]), flat[:, :: max(1, flat.shape[1] // 1_000)]
    first, second = (pdist(side / (side.std(axis=0) + 1e-300)) for side in sides)
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second) / len(first)) + 1e-300))


def _arrays(values: Any) -> tuple[Values, Outputs]:
    if not isinstance(values, Mapping):
        labels = column_names(values)
        columns = named_columns(values) if labels and not hasattr(values, "columns") else None
        array = real_array(values if columns is None else np.column_stack([c for _, c in columns]), "values")
        if 0 in array.shape[1:]:
            raise InputError("values has no outputs.")
        if labels and array.ndim > 1:
            return array, Outputs.of_table(labels, array.shape[1:-1])
        name, unit = split_unit(values.name) if isinstance(getattr(values, "name", None), str) else ("", "")
        return array, Outputs.single(Quantity(name, array.shape[1:], unit))
    if not values:
        raise InputError("values is an empty dict. Give one array for each quantity.")
    arrays, quantities = {}, []
    for key, given in values.items():
        if not (name := str(key)).strip():
            raise InputError("Each quantity in values needs a name.")
        entry, own = _arrays(given)
        if isinstance(entry, dict):
            raise InputError(f"values[{name!r}] must be an array, not a dict.")
        arrays[name], quantity = entry, own.merged().quantities[0]
        quantities.append(replace(quantity, name=name, unit=split_unit(name)[1] or quantity.unit))
    return arrays, Outputs(tuple(quantities))


def _row_count(params: Any) -> int:
    if isinstance(params, Mapping):
        return max((len(column) for column in params.values() if has_rows(column)), default=0)
    if not has_rows(params):
        raise InputError(f"params is {params!r}. Give one row for each run and one column for each input.")
    return len(params)


def has_rows(item: Any) -> bool:
    return np.iterable(item) and not isinstance(item, str)


def are_ids(column: Array) -> bool:
    """Whether a column could name the runs: its entries differ, and are text or whole numbers."""
    if column.ndim != 1 or len(set(column.tolist())) < len(column):
        return False
    return column.dtype.kind != "f" or bool((np.isfinite(column) & (column == np.round(column))).all())


def as_ids(column: Array) -> Array:
    return column.astype(int) if column.dtype.kind in "fiu" else np.array([as_text(entry) for entry in column])


def is_run_label(name: str) -> bool:
    """Whether a column of this name numbers the runs. "NO" is a chemical species."""
    return name.strip() != "NO" and RUN_NUMBER.fullmatch(loose(name)) is not None
