"""The points that have been tried for one data set, and how well each fits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bochner.arrays import Array, squares
from bochner.inverse.problem.target import Target
from bochner.methods.ridge import inverse_factor
from bochner.spaces.inputs.continuous import SCORES


class BudgetSpent(Exception):
    """A further point was asked for, and none is left."""


class Points(NamedTuple):
    """A point is one run, or one run for each experiment."""

    scores: Array
    readings: Array  # NaN if it failed
    wanted: Array  # the quantities of interest. No columns if those are the inputs


class Trials:
    """`simulate` runs new points, given by their scores, and returns all the points so far. `target` has no model."""

    def __init__(
        self, target: Target, simulate: Callable[[Array], Points], points: Points, budget: int, batch: int
    ) -> None:
        self.target, self.simulate = target, simulate
        self.budget = budget  # of points, with those already made
        self.batch = batch  # points that can run at a time
        self._take(points)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def dimension(self) -> int:
        return self.scores.shape[1]

    @property
    def succeeded(self) -> Array:
        return np.isfinite(self.readings).all(axis=1)

    def run(self, scores: Array) -> Array:
        """As many of these points as the budget allows. Returns their rows."""
        if (first := len(self)) >= self.budget:
            raise BudgetSpent
        self._take(self.simulate(np.clip(scores[: self.budget - first], SCORES[0], SCORES[-1])))
        return np.arange(first, len(self))

    def unknowns(self, row: int) -> Array:
        """(g,): the noise's most probable unknowns at a point."""
        return self.target.forward.noise_at(np.r_[self.scores[row], self.noise_scores[row]][None])[0]

    def gaussian(self, row: int) -> tuple[Array, Array]:
        """The likelihood near a point as least squares: data (K,) for all the sensors, and W (K, present sensors) that
        whitens differences from them."""
        target = self.target
        own, covariance = target.noise.as_gaussian(target.datum, self.readings[row, target.present], self.unknowns(row))
        data, whiten = np.zeros(len(target.present)), np.zeros((len(target.present), len(own)))
        data[target.present], whiten[target.present] = own, inverse_factor(covariance).T
        return data, whiten

    def _take(self, points: Points) -> None:
        self.scores, self.readings, self.wanted = points
        self.noise_scores, misfits = self.target.best_noise(self.readings)
        self.costs = misfits + squares(self.scores) / 2  # the least −log density, and infinite for a failure
