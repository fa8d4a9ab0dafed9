"""Learning the system by kernel ridge regression of c on (y, c), and validating it by its solved predictions."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

from bochner import progress
from bochner.arrays import Array, blocks, squares
from bochner.methods.base import MANY_RUNS, Fitted, Runs, audited, left_out, tested_only
from bochner.methods.evidence import Constants, precision, tune
from bochner.methods.kernel.covariances import Features
from bochner.methods.maps import Affine, chain
from bochner.methods.rational.covariance import Implicit
from bochner.methods.rational.system import System, bracket
from bochner.methods.ridge import inverse_factor

# The system's size. A prediction costs its cube, and larger ones gained nothing on any problem tried.
LARGEST_SYSTEM = 48
# Coordinates below this share of the first are round-off to the regression.
SMALLEST_MODE = 1e-9
# The guard's strengths. The strongest that costs less than TOLERANCE in held-out error is taken, because new
# points come closer to poles than the runs did.
PULLS = (1e-8, 1e-5, 1e-3, 0.02, 0.1, 0.4, 2.0, 10.0)
TOLERANCE = 1.02
# With many runs the system is learned from this many.
MOST_ROWS = 1_500


def fit_rational(runs: Runs, features: Features, anchor: Fitted, quadratic: bool = False) -> Fitted:
    """`anchor` is a model without poles, fitted to the same runs."""
    sizes = np.sqrt(np.mean(runs.targets[:, :LARGEST_SYSTEM] ** 2, axis=0))
    covariance = Implicit(features, sizes[sizes > SMALLEST_MODE * sizes[0]], quadratic)

    def tuned(rows: Runs, earlier: list[Constants]) -> Constants:
        progress.note("rational model")
        return tune(covariance, rows, runs.effort.tuning_steps // (2 if earlier else 1), earlier).constants

    solve = _solve_part if len(runs) > MANY_RUNS else _solve
    return audited(runs, runs.effort.tuning_rows, tuned, partial(solve, runs, covariance, anchor))


def _solve_part(runs: Runs, covariance: Implicit, anchor: Fitted, constants: Constants) -> Fitted:
    rows = np.argsort(-runs.position)[:MOST_ROWS]
    part = replace(anchor, held_out=anchor.map(runs.points[rows]))
    fitted = _solve(runs.select(rows), covariance, part, constants)
    return replace(fitted, held_out=tested_only(fitted.map, runs))


def _solve(runs: Runs, covariance: Implicit, anchor: Fitted, constants: Constants) -> Fitted:
    size, (count, modes) = len(covariance.sizes), runs.targets.shape
    leading, guess = runs.targets[:, :size], anchor.held_out[:, :size]
    inverse, factor = precision(covariance.matrix(constants, runs)[0], float(np.exp(constants["noise"])))
    weights = linalg.cho_solve((factor.T, False), runs.targets, check_finite=False)
    residuals = left_out(inverse, weights, runs)

    features = covariance.features.map(constants)
    x = features(runs.points)
    system = System(
        features,
        covariance.base.kernel(constants, x),
        covariance.coupling(constants, x),
        weights[:, :size].copy(),
        leading * covariance.metric(constants),
        chain(anchor.map, Affine(np.eye(modes, size))),
        inverse_factor(_typical_covariance(residuals[:, :size])),
        np.linalg.cholesky(_typical_covariance(leading - guess)),
        PULLS[0],
    )
    held_out = _held_out(system, runs, x, inverse, weights, residuals, guess)
    errors = np.array([squares(trial - runs.targets).sum() for trial in held_out])
    choice = np.flatnonzero(errors <= TOLERANCE**2 * errors.min())[-1]
    output = np.block([[np.eye(size, modes)], [np.zeros((count, size)), weights[:, size:]]])
    fitted = chain(replace(system, pull=PULLS[choice]), Affine(output))
    cost = anchor.cost + (count * (size**2 + modes + 500) + 15 * size**3) * (1 + 2 * covariance.quadratic)
    kind = "quadratic" if covariance.quadratic else "linear"
    label = f"rational ({kind} system of {size}{', rotated inputs' * covariance.features.rotate})"
    return Fitted(fitted, held_out[choice], label, cost, constants=constants)


def _held_out(
    system: System, runs: Runs, x: Array, inverse: Array, weights: Array, residuals: Array, guess: Array
) -> list[Array]:
    """For each pull, every row as *solved* from the system learned without it.

    Leaving out the group g changes α to α − K⁻¹[:, g]·e_g, with e the regression's leave-one-out residuals. That
    takes from row i's system one term of rank one for each row of its group.
    """
    size = guess.shape[1]
    _, _, first, second = system.coupling.parts(x)
    true = bracket(first, second, runs.targets[:, :size] @ system.states.T)[0]
    rows, partners = np.nonzero(runs.position[:, None] == runs.position)
    starts = np.searchsorted(rows, np.arange(len(runs)))
    same = sparse.csr_array((np.ones(len(rows)), (rows, partners)))

    def regressed(c: Array, modes: slice) -> tuple[Array, Array]:
        """The left-out regression at c, as a change from its known value at the true coordinates."""
        value, slope = bracket(first, second, c @ system.states.T)
        change = value - true
        lost = np.einsum("ij,ij->i", change, inverse)[:, None] * residuals[:, modes]
        if runs.repeated:
            lost = same.multiply(change @ inverse) @ residuals[:, modes]
        return (runs.targets - residuals)[:, modes] + change @ weights[:, modes] - lost, slope

    def linearised(c: Array) -> tuple[Array, Array]:
        progress.checkpoint()
        image, slope = regressed(c, slice(size))
        matrices, lost = system.matrices(slope), residuals[:, :size] @ system.whiten.T
        parts = blocks(len(rows), len(runs))
        felt = np.vstack([(slope[rows[p]] * inverse[partners[p]]) @ system.states for p in parts]) @ system.spread
        for i, pairs in enumerate(map(slice, starts, [*starts[1:], len(rows)])):
            matrices[i] += lost[partners[pairs]].T @ felt[pairs]
        return image, matrices

    return [np.hstack([c, regressed(c, slice(size, None))[0]]) for c in system.solve(guess, linearised, list(PULLS))]


def _typical_covariance(errors: Array) -> Array:
    """The covariance of a typical row. Rows count by direction alone, so that no outlier shapes its own guard."""
    norms = np.sqrt(squares(errors)) + 1e-30
    directions = errors / norms[:, None]
    covariance = directions.T @ directions / len(errors)
    shrink = min(1.0, 0.3 * len(covariance) / len(errors))
    covariance += np.diag(shrink * covariance.diagonal() + 1e-20)
    return covariance * np.median(norms) ** 2
