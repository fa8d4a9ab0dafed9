"""Fitted models are immutable data, evaluated in NumPy. These are the pieces that all methods share."""

from typing import Protocol

import numpy as np

from bochner.arrays import Array
from bochner.records import record


class Map(Protocol):
    def __call__(self, rows: Array, /) -> Array:
        """(n, in) to a new (n, out) array."""


@record("affine")
class Affine:
    matrix: Array
    shift: Array | float = 0.0

    def __call__(self, rows: Array) -> Array:
        result = rows @ self.matrix
        result += self.shift
        return result


@record("chain")
class Chain:
    steps: tuple[Map, ...]

    def __call__(self, rows: Array) -> Array:
        for step in self.steps:
            rows = step(rows)
        return rows


@record("sum")
class Sum:
    terms: tuple[Map, ...]

    def __call__(self, rows: Array) -> Array:
        total = self.terms[0](rows)
        for term in self.terms[1:]:
            total += term(rows)
        return total


@record("exp")
class Exp:
    """exp(min(x, ceiling)): the ceiling keeps far extrapolation finite."""

    ceiling: Array

    def __call__(self, rows: Array) -> Array:
        result = np.minimum(rows, self.ceiling)
        return np.exp(result, out=result)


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
