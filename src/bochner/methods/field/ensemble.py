"""Four networks, first validated without some whole runs and then trained on all of them.

Two pairs of networks each leave out a fold. Their residuals there are too few to give the error, and are those of an
earlier model. But they show how the error relates to the disagreement within a pair, and the final networks'
disagreement is known at any number of new points. With T the squared training residual and V the members' variance,

    squared error of the mean of k = T + (β + 1/k) · V,

where β, the share of the error that the members have in common, comes from the folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.maps.compiled import evaluate
from bochner.maps.field import FieldNetwork
from bochner.methods.base import Runs
from bochner.methods.field import training
from bochner.methods.field.pairs import Pairs

MEMBERS = 4
# A fold is this share of the runs, and at most this many.
FOLD_SHARE, MOST_IN_FOLD = 0.2, 24
# The trial's steps, and the share of all steps that is taken before the folds are put back.
TRIAL_STEPS, VALIDATED_SHARE = 1_500, 0.3
# Errors are measured on this many pairs.
MEASURED = 65_536
# Networks are undertrained if their error on new runs is within this factor of that on their own.
UNDERTRAINED = 1.5
# Pairs of less weight only guide the training, and do not count in errors.
FAINT = 0.01
# Residuals whose correlation with those of the other pair exceeds this are the runs' noise, if their correlation
# between neighbours, in this many runs, is also below the second figure.
NOISE_CORRELATION, WHITE, JUDGED_RUNS = 0.8, 0.4, 16
# With noise, the weights get a Gaussian prior of this variance, and the last stage only this share of its steps.
PRIOR_VARIANCE, NOISY_SHARE = 0.1, 0.4
# How far, in logarithm, the true error strays from the formula. Set from the benchmark's tuning problems.
MISMATCH = 0.25
# The networks of a pair also share the lack of a fold, so only this much of their β holds for the final ones.
CARRIED_OVER = 0.6
RESAMPLES = 200


@dataclass(frozen=True)
class Estimate:
    error: float  # the weighted root mean square over the places
    interval: tuple[float, float]  # 90%, as multiples of the error
    noise: float  # the part of it that is in the runs themselves, where that shows


class Ensemble:
    """Call `validate` and then `finish`. `trial` may go first. All results are in the units of the pairs' values."""

    def __init__(self, pairs: Pairs, runs: Runs, steps: int) -> None:
        self.steps, self.rng = steps, np.random.default_rng(runs.seed)
        self.centres = np.bincount(pairs.components, pairs.values) / np.maximum(np.bincount(pairs.components), 1)
        centred = pairs.values - self.centres[pairs.components]
        self.unit = float(np.sqrt(np.average(centred**2, weights=pairs.weights))) or 1.0
        self.pairs = replace(pairs, values=(centred / self.unit).astype(np.float32))
        self._judged = self.pairs.select(pairs.weights > FAINT) if pairs.weights.min() <= FAINT else self.pairs
        places = np.unique(runs.position)
        size = int(np.clip(FOLD_SHARE * len(places), 1, MOST_IN_FOLD))
        self.folds = [np.flatnonzero(np.isin(runs.position, places[k * size : (k + 1) * size])) for k in (0, 1)]
        self.validators: list[FieldNetwork] = []  # for each fold, the networks that have not seen it
        self.validated_error = np.nan  # theirs on those folds
        self._layers: list[list[Array]] = []

    def trial(self) -> None:
        self._train_without_folds(TRIAL_STEPS, len(self.folds))

    @property
    def undertrained(self) -> bool:
        """Whether the `validators` err about as much on the runs that they have seen, so that steps would help most."""
        pairs, sums = self._judged.thinned(MEASURED), np.zeros(2)
        for k, fold in enumerate(self.folds):
            held, squared = (
                np.isin(pairs.runs, fold),
                (_each(self._layers[k::2], pairs).mean(axis=0) - pairs.values) ** 2,
            )
            sums += [np.average(squared[own], weights=pairs.weights[own]) for own in (~held, held)]
        return bool(sums[1] < UNDERTRAINED**2 * sums[0])

    def validate(self) -> None:
        self._train_without_folds(int(VALIDATED_SHARE * self.steps), MEMBERS)

    def finish(self) -> FieldNetwork:
        self._measure_folds()
        steps, penalty = (1 - VALIDATED_SHARE) * self.steps, 0.0
        if self._noisy:
            steps, penalty = NOISY_SHARE * steps, 1 / (PRIOR_VARIANCE * len(self.pairs))
        pairs = zip(self._layers, self.rng.spawn(MEMBERS), strict=True)
        tasks = [partial(training.train, layers, self.pairs, int(steps), rng, penalty) for layers, rng in pairs]
        self._layers = progress.side_by_side(tasks)
        return self._network(self._layers)

    def estimate(self, fresh: Pairs) -> Estimate:
        """After `finish`. `fresh` are places at new points, whose values are not used."""
        seen = self._judged.thinned(MEASURED)
        trained = np.average((_each(self._layers, seen).mean(axis=0) - seen.values) ** 2, weights=seen.weights)
        variance = np.average(_each(self._layers, fresh).var(axis=0, ddof=1), weights=fresh.weights)
        counts = np.vstack([np.ones(len(self._excess)), self.rng.poisson(1.0, (RESAMPLES, len(self._excess))) + 1e-9])
        shared = CARRIED_OVER * np.maximum(counts @ self._excess / (counts @ self._disagreement + 1e-300) - 1 / 2, 0)
        errors = np.sqrt(trained + (shared + 1 / MEMBERS) * variance)
        # Noise that is measured directly needs no formula.
        noise = float(np.sqrt(trained) * self._noisy)
        reach = 1.645 * np.hypot(np.log(errors).std(), MISMATCH * max(1 - (noise / errors[0]) ** 2, 1 / 3))
        interval = float(np.exp(-reach)), float(np.exp(reach))
        return Estimate(self.unit * float(errors[0]), interval, self.unit * noise)

    def _train_without_folds(self, steps: int, count: int) -> None:
        """Network k leaves out fold k modulo 2."""
        seen = [self.pairs.select(~np.isin(self.pairs.runs, fold)) for fold in self.folds]

        def train(k: int, rng: np.random.Generator) -> list[Array]:
            layers = training.initial_layers(self.pairs.rows.shape[1], len(self.centres), rng)
            return training.train(layers, seen[k % 2], steps, rng)

        self._layers = progress.side_by_side([partial(train, *pair) for pair in enumerate(self.rng.spawn(count))])
        self.validators = [self._network(self._layers[k::2]) for k in (0, 1)]

    def _measure_folds(self) -> None:
        """For each held-out run, its squared residual beyond the training runs', and its pair's variance."""
        seen = self._judged.select(~np.isin(self._judged.runs, np.concatenate(self.folds))).thinned(MEASURED)
        first, second = (_each(self._layers[k::2], seen).mean(axis=0) - seen.values for k in (0, 1))
        trained = np.average((first**2 + second**2) / 2, weights=seen.weights)
        alike = np.average(first * second, weights=seen.weights) > NOISE_CORRELATION * trained
        self._noisy = alike and self._neighbour_correlation() < WHITE
        excess, disagreement, weight = [], [], 0.0
        for k, fold in enumerate(self.folds):
            held = self._judged.select(np.isin(self._judged.runs, fold)).thinned(MEASURED)
            values, runs = _each(self._layers[k::2], held), np.searchsorted(fold, held.runs)
            excess.append(np.bincount(runs, held.weights * ((values.mean(axis=0) - held.values) ** 2 - trained)))
            disagreement.append(np.bincount(runs, held.weights * values.var(axis=0, ddof=1)))
            weight += held.weights.sum()
        self._excess, self._disagreement = np.concatenate(excess), np.concatenate(disagreement)
        self.validated_error = self.unit * float(np.sqrt(max(self._excess.sum() / weight + trained, 0)))

    def _neighbour_correlation(self) -> float:
        """Of the residuals at nearest places within a run. It tells noise from a feature that every network misses."""
        from scipy.spatial import KDTree

        products, total = 0.0, 1e-300
        for run in np.setdiff1d(self._judged.runs, self.folds[0])[:JUDGED_RUNS]:
            own = self._judged.select(self._judged.runs == run)
            residuals = _each(self._layers[::2], own).mean(axis=0) - own.values
            places, first = np.unique(np.column_stack([own.rows, 1e3 * own.components]), axis=0, return_index=True)
            nearest = first[KDTree(places).query(places, [min(2, len(places))])[1][:, 0]]
            products, total = (
                products + residuals[first] @ residuals[nearest],
                total + residuals[first] @ residuals[first],
            )
        return float(products / total)

    def _network(self, members: Sequence[list[Array]]) -> FieldNetwork:
        shift = np.zeros_like(members[0][-1])
        shift[training.WIDTH] = self.centres
        return FieldNetwork(tuple((*layers[:-1], self.unit * layers[-1] + shift) for layers in members))


def _each(members: Sequence[Sequence[Array]], pairs: Pairs) -> Array:
    return np.array([evaluate(layers, pairs.rows, pairs.components) for layers in members], dtype=float)
