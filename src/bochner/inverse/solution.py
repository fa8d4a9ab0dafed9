"""One data set's posterior, and what a calibrator looks at in it: draws, the best fit and its residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bochner.arrays import Array, squares
from bochner.errors import listing
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.problem.target import Target
from bochner.inverse.samplers.chains import Chains, are_uniform
from bochner.inverse.samplers.modes import Mode, descend
from bochner.inverse.samplers.tempering import moved_draws
from bochner.inverse.samplers.weighted import WeightedSample
from bochner.names import split_index

# Draws whose readings are looked at, and those that give a predictive band.
EXAMINED, BANDED = 400, 2_000
# A note tells of what has less chance than this.
NOTABLE = 1e-3


@dataclass(frozen=True)
class Solution:
    target: Target
    sample: WeightedSample
    seed: int
    chains: Callable[[], Chains] | None  # None where the forward map is known only at the sample's points

    def drawn(self, count: int) -> tuple[Array, Array, Array]:
        """The scores, readings and features of some draws, which may repeat."""
        sample, rows = self.sample, self.sample.picks(count, self.seed)
        scores = sample.scores[rows].astype(float)
        readings = self.target.forward.at(scores)[0] if sample.readings is None else sample.readings[rows]
        sound = np.isfinite(readings[:, 0])  # a score in single precision may have crossed into failure
        return scores[sound], readings[sound], sample.features[rows][sound]

    @cached_property
    def examined(self) -> tuple[Array, Array, Array]:
        return self.drawn(EXAMINED)

    def scores(self, count: int, chain: int = 0, chains: int = 1) -> Array:
        """Of draws for one of some independent chains."""
        part = self.sample.part(chain, chains)
        if self.chains is None or not part.converged or not len(self.target.datum):
            return part.scores[part.picks(count, self.seed)].astype(float)
        movers = self.chains()
        movers.rng = np.random.default_rng([self.seed, chain])
        return moved_draws(movers, part, count)

    def quantiles(self, levels: Array) -> Array:
        """(levels, quantities and the noise's unknowns)"""
        forward, sample = self.target.forward, self.sample
        if forward.expand is None:
            return np.quantile(sample.features, levels, axis=0, weights=sample.weights, method="inverted_cdf")
        return np.quantile(forward.quantities(sample.features[sample.picks(BANDED, self.seed)]), levels, axis=0)

    def band(self, level: float, noise: Likelihood) -> Array:
        """(2, sensors): where new data would fall. `noise` is that of all the sensors."""
        _, readings, features = self.drawn(BANDED)
        unknowns, rng = self.target.forward.noise_in(features), np.random.default_rng(self.seed)
        data = noise.draw(readings, unknowns, rng) if noise.can_draw else readings
        return self.as_data(np.quantile(data, [0.5 - level / 2, 0.5 + level / 2], axis=0))

    def as_data(self, readings: Array) -> Array:
        return np.exp(np.clip(readings, -300, 300)) if self.target.forward.logarithmic else readings

    @cached_property
    def best(self) -> Mode:
        """The least misfit, with a penalty on the normal scores of those inputs that are not uniform."""
        (scores, readings, features), target = self.examined, self.target
        weights = np.where(are_uniform(target.forward.prior), 1e-6, 1.0)
        costs = (
            target.misfit(readings, target.forward.noise_in(features)) + scores[:, : len(weights)] ** 2 @ weights / 2
        )
        k = int(np.argmin(costs))
        if self.chains is None or not len(target.datum):
            return Mode(scores[k], costs[k], readings[k], np.zeros((scores.shape[1],) * 2))
        return descend(target, scores[k], weights)

    @cached_property
    def residuals(self) -> Array:
        """Of the best fit, in the noise's scale. NaN at a missing sensor."""
        return self._at_best_fit(self.target.noise.standardised)

    @cached_property
    def chi_squared(self) -> float:
        if not len(self.target.datum):
            return 0.0
        return float(self.target.chi_squared(self.best.reading[None], self._best_noise)[0])

    @cached_property
    def degrees_of_freedom(self) -> float:
        """The sensors, less the effective number of inputs that they fix."""
        count = len(self.target.forward.prior.laws)
        gains = np.maximum(np.linalg.eigvalsh(self.best.information[:count, :count]), 0)
        return max(float(len(self.target.datum) - np.sum(gains / (1 + gains))), 0.0)

    @property
    def disagreeing(self) -> str:
        """The sensors whose residuals chance does not explain, worst first. Empty if there are none."""
        sizes = np.abs(np.nan_to_num(self._at_best_fit(self.target.noise.residuals)))
        labels = self.target.forward.sensors.labels
        limit = -special.ndtri(NOTABLE / 2 / max(len(self.target.datum), 1))
        worst = [k for k in np.argsort(-sizes) if sizes[k] > limit]
        return listing((f"{labels[k]} ({self.residuals[k]:+.3g} deviations)" for k in worst), 5)

    @property
    def has_pattern(self) -> bool:
        return self.target.leaves_pattern(self.best.reading, self._best_noise[0], NOTABLE)

    @property
    def is_far_out(self) -> bool:
        """Whether the posterior lies where the prior would hardly ever put the inputs."""
        scores = self.examined[0]
        return bool(np.median(squares(scores)) > special.chdtri(scores.shape[1], NOTABLE / 10))

    @property
    def at_bounds(self) -> str:
        """The inputs that the data press against an end of their range. Empty if there are none."""
        prior, count = self.target.forward.prior, len(self.target.forward.prior.laws)
        if prior.correlation is not None:
            return ""
        best, middle = self.best.scores[:count], np.median(self.examined[0][:, :count], axis=0)
        pressed = are_uniform(prior) & (np.abs(best) > 3) & (np.sign(best) * middle > 1)
        ends = ((prior.names[prior.owners[k]], prior.laws[k].bounds[int(best[k] > 0)]) for k in np.flatnonzero(pressed))
        return listing(f"{name} = {end:g}" for name, end in ends)

    @property
    def loses_to_constant(self) -> bool:
        """Whether an unknown noise has grown to cover a fit that is far worse than each quantity's mean."""
        target = self.target
        if not target.forward.unknown_names or target.noise.is_correlated or not len(target.datum):
            return False
        stems = [
            split_index(label)[0] for label in target.forward.sensors.own_labels
        ] * target.forward.sensors.experiments
        groups = np.unique(np.array(stems)[target.present], return_inverse=True)[1]
        if len(groups) < 5 * (groups.max() + 1):
            return False
        means = (np.bincount(groups, target.datum) / np.bincount(groups))[groups]
        return bool(self.chi_squared > 2 * target.noise.chi_squared(target.datum, means[None], self._best_noise)[0])

    def _at_best_fit(self, residuals: Callable[[Array, Array, Array], Array]) -> Array:
        target, found = self.target, np.full(len(self.target.present), np.nan)
        if len(target.datum):
            found[target.present] = residuals(target.datum, self.best.reading[None, target.present], self._best_noise)[
                0
            ]
        return found

    @cached_property
    def _best_noise(self) -> Array:
        return self.target.forward.noise_at(self.best.scores[None])
