"""Ridge regression on explicit features, in blocks of rows."""

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array, blocks, squares
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.methods.base import MANY_RUNS, Runs, leave_one_out, on_test_set
from bochner.model.held_out import HeldOut

# Penalties below this share of ΦᵀΦ are lost in its round-off, so QR takes over, at three times the cost.
SQUARABLE = 1e-8


def inverse_factor(matrix: Array) -> Array:
    """L⁻¹ for the Cholesky factor L of a positive definite matrix. Raises LinAlgError if it is not."""
    return linalg.lapack.dtrtri(np.linalg.cholesky(matrix).T, lower=0, overwrite_c=1)[0].T


def penalised(design: Array, normal: Array, penalties: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The minimiser W of ‖ΦW − C‖² + Σⱼ penaltiesⱼ‖Wⱼ‖², L⁻¹ for LLᵀ = ΦᵀΦ + diag(penalties), and C − ΦW."""
    if np.median(penalties) > SQUARABLE * len(design):
        factor = inverse_factor(normal + np.diag(penalties + 1e-14 * normal.diagonal()))
        weights = factor.T @ (factor @ (design.T @ targets))
        # The normal equations square the condition number. One step on the true residual wins the digits back.
        weights += factor.T @ (factor @ (design.T @ (targets - design @ weights) - penalties[:, None] * weights))
    else:
        stacked = np.block(
            [[design, targets], [np.diag(np.sqrt(penalties)), np.zeros((len(normal), targets.shape[1]))]]
        )
        upper = np.asarray(np.linalg.qr(stacked, mode="r"))[: len(normal)]
        factor = linalg.lapack.dtrtri(upper[:, : len(normal)])[0].T
        weights = linalg.solve_triangular(upper[:, : len(normal)], upper[:, len(normal) :])
    return weights, factor, targets - design @ weights


def ridge(features: Map, penalties: Array, runs: Runs) -> tuple[Map, HeldOut]:
    """`penalised` on these features, as a map, and its held-out residuals."""
    if len(runs) > MANY_RUNS:
        fitted = chain(features, Affine(_streamed(features, penalties, runs.select(~runs.tested))))
        return fitted, on_test_set(fitted, runs)
    design = features(runs.points)
    weights, factor, residuals = penalised(design, design.T @ design, penalties, runs.targets)
    whitened = design @ factor.T
    precision = -(whitened @ whitened.T) if runs.repeated else np.zeros((len(runs), len(runs)))
    np.fill_diagonal(precision, np.maximum(1 - squares(whitened), 1e-13))
    return chain(features, Affine(weights)), HeldOut.of_all(-leave_one_out(precision, residuals, runs))


def _streamed(features: Map, penalties: Array, runs: Runs) -> Array:
    """The same minimiser from blocks of rows. With many more rows than features the normal equations are sound."""
    normal, moments = np.diag(penalties), np.zeros((len(penalties), runs.targets.shape[1]))
    for rows in blocks(len(runs), len(penalties)):
        progress.checkpoint()
        design = features(runs.points[rows])
        normal += design.T @ design
        moments += design.T @ runs.targets[rows]
    factor = inverse_factor(normal + np.diag(1e-14 * normal.diagonal()))
    return factor.T @ (factor @ moments)
