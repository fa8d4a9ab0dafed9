"""Likelihoods: the density of the data, given what the sensors would read without noise.

Throughout, `datum` is one data set (K,), `readings` are (n, K), and `unknowns` (n, g) are values of the likelihood's
own unknowns, such as noise levels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array, squares
from bochner.errors import InputError, listing
from bochner.methods.ridge import inverse_factor

# Whitened residuals are cut here, so that their squares stay finite in single precision.
FURTHEST = 1e15
# Misfits (n, points) of each of n data sets against a slice of fixed readings.
type Pairwise = Callable[[Array, slice], Array]


class Likelihood(ABC):
    """A normalised log density of data given readings: `log_peak` − `misfit`."""

    # Readings further than this from the data, in any one direction of the whitened noise, have no weight.
    reach: ClassVar[float] = np.inf
    # Whether it is meant to put up with outliers.
    heavy_tailed: ClassVar[bool] = False
    # Whether the user states its size, and so may have stated it wrongly.
    has_scale: ClassVar[bool] = True
    can_draw: ClassVar[bool] = True

    @property
    def log_peak(self) -> float:
        return 0.0

    @property
    def is_batched(self) -> bool:
        """Whether `against` is faster than `misfit`, and `largest_misfit` is known."""
        return False

    @property
    def is_correlated(self) -> bool:
        return False

    @abstractmethod
    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        """(n,)"""

    @abstractmethod
    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        """(n, K): the derivatives of the misfit in the readings."""

    @abstractmethod
    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        """Data (K,) and a covariance (K, K) whose Gaussian misfit has this one's slope at one row of readings, and
        about its curvature. Least squares on it is a step of iterative reweighting."""

    @abstractmethod
    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        """(n, K): the normal score of each datum in its own noise (Dunn and Smyth's quantile residuals)."""

    @abstractmethod
    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        """(n, K) simulated data."""

    @abstractmethod
    def among(self, sensors: Array) -> Likelihood:
        """That of the sensors in a mask."""

    def standardised(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        """(n, K): data less readings, in the noise's scale. Under heavy tails that is more than `residuals`."""
        return self.residuals(datum, readings, unknowns)

    def chi_squared(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return squares(self.residuals(datum, readings, unknowns))

    def plus(self, covariance: Array) -> Likelihood:
        """With a surrogate's error added to the noise, as far as its form allows."""
        return self

    def largest_misfit(self, chance: float) -> float:
        """The misfit that true data exceed with this probability, or −∞ where no such bound is known."""
        return -np.inf

    def check(self, data: Array) -> None:
        """Refuse rows of data that no readings could give."""
        return

    @property
    def steepest(self) -> float:
        """The density's Lipschitz constant in the Euclidean norm, over its peak."""
        raise InputError("The Lipschitz constant needs Gaussian or Laplace noise of known size.")

    def against(self, readings: Array, unknowns: Array, dtype: type) -> Pairwise:
        """`misfit` of many data sets against these readings. A subclass may prepare them, to make that faster."""
        return lambda data, points: np.array(
            [np.minimum(self.misfit(datum, readings[points], unknowns[points]), FURTHEST**2) for datum in data], dtype
        )


@dataclass(frozen=True, eq=False)
class GaussianNoise(Likelihood):
    """With a known covariance."""

    covariance: Array

    reach = 5.5  # where the weight is e^−15

    @cached_property
    def whiten(self) -> Array:
        """W such that noise @ W has covariance I."""
        return inverse_factor(self.covariance).T

    @property
    def log_peak(self) -> float:
        return float(np.log(self.whiten.diagonal() / np.sqrt(2 * np.pi)).sum())

    @property
    def is_batched(self) -> bool:
        return True

    @property
    def is_correlated(self) -> bool:
        variances = self.covariance.diagonal()
        return bool(
            (np.abs(self.covariance - np.diag(variances)) > 0.2 * np.sqrt(np.outer(variances, variances))).any()
        )

    @property
    def steepest(self) -> float:
        return float(np.exp(-0.5) * np.linalg.norm(self.whiten, 2))

    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return squares(np.minimum(np.abs((readings - datum) @ self.whiten), FURTHEST)) / 2

    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return (readings - datum) @ self._precision

    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        return datum, self.covariance

    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return np.clip((datum - readings) / np.sqrt(self.covariance.diagonal()), -FURTHEST, FURTHEST)

    def chi_squared(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return 2 * self.misfit(datum, readings, unknowns)

    def against(self, readings: Array, unknowns: Array, dtype: type) -> Pairwise:
        """One matrix product, since |a − b|²/2 = (−a, |a|²/2, 1)·(b, 1, |b|²/2)."""
        centre = np.median(readings[:: max(1, len(readings) // 4_096)], axis=0)
        white = (readings - centre) @ self.whiten
        table: Array = np.column_stack([white, np.ones(len(white)), squares(white) / 2]).astype(dtype)

        def misfits(data: Array, points: slice) -> Array:
            own = np.clip((data - centre) @ self.whiten, -FURTHEST, FURTHEST)
            return np.column_stack([-own, squares(own) / 2, np.ones(len(own))]).astype(dtype) @ table[points].T

        return misfits

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.covariance) / 2, chance))

    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        return readings + rng.standard_normal(readings.shape) @ np.linalg.cholesky(self.covariance).T

    def among(self, sensors: Array) -> GaussianNoise:
        return GaussianNoise(self.covariance[np.ix_(sensors, sensors)])

    def plus(self, covariance: Array) -> GaussianNoise:
        return GaussianNoise(self.covariance + covariance)

    @cached_property
    def _precision(self) -> Array:
        return self.whiten @ self.whiten.T


class Counts(Likelihood):
    """Poisson counts, whose means are the readings."""

    has_scale = False

    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        means = _means(readings)
        return (means - datum * np.log(means)).sum(axis=1) + special.gammaln(datum + 1).sum()

    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return 1 - datum / _means(readings)

    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        return datum, np.diag(np.maximum(reading, 0.1 * datum + 0.1))

    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        """With half the probability of the count itself on each side."""
        means = _means(readings)
        half = np.exp(datum * np.log(means) - means - special.gammaln(datum + 1)) / 2
        below, above = special.pdtr(datum, means) - half, special.pdtrc(datum, means) + half
        scores = special.ndtri(np.clip(np.minimum(below, above), 1e-300, 0.5))
        return np.where(below < above, scores, -scores)

    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(readings), np.nan, rng.poisson(np.nan_to_num(_means(readings))))

    def among(self, sensors: Array) -> Counts:
        return self

    def check(self, data: Array) -> None:
        if len(odd := data[(data < 0) | (np.abs(data - np.round(data)) > 1e-6)]):
            raise InputError(f"Poisson data must be counts: whole numbers from 0. These are not: {listing(odd, 4)}.")


def _means(readings: Array) -> Array:
    return np.clip(readings, 1e-12, FURTHEST)


@dataclass(frozen=True, eq=False)
class OwnLikelihood(Likelihood):
    """The user's function. It always sees every sensor, with NaN at those that are missing."""

    function: Callable[[Array, Array], Any]
    present: Array

    has_scale = False
    can_draw = False

    def misfit(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        sound, misfit = ~np.isnan(readings[:, 0]), np.full(len(readings), np.inf)
        if not (count := np.count_nonzero(sound)):
            return misfit
        rows = np.full((1 + count, len(self.present)), np.nan)
        rows[0, self.present], rows[1:, self.present] = datum, readings[sound]
        with np.errstate(all="ignore"):
            logs = real_array(self.function(rows[0], rows[1:]), "noise's result")
        if logs.shape != (count,):
            raise InputError(
                f"noise must give one log-likelihood for each of {count} rows of readings, but gave {logs.shape}. "
                "Sum over the sensors, with axis=1."
            )
        if np.isnan(logs).all() and not self.present.all():
            raise InputError("noise gives NaN where a sensor is missing. Sum over the sensors with np.nansum.")
        misfit[sound] = np.where(np.isnan(logs), np.inf, -logs)
        return misfit

    def slope(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return np.array([self._derivatives(datum, reading, 1e-5)[0] for reading in readings])

    def as_gaussian(self, datum: Array, reading: Array, unknown: Array) -> tuple[Array, Array]:
        """The secant to the data serves where it is steeper than the curvature, as in a heavy tail."""
        slope, curvature = self._derivatives(datum, reading, 1e-4)
        secant = np.divide(slope, reading - datum, out=np.zeros(len(slope)), where=reading != datum)
        flattest = 1e-6 / _sizes(datum, reading) ** 2
        variance = 1 / np.max([curvature, np.where(curvature > secant / 100, 0, secant), flattest], axis=0)
        return reading - slope * variance, np.diag(variance)

    def residuals(self, datum: Array, readings: Array, unknowns: Array) -> Array:
        return np.full(readings.shape, np.nan)

    def draw(self, readings: Array, unknowns: Array, rng: np.random.Generator) -> Array:
        raise InputError(
            "This simulates data, which a function of your own cannot. Use Gaussian, LogNormal, StudentT, Laplace or "
            "Poisson noise for it."
        )

    def among(self, sensors: Array) -> OwnLikelihood:
        return replace(self, present=sensors)

    def _derivatives(self, datum: Array, reading: Array, share: float) -> tuple[Array, Array]:
        """The first and second in each reading, by central differences. They are 0 where the likelihood is."""
        steps = share * _sizes(datum, reading)
        moved = reading + np.vstack([0 * steps, np.diag(steps), -np.diag(steps)])
        here, up, down = np.split(self.misfit(datum, moved, moved[:, :0]), [1, 1 + len(steps)])
        with np.errstate(invalid="ignore"):
            both = np.array([(up - down) / (2 * steps), (up + down - 2 * here) / steps**2])
        first, second = np.where(np.isfinite(both), both, 0.0)
        return first, second


def _sizes(datum: Array, reading: Array) -> Array:
    sizes = np.abs(datum) + np.abs(reading)
    return sizes + (1e-3 * sizes.mean() or 1.0)
