"""Learning the system by kernel ridge regression of c on (y, c)."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.methods.base import Fitted, Runs, audited, left_out
from bochner.methods.evidence import Constants, precision, tune
from bochner.methods.kernel.covariances import Features
from bochner.methods.rational.covariance import Implicit
from bochner.methods.rational.guard import Regression, guarded

# The system's size. A prediction costs its cube, and larger ones gained nothing on any problem tried.
LARGEST_SYSTEM = 48
# Coordinates below this share of the first are round-off to the regression.
SMALLEST_MODE = 1e-9


def fit_rational(runs: Runs, features: Features, anchor: Fitted, quadratic: bool = False) -> Fitted:
    sizes = np.sqrt(np.mean(runs.targets[:, : min(LARGEST_SYSTEM, len(runs) - 1)] ** 2, axis=0))
    covariance = Implicit(features, sizes[sizes > SMALLEST_MODE * sizes[0]], quadratic)

    def tuned(rows: Runs, earlier: list[Constants]) -> Constants:
        progress.note("rational model")
        return tune(covariance, rows, runs.effort.tuning_steps // (2 if earlier else 1), earlier).constants

    def solve(constants: Constants) -> Fitted:
        return replace(guarded(runs, anchor, partial(_regress, covariance, constants)), constants=constants)

    return audited(runs, runs.effort.tuning_rows, tuned, solve)


def _regress(covariance: Implicit, constants: Constants, runs: Runs) -> Regression:
    inverse, factor = precision(covariance.matrix(constants, runs)[0], float(np.exp(constants["noise"])))
    weights = linalg.cho_solve((factor.T, False), runs.targets, check_finite=False)
    features, size = covariance.features.map(constants), len(covariance.sizes)
    x = features(runs.points)
    traits = [f"{size} {'quadratic' if covariance.quadratic else 'linear'} equation{'s' * (size > 1)}"]
    traits += ["warped inputs"] * covariance.features.warp + ["rotated inputs"] * covariance.features.rotate
    return Regression(
        features,
        covariance.base.kernel(constants, x),
        covariance.coupling(constants, x),
        runs.targets[:, :size] * covariance.metric(constants),
        weights,
        inverse,
        left_out(inverse, weights, runs),
        f"rational ({', '.join(traits)})",
    )
