"""Predictions on another mesh, or at other times or positions, than a model was fitted on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, squares
from bochner.data.resampling import SAME_PLACE, resampled
from bochner.errors import InputError, listing
from bochner.model.geometry import CLEARLY_OUTSIDE
from bochner.model.model import Model
from bochner.spaces.outputs.boundary import with_cells
from bochner.spaces.outputs.mesh import Mesh, as_mesh
from bochner.spaces.outputs.outputs import FEW, Outputs
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.quantity import Quantity

# A field is evaluated at this many places at a time.
PLACES = 20_000


@dataclass(frozen=True)
class Elsewhere:
    """A model with its quantities on other meshes. Those that the mesh does not concern stay as they are."""

    model: Model
    moved: tuple[_OnMesh | None, ...]

    @staticmethod
    def of(model: Model, mesh: Any) -> Elsewhere:
        """`mesh` is a `Mesh` or positions, a tuple with one or None for each axis, or a dict of those by quantity."""
        outputs = model.outputs
        if outputs.mesh is None:
            raise InputError("The model does not know where its outputs lie. Give `mesh` when you fit.")
        by_name = isinstance(mesh, Mapping) and not {"x"} <= set(mesh) - set(outputs.names)
        entries, moved = outputs.by_quantity(mesh) if by_name else [mesh] * len(outputs), list[_OnMesh | None]()
        widest = max(quantity.mesh.extent for quantity in outputs if quantity.mesh is not None)
        for k, (quantity, entry) in enumerate(zip(outputs, entries, strict=True)):
            concerned = entry is not None and (by_name or (quantity.mesh and quantity.mesh.extent == widest))
            moved.append(_OnMesh(model.quantity(k), entry) if concerned else None)
        return Elsewhere(model, tuple(moved))

    @cached_property
    def outputs(self) -> Outputs:
        pairs = zip(self.model.outputs, self.moved, strict=True)
        quantities = [own if moved is None else moved.quantity for own, moved in pairs]
        outputs = self.model.outputs
        if outputs.is_plain and not outputs.as_dict:
            return Outputs.single(quantities[0])
        if outputs.as_dict or (outputs.shape is not None and len(outputs.shape) > 1):
            return outputs.with_quantities(quantities)
        if len(quantities) > 1:
            raise InputError(f"Choose one of the table's quantities, as in s[{outputs.names[0]!r}].predict(…).")
        return Outputs.single(quantities[0])

    def at_reference(self, reference: Array) -> Array:
        """Flat rows, with NaN where a position lies outside the shape."""
        parts = [
            self.model.quantity(k).at_reference(reference) if moved is None else moved.values(reference)
            for k, moved in enumerate(self.moved)
        ]
        return self.clipped(self.outputs.join(parts))

    def clipped(self, flat: Array) -> Array:
        """As `Model.clipped`."""
        for part, moved, columns in zip(self.model.parts, self.moved, self.outputs.columns, strict=True):
            if part.bounds is not None:
                flat[..., columns] = (part.bounds if moved is None else part.bounds.widest).clip(flat[..., columns])
        return flat

    def half_widths(self, reference: Array, level: float) -> Array:
        parts = [self.model.quantity(k).half_widths(reference, level) for k in range(len(self.moved))]
        pairs = zip(parts, self.moved, strict=True)
        return self.outputs.join([own if moved is None else moved.widths(own, reference) for own, moved in pairs])


class _OnMesh:
    """A model of one quantity, and the meshes that replace some of its axes."""

    def __init__(self, model: Model, given: Any) -> None:
        self.model, self.fitted, self.geometry = model, model.outputs.quantities[0], model.parts[0].geometry
        self.scattered: Array | None = None  # positions in a grid that has a line for each axis
        self.meshes: dict[int, Mesh] = {}
        fitted, name = self.fitted, self.fitted.name or "the outputs"
        if fitted.mesh_axis is None:
            raise InputError(f"The model does not know where {name} lies. Give `mesh` when you fit.")
        lines = [axis for axis, mesh in enumerate(fitted.axes) if mesh is not None and mesh.extent == 1]
        if isinstance(given, tuple) and not all(isinstance(entry, Real) for entry in given):
            entries = {axis: entry for axis, entry in enumerate(given) if entry is not None}
        elif (
            len(lines) > 1 and (mesh := as_mesh(given)).points.shape[1] >= len(lines) and lines == [*range(len(lines))]
        ):
            self.scattered = mesh.positions[:, : len(lines)]
            shape = (mesh.count(), *fitted.layout[len(lines) :])
            self.quantity = Quantity(fitted.name, shape, fitted.unit).on((mesh,))
            return
        else:
            entries = {fitted.mesh_axis: given}
        self.quantity = fitted
        for axis, entry in entries.items():
            if axis >= len(fitted.axes) or (own := fitted.axes[axis]) is None:
                raise InputError(f"Axis {axis} of {name}, {fitted.layout}, has no positions to move between.")
            self.meshes[axis] = _like(own, entry)
            self.quantity = self.quantity.with_axis(axis, self.meshes[axis])

    def values(self, reference: Array) -> Array:
        field = self.geometry.field
        if self.geometry.remeshed:
            return self._on_shape(reference)
        if field is None or self.scattered is not None or self.geometry.moved or self.geometry.domain or self._same:
            return self._carried(self.model.at_reference(reference), reference, smooth=True)
        self._carried(np.zeros((1, self.fitted.size)), reference[:1])  # which refuses positions outside the mesh
        return np.hstack([field.at(nodes, self._places)(reference) for nodes in self._nodes()])

    def widths(self, own: Array, reference: Array) -> Array:
        """From those on the model's own mesh."""
        widths, wall = self._carried(own, reference), self.geometry.wall
        return widths if wall is None else widths * np.where(self._depths(reference)[1], wall.gain, 1)[:, None]

    @property
    def _same(self) -> bool:
        return all(mesh.same_as(self.fitted.axes[axis]) for axis, mesh in self.meshes.items())

    @cached_property
    def _places(self) -> Places:
        return Places.of(self.quantity, self.fitted)

    def _nodes(self) -> Iterator[Array]:
        return (np.arange(part.start, part.stop) for part in blocks(self.quantity.size, 1, PLACES))

    def _depths(self, reference: Array) -> tuple[Array, Array]:
        assert self.geometry.wall and self.fitted.mesh and self.fitted.mesh_axis is not None
        mesh = self.meshes.get(self.fitted.mesh_axis, self.fitted.mesh)
        return self.geometry.wall.depths(reference, mesh, np.flatnonzero(np.ptp(self.fitted.mesh.points, axis=0)))

    def _on_shape(self, reference: Array) -> Array:
        field, wall, places = self.geometry.field, self.geometry.wall, self._places
        assert field is not None
        if wall is None:
            self._carried(np.zeros((1, self.fitted.size)), reference[:1])
            return np.hstack([field.at(nodes, places)(reference) for nodes in self._nodes()])
        for axis in self.meshes.keys() - {self.fitted.mesh_axis}:
            _check_within(self.fitted.axes[axis], self.meshes[axis].coordinate)
        rows, columns = [], self.quantity.mesh_indices()
        if (beyond := self._beyond_all()[columns]).mean() > 0.9 and len(beyond) > FEW:
            raise InputError("Nearly all of these positions lie outside every shape. They may be in other units.")
        for point, depth, same in zip(reference, *self._depths(reference), strict=True):
            row = np.hstack([field.at(nodes, places, depth[columns[nodes]])(point[None])[0] for nodes in self._nodes()])
            outside = (depth[columns] < -CLEARLY_OUTSIDE * wall.error) | beyond
            rows.append(row if same else np.where(outside, np.nan, row))
        return np.reshape(rows, (len(reference), self.quantity.size))

    def _beyond_all(self) -> Array:
        """Which positions lie outside the box of all the runs' shapes, where the depth has not been learned."""
        assert self.fitted.mesh and self.fitted.mesh_axis is not None
        points, positions = self.fitted.mesh.points, self.meshes.get(self.fitted.mesh_axis, self.fitted.mesh).positions
        margin = 0.05 * np.ptp(points, axis=0).max()
        return ((positions < points.min(axis=0) - margin) | (positions > points.max(axis=0) + margin)).any(axis=1)

    def _carried(self, flat: Array, reference: Array, smooth: bool = False) -> Array:
        """Flat rows on the model's own mesh, interpolated to the other one."""
        values = flat.reshape(len(flat), *self.fitted.layout)
        if self.scattered is not None:
            return self._in_grid(values, smooth).reshape(len(flat), -1)
        for axis, mesh in self.meshes.items():
            own, front = self.fitted.axes[axis], np.moveaxis(values, axis + 1, 0)
            assert own is not None
            if own.same_as(mesh) and own.association == mesh.association:
                continue
            if self.geometry.moved is not None and axis == self.fitted.mesh_axis:
                shapes, slack = self.geometry.moved.meshes(reference, own), CLEARLY_OUTSIDE * self.geometry.moved.error
                found = np.stack(
                    [
                        front[:, k]
                        if _is_node_for_node(s, mesh, slack)
                        else _between(with_cells(s), mesh, front[:, k], slack)
                        for k, s in enumerate(shapes)
                    ],
                    axis=1,
                )
            elif own.extent == 1 and smooth and own.association == "point" and np.isfinite(front).all():
                along = mesh.positions[:, np.argmax(np.ptp(own.points, axis=0))]
                _check_within(own, along)
                found = resampled(front.reshape(len(front), -1), own.coordinate, along).reshape(-1, *front.shape[1:])
            else:
                changing = axis == self.fitted.mesh_axis and (self.geometry.wall or self.geometry.placeless)
                found = _between(with_cells(own), mesh, front, np.inf if changing else None)
            values = np.moveaxis(found, 0, axis + 1)
        return values.reshape(len(flat), self.quantity.size)

    def _in_grid(self, values: Array, smooth: bool) -> Array:
        from scipy.interpolate import RegularGridInterpolator

        assert self.scattered is not None
        count = self.scattered.shape[1]
        lines = [self.fitted.coordinate(axis) for axis in range(count)]
        for axis, along in enumerate(self.scattered.T):
            _check_within(self.fitted.axes[axis], along)
        cubic = smooth and min(map(len, lines)) > 3 and np.isfinite(values).all()
        found = RegularGridInterpolator(
            lines, np.moveaxis(values, 0, count), "cubic" if cubic else "linear", False, None
        )
        return np.moveaxis(found(self.scattered), 1, 0)


