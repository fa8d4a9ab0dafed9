"""`invert`, and the posterior that it returns."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.analysis.sampling import check_distribution
from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files import PathLike
from bochner.inverse.amortized.boxes import Box, lipschitz
from bochner.inverse.amortized.building import amortize
from bochner.inverse.amortized.datamap import DataMap
from bochner.inverse.calibration import Calibration, calibration
from bochner.inverse.problem.distilling import SLOW, distilled
from bochner.inverse.problem.forward import of_model, of_solver
from bochner.inverse.problem.likelihoods import Laplace, checked_noise
from bochner.inverse.problem.sensors import DataLike, Sensors
from bochner.inverse.samplers.solving import FEWEST, Solver
from bochner.inverse.samplers.stored import Direct
from bochner.inverse.samplers.weighted import resampled
from bochner.model.model import Model
from bochner.names import find_names, named_columns
from bochner.spaces.inputs.joint import Inputs, InputsLike, PointsLike, as_inputs
from bochner.spaces.outputs.weights import as_weights
from bochner.surrogate.fitting import EffortName, fit, gathered
from bochner.surrogate.surrogate import Surrogate

MOST_DRAWS = 10_000_000
# A matrix on the flat outputs, names of outputs, or a dict of matrices by quantity.
type ReadingLike = ArrayLike | sparse.sparray | sparse.spmatrix | Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Estimate:
    """Posterior moments, with one row for each of n data sets and one column for each of q quantities of interest.

    Attributes
    ----------
    mean, std : array (n, q)
    error : array (n, q)
        Of `mean`: one standard error of the sampling, with the effect of a surrogate's error.
    log_evidence : array (n,)
    reliable : bool array (n,)
    names, notes : tuple of str

    Examples
    --------
    >>> estimate = post.expect([2.0, 0.6])
    >>> estimate.names, estimate.reliable
    (('rate', 'size'), array([ True]))
    """

    mean: Array
    std: Array  # the posterior's standard deviation
    error: Array  # of `mean`: one standard error of the sampling, and the effect of a surrogate's error
    log_evidence: Array  # (n,)
    reliable: Array  # (n,)
    names: tuple[str, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines, width = [], max(map(len, self.names))
        for row in range(min(len(self.mean), 3)):
            verdict = "" if self.reliable[row] else ", NOT RELIABLE"
            lines.append(f"data set {row + 1}: log evidence {self.log_evidence[row]:.2f}{verdict}")
            for name, *figures in zip(self.names[:10], self.mean[row], self.std[row], self.error[row], strict=False):
                lines.append("  {:{}}  {:.5g} ± {:.3g}  (numerical error {:.1g})".format(name, width, *figures))
            if len(self.names) > 10:
                lines.append(f"  and {len(self.names) - 10} more")
        if len(self.mean) > 3:
            lines.append(f"and {len(self.mean) - 3} more data sets")
        return "\n".join(lines + [f"note    {note}" for note in self.notes])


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
    direct: Direct | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Of the quantities of interest."""
        return self.solver.forward.names

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [
            f"The simulator fails on part of the prior ({cause}). The result is conditional on success."
            for cause in self.solver.forward.failures[:1]
        ]
        if self.solver.surrogate_share > 0.5:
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
        solver, forward = self.solver, self.solver.forward
        data = forward.sensors.rows(data)
        mean, std, error = np.empty((3, len(data), len(self.names)))
        evidence, reliable = np.empty(len(data)), np.empty(len(data), dtype=bool)
        with self._working():
            for part in blocks(len(data), 40 + forward.sensors.count + 4 * len(self.names)):
                rows = np.arange(part.start, part.stop)
                if self.direct is not None:
                    found = self.direct.moments(data[rows])
                    better = found.converged & (found.size > max(FEWEST, 1 / max(solver.surrogate_share, 1e-9)))
                    done, rows = rows[better], rows[~better]
                    mean[done], std[done] = found.mean[better], np.sqrt(found.variance[better])
                    error[done] = std[done] / np.sqrt(found.size[better, None])
                    evidence[done], reliable[done] = found.log_evidence[better], True
                found = solver.moments(data[rows])
                mean[rows], std[rows], error[rows] = solver.estimates(found)
                evidence[rows], reliable[rows] = found.log_evidence, found.converged & (found.size >= FEWEST)
        if not reliable.all():
            _warn_unreliable(f"rows {listing(np.flatnonzero(~reliable))} (counted from 0) are")
        return Estimate(mean, std, error, evidence, reliable, self.names, self.notes)

    def sample(self, data: DataLike, n: int = 1_000) -> Array:
        """Draws of the inputs for one data set.

        Parameters
        ----------
        data : array (sensors,), or dict by sensor
        n : int

        Returns
        -------
        array (n, d)
            As `Inputs.sample` gives them. ArviZ takes `draws[None]` as one chain.

        Examples
        --------
        >>> post.sample([2.0, 0.6], 500).shape
        (500, 2)
        """
        rows, n = self.solver.forward.sensors.rows(data), checked_count(n, "n", MOST_DRAWS)
        if len(rows) != 1:
            raise InputError(f"sample takes one data set, but data has {len(rows)} rows.")
        with self._working():
            sample, sampler = self.solver.weighted_sample(rows[0])
            rng = np.random.default_rng(self.solver.seed)
            if not (sample.converged and sample.size >= FEWEST):
                _warn_unreliable("these data are")
            if sampler is None:
                scores = sample.scores[rng.permutation(resampled(sample.weights, n, rng))].astype(float)
            else:
                scores = np.vstack([sampler.draws(sample, part.stop - part.start) for part in blocks(n, 1, 20_000)])
        return self.solver.forward.prior.decode(self.solver.forward.params(special.ndtr(scores)))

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
            return calibration(self.solver, checked_count(n, "n", MOST_DRAWS), runs, level)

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

    def _box(self, radius: Any, centre: Any) -> Any:
        if radius is None:
            return None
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


