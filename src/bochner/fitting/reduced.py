"""One quantity's runs after the reduction, and a fit to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bochner.arrays import Array, rms
from bochner.methods.base import EFFORTS, Effort, Runs, even_relevance, shuffled
from bochner.model.disagreement import Disagreement
from bochner.model.held_out import HeldOut
from bochner.model.model import FittedQuantity, Model
from bochner.model.summary import Candidate
from bochner.model.validation import ROUND_OFF, ReducedRuns, Validation
from bochner.spaces import designs
from bochner.spaces.inputs.variables import Scalar
from bochner.spaces.outputs.reduction import Basis, Reduction

# A model keeps this many runs, for its plots and its learning curve.
MOST_SAMPLED = 4_000


@dataclass(frozen=True)
class Reduced:
    runs: Runs
    basis: Basis  # in which the runs' targets are the coordinates
    scale: float  # the V-norm of a unit of the targets
    size: float  # the fields' root mean square norm, in units of the targets

    @staticmethod
    def of(reduction: Reduction, design: Runs) -> Reduced:
        """`design` has all but the targets. The reduction's basis is rescaled in place, since it may be gigabytes."""
        scale = rms(reduction.coordinates) or 1.0
        np.multiply(reduction.basis.vectors, scale, out=reduction.basis.vectors)
        runs = replace(design, targets=reduction.coordinates / scale)
        return Reduced(runs, reduction.basis, scale, reduction.size / scale or 1.0)

    @property
    def constant(self) -> bool:
        return not len(self.basis.vectors) or (self.basis.metric is None and self.size > 1 / ROUND_OFF)

    def validation(
        self, held_out: HeldOut, rank: int, interval_factor: float = 1.0, disagreement: Disagreement | None = None
    ) -> Validation:
        runs = ReducedRuns(self.runs.points, self.runs.targets, self.runs.position, self.basis, self.size)
        return Validation.of(held_out, runs, rank, sampled_rows(self.runs), interval_factor, disagreement)

    def fitted(
        self, rank: int, candidates: tuple[Candidate, ...], validate: Validation | Callable[[], Validation]
    ) -> FittedQuantity:
        targets = self.runs.targets[sampled_rows(self.runs), :rank]
        return FittedQuantity(self.basis.leading(rank), targets, self.size, self.scale, candidates, validate)


def design_of(points: Array, laws: tuple[Scalar, ...], effort: Effort, seed: int) -> Runs:
    """Runs without targets."""
    position = shuffled(designs.repeats(points), seed)
    return Runs(points, np.zeros((len(points), 0)), position, laws, effort, seed, even_relevance(len(laws)))


def sampled_rows(runs: Runs) -> Array:
    return np.sort(np.argsort(runs.position, kind="stable")[:MOST_SAMPLED])


def sampled_runs(model: Model, k: int) -> Runs:
    """The runs that a model has kept of quantity k, for quick fits."""
    sample, laws = model.sample, model.inputs.laws
    position = np.minimum(sample.position * sample.count / len(sample.position), 1 - 1e-9)
    return Runs(sample.points, model.parts[k].targets, position, laws, EFFORTS["quick"], 0, even_relevance(len(laws)))