def _like(own: Mesh, given: Any) -> Mesh:
    """The given mesh or positions with the coordinates of the model's own, and its association if they have cells."""
    if not isinstance(given, Mesh | Mapping) and np.ndim(given) < min(own.extent, 2):  # a single position
        given = np.reshape(given, (1, -1))
    mesh = as_mesh(given)
    association = own.association if isinstance(given, Mesh) and mesh.cells is not None else "point"
    return replace(
        mesh, points=own.checked_positions(mesh.points), association=association, name=own.name, unit=own.unit
    )


def _check_within(line: Mesh | None, along: Array) -> None:
    assert line is not None
    low, high = line.coordinate.min(), line.coordinate.max()
    if len(outside := along[np.abs(along - np.clip(along, low, high)) > SAME_PLACE * (high - low)]):
        raise InputError(
            f"The model covers {line.name or 'the positions'} from {low:g} to {high:g}, and not {listing(outside)}."
        )


def _is_node_for_node(shape: Mesh, mesh: Mesh, slack: float) -> bool:
    """Whether the mesh is the predicted shape, but for the error of that."""
    if shape.points.shape != mesh.points.shape or shape.association != mesh.association:
        return False
    return bool(np.sqrt(np.mean(squares(shape.points - mesh.points))) <= slack + SAME_PLACE * np.ptp(shape.points))


def _between(own: Mesh, other: Mesh, values: Array, slack: float | None) -> Array:
    """Values (count, …) on the other mesh. Outside they are NaN, or without any `slack` refused."""
    matrix, outside = own.transfer(other.positions, slack or 0.0)
    if slack is None and outside.any():
        raise InputError(f"The position {other.positions[outside.argmax()].tolist()} lies outside the model's mesh.")
    found = matrix @ values.reshape(len(values), -1)
    found[outside] = np.nan
    return np.asarray(found).reshape(-1, *values.shape[1:])
