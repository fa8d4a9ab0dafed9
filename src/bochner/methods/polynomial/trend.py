"""What a term's variance should be, judged from the other terms.

The logarithm of the variance is regressed on the term's degree in each input, on how its degrees are spread, and on
its parents' variances. The runs say little about most terms one by one, but much about this trend.
"""

from dataclasses import dataclass

import numpy as np

from bochner.arrays import Array
from bochner.spaces.indices import Term, dense, packed, raised

RIDGE = 0.1
_ABSENT, _NONE = -1, -2


@dataclass(frozen=True)
class Trend:
    regressors: Array  # (N, q)
    parents: Array  # (N, order): positions of the terms one degree lower

    @staticmethod
    def of(terms: list[Term]) -> Trend:
        inputs, degrees = packed(terms)
        table = dense(terms, inputs.max() + 1)
        total = degrees.sum(axis=1)
        level = [np.ones(len(terms)), total == 0, total == 1, total, total * np.log1p(total)]
        spread = [(degrees > 0).sum(axis=1), np.log1p(degrees).sum(axis=1)]
        place = {term: k for k, term in enumerate(terms)}
        parents = np.full(degrees.shape, _NONE)
        for k in np.flatnonzero(total > 1):
            parents[k, : len(terms[k])] = [place.get(raised(terms[k], j, -1), _ABSENT) for j, _ in terms[k]]
        return Trend(np.column_stack([*level, *spread, table[:, (table > 0).sum(axis=0) > 1]]), parents)

    @property
    def curved(self) -> bool:
        """Whether any term is above the first degree, without which there is no trend."""
        return bool((self.parents != _NONE).any())

    def expected(self, known: Array, variances: Array, weights: Array, unseen: float) -> Array:
        """Log-variances of all the terms, from those at the positions `known`. A parent that is not among those
        has the variance `unseen`."""
        logs = np.full(len(self.regressors) + 2, np.log(unseen))
        logs[known] = np.log(variances)
        real = self.parents != _NONE
        mean = (logs[self.parents] * real).sum(axis=1) / np.maximum(real.sum(axis=1), 1)
        largest = np.where(real, logs[self.parents], -1e3).max(axis=1) * real.any(axis=1)
        regressors = np.column_stack([self.regressors, mean, largest])
        weighted = regressors[known] * weights[:, None]
        normal = weighted.T @ regressors[known] + RIDGE * np.eye(regressors.shape[1])
        return np.minimum(regressors @ np.linalg.solve(normal, weighted.T @ logs[known]), 0)
