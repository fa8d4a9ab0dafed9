"""The law of the observations' noise, with normalised densities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array, squares
from bochner.errors import InputError
from bochner.methods.ridge import inverse_factor


@dataclass(frozen=True, eq=False)
class Gaussian:
    covariance: Array

    @cached_property
    def whiten(self) -> Array:
        """W such that noise @ W is standard."""
        return inverse_factor(self.covariance).T

    @property
    def log_peak(self) -> float:
        return float(np.log(self.whiten.diagonal() / np.sqrt(2 * np.pi)).sum())

    @property
    def steepest(self) -> float:
        """The density's Lipschitz constant in the Euclidean norm, over its peak."""
        return float(np.exp(-0.5) * np.linalg.norm(self.whiten, 2))

    def misfit(self, white: Array) -> Array:
        """log_peak − log density, from whitened residuals."""
        return squares(white) / 2

    def tabled(self, white: Array) -> Array:
        """Whitened predictions in the form that `misfits` takes."""
        return np.column_stack([white, np.ones(len(white)), self.misfit(white)])

    def misfits(self, data: Array, table: Array) -> Array:
        """The misfit of every pair of whitened data and prediction, (n, N), by one product."""
        return np.column_stack([-data, self.misfit(data), np.ones(len(data))]).astype(table.dtype) @ table.T

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.covariance) / 2, chance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, len(self.covariance))) @ np.linalg.cholesky(self.covariance).T

    def among(self, sensors: Array) -> "Gaussian":
        return Gaussian(self.covariance[np.ix_(sensors, sensors)])

    def plus(self, covariance: Array) -> "Gaussian":
        return Gaussian(self.covariance + covariance)


@dataclass(frozen=True, eq=False)
class Laplace:
    """Independent noise of density exp(−|η|/scale)/(2·scale) at each sensor. `scale` is one number, or one a sensor."""

    scale: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _positive(self.scale, "Laplace's scale"))

    @property
    def covariance(self) -> Array:
        return np.diag(2 * self.scale**2)

    @property
    def whiten(self) -> Array:
        return np.diag(1 / (np.sqrt(2) * self.scale))

    @property
    def log_peak(self) -> float:
        return float(-np.log(2 * self.scale).sum())

    @property
    def steepest(self) -> float:
        return float(np.linalg.norm(1 / self.scale))

    def misfit(self, white: Array) -> Array:
        return np.sqrt(2) * np.abs(white).sum(axis=1)

    def tabled(self, white: Array) -> Array:
        return np.sqrt(2) * white

    def misfits(self, data: Array, table: Array) -> Array:
        from scipy.spatial.distance import cdist

        return cdist(np.sqrt(2) * data, table, "cityblock").astype(table.dtype, copy=False)

    def largest_misfit(self, chance: float) -> float:
        return float(special.gammainccinv(len(self.scale), chance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.laplace(0, self.scale, (count, len(self.scale)))

    def among(self, sensors: Array) -> "Laplace":
        return Laplace(self.scale[sensors])

    def plus(self, covariance: Array) -> "Laplace":
        """The Laplace law with the variance of the sum."""
        return Laplace(np.sqrt(self.scale**2 + covariance.diagonal() / 2))


Noise = Gaussian | Laplace


def _positive(sizes: Any, name: str) -> Array:
    array = real_array(sizes, name).astype(float)
    if array.ndim > 1 or not ((array > 1e-140) & (array < 1e140)).all():
        raise InputError(f"{name} must be a positive number, or one for each sensor.")
    return array


def checked_noise(noise: Any, sensors: int) -> Noise:
    given = noise.scale if isinstance(noise, Laplace) else real_array(noise, "noise").astype(float)
    if given.shape not in ((), (1,), (sensors,), (sensors, sensors)):
        raise InputError(f"noise has shape {given.shape}, but there are {sensors} sensors.")
    if isinstance(noise, Laplace):
        return Laplace(given * np.ones(sensors))
    if given.ndim < 2:
        return Gaussian(np.diag(_positive(given, "noise") ** 2 * np.ones(sensors)))
    if not (np.isfinite(given).all() and (given.diagonal() > 0).all()):
        raise InputError("The noise covariance is not positive definite: it must be finite, with a positive diagonal.")
    correlation = given / np.sqrt(np.outer(given.diagonal(), given.diagonal()))
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("The noise covariance is not symmetric.")
    if np.linalg.eigvalsh(correlation)[0] <= 1e-13:
        raise InputError("The noise covariance is not positive definite. Add each sensor's own variance to it.")
    return Gaussian((given + given.T) / 2)
