"""A trained data-to-QoI map: one network for the posterior's mean and variance.

A data set is simulated from a point of a quadrature, and labelled with its posterior moments in that same quadrature.
Such a label is unbiased however few points carry weight. With many it is nearly exact. With one it is just that
point's QoI, and the network learns by regression from many more data sets.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.inverse.amortized.boxes import Box
from bochner.inverse.problem.likelihoods import GaussianNoise
from bochner.inverse.samplers.quadrature import Weighing
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, Exp, Sum, chain
from bochner.maps.perceptron import Perceptron

DEPTH, WIDTH, STEPS, RATE = 3, 64, 4_000, 0.015
# Data sets and the points that label each: where quadrature resolves the posterior, and where it does not.
RESOLVED, COLLAPSED = (2**15, 2**16), (2**18, 2**9)
MOST_INPUTS = 96
# A direction of the whitened data with less signal than this, in variance, is noise alone.
FAINT = 1e-3


@dataclass(frozen=True)
class Examples:
    data: Array
    mean: Array
    variance: Array


def labelled(weighing: Weighing, box: Box | None, rng: np.random.Generator) -> Examples:
    def part(points: Weighing, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
        if box is None:
            sources = points.order[rng.permutation(max(count, len(points.order)))[:count] % len(points.order)]
            data = points.simulated(sources, rng)
        else:
            data = box.points(count, rng)
        found = points.moments(data) if box is None else points.moments(data, windowed=False)
        return data, found.mean, found.variance, found.size

    total = len(weighing.order)
    if box is None and not weighing.noise.is_batched:  # each data set is labelled by its own point alone
        rows = np.arange(COLLAPSED[0]) % total
        own = weighing.middle + weighing.centred[rows]
        return Examples(weighing.simulated(weighing.order[rows], rng), own, np.zeros(own.shape))
    pilot = part(weighing.every(max(1, total // RESOLVED[1]), 0), 128, rng)[3]
    count, each = RESOLVED if box is not None or np.median(pilot) > 10 else COLLAPSED
    # Data in a box are not drawn from the points, so their labels are biased unless they see them all.
    count, groups = (count, max(1, total // each)) if box is None else (count // 4, 1)
    parts = []
    for k in range(groups):
        progress.note(f"labelling simulated data, {k / groups:.0%}")
        parts.append(part(weighing.every(groups, k), max(1, count // groups), rng)[:3])
    return Examples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def train(weighing: Weighing, examples: Examples, activation: str, seed: int) -> tuple[Map, Map]:
    """Maps from data to the features' mean and variance."""
    from bochner.methods.network import training

    scaling = _scaling(weighing, examples.data)
    x, width = scaling(examples.data), examples.mean.shape[1]
    # The network corrects a linear estimate, in units of what that leaves. Otherwise a posterior a thousand times
    # narrower than the prior would be lost in single precision.
    weights = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), examples.mean)[0]
    rest = examples.mean - Affine(weights[:-1], weights[-1])(x)
    unit = np.sqrt(np.mean(rest**2 + examples.variance, axis=0)) + 1e-12 * np.abs(examples.mean).max(axis=0) + 1e-150
    targets = np.hstack([rest / unit, examples.variance / unit**2])

    rng, sizes = np.random.default_rng(seed), [x.shape[1], *[WIDTH] * DEPTH, 2 * width]
    layers = [np.r_[rng.normal(0, 0.5 / np.sqrt(a), (a, b)), np.zeros((1, b))] for a, b in pairwise(sizes)]
    layers = training.train(layers, x, targets, np.ones(len(x)), STEPS, seed, activation, _gaussian_loss, RATE)
    hidden, last = Perceptron(tuple(layer[None] for layer in layers[:-1]), activation, True), layers[-1]
    correction = chain(hidden, Affine(last[:-1, :width] * unit, last[-1, :width] * unit))
    logs = Affine(last[:-1, width:], last[-1, width:] + 2 * np.log(unit))
    mean = chain(scaling, Sum((correction, Affine(weights[:-1], weights[-1]))))
    return mean, chain(scaling, hidden, logs, Exp(2 * np.log(unit) + 12))


def _gaussian_loss(xp: Any, outputs: Any, targets: Any, used: Any) -> Any:
    """The expected negative log-density of the truth under the network's Gaussian, given the label's moments. It is
    least at the posterior's own mean and variance, and weighs the mean's error in posterior deviations."""
    (mean, logs), (label, variance) = xp.split(outputs, 2, axis=1), xp.split(targets, 2, axis=1)
    return (
        used
        @ ((variance + (label - mean) ** 2 + 1e-8) * xp.exp(-xp.clip(logs, -20, 20)) + logs).mean(axis=1)
        / len(used)
    )


def _scaling(weighing: Weighing, data: Array) -> Affine:
    """The principal components of the predictions, in which alone the data say anything under Gaussian noise."""
    energy, axes = np.linalg.eigh(np.atleast_2d(np.cov(weighing.white[:: max(1, len(weighing.white) // 20_000)].T)))
    count = int(np.clip(np.count_nonzero(energy > FAINT * isinstance(weighing.noise, GaussianNoise)), 1, MOST_INPUTS))
    energy, matrix = np.maximum(energy[-count:], FAINT), weighing.whiten @ axes[:, -count:]
    matrix *= np.sqrt(energy / (1 + energy)) / (data @ matrix).std(axis=0)
    return Affine(matrix, -data.mean(axis=0) @ matrix)
