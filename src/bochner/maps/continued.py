"""A map that goes on in a straight line outside a box."""

from typing import Any

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.operations import replace_rows
from bochner.records import record

# The slope is a difference over this share of the way from the box to the point, and over at most this distance.
STEP = 0.1


@record("continued")
class Continued(Map):
    """`inner` within the box, and beyond it `inner` at the nearest point of the box plus its slope there."""

    inner: Map
    low: Array  # infinite for inputs that are not held
    high: Array

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        nearest = xp.minimum(xp.maximum(x, self.low), self.high)
        beyond, edge = x - nearest, self.inner(nearest)

        def continued(edge: Tensor, nearest: Tensor, beyond: Tensor) -> Tensor:
            share = STEP / xp.sqrt(1 + (beyond * beyond).sum(1))[:, None]
            return edge + (edge - self.inner(nearest - share * beyond)) / share

        return replace_rows(edge, xp.abs(beyond).sum(1) > 0, continued, edge, nearest, beyond)

    @property
    def cost(self) -> float:
        return self.inner.cost
