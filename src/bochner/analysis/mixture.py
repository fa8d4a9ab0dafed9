"""A mixture of Gaussians fitted to weighted points, as a proposal. The prior is standard normal."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bochner.analysis.weights import effective
from bochner.arrays import Array, squares

MOST_SPLITS = 4


@dataclass(frozen=True)
class Component:
    log_share: float
    mean: Array
    axes: Array  # (d, k): the directions in which it differs from the prior
    sizes: Array  # (k,): its deviations along those

    @staticmethod
    def of(points: Array, weights: Array) -> Component:
        """Deviations that chance alone would give (Marchenko and Pastur) are taken to be the prior's."""
        share, (_, dimension) = weights.sum(), points.shape
        weights = weights / share
        count, mean = effective(weights), weights @ points
        if count < 1.5 * dimension + 2:
            return Component(np.log(share), mean, np.zeros((dimension, 0)), np.zeros(0))
        energy, axes = np.linalg.eigh(((points - mean).T * weights) @ (points - mean))
        sizes = np.sqrt(np.maximum(energy, 1e-24))
        telling = np.abs(sizes - 1) > np.sqrt(dimension / count)
        return Component(np.log(share), mean, axes[:, telling], sizes[telling])

    def shaped(self, normal: Array) -> Array:
        return normal + (normal @ self.axes * (self.sizes - 1)) @ self.axes.T

    def whitened(self, points: Array) -> Array:
        """The inverse of mean + shaped."""
        moved = points - self.mean
        return moved + (moved @ self.axes * (1 / self.sizes - 1)) @ self.axes.T

    def log_density(self, points: Array) -> Array:
        """With the share, and without the powers of 2π."""
        moved = points - self.mean
        along = moved @ self.axes
        distance = squares(moved - along @ self.axes.T) + squares(along / self.sizes)
        return self.log_share - np.log(self.sizes).sum() - distance / 2


@dataclass(frozen=True)
class Mixture:
    components: list[Component]

    @staticmethod
    def of(points: Array, weights: Array) -> Mixture:
        kept = weights > 1e-6 * weights.max()
        return Mixture(_split(points[kept], weights[kept] / weights[kept].sum(), MOST_SPLITS))

    @staticmethod
    def normalised(components: list[Component]) -> Mixture:
        total = special.logsumexp([component.log_share for component in components])
        return Mixture([replace(component, log_share=component.log_share - total) for component in components])

    def with_tails(self) -> Mixture:
        """With a wider copy of each component, which keeps the weights of importance sampling bounded further out."""
        wider = [
            replace(
                own, log_share=own.log_share + np.log(0.2), sizes=own.sizes * (1 + 1.5 / np.sqrt(1 + len(own.sizes)))
            )
            for own in self.components
        ]
        return Mixture.normalised([*self.components, *wider])

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.step(np.zeros((count, len(self.components[0].mean))), np.ones(count), rng)

    def ratio_gradient(self, points: Array) -> Array:
        """Of `log_ratio`."""
        shares, total = special.softmax(self.log_densities(points), axis=1), -points
        for share, own in zip(shares.T, self.components, strict=True):
            total = total + share[:, None] * own.whitened(own.mean + own.whitened(points))
        return total

    def log_densities(self, points: Array) -> Array:
        return np.column_stack([component.log_density(points) for component in self.components])

    def log_ratio(self, points: Array) -> Array:
        """log(prior/mixture)."""
        return -squares(points) / 2 - np.logaddexp.reduce(self.log_densities(points), axis=1)

    def step(self, points: Array, sizes: Array, rng: np.random.Generator) -> Array:
        """A Crank-Nicolson step that leaves the mixture invariant. One of size 1 is an independent draw."""
        odds = np.where(sizes[:, None] < 1, self.log_densities(points), [c.log_share for c in self.components])
        owners = np.argmax(odds + rng.gumbel(size=odds.shape), axis=1)
        moved = rng.standard_normal(points.shape) * sizes[:, None]
        for k, component in enumerate(self.components):
            rows = owners == k
            kept = np.sqrt(1 - sizes[rows, None] ** 2) * (points[rows] - component.mean)
            moved[rows] = component.mean + kept + component.shaped(moved[rows])
        return moved


def _split(points: Array, weights: Array, depth: int) -> list[Component]:
    """Halve a component for as long as halves fitted to the first rows explain the last rows better.

    The rows come island by island, so a clump of related particles does not pass for a mode.
    """
    whole, dimension = Component.of(points, weights), points.shape[1]
    shares = weights / weights.sum()
    if not depth or effective(shares) < 60 + 12 * dimension:
        return [whole]
    energy, axes = np.linalg.eigh(((points - whole.mean).T * shares) @ (points - whole.mean))
    white, early = (points - whole.mean) @ axes / np.sqrt(np.maximum(energy, 1e-24)), np.cumsum(shares) < 0.5

    def explained(*sides: Array) -> Array:
        return Mixture([Component.of(points[s & early], weights[s & early]) for s in sides]).log_densities(points)

    # Modes lie along the direction of least kurtosis, and a curved ridge along its longest.
    flattest = np.linalg.eigh((white.T * (shares * squares(white))) @ white)[1][:, 0]
    for _ in range(8):  # the fixed-point iteration of independent component analysis
        flattest = (shares * (white @ flattest) ** 3) @ white - 3 * flattest
        flattest /= np.linalg.norm(flattest)
    best, sides = shares[~early] @ explained(early)[~early, 0] + 0.03, None
    for side in (white @ flattest > 0, white[:, -1] > 0):
        for _ in range(4):
            if min(np.count_nonzero(side & early), np.count_nonzero(~side & early)) < 10 + 3 * dimension:
                break
            densities = explained(side, ~side)
            if (gain := shares[~early] @ np.logaddexp(*densities[~early].T)) > best:
                best, sides = gain, side
            side = densities[:, 0] > densities[:, 1]
    if sides is None:
        return [whole]
    return [part for side in (sides, ~sides) for part in _split(points[side], weights[side], depth - 1)]
