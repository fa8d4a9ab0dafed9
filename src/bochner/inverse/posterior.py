"""The posterior for any data, which `invert` returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, blocks, squares
from bochner.errors import InputError, checked_count, listing, warn
from bochner.inverse.amortized.boxes import Box, lipschitz
from bochner.inverse.amortized.building import amortize
from bochner.inverse.amortized.datamap import DataMap
from bochner.inverse.calibration import Calibration, calibration
from bochner.inverse.estimate import MOST_DRAWS, NOTED, Estimate, Figures, Source
from bochner.inverse.problem.sensors import DataLike
from bochner.inverse.problem.target import Target, as_modelled
from bochner.inverse.reliability import LARGEST_SHIFT, PROBES, Effect, effect_of_error, reason_for_doubt
from bochner.inverse.samplers.solving import FEWEST, Solver
from bochner.inverse.samplers.stored import error_share
from bochner.inverse.samplers.weighted import Moments, WeightedSample
from bochner.inverse.solution import Solution

# An error in a quantity of interest that is below this share of its deviation needs no closer look.
NEGLIGIBLE = 0.1
# A posterior is computed this many times at most, each time with the surrogate's error where the last one lay.
MOST_PASSES = 3


@dataclass(frozen=True, repr=False)
class Posterior:
    """The posterior for any data. `invert` returns one.

    Data are rows with one column for each sensor, and NaN marks a missing one. Named columns are matched by name.

    Examples
    --------
    >>> post
    Posterior(2 inputs, 2 sensors, 2 quantities)
    """

    solver: Solver

    @property
    def names(self) -> tuple[str, ...]:
        """Of the quantities of interest."""
        return self.solver.forward.names

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"{cause}. The result is conditional on success." for cause in self.solver.forward.failures[:1]]
        if self._error_share > 0.5:
            notes.append("The surrogate's error is larger than the noise, so more runs would sharpen the posterior.")
        return tuple(notes)

    def expect(self, data: DataLike) -> Estimate:
        """The posterior mean Z′/Z of the quantities of interest, with their deviation and numerical error.

        Parameters
        ----------
        data : array (n, sensors) or (sensors,), data frame, or dict by sensor

        Returns
        -------
        Estimate

        Examples
        --------
        >>> post.expect([[2.0, 0.6], [2.5, np.nan]]).mean[:, 1].round(1)
        array([2. , 2.5])
        """
        with self._working():
            estimate = self._estimate(self.solver.forward.sensors.rows(data))
        if len(doubtful := np.flatnonzero(~estimate.reliable)):
            subject = f"rows {listing(doubtful)} (counted from 0)" if len(estimate.mean) > 1 else "these data"
            first = f"Row {doubtful[0]}: " if len(doubtful) > 1 else ""
            warn(f"The results for {subject} are not reliable. {first}{estimate.reasons[doubtful[0]]}")
        return estimate

    def sample(self, data: DataLike, n: int = 1_000) -> Array:
        """Draws of the inputs for one data set: `expect(data).sample(n)`.

        Parameters
        ----------
        data : array (sensors,), or dict by sensor
        n : int

        Returns
        -------
        array (n, d)
            As `Inputs.sample` gives them.

        Examples
        --------
        >>> post.sample([2.0, 0.6], 500).shape
        (500, 2)
        """
        rows, n = self.solver.forward.sensors.rows(data), checked_count(n, "n", MOST_DRAWS)
        if len(rows) != 1:
            raise InputError(f"sample takes one data set, but data has {len(rows)} rows.")
        return self.expect(rows).sample(n)

    def amortize(
        self,
        method: str = "auto",
        radius: ArrayLike | None = None,
        centre: ArrayLike = 0.0,
        *,
        degree: int | None = None,
        tol: float | None = None,
    ) -> DataMap:
        """Build the map from data to the posterior's mean and deviation, which is then evaluated in microseconds.

        Parameters
        ----------
        method : str
            "polynomial" (Proposition 5.2 of Herrmann et al.), "rational" (5.3) or "relu" (Theorem 5.5), which serve
            Gaussian noise and up to three sensors; or a trained network: "network" (smooth), "network-relu" or
            "network-sine" (after Proposition 6.1). "auto" picks.
        radius, centre : float or array (sensors,), optional
            The domain is the box centre ± radius. By default it is where simulated data fall.
        degree, tol : optional
            For the first three methods: the degree in each sensor, or the largest error to aim for in posterior
            deviations.

        Returns
        -------
        DataMap

        Examples
        --------
        >>> fast = post.amortize("polynomial", radius=0.2, centre=[2.0, 0.6], degree=6)
        >>> fast.predict([2.0, 0.6]).round(1)
        array([[1.2, 2. ]])
        """
        with self._working():
            return amortize(self.solver, method, self._box(radius, centre), degree, tol, self.notes)

    def calibrate(
        self, n: int = 100, runs: tuple[ArrayLike, ArrayLike] | None = None, level: float = 0.9
    ) -> Calibration:
        """How often the posterior's central intervals hold the truth, on simulated data.

        Parameters
        ----------
        n : int
            The number of data sets.
        runs : (observed, qoi), optional
            Noiseless sensor values (n, sensors) and quantities of interest (n, q) of new runs of the real simulator, at
            draws of the prior. They also test the surrogate. Without them the forward map plays the truth.
        level : float

        Returns
        -------
        Calibration
            With `coverage` (q,) and `ranks` (n, q).

        Examples
        --------
        >>> post.calibrate(10).ranks.shape
        (10, 2)
        """
        with self._working():
            return calibration(self.solver, self._estimate, checked_count(n, "n", MOST_DRAWS), runs, level)

    def lipschitz(self, radius: float, centre: Any = 0.0) -> Array:
        """Proposition 4.2's Lipschitz constant of the map from data to posterior means.

        Parameters
        ----------
        radius : float
        centre : float or array (sensors,)
            Of the Euclidean ball on which it holds.

        Returns
        -------
        array (q,)

        Examples
        --------
        >>> post.lipschitz(0.1, [2.0, 0.6]).shape
        (2,)
        """
        with self._working():
            return lipschitz(self.solver, self._box(radius, centre))

    def _estimate(self, given: Array) -> Estimate:
        solver, forward = self.solver, self.solver.forward
        data, figures = as_modelled(given, forward, solver.given), Figures.empty(forward, len(given))
        levels, sampled = np.zeros(len(data), int), dict[int, Solution]()
        for part in blocks(len(data), 40 + forward.sensors.count + 4 * len(self.names)):
            found = solver.moments(data[part])
            effect = self._small_effect(found)
            evidence = found.log_evidence, found.size**-0.5
            figures.put(part, found.mean, found.variance, found.size, evidence, effect)
            is_clear = found.resolved & found.explained & (found.size >= FEWEST) & (self._largest_error < LARGEST_SHIFT)
            is_clear &= (effect.own**2 <= NEGLIGIBLE**2 * found.variance).all(axis=1)
            for k in np.flatnonzero(~is_clear).tolist():
                progress.note(f"data set {(row := part.start + k) + 1:,} of {len(data):,}")
                levels[row], kept = self._examined(data[row], found, k, figures, row)
                if kept is not None and row < NOTED:
                    sampled[row] = kept

        @lru_cache(NOTED)
        def solution(row: int) -> Solution:
            own = solver.at_level(levels[row])
            if row in sampled:
                return sampled[row]
            moments, target = own.moments(data[[row]]), own.target(data[row])
            return _solution(own, target, own.weighted_sample(target, moments.tier[0], moments.resolved[0]))

        source = Source(forward, given, solution, lambda row: solver.at_level(levels[row]).noise)
        return Estimate(**figures.fields(source, self.notes))

    def _examined(
        self, datum: Array, found: Moments, k: int, figures: Figures, row: int
    ) -> tuple[int, Solution | None]:
        """Fill in one row, whose moments by the prior's points are row k of `found`. Returns the level of the
        surrogate's error that it ends with, and its solution if that took a sampler."""
        solver = self.solver
        for passes in range(1, MOST_PASSES + 1):
            target, tier, resolved = solver.target(datum), found.tier[k], found.resolved[k]
            if resolved:
                solution = _solution(solver, target, solver.rough_sample(target, tier, found.size[k]))
            else:
                solution = _solution(solver, target, solver.weighted_sample(target, tier, resolved))
            effect = effect_of_error(solution, solver.given)
            # The level matters little while the error is small, and a factor of two in it hardly at all.
            is_settled = effect.size < LARGEST_SHIFT / 2 or abs(effect.level - solver.level) < 1 + (passes > 1)
            if is_settled or passes == MOST_PASSES or solver.noise is solver.given:
                break
            solver = self.solver.at_level(effect.level)
            found, k = solver.moments(datum[None]), 0
        if resolved:
            evidence = found.log_evidence[k], found.size[k] ** -0.5
            figures.put(row, found.mean[k], found.variance[k], found.size[k], evidence, effect)
        else:
            figures.put_solution(row, solution, effect)
        figures.reasons[row] = reason_for_doubt(solution, effect, found.size[k] if resolved else solution.sample.size)
        return solver.level, None if resolved else solution

    def _small_effect(self, found: Moments) -> Effect:
        """Of a surrogate's usual error. It moves no mean by more than the root of its share, in deviations."""
        std, forward = np.sqrt(found.variance), self.solver.forward
        return Effect(np.sqrt(self._error_share) * std, forward.padded(forward.qoi_error), std, self._error_share**0.5)

    @cached_property
    def _error_share(self) -> float:
        return error_share(self.solver)

    @cached_property
    def _largest_error(self) -> float:
        """In deviations of the noise: on held-out runs, and at the prior's points with the most extreme readings.

        No error moves a mean by more deviations than its own size."""
        forward, weighing = self.solver.forward, self.solver.weighing(0)
        if forward.error is None:
            return 0.0
        extreme = weighing.order[np.argsort(squares(weighing.white))[-PROBES:]]
        far = forward.error.near(forward.params(weighing.quadrature.scores[extreme].astype(float)))[0]
        return float(
            np.sqrt(
                max(squares(forward.error.at_sensors @ weighing.whiten).max(), np.sum((far @ weighing.whiten) ** 2))
            )
        )

    def _box(self, radius: Any, centre: Any) -> Any:
        if radius is None:
            return None
        if self.solver.forward.logarithmic:
            raise InputError(
                "A radius needs additive noise. With LogNormal noise the domain is where simulated data fall."
            )
        sensors = self.solver.forward.sensors
        return Box.of(sensors.in_order(radius, "radius"), sensors.in_order(centre, "centre"), sensors.count)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Blocks of work run side by side, so each gets one thread. Failures that turn up are announced."""
        known = bool(self.solver.forward.failures)
        with progress.showing("Posterior"), threadpool_limits(1):
            yield
        if self.solver.forward.failures and not known:
            warn(self.notes[0])

    def __repr__(self) -> str:
        forward = self.solver.forward
        return f"Posterior({len(forward.prior)} inputs, {forward.sensors.count} sensors, {len(self.names)} quantities)"


def _solution(solver: Solver, target: Target, sample: WeightedSample) -> Solution:
    chains = partial(solver.chains, target, sample.is_sharp)
    return Solution(target, sample, solver.seed, None if solver.runs_only else chains)
