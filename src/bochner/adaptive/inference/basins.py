"""The forward map by local models, one for each mode, and the posterior on it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from bochner.adaptive.inference.emulator import Emulator, Region, Settings, Warps
from bochner.adaptive.inference.trials import Trials
from bochner.analysis.mixture import Component, Mixture
from bochner.arrays import Array, squares
from bochner.inverse.problem.target import Target
from bochner.inverse.samplers.chains import Walks

# The logistic regression of failure has this ridge. It is weak, so that its plane is nearly that of the widest margin.
RIDGE = 1e-3
# Columns up to which a quadric is tried.
MOST_CURVED = 6


@dataclass(frozen=True)
class Frontier:
    """A plane or a quadric beyond which runs fail. `margin` is the doubt about where it lies."""

    weights: Array
    margin: float
    is_curved: bool

    @staticmethod
    def of(x: Array, succeeded: Array) -> Frontier | None:
        """None unless some place is more likely to fail than not, as with failures by chance. A quadric separates
        any few runs, so it needs more failures, and must leave hardly any on the wrong side."""
        failures = np.count_nonzero(~succeeded)
        flat = Frontier._fitted(x, succeeded, False, 0.7) if failures >= 2 else None
        is_poor = flat is None or ((flat.depth(x) > 0) != succeeded).any()
        if is_poor and failures >= 2 + x.shape[1] and x.shape[1] <= MOST_CURVED:
            return Frontier._fitted(x, succeeded, True, 0.95) or flat
        return flat

    @staticmethod
    def _fitted(x: Array, succeeded: Array, is_curved: bool, share: float) -> Frontier | None:
        """By logistic regression, if that puts this share of the failures beyond it."""
        weights = np.zeros((design := _terms(x, is_curved)).shape[1])
        for _ in range(40):  # Newton's method
            chances = special.expit(design @ weights)
            curvature = (design.T * (chances * (1 - chances))) @ design + RIDGE * np.eye(len(weights))
            step = np.linalg.solve(curvature, design.T @ (succeeded - chances) - RIDGE * weights)
            weights = weights + step / max(1, np.abs(design @ step).max() / (5 + np.abs(design @ weights).max() / 2))
        depths = design @ weights
        if np.count_nonzero(~succeeded & (depths < 0)) < share * np.count_nonzero(~succeeded):
            return None
        wrong = np.abs(depths[(depths > 0) != succeeded])
        return Frontier(weights, float(wrong.max() if len(wrong) else np.abs(depths).min()), is_curved)

    def depth(self, x: Array) -> Array:
        """Within the side that succeeds, in margins."""
        return _terms(x, self.is_curved) @ self.weights / (self.margin + 1e-12)


def _terms(x: Array, is_curved: bool) -> Array:
    first, second = np.triu_indices(x.shape[1] * is_curved)
    return np.column_stack([np.ones(len(x)), x, np.clip(x[:, first] * x[:, second], -1e3, 1e3)])


@dataclass(frozen=True)
class Basin:
    """One mode's neighbourhood."""

    cloud: Array  # (m, d): about the posterior there
    model: Emulator  # of the readings, and then of the features
    whiten: Array  # of the noise there
    shape: Component
    frontier: Frontier | None

    @staticmethod
    def of(trials: Trials, warps: Warps, cloud: Array, settings: Settings, features: Array) -> Basin:
        centre, succeeded = cloud.mean(axis=0), trials.succeeded
        region = Region.of(warps, cloud, centre[None], trials.scores, np.flatnonzero(succeeded))
        near = region.rows[: region.near]
        whiten = trials.gaussian(near[np.argmin(trials.costs[near])])[1]
        model = Emulator.best(region, np.hstack([trials.readings, features]), whiten, settings, len(trials))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(cloud.T)))
        shape, frontier = Component(0.0, centre, axes, np.sqrt(np.maximum(variances, 1e-24))), None
        if not succeeded.all():
            nearest = np.argsort(squares(x := model.placed(trials.scores)))[: 3 * region.near + np.sum(~succeeded) // 2]
            frontier = Frontier.of(x[nearest], succeeded[nearest])
        return Basin(cloud, model, whiten, shape, frontier)

    def depth(self, x: Array) -> Array:
        return np.full(len(x), np.inf) if self.frontier is None else self.frontier.depth(x)


def owners(basins: list[Basin], scores: Array) -> Array:
    """The nearest basin to each point."""
    return np.argmin([squares(basin.shape.whitened(scores)) for basin in basins], axis=0)


def emulated(target: Target, basins: list[Basin], shallowest: float = 0.0) -> Target:
    """With the basins' models as its forward map. A point fails unless it lies deeper than `shallowest`."""

    def evaluate(scores: Array) -> Array:
        both, nearest = np.empty((len(scores), basins[0].model.errors.shape[1])), owners(basins, scores)
        for k, basin in enumerate(basins):
            x = basin.model.placed(scores[nearest == k])
            both[nearest == k] = np.where(basin.depth(x)[:, None] > shallowest, basin.model.mean(x), np.nan)
        return both

    return target.on(evaluate)


def chains(target: Target, trials: Trials, basins: list[Basin], count: int, rng: np.random.Generator) -> Walks:
    """They start from a wide Gaussian about each basin, with the noise that suits its best run.

    A ridge of length s bends away from its tangent by about s². A start that is thinner than that misses its ends.
    """
    components, spare = [], len(target.forward.unknown_names)
    for basin in basins:
        shape, near = basin.shape, basin.model.region.rows[: basin.model.region.near]
        best = int(near[trials.costs[near].argmin()])
        mean = np.r_[shape.mean, trials.noise_scores[best]]
        sizes = np.maximum(np.minimum(2 * np.maximum(shape.sizes, shape.sizes.max() ** 2), 1), 1.2 * shape.sizes)
        components.append(
            Component(0.0, mean, linalg.block_diag(shape.axes, np.eye(spare)), np.r_[sizes, [0.5] * spare])
        )
    return Walks(target, rng, count, Mixture.normalised(components))
