"""Which way each data set's posterior is computed: by more and more points of the prior, and last by a sampler."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.problem.target import Target
from bochner.inverse.samplers.chains import Chains, Walks
from bochner.inverse.samplers.modes import Mode, descend, laplace_mixture
from bochner.inverse.samplers.quadrature import Quadrature, Weighing
from bochner.inverse.samplers.tempering import WANTED, from_base, from_prior
from bochner.inverse.samplers.weighted import Moments, WeightedSample
from bochner.spaces.inputs.scores import are_discrete

FIRST_POINTS = 2**14
# A smaller quadrature's result stands if it is worth this many draws. The largest's needs only WANTED.
AMPLE = 8_000
# Numbers held for the largest quadrature, and its points where each data set must visit them one by one.
MOST_HELD, MOST_UNBATCHED = 100_000_000, 2**17
# A larger quadrature is not made for a data set that would have fewer effective points than this in it.
HOPELESS = 300
# A result worth fewer draws than this is not reliable.
FEWEST = 50
# Draws that are enough to judge a posterior by.
ROUGH = 256
# With this many directions that the data narrow threefold, the sampler starts from the modes, and uses gradients.
MANY_DIRECTIONS = 16
STARTS = 6
# A posterior is far from its Gaussian if the logarithm of their ratio spreads by more than this. A network of a
# solver then learns from so many solves for each input.
FAR_FROM_GAUSSIAN, LEARNED_FROM = 30.0, 120
PARTICLES, HAMILTONIAN_PARTICLES = 2_048, 512


@dataclass(frozen=True)
class Solver:
    forward: Forward
    given: Likelihood
    seed: int
    points: int | None = None
    level: int = 0  # a surrogate's usual error is added to the noise 2**level times as large
    runs_only: bool = False  # whether its one quadrature is stored runs, between which nothing is known
    quadratures: list[Quadrature] = field(default_factory=list)
    complete: dict[int, Weighing] = field(default_factory=dict)  # with no sensor missing
    other_levels: dict[int, Solver] = field(default_factory=dict)

    @cached_property
    def noise(self) -> Likelihood:
        """The given noise and the surrogate's error."""
        error = self.forward.error
        return self.given if error is None else self.given.plus(4.0**self.level * error.covariance)

    def at_level(self, level: int) -> Solver:
        if level == self.level:
            return self
        if level not in self.other_levels and len(self.other_levels) >= 3:  # each holds copies of the quadratures
            del self.other_levels[next(iter(self.other_levels))]
        return self.other_levels.setdefault(level, replace(self, level=level, complete={}, other_levels={}))

    @cached_property
    def sizes(self) -> list[int]:
        forward = self.forward
        held = forward.dimension / 2 + 3 * forward.sensors.count + 4 * forward.features + 5
        most = min(forward.points, max(2**12, 2 ** int(np.log2(MOST_HELD / held))))
        most = self.points or (most if self.given.is_batched else min(most, MOST_UNBATCHED))
        return [size for size in (FIRST_POINTS, 8 * FIRST_POINTS) if 2 * size <= most and not self.points] + [most]

    def quadrature(self, tier: int) -> Quadrature:
        while (made := len(self.quadratures)) <= tier % len(self.sizes):
            earlier = (self.quadratures[-1], self.sizes[made - 1]) if made else ()
            self.quadratures.append(Quadrature.of(self.forward, self.sizes[made], self.seed, *earlier))
        return self.quadratures[tier % len(self.sizes)]

    def weighing(self, tier: int, sensors: Array | None = None) -> Weighing:
        tier %= len(self.sizes)
        if sensors is not None and not sensors.all():
            return Weighing.of(self.quadrature(tier), self.noise.among(sensors), sensors)
        if tier not in self.complete:
            everywhere = np.ones(self.forward.sensors.count, bool)
            self.complete[tier] = Weighing.of(self.quadrature(tier), self.noise, everywhere)
        return self.complete[tier]

    def prior(self) -> WeightedSample:
        return self.quadrature(0).weighted_sample(self.target(np.full(self.forward.sensors.count, np.nan)))

    def target(self, row: Array) -> Target:
        return Target.of(self.forward, self.noise, row)

    def moments(self, data: Array) -> Moments:
        """By the prior's points alone. `data` is NaN where a sensor is missing."""
        vectors = self.forward.vectors
        result = Moments.empty(len(data), self.forward.features, vectors)
        for sensors, rows in patterns(data):
            if sensors.any():
                result.put(rows, self._moments(data[rows][:, sensors], sensors))
            else:
                prior = Moments.empty(1, self.forward.features, vectors)
                prior.put_sample(0, self.prior(), vectors)
                result.put(rows, prior)
        return result

    def weighted_sample(self, target: Target, tier: int, resolved: bool) -> WeightedSample:
        """One data set's posterior. `tier` and `resolved` are what `moments` found."""
        if resolved:
            return self.quadrature(tier).weighted_sample(target)
        sample = self._sampled(target, self.weighing(tier, target.present))
        return replace(sample, log_evidence=sample.log_evidence - np.log(self.quadrature(tier).success))

    def rough_sample(self, target: Target, tier: int, size: float) -> WeightedSample:
        """From just so many of the prior's points as give ROUGH draws, where all of them are worth `size`."""
        points = self.quadrature(tier)
        return points.select(slice(int(len(points) * min(1, 2 * ROUGH / size)))).weighted_sample(target)

    def chains(self, target: Target, is_sharp: bool = False) -> Chains:
        """Seeded by the data, so that a result does not depend on the other rows."""
        rng, forward = np.random.default_rng([self.seed, zlib.crc32(target.datum.tobytes())]), self.forward
        if is_sharp and forward.formula is not None and has_slopes(target):
            from bochner.inverse.samplers.hamiltonian import Hamiltonian

            return Hamiltonian(target, rng, HAMILTONIAN_PARTICLES, None, 4, 40, pullback=self._pullback)
        return Walks(target, rng, PARTICLES * int(np.clip(forward.dimension // 64, 1, 4)))

    @cached_property
    def _pullback(self) -> Any:
        from bochner.inverse.samplers.hamiltonian import of_formula

        return of_formula(self.forward)

    def _moments(self, data: Array, sensors: Array) -> Moments:
        vectors, last = self.forward.vectors, len(self.sizes) - 1
        result, rows = Moments.empty(len(data), self.forward.features, vectors), np.arange(len(data))
        for tier, points in enumerate(self.sizes):
            result.put(rows, found := self.weighing(tier, sensors).moments(data[rows], vectors))
            resolved = self.runs_only | (found.size >= (AMPLE if tier < last else min(WANTED, points / 8)))
            result.tier[rows], result.resolved[rows] = tier, resolved
            # A single point may be all the weight by luck, and then its size says nothing.
            promising = (found.size - 1) * self.sizes[-1] / points >= HOPELESS
            if tier == 0 and (promising & ~resolved).any():
                promising &= ~self.weighing(0, sensors).beyond(data[rows])
            if not len(rows := rows[promising & ~resolved]):
                break
        return result

    def _sampled(self, target: Target, weighing: Weighing) -> WeightedSample:
        """Data far from all that the prior gives are first fitted by least squares. If that fails, no sampler runs."""
        is_far = bool(weighing.beyond(target.datum[None])[0])
        if not is_far and min(len(self.forward.prior.laws), len(target.datum)) < MANY_DIRECTIONS:
            return from_prior(self.chains(target), weighing)
        nearest = weighing.order[np.argsort(weighing.misfit(target.datum))[:STARTS]]
        modes: list[Mode] = []
        for start in weighing.quadrature.scores[nearest]:
            modes.append(mode := descend(target, start))
            is_sharp = np.count_nonzero(mode.informed > 0.9) >= MANY_DIRECTIONS
            explains = target.explains(mode.reading[None], self.forward.noise_at(mode.scores[None]))
            if not is_sharp and (explains or not is_far):
                return from_prior(self.chains(target), weighing)
        chains, best = self.chains(target, is_sharp=True), min(modes, key=lambda mode: mode.cost)
        chains.base = gaussians = laplace_mixture(modes)
        if target.explains(best.reading[None], self.forward.noise_at(best.scores[None])):
            if self.forward.error is None and self._needs_a_network(chains):
                chains = self._learned_chains(chains)
            return replace(from_base(chains), is_sharp=True)
        scores = np.vstack([best.scores, gaussians.draws(ROUGH - 1, chains.rng)])
        readings, features = self.forward.at(scores)
        weights = np.isfinite(readings[:, 0]) / np.isfinite(readings[:, 0]).sum()
        evidence = best.component.log_share + target.noise.log_peak
        return WeightedSample(scores, np.nan_to_num(features), weights, evidence, np.nan, 1.0, False, readings)

    def _needs_a_network(self, chains: Chains) -> bool:
        """Whether a solver's posterior is so far from Gaussian, in so many directions, that walks would not do."""
        if chains.base is None or self.forward.dimension < 2 * MANY_DIRECTIONS or not has_slopes(chains.target):
            return False
        energy = chains.at(chains.base.draws(ROUGH, chains.rng)).energy
        return bool(np.ptp(np.quantile(np.minimum(energy, 1e100), [0.16, 0.84])) > FAR_FROM_GAUSSIAN)

    def _learned_chains(self, chains: Chains) -> Chains:
        """They move by a network's gradients, and the solver accepts or rejects each trajectory."""
        from bochner.inverse.samplers.rounds import CHAINS, Rounds

        def solve(scores: Array) -> Array:
            return self.forward.at(np.pad(scores, ((0, 0), (0, len(self.forward.unknown_names)))))[0]

        assert chains.base is not None
        first = chains.base.draws(CHAINS, chains.rng)
        rounds = Rounds(chains.target, solve, chains.rng, first, self.forward.at(first)[0])
        rounds.learn(LEARNED_FROM * self.forward.dimension)
        return rounds.sampler(chains.target, 100)


def has_slopes(target: Target) -> bool:
    return target.noise.can_draw and not are_discrete(target.forward.prior).any()


def patterns(data: Array) -> list[tuple[Array, Array]]:
    """Each set of sensors that are present, with the rows that have it."""
    present = ~np.isnan(data)
    if present.all():
        return [(np.ones(data.shape[1], bool), np.arange(len(data)))] if len(data) else []
    distinct, labels = np.unique(present, axis=0, return_inverse=True)
    return [(sensors, np.flatnonzero(labels.ravel() == k)) for k, sensors in enumerate(distinct)]
