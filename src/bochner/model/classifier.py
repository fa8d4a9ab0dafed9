"""The probability that a run succeeds, as a probit of a linear or quadratic function of the reference point."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.model.probit import Probit, fit_probit
from bochner.spaces import designs

# The Bayes factor of "failure depends on the inputs" against chance that is conventionally strong evidence.
DEPENDENT = 20.0
# A point is safe if it succeeds with this share of the probability that the successful runs typically had.
SAFE = 0.5
# The prior deviation of the probit's argument, and the share of the failures that are chance: a gradual rise, a region
# with a sharp edge, and such a region beside chance crashes.
SHAPES = ((1.5, 0.0), (15.0, 0.0), (8.0, 0.4))
# For each degree, how many of the most telling columns are tried. Some dozens of failed runs cannot place more terms.
COLUMNS = {1: (1, 2, 3, 4, 8, 16, 32), 2: (1, 2, 3, 4)}


@dataclass(frozen=True)
class Terms:
    """A constant, and the monomials up to `degree` of some standardised columns, scaled for a unit normal prior.

    The constant's scale makes the prior of the share of successes about uniform at any amplitude.
    """

    columns: Array
    centre: Array
    scale: Array
    degree: int
    amplitude: float

    def __call__(self, points: Array) -> Array:
        terms = (points[:, self.columns] - self.centre) / self.scale
        if self.degree == 2:
            first, second = np.triu_indices(len(self.columns))
            terms = np.hstack([terms, terms[:, first] * terms[:, second] - (first == second)])
        constant = np.full((len(points), 1), np.hypot(1, self.amplitude))
        return np.hstack([constant, terms * (self.amplitude / np.sqrt(max(terms.shape[1], 1)))])


@dataclass(frozen=True)
class Classifier:
    terms: Terms
    probit: Probit

    @staticmethod
    def of(terms: Terms, points: Array, succeeded: Array, lapse: float = 0.0) -> Classifier:
        return Classifier(terms, fit_probit(terms(points), succeeded, lapse))

    def __call__(self, points: Array) -> Array:
        """(n,) the probability of success."""
        return self.probit.probability(self.terms(points))


@dataclass(frozen=True)
class Dependence:
    """What the runs show of where the simulator fails."""

    classifier: Classifier | None  # None unless failure clearly depends on the inputs
    left_out: Array  # (n,) each run's probability of success, judged from the other runs
    log_factor: float  # of Bayes, for dependence against chance

    @staticmethod
    def of(points: Array, succeeded: Array) -> Dependence:
        constant, (best, log_evidence) = constant_classifier(points, succeeded), best_classifier(points, succeeded)
        log_factor = log_evidence - constant.probit.log_evidence
        brier_scores = [np.mean((succeeded - own.probit.left_out) ** 2) for own in (best, constant)]
        if log_factor < np.log(DEPENDENT) or brier_scores[0] >= brier_scores[1]:
            return Dependence(None, constant.probit.left_out, log_factor)
        return Dependence(best, best.probit.left_out, log_factor)


def is_safe(sound: Array, failed: Array, points: Array) -> Array:
    """Whether each point lies clear of the region where runs fail. Models may do anything inside it."""
    if not len(failed):
        return np.ones(len(points), bool)
    safe, runs = ~designs.nearest_failed(sound, failed, points), np.vstack([sound, failed])
    if (classifier := Dependence.of(runs, np.arange(len(runs)) < len(sound)).classifier) is not None:
        safe &= classifier(points) >= SAFE * np.median(classifier(sound))
    return safe


def constant_classifier(points: Array, succeeded: Array) -> Classifier:
    """The same probability everywhere, as when runs fail by chance."""
    return Classifier.of(Terms(np.arange(0), np.zeros(0), np.ones(0), 1, 0.0), points, succeeded)


def best_classifier(points: Array, succeeded: Array) -> tuple[Classifier, float]:
    """The most probable of those that depend on the point, and the log evidence of them all.

    The columns are ranked on these same runs, so a choice of k among d has the prior probability 1/C(d, k).
    """
    classifiers, logs, width = [], [], points.shape[1]
    for terms, by_chance in _candidates(points, succeeded):
        classifiers.append(Classifier.of(terms, points, succeeded, by_chance * (1 - succeeded.mean())))
        logs.append(classifiers[-1].probit.log_evidence - np.log(special.comb(width, len(terms.columns))))
    return classifiers[int(np.argmax(logs))], float(special.logsumexp(logs) - np.log(len(logs)))


def _candidates(points: Array, succeeded: Array) -> Iterator[tuple[Terms, float]]:
    centre, scale = points.mean(axis=0), points.std(axis=0)
    scale = np.where(scale > 0, scale, 1.0)
    standard = (points - centre) / scale
    scores = {1: _association(standard, succeeded)}
    scores[2] = scores[1] + _association(standard**2, succeeded)
    for degree, counts in COLUMNS.items():
        ranked = np.argsort(-scores[degree], kind="stable")
        for count in sorted({min(count, len(ranked)) for count in counts}):
            columns = np.sort(ranked[:count])
            for amplitude, by_chance in SHAPES:
                yield Terms(columns, centre[columns], scale[columns], degree, amplitude), by_chance


def _association(columns: Array, labels: Array) -> Array:
    """Proportional to each column's squared correlation with the labels. It is 0 for one constant up to round-off."""
    centred = columns - columns.mean(axis=0)
    return np.asarray((labels @ centred) ** 2 / (centred.var(axis=0) + 1e-12))
