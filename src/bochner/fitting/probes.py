"""Points of the inputs' distribution at which models are compared. They need no runs, so they can reach its tails."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bochner.arrays import Array, squares
from bochner.model.classifier import is_safe
from bochner.spaces import designs
from bochner.spaces.inputs.continuous import Uniform
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.joint import Inputs

MOST_PROBES, MOST_NUMBERS = 8_192, 2_000_000
# Every other point has its normal scores stretched by 1 + STRETCH/√d, which keeps the weights even in any dimension.
STRETCH = 1.2
# Beyond this normal score lie three points in a million, which no study will see.
FURTHEST = 4.5


@dataclass(frozen=True)
class Probes:
    """An importance sample. Its first n points are one too, for any n."""

    inputs: Inputs
    runs: Array  # their reference points
    failed: Array
    seed: int

    @staticmethod
    def of(inputs: Inputs, runs: Array, failed: Array, seed: int) -> Probes | None:
        """None if the distribution was estimated from the runs and does not describe them. Only they stand for it."""
        estimated = inputs.inferred_from or any(isinstance(variable, Curve) for variable in inputs.marginals)
        if estimated and not designs.same_distribution(np.vstack([runs, failed]), inputs.sample_reference(4_000)):
            return None
        return Probes(inputs, runs, failed, seed)

    def first(self, count: int) -> tuple[Array, Array]:
        """Reference points, and weights that add up to 1."""
        points, weights = (own[:count] for own in self._sample)
        return points, weights / weights.sum()

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        inputs, dimension = self.inputs, self.runs.shape[1]
        count, stretch = min(MOST_PROBES, MOST_NUMBERS // dimension), 1 + STRETCH / np.sqrt(dimension)
        scores = np.random.default_rng([self.seed, count]).standard_normal((count, dimension))
        scores[::2] *= stretch
        log_ratio = squares(scores) / 2 * (1 - stretch**-2) - dimension * np.log(stretch)
        points = inputs.from_unit(special.ndtr(np.clip(scores, -FURTHEST, FURTHEST)))
        for j, law in enumerate(inputs.laws):
            if inputs.inferred_from and isinstance(law, Uniform):
                low, high = _likely_range(law, inputs.inferred_from)
                points[:, j] = (low + high) / 2 + (high - low) / 2 * points[:, j]
        sound = is_safe(self.runs, self.failed, points)
        return points[sound], special.expit(-log_ratio)[sound]


def _likely_range(law: Uniform, runs: int) -> tuple[float, float]:
    """In the reference coordinate. It passes the runs by their mean spacing, but an input of one sign keeps it."""
    reach, zero = 1 + 2 / runs, -law.centre / law.scale if law.link == "linear" else 0.0
    return zero if -reach < zero <= -1 else -reach, zero if 1 <= zero < reach else reach
