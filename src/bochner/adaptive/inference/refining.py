"""Runs that make the local models right where the posterior is, and the true runs that check the answer."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from bochner import progress
from bochner.adaptive.inference.basins import Basin, chains, emulated, owners
from bochner.adaptive.inference.emulator import Settings, Warps
from bochner.adaptive.inference.search import Search
from bochner.adaptive.inference.trials import Trials
from bochner.analysis.weights import normalised, resampled
from bochner.arrays import Array, squares
from bochner.inverse.samplers.tempering import from_base

# The error to reach in every mean and deviation, in posterior deviations.
TOLERANCE = 0.04
# Draws on which the models' error is judged, and the plausible simulators that judge it.
POOL, PATHS = 500, 48
# Draws of the posterior that are run to check it.
CHECKS = 3
# Of a QoI with more entries than this, so many are watched.
WATCHED = 64


class Review:
    """The posterior on the present models, and how far their error may move it.

    Simulators are drawn from the Gaussian processes, and each reweights the same draws. Those come from a posterior
    that is a little too wide, so that they include tails which the models may have cut off wrongly.
    """

    def __init__(self, trials: Trials, basins: list[Basin], rng: np.random.Generator) -> None:
        d, target = trials.dimension, emulated(trials.target, basins, shallowest=-1)
        power = 1 / (1 + np.sqrt(1.5 / d))  # it leaves about two thirds of the draws' worth in any dimension
        walks = chains(replace(target, power=power), trials, basins, 512, rng)
        sample = from_base(replace(walks, most_moves=10, most_final_moves=40), 200)
        scores = sample.scores[sample.picks(POOL, len(trials))]
        misfit, readings, features = target.at(scores)
        self.scores, self.owners, self.rng = scores[:, :d], owners(basins, scores[:, :d]), rng

        self.covariance, changes = np.zeros((POOL, POOL)), np.zeros((PATHS, *readings.shape))
        self.depths, doubts, own_errors = np.zeros(POOL), np.zeros(POOL), np.zeros(features.shape)
        for k in np.unique(self.owners):
            basin, rows = basins[k], np.flatnonzero(self.owners == k)
            x = basin.model.placed(self.scores[rows])
            self.covariance[np.ix_(rows, rows)] = covariance = basin.model.covariance(x)
            sensed, wanted = np.hsplit(basin.model.errors, [readings.shape[1]])
            sensed, root = np.asarray(np.linalg.qr(sensed, mode="r")), _root(covariance)
            changes[:, rows] = root @ (rng.standard_normal((PATHS, root.shape[1], len(sensed))) @ sensed)
            variances, self.depths[rows] = np.maximum(covariance.diagonal(), 0), basin.depth(x)
            doubts[rows] = variances * np.sum((sensed @ basin.whiten) ** 2) / len(target.datum)
            own_errors[rows, : wanted.shape[1]] = np.outer(variances, squares(wanted.T))

        misfit, unknowns = np.minimum(misfit, 1e300), target.forward.noise_in(features)
        logs = np.array([power * misfit - target.misfit(readings + change, unknowns) for change in changes])
        self.weights = normalised(np.where(self.depths > 0, (power - 1) * misfit, -np.inf))
        self.trusted = self.weights / (1 + doubts)
        centred = np.nan_to_num(features - self.weights @ np.nan_to_num(features))
        std = np.sqrt(self.weights @ centred**2)
        # A quantity that hardly varies, such as a category that the data settle, has no deviation to measure in.
        self.std = np.where(std > 1e-9 * np.abs(np.nan_to_num(features)).max(axis=0), std, np.inf)
        standard = np.clip(centred / self.std, -10, 10)

        others = normalised(np.where(self.depths > 0, logs, -np.inf))
        # A frontier may lie further in or out, or be tilted along any of the quantities.
        moves = np.vstack([np.full(POOL, 0.6), np.tanh(standard[:, :8].T)])
        cuts = normalised(np.where(self.depths > np.vstack([moves, -moves]), (power - 1) * misfit, -np.inf))
        self.frontier_error = _distance(standard, self.weights, cuts).max(initial=0)
        self.own_shares = np.sqrt(self.weights @ own_errors) / self.std
        self.shares = np.hypot(_distance(standard, self.weights, others), self.frontier_error)
        self.error = float(np.hypot(self.shares, self.own_shares).max())
        totals = np.log(np.exp(logs - (power - 1) * misfit.min()).mean(axis=1) + 1e-300) if self.error < 1 else [0, 20]
        self.evidence_error = float(np.std(totals))
        self.impacts = np.mean((others - self.weights) ** 2, axis=0) * (1 + squares(standard) / standard.shape[1])
        self.impacts += self.weights * (own_errors / self.std**2).max(axis=1) / POOL

    def draws(self, count: int) -> Array:
        return self.scores[self.rng.choice(POOL, count, p=self.weights)]

    def helpful(self, count: int) -> Array:
        """The draws whose runs take away most of the error, each given those before it."""
        if self.frontier_error > 0.7 * self.error:
            undecided = np.unique(self.scores[np.abs(self.depths) < 0.8], axis=0)
            return self.rng.permutation(undecided)[:count]
        covariance, chosen = self.covariance.copy(), list[int]()
        floor = 1e-9 * covariance.diagonal().max() + 1e-300
        shares = self.impacts / np.maximum(covariance.diagonal(), floor)
        for _ in range(count):
            variances = np.maximum(covariance.diagonal(), 0) + floor
            chosen.append(k := int(np.argmax(shares @ covariance**2 / variances)))
            covariance -= np.outer(covariance[k], covariance[k]) / variances[k]
        return np.unique(self.scores[chosen], axis=0)

    def cloud(self, k: int, basin: Basin) -> Array:
        """The draws in a basin, less those where its model is unsure. One with too few keeps its old ones."""
        own = np.where(self.owners == k, self.trusted, 0)
        is_enough = own.any() and own.sum() ** 2 > 3 * self.scores.shape[1] * (own @ own)
        cloud = self.scores[resampled(own, POOL, self.rng)] if is_enough else basin.cloud
        return cloud if len(np.unique(cloud, axis=0)) > 2 * cloud.shape[1] else basin.cloud


def _distance(standard: Array, weights: Array, others: Array) -> Array:
    """For each column: how far other weights move its mean or its deviation, in root mean square."""
    both = np.vstack([weights, others])
    means = both @ standard
    widths = np.sqrt(np.maximum(both @ standard**2 - means**2, 0))
    return np.sqrt(np.max([np.mean((own[1:] - own[0]) ** 2, axis=0) for own in (means, widths)], axis=0))


def _root(covariance: Array) -> Array:
    """R with RRᵀ near the covariance, by Cholesky's method with pivots."""
    factor, pivots, rank, _ = dpstrf(covariance, tol=1e-4 * max(np.median(covariance.diagonal()), 1e-300), lower=1)
    return np.tril(factor)[np.argsort(pivots), :rank]


