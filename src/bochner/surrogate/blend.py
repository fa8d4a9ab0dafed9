"""Blending members by their held-out residuals."""

from dataclasses import dataclass

import numpy as np

from bochner.arrays import Array, rms, squares
from bochner.methods.base import Fitted, Runs

# The weights are the mean over this many resamplings of the rows, which keeps one odd row from setting them.
RESAMPLES = 60
# A member stays only if the blend would be this much worse without it: more if it slows prediction much.
WORTH, WORTH_IF_SLOW = 1.005, 1.04
# At most this many rows have their say in the weights limited, if they hold this share of the squared error.
HARDEST, DOMINANT = 3, 0.15
# A weight below this mostly fits one row.
SLIGHT = 0.02


@dataclass(frozen=True)
class Blend:
    weights: Array  # one for each member, most of them 0
    held_out: Array  # (m, r), each row under weights that were chosen without it; NaN where a member has none


def blend(members: list[Fitted], runs: Runs) -> Blend:
    """Members that were tested on all rows are blended first, so that a partly tested one costs them no rows."""
    complete = np.array([not np.isnan(member.held_out[:, 0]).any() for member in members])
    if complete.all() or not complete.any():
        return _blend(members, runs)
    first = _blend([member for member, whole in zip(members, complete, strict=True) if whole], runs)
    cost = np.array([member.cost for member in members])[complete] @ (first.weights > 0)
    joined = Fitted(members[0].map, first.held_out, "", cost)
    second = _blend([joined, *(member for member, whole in zip(members, complete, strict=True) if not whole)], runs)
    weights = np.zeros(len(members))
    rows = ~np.isnan(second.held_out[:, 0])
    before, after = (rms((found.held_out - runs.targets)[rows]) for found in (first, second))
    if WORTH_IF_SLOW * after >= before:
        weights[complete] = first.weights
        return Blend(weights, first.held_out)
    weights[complete], weights[~complete] = second.weights[0] * first.weights, second.weights[1:]
    # The tested rows may be easier or harder than the rest. The first blend shows by how much, and the more it
    # weighs, the more that carries over.
    harder = (rms(first.held_out - runs.targets) / before) ** ((1 + second.weights[0]) / 2)
    return Blend(weights, runs.targets + harder * (second.held_out - runs.targets))


def _blend(members: list[Fitted], runs: Runs) -> Blend:
    rows = np.flatnonzero(~np.any([np.isnan(member.held_out[:, 0]) for member in members], axis=0))
    residuals = np.stack([member.held_out[rows] - runs.targets[rows] for member in members], axis=1)
    products = residuals @ residuals.swapaxes(1, 2)
    _temper(products)
    kept = _worth_keeping(products, np.array([member.cost for member in members]))

    groups = np.unique(runs.position[rows], return_inverse=True)[1]
    counts = np.random.default_rng(runs.seed).poisson(1.0, (RESAMPLES, groups.max() + 1))[:, groups]
    drawn = np.array([_simplex(matrix) for matrix in np.tensordot(counts, products, 1)])
    # Weights that a row did not help to choose, among all members: its error then answers for the selection too.
    absent = counts == 0
    unseen = (absent.T @ drawn + 1e-9 * drawn.mean(axis=0)) / (absent.sum(axis=0)[:, None] + 1e-9)
    held_out = np.full(runs.targets.shape, np.nan)
    weights = np.zeros(len(members))
    weights[kept] = np.mean([_simplex(m) for m in np.tensordot(counts, products[:, kept][:, :, kept], 1)], axis=0)
    weights[weights < SLIGHT] = 0
    weights /= weights.sum()
    honest, plain = np.einsum("ik,ikr->ir", unseen, residuals), np.einsum("k,ikr->ir", weights, residuals)
    held_out[rows] = runs.targets[rows] + (honest if squares(honest).sum() > squares(plain).sum() else plain)
    return Blend(weights, held_out)


def _temper(products: Array) -> None:
    """Limit the say of the few hardest rows, in place.

    Some blend can always cancel the members' errors on one row, which says nothing about other points. So there
    the errors count as parallel. Such a row's weight is also brought halfway, in logarithm, to that of the next.
    """
    norms = np.sqrt(np.einsum("ikk->ik", products))
    totals = norms.sum(axis=0)
    hardness = np.exp(np.log(norms[:, totals <= 3 * totals.min()] + 1e-150).mean(axis=1))
    *_, ordinary = order = np.argsort(-hardness)[: HARDEST + 1]
    for row in order[:-1]:
        if hardness[row] ** 2 > DOMINANT * (hardness @ hardness) or hardness[row] > 2 * hardness[ordinary]:
            products[row] = np.outer(norms[row], norms[row]) * hardness[ordinary] / hardness[row]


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
