"""The growing polynomial: sparse Bayesian learning on a set of terms that spreads from those that matter.

Each term has a prior variance, shared by all coordinates and fitted by the evidence. A round proposes neighbours of
the weightiest terms, admits those that explain the residual, refits the variances and drops the terms whose
variance has collapsed. There may be more terms than runs.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import Array, squares
from bochner.errors import counted
from bochner.maps.polynomials import Polynomials
from bochner.methods.base import Fitted, Runs, nested_validation
from bochner.methods.polynomial.trend import Trend
from bochner.methods.ridge import penalised, ridge
from bochner.spaces.indices import Term, raised

# The residual variance at which targets of size 1 are reproduced to round-off.
EXACT = 1e-31
MOST_ROUNDS = 40
# Rounds in a row that may fail to lower the leave-one-out error by 2%.
PATIENCE = 2
# Evidence updates of the variances in each round.
UPDATES = 3
# Candidates screened in a round, as a multiple of the terms that it may admit.
SCREENED = 6
# A term is dropped once the runs determine less than this share of it.
COLLAPSED = 0.02
HIGHEST_DEGREE = 60
TERMS_PER_RUN = 3
# With nearly as many terms as runs the evidence drives the noise to 0, so it is held at this share of the error.
INTERPOLATING = 0.1
# How far in each update a variance moves to the trend, if the runs determine its term fully. Otherwise further.
SMOOTHING = 0.15
# The choice of terms settles by this many rows to a term.
ROWS_PER_TERM = 4


@dataclass(frozen=True)
class Prior:
    terms: list[Term]
    variances: Array
    noise: float
    error: float = np.inf  # the mean norm of the leave-one-out residuals, on the rows that it was tuned on


def fit_polynomial(runs: Runs) -> Fitted:
    return nested_validation(runs, ROWS_PER_TERM * runs.effort.terms, _grow, partial(_solve, runs))


def fit_linear(runs: Runs) -> Fitted:
    """The first round alone: a cheap first look at which inputs matter."""
    most = ROWS_PER_TERM * max(250, runs.points.shape[1])
    rows = runs.for_tuning(most)
    design = np.column_stack([np.ones(len(rows)), rows.points])
    # The evidence finds an exactly linear response slowly, or not at all, when there are few runs to spare.
    if len(rows) > design.shape[1] + 2 and np.sum(np.linalg.lstsq(design, rows.targets)[1] / len(rows)) < 1e-26:
        exact = _solve(runs, replace(_first_prior(runs), noise=EXACT))
        if exact.held_out.error < 1e-11:
            return replace(exact, label="linear")
    return replace(
        nested_validation(runs, most, lambda rows, _: _linear(rows)[0], partial(_solve, runs)), label="linear"
    )


def _solve(runs: Runs, prior: Prior) -> Fitted:
    basis = Polynomials.of(prior.terms, runs.laws)
    fitted, held_out = ridge(basis, prior.noise / prior.variances, runs)
    label = f"polynomial ({counted(len(basis), 'term')}, degree {basis.degrees.sum(axis=1).max()})"
    return Fitted(fitted, held_out, label, np.sqrt(prior.variances @ basis.involves()))


def _first_prior(runs: Runs) -> Prior:
    dimension = runs.points.shape[1]
    terms: list[Term] = [(), *(((j, 1),) for j in range(dimension))]
    return Prior(terms, np.r_[1.0, np.full(dimension, 1 / dimension)], 0.1)


def _linear(runs: Runs) -> tuple[Prior, Array, Array]:
    return _refit(_first_prior(runs), runs, 4 * UPDATES)


def _grow(runs: Runs, earlier: list[Prior]) -> Prior:
    best = prior = min(earlier, key=lambda trial: trial.error) if earlier else _linear(runs)[0]
    best, stalled = replace(best, error=np.inf), 0
    most = max(min(runs.effort.terms, TERMS_PER_RUN * len(runs)), len(prior.terms) + 100)
    for _ in range(MOST_ROUNDS):
        prior, whitened, residual = _refit(prior, runs, UPDATES)
        progress.note(f"polynomial: {len(prior.terms)} terms")
        stalled = 0 if prior.error < 0.98 * best.error else stalled + 1
        if prior.error < best.error:
            best = prior
        room = min(most - len(prior.terms), max(20, len(prior.terms) // 2))
        if stalled > PATIENCE or room < 5 or prior.noise <= 100 * EXACT:
            break
        prior = _admit(prior, runs, whitened, residual, room)
    return best


def _refit(prior: Prior, runs: Runs, updates: int) -> tuple[Prior, Array, Array]:
    """MacKay's fixed-point updates. Also gives ΦL⁻ᵀ, whose Gram matrix is the hat matrix, and the residual."""
    design, trend = Polynomials.of(prior.terms, runs.laws)(runs.points), Trend.of(prior.terms)
    normal = design.T @ design
    kept, variances, noise = np.arange(len(prior.terms)), prior.variances, prior.noise
    for update in range(updates + 1):
        progress.checkpoint()
        penalties = noise / variances
        weights, factor, residual = penalised(design, normal, penalties, runs.targets)
        if update == updates:
            break
        determined = np.clip(1 - penalties * squares(factor.T), 1e-12, 1)
        noise = max(squares(residual).sum() / max(len(runs) - determined.sum(), 0.05 * len(runs)), EXACT)
        if len(kept) > 0.8 * len(runs) and np.isfinite(prior.error):
            noise = max(noise, (INTERPOLATING * prior.error) ** 2)
        variances = np.maximum(squares(weights) / determined, 1e-3 * EXACT)
        if trend.curved:
            expected, own = trend.expected(kept, variances, determined, _unseen(noise, runs))[kept], np.log(variances)
            variances = np.exp(expected + (1 - SMOOTHING) * determined * (own - expected))
        alive = (determined > COLLAPSED) | (kept == 0)
        if not alive.all():
            kept, variances, design = kept[alive], variances[alive], design[:, alive]
            normal = normal[np.ix_(alive, alive)]
    whitened = design @ factor.T
    error = np.mean(np.sqrt(squares(residual)) / np.maximum(1 - squares(whitened), 1e-13))
    return Prior([prior.terms[k] for k in kept], variances, noise, error), whitened, residual


