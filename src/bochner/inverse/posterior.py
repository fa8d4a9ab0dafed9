"""`invert`, and the posterior that it returns."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, blocks
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files.runs import StoredRuns, read_runs
from bochner.files.store import RunSet
from bochner.inverse.amortizing import amortize
from bochner.inverse.calibration import Calibration, calibration
from bochner.inverse.cloud import resampled
from bochner.inverse.datamap import DataMap, checked_data
from bochner.inverse.distilling import SLOW, distilled
from bochner.inverse.forward import of_solver, of_surrogate
from bochner.inverse.noise import checked_noise
from bochner.inverse.regions import Box, lipschitz
from bochner.inverse.solving import FEWEST, Solver
from bochner.inverse.stored import Direct
from bochner.spaces.inputs import Inputs, match_names
from bochner.surrogate.fitting import fit
from bochner.surrogate.model import Surrogate
from bochner.surrogate.sampling import check_distribution

MOST_DRAWS = 10_000_000


@dataclass(frozen=True, repr=False)
class Estimate:
    """One row for each data set, and one column for each quantity of interest."""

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
            lines += [f"  and {len(self.names) - 10} more"] * (len(self.names) > 10)
        lines += [f"and {len(self.mean) - 3} more data sets"] * (len(self.mean) > 3)
        return "\n".join(lines + [f"note    {note}" for note in self.notes])


@dataclass(frozen=True, repr=False)
class Posterior:
    """What `invert` returns. Data are rows with one column a sensor, and NaN marks a missing one."""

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
        if self.solver.blur > 0.5:
            notes.append("The surrogate's error is larger than the noise, so more runs would sharpen the posterior.")
        return tuple(notes)

    def expect(self, data: Any) -> Estimate:
        """The posterior mean Z′/Z of the QoI for each row of `data`, with its deviation and numerical error."""
        solver, forward = self.solver, self.solver.forward
        data = checked_data(data, forward.sensors)
        mean, std, error = np.empty((3, len(data), len(self.names)))
        evidence, reliable = np.empty(len(data)), np.empty(len(data), dtype=bool)
        with self._working():
            for part in blocks(len(data), 40 + forward.sensors + 4 * len(self.names)):
                rows = np.arange(part.start, part.stop)
                if self.direct is not None:
                    found = self.direct.moments(data[rows])
                    better = found.sound & (found.size > max(FEWEST, 1 / max(solver.blur, 1e-9)))
                    done, rows = rows[better], rows[~better]
                    mean[done], std[done] = found.mean[better], np.sqrt(found.variance[better])
                    error[done] = std[done] / np.sqrt(found.size[better, None])
                    evidence[done], reliable[done] = found.log_evidence[better], True
                found = solver.moments(data[rows])
                mean[rows], std[rows], error[rows] = solver.estimates(found)
                evidence[rows], reliable[rows] = found.log_evidence, found.sound & (found.size >= FEWEST)
        if not reliable.all():
            _doubt(f"rows {listing(np.flatnonzero(~reliable))} (counted from 0) are")
        return Estimate(mean, std, error, evidence, reliable, self.names, self.notes)

    def sample(self, data: Any, n: int = 1_000) -> Array:
        """(n, d) draws of the parameters for one data set. ArviZ takes `draws[None]` as one chain."""
        rows, n = checked_data(data, self.solver.forward.sensors), checked_count(n, "n", MOST_DRAWS)
        if len(rows) != 1:
            raise InputError(f"sample takes one data set, but data has {len(rows)} rows.")
        with self._working():
            cloud, sampler = self.solver.cloud(rows[0])
            rng = np.random.default_rng(self.solver.seed)
            if not (cloud.sound and cloud.size >= FEWEST):
                _doubt("these data are")
            if sampler is None:
                scores = cloud.scores[rng.permutation(resampled(cloud.weights, n, rng))].astype(float)
            else:
                scores = np.vstack([sampler.draws(cloud, part.stop - part.start) for part in blocks(n, 1, 20_000)])
        return self.solver.forward.params(special.ndtr(scores))

    def amortize(
        self, method: str = "auto", radius: Any = None, centre: Any = 0.0, *, degree: int | None = None, tol: Any = None
    ) -> DataMap:
        """The map from data to the posterior's mean and deviation, built once and evaluated in microseconds.

        method: "polynomial" (Proposition 5.2 of Herrmann et al.), "rational" (5.3) or "relu" (Theorem 5.5), which
            serve Gaussian noise and up to three sensors; or a trained network, "network" (smooth), "network-relu" or
            "network-sine" (sine and ReLU, after Proposition 6.1). "auto" picks.
        radius, centre: the domain is the box centre ± radius. By default it is where simulated data fall.
        degree, tol: for the first three methods, the degree in each sensor, or else the largest error to aim for, in
            posterior deviations.
        """
        with self._working():
            return amortize(self.solver, method, self._box(radius, centre), degree, tol, self.notes)

    def calibrate(self, n: int = 100, runs: Any = None, level: float = 0.9) -> Calibration:
        """How often the posterior's central intervals hold the truth, on `n` simulated data sets.

        `runs` = (observed, qoi) are the noiseless sensor values and the QoI of new runs of the real simulator at draws
        of the prior. They also test the surrogate. Without them the forward map plays the truth.
        """
        with self._working():
            return calibration(self.solver, checked_count(n, "n", MOST_DRAWS), runs, level)

    def lipschitz(self, radius: float, centre: Any = 0.0) -> Array:
        """(q,): Proposition 4.2's Lipschitz constant of δ ↦ mean, on the Euclidean ball about `centre`."""
        with self._working():
            return lipschitz(self.solver, self._box(radius, centre))

    def _box(self, radius: Any, centre: Any) -> Any:
        return None if radius is None else Box.of(radius, centre, self.solver.forward.sensors)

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
        return f"Posterior({len(forward.prior)} inputs, {forward.sensors} sensors, {len(self.names)} quantities)"


