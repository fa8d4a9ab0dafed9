"""Learning the system by kernel ridge regression of c on (y, c)."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.errors import counted
from bochner.methods.base import Fitted, Runs, leave_one_out, nested_validation
from bochner.methods.evidence import Hyperparameters, precision, tune
from bochner.methods.kernel.covariances import Features
from bochner.methods.rational.covariance import Implicit
from bochner.methods.rational.guard import Regression, guarded

# The system's size. A prediction costs its cube, and the runs cannot determine a larger one.
LARGEST_SYSTEM = 48
# Coordinates below this share of the first are round-off to the regression.
SMALLEST_MODE = 1e-9


def fit_rational(runs: Runs, features: Features, anchor: Fitted, quadratic: bool = False) -> Fitted:
    sizes = np.sqrt(np.mean(runs.targets[:, : min(LARGEST_SYSTEM, len(runs) - 1)] ** 2, axis=0))
    covariance = Implicit(features, sizes[sizes > SMALLEST_MODE * sizes[0]], quadratic)

    def tuned(rows: Runs, earlier: list[Hyperparameters]) -> Hyperparameters:
        progress.note("rational model")
        return tune(covariance, rows, runs.effort.tuning_steps // (2 if earlier else 1), earlier).hyperparameters

    def solve(hyperparameters: Hyperparameters) -> Fitted:
        return replace(
            guarded(runs, anchor, partial(_regress, covariance, hyperparameters)), hyperparameters=hyperparameters
        )

    return nested_validation(runs, runs.effort.tuning_rows, tuned, solve)


def _regress(covariance: Implicit, hyperparameters: Hyperparameters, runs: Runs) -> Regression:
    inverse, factor = precision(covariance.matrix(hyperparameters, runs)[0], float(np.exp(hyperparameters["noise"])))
    weights = linalg.cho_solve((factor.T, False), runs.targets, check_finite=False)
    features, size = covariance.features.map(hyperparameters), len(covariance.sizes)
    x = features(runs.points)
    traits = [counted(size, "quadratic equation" if covariance.quadratic else "linear equation")]
    if covariance.features.warp:
        traits.append("warped inputs")
    traits += covariance.features.traits
    return Regression(
        features,
        covariance.base.kernel(hyperparameters, x),
        covariance.coupling(hyperparameters, x),
        runs.targets[:, :size] * covariance.metric(hyperparameters),
        weights,
        inverse,
        leave_one_out(inverse, weights, runs),
        f"rational ({', '.join(traits)})",
    )
