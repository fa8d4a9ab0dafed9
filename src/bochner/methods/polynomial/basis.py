"""Tensor products of orthonormal polynomials."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from bochner.arrays import Array
from bochner.records import record
from bochner.spaces.indices import Term, packed
from bochner.spaces.marginal import Marginal


@record("polynomials")
class Polynomials:
    """Points (n, d) to Ψ_ν(t) = ∏ⱼ p_{j,νⱼ}(tⱼ), (n, N). They are orthonormal when the inputs are independent."""

    inputs: Array  # (N, q)
    degrees: Array  # (N, q), 0 where a term has fewer than q inputs
    recurrence: Array  # (2, highest degree + 1, d), as `Marginal.recurrence` gives it

    @staticmethod
    def of(terms: Iterable[Term], laws: Sequence[Marginal]) -> "Polynomials":
        inputs, degrees = packed(terms)
        kinds = [law.shape if law.table is None else id(law) for law in laws]
        tables = {kind: law.recurrence(degrees.max()) for kind, law in dict(zip(kinds, laws, strict=True)).items()}
        return Polynomials(inputs, degrees, np.stack([tables[kind] for kind in kinds], axis=-1))

    def __len__(self) -> int:
        return len(self.inputs)

    def __call__(self, points: Array) -> Array:
        order, counts, slots = self._layout
        t, (a, b) = points.T[order], self.recurrence[:, :, order, None]
        levels = [np.ones((len(order), len(points)))]
        for n, count in enumerate(counts):
            level = (t[:count] - a[n, :count]) * levels[n][:count]
            if n:
                level -= b[n, :count] * levels[n - 1][:count]
            levels.append(level / b[n + 1, :count])
        table = np.concatenate([np.ones((1, len(points))), *levels[1:]])
        design = table[slots[:, 0]]
        for slot in slots.T[1:]:
            present = np.flatnonzero(slot)
            design[present] *= table[slot[present]]
        return design.T

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        """Inputs by falling highest degree, how many reach each degree, and each factor's row in the table."""
        highest = np.zeros(self.recurrence.shape[-1], dtype=int)
        np.maximum.at(highest, self.inputs, self.degrees)
        order = np.argsort(-highest, kind="stable")
        counts = (highest[:, None] > np.arange(highest.max())).sum(axis=0)
        starts = np.concatenate([[0, 1], 1 + np.cumsum(counts)])
        slots = np.where(self.degrees > 0, starts[self.degrees] + np.argsort(order)[self.inputs], 0)
        return order[: np.count_nonzero(highest)], counts, slots

    def involves(self) -> Array:
        """(N, d): whether each term depends on each input."""
        involved = np.zeros((len(self), self.recurrence.shape[-1]), dtype=bool)
        terms, factors = np.nonzero(self.degrees)
        involved[terms, self.inputs[terms, factors]] = True
        return involved


def maxima(terms: list[Term], laws: Sequence[Marginal], points: Array) -> Array:
    """The largest |Ψ_ν| of each term: over the support of a bounded input, and the points' range of any other."""
    ends = [
        law.quantile(np.array([0.0, 1.0])) if law.bounded else (column.min(), column.max())
        for law, column in zip(laws, points.T, strict=True)
    ]
    low, high = np.transpose(np.array(ends))
    factors = sorted({factor for term in terms for factor in term})
    values = Polynomials.of([(), *((factor,) for factor in factors)], laws)(np.linspace(low, high, 257))
    largest = dict(zip(factors, np.abs(values).max(axis=0)[1:], strict=True))
    return np.array([np.prod([largest[factor] for factor in term]) for term in terms])
