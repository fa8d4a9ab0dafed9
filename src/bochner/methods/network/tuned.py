"""The tuned network: an ensemble in which each member is trained without some rows, and so tests itself."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.maps.perceptron import Perceptron
from bochner.maps.warp import Warp
from bochner.methods.base import MANY_RUNS, Fitted, Runs
from bochner.model.held_out import HeldOut

# Fewer layers lose accuracy, and wider ones gain less than one more member does for the time.
DEPTH, WIDTH = 3, 64
# Training sees this many leading coordinates. The last layer is then refitted to all of them in float64.
TRAINED_MODES = 48
# Small first weights and targets start the network in its nearly quadratic range.
FIRST_DEVIATION, TARGET_SIZE = 0.3, 0.3
# The first layer sees at most this many inputs, the most relevant, since SOAP costs their cube.
MOST_INPUTS = 128
# Each member's left-out rows overlap the next one's by this share, which shows how correlated their errors are.
OVERLAP = 0.25


@dataclass(frozen=True)
class TrainedNetwork:
    scaling: Map
    layers: list[Array]
    output: Affine
    left_out: Array
    residuals: Array  # (m, r), zero on the rows that it was trained on


def train_network(runs: Runs, warp: Warp, number: int) -> TrainedNetwork:
    from bochner.methods.network import training

    kept = np.sort(np.argsort(-runs.relevance)[:MOST_INPUTS])
    warped = warp(runs.points)
    scales = np.diag((runs.relevance / runs.relevance.max()) ** 0.75 / warped.std(axis=0))[:, kept]
    scaling = chain(warp, Affine(scales, -warped.mean(axis=0) @ scales))
    points, targets = scaling(runs.points), runs.targets[:, :TRAINED_MODES]

    if len(runs) > MANY_RUNS:
        left_out = runs.tested
    else:
        share = np.clip(60 / len(runs), 0.1, 0.2)
        left_out = (runs.position - number * share * (1 - OVERLAP)) % 1 < share
    rng = np.random.default_rng([runs.seed, number])
    sizes = [len(kept), *[WIDTH] * DEPTH, targets.shape[1]]
    layers = [np.r_[rng.normal(0, FIRST_DEVIATION / np.sqrt(a), (a, b)), np.zeros((1, b))] for a, b in pairwise(sizes)]
    steps = runs.effort.network_steps * (2 if len(runs) > MANY_RUNS else 1)
    layers = training.train(layers, points, TARGET_SIZE * targets, ~left_out, steps, int(rng.integers(2**31)))[:-1]

    features = Perceptron(tuple(layer[None] for layer in layers), "gate", True)(points)
    output = _last_layer(features[~left_out], runs.targets[~left_out])
    return TrainedNetwork(scaling, layers, output, left_out, (output(features) - runs.targets) * left_out[:, None])


def _last_layer(features: Array, targets: Array) -> Affine:
    """Ridge regression, with the penalty that generalised cross-validation prefers."""
    centre, mean = features.mean(axis=0), targets.mean(axis=0)
    left, singular, right = np.linalg.svd(features - centre, full_matrices=False)
    moments = left.T @ (targets - mean)
    shrink = singular**2 / (singular**2 + singular[0] ** 2 * np.logspace(-13, -1, 13)[:, None])
    misfit = (1 - shrink) ** 2 @ squares(moments) + squares(targets - mean - left @ moments).sum()
    best = shrink[np.argmin(misfit / np.maximum(len(features) - 1 - shrink.sum(axis=1), 1e-3) ** 2)]
    matrix = right.T @ (moments * (best / np.maximum(singular, 1e-300))[:, None])
    return Affine(matrix, mean - centre @ matrix)


def ensemble(members: list[TrainedNetwork]) -> Fitted:
    """The members' mean.

    A row is left out by few members, and their mean errs more than that of all. If two members' errors have
    correlation κ, the mean of k has squared error ∝ κ + (1 − κ)/k, so each held-out residual is scaled from its k
    to the ensemble's.
    """
    count = len(members)
    layers = tuple(np.stack(stack) for stack in zip(*(member.layers for member in members), strict=True))
    output = Affine(
        np.vstack([member.output.matrix for member in members]) / count,
        sum(member.output.shift for member in members) / count,
    )
    tests = np.sum([member.left_out for member in members], axis=0)
    total, energy = np.sum([m.residuals for m in members], axis=0), np.sum([squares(m.residuals) for m in members], 0)
    shared = tests > 1
    correlation = 1.0
    if shared.any():
        # Weighted by the residuals' norms, between a plain mean and one that a single row would decide.
        size = np.sqrt(energy[shared]) + 1e-300
        correlation = np.average((squares(total[shared]) / size**2 - 1) / (tests[shared] - 1), weights=size)
        correlation = float(np.clip(correlation, 0.15, 1))
    tested, tests = tests > 0, np.maximum(tests, 1)
    scale = np.sqrt((correlation + (1 - correlation) / count) / (correlation + (1 - correlation) / tests)) / tests
    fitted = chain(members[0].scaling, Perceptron(layers, "gate", True), output)
    label = f"network ({count} of {DEPTH}×{WIDTH})"
    return Fitted(fitted, HeldOut.among(tested, total * scale[:, None]), label)