def _doubt(subject: str) -> None:
    warn(
        f"The results for {subject} not reliable: the model cannot produce such data with this prior and noise, "
        "or the sampler did not settle."
    )


def invert(
    forward: Any,
    prior: Any = None,
    observe: Any = None,
    noise: Any = None,
    qoi: Any = None,
    seed: int = 0,
    *,
    points: int | None = None,
    names: Sequence[str] | None = None,
    effort: str = "normal",
) -> Posterior:
    """The posterior for data = observe(forward(y)) + noise, where y has the distribution `prior`.

    forward: a surrogate; a solver that takes (n, d) points to n fields; or stored runs, as a run store, its folder, a
        file of runs or a pair (params, values). Runs that fail are excluded from the prior, and the result says so.
    prior: as `inputs` in `fit`. It defaults to the inputs of a surrogate or a store.
    observe: None (all outputs), a (sensors, K) matrix, or a function of a batch of fields.
    noise: a standard deviation, one for each sensor, a covariance matrix, or `Laplace(scale)`. A surrogate's own error
        is added to it.
    qoi: None (the parameters), "field", a (q, K) matrix, or a function of batches (params, fields) that gives (n, q).
    points: how many points of the prior to evaluate, a power of 2. By default 16,384 at first, and more as needed.
    names: of the quantities of interest.
    effort: of the fit to stored runs, which serves wherever the runs themselves are too few.

    >>> invert(s, observe=sensors, noise=0.02).expect(data).mean
    """
    if noise is None:
        raise InputError("noise is required: the standard deviation of the sensors' error, or its covariance.")
    seed, runs = checked_count(seed, "seed", least=0), None
    if points is not None and not (
        isinstance(points, Integral) and 2**10 <= points <= 2**24 and points.bit_count() == 1
    ):
        raise InputError(f"points must be a power of 2 from 1,024 to 16,777,216, not {points!r}.")
    prior = prior if prior is None or isinstance(prior, Inputs) else Inputs(prior)
    if isinstance(forward, str | os.PathLike):
        forward = read_runs(forward, inputs=prior)
    if isinstance(forward, tuple | StoredRuns | RunSet):
        pair = forward if isinstance(forward, tuple) else forward.with_failures()
        runs = None if isinstance(forward, RunSet) and forward.chosen.any() else pair
        forward = _fitted(forward, pair, prior, observe, noise, effort, seed)
    if isinstance(forward, Surrogate):
        model = of_surrogate(forward, _prior_for(forward, prior), observe, qoi)
    elif not callable(forward):
        raise InputError(f"forward must be a surrogate, a function or stored runs, not {type(forward).__name__}.")
    elif (prior := prior or getattr(forward, "inputs", None)) is None:
        raise InputError("A solver needs a prior: a list, or a dict by name, of (low, high) or distributions.")
    else:
        model = of_solver(forward, prior if isinstance(prior, Inputs) else Inputs(prior), observe, qoi)
    if not len(model.prior.varying):
        raise InputError("Every input of the prior is fixed, so there is nothing to infer.")
    if names is not None:
        if len(names) != len(model.names):
            raise InputError(f"names has {len(names)} entries, but there are {len(model.names)} quantities.")
        model = replace(model, names=tuple(map(str, names)))
    law = checked_noise(noise, model.sensors)
    if isinstance(forward, Surrogate) and forward.cost > SLOW and points is None:
        with progress.showing("Speeding up the surrogate"):
            model = distilled(model, law, qoi is None, seed)
    solver = Solver(model, law, seed, points)
    posterior = Posterior(solver, None if runs is None else Direct.of(runs, model.prior, observe, qoi, solver.given))
    if model.failures:
        warn(posterior.notes[0])
    return posterior


def _fitted(
    source: Any, runs: Any, prior: Inputs | None, observe: Any, noise: Any, effort: str, seed: int
) -> Surrogate:
    """A fit takes a while, so the noise is checked first."""
    if len(runs) != 2:
        raise InputError("Stored runs must be a pair (params, values).")
    if not callable(observe):
        outputs = int(np.prod(np.shape(runs[1])[1:]))
        checked_noise(noise, outputs if observe is None else max(1, int(np.prod(np.shape(observe))) // max(outputs, 1)))
    if isinstance(source, RunSet):
        return fit(source, effort=effort, seed=seed)
    inside = prior is not None and not prior.outside(prior.table(runs[0], "params"))
    return fit(runs[0], runs[1], prior if inside else None, effort=effort, seed=seed, drop_failed=True)


def _prior_for(s: Surrogate, prior: Inputs | None) -> Inputs:
    """The prior with its inputs in the surrogate's order."""
    if prior is None:
        check_distribution(s.inputs, s.sample.points)
        return s.inputs
    if len(prior) != len(s.inputs):
        raise InputError(f"prior has {len(prior)} inputs, but the surrogate has {len(s.inputs)}.")
    if prior.named and s.inputs.named:
        order = match_names(s.inputs.names, prior.names, "prior")
        correlation = None if prior.correlation is None else prior.correlation[np.ix_(order, order)]
        prior = Inputs([prior.marginals[j] for j in order], correlation, s.inputs.names)
    if beyond := s.inputs.outside(prior.sample(1_000)):
        warn(f"The prior reaches outside the surrogate's inputs, where it extrapolates: {beyond}.")
    return prior if prior.named else replace(prior, names=s.inputs.names)
