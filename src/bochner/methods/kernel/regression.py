"""Fitting one family of kernels."""

from functools import partial

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array, squares
from bochner.maps.elementary import Affine, chain
from bochner.methods.base import MANY_RUNS, Fitted, Runs, leave_one_out, nested_validation
from bochner.methods.evidence import SMALLEST_NOISE, Hyperparameters, precision, tune
from bochner.methods.kernel.covariances import Product, Radial
from bochner.methods.ridge import inverse_factor, ridge
from bochner.model.held_out import HeldOut

# With many runs, the kernel's sections at this many of them span the fit (Nyström's method).
CENTRES = 1_200
# Small coordinates are noisier, so each may take the shared noise times one of these factors.
NOISE_FACTORS = (10.0, 100.0, 3e3, 1e5)
# A rotation converges slowly. Below this many runs its steps are cheap, and it gets up to so many times more.
CHEAP_ROWS, MOST_PATIENCE = 250, 4


def fit_kernel(runs: Runs, covariance: Radial | Product) -> Fitted:
    patience = np.clip((CHEAP_ROWS / len(runs)) ** 2, 1, MOST_PATIENCE) if covariance.features.mixing else 1

    def tuned(rows: Runs, earlier: list[Hyperparameters]) -> Hyperparameters:
        progress.note(f"kernel: {covariance.name}")
        steps = int(patience * runs.effort.tuning_steps) // (2 if earlier else 1)
        return tune(covariance, rows, steps, earlier).hyperparameters

    return nested_validation(runs, runs.effort.tuning_rows, tuned, partial(solve_kernel, runs, covariance))


def solve_kernel(runs: Runs, covariance: Radial | Product, hyperparameters: Hyperparameters) -> Fitted:
    features = covariance.features.map(hyperparameters)
    centres = features(runs.for_tuning(CENTRES).points if len(runs) > MANY_RUNS else runs.points)
    kernel = covariance.kernel(hyperparameters, centres)
    matrix, noise = kernel(centres), float(np.exp(hyperparameters["noise"]))
    if len(runs) > MANY_RUNS:
        floor = 1e3 * SMALLEST_NOISE * matrix.diagonal().mean()
        whiten = Affine(inverse_factor(matrix + floor * np.eye(len(matrix))).T)
        fitted, held_out = ridge(chain(features, kernel, whiten), np.full(len(matrix), noise + floor), runs)
    else:
        weights, residuals = _weights(matrix, noise, runs)
        fitted, held_out = chain(features, kernel, Affine(weights)), HeldOut.of_all(-residuals)
    return Fitted(fitted, held_out, f"kernel ({covariance.name})", hyperparameters=hyperparameters)


def _weights(matrix: Array, noise: float, runs: Runs) -> tuple[Array, Array]:
    """K⁻¹C and the leave-one-out residuals. Each coordinate takes more noise for as long as that helps it."""
    weights, residuals = np.empty((2, *runs.targets.shape))
    best, active = np.full(runs.targets.shape[1], np.inf), np.arange(runs.targets.shape[1])
    noise = max(noise, SMALLEST_NOISE * matrix.diagonal().mean())
    for factor in (1.0, *NOISE_FACTORS) if len(best) > 1 else (1.0,):
        inverse, lower = precision(matrix, noise * factor)
        trial = linalg.cho_solve((lower.T, False), runs.targets, check_finite=False)
        missed = runs.in_fold_axes(leave_one_out(inverse, trial, runs))
        # A change must gain more than chance would.
        loss = np.abs(missed).sum(axis=0) * (1 + (factor > 1) * 0.3 / np.sqrt(len(runs)))
        active = active[loss[active] < best[active]]
        weights[:, active], residuals[:, active], best[active] = trial[:, active], missed[:, active], loss[active]
        if squares(residuals[:, active]).sum() <= 0.02 * squares(residuals).sum():
            break
    return weights, runs.in_fold_axes(residuals, back=True)
