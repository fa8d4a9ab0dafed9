"""Runs that the others contradict.

A large held-out residual is not enough, since a run in a corner of the inputs has one too. So a model is fitted without
the candidates, and each residual is measured in a Gaussian process's deviation at its point, and in the covariance of
the other residuals: a spoiled run errs in directions in which the model is otherwise accurate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from bochner.arrays import Array, blocks, squares
from bochner.fitting.transforms.axes import principal_axes
from bochner.fitting.transforms.categories import contrasts
from bochner.maps.base import EVALUATED, in_blocks
from bochner.methods.base import TUNED_MODES, Runs
from bochner.methods.evidence import precision, tune
from bochner.methods.interface import Member, View
from bochner.methods.kernel.covariances import Features, Radial

# Scores are multiples of the one that nine runs in ten stay below, so up to a tenth of the runs can be named.
USUAL = 0.9
# No more work is done unless the fit's own residuals give some run this score.
UNUSUAL = 3.0
# Runs are set aside at first above the first score, and later above the second. Above the third they are suspects.
FIRST_ASIDE, ASIDE, CONTRADICTED = 1.5, 2.5, 3.5
# Residuals below this share of the variation lower the score, since those of an accurate model have heavy tails.
SUBSTANTIAL = 0.1
# The residuals' covariance is shrunk by this share of its largest eigenvalue.
SHRINKAGE = 0.01
FEWEST_JUDGED, MOST_ROWS, MOST_ROUNDS = 15, 600, 4
TUNING_ROWS, TUNING_STEPS = 200, 20


def suspects(runs: Runs, members: Sequence[Member]) -> Array:
    """Their positions among the runs."""
    if len(runs) < FEWEST_JUDGED:
        return np.zeros(0, int)
    residuals = _residuals(runs, members)
    sizes = np.sqrt(squares(residuals))
    relative = sizes / (np.quantile(sizes, USUAL) + 1e-300)
    scores = np.maximum(relative, _scores(residuals, relative > 1))
    if (scores * np.minimum(1, sizes / SUBSTANTIAL)).max() < UNUSUAL:
        return np.zeros(0, int)
    aside = _highest(scores, FIRST_ASIDE)
    # A gross outlier hides milder ones, which show once it has been set aside.
    for _ in range(MOST_ROUNDS):
        residuals, deviations = _gaussian_process(runs, aside)
        scores = _scores(residuals / deviations[:, None], aside)
        before, aside = aside, _highest(scores, ASIDE)
        if not (aside & ~before).any():
            break
    variation = np.sqrt(runs.targets[~aside].var(axis=0).sum()) + 1e-14
    scores *= np.minimum(1, squares(residuals) / (SUBSTANTIAL * variation) ** 2)
    # The fit itself may foresee an extreme run that this plainer model cannot.
    foreseen = sizes < SUBSTANTIAL * np.sqrt(squares(runs.targets - runs.targets[~aside].mean(axis=0)))
    return np.flatnonzero((scores > CONTRADICTED) & ~foreseen)


def _highest(scores: Array, limit: float) -> Array:
    return (scores > limit) & (scores > np.quantile(scores, USUAL))


def _residuals(runs: Runs, members: Sequence[Member]) -> Array:
    """Held out, under the best member that was tested on every run. Among many runs, in-sample ones serve as well."""
    if complete := [member for member in members if len(member.fitted.held_out) == len(runs)]:
        return min(complete, key=lambda member: member.error).fitted.held_out.residuals[:, :TUNED_MODES]
    cheapest = min((member.fitted.map for member in members), key=lambda fitted: fitted.cost)
    return (in_blocks(cheapest, runs.points, EVALUATED) - runs.targets)[:, :TUNED_MODES]


def _scores(residuals: Array, aside: Array) -> Array:
    """Mahalanobis distances, each under the covariance of the other runs that are not set aside."""
    norms = np.sqrt(squares(residuals))
    # Long residuals are cut to the usual length, so that a few cannot shape the covariance.
    clipped = (residuals * np.minimum(1, np.quantile(norms[~aside], USUAL) / (norms + 1e-300))[:, None])[~aside]
    energy, axes = np.linalg.eigh(clipped.T @ clipped)
    whiten = axes / np.sqrt(np.maximum(energy, 0) + SHRINKAGE * energy[-1] + 1e-100)
    distances = squares(residuals @ whiten)
    distances[~aside] /= np.maximum(1 - squares(clipped @ whiten), 1e-6)
    return np.sqrt(distances / (np.quantile(distances[~aside], USUAL) + 1e-100))


def _gaussian_process(runs: Runs, aside: Array) -> tuple[Array, Array]:
    """Each run's residual and predictive deviation, given neither itself nor the runs that are set aside."""
    view = contrasts(runs) or principal_axes(runs) or View(runs)
    targets = runs.targets[:, :TUNED_MODES] - runs.targets[~aside, :TUNED_MODES].mean(axis=0)
    runs = replace(view.runs, targets=targets)
    covariance = Radial(Features(runs.linear_warp), ("inverse multiquadric",))
    tuned = tune(covariance, runs.for_tuning(TUNING_ROWS, aside), TUNING_STEPS, []).hyperparameters
    rows = np.flatnonzero(~aside)
    rows = rows[np.unique(runs.position[rows], return_index=True)[1][:MOST_ROWS]]
    features = covariance.features.map(tuned)(runs.points)
    kernel, noise = covariance.kernel(tuned, features[rows]), float(np.exp(tuned["noise"]))
    inverse, factor = precision(kernel(features[rows]), noise)
    weights = linalg.cho_solve((factor, True), runs.targets[rows])
    residuals, variances = np.empty_like(runs.targets), np.empty(len(runs))
    for block in blocks(len(runs), 1, MOST_ROWS):
        between = kernel(features[block])
        prior = covariance.kernel(tuned, features[block])(features[block]).diagonal()
        explained = squares(linalg.solve_triangular(factor, between.T, lower=True).T)
        residuals[block] = between @ weights - runs.targets[block]
        variances[block] = np.maximum(prior - explained, 1e-14 * prior) + noise
    residuals[rows], variances[rows] = -weights / inverse.diagonal()[:, None], 1 / inverse.diagonal()
    return residuals, np.sqrt(variances)
