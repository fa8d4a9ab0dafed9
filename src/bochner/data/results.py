"""What one run gave, with its own names and grid."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bochner import container
from bochner.arrays import Array, real_array
from bochner.errors import InputError
from bochner.names import find_names, loose, named_columns, split_unit
from bochner.records import record
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs, Values
from bochner.spaces.outputs.quantity import Quantity

# Names of the coordinate that a series runs along, in order of preference.
TIME_AXES = ("time", "t", "times", "frequency", "freq", "wavelength")
POSITION_AXES = ("x", "position", "distance", "depth", "z", "y", "r")
SERIES_AXES = TIME_AXES + POSITION_AXES
# Names of a column of node or mode numbers, which match rows between runs but are never interpolated.
NODE_NUMBERS = ("node", "node_id", "nodeid", "node id", "element", "cell", "id", "mode")


@record("layout")
class Layout:
    """A result without its values. Most studies have a single one."""

    outputs: Outputs
    guessed_axis: bool = False  # whether a table's first column was taken as the axis only because it is in order

    @property
    def content(self) -> bytes:
        return container.to_bytes(self)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(container.to_bytes(self)).digest()

    def sharing_cells(self, other: Layout) -> Layout:
        """With the other's arrays of cells wherever the nodes have only moved, which saves most of the memory."""
        known = other.outputs.mesh
        if other is self or known is None or known.extent < 2:
            return self

        def shared(mesh: Mesh | None) -> Mesh | None:
            if mesh is None or not mesh.same_cells(known):
                return mesh
            return replace(mesh, cells=known.cells, parents=known.parents, original=known.original)

        quantities = [replace(quantity, axes=tuple(map(shared, quantity.axes))) for quantity in self.outputs]
        return replace(self, outputs=self.outputs.with_quantities(quantities))


@record("result")
class Result:
    layout: Layout
    values: Array  # flat

    @staticmethod
    def of(outputs: Outputs, values: Any, guessed_axis: bool = False) -> Result:
        """From values in the user's form."""
        batch = (
            {name: np.asarray(v)[None] for name, v in values.items()} if outputs.as_dict else np.asarray(values)[None]
        )
        return Result(Layout(outputs, guessed_axis), outputs.flatten(batch)[0].astype(float))

    @property
    def outputs(self) -> Outputs:
        return self.layout.outputs


def as_result(returned: Any) -> Result:
    """From what a Python simulator returns: an array, a dict of arrays, or a pandas series or data frame.

    An entry named as in SERIES_AXES, whose values are in order, is the axis of the entries that are as long.
    """
    if isinstance(returned, Result):
        return returned
    if isinstance(returned, Mapping):
        arrays = {str(name): real_array(entry, f"its output {name!r}") for name, entry in returned.items()}
        if not arrays:
            raise InputError("its output is empty")
        outputs = Outputs(tuple(Quantity(name, array.shape, split_unit(name)[1]) for name, array in arrays.items()))
        return _along(outputs, arrays, series_axis(list(arrays.items())))
    array, columns = real_array(returned, "its output"), named_columns(returned)
    if columns is None:
        return Result.of(Outputs.single(Quantity("", array.shape)), array)
    outputs, axis = Outputs.of_table([name for name, _ in columns], array.shape[:-1]), None
    if array.ndim == 2:
        index = [(str(returned.index.name), returned.index.to_numpy())] if hasattr(returned, "iloc") else []
        axis = series_axis(index + columns)
    return _along(outputs, array, axis)


def series_axis(columns: Sequence[tuple[str, Array]]) -> Mesh | None:
    """The first column that is named as an axis and is in order."""
    # A unit may also follow an underscore or a slash, as in time_s.
    names = [re.sub(r"(?i)^(time|frequency|freq)[_/]\w{1,4}$", r"\1", name) for name, _ in columns]
    names = ["" if is_temperature(name) else name for name in names]
    for places in find_names(SERIES_AXES, names):
        for label, column in (columns[k] for k in places):
            if is_ordered(column):
                name, unit = split_unit(label)
                return Mesh(column, association="point", name=name, unit=unit)
    return None


def is_temperature(label: str) -> bool:
    """A capital T is no name of the time, unless its unit says so."""
    name, unit = split_unit(label.strip())
    return name == "T" and not re.fullmatch(r"[mµunp]?s|sec|min|h|d|days?|yr", unit)


def is_ordered(column: Array) -> bool:
    """Whether it rises or falls. A few values may be repeated, as a solver does at a switching time."""
    if column.ndim != 1 or len(column) < 2 or column.dtype.kind not in "fiu" or not np.isfinite(column).all():
        return False
    steps = np.diff(column.astype(float))
    return bool(((steps >= 0).all() or (steps <= 0).all()) and 2 * np.count_nonzero(steps) > len(steps))


def _along(outputs: Outputs, values: Values, axis: Mesh | None) -> Result:
    if axis is None:
        return Result.of(outputs, values)
    quantities = (q.on((axis, *q.axes[1:])) if q.shape[:1] == (axis.count(),) else q for q in outputs)
    # A position may be an output, as in a trajectory.
    return Result.of(outputs.with_quantities(quantities), values, guessed_axis=loose(axis.name) in POSITION_AXES)


def over_time(name: str, steps: Mapping[float, Array], mesh: Mesh | None, axis: str = "time") -> Result:
    """One field from its values at each time. A single step has no time axis."""
    times = sorted(steps)
    values = np.array([steps[time] for time in times])
    if len(times) == 1:
        return Result.of(Outputs.single(Quantity(name, values.shape[1:]).on(mesh and (mesh,))), values[0])
    axes = (Mesh(times, association="point", name=axis), *([mesh] if mesh else []))
    return Result.of(Outputs.single(Quantity(name, values.shape).on(axes)), values)
