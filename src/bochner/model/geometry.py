"""What a model knows of places: its field between the nodes, and how the shape changes with the inputs."""

from dataclasses import replace

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import EVALUATED, Map, Tensor, in_blocks
from bochner.maps.elementary import Affine
from bochner.maps.field import AtPlaces, FieldNetwork
from bochner.records import record
from bochner.spaces.outputs.boundary import Boundary
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis

# A wall is felt to about this share of the region's size, and the network sees this much of a change across that.
WALL_REACH, WALL_SCALE = 0.15, 3.0
# A mesh has the shape of a run if its depths differ from the predicted ones by less than a shift of the walls by
# about 1% of the region would make, plus a multiple of their error.
SAME_SHAPE, SAME_SHAPE_ERRORS = 0.2, 3.0
# A position is outside a shape if its predicted depth is below 0 by this many times the error.
CLEARLY_OUTSIDE = 4.0


@record("field")
class Field:
    """A network that gives a quantity's value at any place."""

    network: FieldNetwork
    inputs: Map  # from reference points to the network's last columns
    scaling: Affine  # from the coordinates of places to its first ones
    places: Places  # of the quantity's own values

    def at(self, nodes: Array, places: Places | None = None, wall: Map | Array | None = None) -> AtPlaces:
        """The map to some flat values. `wall` is their depth in the shape, as numbers or as a map."""
        coordinates, components = (places or self.places).at(nodes)
        columns = self.scaling(coordinates)
        if isinstance(wall, np.ndarray):
            columns[:, -1], wall = wall, None
        return AtPlaces(self.network, self.inputs, columns, components, wall)


@record("wall")
class Wall:
    """The depth of any position in the shape, in the units of `felt`."""

    field: Field
    reach: float
    error: float  # root mean square
    gain: float = 1.0  # the error of a quantity on a mesh of the true shape, over its error with this depth

    @staticmethod
    def felt(distance: Array, reach: float) -> Array:
        """It levels off, so that the kinks where two walls are equally near hardly show."""
        return WALL_SCALE * distance / np.hypot(distance, reach)

    def at(self, positions: Array) -> AtPlaces:
        """The positions have the coordinates that vary."""
        return self.field.at(np.arange(len(positions)), Places((len(positions),), (positions,)))

    def depths(self, reference: Array, mesh: Mesh, axes: Array) -> tuple[Array, Array]:
        """(n, count) depths on a mesh, and (n,) whether it has that point's shape. If so, they are its own."""
        predicted, boundary = self.at(mesh.positions[:, axes])(reference), Boundary.of(mesh)
        if boundary is None or not np.array_equal(boundary.axes, axes):
            return predicted, np.zeros(len(reference), bool)
        own = self.felt(np.abs(boundary.depth(mesh.positions)), self.reach)
        same = np.sqrt(np.mean((predicted - own) ** 2, axis=1)) <= SAME_SHAPE + SAME_SHAPE_ERRORS * self.error
        return np.where(same[:, None], own, predicted), same


@record("domain")
class Domain:
    """Which of a quantity's values exist at a point: those whose depth is positive."""

    map: Map  # from reference points to coordinates in `basis`
    basis: Basis
    columns: Array  # (K,) the column of `basis` that has each value's depth
    presence: Array  # (K,) the probability that each exists

    def over(self, columns: Array) -> Domain:
        """For a quantity whose values lie at these of its positions."""
        return replace(self, columns=self.columns[columns], presence=self.presence[columns])

    def absent(self, reference: Tensor) -> Tensor:
        """(n, K)"""
        return -self.basis.fields(self.map(reference))[:, self.columns] > 0


@record("moved nodes")
class MovedNodes:
    """The points of a mesh whose cells are the same in every run."""

    map: Map
    basis: Basis
    error: float  # the root mean square distance from the true points

    def meshes(self, reference: Array, mesh: Mesh) -> list[Mesh]:
        points = self.basis.fields(in_blocks(self.map, reference, EVALUATED))
        return [replace(mesh, points=own.reshape(mesh.points.shape)) for own in points]


@record("geometry")
class Geometry:
    field: Field | None = None  # if the model is that network alone
    moved: MovedNodes | None = None
    wall: Wall | None = None
    domain: Domain | None = None
    remeshed: bool = False  # whether the runs had meshes of their own, so that `field` is the model itself
    placeless: bool = False  # whether they were surfaces with no place in common

    def wall_at(self, quantity: Quantity, nodes: Array) -> AtPlaces | None:
        """The map to the depth of some of the quantity's flat values."""
        if self.wall is None or quantity.mesh is None or quantity.mesh_axis is None:
            return None
        positions = quantity.mesh.positions[np.unravel_index(nodes, quantity.layout)[quantity.mesh_axis]]
        return self.wall.at(positions[:, np.ptp(quantity.mesh.points, axis=0) > 0])


ON_ONE_MESH = Geometry()
