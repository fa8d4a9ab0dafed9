"""The learning curve: how the error falls with the number of runs."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.fitting.checks import FEWEST_RUNS
from bochner.fitting.reduced import sampled_runs
from bochner.fitting.search import Search
from bochner.methods.registry import FIELD
from bochner.model.model import Model

SHARES = (0.125, 0.25, 0.5, 1.0)
# An error that falls more slowly than m to this power has met a floor, which is usually noise.
FLAT = 0.1


@dataclass(frozen=True)
class LearningCurve:
    """Errors at growing numbers of runs.

    Attributes
    ----------
    runs, errors : array (n,)
    rate : float
        Of the power law error ∝ runs^−rate through the last of them.
    """

    runs: Array
    errors: Array
    rate: float

    def runs_needed(self, error: float) -> float:
        """Roughly how many runs in all would reach an error.

        Parameters
        ----------
        error : float
            Relative, as `Surrogate.error` is.

        Returns
        -------
        float
            Infinite if the curve has gone flat above that error.

        Examples
        --------
        >>> s.learning_curve.runs_needed(s.error / 2) > s.report.runs
        True
        """
        if not error > 0:
            raise InputError(f"error must be positive, not {error}.")
        if self.rate < FLAT or self.errors[-1] == 0:
            return float(self.runs[-1]) if error >= self.errors[-1] else np.inf
        return float(np.ceil(self.runs[-1] * (self.errors[-1] / error) ** (1 / self.rate)))


def learning_curve(model: Model, k: int) -> LearningCurve:
    """Quick fits of quantity k to nested subsets give the slope, and the model's own error gives the level.

    Each fit is scored on all the runs: by prediction on those that it has not seen, and held-out on its own. The
    same rows then weigh on every point of the curve.
    """
    sample, part = model.sample, model.parts[k]
    basis, error = part.basis, part.validation.error
    if error < 1e-13:
        return LearningCurve(np.array([sample.count]), np.array([error]), 0.0)
    runs, method = sampled_runs(model, k), max(part.candidates, key=lambda candidate: candidate.weight).method
    if any(candidate.method == FIELD and candidate.weight for candidate in part.candidates):
        return LearningCurve(np.array([sample.count]), np.array([error]), np.nan)
    position = runs.position
    counts, errors = [], []
    with progress.showing("Learning curve"), threadpool_limits(1):
        for share in SHARES:
            used = position < share
            subset = replace(runs.select(used), position=position[used] / share)
            if len(np.unique(subset.position)) < FEWEST_RUNS or not np.ptp(subset.points, axis=0).all():
                continue
            if members := Search(subset, [method], transforms=True).run(basis):
                best = min(members, key=lambda member: member.error).fitted
                residuals = np.vstack([best.held_out.residuals, best.map(runs.points[~used]) - runs.targets[~used]])
                counts.append(int(used.sum()))
                # The mean of norms, since one row near a corner would dominate that of their squares.
                errors.append(np.sqrt(squares(basis.in_norm(residuals))).mean() + 1e-16)
    if len(counts) < 2:
        return LearningCurve(np.array([sample.count]), np.array([error]), 0.0)
    rate = -np.polyfit(np.log(counts[-3:]), np.log(errors[-3:]), 1)[0]
    if counts[-1] < sample.count:
        errors.append(errors[-1] * (counts[-1] / sample.count) ** max(rate, 0))
        counts.append(sample.count)
    return LearningCurve(np.array(counts), np.array(errors) * error / errors[-1], float(rate))
