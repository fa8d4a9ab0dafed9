"""The posterior density of one data set, in normal scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bochner.arrays import Array, squares
from bochner.errors import InputError, listing
from bochner.inverse.problem.forward import Emulated, Forward
from bochner.inverse.problem.likelihoods import Likelihood

# The model cannot explain data whose χ² has less chance than this.
UNLIKELY = 1e-7
# Under heavy-tailed noise no outlier counts in χ² as more than this many deviations.
OUTLIER = 3.5


@dataclass(frozen=True)
class Target:
    """The density is exp(−misfit − |scores|²/2), but for a constant."""

    forward: Forward
    noise: Likelihood  # of the sensors that are present
    present: Array
    datum: Array  # at those sensors
    power: float = 1.0  # of the likelihood

    @staticmethod
    def of(forward: Forward, noise: Likelihood, row: Array) -> Target:
        """`row` is NaN where a sensor is missing."""
        present = ~np.isnan(row)
        return Target(forward, noise if present.all() else noise.among(present), present, row[present])

    def at(self, scores: Array) -> tuple[Array, Array, Array]:
        """The misfit, which is infinite where a point fails; every sensor's reading; and the features."""
        readings, features = self.forward.at(scores)
        return self.misfit(readings, self.forward.noise_in(features)), readings, features

    def misfit(self, readings: Array, unknowns: Array) -> Array:
        """From the readings of all the sensors."""
        if not len(self.datum):
            return np.where(np.isnan(readings[:, 0]), np.inf, 0.0)
        misfit = self.noise.misfit(self.datum, readings[:, self.present], unknowns)
        return np.where(np.isnan(misfit), np.inf, self.power * misfit)

    def on(self, evaluate: Callable[[Array], Array]) -> Target:
        """With a model of the forward map, as `Emulated` takes it."""
        return replace(self, forward=Emulated.of(self.forward, evaluate))

    def chi_squared(self, readings: Array, unknowns: Array) -> Array:
        """NaN where the likelihood is the user's own."""
        arguments = self.datum, readings[:, self.present], unknowns
        if self.noise.heavy_tailed:
            return squares(np.clip(self.noise.residuals(*arguments), -OUTLIER, OUTLIER))
        return self.noise.chi_squared(*arguments)

    def explains(self, readings: Array, unknowns: Array, chance: float = UNLIKELY) -> bool:
        """Whether any of these readings fit the data within the noise, as far as that can be told."""
        if not len(self.datum):
            return True
        sound = np.isfinite(self.misfit(readings, unknowns))
        too_large = self.chi_squared(readings[sound], unknowns[sound]) > special.chdtri(len(self.datum), chance)
        return not too_large.all()

    def leaves_pattern(self, reading: Array, unknown: Array, chance: float) -> bool:
        """Whether the residuals of neighbouring sensors are more alike than independent noise allows.

        Sensors that take turns, as two species in a time series do, are neighbours at a distance of two or three."""
        if not len(self.datum) or self.noise.is_correlated:
            return False
        residuals = np.clip(self.noise.residuals(self.datum, reading[None, self.present], unknown[None])[0], -3, 3)
        likeness = np.max([residuals[lag:] @ residuals[:-lag] for lag in (1, 2, 3)]) / (residuals @ residuals or 1.0)
        return bool(likeness * np.sqrt(len(residuals)) > -special.ndtri(chance / 3))

    def best_noise(self, readings: Array) -> tuple[Array, Array]:
        """For each row of readings: the most probable scores (n, g) of the noise's unknowns, and there the misfit
        plus their half square. It searches ever finer grids, one unknown at a time."""
        unknowns, count = len(self.forward.unknown_names), len(readings)
        scores, least = np.zeros((count, self.forward.dimension)), np.full(count, np.inf)
        if not unknowns:
            return scores[:, :0], self.misfit(readings, scores[:, :0])
        for spacing in (2.0, 0.6, 0.2, 0.05):
            for j in range(-unknowns, 0):
                trials = np.repeat(scores, 7, axis=0)
                trials[:, j] += np.tile(spacing * np.arange(-3, 4), count)
                values = self.misfit(np.repeat(readings, 7, axis=0), self.forward.noise_at(trials))
                values = (values + np.sum(trials**2, axis=1) / 2).reshape(count, 7)
                scores, least = trials[7 * np.arange(count) + values.argmin(axis=1)], values.min(axis=1)
        return scores[:, -unknowns:], least

    def noise_derivatives(self, scores: Array, readings: Array, step: float) -> tuple[Array, Array]:
        """(n, g) each: the misfit's first and second derivative in each score of the noise's unknowns."""
        shifts = step * np.eye(self.forward.dimension)[len(self.forward.prior.laws) :]
        if not len(shifts):
            return scores[:, :0], scores[:, :0]
        here, up, down = (
            np.column_stack([self.misfit(readings, self.forward.noise_at(scores + shift)) for shift in own])
            for own in (0 * shifts[:1], shifts, -shifts)
        )
        with np.errstate(invalid="ignore"):
            return (up - down) / (2 * step), (up + down - 2 * here) / step**2


def as_modelled(data: Array, forward: Forward, noise: Likelihood) -> Array:
    """Rows of data as the likelihood takes them: checked, and as logarithms if the readings are."""
    noise.check(data)
    if not forward.logarithmic:
        return data
    if (low := data <= 0).any():
        sensors = listing(forward.sensors.labels[k] for k in np.flatnonzero(low.any(axis=0)))
        raise InputError(
            f"LogNormal noise needs positive data, but {sensors} read 0 or less. Mark those as missing, with an empty "
            "cell or NaN, or use Gaussian noise."
        )
    return np.log(data)
