"""One posterior that the prior's points miss: tempered sequential Monte Carlo, in normal scores.

It starts from the prior's points, at the largest power of the likelihood that they resolve, or from Gaussians at the
posterior's modes. The particles live on islands that never exchange them, so the islands' spread is an honest error.
Wherever a proposal is close to the posterior, importance sampling from it finishes the job.
"""

import numpy as np
from scipy import special

from bochner import progress
from bochner.analysis.mixture import Mixture
from bochner.analysis.weights import effective, normalised, resampled
from bochner.arrays import Array
from bochner.inverse.samplers.chains import Chains, Particles
from bochner.inverse.samplers.quadrature import Weighing
from bochner.inverse.samplers.weighted import WeightedSample

ISLANDS = 16
# Independent draws that a posterior should be worth: its mean is then right to 1/45 of its deviation.
WANTED = 2_000
# Each stage keeps this share of the particles' effective number.
KEPT = 0.5
MOST_STAGES = 300
# Importance sampling goes on only if a draw is worth at least this share of an exact one.
EFFICIENT = 0.05
MOST_ROUNDS = 20
# States of each chain that may be kept.
FEWEST_STATES = 80
# Islands whose log evidences spread by more than this have not found the same posterior.
AGREEING = 3.0


def from_prior(chains: Chains, weighing: Weighing) -> WeightedSample:
    misfit, count, rng = weighing.misfit(chains.target.datum), chains.count, chains.rng
    near = np.argpartition(misfit, min(len(misfit), 32 * count) - 1)[: 32 * count]
    power = _next_power(misfit[near], 0.0, min(KEPT * count, KEPT * len(near)))
    # Light points are thinned at random and the survivors made heavier, which leaves every sum unbiased.
    floor = special.logsumexp(-power * misfit) - np.log(4 * count)
    near = rng.permutation(np.flatnonzero(-power * misfit > floor - rng.exponential(size=len(misfit))))
    near = np.resize(near, (ISLANDS, max(1, len(near) // ISLANDS)))
    logs = np.maximum(-power * misfit[near], floor)
    evidence = special.logsumexp(logs, axis=1) - np.log(len(misfit) / ISLANDS / weighing.quadrature.success)
    chosen = weighing.quadrature.select(weighing.order[near.ravel()])
    particles = Particles(chosen.scores.astype(float), misfit[near.ravel()], chosen.features, np.zeros(near.size))
    if effective(normalised(-particles.misfit)) > 10:
        found = importance(chains, Mixture.of(particles.scores, normalised(logs.ravel())))
        if found is not None:
            return found
    return _annealed(chains, particles, logs, power, evidence)


def from_base(chains: Chains, wanted: float = WANTED) -> WeightedSample:
    """From the chains' mixture. It always makes one stage of moves, which find tails that the mixture lacks."""
    assert chains.base is not None
    particles = chains.at(chains.base.draws(chains.count, chains.rng))
    power = _next_power(particles.energy, 0.0, KEPT * np.isfinite(particles.misfit).sum())
    logs = -power * np.minimum(particles.energy, 1e300).reshape(ISLANDS, -1)
    return _annealed(chains, particles, logs, power, special.logsumexp(logs, axis=1) - np.log(logs.shape[1]), wanted)


def _annealed(
    chains: Chains, particles: Particles, logs: Array, power: float, evidence: Array, wanted: float = WANTED
) -> WeightedSample:
    """`logs` (islands, particles) are the weights that make the particles a sample at `power`."""
    count = chains.count
    for _ in range(MOST_STAGES):
        progress.note(f"tempering, at the power {power:.2g}")
        weights = normalised(logs)
        chains.tune_crosswise(particles.scores, weights.ravel(), power)
        picks = [k * len(w) + resampled(w, count // ISLANDS, chains.rng) for k, w in enumerate(weights)]
        particles = particles.select(np.concatenate(picks))
        chains.decorrelate(particles, power, fewest=2)
        if power == 1:
            found = importance(chains, Mixture.of(particles.scores, np.ones(count)), wanted)
            return found or settled(chains, particles, evidence, wanted)
        following = _next_power(particles.energy, power, KEPT * count)
        logs, power = -(following - power) * np.minimum(particles.energy, 1e300).reshape(ISLANDS, -1), following
        evidence = evidence + special.logsumexp(logs, axis=1) - np.log(logs.shape[1])
    return WeightedSample(particles.scores, particles.features, np.full(count, 1 / count), np.nan, np.nan, 1.0, False)


def importance(chains: Chains, proposal: Mixture, wanted: float = WANTED) -> WeightedSample | None:
    """Rounds of independent draws. The proposal is refitted as they add up."""
    rounds, proposal = list[tuple[Particles, Array]](), proposal.with_tails()
    for number in range(MOST_ROUNDS * max(1, int(wanted / chains.count / 4))):
        drawn = chains.at(proposal.draws(chains.count, chains.rng))
        rounds.append((drawn, proposal.log_ratio(drawn.scores) - drawn.misfit))
        logs, scores = np.concatenate([logs for _, logs in rounds]), np.vstack([part.scores for part, _ in rounds])
        if not np.isfinite(logs).any():
            return None
        if (size := effective(weights := normalised(logs))) >= wanted:
            evidence = special.logsumexp(logs) - np.log(len(logs)) + chains.target.noise.log_peak
            return WeightedSample(
                scores, np.vstack([r.features for r, _ in rounds]), weights, evidence, size**-0.5, size
            )
        if size < EFFICIENT * len(weights) / (3 if number < 2 else 1):
            return None
        if number in (0, 2, 6) and size > 12 * scores.shape[1]:
            proposal = Mixture.of(scores, weights).with_tails()
    return None


def settled(chains: Chains, particles: Particles, evidence: Array, wanted: float = WANTED) -> WeightedSample:
    """States of the chains at the posterior, until the islands agree."""
    states: list[Particles] = []
    interval = -(-chains.most_final_moves // max(FEWEST_STATES, int(3 * wanted / chains.count)))
    for move in range(1, chains.most_final_moves + 1):
        if move % (10 * interval) == 1:
            chains.tune_crosswise(particles.scores, np.ones(chains.count), 1.0)
        progress.checkpoint()
        chains.move(particles, 1.0)
        if move % interval == 0:
            states.append(particles.select(np.arange(chains.count)))
            if len(states) % (5 * (1 + len(states) // 80)) == 0 and _worth(states) >= wanted:
                break
    scores, features = (np.vstack([getattr(state, name) for state in states]) for name in ("scores", "features"))
    total = float(special.logsumexp(evidence) - np.log(ISLANDS)) + chains.target.noise.log_peak
    # The mean of so few log-normal numbers is usually too low, by more than their spread shows.
    error = float(np.hypot(normalised(evidence).std(ddof=1) * np.sqrt(ISLANDS), evidence.var() / ISLANDS))
    equal, islands = (
        np.full(len(scores), 1 / len(scores)),
        np.arange(len(scores)) % chains.count * ISLANDS // chains.count,
    )
    converged = bool(evidence.std() < AGREEING)
    return WeightedSample(scores, features, equal, total, error, _worth(states), converged, islands=islands)


def _worth(states: list[Particles]) -> float:
    """In independent draws, by how far the islands' means spread."""
    tracked = np.array([np.hstack([state.features, state.scores]) for state in states])
    islands = tracked.reshape(len(states), ISLANDS, -1, tracked.shape[-1]).mean(axis=(0, 2))
    if not (varying := np.ptp(tracked, axis=(0, 1)) > 0).any():
        return 1.0
    shares = islands.var(axis=0, ddof=1)[varying] / tracked.var(axis=(0, 1))[varying] / ISLANDS
    # The largest of many estimates is too large by chance, by about this factor.
    chance = special.chdtri(ISLANDS - 1, 1 / (1 + len(shares))) / (ISLANDS - 1)
    return float(1 / max(shares.max() / chance, shares.mean()))


def moved_draws(chains: Chains, sample: WeightedSample, count: int) -> Array:
    """Scores of `count` draws from the sample, moved so that none is repeated."""
    chains.count = min(chains.count, max(2 * -(-count // 2), 256))
    chains.tune([(sample.scores.astype(float), sample.weights)] * 2, 1.0)
    parts = []
    for _ in range(-(-count // chains.count)):
        picks = chains.rng.permutation(resampled(sample.weights, chains.count, chains.rng))
        chains.decorrelate(particles := chains.at(sample.scores[picks].astype(float)), 1.0, fewest=8)
        parts.append(particles.scores)
    return np.vstack(parts)[:count]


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
