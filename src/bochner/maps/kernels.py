"""Fitted kernels, as maps from points (n, d) to their covariances with the centres (n, m)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import ENTRYWISE_COST
from bochner.records import record

# Numbers in a block that should stay in the processor's cache through several passes.
CACHED = 60_000


class Profile(NamedTuple):
    """A radial function φ of the squared distance."""

    value: Callable[[Any, Tensor], Tensor]  # of the array module and the squared distance
    slope: Callable[[Array, Array], Array]  # φ′, of the squared distance and φ. Only tuning uses it


def _matern52(xp: Any, square: Tensor) -> Tensor:
    r = xp.sqrt(square)
    return (1 + r + square / 3) * xp.exp(-r)


def _matern52_slope(square: Array, value: Array) -> Array:
    linear = 1 + np.sqrt(square)
    return value * linear / (-6 * linear - 2 * square)


def _matern32(xp: Any, square: Tensor) -> Tensor:
    r = xp.sqrt(square)
    return (1 + r) * xp.exp(-r)


PROFILES = {
    "Gaussian": Profile(lambda xp, square: xp.exp(-square), lambda square, value: -value),
    "inverse multiquadric": Profile(
        lambda xp, square: 1 / xp.sqrt(1 + square), lambda square, value: value * value * value * -0.5
    ),
    "Matérn 5/2": Profile(_matern52, _matern52_slope),
    "Matérn 3/2": Profile(_matern32, lambda square, value: value / (-2 - 2 * np.sqrt(square))),
}
# Squared distances are at least this, so that their roots have a finite derivative at a centre.
SMALLEST_SQUARE = 1e-32


def squared_distances(xp: Any, points: Tensor, centres: Array) -> Tensor:
    square = points @ (-2 * centres.T)
    square += (points * points).sum(1)[:, None]
    square += squares(centres)
    return xp.maximum(square, SMALLEST_SQUARE)


@record("radial kernel")
class RadialKernel(Map):
    """constant + slope·⟨s₀x, s₀x′⟩ + Σ_c amplitude_c · φ_c(‖s_c(x − x′)‖²), with one scale s_c an input."""

    centres: Array  # (m, d)
    profiles: tuple[str, ...]
    scales: Array  # (components, d)
    amplitudes: Array  # (components,)
    constant: float
    slope: float

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        result = (x * (self.slope * self.scales[0] ** 2)) @ self.centres.T
        result += self.constant
        for c, profile in enumerate(self.profiles):
            square = squared_distances(xp, x * self.scales[c], self._scaled_centres[c])
            result += self.amplitudes[c] * PROFILES[profile].value(xp, square)
        return result

    @property
    def cost(self) -> float:
        return len(self.profiles) * len(self.centres) * (self.centres.shape[1] + ENTRYWISE_COST)

    @property
    def block_rows(self) -> int:
        return max(1, CACHED * max(1, self.centres.shape[1] // 16) // len(self.centres))

    @cached_property
    def _scaled_centres(self) -> Array:
        return self.centres * self.scales[:, None]


@record("product kernel")
class ProductKernel(Map):
    """∏ⱼ (1 − shareⱼ + shareⱼ·φ(sⱼ²(xⱼ − x′ⱼ)²)): each further input in an interaction costs its share."""

    centres: Array  # (m, d)
    profile: str
    scales: Array  # (d,)
    shares: Array  # (d,)

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        result: Tensor = 1.0
        for j, share in enumerate(self.shares):
            difference = self.scales[j] * (x[:, j : j + 1] - self.centres[:, j])
            square = difference * difference + SMALLEST_SQUARE
            result *= 1 - share + share * PROFILES[self.profile].value(xp, square)
        return result

    @property
    def cost(self) -> float:
        return self.centres.size * ENTRYWISE_COST

    @property
    def block_rows(self) -> int:
        return max(1, CACHED // len(self.centres))
