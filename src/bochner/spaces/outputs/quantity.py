"""One output quantity: its name, unit and shape, and where its values lie."""

from dataclasses import replace
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.names import split_unit, with_unit
from bochner.records import record
from bochner.spaces.outputs.mesh import Mesh, as_mesh

# An axis this short, with no positions, holds the components of a vector.
MOST_COMPONENTS = 3


@record("quantity")
class Quantity:
    """What is known of one output besides its values. `s.outputs[name]` gives it.

    Attributes
    ----------
    name : str
        Empty if it has none.
    shape : tuple of int
        Of one run's values.
    unit : str
    axes : tuple of Mesh or None
        For each axis of `layout`, the mesh or the times that it runs over.
    layout : tuple of int
        `shape`, with the axes that run over one mesh together merged into one.
    norm : str
        "Euclidean", "l2", "h1", or "given" for a Gram matrix of the user's.
    labels : tuple of str or None
        The names of its values, if they were a table's columns.
    """

    name: str
    shape: tuple[int, ...]
    unit: str = ""
    axes: tuple[Mesh | None, ...] = ()
    layout: tuple[int, ...] = ()
    norm: str = "Euclidean"
    labels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not self.axes:
            object.__setattr__(self, "layout", self.shape)
            object.__setattr__(self, "axes", (None,) * len(self.shape))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def label(self) -> str:
        return with_unit(split_unit(self.name)[0] if self.unit else self.name, self.unit)

    @property
    def mesh_axis(self) -> int | None:
        """The axis with the mesh of most dimensions. Of two lines, the last."""
        placed = [(mesh.extent, k) for k, mesh in enumerate(self.axes) if mesh is not None]
        return max(placed)[1] if placed else None

    @property
    def mesh(self) -> Mesh | None:
        """The mesh in space, or the only axis that has positions."""
        return None if self.mesh_axis is None else self.axes[self.mesh_axis]

    @property
    def time_axis(self) -> int | None:
        """The axis of steps beside the mesh's: one that has positions, or else one that comes before the mesh's."""
        if self.mesh_axis is None:
            return None
        placed = [k for k, mesh in enumerate(self.axes) if mesh is not None and k != self.mesh_axis]
        return placed[0] if placed else 0 if self.mesh_axis and self.layout[0] > MOST_COMPONENTS else None

    def coordinate(self, axis: int) -> Array:
        """The times or positions along one axis of `layout`, or else its indices."""
        mesh = self.axes[axis]
        return np.arange(float(self.layout[axis])) if mesh is None else mesh.coordinate

    def on(self, mesh: Any) -> Quantity:
        """The quantity on a `Mesh` or positions, or on a tuple of those and None, one for each leading axis."""
        if mesh is None:
            return self
        if not isinstance(mesh, tuple) or all(isinstance(entry, Real) for entry in mesh):
            mesh = as_mesh(mesh)
            start, stop, association = mesh.locate(self.shape)
            layout = (*self.shape[:start], prod(self.shape[start:stop]), *self.shape[stop:])
            axes = tuple(_associated(mesh, association) if k == start else None for k in range(len(layout)))
            return replace(self, layout=layout, axes=axes)
        meshes = [None if entry is None else as_mesh(entry) for entry in mesh]
        layout = self.shape
        if len(meshes) > len(layout) and all(meshes):
            layout = tuple(entry.count() for entry in meshes if entry)
        if len(meshes) > len(layout) or prod(layout) != self.size:
            raise InputError(f"mesh has {len(meshes)} axes, but {self.name or 'a field'} has shape {self.shape}.")
        for k, entry in enumerate(meshes):
            if entry is not None:
                try:
                    meshes[k] = _associated(entry, entry.locate(layout[k : k + 1]).association)
                except InputError as error:
                    raise InputError(f"Axis {k} of {self.name or 'the fields'}, {self.shape}: {error}") from None
        return replace(self, layout=layout, axes=(*meshes, *[None] * (len(layout) - len(meshes))))

    def with_axis(self, axis: int, mesh: Mesh) -> Quantity:
        """With another mesh along one axis of `layout`."""
        layout = (*self.layout[:axis], mesh.count(), *self.layout[axis + 1 :])
        axes = (*self.axes[:axis], mesh, *self.axes[axis + 1 :])
        same = layout == self.layout
        return replace(
            self, shape=self.shape if same else layout, layout=layout, axes=axes, labels=self.labels if same else None
        )

    def mesh_indices(self) -> Array:
        """(size,): for each flat value, its point or cell in `mesh`."""
        assert self.mesh_axis is not None
        return np.unravel_index(np.arange(self.size), self.layout)[self.mesh_axis]

    def gram(self, norm: str) -> sparse.csr_array:
        """The norm "l2" or "h1" in space, integrated over time where there is a time axis."""
        if self.mesh is None:
            raise InputError(f"The {norm} norm of {self.name or 'the fields'} needs a mesh.")
        matrix = sparse.eye_array(1)
        for k, (mesh, size) in enumerate(zip(self.axes, self.layout, strict=True)):
            own_norm = norm if k == self.mesh_axis else "l2"
            matrix = sparse.kron(matrix, sparse.eye_array(size) if mesh is None else mesh.gram(own_norm))
        return sparse.csr_array(matrix)

    def interpolation(self, positions: ArrayLike) -> sparse.csr_array:
        """The matrix that reads the flat values at positions on the mesh, at every step and in every component."""
        assert self.mesh is not None and self.mesh_axis is not None
        before, after = prod(self.layout[: self.mesh_axis]), prod(self.layout[self.mesh_axis + 1 :])
        matrix = sparse.kron(self.mesh.interpolation(positions), sparse.eye_array(after))
        return sparse.csr_array(sparse.kron(sparse.eye_array(before), matrix))

    def index_labels(self, stem: str) -> list[str]:
        return ["_".join([stem, *map(str, index)]) for index in np.ndindex(self.shape)]

    def value_labels(self) -> list[str]:
        """A name for each value: its column's, or `name(time)` on a named axis, or else `name_index`."""
        if self.labels:
            return list(self.labels)
        if self.name and len(self.layout) == 1 and self.mesh is not None and self.mesh.name and self.mesh.extent == 1:
            for digits in (6, 17):
                labels = [f"{self.name}({position:.{digits}g})" for position in self.mesh.coordinate]
                if len(set(labels)) == len(labels):
                    return labels
        return self.index_labels(self.name or "u")

    def __repr__(self) -> str:
        return f"Quantity({self.label or 'unnamed'}, shape {self.shape})"


def _associated(mesh: Mesh, association: str) -> Mesh:
    return mesh if mesh.association == association else replace(mesh, association=association)
