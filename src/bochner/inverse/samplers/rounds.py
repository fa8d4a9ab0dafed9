"""Sharp posteriors of many inputs without gradients: rounds of runs at draws, each of which trains a network further.

The draws come from Hamiltonian chains on the network. Their likelihood is tempered by the network's error on the last
round, so that the runs cover what it cannot yet rule out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bochner import progress
from bochner.analysis.mixture import Component, Mixture
from bochner.arrays import Array, squares
from bochner.inverse.problem.learned import Learned
from bochner.inverse.problem.target import Target
from bochner.inverse.samplers.hamiltonian import Hamiltonian, Pullback, pullback

CHAINS = 512
# Moves between two draws of a chain.
MOVES = 5
# A round adds this share to the runs.
GROWTH = 0.25
# The power of the likelihood is WIDEST / (1 + error² / TOLERATED), with the error's norm in deviations of the noise.
WIDEST, TOLERATED = 0.85, 80.0
# Steps of training for each run: in a round, and at the end.
STEPS_A_RUN, FINAL_STEPS_A_RUN = 0.07, 0.45
MOST_STEPS = 10_000
# The rounds end once the error of the log-likelihood spreads by less than this.
ACCURATE = 0.25
# A chain whose run the network missed by this many times the median has strayed, and starts again from another.
STRAYED = 3.0


@dataclass
class Rounds:
    """Values are the readings, and then any features to be learned with them. They are NaN where a run failed."""

    target: Target
    simulate: Callable[[Array], Array]  # from the prior's scores to values
    rng: np.random.Generator
    scores: Array  # of the runs so far, with those of the noise's unknowns. The last ones are rough draws
    values: Array

    def __post_init__(self) -> None:
        forward, sound = self.target.forward, np.flatnonzero(np.isfinite(self.values).all(axis=1))[-4 * CHAINS :]
        self._inputs, self._sensors = len(forward.prior.laws), forward.sensors.count
        self.network = Learned.untrained(self.scores[sound, : self._inputs], self.values[sound], self.rng)
        self.positions, self._power, self._is_trained = self.scores[np.resize(sound[::-1], CHAINS)], 0.5, False
        middle, present = np.median(self.values[sound], axis=0), self.target.present
        unknown = np.median(forward.noise_at(self.positions), axis=0)
        noise = self.target.noise.as_gaussian(self.target.datum, middle[: self._sensors][present], unknown)[1]
        # A feature, or a missing sensor, should be right to a share of its spread.
        self._units = self.values[sound].std(axis=0) / 3 + 1e-300
        self._units[np.flatnonzero(present)] = np.sqrt(noise.diagonal())
        self.chains = Hamiltonian(self.target, self.rng, CHAINS, pullback=self._pullback(), step=0.05)
        self.chains.factors = [self.gaussian().components[0].shaped(np.eye(forward.dimension))] * 2

    def gaussian(self) -> Mixture:
        """Of the chains' present positions."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self.positions.T)))
        return Mixture([Component(0.0, self.positions.mean(axis=0), axes, np.sqrt(np.maximum(variances, 1e-16)))])

    def learn(self, budget: int) -> bool:
        """Make up to `budget` further runs. Returns whether the network became accurate before they were spent."""
        is_accurate = False
        while budget > 0 and not is_accurate:
            self.train(STEPS_A_RUN if self._is_trained else 3 * STEPS_A_RUN)
            count = min(max(CHAINS, int(GROWTH * len(self.scores))), budget)
            points, errors, changes = self.tested(self.draws(count, self._power))
            progress.note(f"{len(self.scores):,} runs, and the readings are {np.nanmedian(errors):.2g} deviations off")
            sound = errors < STRAYED * np.nanmedian(errors)
            if count >= CHAINS and sound.any():
                strayed = np.flatnonzero(~sound[-CHAINS:])
                self.positions[strayed] = points[self.rng.choice(np.flatnonzero(sound), len(strayed))]
                self._power = WIDEST / (1 + np.nanmedian(errors) ** 2 / TOLERATED)
            budget, is_accurate = (
                budget - count,
                bool(np.quantile(np.abs(changes - np.median(changes)), 0.68) < ACCURATE),
            )
        self.train(FINAL_STEPS_A_RUN)
        return is_accurate

    def train(self, steps_a_run: float) -> None:
        """Later runs lie nearer to the posterior, and count more."""
        rows = np.flatnonzero(np.isfinite(self.values).all(axis=1))
        weights, steps = np.sqrt(rows / len(self.scores) + 0.1), min(200 + int(steps_a_run * len(rows)), MOST_STEPS)
        inputs = self.scores[rows, : self._inputs]
        self.network = self.network.trained(inputs, self.values[rows], self._units, weights, steps, self.rng)
        self.chains.target, self.chains.pullback = self.target.on(self.network), self._pullback()
        self._is_trained = True

    def draws(self, count: int, power: float) -> Array:
        particles, kept = self.chains.at(self.positions), []
        for _ in range(-(-count // CHAINS)):
            self.chains.tune_crosswise(particles.scores, np.ones(CHAINS), power)
            for _ in range(MOVES):
                self.chains.move(particles, power)
            kept.append(particles.scores.copy())
        self.positions = particles.scores
        return np.vstack(kept)[-count:]

    def tested(self, points: Array) -> tuple[Array, Array, Array]:
        """Run them. Returns them, the norm of the network's error at each, and the error of its misfit there."""
        values = self.simulate(points[:, : self._inputs])
        self.scores, self.values = np.vstack([self.scores, points]), np.vstack([self.values, values])
        errors = np.sqrt(squares((self.network(points[:, : self._inputs]) - values) / self._units))
        return points, errors, self.misfit_errors(points, values)

    def misfit_errors(self, points: Array, values: Array) -> Array:
        """The true misfit less the network's. It is huge where a run failed."""
        true = self.target.misfit(values[:, : self._sensors], self.target.forward.noise_at(points))
        return np.minimum(true, 1e100) - np.minimum(self.chains.target.at(points)[0], 1e100)

    def sampler(self, target: Target, most_moves: int) -> Hamiltonian:
        """For the network's posterior or the true one, from a Gaussian like the chains', by the network's force."""
        self.draws(2 * CHAINS, 1.0)
        return replace(
            self.chains, target=target, base=self.gaussian(), factors=[], most_moves=4, most_final_moves=most_moves
        )

    def _pullback(self) -> Pullback:
        return pullback(self.network.formula(self._sensors))