def _warn_unreliable(subject: str) -> None:
    warn(
        f"The results for {subject} not reliable: the model cannot produce such data with this prior and noise, "
        "or the sampler did not settle."
    )


def invert(
    forward: Surrogate[Any] | Callable[[Array], Any] | RunTable | PathLike | tuple[PointsLike, Any],
    prior: InputsLike | None = None,
    observe: ReadingLike | Callable[[Any], Any] | None = None,
    noise: ArrayLike | Mapping[str, float] | Laplace | None = None,
    qoi: ReadingLike | Callable[[Array, Any], Any] | None = None,
    seed: int = 0,
    *,
    points: int | None = None,
    names: Sequence[str] | None = None,
    sensors: Sequence[str] | None = None,
    effort: EffortName = "normal",
) -> Posterior:
    """The posterior for data = observe(forward(y)) + noise, where y has the distribution `prior`.

    Parameters
    ----------
    forward : Surrogate, callable or stored runs
        A callable takes (n, d) points to n fields. Stored runs are a run table, a path or a pair (params, values).
        Where runs fail the prior is cut off, and the result says so.
    prior : optional
        As `inputs` in `fit`. By default the inputs of the surrogate or the store.
    observe : matrix (sensors, K), names of outputs, dict of matrices by quantity, or callable, optional
        A callable takes a batch of fields. By default every output is a sensor.
    noise : float, array (sensors,), covariance (sensors, sensors), dict by sensor, or Laplace
        A number is a standard deviation. A surrogate's own error is added to it.
    qoi : "field", any form of `observe`, or callable (params, fields) → (n, q), optional
        What to estimate. By default the inputs, with a probability for each value of a category.
    seed : int
    points : int, optional
        How many points of the prior to evaluate, a power of 2. By default 16,384 at first, and more as needed.
    names, sensors : list of str, optional
        Of the quantities of interest, and of the sensors. Labelled data and noise are matched to the sensors by name.
    effort : {"quick", "normal", "thorough"}
        Of the fit to stored runs, which serves wherever the runs themselves are too few.

    Returns
    -------
    Posterior

    Examples
    --------
    The examples of `Posterior` and `DataMap` use this posterior.

    >>> post = bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=0.1, sensors=["start", "end"], points=2**14)
    >>> post.expect({"end": 0.6, "start": 2.0}).mean.round(1)
    array([[1.2, 2. ]])
    """
    if noise is None:
        raise InputError("noise is required: the standard deviation of the sensors' error, or its covariance.")
    seed, runs = checked_count(seed, "seed", least=0), None
    if points is not None and not (
        isinstance(points, Integral) and 2**10 <= points <= 2**24 and points.bit_count() == 1
    ):
        raise InputError(f"points must be a power of 2 from 1,024 to 16,777,216, not {points!r}.")
    laws = None if prior is None else as_inputs(prior)
    if isinstance(forward, str | os.PathLike | tuple | RunTable):
        if isinstance(forward, tuple) and len(forward) != 2:
            raise InputError("Stored runs must be a pair (params, values).")
        params, values = forward if isinstance(forward, tuple) else (forward, None)
        runs = gathered(params, values, laws)
        forward = _fitted(runs, laws, observe, noise, effort, seed)
    if isinstance(forward, Surrogate):
        model = of_model(forward.model, _prior_for(forward.model, laws), observe, qoi)
    elif not callable(forward):
        raise InputError(f"forward must be a surrogate, a function or stored runs, not {type(forward).__name__}.")
    elif (own := laws or getattr(forward, "inputs", None)) is None:
        raise InputError("A solver needs a prior: a list, or a dict by name, of (low, high) or distributions.")
    else:
        model = of_solver(forward, as_inputs(own), observe, qoi)
    if not model.prior.laws:
        raise InputError("Every input of the prior is fixed, so there is nothing to infer.")
    if names is not None:
        if len(names) != len(model.names):
            raise InputError(f"names has {len(names)} entries, but there are {len(model.names)} quantities.")
        model = replace(model, names=tuple(map(str, names)))
    if sensors is not None:
        if len(sensors) != model.sensors.count:
            raise InputError(f"sensors has {len(sensors)} names, but there are {model.sensors.count} sensors.")
        named = Sensors(len(sensors), tuple(map(str, sensors)), strict=True)
        model = replace(model, readings=replace(model.readings, sensors=named))
    likelihood = checked_noise(noise, model.sensors)
    if isinstance(forward, Surrogate) and forward.model.cost > SLOW and points is None:
        with progress.showing("Speeding up the surrogate"):
            model = distilled(model, likelihood, seed)
    posterior = Posterior(
        Solver(model, likelihood, seed, points), None if runs is None else Direct.of(runs, model, likelihood)
    )
    if model.failures:
        warn(posterior.notes[0])
    return posterior


