"""Likelihoods whose sizes may be unknown: independent noise of three shapes, and noise with a model discrepancy."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks, squares
from bochner.inverse.problem.likelihoods import FURTHEST, Likelihood, Pairwise


@dataclass(frozen=True)
class Sizes:
    """Positive numbers, of which each is known or is one of the unknowns."""

    known: Array  # NaN where it is not
    columns: Array  # of the unknowns, and −1 where it is known

    @property
    def are_known(self) -> bool:
        return bool((self.columns < 0).all())

    def at(self, unknowns: Array) -> Array:
        """(n, sizes), or (1, sizes) if all are known."""
        if self.are_known:
            return self.known[None]
        return np.where(self.columns < 0, self.known, np.maximum(unknowns[:, self.columns], 1e-140))

    def __getitem__(self, rows: Array) -> Sizes:
        return Sizes(self.known[rows], self.columns[rows])


@dataclass(frozen=True, eq=False)
class Independent(Likelihood):
    """At each sensor the density is exp(−penalty(r)) · height / scale, with r = (datum − reading)/scale."""

    scales: Sizes
    added: Array  # the variance of a surrogate's error at each sensor

    variance: ClassVar[float] = 1.0  # at scale 1

    @property
    @abstractmethod
    def height(self) -> float: ...

    @abstractmethod
    def penalty(self, r: Array) -> Array: ...

    @abstractmethod
    def weight(self, r: Array) -> Array:
        """The penalty's slope, over r."""

    @abstractmethod
    def scores(self, r: Array) -> Array:
        """The normal scores of r ≥ 0."""

    @abstractmethod
    def standard_draws(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array: ...

    @property
    def log_peak(self) -> float:
        """With the known scales alone. The misfit has the others."""
        known = self.scales.columns < 0
        return float(len(known) * np.log(self.height) - np.log(self._inflated(self.scales.known)[known]).sum())

    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        r, scales = self._ratios(datum, readings, unknowns)
        return self.penalty(r).sum(axis=1) + np.log(scales[:, self.scales.columns >= 0]).sum(axis=1)

    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        r, scales = self._ratios(datum, readings, unknowns)
        return -r * self.weight(r) / scales

    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        r, scales = self._ratios(datum, reading[None], unknown[None])
        return datum, np.diag(scales[0] ** 2 / self.weight(np.maximum(np.abs(r[0]), 1)))

    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        r = self._ratios(datum, readings, unknowns)[0]
        return np.sign(r) * self.scores(np.abs(r))

    def standardised(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return self._ratios(datum, readings, unknowns)[0]

    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        return readings + self._inflated(self.scales.at(unknowns)) * self.standard_draws(readings.shape, rng)

    def among(self, sensors: Array) -> Self:
        return replace(self, scales=self.scales[sensors], added=self.added[sensors])

    def plus(self, covariance: Array) -> Self:
        """The same shape, with the variance of the sum at each sensor."""
        return replace(self, added=self.added + covariance.diagonal())

    def _inflated(self, scales: Array) -> Array:
        return np.sqrt(scales**2 + self.added / self.variance) if self.added.any() else scales

    def _ratios(self, datum: Array, readings: Array, unknowns: Array) -> tuple[Array, Array]:
        scales = self._inflated(self.scales.at(unknowns))
        with np.errstate(over="ignore"):
            return np.clip((datum - readings) / scales, -FURTHEST, FURTHEST), scales


class NormalNoise(Independent):
    @property
    def height(self) -> float:
        return float((2 * np.pi) ** -0.5)

    def penalty(self, r: Array) -> Array:
        return r * r / 2

    def weight(self, r: Array) -> Array:
        return np.ones_like(r)

    def scores(self, r: Array) -> Array:
        return r

    def standard_draws(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape)


@dataclass(frozen=True, eq=False)
class StudentNoise(Independent):
    df: float

    heavy_tailed = True

    @property
    def height(self) -> float:
        return float(np.exp(-special.betaln(self.df / 2, 0.5)) / np.sqrt(self.df))

    def penalty(self, r: Array) -> Array:
        return (self.df + 1) / 2 * np.log1p(r * r / self.df)

    def weight(self, r: Array) -> Array:
        return (self.df + 1) / (self.df + r * r)

    def scores(self, r: Array) -> Array:
        return -special.ndtri(np.maximum(special.stdtr(self.df, -r), 1e-300))

    def standard_draws(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, shape)


class LaplaceNoise(Independent):
    heavy_tailed = True
    variance = 2.0

    @property
    def height(self) -> float:
        return 0.5

    @property
    def is_batched(self) -> bool:
        return self.scales.are_known

    @property
    def steepest(self) -> float:
        return float(np.linalg.norm(1 / self._inflated(self.scales.known))) if self.is_batched else super().steepest

    def penalty(self, r: Array) -> Array:
        return np.abs(r)

    def weight(self, r: Array) -> Array:
        return 1 / np.maximum(np.abs(r), 1e-12)

    def scores(self, r: Array) -> Array:
        return -special.ndtri_exp(-r - np.log(2))

    def standard_draws(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.laplace(size=shape)

    def against(self, readings: Array, unknowns: Array, dtype: type) -> Pairwise:
        if not self.is_batched:
            return super().against(readings, unknowns, dtype)
        from scipy.spatial.distance import cdist

        scales = self._inflated(self.scales.known)
        scaled = readings / scales
        return lambda data, points: cdist(data / scales, scaled[points], "cityblock").astype(dtype, copy=False)

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.added), chance)) if self.is_batched else -np.inf


