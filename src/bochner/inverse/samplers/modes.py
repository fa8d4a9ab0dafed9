"""A posterior's modes by Levenberg-Marquardt steps, and the Gaussian that matches it at each."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.analysis.mixture import Component, Mixture
from bochner.arrays import Array, squares
from bochner.inverse.problem.target import Target
from bochner.methods.ridge import inverse_factor

# Of the differences, in normal scores. It is large enough for a solver that is right to six digits.
STEP = 1e-4
MOST_STEPS = 80
# The search ends when a step gains less than this in the log density.
SETTLED = 1e-3
# Each step tries these multiples of the last damping together.
DAMPINGS = np.array([0.03, 0.3, 3, 30, 1e3])
# A mode whose mass is lower than the best one's by this much, in the logarithm, is dropped.
NEGLIGIBLE = 12.0


@dataclass(frozen=True)
class Mode:
    scores: Array
    cost: float  # the misfit, plus the prior's half square
    reading: Array  # of all the sensors
    information: Array  # (D, D): the Gauss-Newton Hessian of the misfit

    @property
    def informed(self) -> Array:
        """The share of the prior's variance that the data take, in each principal direction."""
        gains = np.maximum(np.linalg.eigvalsh(self.information), 0)
        return gains / (1 + gains)

    @property
    def component(self) -> Component:
        """Laplace's approximation, with its mass as its share."""
        gains, axes = np.linalg.eigh(self.information)
        telling = gains > 0.01
        sizes = (1 + gains[telling]) ** -0.5
        return Component(np.log(sizes).sum() - self.cost, self.scores, axes[:, telling], sizes)


def descend(
    target: Target, start: Array, prior_weights: Array | float = 1.0, step: float = STEP, most_steps: int = MOST_STEPS
) -> Mode:
    """The local minimum of misfit + Σ prior_weights · scores²/2. Derivatives are differences of the forward map."""
    count = len(target.forward.prior.laws)
    weights = np.broadcast_to(prior_weights, count)

    def best_of(points: Array) -> tuple[Array, float, Array, int]:
        readings = target.forward.at(np.pad(points, ((0, 0), (0, len(start) - count))))[0]
        own, costs = target.best_noise(readings)
        k = int(np.argmin(costs := costs + points**2 @ weights / 2))
        return np.r_[points[k], own[k]], float(costs[k]), readings[k], k

    scores, cost, reading, _ = best_of(start[None, :count].astype(float))
    damping, normal = 1.0, np.zeros((count, count))
    for _ in range(most_steps if np.isfinite(cost) else 0):
        progress.checkpoint()
        slopes, residual = _linearised(target, scores, reading, step)
        gains, axes = np.linalg.eigh((normal := slopes @ slopes.T) + np.diag(weights))
        pull = (slopes @ residual - weights * scores[:count]) @ axes
        steps = pull / (np.maximum(gains, 0) + damping * DAMPINGS[:, None]) @ axes.T
        steps *= np.minimum(1, 2 / (np.abs(steps).max(axis=1, keepdims=True) + 1e-300))
        trial, lower, there, k = best_of(np.clip(scores[:count] + steps, -7, 7))
        gain = cost - lower
        if gain > 0:
            scores, cost, reading = trial, lower, there
        damping = max(damping * DAMPINGS[k if gain > 0 else -1], 1e-6)
        if 0 < gain < SETTLED + 1e-5 * cost or damping > 1e3 * gains[-1] + 1e3:
            break
    curvature = np.nan_to_num(target.noise_derivatives(scores[None], reading[None], 0.05)[1][0])
    return Mode(scores, cost, reading, linalg.block_diag(normal, np.diag(np.maximum(curvature, 0))))


def _linearised(target: Target, scores: Array, reading: Array, step: float) -> tuple[Array, Array]:
    """The whitened slopes (d, K) and residual (K,). A direction in which the forward map fails has no slope."""
    count, present = len(target.forward.prior.laws), target.present
    steps = np.where(scores[:count] > 0, -step, step)
    moved = target.forward.at(scores + steps[:, None] * np.eye(count, len(scores)))[0]
    data, covariance = target.noise.as_gaussian(
        target.datum, reading[present], target.forward.noise_at(scores[None])[0]
    )
    whiten = inverse_factor(covariance).T
    changes = moved[:, present] - reading[present]
    changes /= steps[:, None]
    slopes = np.nan_to_num(changes) @ whiten
    return np.clip(slopes, -1e30, 1e30), np.clip((data - reading[present]) @ whiten, -1e30, 1e30)


def laplace_mixture(modes: list[Mode]) -> Mixture:
    """Of the modes that differ and matter, best first."""
    kept: list[Component] = []
    for component in sorted((mode.component for mode in modes), key=lambda own: -own.log_share):
        is_new = all(squares(other.whitened(component.mean[None]))[0] > 4 for other in kept)
        if is_new and (not kept or component.log_share > kept[0].log_share - NEGLIGIBLE):
            kept.append(component)
    return Mixture.normalised(kept)