def _fitted(
    runs: RunTable, prior: Inputs | None, observe: Any, noise: Any, effort: EffortName, seed: int
) -> Surrogate[Any]:
    """A fit takes a while, so the noise is checked first."""
    if not callable(observe) and named_columns(getattr(noise, "scale", noise)) is None:
        count = runs.outputs.size if observe is None else as_weights(observe, runs.outputs, "observe").matrix.shape[0]
        checked_noise(noise, Sensors(count))
    inputs = runs.inputs
    if inputs is None and prior is not None and not prior.outside(prior.table(runs.params, "params")):
        inputs = prior
    return fit(runs, None, inputs, effort=effort, seed=seed, drop_failed=True)


def _prior_for(model: Model, prior: Inputs | None) -> Inputs:
    """The prior with its inputs in the model's order. A `Curve()` in it stands for the model's own."""
    inputs = model.inputs
    if prior is None:
        check_distribution(inputs, model.sample.points)
        return inputs
    if len(prior) != len(inputs):
        raise InputError(f"prior has {len(prior)} inputs, but the surrogate has {len(inputs)}.")
    if prior.named and (inputs.named or all(find_names(inputs.names, prior.names))):
        prior = prior.reordered(inputs.names, "prior")
    marginals = [given if given.width else own for given, own in zip(prior.marginals, inputs.marginals, strict=True)]
    prior = replace(prior, marginals=marginals, names=prior.names if prior.named else inputs.names, groups=None)
    if beyond := inputs.outside(inputs.recoded(prior.from_reference(prior.sample_reference(1_000)), prior)):
        warn(f"The prior reaches outside the surrogate's inputs, where it extrapolates: {beyond}.")
    return prior
