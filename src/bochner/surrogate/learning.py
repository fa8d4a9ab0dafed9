"""The learning curve: how the error falls with the number of runs."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.methods.base import EFFORTS
from bochner.spaces.marginal import Marginal
from bochner.spaces.reduction import Basis
from bochner.surrogate.checks import FEWEST_RUNS
from bochner.surrogate.reduced import Sample
from bochner.surrogate.search import METHODS, Search

SHARES = (0.125, 0.25, 0.5, 1.0)
# An error that falls more slowly than m to this power has met a floor, which is usually noise.
FLAT = 0.1


@dataclass(frozen=True)
class LearningCurve:
    """Errors at growing numbers of runs, and the power law error ∝ runs^−rate through the last of them."""

    runs: Array
    errors: Array
    rate: float

    def runs_needed(self, error: float) -> float:
        """Roughly how many runs in all would reach `error`. Infinite if the curve has gone flat above it."""
        if not error > 0:
            raise InputError(f"error must be positive, not {error}.")
        if self.rate < FLAT or self.errors[-1] == 0:
            return float(self.runs[-1]) if error >= self.errors[-1] else np.inf
        return float(np.ceil(self.runs[-1] * (self.errors[-1] / error) ** (1 / self.rate)))


def learning_curve(
    sample: Sample, laws: tuple[Marginal, ...], basis: Basis, method: str, error: float
) -> LearningCurve:
    """Quick fits by `method` on nested subsets give the slope, and the surrogate's own `error` gives the level.

    Each fit is scored on all the runs: by prediction on those that it has not seen, and held-out on its own. The
    same rows then weigh on every point of the curve.
    """
    if error < 1e-13:
        return LearningCurve(np.array([sample.count]), np.array([error]), 0.0)
    runs = sample.runs(laws, EFFORTS["quick"])
    position = runs.position
    counts, errors = [], []
    with progress.showing("Learning curve"), threadpool_limits(1):
        for share in SHARES:
            used = position < share
            part = replace(runs.select(used), position=position[used] / share)
            if len(np.unique(part.position)) < FEWEST_RUNS or not np.ptp(part.points, axis=0).all():
                continue
            entries = Search(part, (method if method in METHODS else "polynomial",)).run(basis, True)
            if entries:
                best = min(entries, key=lambda entry: entry.error).fitted
                predicted = np.empty_like(runs.targets)
                predicted[used], predicted[~used] = best.held_out, best.map(runs.points[~used])
                counts.append(used.sum())
                # Norms, not their squares, which one row near a corner would rule.
                errors.append(np.nanmean(np.sqrt(squares(basis.seen(predicted - runs.targets)))) + 1e-16)
    if len(counts) < 2:
        return LearningCurve(np.array([sample.count]), np.array([error]), 0.0)
    rate = -np.polyfit(np.log(counts[-3:]), np.log(errors[-3:]), 1)[0]
    if counts[-1] < sample.count:
        errors.append(errors[-1] * (counts[-1] / sample.count) ** max(rate, 0))
        counts.append(sample.count)
    return LearningCurve(np.array(counts), np.array(errors) * error / errors[-1], float(rate))
