"""Fitted kernels, as maps from points (n, d) to their covariances with the centres (n, m)."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bochner.arrays import Array, blocks, squares
from bochner.records import record

# Numbers in a block that should stay in the processor's cache through several passes.
CACHED = 60_000


def _gauss(square: Array, slope: bool) -> tuple[Array, Array]:
    value = np.exp(-square)
    return value, -value if slope else value


def _multiquadric(square: Array, slope: bool) -> tuple[Array, Array]:
    value = 1 / np.sqrt(1 + square)
    return value, value * value * value * -0.5 if slope else value


def _matern52(square: Array, slope: bool) -> tuple[Array, Array]:
    r = np.sqrt(square)
    decay = np.exp(-r)
    return (1 + r + square / 3) * decay, (1 + r) * decay / -6 if slope else decay


def _matern32(square: Array, slope: bool) -> tuple[Array, Array]:
    r = np.sqrt(square)
    decay = np.exp(-r)
    return (1 + r) * decay, decay * -0.5 if slope else decay


def _matern12(square: Array, slope: bool) -> tuple[Array, Array]:
    r = np.sqrt(square)
    decay = np.exp(-r)
    return decay, np.divide(decay, -2 * r, out=np.zeros_like(r), where=r > 0) if slope else decay


# Each takes the squared distance and gives φ, and φ′ if that is asked for.
PROFILES: dict[str, Callable[[Array, bool], tuple[Array, Array]]] = {
    "Gaussian": _gauss,
    "inverse multiquadric": _multiquadric,
    "Matérn 5/2": _matern52,
    "Matérn 3/2": _matern32,
    "Matérn 1/2": _matern12,
}


def squared_distances(first: Array, second: Array) -> Array:
    square = first @ (-2 * second.T)
    square += squares(first)[:, None]
    square += squares(second)
    return np.maximum(square, 0, out=square)


@record("radial kernel")
class RadialKernel:
    """constant + slope·⟨s₀x, s₀x′⟩ + Σ_c amplitude_c · φ_c(‖s_c(x − x′)‖²), with one scale s_c an input."""

    centres: Array  # (m, d)
    profiles: tuple[str, ...]
    scales: Array  # (components, d)
    amplitudes: Array  # (components,)
    constant: float
    slope: float

    def __call__(self, points: Array) -> Array:
        result = (points * (self.slope * self.scales[0] ** 2)) @ self.centres.T
        result += self.constant
        for rows in blocks(len(points), len(self.centres), CACHED * max(1, points.shape[1] // 16)):
            for c, profile in enumerate(self.profiles):
                square = squared_distances(points[rows] * self.scales[c], self._scaled[c])
                result[rows] += self.amplitudes[c] * PROFILES[profile](square, False)[0]
        return result

    @cached_property
    def _scaled(self) -> Array:
        return self.centres * self.scales[:, None]


@record("product kernel")
class ProductKernel:
    """∏ⱼ (1 − shareⱼ + shareⱼ·φ(sⱼ²(xⱼ − x′ⱼ)²)): each further input in an interaction costs its share."""

    centres: Array  # (m, d)
    profile: str
    scales: Array  # (d,)
    shares: Array  # (d,)

    def __call__(self, points: Array) -> Array:
        result = np.ones((len(points), len(self.centres)))
        for rows in blocks(len(points), len(self.centres), CACHED):
            for j, share in enumerate(self.shares):
                square = (self.scales[j] * (points[rows, j, None] - self.centres[:, j])) ** 2
                result[rows] *= 1 - share + share * PROFILES[self.profile](square, False)[0]
        return result
