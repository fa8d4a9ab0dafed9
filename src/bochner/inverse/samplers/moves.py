"""Metropolis proposals in normal scores, shaped by other particles than those that they move.

Each gives the proposed scores, and the logarithm of their acceptance ratio without the likelihood.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bochner.analysis.mixture import Component, Mixture
from bochner.arrays import Array, squares

# A path that bounces more often than this is stuck in a corner, and is rejected.
MOST_BOUNCES = 60
WALL = np.sqrt(3)


@dataclass(frozen=True)
class Proposals:
    others: Array  # (n, d)
    weights: Array
    uniform: Array  # (d,): the inputs that are independent and uniform

    def autoregressive(self, here: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Crank-Nicolson about a mixture of Gaussians. It draws afresh where the posterior is close to one."""
        moved = self._mixture.step(here, sizes, rng)
        return moved, self._mixture.log_ratio(moved) - self._mixture.log_ratio(here)

    def differential(self, here: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Ter Braak's move along the difference of two others, which needs no model of the shape."""
        first, second = rng.choice(len(self.others), (2, len(here)), p=self.weights / self.weights.sum())
        moved = here + sizes[:, None] * (self.others[first] - self.others[second])
        return moved, (squares(here) - squares(moved)) / 2

    def bouncing(self, here: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A straight path, with the posterior's covariance, that bounces off the bounds of the uniform inputs.

        A simulator is closer to linear in its own inputs than in their normal scores. So the thin sheet that sharp
        data leave is flatter here, and can be followed further.
        """
        shape = replace(self._sheet, sizes=np.minimum(self._sheet.sizes, 1) ** 1.25)
        covariance = shape.shaped(shape.shaped(np.eye(here.shape[1])))
        x, velocity = self._own(here), shape.shaped(rng.standard_normal(here.shape))
        left, rows = 2 * sizes, np.arange(len(here))
        for _ in range(MOST_BOUNCES):
            v = velocity[rows]
            times = np.where(self.uniform, (WALL - np.sign(v) * x[rows]) / (np.abs(v) + 1e-200), np.inf)
            wall = times.argmin(axis=1)
            flown = np.minimum(times[np.arange(len(rows)), wall], left[rows])
            x[rows] += flown[:, None] * v
            left[rows] -= flown
            wall, rows = wall[left[rows] > 0], rows[left[rows] > 0]
            if not len(rows):
                break
            velocity[rows] -= (2 * velocity[rows, wall] / covariance[wall, wall])[:, None] * covariance[wall]
        moved = np.where(self.uniform, special.ndtri(np.clip(x / WALL / 2 + 0.5, 1e-16, 1 - 1e-16)), x)
        odds = (squares(here[:, ~self.uniform]) - squares(x[:, ~self.uniform])) / 2
        return moved, np.where(left > 0, -np.inf, odds)

    def _own(self, scores: Array) -> Array:
        """The uniform inputs themselves, with variance 1, and the scores of the others."""
        return np.where(self.uniform, WALL * (2 * special.ndtr(scores) - 1), scores)

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture.of(self.others, self.weights)

    @cached_property
    def _sheet(self) -> Component:
        return Component.of(self._own(self.others), self.weights)


MOVES = (Proposals.autoregressive, Proposals.differential, Proposals.bouncing)
