"""The forward map G and the QoI, as one function of points drawn from the prior."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bochner import progress
from bochner.arrays import BLOCK, Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError
from bochner.inverse.problem.readings import Readings
from bochner.inverse.problem.sensors import Sensors
from bochner.maps.base import EVALUATED
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine, followed_by
from bochner.model.held_out import common_rows
from bochner.model.model import Model
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.outputs import Outputs

# Prior points for a solver, whose cost is unknown. A surrogate gets as many as BUDGET multiplications pay for.
SOLVER_POINTS, FEWEST_POINTS, MOST_POINTS, BUDGET = 2**17, 2**16, 2**20, 1e12
# Points on which the user's functions are first tried, and held-out runs that give a surrogate's error.
TRIED, MOST_HELD_OUT = 16, 1_000


@dataclass(frozen=True)
class Forward:
    """The QoI is `features`, or `expand(features)` where a surrogate's coordinates are fewer."""

    prior: Inputs
    evaluate: Callable[[Array], Array]  # a table of the prior to sensors and features side by side; NaN where it fails
    readings: Readings
    features: int
    names: tuple[str, ...]  # of the QoI
    points: int  # how many prior points it can afford
    expand: Affine | None = None
    sensor_error: Array | None = None  # the covariance of a surrogate's error at the sensors
    qoi_error: Array | float = 0.0  # the root mean square of its error in the QoI
    failures: list[str] = field(default_factory=list)  # why runs failed, once some have

    @property
    def sensors(self) -> Sensors:
        return self.readings.sensors

    def at(self, levels: Array) -> tuple[Array, Array]:
        """Predicted data and features at points of the unit cube."""
        both = self.evaluate(self.params(levels))
        both[~np.isfinite(both).all(axis=1)] = np.nan
        if not self.failures and np.isnan(both[:, 0]).any():
            self.failures.append("it gives NaN or infinity")
        return both[:, : self.sensors.count], both[:, self.sensors.count :]

    def params(self, levels: Array) -> Array:
        return self.prior.from_reference(self.prior.from_unit(levels))

    def quantities(self, features: Array) -> Array:
        return features if self.expand is None else self.expand(features)


