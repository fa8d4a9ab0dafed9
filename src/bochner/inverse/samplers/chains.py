"""Markov chains, side by side, on a bridge from an easy distribution to the posterior.

At the power β the density is base^(1 − β) · posterior^β. The base is the prior, or a mixture of Gaussians. Each half of
the chains moves by what the other half shows, so that no chain's proposal depends on itself.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from bochner import progress
from bochner.analysis.mixture import Mixture
from bochner.arrays import Array, squares
from bochner.inverse.problem.target import Target
from bochner.inverse.samplers.moves import MOVES, Proposals
from bochner.spaces.inputs.continuous import Uniform
from bochner.spaces.inputs.joint import Inputs

# The chains move until their correlation with where they began has fallen to this.
DECORRELATED = 0.5


@dataclass
class Particles:
    scores: Array
    misfit: Array
    features: Array
    ratio: Array  # log(prior/base)

    @property
    def energy(self) -> Array:
        """log(base/posterior), but for a constant."""
        return self.misfit - self.ratio

    def potential(self, power: float) -> Array:
        """log(prior/bridge), but for a constant."""
        return power * np.minimum(self.misfit, 1e300) + (1 - power) * self.ratio

    def select(self, rows: Array) -> Particles:
        return Particles(*(values[rows] for values in vars(self).values()))


@dataclass
class Chains(ABC):
    target: Target
    rng: np.random.Generator
    count: int
    base: Mixture | None = None
    most_moves: int = 25  # in one stage
    most_final_moves: int = 320

    @abstractmethod
    def tune(self, halves: list[tuple[Array, Array]], power: float) -> None:
        """Shape the moves of each half of the chains by scores and their weights."""

    @abstractmethod
    def move(self, particles: Particles, power: float) -> None:
        """One Metropolis step for each particle, in place."""

    def at(self, scores: Array) -> Particles:
        misfit, _, features = self.target.at(scores)
        ratio = np.zeros(len(scores)) if self.base is None else self.base.log_ratio(scores)
        return Particles(scores, misfit, np.nan_to_num(features), ratio)

    def tune_crosswise(self, scores: Array, weights: Array, power: float) -> None:
        self.tune(list(zip(np.split(scores.copy(), 2), np.split(weights, 2), strict=True))[::-1], power)

    def decorrelate(self, particles: Particles, power: float, fewest: int = 1) -> None:
        def standard() -> Array:
            tracked = np.column_stack([particles.scores, np.minimum(particles.misfit, 1e100)])
            return (tracked - tracked.mean(axis=0)) / (tracked.std(axis=0) + 1e-300)

        start = standard()
        for move in range(self.most_moves):
            progress.checkpoint()
            self.move(particles, power)
            if move + 1 >= fewest and np.mean(start * standard(), axis=0).max() < DECORRELATED:
                break

    def accept(self, particles: Particles, scores: Array, odds: Array, power: float) -> Array:
        """Metropolis' test. `odds` are the logarithms of the acceptance ratios under the prior alone."""
        trial = self.at(scores)
        gain = odds + particles.potential(power) - trial.potential(power)
        taken = (gain > -self.rng.exponential(size=len(gain))) & np.isfinite(trial.misfit)
        for name, values in vars(trial).items():
            getattr(particles, name)[taken] = values[taken]
        return taken


@dataclass
class Walks(Chains):
    """Moves that need no gradient."""

    proposals: list[Proposals] = field(default_factory=list)
    # For each kind of move: its size as adapted, and how far it took the particles when it was last made.
    steps: Array = field(default_factory=lambda: np.full(len(MOVES), 0.5))
    jumps: Array = field(default_factory=lambda: np.full(len(MOVES), np.inf))
    moves: int = 0

    def tune(self, halves: list[tuple[Array, Array]], power: float) -> None:
        forward = self.target.forward
        uniform = np.pad(are_uniform(forward.prior), (0, len(forward.unknown_names)))
        self.proposals = [Proposals(others, weights, uniform) for others, weights in halves]

    def move(self, particles: Particles, power: float) -> None:
        """Of the kind that goes furthest, and every fourth time of each kind in turn. Sizes are spread, since no one
        size suits every part of a ridge."""
        kinds, rng, self.moves = len(MOVES) - (not self.proposals[0].uniform.any()), self.rng, self.moves + 1
        kind = int(np.argmax(self.jumps[:kinds])) if self.moves % 4 else self.moves // 4 % kinds
        halves = np.split(before := particles.scores.copy(), 2)
        sizes = np.minimum(self.steps[kind] * np.exp(0.6 * rng.standard_normal((2, len(halves[0])))), 1)
        moved, odds = zip(
            *(MOVES[kind](*half, rng) for half in zip(self.proposals, halves, sizes, strict=True)), strict=True
        )
        taken = self.accept(particles, np.vstack(moved), np.concatenate(odds), power)
        self.jumps[kind] = squares((particles.scores - before) / (before.std(axis=0) + 1e-300)).sum()
        self.steps[kind] = min(self.steps[kind] * np.exp(3 * (taken.mean() - 0.3)), 2.0)


def are_uniform(prior: Inputs) -> Array:
    """For each score, whether its input is independent and uniform."""
    return np.array([isinstance(law, Uniform) and prior.correlation is None for law in prior.laws])
