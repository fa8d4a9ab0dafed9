"""A surrogate's coordinates at quasi-random points, and its polynomial coefficients where it has them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner.arrays import Array, blocks
from bochner.errors import InputError, listing
from bochner.methods.maps import Affine, Chain, Map
from bochner.methods.polynomial.basis import Polynomials
from bochner.spaces import designs
from bochner.spaces.inputs import Inputs

# Independent scramblings of the Sobol sequence. Their spread is the sampling error.
REPLICATES = 4
# Student's t for a 90% interval from that many.
STUDENT = 2.353
# Points in a block of evaluation: members hold about 2,000 numbers for each.
EVALUATED = 2_000
# Multiplications that one statistic may spend on the model: a second or two.
BUDGET = 6e10
FEWEST_POINTS, MOST_POINTS = 2**7, 2**16


def evaluate(fitted: Map, reference: Array, rank: int) -> Array:
    result = np.empty((len(reference), rank))
    for rows in blocks(len(reference), 1, EVALUATED):
        result[rows] = fitted(reference[rows])
    return result


@dataclass(frozen=True)
class Sampler:
    inputs: Inputs
    map: Map
    rank: int
    cost: float  # multiplications for one evaluation

    def affordable(self, evaluations: int, fewest: int = FEWEST_POINTS) -> int:
        """Points in each replicate, a power of 2, when each point costs this many evaluations."""
        each = REPLICATES * evaluations * (self.cost + self.rank**2 + 300 * len(self.inputs) + 5_000)
        return int(np.clip(2 ** np.floor(np.log2(BUDGET / each)), fewest, MOST_POINTS))

    def levels(self, count: int, replicate: int, copies: int = 1) -> Array:
        """(count, copies, d) points of the unit cube."""
        from scipy.stats import qmc

        dimension = len(self.inputs.laws)
        unit = qmc.Sobol(copies * dimension, rng=replicate).random(count) + 2.0**-31
        return unit.reshape(count, copies, dimension)

    def at(self, reference: Array) -> Array:
        return evaluate(self.map, reference, self.rank)

    @cached_property
    def draws(self) -> Array:
        """(REPLICATES, n, r) coordinates with the inputs' law."""
        count = min(self.affordable(2, 2**10), 2 ** int(np.log2(5e6 / max(self.rank, len(self.inputs)))))
        return np.stack([self.at(self.inputs.from_unit(self.levels(count, k)[:, 0])) for k in range(REPLICATES)])

    @cached_property
    def expansion(self) -> tuple[Array, Array, Array] | None:
        """For an orthonormal expansion: its mean, the other coefficients (N, r), and the inputs of each (N, d)."""
        match self.map:
            case Chain(steps=(Polynomials() as basis, Affine() as output)) if self.inputs.correlation is None:
                involved = basis.involves()
                varies = involved.any(axis=1)
                return output.matrix[~varies].sum(axis=0) + output.shift, output.matrix[varies], involved[varies]
        return None


@dataclass(frozen=True)
class OfRuns(Sampler):
    """Draws that are the runs themselves."""

    targets: Array

    @cached_property
    def draws(self) -> Array:
        return np.tile(self.targets, (REPLICATES, 1, 1))

    @cached_property
    def expansion(self) -> None:
        return None


def check_distribution(inputs: Inputs, points: Array) -> None:
    """Statistics rest on the inputs' law. The runs' box stands in for it only if they look uniform in it."""
    if not inputs.inferred_from:
        return
    names = [inputs.names[j] for j in inputs.varying]
    if pair := designs.dependent_pair(points):
        problem = f"{names[pair[0]]} and {names[pair[1]]} have correlation {pair[2]:.2f}"
    elif len(uneven := designs.not_uniform(points)):
        problem = f"they are not uniform in {listing(names[j] for j in uneven)}"
    else:
        return
    raise InputError(
        f"Statistics need the inputs' distributions, and the runs do not show them: {problem}. "
        "Fit again with `inputs` (--inputs on the command line)."
    )
