"""The runs after the reduction, and the validation that held-out predictions of them give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner.arrays import Array, rms, squares
from bochner.methods.base import Effort, Runs, shuffled
from bochner.methods.maps import Map
from bochner.records import record
from bochner.spaces import designs
from bochner.spaces.marginal import Marginal
from bochner.spaces.reduction import Basis, Reduction
from bochner.surrogate.summary import Candidate
from bochner.surrogate.validation import Band, Validation, error_and_interval, node_sizes

# A surrogate keeps this many runs, for its plots and its learning curve.
MOST_SAMPLED = 4_000
# Fields that vary by less than this share of their size are constant.
ROUND_OFF = 1e-13


def _even(dimension: int) -> Array:
    return np.full(dimension, dimension**-0.5)


@record("sample")
class Sample:
    """The runs, or some thousands of them, as the methods saw them."""

    count: int  # of all the runs
    points: Array
    targets: Array  # coordinates in the surrogate's basis
    position: Array  # as in `Runs`
    size: float  # the fields' root mean square norm, in the units of the coordinates

    def runs(self, laws: tuple[Marginal, ...], effort: Effort) -> Runs:
        position = self.position * self.count / len(self.position)
        return Runs(self.points, self.targets, np.minimum(position, 1 - 1e-9), laws, effort, 0, _even(len(laws)))


@dataclass(frozen=True)
class Reduced:
    runs: Runs
    basis: Basis  # in which the runs' targets are the coordinates
    scale: float  # the V-norm of a unit of the targets
    size: float  # the fields' root mean square norm, in units of the targets

    @staticmethod
    def of(reduction: Reduction, points: Array, laws: tuple[Marginal, ...], effort: Effort, seed: int) -> "Reduced":
        """The reduction's basis is rescaled in place, since it may be gigabytes."""
        scale = rms(reduction.coordinates) or 1.0
        np.multiply(reduction.basis.vectors, scale, out=reduction.basis.vectors)
        position = shuffled(designs.repeats(points), seed)
        runs = Runs(points, reduction.coordinates / scale, position, laws, effort, seed, _even(len(laws)))
        return Reduced(runs, reduction.basis, scale, reduction.size / scale or 1.0)

    @property
    def constant(self) -> bool:
        return not len(self.basis.vectors) or (self.basis.metric is None and self.size > 1 / ROUND_OFF)

    @property
    def sampled(self) -> Array:
        return np.sort(np.argsort(self.runs.position, kind="stable")[:MOST_SAMPLED])

    def sample(self, rank: int) -> Sample:
        runs = self.runs.select(self.sampled)
        return Sample(len(self.runs), runs.points, runs.targets[:, :rank].copy(), runs.position, self.size)

    def validated(self, held_out: Array, rank: int, looseness: float = 1.0) -> Validation:
        """For a model that keeps `rank` coordinates."""
        runs, basis = self.runs, self.basis
        tested: Any = ~np.isnan(held_out).any(axis=1)
        predicted = held_out[tested, :rank]
        residuals = (held_out - runs.targets)[tested]
        squared = squares(basis.seen(residuals)) / self.size**2
        error, (low, high) = error_and_interval(squared, runs.position[tested])
        interval = low / looseness, high * looseness
        variation = rms(basis.seen(runs.targets - runs.targets.mean(axis=0))) / self.size
        variation *= variation > ROUND_OFF
        some = np.argsort(runs.position[tested], kind="stable")[:MOST_SAMPLED]
        band = Band.calibrated(runs.points[tested][some], predicted[some], residuals[some], basis)
        rows = np.flatnonzero(tested[self.sampled])
        kept = held_out[self.sampled[rows], :rank]
        worst = float(squared.max() / squared.sum()) if error else 0.0
        return Validation(error, interval, variation, worst, band, node_sizes(residuals, basis), rows, kept)


@dataclass(frozen=True)
class Parts:
    """What a way of fitting contributes to a surrogate."""

    reduced: Reduced
    rank: int  # how many of its coordinates the map gives
    map: Map
    candidates: tuple[Candidate, ...]
    validate: Validation | Callable[[], Validation]
    notes: tuple[str, ...] = ()
