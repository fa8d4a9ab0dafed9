"""The forward map G and the QoI, as one function of points drawn from the prior."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bochner import progress
from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError
from bochner.inverse import readings
from bochner.inverse.readings import Reading
from bochner.methods.maps import Affine, Map, Sum, chain
from bochner.spaces.inputs import Inputs
from bochner.surrogate.model import Surrogate
from bochner.surrogate.sampling import EVALUATED

# Prior points for a solver, whose cost is unknown. A surrogate gets as many as BUDGET multiplications pay for.
SOLVER_POINTS, FEWEST_POINTS, MOST_POINTS, BUDGET = 2**17, 2**16, 2**20, 1e12
TRIED = 16


@dataclass(frozen=True)
class Forward:
    """The QoI is `features`, or `expand(features)` where a surrogate's coordinates are fewer."""

    prior: Inputs
    evaluate: Callable[[Array], Array]  # parameters (n, d) to sensors and features side by side; NaN where it fails
    sensors: int
    features: int
    names: tuple[str, ...]  # of the QoI
    points: int  # how many prior points it can afford
    expand: Affine | None = None
    sensor_error: Array | None = None  # the covariance of a surrogate's error at the sensors
    qoi_error: Array | float = 0.0  # the root mean square of its error in the QoI
    failures: list[str] = field(default_factory=list)  # why runs failed, once some have

    def at(self, levels: Array) -> tuple[Array, Array]:
        """Predicted data and features at points of the unit cube."""
        both = self.evaluate(self.params(levels))
        both[~np.isfinite(both).all(axis=1)] = np.nan
        if not self.failures and np.isnan(both[:, 0]).any():
            self.failures.append("it gives NaN or infinity")
        return both[:, : self.sensors], both[:, self.sensors :]

    def params(self, levels: Array) -> Array:
        return self.prior.from_reference(self.prior.from_unit(levels))

    def quantities(self, features: Array) -> Array:
        return features if self.expand is None else self.expand(features)


def _names(prior: Inputs, quantity: Reading | None) -> tuple[str, ...]:
    return prior.names if quantity is None else tuple(f"q{k + 1}" for k in range(quantity.count))


def read(params: Array, fields: Array, sensors: Reading, quantity: Reading | None) -> Array:
    """Sensors and QoI of runs, side by side. The user's functions never see a failed run."""
    sound = np.isfinite(fields.reshape(len(fields), -1)).all(axis=1)
    both = np.full((len(params), sensors.count + (quantity.count if quantity else params.shape[1])), np.nan)
    if sound.any():
        params, fields = params[sound], fields[sound]
        both[sound] = np.hstack([sensors(params, fields), quantity(params, fields) if quantity else params])
    return both