def of_solver(solver: Callable[[Array], Any], prior: Inputs, observe: Any, qoi: Any) -> Forward:
    """A point at which the solver raises an error, or gives NaN, has failed."""
    failures: list[str] = []

    def solve(table: Array) -> list[RunTable | None]:
        """The runs of stretches of the points, and None for a point that raises an error."""
        try:
            fields = solver(prior.decode(table).copy())
        except Exception as error:
            if len(table) > 1:
                return [*solve(table[: len(table) // 2]), *solve(table[len(table) // 2 :])]
            failures[:] = failures or [f"{type(error).__name__}: {error}"]
            return [None]
        try:
            return [RunTable.of(table, fields)]
        except InputError as error:
            raise InputError(f"forward must give one row for each of {len(table)} points: {error}") from None

    def flat_rows(runs: RunTable | None, outputs: Outputs) -> Array:
        return np.full((1, outputs.size), np.nan) if runs is None else outputs.flatten(runs.arrays)

    for count in (TRIED, 16 * TRIED):
        table = prior.from_reference(prior.sample_reference(count))
        solved = solve(table)
        if (first := next((runs for runs in solved if runs is not None), None)) is not None:
            outputs = first.outputs
            flat = np.vstack([flat_rows(runs, outputs) for runs in solved])
            if (succeeded := np.isfinite(flat).all(axis=1)).any():
                break
    else:
        raise InputError(f"forward fails on all of {count} points of the prior: {(failures or ['it gives NaN'])[0]}")
    readings = Readings.of(observe, qoi, prior, outputs, table[succeeded], flat[succeeded])

    def evaluate(table: Array) -> Array:
        parts = []
        for rows in blocks(len(table), outputs.size + 500):
            progress.checkpoint()
            parts.append(readings(table[rows], np.vstack([flat_rows(runs, outputs) for runs in solve(table[rows])])))
        return np.vstack(parts)

    return Forward(prior, evaluate, readings, len(readings.names), readings.names, SOLVER_POINTS, failures=failures)


def of_model(model: Model, prior: Inputs, observe: Any, qoi: Any) -> Forward:
    """`prior` has the model's inputs in their order."""
    size, rank = model.outputs.size, model.rank
    table = prior.from_reference(prior.sample_reference(min(TRIED, max(2, BLOCK // size))))
    readings = Readings.of(
        observe, qoi, prior, model.outputs, table, model.at_reference(_reference(model, prior, table))
    )
    readings = replace(readings, partial=any(part.geometry.domain for part in model.parts))
    observed, wanted, expand, cost = readings.observed, readings.wanted, None, model.cost
    for argument, own in (("observe", observed), ("qoi", wanted)):
        if own.matrix is not None and not (argument == "qoi" and isinstance(qoi, str) and qoi == "field"):
            model.check_readable(own.matrix, argument)
    if observed.function or (wanted.function and wanted.needs_outputs):
        step = max(1, min(EVALUATED, 2_000_000 // size))

        def block(table: Array, reference: Array) -> Array:
            return readings(table, model.at_reference(reference))

    else:
        step = EVALUATED
        if wanted.needs_outputs and wanted.count > rank > 0:
            sensed, expand = model.reading(observed.matrix), model.reading(wanted.matrix)
            expand = Affine(
                expand.matrix, np.where(abs(wanted.matrix) @ (model.presence() < 1.0) > 0, np.nan, expand.shift)
            )
            narrowed = followed_by(
                model.map, Affine(np.hstack([sensed.matrix, np.eye(rank)]), np.r_[sensed.shift, np.zeros(rank)])
            )
        else:
            matrices = [own.matrix for own in (observed, wanted) if own.needs_outputs]
            narrowed = model.narrowed(sparse.vstack([sparse.csr_array(own) for own in matrices], format="csr"))
            cost = narrowed.cost if any(part.geometry.field for part in model.parts) else cost

        def block(table: Array, reference: Array) -> Array:
            read = in_bulk(narrowed, reference)
            return read if wanted.needs_outputs else np.hstack([read, wanted(table, read)])

    def evaluate(table: Array) -> Array:
        reference = _reference(model, prior, table)
        both = np.vstack(
            progress.side_by_side([partial(block, table[r], reference[r]) for r in blocks(len(table), 1, step)])
        )
        both[model.likely_to_fail(reference)] = np.nan
        return both

    sensor_error, qoi_error = _errors(model, Readings.of(observe, qoi, model.inputs, model.outputs, *_some_runs(model)))
    return Forward(
        prior=prior,
        evaluate=evaluate,
        readings=readings,
        features=rank if expand else wanted.count,
        names=readings.names,
        points=int(np.clip(2 ** np.floor(np.log2(BUDGET / (cost + 1))), FEWEST_POINTS, MOST_POINTS)),
        expand=expand,
        sensor_error=sensor_error,
        qoi_error=qoi_error if wanted.needs_outputs else 0.0,
        failures=[] if model.sample.failed is None else ["some of the runs that the surrogate was fitted to failed"],
    )


def _reference(model: Model, prior: Inputs, table: Array) -> Array:
    return model.inputs.to_reference(model.inputs.recoded(table, prior))


def _some_runs(model: Model) -> tuple[Array, Array]:
    reference = model.sample.points[:2]
    return model.inputs.from_reference(reference), model.at_reference(reference)


def _errors(model: Model, readings: Readings) -> tuple[Array, Array]:
    """From held-out runs: the covariance of the model's error at the sensors, and its size in each quantity of
    interest."""
    tested = common_rows(part.validation.held_out for part in model.parts)[:MOST_HELD_OUT]
    sensors, at_sensors, squared = readings.sensors.count, [], np.zeros(readings.wanted.count)
    for rows in (tested[block] for block in blocks(len(tested), model.outputs.size)):
        table = model.inputs.from_reference(model.sample.points[rows])
        pairs = [part.held_out_fields(np.searchsorted(part.validation.held_out.rows, rows)) for part in model.parts]
        predicted, true = (readings(table, model.outputs.join(fields)) for fields in zip(*pairs, strict=True))
        change = np.nan_to_num(predicted - true)
        at_sensors.append(change[:, :sensors])
        squared += (change[:, sensors:] ** 2).sum(axis=0)
    errors = np.vstack(at_sensors)
    covariance = errors.T @ errors / len(errors)
    # New errors leave the span of the held-out ones, and more so the fewer of those there are.
    covariance += np.diag(covariance.diagonal()) * min(0.5, sensors / len(errors))
    return covariance, np.sqrt(squared / len(errors))
