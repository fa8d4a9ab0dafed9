"""Likelihoods: the density of the data, given what the sensors would read without noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array, squares
from bochner.errors import InputError
from bochner.inverse.problem.sensors import Sensors
from bochner.methods.ridge import inverse_factor
from bochner.names import named_columns

# Whitened residuals are cut here, so that their squares stay finite in single precision.
FURTHEST = 1e15
# Misfits (n, points) of each of n data sets against a slice of fixed readings.
type Pairwise = Callable[[Array, slice], Array]


class Likelihood(ABC):
    """A normalised log density of data given readings: `log_peak` − `misfit`. Samplers use nothing else of it but its
    scale, by which they order their work."""

    # Readings further than this from the data, in any one direction of the whitened noise, have no weight.
    reach: ClassVar[float] = np.inf

    @property
    @abstractmethod
    def covariance(self) -> Array: ...

    @property
    @abstractmethod
    def log_peak(self) -> float: ...

    @abstractmethod
    def misfit(self, data: Array, readings: Array) -> Array:
        """(n,), for rows of data and readings that broadcast against each other."""

    @abstractmethod
    def largest_misfit(self, chance: float) -> float:
        """The misfit that true data exceed with this probability."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(count, sensors) of noise."""

    @abstractmethod
    def among(self, sensors: Array) -> Likelihood:
        """That of some of the sensors."""

    @abstractmethod
    def plus(self, covariance: Array) -> Likelihood:
        """With a surrogate's error added to the noise."""

    @property
    @abstractmethod
    def steepest(self) -> float:
        """The density's Lipschitz constant in the Euclidean norm, over its peak."""

    def log_density(self, data: Array, readings: Array) -> Array:
        return self.log_peak - self.misfit(data, readings)

    def against(self, readings: Array, dtype: type) -> Pairwise:
        """`misfit` of many data sets against these readings. A subclass may prepare them, to make that faster."""
        return lambda data, points: np.array([self.misfit(datum, readings[points]) for datum in data], dtype)

    @cached_property
    def whiten(self) -> Array:
        """W such that noise @ W has covariance I."""
        return inverse_factor(self.covariance).T


@dataclass(frozen=True, eq=False)
class GaussianNoise(Likelihood):
    matrix: Array  # the covariance

    reach = 5.5  # where the weight is e^−15

    @property
    def covariance(self) -> Array:
        return self.matrix

    @property
    def log_peak(self) -> float:
        return float(np.log(self.whiten.diagonal() / np.sqrt(2 * np.pi)).sum())

    @property
    def steepest(self) -> float:
        return float(np.exp(-0.5) * np.linalg.norm(self.whiten, 2))

    def misfit(self, data: Array, readings: Array) -> Array:
        return squares(np.minimum(np.abs((readings - data) @ self.whiten), FURTHEST)) / 2

    def against(self, readings: Array, dtype: type) -> Pairwise:
        """One matrix product, since |a − b|²/2 = (−a, |a|²/2, 1)·(b, 1, |b|²/2)."""
        centre = np.median(readings[:: max(1, len(readings) // 4_096)], axis=0)
        white = (readings - centre) @ self.whiten
        table: Array = np.column_stack([white, np.ones(len(white)), squares(white) / 2]).astype(dtype)

        def misfits(data: Array, points: slice) -> Array:
            own = np.clip((data - centre) @ self.whiten, -FURTHEST, FURTHEST)
            return np.column_stack([-own, squares(own) / 2, np.ones(len(own))]).astype(dtype) @ table[points].T

        return misfits

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.matrix) / 2, chance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, len(self.matrix))) @ np.linalg.cholesky(self.matrix).T

    def among(self, sensors: Array) -> GaussianNoise:
        return GaussianNoise(self.matrix[np.ix_(sensors, sensors)])

    def plus(self, covariance: Array) -> GaussianNoise:
        return GaussianNoise(self.matrix + covariance)


@dataclass(frozen=True, eq=False)
class Laplace(Likelihood):
    """Independent noise of density exp(−|η|/scale)/(2·scale) at each sensor.

    Parameters
    ----------
    scale : float, array (sensors,), or dict by sensor

    Examples
    --------
    >>> post = bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=bochner.Laplace(0.05))
    >>> post.expect([2.0, 0.7]).mean.shape
    (1, 2)
    """

    scale: Any

    def __post_init__(self) -> None:
        if named_columns(self.scale) is None:  # names are matched once the sensors are known
            object.__setattr__(self, "scale", _positive(self.scale, "Laplace's scale"))

    @property
    def covariance(self) -> Array:
        return np.diag(2 * self.scale**2)

    @property
    def log_peak(self) -> float:
        return float(-np.log(2 * self.scale).sum())

    @property
    def steepest(self) -> float:
        return float(np.linalg.norm(1 / self.scale))

    def misfit(self, data: Array, readings: Array) -> Array:
        return np.minimum(np.abs(readings - data) / self.scale, FURTHEST).sum(axis=1)

    def against(self, readings: Array, dtype: type) -> Pairwise:
        from scipy.spatial.distance import cdist

        scaled = readings / self.scale
        return lambda data, points: cdist(data / self.scale, scaled[points], "cityblock").astype(dtype, copy=False)

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.scale), chance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.laplace(0, self.scale, (count, len(self.scale)))

    def among(self, sensors: Array) -> Laplace:
        return Laplace(self.scale[sensors])

    def plus(self, covariance: Array) -> Laplace:
        """The Laplace law with the variance of the sum."""
        return Laplace(np.sqrt(self.scale**2 + covariance.diagonal() / 2))


def _positive(sizes: Any, name: str) -> Array:
    array = real_array(sizes, name).astype(float)
    if array.ndim > 1 or not ((array > 1e-140) & (array < 1e140)).all():
        raise InputError(f"{name} must be a positive number, or one for each sensor.")
    return array


def checked_noise(noise: Any, named: Sensors) -> Likelihood:
    given, sensors = named.in_order(noise.scale if isinstance(noise, Laplace) else noise, "noise"), named.count
    if given.shape not in ((), (1,), (sensors,), (sensors, sensors)):
        raise InputError(f"noise has shape {given.shape}, but there are {sensors} sensors.")
    if isinstance(noise, Laplace):
        return Laplace(given * np.ones(sensors))
    if given.ndim < 2:
        return GaussianNoise(np.diag(_positive(given, "noise") ** 2 * np.ones(sensors)))
    if not (np.isfinite(given).all() and (given.diagonal() > 0).all()):
        raise InputError("The noise covariance is not positive definite: it must be finite, with a positive diagonal.")
    correlation = given / np.sqrt(np.outer(given.diagonal(), given.diagonal()))
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("The noise covariance is not symmetric.")
    if np.linalg.eigvalsh(correlation)[0] <= 1e-13:
        raise InputError("The noise covariance is not positive definite. Add each sensor's own variance to it.")
    return GaussianNoise((given + given.T) / 2)
