"""The families of kernels that the evidence chooses among, with their gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bochner.arrays import Array
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.maps.kernels import PROFILES, ProductKernel, RadialKernel, squared_distances
from bochner.maps.warp import Warp
from bochner.methods.base import Runs
from bochner.methods.evidence import Hyperparameters, Pullback

# A noise variance of this logarithm, against a signal of 1, starts the search where its gradient is still felt.
FIRST_NOISE = -8.0
# Values of `Features.mixing`: for responses to any sums of inputs, and for those that mostly follow single inputs.
ROTATED, TILTED = 0.5, 0.04


@dataclass(frozen=True)
class Features:
    """The inputs as a kernel sees them: warped, and then multiplied by I + mixing·R for a learned matrix R."""

    expected: Warp  # where the warp starts, or stays if none is learned
    warp: bool = True
    mixing: float = 0.0  # the prior deviation of the entries that turn the inputs

    @property
    def traits(self) -> list[str]:
        """For labels."""
        traits = ["log inputs"] if self.expected.strength.any() and not self.warp else []
        if self.mixing:
            traits.append("rotated inputs" if self.mixing == ROTATED else "tilted inputs")
        return traits

    def start(self) -> Hyperparameters:
        dimension = len(self.expected.centre)
        start = {"warp": self.expected.strength} if self.warp else {}
        return start | ({"rotation": np.zeros((dimension, dimension))} if self.mixing else {})

    def map(self, hyperparameters: Hyperparameters) -> Map:
        warp = self._warp(hyperparameters)
        return chain(warp, Affine(self._rotation(hyperparameters))) if self.mixing else warp

    def of(self, hyperparameters: Hyperparameters, points: Array) -> tuple[Array, Callable[[Array], Hyperparameters]]:
        warp = self._warp(hyperparameters)
        warped = warp(points)

        def pullback(upstream: Array) -> Hyperparameters:
            gradient = {}
            if self.mixing:
                gradient["rotation"] = self.mixing * warped.T @ upstream
                upstream = upstream @ self._rotation(hyperparameters).T
            return gradient | ({"warp": warp.pullback(points, upstream)} if self.warp else {})

        return warped @ self._rotation(hyperparameters) if self.mixing else warped, pullback

    def _warp(self, hyperparameters: Hyperparameters) -> Warp:
        return self.expected.bent(hyperparameters["warp"]) if self.warp else self.expected

    def _rotation(self, hyperparameters: Hyperparameters) -> Array:
        return np.eye(len(self.expected.centre)) + self.mixing * hyperparameters["rotation"]


def _with_slope(profile: str, square: Array) -> tuple[Array, Array]:
    value = PROFILES[profile].value(np, square)
    return value, PROFILES[profile].slope(square, value)


def first_scales(runs: Runs) -> Array:
    """Logarithms of scales that follow the known relevance halfway, and leave every input a chance."""
    scales = np.sqrt(runs.relevance + 0.1 / np.sqrt(len(runs.relevance)) / np.log1p(len(runs.relevance)))
    return np.log(scales / np.linalg.norm(scales))


@dataclass(frozen=True)
class Radial:
    features: Features
    profiles: tuple[str, ...]

    @property
    def name(self) -> str:
        return ", ".join([" + ".join(self.profiles), *self.features.traits])

    def start(self, runs: Runs) -> Hyperparameters:
        finer = np.arange(len(self.profiles))
        return self.features.start() | {
            "scales": first_scales(runs) + 0.8 * finer[:, None] - 0.3,
            "amplitudes": -3.0 * finer,
            "trend": np.zeros(2),
            "noise": np.array(FIRST_NOISE),
        }

    def kernel(self, hyperparameters: Hyperparameters, centres: Array) -> RadialKernel:
        scales, amplitudes, trend = (np.exp(hyperparameters[name]) for name in ("scales", "amplitudes", "trend"))
        return RadialKernel(centres, self.profiles, scales, amplitudes, *trend.tolist())

    def matrix(self, hyperparameters: Hyperparameters, runs: Runs) -> tuple[Array, Pullback]:
        x, through_features = self.features.of(hyperparameters, runs.points)
        matrix, through_kernel = self.on_features(hyperparameters, x)

        def pullback(upstream: Array) -> Hyperparameters:
            gradient, moved = through_kernel(upstream)
            return gradient | through_features(moved)

        return matrix, pullback

    def on_features(
        self, hyperparameters: Hyperparameters, x: Array
    ) -> tuple[Array, Callable[[Array], tuple[Hyperparameters, Array]]]:
        """K on the features x, and a pullback that also gives the gradient in x."""
        kernel = self.kernel(hyperparameters, x)
        z = x * kernel.scales[:, None]
        parts = [_with_slope(name, squared_distances(np, z[c], z[c])) for c, name in enumerate(self.profiles)]
        matrix = z[0] @ (kernel.slope * z[0].T)
        matrix += kernel.constant
        for amplitude, (value, _) in zip(kernel.amplitudes, parts, strict=True):
            matrix += amplitude * value

        def pullback(upstream: Array) -> tuple[Hyperparameters, Array]:
            moved = np.empty_like(z)
            for c, (_, slope) in enumerate(parts):
                pull = upstream * slope
                moved[c] = 4 * kernel.amplitudes[c] * (pull.sum(axis=1)[:, None] * z[c] - pull @ z[c])
            linear = kernel.slope * (upstream @ z[0])
            moved[0] += 2 * linear
            of_parts = [float(np.vdot(upstream, value)) for value, _ in parts]
            of_trend = [float(kernel.constant * upstream.sum()), float(np.vdot(linear, z[0]))]
            gradient = {"scales": (moved * z).sum(axis=1)}
            gradient["amplitudes"], gradient["trend"] = kernel.amplitudes * np.array(of_parts), np.array(of_trend)
            return gradient, np.einsum("cij,cj->ij", moved, kernel.scales)

        return matrix, pullback


@dataclass(frozen=True)
class Product:
    features: Features
    profile: str

    @property
    def name(self) -> str:
        return f"product of {self.profile}"

    def start(self, runs: Runs) -> Hyperparameters:
        scales = first_scales(runs)
        return self.features.start() | {"scales": scales / 2, "shares": 2 * scales, "noise": np.array(FIRST_NOISE)}

    def kernel(self, hyperparameters: Hyperparameters, centres: Array) -> ProductKernel:
        return ProductKernel(
            centres, self.profile, np.exp(hyperparameters["scales"]), 0.999 * expit(hyperparameters["shares"])
        )

    def matrix(self, hyperparameters: Hyperparameters, runs: Runs) -> tuple[Array, Pullback]:
        x, through_features = self.features.of(hyperparameters, runs.points)
        kernel = self.kernel(hyperparameters, x)
        z = x * kernel.scales
        matrix, parts = np.ones((len(x), len(x))), []
        for column, share in zip(z.T, kernel.shares, strict=True):
            difference = column[:, None] - column
            value, slope = _with_slope(self.profile, difference * difference)
            factor = 1 - share + share * value
            matrix *= factor
            parts.append((factor, slope * difference))

        def pullback(upstream: Array) -> Hyperparameters:
            weighted = upstream * matrix
            total, shares, moved = weighted.sum(), np.empty(len(parts)), np.empty_like(z)
            for j, (factor, slope) in enumerate(parts):
                others = weighted / factor
                shares[j] = total - others.sum()
                moved[:, j] = 4 * kernel.shares[j] * np.einsum("ij,ij->i", others, slope)
            gradient = {"scales": (moved * z).sum(axis=0), "shares": shares * expit(-hyperparameters["shares"])}
            return gradient | through_features(moved * kernel.scales)

        return matrix, pullback
