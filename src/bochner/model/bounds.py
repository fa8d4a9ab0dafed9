"""Bounds that a quantity's values never cross, such as 0 for a concentration."""

from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.maps.base import Tensor
from bochner.records import record


@record("bounds")
class Bounds:
    low: Array  # (K,), or (1,) for all the values. Infinite where there is none
    high: Array

    def clip(self, values: Tensor, nodes: slice | Array = slice(None)) -> Tensor:
        """Of `values` (…, nodes). NaN stays."""
        low, high = (own if len(own) == 1 else own[nodes] for own in (self.low, self.high))
        return np.minimum(np.maximum(values, low), high)

    @property
    def widest(self) -> Bounds:
        """Those that hold at any place."""
        return Bounds(self.low.min(keepdims=True), self.high.max(keepdims=True))

    def of_readings(self, matrix: Any) -> Bounds:
        """Those of `matrix @ values`, for a (q, K) matrix."""
        rising, falling = (sparse.csr_array(sign * matrix).maximum(0) for sign in (1, -1))
        low, high = (np.broadcast_to(own, matrix.shape[1]) for own in (self.low, self.high))
        return Bounds(rising @ low - falling @ high, rising @ high - falling @ low)


UNBOUNDED = Bounds(np.array([-np.inf]), np.array([np.inf]))
