"""Thousands of runs for many inputs: least squares on the simulator, and then rounds that train a network."""

from dataclasses import replace

import numpy as np

from bochner.adaptive.inference.answer import Answer, features_of
from bochner.adaptive.inference.refining import WATCHED
from bochner.adaptive.inference.stored import Memory
from bochner.adaptive.inference.trials import Trials
from bochner.analysis.weights import effective, normalised
from bochner.arrays import Array
from bochner.errors import InputError
from bochner.inverse.reliability import LARGEST_SHIFT, Effect
from bochner.inverse.samplers.modes import descend
from bochner.inverse.samplers.rounds import CHAINS, Rounds
from bochner.inverse.samplers.tempering import from_base
from bochner.inverse.solution import Solution

# Of the differences, in normal scores. It is large, since a simulator's own error may be.
STEP = 0.01
# Least squares takes at most this many steps, and this share of the budget.
MOST_STEPS, DESCENDING_SHARE = 14, 0.2
CHECKS = 2 * CHAINS
# The check confirms a posterior if it moves no mean by more than this many deviations.
CONFIRMED = 0.1
# Inputs that the data hardly bound have long tails, whose means take many draws. They cost little beside the runs.
WANTED, MOST_MOVES = 40_000, 1_400


def on_network(trials: Trials, memory: Memory, rng: np.random.Generator, seed: int) -> Answer:
    if memory.get("rounds from") is None:
        _begin(trials, memory, rng)
    features, expand = features_of(trials, WATCHED)
    target = replace(trials.target, forward=replace(trials.target.forward, expand=expand))

    def stored(rows: Array | slice) -> tuple[Array, Array]:
        scores = np.hstack([trials.scores[rows], trials.noise_scores[rows]])
        scores[:, trials.dimension :] += rng.normal(0, 0.05, trials.noise_scores[rows].shape)
        return scores, np.hstack([trials.readings[rows], features(trials.wanted[rows])])

    first, checks = memory.get("rounds from"), min(CHECKS, (trials.budget - memory.get("rounds from")) // 5)
    # The last runs are the check if none is left for it.
    is_over = memory.get("finished at") == len(trials) or trials.budget - len(trials) < checks
    if trials.succeeded[first : len(trials) - checks * is_over].sum() < 2 * trials.dimension:
        raise InputError("Most runs near the best fit fail, so its neighbourhood cannot be learned. Narrow the prior.")
    known = stored(slice(first, len(trials) - checks * is_over))
    rounds = Rounds(target, lambda scores: stored(trials.run(scores))[1], rng, *known)
    is_accurate = rounds.learn(0 if is_over else trials.budget - len(trials) - checks)
    chains = rounds.sampler(rounds.chains.target, MOST_MOVES)
    sample = replace(from_base(chains, WANTED), is_sharp=True)
    if is_over:
        points, values = stored(slice(-checks, None))
    else:
        points = sample.scores[sample.picks(checks, seed)]
        values = stored(trials.run(points[:, : trials.dimension]))[1]

    # The true posterior is the network's, reweighted. How far that moves each mean measures the network's error.
    changes, (_, _, drawn) = rounds.misfit_errors(points, values), chains.target.at(points)
    weights, forward = normalised(-changes), chains.target.forward
    moved = np.abs((weights - 1 / checks) @ points) / points.std(axis=0)
    error = float(moved.max()) if effective(weights) > 0.1 * checks else max(float(moved.max()), 1.0)
    own: Array | float = 0.0
    if trials.wanted.shape[1]:
        missed = forward.quantities(drawn)[:, : len(forward.names)] - trials.wanted[-checks:]
        own = np.sqrt(np.nanmean(missed**2, axis=0))
    std = np.sqrt(sample.variance(forward.vectors))
    correction = float(np.log(np.mean(np.exp(-np.clip(changes, -50, 50)))))
    sample = replace(sample, log_evidence=sample.log_evidence + correction)
    effect = Effect(error * std, forward.padded(own), std, float(effective(weights) ** -0.5))
    solution = Solution(chains.target, sample, seed, lambda: replace(chains, base=None))
    is_checked = (is_accurate or memory.get("finished at") == len(trials)) and error < CONFIRMED
    remark = "With this many inputs and runs it follows one mode, and has not looked for others."
    return Answer(solution, effect, error, is_checked, LARGEST_SHIFT, "The error allows for them.", remarks=(remark,))


def _begin(trials: Trials, memory: Memory, rng: np.random.Generator) -> None:
    """Find the best fit, and run draws of Laplace's approximation there."""

    def solve(scores: Array) -> Array:
        rows = trials.run(scores)
        return np.hstack([trials.readings[rows], trials.wanted[rows]])

    trials.run(np.zeros((1, trials.dimension)))
    best, steps = (
        int(np.argmin(trials.costs)),
        DESCENDING_SHARE * (trials.budget - len(trials)) / (trials.dimension + 5),
    )
    start = np.r_[trials.scores[best], trials.noise_scores[best]]
    mode = descend(trials.target.on(solve), start, step=STEP, most_steps=min(int(steps), MOST_STEPS)).component
    memory.set(**{"rounds from": len(trials)})
    trials.run((mode.mean + mode.shaped(rng.standard_normal((CHAINS, len(start)))))[:, : trials.dimension])
