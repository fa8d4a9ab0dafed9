"""The affine system with symmetric matrices, which is that of a self-adjoint problem in its energy norm.

Symmetry halves the unknowns, so the same runs determine a system of about twice the size. It ties the equations
together, so there is no leave-one-out formula: the fit is by conjugate gradients, and is tested on small folds.
"""

import numpy as np

from bochner import progress
from bochner.arrays import Array, rms
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.maps.rational import SymmetricSystem
from bochner.maps.warp import Warp
from bochner.methods.base import Fitted, Runs
from bochner.methods.evidence import Hyperparameters, precision
from bochner.methods.kernel.covariances import Features
from bochner.methods.rational.covariance import Implicit
from bochner.model.held_out import HeldOut

# The prior variance of A's antisymmetric part is 1 − 2·SYMMETRY. With none the iteration takes four times as long.
SYMMETRY = 0.497
ITERATIONS = 70
LARGEST_SYSTEM = 176
# Modes that together hold less than this share of the unsymmetric model's error stay out of the system.
TAIL = 0.08
# Folds must be small, because this model's error falls about as the third power of the runs.
FOLD, TESTED_FOLDS = 0.03, 6


def fit_symmetric_system(runs: Runs, rival: Fitted) -> Fitted | None:
    """`rival` is the linear rational model of these runs, whose hyperparameters are used. None if the first fold shows
    no gain over it."""
    tails = np.sqrt(np.cumsum(np.mean(runs.targets**2, axis=0)[::-1])[::-1])
    size = int(np.clip(np.count_nonzero(tails > TAIL * rival.held_out.error), 1, LARGEST_SYSTEM))
    flat, residuals, folds = runs.linear_warp, np.zeros(runs.targets.shape), np.floor(runs.position / FOLD)
    for k in range(TESTED_FOLDS):
        fold = folds == k
        without = _fit(runs.select(~fold), flat, rival.hyperparameters, size)
        residuals[fold] = without(runs.points[fold]) - runs.targets[fold]
        if k == 0 and rms(residuals[fold]) > 0.97 * rms(rival.held_out.residuals[fold]):
            return None
    held_out = HeldOut.among(folds < TESTED_FOLDS, residuals)
    return Fitted(_fit(runs, flat, rival.hyperparameters, size), held_out, f"rational ({size} symmetric equations)")


def _fit(runs: Runs, flat: Warp, hyperparameters: Hyperparameters, size: int) -> Map:
    """A(x) = Σⱼ k₁(x, xⱼ)[(1 − s)αⱼcⱼᵀ + s·cⱼαⱼᵀ] with k₁ linear, and α from the normal equations of that prior."""
    from scipy.sparse.linalg import LinearOperator, cg

    progress.note("rational model: symmetric")
    x, c = flat(runs.points), runs.targets[:, :size].copy()
    base = Implicit(Features(flat, False), np.ones(1), False).base.kernel(hyperparameters, x)
    centres = x * np.exp(2 * hyperparameters["coupling scales"] + hyperparameters["cubic"][0]) / np.mean(c[:, 0] ** 2)
    coupled, noise = x @ centres.T, 0.1 * float(np.exp(hyperparameters["noise"]))
    own = base(x) + (1 - SYMMETRY) * coupled * (c @ c.T) + noise * np.eye(len(x))
    inverse = precision(own, 0.0)[0]

    def normal(flattened: Array) -> Array:
        progress.checkpoint()
        weights = flattened.reshape(c.shape)
        return own @ weights + SYMMETRY * ((coupled * (c @ weights.T)) @ c)

    operator, preconditioner = (
        LinearOperator((c.size, c.size), apply, dtype=float)
        for apply in (normal, lambda v: inverse @ v.reshape(c.shape))
    )
    weights = cg(operator, c.ravel(), rtol=1e-12, maxiter=ITERATIONS, M=preconditioner)[0].reshape(c.shape)
    halves = (centres.T[:, None] * weights.T) @ c
    system = SymmetricSystem((1 - SYMMETRY) * halves + SYMMETRY * halves.swapaxes(1, 2), chain(base, Affine(weights)))
    return chain(flat, system, Affine(np.eye(size, runs.targets.shape[1])))
