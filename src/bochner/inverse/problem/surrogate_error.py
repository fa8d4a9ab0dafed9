"""A surrogate's error at the sensors and in the quantities of interest, from its held-out runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner.arrays import BLOCK, Array, blocks, squares
from bochner.inverse.problem.readings import Readings
from bochner.model.held_out import common_rows
from bochner.model.model import Model
from bochner.model.nearby import Nearby

MOST_HELD_OUT = 1_000
# The usual error leaves out how far a run's exceeds this many times the median. Such runs count where they lie.
OUTLYING = 3.0


@dataclass(frozen=True)
class SurrogateError:
    at_sensors: Array  # (m, K), for each held-out run
    in_qoi: Array | float  # the root mean square
    # From points of the prior, as a table, to the error among them: rows R with covariance RᵀR at the sensors, and the
    # root mean square in the QoI.
    near: Callable[[Array], tuple[Array, Array | float]]

    @cached_property
    def covariance(self) -> Array:
        """At the sensors, for a usual point."""
        errors = self.at_sensors
        units = np.quantile(np.abs(errors), 0.75, axis=0)
        sizes = np.sqrt(squares(errors[:, units > 0] / units[units > 0]))
        if (most := OUTLYING * np.median(sizes)) > 0:
            errors = errors * (most / np.maximum(sizes, most))[:, None]
        covariance = errors.T @ errors / len(errors)
        # New errors leave the span of the held-out ones, and more so the fewer of those there are.
        return covariance + np.diag(covariance.diagonal()) * min(0.5, errors.shape[1] / len(errors))


def held_out_error(
    model: Model, readings: Readings, reference: Callable[[Array], Array], logarithmic: bool
) -> SurrogateError:
    """`readings` takes tables of the model's own inputs, and `reference` takes those of the prior to the model."""
    tested = common_rows(part.validation.held_out for part in model.parts)[:MOST_HELD_OUT]
    count, points = readings.sensors.count, model.sample.points[tested]

    def errors(chosen: Array) -> list[Array]:
        """At the sensors and in the QoI, for some of the tested runs."""
        rows, table = tested[chosen], model.inputs.from_reference(points[chosen])
        pairs = [part.held_out_fields(np.searchsorted(part.validation.held_out.rows, rows)) for part in model.parts]
        with np.errstate(all="ignore"):
            predicted, true = (readings(table, model.outputs.join(fields)) for fields in zip(*pairs, strict=True))
            change = predicted - true
            if logarithmic:  # close to the logarithm of the ratio, and finite where a prediction is negative
                change[:, :count] *= 2 / (np.abs(predicted) + np.abs(true))[:, :count]
        # A prediction that `observe` cannot read is as wrong as the readings vary.
        spread = np.where(np.isfinite(true), true, 0.0).std(axis=0)
        return np.hsplit(np.where(np.isfinite(change), change, np.where(np.isfinite(true), spread, 0.0)), [count])

    def in_qoi(weights: Array) -> Array | float:
        if not readings.wanted.needs_outputs:
            return 0.0
        if kept is not None:
            return np.sqrt(weights @ kept**2)
        rows = np.flatnonzero(weights)
        parts = (rows[block] for block in blocks(len(rows), model.outputs.size))
        return np.sqrt(sum(weights[part] @ errors(part)[1] ** 2 for part in parts))

    def near(table: Array) -> tuple[Array, Array | float]:
        weights = nearby.weights(reference(table))
        return at_sensors * np.sqrt(weights)[:, None], in_qoi(weights)

    keeps_qoi = len(tested) * readings.wanted.count <= BLOCK
    found = (errors(np.arange(len(tested))[block]) for block in blocks(len(tested), model.outputs.size))
    at_sensors, own = map(np.vstack, zip(*((a, b if keeps_qoi else b[:, :0]) for a, b in found), strict=True))
    kept, nearby = own if keeps_qoi else None, Nearby(model, tested)
    return SurrogateError(at_sensors, in_qoi(np.full(len(tested), 1 / len(tested))), near)
