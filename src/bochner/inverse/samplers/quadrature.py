"""Z′/Z as a softmax-weighted mean over points of the prior. It is exact only while many points carry weight."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bochner import progress
from bochner.analysis.weights import effective, normalised
from bochner.arrays import Array, blocks, squares
from bochner.errors import InputError
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.likelihoods import Likelihood, Pairwise
from bochner.inverse.problem.target import UNLIKELY, Target
from bochner.inverse.samplers.weighted import Moments, WeightedSample
from bochner.maps.region import Region
from bochner.methods.ridge import inverse_factor

# Data sets that share a window, and the weights that they form at a time, which stay in the cache.
TOGETHER, STRETCH = 64, 200_000
# Within this many noise deviations of the centre, single precision gives each weight to 0.1%, at a third of the time.
SINGLE = 100.0
# Data this much further out than the furthest of thousands of simulated ones are beyond what the prior can produce.
BEYOND = 1.5


@dataclass(frozen=True)
class Quadrature:
    scores: Array  # (N, d) normal scores
    predicted: Array  # (N, K)
    features: Array  # (N, p)
    unknowns: Array  # (N, g), of the noise
    success: float = 1.0  # the share of the prior on which the forward map succeeds

    @staticmethod
    def of(forward: Forward, count: int, seed: int, earlier: Quadrature | None = None, done: int = 0) -> Quadrature:
        """The first `count` Sobol points, less those that fail. `earlier` holds what the first `done` gave."""
        from scipy.stats import qmc

        sobol = qmc.Sobol(forward.dimension, rng=seed)
        parts = [] if earlier is None else [(earlier.scores, earlier.predicted, earlier.features)]
        if done:
            sobol.fast_forward(done)
        step = 2 ** int(np.log2(np.clip(2e6 / sobol.d, 2**8, 2**14)))
        for start in range(done, count, step):
            progress.note(f"{start:,} of {count:,} points of the prior")
            scores = special.ndtri(sobol.random(min(step, count - start)) + 2.0**-31)
            predicted, features = forward.at(scores)
            succeeded = ~np.isnan(predicted[:, 0])
            parts.append((scores[succeeded].astype(np.float32), predicted[succeeded], features[succeeded]))
        scores, predicted, features = (np.concatenate(part) for part in zip(*parts, strict=True))
        whole = Quadrature(scores, predicted, features, forward.noise_in(features))
        if len(whole) < 2:
            raise InputError(f"forward fails on nearly all of the prior. {forward.failures[0]}.")
        return replace(whole, success=len(whole) / count)

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, rows: Array | slice) -> Quadrature:
        return Quadrature(self.scores[rows], self.predicted[rows], self.features[rows], self.unknowns[rows])

    def weighted_sample(self, target: Target) -> WeightedSample:
        """Its evidence is given success."""
        misfit = np.minimum(target.misfit(self.predicted, self.unknowns), 1e300)
        weights = normalised(-misfit)
        evidence = special.logsumexp(-misfit) - np.log(len(self)) + (target.noise.log_peak if len(target.datum) else 0)
        chosen, size = self.select(kept := weights > 1e-9 * weights.max()), effective(weights)
        weights, error = weights[kept] / weights[kept].sum(), np.sqrt(max(1 / size - 1 / len(self), 0))
        return WeightedSample(chosen.scores, chosen.features, weights, evidence, error, size, True, chosen.predicted)


@dataclass(frozen=True)
class Weighing:
    """A quadrature as some of the sensors see it, sorted along the main axis of their whitened readings.

    Each data set is weighed only against the window of points that lie within the likelihood's reach on that axis.
    """

    quadrature: Quadrature
    sensors: Array  # which of them
    noise: Likelihood  # of those sensors
    whiten: Array  # of the noise about `centre`
    centre: Array
    axis: Array
    order: Array  # the points' places in the quadrature
    white: Array
    key: Array
    middle: Array  # of the features
    centred: Array

    @staticmethod
    def of(quadrature: Quadrature, noise: Likelihood, sensors: Array) -> Weighing:
        predicted = quadrature.predicted[:, sensors]
        centre = np.median(predicted[:4096], axis=0)
        whiten = inverse_factor(noise.as_gaussian(centre, centre, np.median(quadrature.unknowns[:4096], axis=0))[1]).T
        white = (predicted - centre) @ whiten
        axis = np.linalg.eigh(white[:4096].T @ white[:4096])[1][:, -1]
        order, middle = np.argsort(key := white @ axis), np.median(quadrature.features[:4096], axis=0)
        centred = quadrature.features[order] - middle
        return Weighing(
            quadrature, sensors, noise, whiten, centre, axis, order, white[order], key[order], middle, centred
        )

    def every(self, step: int, first: int) -> Weighing:
        parts = {name: getattr(self, name)[first::step].copy() for name in ("order", "white", "key", "centred")}
        return replace(self, **parts)

    def whitened(self, data: Array) -> Array:
        return np.clip((data - self.centre) @ self.whiten, -1e15, 1e15)

    def misfit(self, datum: Array) -> Array:
        """Of each point for one data set, in the sorted order."""
        points = self.quadrature
        return np.minimum(self.noise.misfit(datum, points.predicted[:, self.sensors], points.unknowns), 1e300)[
            self.order
        ]

    def simulated(self, rows: Array, rng: np.random.Generator) -> Array:
        """Data from these rows of the quadrature."""
        return self.noise.draw(self.quadrature.predicted[rows][:, self.sensors], self.quadrature.unknowns[rows], rng)

    def moments(self, data: Array, vectors: Array | None = None, windowed: bool = True) -> Moments:
        """Unless `windowed` they are the exact moments of the quadrature, and so are smooth in the data."""
        white, result = self.whitened(data), Moments.empty(len(data), len(self.middle), vectors)
        order = np.argsort(key := white @ self.axis)
        rough = windowed & (squares(white) < SINGLE**2) & (self.key[-1] - self.key[0] < 10 * SINGLE)
        rough &= self.noise.is_batched
        window = self.noise.reach if windowed else np.inf
        # A group spans a third of the window at most, or its members would mostly meet points of no weight.
        cells = np.floor(key[order] / min(window / 1.5, 1e150))
        runs = np.split(order, 1 + np.flatnonzero(np.diff(cells)))
        groups = [run[part] for run in runs for part in blocks(len(run), 1, TOGETHER if vectors is None else 1)]

        def weigh(groups: list[Array]) -> None:
            for rows in groups:
                progress.checkpoint()
                low, high = np.searchsorted(self.key, [key[rows[0]] - window, key[rows[-1]] + window])
                low, high = max(low - 1, 0), min(high + 1, len(self.key))
                result.put(rows, self._group(data[rows], low, high, vectors, rough[rows].all()))

        progress.side_by_side([partial(weigh, groups[k::8]) for k in range(min(8, len(groups)))])
        return result

    def _group(self, data: Array, low: int, high: int, vectors: Array | None, single: bool) -> Moments:
        """Sums over stretches of points, rescaled whenever a better point turns up."""
        count, width, (misfits, powers) = len(data), len(self.middle), self._single if single else self._double
        least, square = np.full(count, np.inf), np.zeros(count)
        sums, second = np.zeros((count, 1 + (2 if vectors is None else 1) * width)), np.zeros((1, 1))
        for part in blocks(high - low, max(count, 4), STRETCH):
            points = slice(low + part.start, low + part.stop)
            weights = misfits(data, points)
            best = np.minimum(least, weights.min(axis=1))
            fade, least = np.exp(best - least), best
            np.subtract(least[:, None].astype(weights.dtype), weights, out=weights)
            np.exp(np.clip(weights, -40, 0, out=weights), out=weights)  # subnormals are slow, and so is np.maximum
            square = fade**2 * square + np.vecdot(weights, weights)
            sums = fade[:, None] * sums + weights @ powers[points, : sums.shape[1]]
            if vectors is not None:
                heavy = self.centred[points][kept := weights[0] > 1e-7] * np.sqrt(weights[0, kept, None])
                second = fade * second + heavy.T @ heavy
        total = sums[:, 0]
        mean = sums[:, 1 : 1 + width] / total[:, None] * self._unit
        if vectors is None:
            variance = sums[:, 1 + width :] / total[:, None] * self._unit**2 - mean**2
        else:
            variance = np.einsum("pq,pq->q", (second / total - mean.T @ mean) @ vectors, vectors)[None]
        evidence = np.log(total / len(self.key)) - least + self.noise.log_peak
        explained, unsorted = least <= self.noise.largest_misfit(UNLIKELY), (np.zeros(count, int), np.ones(count, bool))
        return Moments(mean + self.middle, np.maximum(variance, 0), evidence, total**2 / square, explained, *unsorted)

    @cached_property
    def _unit(self) -> Array:
        return np.abs(self.centred).mean(axis=0) + 1e-300

    def _tables(self, kind: type) -> tuple[Pairwise, Array]:
        """For the misfits, and for the sums of the features' powers 0, 1 and 2."""
        scaled: Array = (self.centred / self._unit).astype(kind)
        misfits = self.noise.against(
            self.quadrature.predicted[np.ix_(self.order, self.sensors)], self.quadrature.unknowns[self.order], kind
        )
        return misfits, np.hstack([np.ones((len(scaled), 1), kind), scaled, scaled**2])

    @cached_property
    def _single(self) -> tuple[Pairwise, Array]:
        return self._tables(np.float32)

    @cached_property
    def _double(self) -> tuple[Pairwise, Array]:
        return self._tables(np.float64)

    def beyond(self, data: Array) -> Array:
        """Whether each data set lies far outside the prior predictive spread, in all or at any one sensor."""
        return self._region.excess(self.whitened(data)) > BEYOND if self.noise.can_draw else np.zeros(len(data), bool)

    @cached_property
    def _region(self) -> Region:
        rng = np.random.default_rng(0)
        return Region.of(self.whitened(self.simulated(rng.integers(len(self.quadrature), size=8_192), rng)))