def _unseen(noise: float, runs: Runs) -> float:
    """The variance of a term too small for the runs to show."""
    return 0.1 * noise / len(runs)


def _admit(prior: Prior, runs: Runs, whitened: Array, residual: Array, room: int) -> Prior:
    """Add the candidates that promise most, by what their parents weigh and by what the residual shows."""
    candidates, expected = _neighbours(prior, runs, max(SCREENED * room, 300))
    if not candidates:
        return prior
    design = Polynomials.of(candidates, runs.laws)(runs.points)
    if (count := len(prior.terms)) > 3 * runs.points.shape[1]:
        known = np.arange(count), prior.variances, np.ones(count), _unseen(prior.noise, runs)
        expected = np.sqrt(expected * np.exp(Trend.of(prior.terms + candidates).expected(*known)[count:])) + 1e-300
    novelty = np.maximum(squares(design.T) - squares(design.T @ whitened), 1e-12 * len(runs))
    # The squared coefficient that each would get alone, and what noise alone would make of that.
    shown, chance = squares(design.T @ residual) / novelty**2, prior.noise / novelty
    # The residual spreads over about this many independent coordinates, which sets how far chance can go.
    energy = residual.T @ residual
    freedom = np.trace(energy) ** 2 / max((energy**2).sum(), 1e-300)
    ratio = np.maximum(shown / chance, 1)
    score = freedom * (ratio - 1 - np.log(ratio)) / 2 + np.log(expected)
    chosen = np.argsort(-score)[:room]
    variances = np.maximum(shown - chance, np.minimum(expected, chance))[chosen]
    return Prior(
        prior.terms + [candidates[k] for k in chosen], np.r_[prior.variances, variances], prior.noise, prior.error
    )


def _neighbours(prior: Prior, runs: Runs, count: int) -> tuple[list[Term], Array]:
    """Terms one or two degrees above a present one (two, to pass the gaps of odd and even functions)."""
    basis = Polynomials.of(prior.terms, runs.laws)
    variances = np.r_[prior.variances[1:].sum() + prior.noise, prior.variances[1:]]
    share = variances @ basis.involves() / variances[0]
    rate = 0.3 * np.sqrt(share) * np.sqrt(share.max()) + 0.01 / len(share) + 0.1 * prior.noise / variances[0]
    promise = variances[:, None, None] * np.stack([rate, 0.3 * rate**1.5], axis=-1)
    present = set(prior.terms)
    found: dict[Term, float] = {}
    # An input that matters only through its square has no parent term with any weight.
    for j in np.argsort(-rate)[: count // 4].tolist():
        found |= {((j, n),): prior.noise * 0.1**n for n in (1, 2) if ((j, n),) not in present and n < runs.levels[j]}
    order = np.argsort(-promise, axis=None)[: 8 * count]
    for k, j, step in zip(*(part.tolist() for part in np.unravel_index(order, promise.shape)), strict=True):
        term = raised(prior.terms[k], j, step + 1)
        allowed = dict(term)[j] <= min(HIGHEST_DEGREE, runs.levels[j] - 1) and not (len(term) > 1 and runs.additive)
        if allowed and term not in present:
            found[term] = found.get(term, 0.0) + promise[k, j, step]
            if len(found) >= count:
                break
    return list(found), np.array(list(found.values()))
