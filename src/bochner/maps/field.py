"""A network of position and inputs together, which gives the field's value at one place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import Affine
from bochner.records import record

# The activation and the residual sum cost this many multiplications of a matrix product, for each unit.
UNIT_COST = 70
# Numbers in one layer of a block of rows. 100 kB stay in the processor's cache.
CACHED = 12_288


def outputs(xp: Any, layers: Sequence[Any], z: Any) -> Any:
    """One residual network. Each layer sees the one before it and all of `z`, whose first column is 1."""
    h = _gate(xp, z @ layers[0])
    for layer in layers[1:-1]:
        h = h + _gate(xp, xp.concatenate([h, z], axis=1) @ layer)
    return xp.concatenate([h, z], axis=1) @ layers[-1]


def _gate(xp: Any, x: Any) -> Any:
    """Shaped like SiLU and as accurate here, but algebraic and so cheaper. A sharper bend generalises worse."""
    return (x / xp.sqrt(4 * (x * x) + 48) + 0.5) * x


@record("field network")
class FieldNetwork(Map):
    """Rows of (1, place, inputs) to the mean of an ensemble, with one column for each component."""

    members: tuple[tuple[Array, ...], ...]

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        first, *rest = (outputs(xp, layers, x) for layers in self.members)
        return sum(rest, first) / len(self.members)

    @property
    def cost(self) -> float:
        return sum(layer.size + UNIT_COST * layer.shape[1] for layers in self.members for layer in layers)

    @property
    def block_rows(self) -> int:
        return CACHED // self.members[0][0].shape[1]


@record("field at places")
class AtPlaces(Map):
    """Reference points (n, d) to a field's values (n, p) at fixed places."""

    network: FieldNetwork
    inputs: Map  # from reference points to the network's inputs
    places: Array  # (p, c) the network's first columns
    components: Array  # (p,)
    wall: Map | None = None  # from reference points to (n, p) numbers that are added to the last of those columns

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        count, heads = len(self.places), self.network.members[0][-1].shape[1]
        return self.network(self.rows(x)).reshape(-1, count * heads)[:, np.arange(count) * heads + self.components]

    def rows(self, x: Tensor, wall: Tensor = None) -> Tensor:
        """(n · p, columns): what the network sees. `wall` stands in for this map's own."""
        first, width = self.places.shape[1], len(self.network.members[0][0])
        inputs = Affine(np.eye(width - first, width, first))(self.inputs(x))
        z = inputs[:, None] + np.pad(self.places, ((0, 0), (0, width - first)))
        if self.wall is not None:
            z = z + (self.wall(x) if wall is None else wall)[:, :, None] * np.eye(width)[first - 1]
        return z.reshape(-1, width)

    @property
    def cost(self) -> float:
        return len(self.places) * self.network.cost + (0 if self.wall is None else self.wall.cost)

    @property
    def block_rows(self) -> int:
        return max(1, 8 * self.network.block_rows // len(self.places))
