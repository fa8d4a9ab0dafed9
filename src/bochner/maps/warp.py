"""Monotone warps of the inputs, with one learned strength each."""

from dataclasses import replace
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import ENTRYWISE_COST
from bochner.records import record

# The pole of the strongest warp lies this close to the edge, which reaches the logarithm over six decades.
STRONGEST = 7.0
# Outside the runs' range the logarithm is followed until this share of the way to its pole is left.
NEAREST = 0.2


@record("warp")
class Warp(Map):
    """Takes each input's range to about [−1, 1]. Strength 0 is linear.

    A bounded input is bent by log(1 + a·u)/s with a = tanh(s), and goes on in a straight line near the pole.
    An open one (unbounded, or already a logarithm) is bent by (exp(s·u) − 1)/s, which can undo that logarithm.
    """

    centre: Array
    radius: Array
    open: Array
    strength: Array

    @staticmethod
    def linear(points: Array, is_open: Array) -> Warp:
        """The warp of strength 0 on the range of these points."""
        low, high = points.min(axis=0), points.max(axis=0)
        return Warp((low + high) / 2, (high - low) / 2, is_open, np.zeros(len(low)))

    def bent(self, strength: Array) -> Warp:
        return replace(self, strength=np.clip(strength, -STRONGEST, STRONGEST))

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        u = (x - self.centre) / self.radius
        if not self.strength.any():
            return u
        s = np.where(np.abs(self.strength) < 1e-8, 1e-8, self.strength)
        a = np.tanh(s)
        safe = xp.maximum(a * u, NEAREST * (1 - np.abs(a)) - 1)
        closed = (xp.log1p(safe) + (a * u - safe) / (1 + safe)) / s
        if not self.open.any():
            return closed
        return xp.where(self.open, xp.expm1(s * xp.minimum(xp.maximum(u, -20), 20)) / s, closed)

    @property
    def cost(self) -> float:
        return ENTRYWISE_COST * int(np.count_nonzero(self.strength))

    def pullback(self, points: Array, upstream: Array) -> Array:
        """The gradient of Σ upstream · self(points) in the strengths. Each column has its own, so one central
        difference gives all of them."""
        above, below = (replace(self, strength=self.strength + step)(points) for step in (1e-4, -1e-4))
        return np.einsum("ij,ij->j", upstream, above - below) / 2e-4
