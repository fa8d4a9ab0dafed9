"""Where each of a quantity's values lies, as numbers that a network can take."""

from math import prod

import numpy as np

from bochner.arrays import Array
from bochner.records import record
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.quantity import Quantity

# An axis without positions holds components if it is no longer than a 3×3 tensor.
MOST_COMPONENTS = 9
# A line's steps are uneven if one differs from the median by this factor.
UNEVEN = 3.0
# A flat array is a raster if neighbours in the next row differ less than this share of those half a row away.
RASTER_CONTRAST = 0.25
SHORTEST_ROW = 10


@record("places")
class Places:
    layout: tuple[int, ...]
    coordinates: tuple[Array | None, ...]  # (count, dimension) for each axis, or None for an axis of components

    @staticmethod
    def of(quantity: Quantity, fitted: Quantity | None = None) -> Places:
        """The mesh, times or positions where they are known, and otherwise the indices.

        If `quantity` has other positions than a model was `fitted` on, its coordinates are still those of the fit.
        """
        axes = zip(quantity.axes, (fitted or quantity).axes, quantity.layout, strict=True)
        return Places(quantity.layout, tuple(_coordinates(*axis) for axis in axes))

    @property
    def dimension(self) -> int:
        return sum(own.shape[1] for own in self.coordinates if own is not None)

    @property
    def components(self) -> int:
        return prod(size for size, own in zip(self.layout, self.coordinates, strict=True) if own is None)

    def at(self, nodes: Array) -> tuple[Array, Array]:
        """The coordinates (n, dimension) and the component (n,) of some of the flat values."""
        columns, component = [], np.zeros(len(nodes), int)
        for index, size, own in zip(np.unravel_index(nodes, self.layout), self.layout, self.coordinates, strict=True):
            if own is None:
                component = component * size + index
            else:
                columns.append(own[index])
        return np.hstack(columns), component


def _coordinates(mesh: Mesh | None, fitted: Mesh | None, size: int) -> Array | None:
    if mesh is None or fitted is None:
        return None if size <= MOST_COMPONENTS else np.arange(float(size))[:, None]
    positions = mesh.positions[:, np.ptp(fitted.points, axis=0) > 0]
    if fitted.extent != 1:
        return positions
    line = np.unique(fitted.coordinate)
    if len(line) < 2 or np.abs(np.log(np.diff(line) / np.median(np.diff(line)))).max() <= np.log(UNEVEN):
        return positions
    # A solver's small steps are where the detail is, as on a logarithmic axis. The rank spreads them out.
    return np.column_stack([positions, np.interp(positions[:, 0], line, np.arange(len(line)))])


def raster_shape(rows: Array) -> tuple[int, ...]:
    """The shape of the grid that flat fields (n, K) were raveled from, or (K,) if they show none."""
    size = rows.shape[1]

    def distance(lag: int) -> float:
        return float(np.mean((rows[:, lag:] - rows[:, :-lag]) ** 2))

    for width in range(SHORTEST_ROW, size // SHORTEST_ROW + 1):
        if size % width == 0:
            below = distance(width)
            if below < RASTER_CONTRAST * distance(width // 2) and below < min(distance(width - 1), distance(width + 1)):
                lines = rows.reshape(len(rows), -1, width).swapaxes(1, 2).reshape(-1, size // width)
                return (*raster_shape(lines), width)
    return (size,)
