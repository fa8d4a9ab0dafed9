"""Affine and entrywise maps, and the ways to combine maps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.continued import Continued
from bochner.records import record

# The cost of an exponential, a root or a division on one number, in multiplications of a matrix product.
ENTRYWISE_COST = 150


@record("affine")
class Affine(Map):
    matrix: Array
    shift: Array | float = 0.0

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        result = x @ self.matrix
        result += self.shift
        return result

    @property
    def cost(self) -> float:
        return self.matrix.size


@record("chain")
class Chain(Map):
    steps: tuple[Map, ...]

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x

    @property
    def cost(self) -> float:
        return sum(step.cost for step in self.steps)


@record("sum")
class Sum(Map):
    terms: tuple[Map, ...]

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        total = self.terms[0](x)
        for term in self.terms[1:]:
            total += term(x)
        return total

    @property
    def cost(self) -> float:
        return sum(term.cost for term in self.terms)


@record("concatenation")
class Concatenation(Map):
    """The parts' results side by side."""

    parts: tuple[Map, ...]

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return xp.concatenate([part(x) for part in self.parts], axis=1)

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)


@record("exp")
class Exp(Map):
    """exp(min(x, ceiling)): the ceiling keeps far extrapolation finite."""

    ceiling: Array

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return xp.exp(xp.minimum(x, self.ceiling))

    @property
    def cost(self) -> float:
        return ENTRYWISE_COST * self.ceiling.size


@record("log")
class Log(Map):
    cost = ENTRYWISE_COST

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return xp.log(xp.maximum(x, 1e-300))


@record("quotient")
class Quotient(Map):
    """The other columns over the first."""

    cost = ENTRYWISE_COST

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return x[:, 1:] / x[:, :1]


@record("root")
class Root(Map):
    cost = ENTRYWISE_COST

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return xp.sqrt(x)


@record("indicators")
class Indicators(Map):
    """The columns `kept`, followed by 1 or 0 for whether column `columns[k]` is within `radius[k]` of `levels[k]`."""

    kept: Array
    columns: Array
    levels: Array
    radius: Array

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        indicators = xp.where(xp.abs(x[:, self.columns] - self.levels) > self.radius, 0.0, 1.0)
        return xp.concatenate([x[:, self.kept], indicators], axis=1)

    @property
    def cost(self) -> float:
        return ENTRYWISE_COST * len(self.levels)


def chain(*maps: Map) -> Map:
    """The maps applied in turn, with neighbouring affine ones multiplied out."""
    steps: list[Map] = []
    for step in (step for part in maps for step in (part.steps if isinstance(part, Chain) else [part])):
        last = steps[-1] if steps else None
        if isinstance(last, Affine) and isinstance(step, Affine):
            steps[-1] = Affine(last.matrix @ step.matrix, step(np.broadcast_to(last.shift, (1, len(step.matrix))))[0])
        else:
            steps.append(step)
    return steps[0] if len(steps) == 1 else Chain(tuple(steps))


def sum_of(terms: Sequence[Map]) -> Map:
    return terms[0] if len(terms) == 1 else Sum(tuple(terms))


def followed_by(first: Map, last: Affine) -> Map:
    """`chain(first, last)`, with `last` multiplied into each term of a sum. Terms that it discards are dropped."""
    if isinstance(first, Continued):
        return replace(first, inner=followed_by(first.inner, last))
    if not isinstance(first, Sum):
        return chain(first, last)
    terms = [followed_by(term, Affine(last.matrix)) for term in first.terms]
    terms = [term for term in terms if not _is_zero(term)] or terms[:1]
    if np.any(last.shift):
        terms[0] = followed_by(terms[0], Affine(np.eye(last.matrix.shape[1]), last.shift))
    return sum_of(terms)


def _is_zero(term: Map) -> bool:
    if isinstance(term, Continued):
        return _is_zero(term.inner)
    last = term.steps[-1] if isinstance(term, Chain) else term
    return isinstance(last, Affine) and not last.matrix.any() and not np.any(last.shift)
