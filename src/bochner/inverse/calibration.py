"""Simulation-based calibration: where the truth falls in the posterior should be uniform."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.errors import InputError
from bochner.inverse.estimate import Estimate
from bochner.inverse.problem.sensors import Sensors
from bochner.inverse.samplers.solving import Solver

DRAWS = 1_000


@dataclass(frozen=True, repr=False)
class Calibration:
    ranks: Array  # (n, q): the posterior probability below the truth. NaN for a quantity that never varies
    reliable: Array  # (n,)
    level: float

    @property
    def coverage(self) -> Array:
        """(q,): the share of data sets in which the central interval holds the truth."""
        return np.where(np.isnan(self.ranks), np.nan, np.abs(self.ranks - 0.5) <= self.level / 2).mean(axis=0)

    @property
    def margin(self) -> float:
        """Chance alone keeps one quantity's coverage this near to the level, 19 times in 20."""
        return float(2 * np.sqrt(self.level * (1 - self.level) / len(self.ranks)))

    def __repr__(self) -> str:
        coverage = np.nanmean(self.coverage)
        verdict = "too narrow" if coverage < self.level else "wider than they need be"
        verdict = "calibrated" if abs(coverage - self.level) <= self.margin else verdict
        return (
            f"The {self.level:.0%} intervals are {verdict}: they held the truth in {coverage:.0%} of "
            f"{len(self.ranks)} simulated data sets (chance allows ±{self.margin:.0%})."
        )


def calibration(
    solver: Solver, expect: Callable[[Array], Estimate], count: int, runs: Any, level: float
) -> Calibration:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
    forward, rng, width = solver.forward, np.random.default_rng([solver.seed, 1]), len(solver.forward.names)
    if runs is None:
        observed, features = forward.at(rng.standard_normal((2 * count + 8, forward.dimension)))
        truth, noise = forward.quantities(features)[:, :width], solver.noise
        truth = truth + forward.qoi_error * rng.standard_normal(truth.shape)
    else:
        noise, form = solver.given, f"sensor values (n, {forward.sensors.count}) and QoI (n, {width})"
        try:
            observed, truth = forward.sensors.rows(runs[0]), Sensors(width, forward.names).rows(runs[1])
        except InputError as error:
            raise InputError(f"runs must be {form}: {error}") from None
        if len(truth) != len(observed):
            raise InputError(f"runs must be {form}, with the same n.")
        observed = np.log(np.where(observed > 0, observed, np.nan)) if forward.logarithmic else observed
    rows = np.flatnonzero(np.isfinite(observed).all(axis=1))[:count]
    data = noise.draw(observed[rows], forward.noise_at(rng.standard_normal((len(rows), forward.dimension))), rng)
    ranks, reliable = np.empty((len(rows), width)), np.empty(len(rows), bool)
    for k, datum in enumerate(np.exp(data) if forward.logarithmic else data):
        estimate = expect(datum[None])
        progress.note(f"simulated data set {k + 1} of {len(rows)}")
        sample = estimate.source.solution(0).sample
        drawn = forward.quantities(sample.features[sample.picks(DRAWS, k)])[:, :width]
        drawn = drawn + forward.qoi_error * rng.standard_normal(drawn.shape)
        below, equal = (drawn < truth[rows[k]]).mean(axis=0), (drawn == truth[rows[k]]).mean(axis=0)
        ranks[k], reliable[k] = below + rng.random() * equal, estimate.reliable[0]
    ranks[:, np.ptp(truth[rows], axis=0) == 0] = np.nan
    return Calibration(ranks, reliable, level)
