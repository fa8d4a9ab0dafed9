"""From a regression of c on (y, c) to a guarded system, validated by its solved predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bochner import progress
from bochner.arrays import Array, blocks, squares
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.maps.rational import AffineCoupling, Coupling, System, bracket
from bochner.methods.base import MANY_RUNS, Fitted, Runs, on_test_set
from bochner.methods.ridge import inverse_factor
from bochner.model.held_out import HeldOut

# The guard's strengths. The strongest that costs less than TOLERANCE in held-out error is taken, because new
# points come closer to poles than the runs did.
PULLS = (1e-8, 1e-5, 1e-3, 0.02, 0.1, 0.4, 2.0, 10.0)
TOLERANCE = 1.02
# With many runs the system is learned from this many.
MOST_ROWS = 1_500


@dataclass(frozen=True)
class Regression:
    """The first four are as in `System`, whose sum has n terms."""

    features: Map
    base: Map
    coupling: Coupling | AffineCoupling
    states: Array  # (n, size of the system)
    weights: Array  # (n, r)
    influence: Array  # (m, n): how the weights answer to each run's targets
    residuals: Array  # (m, r), leave-one-out
    label: str


def guarded(runs: Runs, anchor: Fitted, regress: Callable[[Runs], Regression]) -> Fitted:
    """`anchor` is a model without poles, fitted to the same runs."""
    if len(runs) > MANY_RUNS:
        part = runs.select(np.argsort(-runs.position)[:MOST_ROWS])
        fitted = guarded(
            part, replace(anchor, held_out=HeldOut.of_all(anchor.map(part.points) - part.targets)), regress
        )
        return replace(fitted, held_out=on_test_set(fitted.map, runs))
    regression = regress(runs)
    (count, size), modes = regression.states.shape, runs.targets.shape[1]
    guess = runs.targets[:, :size] + anchor.held_out.residuals[:, :size]
    system = System(
        regression.features,
        regression.base,
        regression.coupling,
        regression.weights[:, :size].copy(),
        regression.states,
        chain(anchor.map, Affine(np.eye(modes, size))),
        inverse_factor(_typical_covariance(regression.residuals[:, :size])),
        np.linalg.cholesky(_typical_covariance(runs.targets[:, :size] - guess)),
        PULLS[0],
    )
    pulls = list(PULLS if runs.effort.breadth else PULLS[::3])
    held_out = _held_out(system, runs, regression, guess, pulls)
    errors = np.array([np.sqrt(squares(trial - runs.targets).sum()) for trial in held_out])
    choice = np.flatnonzero(errors <= TOLERANCE * errors.min())[-1]
    output = np.block([[np.eye(size, modes)], [np.zeros((count, size)), regression.weights[:, size:]]])
    solved = chain(replace(system, pull=pulls[choice]), Affine(output))
    return Fitted(solved, HeldOut.of_all(held_out[choice] - runs.targets), regression.label)


def _held_out(system: System, runs: Runs, regression: Regression, guess: Array, pulls: list[float]) -> list[Array]:
    """For each pull, every row as *solved* from the system learned without it.

    Leaving out the group g changes α to α − influence_gᵀ·e_g, with e the regression's leave-one-out residuals.
    That takes from row i's system one term of rank one for each row of its group.
    """
    size, weights = guess.shape[1], regression.weights
    influence, residuals = regression.influence, regression.residuals
    first, second = system.coupling.kernels(np, system.features(runs.points))
    true = bracket(first, second, runs.targets[:, :size] @ system.states.T)[0]
    rows, partners = np.nonzero(runs.position[:, None] == runs.position)
    starts = np.searchsorted(rows, np.arange(len(runs)))
    same = sparse.csr_array((np.ones(len(rows)), (rows, partners)))

    def regressed(c: Array, modes: slice) -> tuple[Array, Array]:
        """The left-out regression at c, as a change from its known value at the true coordinates."""
        value, slope = bracket(first, second, c @ system.states.T)
        change = value - true
        lost = np.einsum("ij,ij->i", change, influence)[:, None] * residuals[:, modes]
        if runs.repeated:
            lost = same.multiply(change @ influence.T) @ residuals[:, modes]
        return (runs.targets - residuals)[:, modes] + change @ weights[:, modes] - lost, slope

    def linearised(c: Array) -> tuple[Array, Array]:
        progress.checkpoint()
        image, slope = regressed(c, slice(size))
        matrices, lost = system.matrices(slope), residuals[:, :size] @ system.whiten.T
        parts = blocks(len(rows), len(weights))
        felt = np.vstack([(slope[rows[p]] * influence[partners[p]]) @ system.states for p in parts]) @ system.spread
        for i, pairs in enumerate(map(slice, starts, [*starts[1:], len(rows)], strict=True)):
            matrices[i] += lost[partners[pairs]].T @ felt[pairs]
        return image, matrices

    return [np.hstack([c, regressed(c, slice(size, None))[0]]) for c in system.solve(np, guess, linearised, pulls)]


def _typical_covariance(errors: Array) -> Array:
    """The covariance of a typical row. Rows count by direction alone, so that no outlier shapes its own guard."""
    norms = np.sqrt(squares(errors)) + 1e-30
    directions = errors / norms[:, None]
    covariance = directions.T @ directions / len(errors)
    shrink = min(1.0, 0.3 * len(covariance) / len(errors))
    covariance += np.diag(shrink * covariance.diagonal() + 1e-20)
    return covariance * np.median(norms) ** 2
