"""A surrogate's coordinates at quasi-random points, and its polynomial coefficients where it has them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.maps.base import Map
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine, Chain, Sum, chain
from bochner.maps.polynomials import Polynomials
from bochner.model.classifier import Classifier
from bochner.model.model import Model
from bochner.spaces import designs
from bochner.spaces.indices import Term, dense
from bochner.spaces.inputs.continuous import Uniform
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.joint import Inputs

# Independent scramblings of the Sobol sequence. Their spread is the sampling error.
REPLICATES = 4
# Student's t for a 90% interval from that many.
STUDENT = 2.353
# Multiplications that one statistic may spend on the model: a second or two.
BUDGET = 6e10
FEWEST_POINTS, MOST_POINTS = 2**7, 2**16
# Numbers in one replicate of the draws.
MOST_HELD = 5e6
# Rejection tries at most this many points for each that it wants. Where success is rarer, there are fewer draws.
MOST_TRIED = 16


class Expansion(NamedTuple):
    mean: Array  # (r,)
    coefficients: Array  # (N, r), of the other terms
    involved: Array  # (N, d): whether each term depends on each reference coordinate


@dataclass(frozen=True)
class Sampler:
    model: Model

    def affordable(self, evaluations: int, fewest: int = FEWEST_POINTS) -> int:
        """Points in each replicate, a power of 2, when each point costs this many evaluations."""
        model = self.model
        one = model.cost + sum(part.rank**2 for part in model.parts) + 300 * model.inputs.width + 5_000
        return int(np.clip(2 ** np.floor(np.log2(BUDGET / (REPLICATES * evaluations * one))), fewest, MOST_POINTS))

    def levels(self, count: int, replicate: int, copies: int = 1, start: int = 0) -> Array:
        """(count, copies, d) points of the unit cube, from the sequence's point `start` on."""
        from scipy.stats import qmc

        dimension = len(self.model.inputs.laws)
        sequence = qmc.Sobol(copies * dimension, rng=replicate)
        if start:
            sequence.fast_forward(start)
        return (sequence.random(count) + 2.0**-31).reshape(count, copies, dimension)

    @cached_property
    def draws(self) -> Array:
        """(REPLICATES, n, r) coordinates with the inputs' law."""
        return self.at_draws(self.model.map)

    def at_draws(self, fitted: Map) -> Array:
        """(REPLICATES, n, …) values of a map at the points of `draws`."""
        with threadpool_limits(1):
            return np.stack(progress.side_by_side([partial(in_bulk, fitted, own) for own in self.points]))

    @property
    def count(self) -> int:
        """Of the points in each replicate."""
        width = max(self.model.rank, self.model.inputs.width)
        return min(self.affordable(2, 2**10), 1 << int(np.log2(MOST_HELD / width)))

    @cached_property
    def points(self) -> list[Array]:
        return [self.model.from_unit(self.levels(self.count, k)[:, 0]) for k in range(REPLICATES)]

    @cached_property
    def expansion(self) -> Expansion | None:
        """None unless the model is a sum of polynomials that are orthonormal for the inputs' joint law."""
        inputs = self.model.inputs
        if self.model.given is not None:
            return None
        if inputs.correlation is not None or any(isinstance(v, Curve) and v.bandwidth < 1 for v in inputs.marginals):
            return None
        if (found := polynomial_terms(self.model.map)) is None:
            return None
        terms, coefficients = found
        return Expansion(coefficients[0], coefficients[1:], dense(terms, len(inputs.laws))[1:] > 0)


@dataclass(frozen=True)
class GivenSuccess(Sampler):
    """Draws that are each kept with their probability of success. Unlike weights, that leaves them equally likely."""

    classifier: Classifier

    @cached_property
    def points(self) -> list[Array]:
        kept = [self._accepted(k) for k in range(REPLICATES)]
        count = min(self.count, *map(len, kept))
        if count < FEWEST_POINTS:
            raise InputError(
                "Statistics are given success, but the simulator fails on nearly all of the inputs' distribution. "
                "Fit again with `inputs` (--inputs on the command line) that lie where it succeeds."
            )
        return [own[:count] for own in kept]

    def _accepted(self, replicate: int) -> Array:
        kept, rng = list[Array](), np.random.default_rng([replicate, self.count])
        while len(kept) < MOST_TRIED and sum(map(len, kept)) < self.count / 2:
            points = self.model.from_unit(self.levels(self.count, replicate, start=len(kept) * self.count)[:, 0])
            kept.append(points[rng.random(self.count) < self.classifier(points)])
        return np.vstack(kept)

    @cached_property
    def expansion(self) -> None:
        """The polynomials are not orthonormal for this law."""
        return None


@dataclass(frozen=True)
class OfRuns(Sampler):
    """Draws that are the runs themselves."""

    @cached_property
    def draws(self) -> Array:
        return np.tile(np.hstack([part.targets for part in self.model.parts]), (REPLICATES, 1, 1))

    @cached_property
    def points(self) -> list[Array]:
        return [self.model.sample.points] * REPLICATES

    @cached_property
    def expansion(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Listed(Sampler):
    """Draws that are given."""

    listed_points: list[Array]
    listed_draws: Array

    @cached_property
    def draws(self) -> Array:
        return self.listed_draws

    @cached_property
    def points(self) -> list[Array]:
        return self.listed_points

    @cached_property
    def expansion(self) -> None:
        return None


def polynomial_terms(fitted: Map) -> tuple[list[Term], Array] | None:
    """The distinct terms, with the constant first, and their coefficients. None unless the map is a polynomial."""
    found: dict[Term, Any] = {(): 0.0}
    for part in fitted.terms if isinstance(fitted, Sum) else [fitted]:
        match chain(part):
            case Chain(steps=(Polynomials() as basis, Affine() as output)):
                found[()] = found[()] + output.shift + np.zeros(output.matrix.shape[1])
                for term, row in zip(basis.terms(), output.matrix, strict=True):
                    found[term] = found.get(term, 0.0) + row
            case _:
                return None
    return list(found), np.array(list(found.values()))


def check_distribution(inputs: Inputs, points: Array, failed: Array | None = None) -> None:
    """Statistics rest on the inputs' law. One that was taken from the runs must agree with what the runs show."""
    curves = [isinstance(inputs.marginals[j], Curve) for j in inputs.owners]
    if not inputs.inferred_from and not any(curves):
        return
    boxed = np.flatnonzero([isinstance(law, Uniform) and inputs.inferred_from > 0 for law in inputs.laws])
    if failed is not None:
        # Failed runs fill the hole that they leave in the design. The box is that of the successful ones.
        points = np.vstack([points, failed[(np.abs(failed[:, boxed]) <= 1).all(axis=1)]])
    pair = designs.dependent_pair(points)
    if pair and (inputs.inferred_from or curves[pair[0]] or curves[pair[1]]):
        problem = f"{' and '.join(inputs.owner_names(list(pair[:2])))} have correlation {pair[2]:.2f}"
    elif len(boxed) and len(uneven := designs.not_uniform(points[:, boxed])):
        problem = f"they are not uniform in {listing(inputs.owner_names(boxed[uneven]))}"
    else:
        return
    remedy = "Fit again with `inputs` (--inputs on the command line)."
    raise InputError(
        f"Statistics need the inputs' distributions, and the runs do not show them: {problem}. "
        + (remedy if inputs.inferred_from else "A curve must be independent of the other inputs.")
    )
