"""The view of a one-signed field through its logarithm."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bochner.arrays import Array, blocks, rms, squares
from bochner.maps.elementary import Affine, Exp, chain
from bochner.methods.interface import View
from bochner.spaces.outputs.reduction import Basis, reduce

# The logarithm is taken at a few nodes, from which this many coordinates are recovered. So a model of the
# logarithm is still a map into the one linear basis, and its cost does not grow with K.
LOG_MODES = 128
CANDIDATE_NODES = 4_000
# Coordinates that together hold less than this share of the linear fit's error need not be recovered.
LOG_TAIL = 3e-5
# Below this ratio of largest to smallest value the logarithm is as good as linear, and above the next it is dominated
# by values too small to matter.
NARROWEST, WIDEST = 1.1, 1e7


def logarithm(view: View, basis: Basis, linear_error: float) -> View | None:
    """The view of ū·log(u/ū), with ū the geometric mean field, or None where that makes no sense.

    The plain targets are coordinates in `basis`.
    """
    targets = view.runs.targets
    tails = np.sqrt(np.cumsum(np.mean(targets**2, axis=0)[::-1])[::-1])
    rank = min(LOG_MODES, max(1, np.count_nonzero(tails > LOG_TAIL * linear_error)))
    if targets.shape[1] >= len(targets):  # the basis has been enriched for this view
        rank = min(LOG_MODES, targets.shape[1])
    nodes = candidate_nodes(basis.vectors[:rank], view.runs.seed)
    vectors = basis.vectors[:, nodes]
    values = basis.offset[nodes] + targets @ vectors
    low, high = np.abs(values).min(axis=0), np.abs(values).max(axis=0)
    signed = (np.abs(np.sign(values).sum(axis=0)) == len(values)) & (high < WIDEST * low)
    variance = values.var(axis=0)
    if variance[signed].sum() < 0.98 * variance.sum() or (high[signed] < NARROWEST * low[signed]).all():
        return None

    chosen = np.flatnonzero(signed)[_pivot_nodes(vectors[:rank, signed])]
    values, offset = values[:, chosen], basis.offset[nodes[chosen]]
    # The ridge leaves alone what the nodes determine, and keeps the rest from amplifying the model's error.
    left, singular, right = linalg.svd(vectors[:rank, chosen], full_matrices=False)
    recover = (right.T * (singular / (singular**2 + (1e-7 * singular[0]) ** 2))) @ left.T
    recover = np.pad(recover, ((0, 0), (0, targets.shape[1] - rank)))
    logs = np.log(np.abs(values))
    typical = np.sign(values[0]) * np.exp(logs.mean(axis=0))
    to_targets = Affine(typical[:, None] * recover, -offset @ recover)
    # To first order a change of the logarithms moves the targets by `to_targets`, which so gives their norm.
    reduction = reduce(logs, to_targets.matrix @ to_targets.matrix.T)
    size = rms(reduction.coordinates)
    ceiling = Exp((2 * logs.max(axis=0) - logs.mean(axis=0)) - logs.mean(axis=0))
    after = chain(Affine(size * reduction.basis.vectors), ceiling, to_targets)
    loadings = reduction.basis.vectors * np.sqrt(squares(to_targets.matrix))
    logged = replace(view.runs, targets=reduction.coordinates / size)
    return View(logged, f"{view.note} of log u", view.before, after, loadings)


def candidate_nodes(vectors: Array, seed: int) -> Array:
    """The nodes that move, or a sample that favours those on which the vectors are large."""
    lengths = np.sqrt(squares(vectors))[:, None]
    weight = np.concatenate([squares((vectors[:, part] / lengths).T) for part in blocks(*vectors.shape[::-1])])
    moving = np.flatnonzero(weight > 1e-20 * weight.max())
    if len(moving) <= CANDIDATE_NODES:
        return moving
    return np.sort(np.random.default_rng(seed).choice(len(weight), CANDIDATE_NODES, False, weight / weight.sum()))


def _pivot_nodes(vectors: Array) -> Array:
    """Twice as many columns as there are vectors, by two rounds of QR with column pivoting (Q-DEIM)."""
    rank, count = vectors.shape
    if count <= 2 * rank:
        return np.arange(count)
    orthonormal = linalg.qr(vectors.T, mode="economic")[0].T
    order = linalg.qr(orthonormal, mode="r", pivoting=True)[1]
    rest = order[rank:]
    return np.r_[order[:rank], rest[linalg.qr(orthonormal[:, rest], mode="r", pivoting=True)[1][:rank]]]