@dataclass(frozen=True, eq=False)
class WithDiscrepancy(Likelihood):
    """Gaussian noise plus a Gaussian process over the sensors (Kennedy and O'Hagan), which is integrated out.

    The covariance is fixed + diag(scales²) + sizes sizesᵀ ∘ exp(−distances²/(2·length²)).
    """

    fixed: Array
    scales: Sizes
    sizes: Sizes
    length: Sizes
    distances: Array  # infinite between sensors of different groups

    def covariances(self, unknowns: Array) -> Array:
        """(n, K, K), or (1, K, K) if nothing is unknown."""
        sizes, noise = self.sizes.at(unknowns), self.scales.at(unknowns) ** 2
        correlation = np.exp(-self._half_squares / self.length.at(unknowns)[:, :, None] ** 2)
        # The floor keeps the matrix definite where the noise is a tiny part of it.
        own = (noise + 1e-10 * sizes**2)[:, None] * np.eye(len(self.fixed))
        return self.fixed + own + sizes[:, None] * sizes[:, :, None] * correlation

    @property
    def log_peak(self) -> float:
        return float(-len(self.fixed) / 2 * np.log(2 * np.pi))

    @property
    def is_correlated(self) -> bool:
        return True

    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        chi_squared, log_size = self._whitened(datum, readings, unknowns)
        return chi_squared / 2 + log_size

    def chi_squared(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return self._whitened(datum, readings, unknowns)[0]

    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        parts = [
            np.linalg.solve(self.covariances(unknowns[rows]), (readings[rows] - datum)[..., None])[..., 0]
            for rows in self._blocks(readings)
        ]
        return np.vstack(parts)

    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        return datum, self.covariances(unknown[None])[0]

    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        variance = self.fixed.diagonal() + self.scales.at(unknowns) ** 2 + self.sizes.at(unknowns) ** 2
        return (datum - readings) / np.sqrt(variance)

    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal(readings.shape)
        parts = [np.matvec(np.linalg.cholesky(self.covariances(unknowns[r])), normal[r]) for r in self._blocks(normal)]
        return readings + np.vstack(parts)

    def among(self, sensors: Array) -> WithDiscrepancy:
        both = np.ix_(sensors, sensors)
        scales, sizes = self.scales[sensors], self.sizes[sensors]
        return WithDiscrepancy(self.fixed[both], scales, sizes, self.length, self.distances[both])

    def plus(self, covariance: Array) -> WithDiscrepancy:
        return replace(self, fixed=self.fixed + covariance)

    @cached_property
    def _half_squares(self) -> Array:
        return self.distances**2 / 2

    def _blocks(self, readings: Array) -> list[slice]:
        return list(blocks(len(readings), self.fixed.size, 100_000))

    def _whitened(self, datum: Array, readings: Array, unknowns: Array) -> tuple[Array, Array]:
        """χ², and the logarithm of the root of the covariance's determinant."""
        white, log_size = np.clip(datum - readings, -1e100, 1e100), np.empty(len(readings))
        for rows in self._blocks(readings):
            factors = np.linalg.cholesky(self.covariances(np.nan_to_num(unknowns[rows], nan=1.0)))
            for k in range(len(datum)):  # forward substitution, which NumPy has no batched form of
                white[rows, k] = (white[rows, k] - np.vecdot(factors[:, k, :k], white[rows, :k])) / factors[:, k, k]
            log_size[rows] = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return squares(np.clip(white, -FURTHEST, FURTHEST)), log_size
