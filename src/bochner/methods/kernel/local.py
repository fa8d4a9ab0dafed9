"""A kernel for each output, whose hyperparameters are pooled towards shared ones.

Each output, or each place in a field, often answers to a few inputs of its own. A shared kernel must resolve all of
them everywhere. In a field, the outputs are the orthonormal combinations of the leading modes that lie nearest to the
values at single nodes.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array
from bochner.maps.elementary import Affine, Concatenation, chain
from bochner.methods.base import Fitted, Runs, nested_validation
from bochner.methods.evidence import Hyperparameters, tune
from bochner.methods.kernel.covariances import Radial
from bochner.methods.kernel.regression import solve_kernel
from bochner.model.held_out import HeldOut

# At most this many kernels, each tuned on at most this many rows.
MOST_KERNELS, MOST_ROWS = 32, 400
# They take this share of a shared kernel's steps. More would fit the noise.
STEPS = 0.27
# In a larger field, a mode takes part if it is this many times its held-out error.
PREDICTED = 1.5


def fit_local_kernels(runs: Runs, covariance: Radial, loadings: Array, shared: Fitted) -> Fitted:
    """`shared` is the fit of this covariance to all the outputs."""
    axes = _local_axes(runs.targets, shared.held_out, loadings)
    steps, count = runs.effort.tuning_steps, len(axes)

    def groups(rows: Runs) -> list[Runs]:
        """Each output by itself, and then the other modes."""
        columns = [*(rows.targets[:, :count] @ axes).T[:, :, None], rows.targets[:, count:]]
        return [replace(rows, targets=targets) for targets in columns if targets.size]

    def tuned(rows: Runs, earlier: list[list[Hyperparameters]]) -> list[Hyperparameters]:
        progress.note("kernel: one for each output")
        common = shared.hyperparameters if earlier else tune(covariance, rows, steps, []).hyperparameters
        own = [partial(tune, covariance, group, int(STEPS * steps), [], common) for group in groups(rows)[:count]]
        return [*(found.hyperparameters for found in progress.side_by_side(own)), common]

    def solve(hyperparameters: list[Hyperparameters]) -> Fitted:
        pairs = zip(groups(runs), hyperparameters, strict=False)
        parts = progress.side_by_side([partial(solve_kernel, group, covariance, own) for group, own in pairs])
        back = linalg.block_diag(axes.T, np.eye(runs.targets.shape[1] - count))
        residuals = np.hstack([part.held_out.residuals for part in parts]) @ back
        fitted = chain(Concatenation(tuple(part.map for part in parts)), Affine(back))
        return Fitted(fitted, HeldOut.of_all(residuals), f"{count} local kernels ({covariance.name})")

    return nested_validation(runs, min(runs.effort.tuning_rows, max(MOST_ROWS, len(runs) // 2 + 1)), tuned, solve)


def _local_axes(targets: Array, held_out: HeldOut, loadings: Array) -> Array:
    """The orthogonal matrix nearest to the leading modes' values at their pivot nodes (Q-DEIM)."""
    count = targets.shape[1]
    if count > min(MOST_KERNELS, len(targets) // 2):
        predicted = np.mean(targets**2, axis=0) > PREDICTED**2 * np.mean(held_out.residuals**2, axis=0)
        count = int(np.clip(np.count_nonzero(predicted), 1, MOST_KERNELS))
    pivots = linalg.qr(loadings[:count], mode="r", pivoting=True)[1][:count]
    left, _, right = np.linalg.svd(loadings[:count, pivots])
    return left @ right
