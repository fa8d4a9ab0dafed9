"""One posterior that the prior's points miss: tempered sequential Monte Carlo, in normal scores.

The prior's points give the first particles for nothing, at the largest power of the likelihood that they resolve.
The particles live on islands that never exchange them, so the islands' spread is an honest error. Each half of the
islands moves by proposals fitted to the other half, which keeps the evidence unbiased. Wherever a proposal is close
to the posterior, importance sampling from it finishes the job.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from bochner import progress
from bochner.arrays import Array, squares
from bochner.inverse.problem.forward import Forward
from bochner.inverse.samplers.mixture import Mixture
from bochner.inverse.samplers.moves import MOVES, Proposals
from bochner.inverse.samplers.quadrature import Weighing
from bochner.inverse.samplers.weighted import WeightedSample, effective, normalised, resampled
from bochner.spaces.inputs.continuous import Uniform

ISLANDS = 16
PARTICLES = 2_048
# Independent draws that a posterior should be worth: its mean is then right to 1/45 of its deviation.
WANTED = 2_000
# Each stage keeps this share of the particles' effective number.
KEPT = 0.5
MOST_STAGES = 300
# A stage moves the particles until their correlation with where they began has fallen to this, or this many times.
DECORRELATED, MOST_MOVES = 0.5, 25
# At the posterior itself, moves go on until it is worth WANTED draws, for at most this many.
MOST_FINAL_MOVES = 320
# Importance sampling goes on only if a draw is worth at least this share of an exact one.
EFFICIENT = 0.05
MOST_ROUNDS = 20


@dataclass
class Particles:
    scores: Array
    misfit: Array
    features: Array

    def select(self, rows: Array) -> Particles:
        return Particles(self.scores[rows], self.misfit[rows], self.features[rows])


@dataclass
class Tempering:
    forward: Forward
    weighing: Weighing
    sensors: Array
    datum: Array
    rng: np.random.Generator
    # For each kind of move: its size as adapted, and how far it took the particles when it was last made.
    steps: Array = field(default_factory=lambda: np.full(len(MOVES), 0.5))
    jumps: Array = field(default_factory=lambda: np.full(len(MOVES), np.inf))
    moves: int = 0

    @property
    def count(self) -> int:
        return PARTICLES * int(np.clip(self.weighing.quadrature.scores.shape[1] // 64, 1, 4))

    def at(self, scores: Array) -> Particles:
        predicted, features = self.forward.at(special.ndtr(scores))
        misfit = self.weighing.noise.misfit(self.datum, predicted[:, self.sensors])
        return Particles(scores, np.where(np.isnan(misfit), np.inf, misfit), np.nan_to_num(features))

    def weighted_sample(self) -> WeightedSample:
        misfit, order = self.weighing.misfit(self.datum), self.weighing.order
        near = np.argpartition(misfit, min(len(misfit), 32 * self.count) - 1)[: 32 * self.count]
        power = _next_power(misfit[near], 0.0, min(KEPT * self.count, KEPT * len(near)))
        # Light points are thinned at random and the survivors made heavier, which leaves every sum unbiased.
        floor = special.logsumexp(-power * misfit) - np.log(4 * self.count)
        near = self.rng.permutation(np.flatnonzero(-power * misfit > floor - self.rng.exponential(size=len(misfit))))
        near = np.resize(near, (ISLANDS, max(1, len(near) // ISLANDS)))
        logs = np.maximum(-power * misfit[near], floor)
        evidence = special.logsumexp(logs, axis=1) - np.log(len(misfit) / ISLANDS) + self.weighing.noise.log_peak
        chosen = self.weighing.quadrature.select(order[near.ravel()])
        particles = Particles(chosen.scores.astype(float), misfit[near.ravel()], chosen.features)
        if effective(normalised(-particles.misfit)) > 10:
            found = self._importance(Mixture.of(particles.scores, normalised(logs.ravel())))
            if found is not None:
                return found

        for _ in range(MOST_STAGES):
            weights = normalised(logs)
            proposals = self._crossed(particles.scores, weights.ravel())
            picks = [k * len(w) + resampled(w, self.count // ISLANDS, self.rng) for k, w in enumerate(weights)]
            particles = particles.select(np.concatenate(picks))
            self.decorrelate(particles, proposals, power)
            if power == 1:
                found = self._importance(Mixture.of(particles.scores, np.ones(self.count)))
                return found or self._settled(particles, evidence)
            following = _next_power(particles.misfit, power, KEPT * self.count)
            logs, power = -(following - power) * particles.misfit.reshape(ISLANDS, -1), following
            evidence += special.logsumexp(logs, axis=1) - np.log(logs.shape[1])
        return WeightedSample(
            particles.scores, particles.features, np.full(self.count, 1 / self.count), np.nan, 1.0, False
        )

    def draws(self, sample: WeightedSample, count: int) -> Array:
        """Scores of `count` draws from the sample, moved so that none is repeated."""
        proposal = Proposals(sample.scores.astype(float), sample.weights, self._uniform)
        picks = self.rng.permutation(resampled(sample.weights, max(2 * -(-count // 2), 256), self.rng))
        particles = self.at(sample.scores[picks].astype(float))
        self.decorrelate(particles, [proposal] * 2, 1.0, fewest=8)
        return particles.scores[:count]

    def decorrelate(self, particles: Particles, proposals: list[Proposals], power: float, fewest: int = 2) -> None:
        def standard() -> Array:
            tracked = np.column_stack([particles.scores, np.minimum(particles.misfit, 1e100)])
            return (tracked - tracked.mean(axis=0)) / (tracked.std(axis=0) + 1e-300)

        start = standard()
        for move in range(MOST_MOVES):
            self._move(particles, proposals, power)
            if move + 1 >= fewest and np.mean(start * standard(), axis=0).max() < DECORRELATED:
                break

    def _move(self, particles: Particles, proposals: list[Proposals], power: float) -> None:
        """One Metropolis step for each particle: of the kind that goes furthest, and every fourth time of each kind
        in turn. Sizes are spread, since no one size suits every part of a ridge."""
        progress.checkpoint()
        kinds, rng, self.moves = len(MOVES) - (not self._uniform.any()), self.rng, self.moves + 1
        kind = int(np.argmax(self.jumps[:kinds])) if self.moves % 4 else self.moves // 4 % kinds
        halves = np.split(particles.scores, 2)
        sizes = np.minimum(self.steps[kind] * np.exp(0.6 * rng.standard_normal((2, len(halves[0])))), 1)
        moved, odds = zip(
            *(MOVES[kind](*half, rng) for half in zip(proposals, halves, sizes, strict=True)), strict=True
        )
        trial = self.at(np.vstack(moved))
        gain = np.concatenate(odds) + power * (np.minimum(particles.misfit, 1e300) - trial.misfit)
        taken = gain > -rng.exponential(size=len(gain))
        jumps = (trial.scores - particles.scores)[taken] / (particles.scores.std(axis=0) + 1e-300)
        self.jumps[kind] = squares(jumps).sum()
        for name, values in vars(trial).items():
            getattr(particles, name)[taken] = values[taken]
        self.steps[kind] = min(self.steps[kind] * np.exp(3 * (taken.mean() - 0.3)), 2.0)

    @property
    def _uniform(self) -> Array:
        prior = self.forward.prior
        return np.array([isinstance(law, Uniform) and prior.correlation is None for law in prior.laws])

    def _crossed(self, scores: Array, weights: Array) -> list[Proposals]:
        """For each half of the particles, the proposals that the other half shapes."""
        halves = zip(np.split(scores.copy(), 2), np.split(weights, 2), strict=True)
        return [Proposals(others, shares, self._uniform) for others, shares in halves][::-1]

    def _importance(self, proposal: Mixture) -> WeightedSample | None:
        """Rounds of independent draws. The proposal is refitted as they add up."""
        rounds: list[tuple[Particles, Array]] = []
        for number in range(MOST_ROUNDS):
            blank = np.zeros((self.count, self.weighing.quadrature.scores.shape[1]))
            drawn = self.at(proposal.step(blank, np.ones(self.count), self.rng))
            rounds.append((drawn, proposal.log_ratio(drawn.scores) - drawn.misfit))
            logs, scores = np.concatenate([logs for _, logs in rounds]), np.vstack([part.scores for part, _ in rounds])
            if not np.isfinite(logs).any():
                return None
            if effective(weights := normalised(logs)) >= WANTED:
                evidence = special.logsumexp(logs) - np.log(len(logs) * self.weighing.quadrature.success)
                features, misfit = (np.concatenate([getattr(r, n) for r, _ in rounds]) for n in ("features", "misfit"))
                evidence += self.weighing.noise.log_peak
                return WeightedSample(scores, features, weights, evidence, effective(weights), self._explains(misfit))
            if effective(weights) < EFFICIENT * len(weights) / (3 if number < 2 else 1):
                return None
            if number in (0, 2, 6) and effective(weights) > 12 * scores.shape[1]:
                proposal = Mixture.of(scores, weights)
        return None

    def _settled(self, particles: Particles, evidence: Array) -> WeightedSample:
        """Every fourth state of the chains, until the islands agree."""
        states: list[Particles] = []
        for move in range(MOST_FINAL_MOVES):
            if move % 40 == 0:
                proposals = self._crossed(particles.scores, np.ones(self.count))
            self._move(particles, proposals, 1.0)
            if move % 4 == 3:
                states.append(particles.select(np.arange(self.count)))
            if move % 20 == 19:
                tracked = np.array([np.hstack([state.features, state.scores]) for state in states])
                islands = tracked.reshape(len(states), ISLANDS, -1, tracked.shape[-1]).mean(axis=(0, 2))
                varying = np.ptp(tracked, axis=(0, 1)) > 0
                shares = islands.var(axis=0, ddof=1)[varying] / tracked.var(axis=(0, 1))[varying] / ISLANDS
                # The largest of many estimates is too large by chance, by about this factor.
                chance = special.chdtri(ISLANDS - 1, 1 / (1 + len(shares))) / (ISLANDS - 1)
                if (size := 1 / max(shares.max() / chance, shares.mean())) >= WANTED:
                    break
        scores, features = (np.vstack([getattr(state, name) for state in states]) for name in ("scores", "features"))
        total = float(special.logsumexp(evidence) - np.log(ISLANDS))
        converged = self._explains(particles.misfit) and bool(evidence.std() < 3)
        return WeightedSample(scores, features, np.full(len(scores), 1 / len(scores)), total, size, converged)

    def _explains(self, misfit: Array) -> bool:
        return bool(misfit.min() <= self.weighing.noise.largest_misfit(1e-7))


def _next_power(misfit: Array, power: float, size: float) -> float:
    """The largest power of the likelihood, up to 1, at which these points are still worth `size`."""
    misfit = np.minimum(misfit - misfit.min(), 1e250)
    low, high = -60.0, np.log(1 - power)
    if effective(normalised((power - 1) * misfit)) >= size:
        return 1.0
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if effective(normalised(-np.exp(middle) * misfit)) >= size else (low, middle)
    return float(power + np.exp(low))
