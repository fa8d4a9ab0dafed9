"""Stacking: a convex combination of members, chosen by their held-out residuals."""

from collections.abc import Sequence

import numpy as np

from bochner.arrays import Array, rms
from bochner.methods.base import Runs
from bochner.model.held_out import HeldOut, common_rows

# The weights are the mean over this many bootstrap resamplings of the rows, which keeps one odd row from setting them.
RESAMPLES = 60
# A member stays only if the blend would be this much worse without it: more if it slows prediction much.
WORTH, WORTH_IF_SLOW = 1.005, 1.04
# A weight below this mostly fits one row.
SLIGHT = 0.02
# The dissent counts as this many rows.
DISSENT_ROWS = 30


def blend(members: Sequence[HeldOut], costs: Array, runs: Runs, dissent: Array | None = None) -> tuple[Array, HeldOut]:
    """Stacking weights, most of them 0, and each row's residual under weights that were chosen without it.

    Members that were tested on all rows are blended first, so that a partly tested one costs them no rows.
    `dissent` is the Gram matrix of their deviations from the consensus over the inputs' distribution. It counts as some
    further rows, so that a member that strays where there are no runs loses weight.
    """
    complete = np.array([len(member) == len(runs) for member in members])
    if complete.all() or not complete.any():
        return _stack(members, costs, runs, dissent)
    dissent = None if dissent is None else dissent[np.ix_(complete, complete)]
    first_weights, first = _stack(
        [members[k] for k in np.flatnonzero(complete).tolist()], costs[complete], runs, dissent
    )
    partial_members = [members[k] for k in np.flatnonzero(~complete).tolist()]
    second_costs = np.r_[costs[complete] @ (first_weights > 0), costs[~complete]]
    second_weights, second = _stack([first, *partial_members], second_costs, runs)
    weights, before = np.zeros(len(members)), rms(first.at(second.rows))
    if WORTH_IF_SLOW * second.error >= before:
        weights[complete] = first_weights
        return weights, first
    weights[complete], weights[~complete] = second_weights[0] * first_weights, second_weights[1:]
    # The tested rows may be easier or harder than the rest. The first blend shows by how much, and the more it
    # weighs, the more that carries over.
    return weights, second.scaled((first.error / before) ** ((1 + second_weights[0]) / 2))


def _stack(members: Sequence[HeldOut], costs: Array, runs: Runs, dissent: Array | None = None) -> tuple[Array, HeldOut]:
    rows = common_rows(members)
    if len(members) == 1:
        return np.ones(1), members[0]
    residuals = np.stack([member.at(rows) for member in members], axis=1)
    products = residuals @ residuals.swapaxes(1, 2)
    if dissent is not None:
        products += DISSENT_ROWS / len(rows) * dissent
    kept = _worth_keeping(products, costs)

    groups = np.unique(runs.position[rows], return_inverse=True)[1]
    counts = np.random.default_rng(runs.seed).poisson(1.0, (RESAMPLES, groups.max() + 1))[:, groups]
    drawn = np.array([_simplex(matrix) for matrix in np.tensordot(counts, products, 1)])
    # Out-of-bag weights, among all members, so that each row's residual includes the error of the selection.
    absent = counts == 0
    unseen = (absent.T @ drawn + 1e-9 * drawn.mean(axis=0)) / (absent.sum(axis=0)[:, None] + 1e-9)
    weights = np.zeros(len(members))
    weights[kept] = np.mean([_simplex(m) for m in np.tensordot(counts, products[:, kept][:, :, kept], 1)], axis=0)
    weights[weights < SLIGHT] = 0
    weights /= weights.sum()
    out_of_bag, plain = np.einsum("ik,ikr->ir", unseen, residuals), np.einsum("k,ikr->ir", weights, residuals)
    return weights, HeldOut(rows, max(plain, out_of_bag, key=rms))


def _worth_keeping(products: Array, costs: Array) -> list[int]:
    total = products.sum(axis=0)

    def error(kept: list[int]) -> float:
        matrix = total[np.ix_(kept, kept)]
        weights = _simplex(matrix)
        return float(np.sqrt(max(weights @ matrix @ weights, 0)))

    kept = list(range(len(costs)))
    best = error(kept)
    for patient in (False, True):
        for k in sorted(kept, key=lambda k: -costs[k] if patient else -total[k, k]):
            if not (rest := [other for other in kept if other != k]):
                break
            allowed = WORTH_IF_SLOW if patient and costs[k] > 0.3 * costs[rest].sum() else WORTH
            if error(rest) <= min(allowed * error(kept), WORTH_IF_SLOW * best):
                kept = rest
    return kept


def _simplex(matrix: Array) -> Array:
    """The w ≥ 0 with Σw = 1 that minimises wᵀMw. It is a multiple of the v ≥ 0 that minimises vᵀMv − 2Σv."""
    from scipy.optimize import nnls

    sizes = np.sqrt(matrix.diagonal() + 1e-40)
    factor = np.linalg.cholesky(matrix / np.outer(sizes, sizes) + 1e-8 * np.eye(len(matrix)))
    weights = nnls(factor.T, np.linalg.solve(factor, sizes.min() / sizes), maxiter=1000)[0] / sizes
    return weights / weights.sum()