@dataclass(frozen=True)
class Refined:
    basins: list[Basin]
    review: Review
    is_checked: bool  # whether true runs have confirmed that it is within the tolerance


def refine(trials: Trials, warps: Warps, modes: list[Search], rng: np.random.Generator) -> Refined:
    """Until the error is within the tolerance both before and after some true runs, or the budget is spent."""
    places: list[tuple[Array, Settings]] = [(mode.draws(POOL), mode.settings) for mode in modes]
    watched = np.unique(np.linspace(0, trials.wanted.shape[1] - 1, min(WATCHED, trials.wanted.shape[1])).astype(int))
    checked, predicted = np.zeros(0, int), np.zeros(0)
    while True:
        basins = [Basin.of(trials, warps, *place, trials.wanted[:, watched]) for place in places]
        review = Review(trials, basins, rng)
        progress.note(f"{len(trials)} points, and the means may be {review.error:.2g} deviations off")
        is_checked = len(checked) > 0 and review.error < 1.5 * TOLERANCE and _agree(trials, checked, predicted)
        if is_checked or len(trials) >= trials.budget:
            return Refined(basins, review, is_checked)
        if review.error < TOLERANCE:
            checked = trials.run(review.draws(max(CHECKS, trials.batch)))
            predicted = emulated(trials.target, basins, -np.inf).forward.evaluate(trials.scores[checked])
        else:
            near = sum(basin.model.region.near for basin in basins)
            trials.run(review.helpful(max(trials.batch, trials.dimension // 3, near // 10)))
            checked = checked[:0]
        places = [(review.cloud(k, basin), basin.model.settings) for k, basin in enumerate(basins)]


def _agree(trials: Trials, rows: Array, predicted: Array) -> bool:
    """Whether the true log-likelihoods are those predicted. An error of e in them moves a mean by e deviations at most,
    and usually by far less, since it changes sign within the posterior."""
    if not (sound := trials.succeeded[rows]).any():
        return False
    unknowns, count = np.array([trials.unknowns(row) for row in rows[sound]]), trials.readings.shape[1]
    true, expected = (trials.target.misfit(own[sound, :count], unknowns) for own in (trials.readings[rows], predicted))
    return bool(np.sqrt(np.mean((true - expected) ** 2)) < 0.1 * np.sqrt(trials.dimension) + 0.15)
