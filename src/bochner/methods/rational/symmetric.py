"""The affine system with symmetric matrices, which is that of a self-adjoint problem in its energy norm.

Symmetry halves the unknowns, so the same runs determine a system of about twice the size. It ties the equations
together, so there is no leave-one-out formula: the fit is by conjugate gradients, and is tested on small folds.
"""

from functools import cached_property

import numpy as np

from bochner import progress
from bochner.arrays import Array, blocks, rms
from bochner.methods.base import Fitted, Runs
from bochner.methods.evidence import Constants, precision
from bochner.methods.kernel.covariances import Features
from bochner.methods.maps import Affine, Map, chain
from bochner.methods.rational.covariance import Implicit
from bochner.methods.warp import Warp
from bochner.records import record

# The prior variance of A's antisymmetric part is 1 − 2·SYMMETRY. With none the iteration takes four times as long.
SYMMETRY = 0.497
ITERATIONS = 70
LARGEST_SYSTEM = 176
# Modes that together hold less than this share of the unsymmetric model's error stay out of the system.
TAIL = 0.08
# Folds must be small, because this model's error falls about as the third power of the runs.
FOLD, TESTED_FOLDS = 0.03, 6
# I − A is about the coefficient over its central value, so a singular value this small means a false pole.
SMALLEST_SINGULAR = 0.01


@record("symmetric system")
class SymmetricSystem:
    """Solves (I − Σₖ xₖAₖ)c = b(x), leaving out the nearly singular directions where the plain solution blows up."""

    matrices: Array  # (d, r, r)
    right: Map

    def __call__(self, x: Array) -> Array:
        size, result = self.matrices.shape[1], self.right(x)
        for rows in blocks(len(x), size**2, 1_000_000):
            matrices = np.eye(size) - (x[rows] @ self._flat).reshape(-1, size, size)
            right = result[rows, :, None]
            solved = np.linalg.solve(matrices, right)
            for k in np.flatnonzero(
                np.linalg.norm(solved, axis=(1, 2)) * SMALLEST_SINGULAR > np.linalg.norm(right, axis=(1, 2))
            ):
                solved[k] = np.linalg.lstsq(matrices[k], right[k], SMALLEST_SINGULAR)[0]
            result[rows] = solved[..., 0]
        return result

    @cached_property
    def _flat(self) -> Array:
        return self.matrices.reshape(len(self.matrices), -1)


def fit_symmetric_system(runs: Runs, rival: Fitted) -> Fitted | None:
    """`rival` is the linear rational model of these runs, whose constants are used. None if the first fold shows
    no gain over it."""
    tails = np.sqrt(np.cumsum(np.mean(runs.targets**2, axis=0)[::-1])[::-1])
    size = int(np.clip(np.count_nonzero(tails > TAIL * rival.error(runs)), 1, LARGEST_SYSTEM))
    flat, held_out = Warp.flat(runs), np.full(runs.targets.shape, np.nan)
    for k in range(TESTED_FOLDS):
        fold = np.floor(runs.position / FOLD) == k
        held_out[fold] = _fit(runs.select(~fold), flat, rival.constants, size)(runs.points[fold])
        if k == 0 and rms((held_out - runs.targets)[fold]) > 0.97 * rms((rival.held_out - runs.targets)[fold]):
            return None
    cost = len(runs) * (size + 200) + size**2 * runs.points.shape[1] + 3 * size**3
    return Fitted(_fit(runs, flat, rival.constants, size), held_out, f"rational ({size} symmetric equations)", cost)


def _fit(runs: Runs, flat: Warp, constants: Constants, size: int) -> Map:
    """A(x) = Σⱼ k₁(x, xⱼ)[(1 − s)αⱼcⱼᵀ + s·cⱼαⱼᵀ] with k₁ linear, and α from the normal equations of that prior."""
    from scipy.sparse.linalg import LinearOperator, cg

    progress.note("rational model: symmetric")
    x, c = flat(runs.points), runs.targets[:, :size].copy()
    base = Implicit(Features(flat, False), np.ones(1), False).base.kernel(constants, x)
    centres = x * np.exp(2 * constants["coupling scales"] + constants["cubic"][0]) / np.mean(c[:, 0] ** 2)
    coupled, noise = x @ centres.T, 0.1 * float(np.exp(constants["noise"]))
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
