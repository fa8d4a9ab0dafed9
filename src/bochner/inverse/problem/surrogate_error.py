"""A surrogate's error at the sensors and in the quantities of interest, from its held-out runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner.arrays import BLOCK, Array, blocks, squares
from bochner.inverse.problem.readings import Readings
from bochner.model.held_out import common_rows
from bochner.model.model import Model

MOST_HELD_OUT = 1_000
# The error at a point is judged by this many of the nearest held-out runs.
NEIGHBOURS = 12
# Beyond the distance from other runs at which it was tested, the error grows as this power of that distance. On five
# problems a power of 2 missed 6 of 150 large errors, and this one none, for 2% of false alarms.
ORDER = 6
# Coordinates of each quantity that say where a run lies.
LEADING = 4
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
    from scipy.spatial import KDTree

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

    def scales(reference: Array, coordinates: list[Array], rows: Array | None = None) -> Array:
        """Of the bands, in root mean square over the quantities."""
        bands = [part.validation.band for part in model.parts]
        each = [band.scale(reference, own, rows) / band.typical for band, own in zip(bands, coordinates, strict=True)]
        return np.sqrt(np.mean(np.square(each), axis=0))

    def placed(reference: Array, coordinates: list[Array]) -> Array:
        """Two points are near each other if both their inputs and their outputs are."""
        leading = np.hstack([own[:, :LEADING] for own in coordinates]) / np.sqrt(len(coordinates))
        return np.clip(np.nan_to_num(np.hstack([reference * stretch, leading])), -1e50, 1e50)

    def near(table: Array) -> tuple[Array, Array | float]:
        """The nearest runs' errors, each grown by as much as the band is wider at the point than at the run.

        A held-out run tests the model only as far from the other runs as it lies. A point that is further from all of
        them gets a larger error.
        """
        joined = model.coordinates(here := reference(table))
        place = placed(here, coordinates := [joined[:, own] for own in model.modes])
        nearest = tree.query(place, ranks)[1]
        growth = scales(here, coordinates)[:, None] / at_runs[nearest]
        beyond = everywhere.query(place)[0] / isolation[nearest].max(axis=1)
        growth = np.maximum(growth, np.where(beyond > 1, np.minimum(beyond, 1e3) ** ORDER, 0)[:, None])
        weights = np.bincount(nearest.ravel(), (growth**2 / ranks).ravel(), len(tested)) / len(here) / np.sum(1 / ranks)
        return at_sensors * np.sqrt(weights)[:, None], in_qoi(weights)

    keeps_qoi = len(tested) * readings.wanted.count <= BLOCK
    found = (errors(np.arange(len(tested))[block]) for block in blocks(len(tested), model.outputs.size))
    at_sensors, own = map(np.vstack, zip(*((a, b if keeps_qoi else b[:, :0]) for a, b in found), strict=True))
    kept = own if keeps_qoi else None
    stretch = np.sqrt(sum(part.validation.band.stretch**2 for part in model.parts))
    places, ranks = (
        placed(model.sample.points, [p.targets for p in model.parts]),
        np.arange(NEIGHBOURS)[: len(tested)] + 1,
    )
    tree, everywhere = KDTree(places[tested]), KDTree(np.unique(places, axis=0))
    at_runs = scales(points, [part.targets[tested] for part in model.parts], tested)
    isolation = np.minimum(everywhere.query(places[tested], [2])[0][:, 0], 1e100) + 1e-12
    return SurrogateError(at_sensors, in_qoi(np.full(len(tested), 1 / len(tested))), near)