def of_solver(solver: Callable[[Array], Any], prior: Inputs, observe: Any, qoi: Any) -> Forward:
    """A point at which the solver raises an error, or gives NaN, has failed."""
    failures: list[str] = []

    def solve(params: Array) -> list[tuple[Array, Array | None]]:
        """Stretches of the points with their fields, which are None at a point that raises an error."""
        try:
            fields = solver(params.copy())
        except Exception as error:
            if len(params) > 1:
                return [*solve(params[: len(params) // 2]), *solve(params[len(params) // 2 :])]
            failures[:] = failures or [f"{type(error).__name__}: {error}"]
            return [(params, None)]
        fields = real_array(fields, "forward's result")
        if fields.shape[:1] != (len(params),):
            raise InputError(f"forward must give one row for each of {len(params)} points, but gave {fields.shape}.")
        return [(params, fields)]

    for count in (TRIED, 16 * TRIED):
        tried = (run for y, u in solve(prior.sample(count)) if u is not None for run in zip(y, u, strict=True))
        if sound := [(y, u) for y, u in tried if np.isfinite(u).all()]:
            break
    else:
        raise InputError(f"forward fails on all of {count} points of the prior: {(failures or ['it gives NaN'])[0]}")
    params, fields = (np.array(part) for part in zip(*sound, strict=True))
    sensors, quantity = readings.sensors(observe, params, fields), readings.quantities(qoi, params, fields)
    failed, names = np.full((1, *fields.shape[1:]), np.nan), _names(prior, quantity)

    def evaluate(params: Array) -> Array:
        parts = []
        for rows in blocks(len(params), failed.size + 500):
            progress.checkpoint()
            solved = np.concatenate([failed if part is None else part for _, part in solve(params[rows])])
            parts.append(read(params[rows], solved, sensors, quantity))
        return np.vstack(parts)

    return Forward(prior, evaluate, sensors.count, len(names), names, SOLVER_POINTS, failures=failures)


def of_surrogate(s: Surrogate, prior: Inputs, observe: Any, qoi: Any) -> Forward:
    params = s.inputs.from_reference(s.sample.points[:TRIED])
    fields = s.shaped(s.basis.fields(s.sample.targets[: min(TRIED, max(2, 4_000_000 // len(s.basis.offset)))]))
    params, rank = params[: len(fields)], len(s.basis.vectors)
    sensors, quantity = readings.sensors(observe, params, fields), readings.quantities(qoi, params, fields)
    names, expand = _names(prior, quantity), None
    if isinstance(qoi, str) and s.output_names:
        names = s.output_names

    def linear(reading: Reading) -> Affine:
        return Affine((reading.matrix @ s.basis.vectors.T).T, reading.matrix @ s.basis.offset)

    if sensors.function or (quantity and quantity.function):
        step = max(1, min(EVALUATED, 2_000_000 // len(s.basis.offset)))

        def block(params: Array, reference: Array) -> Array:
            return read(params, s.shaped(s.basis.fields(s.map(reference))), sensors, quantity)
    else:
        step, parts = EVALUATED, [linear(sensors), *([linear(quantity)] if quantity else [])]
        if quantity and quantity.count > rank > 0:
            expand, parts[1] = parts[1], Affine(np.eye(rank), np.zeros(rank))
        narrowed = _followed(s.map, Affine(np.hstack([p.matrix for p in parts]), np.hstack([p.shift for p in parts])))

        def block(params: Array, reference: Array) -> Array:
            return narrowed(reference) if quantity else np.hstack([narrowed(reference), params])

    def evaluate(params: Array) -> Array:
        reference = s.inputs.to_reference(params)
        tasks = [partial(block, params[rows], reference[rows]) for rows in blocks(len(params), 1, step)]
        both = np.vstack(progress.side_by_side(tasks))
        both[s.likely_to_fail(reference)] = np.nan
        return both

    sensor_error, qoi_error = _errors(s, sensors, quantity)
    points = int(np.clip(2 ** np.floor(np.log2(BUDGET / (s.cost + 1))), FEWEST_POINTS, MOST_POINTS))
    failures = [] if s.failed is None else ["some of the runs that the surrogate was fitted to failed"]
    features = rank if expand else len(names)
    return Forward(prior, evaluate, sensors.count, features, names, points, expand, sensor_error, qoi_error, failures)


def _followed(fitted: Map, last: Affine) -> Map:
    """`last` after `fitted`, taken into each member of a blend so that no member forms all the coordinates."""
    if not isinstance(fitted, Sum):
        return chain(fitted, last)
    return Sum(tuple(_followed(term, Affine(last.matrix) if k else last) for k, term in enumerate(fitted.terms)))


def _errors(s: Surrogate, sensors: Reading, quantity: Reading | None) -> tuple[Array, Array | float]:
    (missed, factors), known, changes = s.held_out_errors(), s.validation, []
    for rows in blocks(min(len(missed), 1_000), len(factors)):
        params, fields = (
            s.inputs.from_reference(s.sample.points[known.rows[rows]]),
            s.basis.fields(known.held_out[rows]),
        )
        others = fields - factors * (missed[rows] @ s.basis.vectors)
        first, second = (read(params, s.shaped(u), sensors, quantity) for u in (fields, others))
        change = np.nan_to_num(first - second)
        changes.append((change[:, : sensors.count], (change[:, sensors.count :] ** 2).sum(axis=0)))
    errors = np.vstack([change for change, _ in changes])
    covariance = errors.T @ errors / len(errors)
    # New errors leave the span of the held-out ones, and more so the fewer of those there are.
    covariance += np.diag(covariance.diagonal()) * min(0.5, sensors.count / len(errors))
    return covariance, np.sqrt(sum(square for _, square in changes) / len(errors))
