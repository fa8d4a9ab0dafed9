"""Tensor products of orthonormal polynomials."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import ENTRYWISE_COST
from bochner.records import record
from bochner.spaces.indices import Term, packed
from bochner.spaces.inputs.variables import Scalar


@record("polynomials")
class Polynomials(Map):
    """Points (n, d) to Ψ_ν(t) = ∏ⱼ p_{j,νⱼ}(tⱼ), (n, N). They are orthonormal when the inputs are independent."""

    inputs: Array  # (N, q)
    degrees: Array  # (N, q), 0 where a term has fewer than q inputs
    recurrence: Array  # (2, highest degree + 1, d), as `Scalar.recurrence` gives it

    @staticmethod
    def of(terms: Iterable[Term], laws: Sequence[Scalar]) -> Polynomials:
        inputs, degrees = packed(terms)
        tables = {law: law.recurrence(degrees.max()) for law in set(laws)}
        return Polynomials(inputs, degrees, np.stack([tables[law] for law in laws], axis=-1))

    def __len__(self) -> int:
        return len(self.inputs)

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        order, counts, groups, positions = self._layout
        t, (a, b) = x.mT[order], self.recurrence[:, :, order, None]
        levels = [0 * t + 1]
        for n, count in enumerate(counts):
            level = (t[:count] - a[n, :count]) * levels[n][:count]
            if n:
                level -= b[n, :count] * levels[n - 1][:count]
            levels.append(level / b[n + 1, :count])
        table, products = xp.concatenate([levels[0][:1], *levels[1:]], axis=0), []
        for factors in groups:
            product = table[factors[0]]
            for factor in factors[1:]:
                product *= table[factor]
            products.append(product)
        return xp.concatenate(products, axis=0)[positions].mT

    @property
    def cost(self) -> float:
        return ENTRYWISE_COST / 3 * len(self)

    @property
    def block_rows(self) -> int:
        return max(64, 200_000 // len(self))

    @cached_property
    def _layout(self) -> tuple[Array, Array, list[Array], Array]:
        """The inputs by falling highest degree, and how many of them reach each degree. Then, for the terms of 1, 2, …
        factors, the factors' rows in the table of univariate polynomials; and each term's position among those."""
        highest = np.zeros(self.recurrence.shape[-1], dtype=int)
        np.maximum.at(highest, self.inputs, self.degrees)
        order = np.argsort(-highest, kind="stable")
        counts = (highest[:, None] > np.arange(highest.max())).sum(axis=0)
        starts = np.concatenate([[0, 1], 1 + np.cumsum(counts)])
        rows = np.where(self.degrees > 0, starts[self.degrees] + np.argsort(order)[self.inputs], 0)
        lengths = np.maximum(np.count_nonzero(self.degrees, axis=1), 1)
        groups = [rows[lengths == length, :length].T for length in np.unique(lengths)]
        positions = np.argsort(np.argsort(lengths, kind="stable"))
        return order[: max(1, np.count_nonzero(highest))], counts, groups, positions

    def terms(self) -> list[Term]:
        pairs = np.stack([self.inputs, self.degrees], axis=-1).tolist()
        return [tuple((j, degree) for j, degree in factors if degree) for factors in pairs]

    def involves(self) -> Array:
        """(N, d): whether each term depends on each input."""
        involved = np.zeros((len(self), self.recurrence.shape[-1]), dtype=bool)
        terms, factors = np.nonzero(self.degrees)
        involved[terms, self.inputs[terms, factors]] = True
        return involved


def maxima(terms: list[Term], laws: Sequence[Scalar], points: Array) -> Array:
    """The largest |Ψ_ν| of each term: over the support of a bounded continuous input, and the points' range of any
    other."""
    ends = [
        np.sort(law.from_unit(np.array([0.0, 1.0])))
        if law.bounded and law.count == np.inf
        else (column.min(), column.max())
        for law, column in zip(laws, points.T, strict=True)
    ]
    low, high = np.transpose(np.array(ends))
    factors = sorted({factor for term in terms for factor in term})
    values = Polynomials.of([(), *((factor,) for factor in factors)], laws)(np.linspace(low, high, 257))
    largest = dict(zip(factors, np.abs(values).max(axis=0)[1:], strict=True))
    return np.array([np.prod([largest[factor] for factor in term]) for term in terms])
