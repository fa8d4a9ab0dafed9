"""Which way each data set's posterior is computed: by more and more points of the prior, and last by tempering."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.samplers.quadrature import Quadrature, Weighing
from bochner.inverse.samplers.tempering import WANTED, Tempering
from bochner.inverse.samplers.weighted import Moments, WeightedSample

FIRST_POINTS = 2**14
# A smaller quadrature's result stands if it is worth this many draws. The largest's needs only WANTED.
AMPLE = 8_000
# Numbers held for the largest quadrature.
MOST_HELD = 100_000_000
# A larger quadrature is not made for a data set that would have fewer effective points than this in it.
HOPELESS = 300
# A result worth fewer draws than this is not reliable.
FEWEST = 50


@dataclass(frozen=True)
class Solver:
    forward: Forward
    given: Likelihood
    seed: int
    points: int | None = None
    quadratures: list[Quadrature] = field(default_factory=list)
    complete: dict[int, Weighing] = field(default_factory=dict)  # with no sensor missing

    @cached_property
    def noise(self) -> Likelihood:
        """The given noise and the surrogate's error."""
        return self.given if self.forward.sensor_error is None else self.given.plus(self.forward.sensor_error)

    @cached_property
    def surrogate_share(self) -> float:
        """The largest share of the noise's variance, in any direction, that is the surrogate's error. The error moves
        a posterior mean by at most about the root of this, in posterior deviations."""
        if (error := self.forward.sensor_error) is None:
            return 0.0
        return float(np.clip(np.linalg.eigvalsh(self.noise.whiten.T @ error @ self.noise.whiten)[-1], 0, 1))

    @cached_property
    def sizes(self) -> list[int]:
        forward = self.forward
        held = len(forward.prior) / 2 + 3 * forward.sensors.count + 4 * forward.features + 5
        most = self.points or min(forward.points, max(2**12, 2 ** int(np.log2(MOST_HELD / held))))
        return [size for size in (FIRST_POINTS, 8 * FIRST_POINTS) if 2 * size <= most and not self.points] + [most]

    @property
    def vectors(self) -> Array | None:
        return None if self.forward.expand is None else self.forward.expand.matrix

    def quadrature(self, tier: int) -> Quadrature:
        while (made := len(self.quadratures)) <= tier % len(self.sizes):
            earlier = (self.quadratures[-1], self.sizes[made - 1]) if made else ()
            self.quadratures.append(Quadrature.of(self.forward, self.sizes[made], self.seed, *earlier))
        return self.quadratures[tier % len(self.sizes)]

    def weighing(self, tier: int, sensors: Array | None = None) -> Weighing:
        tier %= len(self.sizes)
        if sensors is not None and not sensors.all():
            return Weighing.of(self.quadrature(tier), self.noise.among(sensors), sensors)
        if tier not in self.complete:
            self.complete[tier] = Weighing.of(
                self.quadrature(tier), self.noise, np.ones(self.forward.sensors.count, bool)
            )
        return self.complete[tier]

    def moments(self, data: Array, temper: bool = True) -> Moments:
        """`data` is NaN where a sensor is missing. Without `temper`, what no quadrature resolves is left
        unconverged."""
        result = Moments.empty(len(data), self.forward.features, self.vectors)
        for sensors, rows in patterns(data):
            if sensors.any():
                result.put(rows, self._moments(data[rows][:, sensors], sensors, temper))
            else:
                prior = Moments.empty(1, self.forward.features, self.vectors)
                prior.put_sample(0, self.prior(), self.vectors)
                result.put(rows, prior)
        return result

    def estimates(self, found: Moments) -> tuple[Array, Array, Array]:
        """The QoI's mean, deviation and the mean's error.

        A surrogate's error moves a quantity only as far as the data inform it. Where a few points hold all the weight,
        their spread says nothing, and the prior's stands in.
        """
        mean, own, (centre, wide) = self.forward.quantities(found.mean), self.forward.qoi_error**2, self.prior_moments
        collapsed = found.size[:, None] < FEWEST
        variance = np.where(collapsed, np.maximum(found.variance, wide), found.variance)
        informed = np.clip(1 - (variance - (mean - centre) ** 2) / np.where(wide > 0, wide, np.inf), 0.02, 1)
        shares = np.where(collapsed, 1, 1 / found.size[:, None] + self.surrogate_share * informed)
        return mean, np.sqrt(variance + own), np.sqrt(variance * shares + own)

    @cached_property
    def prior_moments(self) -> tuple[Array, Array]:
        """The QoI's mean and variance."""
        prior = self.prior()
        return self.forward.quantities(prior.weights @ prior.features), prior.variance(self.vectors)

    def prior(self) -> WeightedSample:
        points = self.quadrature(0)
        return WeightedSample(points.scores, points.features, np.full(len(points), 1 / len(points)), 0.0, len(points))

    def weighted_sample(self, datum: Array) -> tuple[WeightedSample, Tempering | None]:
        """One data set's posterior, and the sampler that can draw from it."""
        if not (sensors := ~np.isnan(datum)).any():
            return self.prior(), None
        for tier in range(len(self.sizes)):
            weighing = self.weighing(tier, sensors)
            found = weighing.moments(datum[None, sensors])
            sampler = self._tempering(weighing, sensors, datum[sensors])
            if tier == 0 and weighing.beyond(datum[None, sensors])[0]:
                return replace(weighing.weighted_sample(datum[sensors]), converged=False), None
            if self._resolved(tier, found)[0]:
                return replace(weighing.weighted_sample(datum[sensors]), converged=bool(found.converged[0])), sampler
            if self._hopeless(tier, found)[0]:
                break
        return sampler.weighted_sample(), sampler

    def _moments(self, data: Array, sensors: Array, temper: bool) -> Moments:
        result, rows = Moments.empty(len(data), self.forward.features, self.vectors), np.arange(len(data))
        for tier in range(len(self.sizes)):
            weighing = self.weighing(tier, sensors)
            result.put(rows, found := weighing.moments(data[rows], self.vectors))
            beyond = weighing.beyond(data[rows]) if tier == 0 else np.zeros(len(rows), bool)
            unresolved = ~self._resolved(tier, found) & ~beyond
            given_up = unresolved & self._hopeless(tier, found)
            result.converged[rows[beyond | given_up]] = False
            for k, row in enumerate(rows[given_up] if temper else ()):
                progress.note(f"informative data set {k + 1} of {given_up.sum()}")
                result.put_sample(row, self._tempering(weighing, sensors, data[row]).weighted_sample(), self.vectors)
            if not len(rows := rows[unresolved & ~given_up]):
                break
        return result

    def _resolved(self, tier: int, found: Moments) -> Array:
        return found.size >= (AMPLE if tier < len(self.sizes) - 1 else min(WANTED, self.sizes[-1] / 8))

    def _hopeless(self, tier: int, found: Moments) -> Array:
        """A single point may be all the weight by luck, and then its size says nothing."""
        promise = (found.size - 1) * self.sizes[-1] / self.sizes[tier]
        return (promise < HOPELESS) | (tier == len(self.sizes) - 1)

    def _tempering(self, weighing: Weighing, sensors: Array, datum: Array) -> Tempering:
        """Seeded by the data, so that a result does not depend on the other rows."""
        rng = np.random.default_rng([self.seed, zlib.crc32(datum.tobytes())])
        return Tempering(self.forward, weighing, sensors, datum, rng)


def patterns(data: Array) -> list[tuple[Array, Array]]:
    """Each set of sensors that are present, with the rows that have it."""
    present = ~np.isnan(data)
    if present.all():
        return [(np.ones(data.shape[1], bool), np.arange(len(data)))] * bool(len(data))
    distinct, labels = np.unique(present, axis=0, return_inverse=True)
    return [(sensors, np.flatnonzero(labels.ravel() == k)) for k, sensors in enumerate(distinct)]
