"""Ridge regression on explicit features, in blocks of rows."""

import numpy as np
from scipy import linalg

from bochner.arrays import Array, blocks, squares
from bochner.methods.base import MANY_RUNS, Runs, left_out, tested_only
from bochner.methods.maps import Affine, Map, chain


def inverse_factor(matrix: Array) -> Array:
    """L⁻¹ for the Cholesky factor L of a positive definite matrix. Raises LinAlgError if it is not."""
    return linalg.lapack.dtrtri(np.linalg.cholesky(matrix).T, lower=0, overwrite_c=1)[0].T


def ridge(features: Map, penalties: Array, runs: Runs) -> tuple[Map, Array]:
    """The minimiser of ‖ΦW − C‖² + Σⱼ penaltiesⱼ‖Wⱼ‖², and its held-out predictions."""
    many = len(runs) > MANY_RUNS
    used = runs.select(~runs.tested) if many else runs
    parts = list(blocks(len(used), len(penalties)))
    normal, moments = np.diag(penalties), np.zeros((len(penalties), used.targets.shape[1]))
    for rows in parts:
        design = features(used.points[rows])
        normal += design.T @ design
        moments += design.T @ used.targets[rows]
    normal[np.diag_indices_from(normal)] *= 1 + 1e-14
    factor = inverse_factor(normal)
    weights = factor.T @ (factor @ moments)
    # The normal equations square the condition number. One step on the true residual wins the digits back.
    moments = -penalties[:, None] * weights
    for rows in parts:
        design = features(used.points[rows])
        moments += design.T @ (used.targets[rows] - design @ weights)
    weights += factor.T @ (factor @ moments)
    fitted = chain(features, Affine(weights))
    if many:
        return fitted, tested_only(fitted, runs)
    design = features(runs.points)
    whitened = design @ factor.T
    precision = -(whitened @ whitened.T) if runs.repeated else np.zeros((len(runs), len(runs)))
    np.fill_diagonal(precision, np.maximum(1 - squares(whitened), 1e-13))
    return fitted, runs.targets - left_out(precision, runs.targets - design @ weights, runs)
