"""Sets of multi-indices, stored by their nonzero entries so that the dimension costs nothing."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError

# ((input, degree), ...) in order of input, with no zero degree. The constant is ().
Term = tuple[tuple[int, int], ...]

MOST_TERMS = 200_000


def hyperbolic_cross(dimension: int, order: int) -> list[Term]:
    """∏(νⱼ + 1) ≤ order + 1: equation (26) of Adcock et al. with s = order + 1."""
    return enumerated(dimension, order, lambda left, _, degree: (left + 1) // (degree + 1) - 1)


def total_degree(dimension: int, order: int) -> list[Term]:
    """Σνⱼ ≤ order."""
    return enumerated(dimension, order, lambda left, _, degree: left - degree)


def lower_set(indices: Any) -> list[Term]:
    """The smallest set that holds the rows of the (N, d) integer array `indices` and every index below them."""
    found: dict[Term, None] = {}
    for row in index_array(indices):
        inputs = np.flatnonzero(row).tolist()
        for degrees in product(*(range(row[j] + 1) for j in inputs)):
            found[tuple((j, degree) for j, degree in zip(inputs, degrees, strict=True) if degree)] = None
            _check_size(len(found))
    return list(found)


def index_array(indices: Any) -> Array:
    array = np.asarray(indices)
    if array.ndim != 2 or not array.size or array.dtype.kind not in "iu" or array.min() < 0:
        raise InputError("indices must be an (N, d) array of non-negative integers.")
    return array


def terms_of(indices: Array) -> list[Term]:
    return [tuple((j, n) for j, n in enumerate(row) if n) for row in indices.tolist()]


def dense(terms: Iterable[Term], dimension: int) -> Array:
    """The terms as an (N, d) array."""
    inputs, degrees = packed(terms)
    array = np.zeros((len(inputs), dimension), dtype=int)
    np.add.at(array, (np.arange(len(inputs))[:, None], inputs), degrees)
    return array


def raised(term: Term, j: int, by: int) -> Term:
    degrees = dict(term)
    degrees[j] = degrees.get(j, 0) + by
    return tuple(sorted(factor for factor in degrees.items() if factor[1]))


def packed(terms: Iterable[Term]) -> tuple[Array, Array]:
    """Inputs and degrees, each (N, q) for the largest interaction order q, padded with degree 0."""
    terms = list(terms)
    order = max(1, max(map(len, terms)))
    pairs = np.array([term + ((0, 0),) * (order - len(term)) for term in terms])
    return pairs[..., 0], pairs[..., 1]


def enumerated(dimension: int, budget: float, spend: Callable[[Any, int, int], float]) -> list[Term]:
    """The terms that `budget` pays for. `spend(left, input, degree)` is what is left after that factor."""
    terms: list[Term] = [()]
    open_terms: list[tuple[Term, float]] = [((), budget)]
    for term, left in open_terms:
        for j in range(term[-1][0] + 1 if term else 0, dimension):
            degree = 1
            while (rest := spend(left, j, degree)) >= 0:
                terms.append((*term, (j, degree)))
                _check_size(len(terms))
                if rest > 0:
                    open_terms.append((terms[-1], rest))
                degree += 1
    return terms


def _check_size(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(f"The index set has more than {MOST_TERMS:,} terms. Lower the order.")
