"""From a network of position and inputs to a basis times a map, which all else works with.

The network's fields at a few thousand new points give a covariance. Its pivoted Cholesky factor picks the places
whose values predict all the others, so the map evaluates the network only there. The basis is as wide as the
network's predictions need, however few the runs were.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array, blocks
from bochner.fitting.field.setting import Setting
from bochner.maps.base import Map
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine, chain
from bochner.maps.field import AtPlaces

# The loss that is aimed at, as a share of the network's own error. Independent of that, it adds 4% to it.
LOSS = 0.3
# Points that give the covariance: the first number, or more if there are fewer than so many for each pivot.
FEWEST_POINTS, MOST_POINTS, POINTS_A_PIVOT, TESTED = 512, 2_400, 4, 384
MOST_PIVOTS = 900
# So many values take under a second, and so are always sampled.
FREE_VALUES = 1_000_000
# Likewise for the places among which it is formed. Whole fields at some points then carry the basis to the rest.
FEWEST_PLACES, MOST_PLACES, PLACES_A_PIVOT = 2_500, 8_000, 8
# The network is evaluated in single precision, so smaller losses cannot be resolved.
ROUND_OFF = 2e-6


class Distilled(NamedTuple):
    """field = offset + map(points) @ vectors"""

    at_pivots: AtPlaces
    recover: Affine
    offset: Array
    vectors: Array
    variances: Array  # of the coordinates, which add up to 1
    loss: float  # the weighted root mean square distance from the network

    @property
    def map(self) -> Map:
        return chain(self.at_pivots, self.recover)

    def at(self, nodes: Array) -> Distilled:
        """With the values at some nodes as its coordinates."""
        reading = Affine(self.vectors[:, nodes], self.offset[nodes])
        return self._replace(recover=Affine(self.recover.matrix @ reading.matrix, reading(self.recover.shift)))

    def coordinates(self, points: Array) -> Array:
        """`map(points)`, in single precision."""
        return np.asarray(self.recover(in_bulk(self.at_pivots, points)))


def distil(
    at: Callable[[Array], AtPlaces],
    weights: Array,
    setting: Setting,
    error: float,
    activity: Sequence[Array] = (),
    present: Callable[[Array, Array], Array] | None = None,
) -> Distilled:
    """`at(nodes)` is the network at some flat values, and `weights` (K,), of mean 1, are theirs in the norm.

    Each of `activity` (K,) is large where the field is hard to follow. `present(points, nodes)` says which values
    count.
    """
    progress.note("distilling the field network")
    rng, size = np.random.default_rng(0), len(weights)
    tested, points = setting.new_points[:TESTED], setting.wide_points[:MOST_POINTS]
    importance = 1 + sum(2 * own / (own.mean() or 1.0) for own in (np.sqrt(weights) * own for own in activity))
    draws, known = rng.random((2, size)), np.zeros((0, 0))
    places = size if size <= 2 * FEWEST_PLACES else FEWEST_PLACES
    count = min(len(points), max(FEWEST_POINTS, FREE_VALUES // places))
    while known.shape != (TESTED + count, places):
        nodes, roots = _sampled_places(weights, importance, draws[0], places)
        known = _grown(known, at, np.vstack([tested, points[:count]]), nodes)
        counted = 1.0 if present is None else present(tested, nodes)
        truth, sample = np.vsplit(known * roots, [TESTED])
        mean, tolerance = sample.mean(axis=0), max(LOSS * error, ROUND_OFF * np.sqrt(sample.var(axis=0).mean()))
        pivots, factor = _pivots(sample - mean, truth - mean, counted, tolerance)
        # Asking for more than is needed now saves a round, and the pivots are cut off at half the points.
        if count < POINTS_A_PIVOT * len(pivots):
            count = min(len(points), int((2.5 if 2.1 * len(pivots) > count else 1.2) * POINTS_A_PIVOT * len(pivots)))
        if places < PLACES_A_PIVOT * len(pivots):
            places = min(size, MOST_PLACES, int(1.2 * PLACES_A_PIVOT * len(pivots)))

    modes, deviations, rotation = linalg.svd(factor, full_matrices=False)
    to_modes = linalg.solve_triangular(factor[pivots], rotation.T * deviations, lower=True, trans="T")
    rank = _fewest((truth - mean)[:, pivots] @ to_modes, modes.T, truth - mean, counted, tolerance)
    unit = float(np.linalg.norm(deviations[:rank])) or 1.0
    to_modes = to_modes[:, :rank] / unit
    at_pivots, recover = at(nodes[pivots]), Affine(roots[pivots, None] * to_modes, -mean[pivots] @ to_modes)
    offset, vectors = mean, unit * modes[:, :rank].T
    if size == len(nodes):
        back = np.argsort(nodes)
        offset, vectors = (offset / roots)[back], (vectors / roots)[:, back]
    else:
        offset, vectors = _everywhere(at, size, points, sample, np.vstack([offset, vectors]), tolerance)
        nodes, roots = _sampled_places(weights, importance, draws[1], FEWEST_PLACES)
        truth, counted = in_bulk(at(nodes), tested) * roots, 1.0 if present is None else present(tested, nodes)
    predicted = offset[nodes] + recover(in_bulk(at_pivots, tested)) @ vectors[:, nodes]
    loss = _rms(predicted * roots - truth, counted)
    return Distilled(at_pivots, recover, offset, vectors, (deviations[:rank] / unit) ** 2, loss)


def _sampled_places(weights: Array, importance: Array | int, draws: Array, count: int) -> tuple[Array, Array]:
    """By priority sampling, so a larger count only adds places. With factors that keep mean squares unbiased."""
    importance = np.broadcast_to(importance, weights.shape)
    priorities = importance / (1 - draws)
    order = np.argsort(-priorities, kind="stable")
    nodes, threshold = order[:count], priorities[order[count]] if count < len(order) else 0.0
    return nodes, np.sqrt(weights[nodes] * np.maximum(1, threshold / importance[nodes]) * count / len(order))


def _grown(known: Array, at: Callable[[Array], AtPlaces], points: Array, nodes: Array) -> Array:
    """The network at these points and nodes, of which `known` has the first few."""
    values, (rows, columns) = np.empty((len(points), len(nodes))), known.shape
    values[:rows, :columns] = known
    if rows < len(points):
        values[rows:] = in_bulk(at(nodes), points[rows:])
    if rows and columns < len(nodes):
        values[:rows, columns:] = in_bulk(at(nodes[columns:]), points[:rows])
    return values


def _pivots(sample: Array, truth: Array, counted: Array | float, tolerance: float) -> tuple[Array, Array]:
    """The fewest places that predict `truth` a little within the tolerance, and the covariance's factor for them."""
    order, factor = _pivoted_cholesky(sample.T @ sample / len(sample), 0.01 * tolerance**2, len(sample) // 2)
    scores = linalg.solve_triangular(factor[order], truth[:, order].T, lower=True).T
    count = _fewest(scores, factor.T, truth, counted, 0.9 * tolerance)
    return order[:count], factor[:, :count]


def _pivoted_cholesky(covariance: Array, smallest: float, most: int) -> tuple[Array, Array]:
    """The pivots, and L with L Lᵀ ≈ covariance, whose rows at the pivots are a lower triangle."""
    covariance[0, 0] += 2 * smallest * (covariance.diagonal().max() <= smallest) + 1e-300
    factor, order, rank, _ = linalg.lapack.dpstrf(covariance, tol=smallest, lower=True, overwrite_a=True)
    rank = max(1, min(rank, most, MOST_PIVOTS))
    return order[:rank] - 1, np.tril(factor[:, :rank])[np.argsort(order)]


def _fewest(scores: Array, vectors: Array, truth: Array, counted: Array | float, tolerance: float) -> int:
    """How many leading terms of `scores @ vectors` come within the tolerance, or else nearly as close as all do."""
    missed, step, errors = truth.copy(), 1 + len(vectors) // 60, {}
    for start in range(0, len(vectors), step):
        missed -= scores[:, start : start + step] @ vectors[start : start + step]
        errors[min(start + step, len(vectors))] = _rms(missed, counted)
    return next(count for count, error in errors.items() if error <= max(tolerance, 1.02 * min(errors.values())))


def _everywhere(
    at: Callable[[Array], AtPlaces], size: int, points: Array, sample: Array, known: Array, tolerance: float
) -> tuple[Array, Array]:
    """The mean and the vectors, `known` at the sample's places, as combinations of a few whole fields."""
    centre = int(np.argmin(((sample - known[0]) ** 2).sum(axis=1)))
    changes = sample - sample[centre]
    order, factor = _pivoted_cholesky(changes @ changes.T / changes.shape[1], 0.01 * tolerance**2, len(sample))
    left = np.mean(changes**2) - np.cumsum(np.mean(factor**2, axis=0))
    order = order[: 1 + np.count_nonzero(left > (0.5 * tolerance) ** 2)]
    known = np.vstack([known[0] - sample[centre], known[1:]])
    mixes, result = linalg.lstsq(changes[order].T, known.T)[0].T, np.empty((len(known), size))
    for part in blocks(size, len(order)):
        progress.note(f"distilling the field network: place {part.start} of {size}")
        fields = in_bulk(at(np.arange(part.start, part.stop)), points[np.r_[centre, order]])
        result[:, part] = mixes @ (fields[1:] - fields[0])
        result[0, part] += fields[0]
    return result[0].copy(), result[1:]


def _rms(missed: Array, counted: Array | float) -> float:
    return float(np.sqrt(np.mean(missed**2 * counted) / np.mean(counted)))
