"""Whether a posterior can be trusted: how far the surrogate's error, where the posterior lies, may have moved it."""

from dataclasses import dataclass

import numpy as np

from bochner.arrays import Array
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.samplers.solving import FEWEST
from bochner.inverse.solution import Solution
from bochner.methods.ridge import inverse_factor

# A result is reliable if its means are expected to lie within this many deviations of the exact posterior's.
LARGEST_SHIFT = 0.25
# The same for the combination of inputs that the data fix best. It tells of what a linear view of the means misses.
LARGEST_HIDDEN_SHIFT = 2.0
# Of more quantities than this, as in a field, the worst tenth is not judged. Their `std` and `error` show it.
FEW_QUANTITIES = 200
# An error of this level, 8 times the usual one, rests on few runs and on extrapolation. It is held to half as much.
UNUSUAL = 3
# Draws at which the surrogate's error is looked up.
PROBES = 32


@dataclass(frozen=True)
class Effect:
    """Of a surrogate's error on one posterior. Arrays have an entry for each quantity and each unknown of the noise."""

    shift: Array  # of the mean, in root mean square, through the error at the sensors
    own: Array  # the error in the quantity itself
    exact: Array  # the deviation that an exact model would leave
    evidence: float = 0.0  # the error of the log evidence
    hidden: float = 0.0
    level: int = 0  # the error here is about 2**level times the usual one

    @staticmethod
    def none(count: int) -> Effect:
        return Effect(np.zeros(count), np.zeros(count), np.ones(count))

    @property
    def shares(self) -> Array:
        """The whole error of each mean, in exact deviations. A quantity that hardly varies is not held to that."""
        floor = 1e-2 * np.mean(self.exact) * (len(self.exact) > FEW_QUANTITIES)
        return np.hypot(self.shift, self.own) / np.where(self.exact > 0, np.maximum(self.exact, floor), np.inf)

    @property
    def size(self) -> float:
        worst = np.quantile(self.shares, 1.0 if len(self.exact) <= FEW_QUANTITIES else 0.9)
        worst *= 2 if self.level >= UNUSUAL else 1
        return float(max(worst, self.hidden * LARGEST_SHIFT / LARGEST_HIDDEN_SHIFT))


def effect_of_error(solution: Solution, given: Likelihood) -> Effect:
    """By the linear-Gaussian update of the posterior's own draws.

    The posterior has the noise Γ + E, with a guess E of the error's covariance. With the exact readings and Γ alone,
    its covariance would be smaller by some D, and its mean would differ by D − KEKᵀ + KLKᵀ in mean square. K is the
    mean's derivative in the data, and L the covariance of the error where the posterior lies.
    """
    target, forward = solution.target, solution.target.forward
    if forward.error is None:
        return Effect.none(len(forward.padded(0.0)))
    scores, readings, features = solution.examined
    local, own = forward.error.near(forward.params(scores[:PROBES]))
    centred = (features - features.mean(axis=0)) / np.sqrt(len(features))

    def sizes(rows: Array) -> Array:
        """For each quantity, the sum of the squares of these changes of the features."""
        if forward.vectors is not None:
            rows = np.linalg.qr(rows, mode="r") @ forward.vectors
        return np.einsum("ij,ij->j", rows, rows)

    variance = sizes(centred)
    variance[variance < 1e-24 * forward.quantities(features[0]) ** 2] = 0
    if not (present := target.present).any():
        return Effect(0 * variance, forward.padded(own), np.sqrt(variance))
    middle, unknown = readings[:, present].mean(axis=0), np.median(forward.noise_in(features), axis=0)
    given = given if present.all() else given.among(present)
    whiten = inverse_factor(given.as_gaussian(target.datum, middle, unknown)[1]).T
    data, used = target.noise.as_gaussian(target.datum, middle, unknown)
    totals, axes = np.linalg.eigh(whiten.T @ used @ whiten)
    totals, whiten = np.maximum(totals, 1), whiten @ axes  # now Γ = I, and Γ + E = diag(totals)
    spread, local = (readings[:, present] - middle) @ whiten / np.sqrt(len(readings)), local[:, present] @ whiten

    left, gains, _ = np.linalg.svd(spread * np.sqrt(1 - 1 / totals), full_matrices=False)
    lost = sizes((gains / np.hypot(1, gains))[:, None] * (left.T @ centred))
    derivative = spread.T @ centred / totals[:, None]
    allowed, met = sizes(np.sqrt(totals - 1)[:, None] * derivative), sizes(local @ derivative)
    usual = np.sum(whiten * (forward.error.covariance[np.ix_(present, present)] @ whiten))
    return Effect(
        shift=np.sqrt(np.maximum(lost - allowed, 0) + met),
        own=forward.padded(own),
        exact=np.sqrt(np.maximum(variance - lost, 1e-6 * variance)),
        evidence=float(np.linalg.norm(local @ ((data - middle) @ whiten / totals)) + np.log(totals).sum() / 4),
        hidden=float(max(gains[0], np.linalg.norm(local / totals @ spread.T, 2))),
        level=round(np.log2(np.sum(local**2) / usual + 1e-12) / 2) if usual > 0 else 0,
    )


def reason_for_doubt(solution: Solution, effect: Effect, size: float) -> str:
    """With its remedy. Empty if the result is reliable. `size` is the number of draws that the result is worth."""
    forward = solution.target.forward
    if effect.size > LARGEST_SHIFT:
        shares, names = effect.shares, forward.names + forward.unknown_names
        moved = f"{names[shares.argmax()]} by {shares.max():.2g} of the deviations that an exact model would leave"
        if effect.hidden > LARGEST_HIDDEN_SHIFT and shares.max() <= LARGEST_SHIFT:
            moved = "the combination of inputs that the data fix best by over a deviation"
        return (
            "The surrogate is too inaccurate where this posterior lies: its error may move "
            f"{moved}. Add runs there with `bochner.infer`, or `bochner invert study.toml data.csv`."
        )
    if unexplained := reason_for_misfit(solution):
        return unexplained
    if solution.chains is None and size < FEWEST:
        return "Too few of the stored runs fit these data. Add runs there with `bochner.infer`."
    if not solution.sample.converged or size < FEWEST:
        exact = "Use `bochner.infer` or a surrogate, which give it gradients" if forward.error is None else ""
        remedy = exact if exact and forward.dimension > 16 else "Try another seed, or a narrower prior"
        return f"The sampler did not settle: its result is worth {size:.0f} independent draws. {remedy}."
    return ""


def reason_for_misfit(solution: Solution) -> str:
    target, (_, readings, features) = solution.target, solution.examined
    if solution.loses_to_constant:
        return (
            "The model cannot explain these data: it fits them worse than their mean does, and the noise has grown to "
            f"cover that.{_pressed(solution)} Check the units of the data and of their times, and the prior's range."
        )
    if target.explains(readings, target.forward.noise_in(features)):
        return ""
    if target.explains(solution.best.reading[None], target.forward.noise_at(solution.best.scores[None])):
        return ""
    sensors = f" These disagree most: {solution.disagreeing}." if solution.disagreeing else ""
    return (
        f"The model cannot explain these data: the best fit has χ² = {solution.chi_squared:.4g} for "
        f"{len(target.datum)} sensors.{sensors}{_pressed(solution)} Check the units, the sensors' order and the "
        "prior's range. If those are right, let the noise's scale be estimated, use StudentT noise for outliers, "
        "or add a discrepancy."
    )


def _pressed(solution: Solution) -> str:
    return f" The fit is pressed against {solution.at_bounds}." if solution.at_bounds else ""
