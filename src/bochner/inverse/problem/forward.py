"""The forward map G and the QoI, as one function of points drawn from the prior."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bochner import progress
from bochner.arrays import BLOCK, Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError
from bochner.inverse.problem.readings import Readings
from bochner.inverse.problem.sensors import Sensors
from bochner.inverse.problem.surrogate_error import SurrogateError, held_out_error
from bochner.maps.base import EVALUATED, Map
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine, followed_by
from bochner.model.model import Model
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.scores import from_scores
from bochner.spaces.outputs.outputs import Outputs

# Prior points for a solver, whose cost is unknown. A surrogate gets as many as BUDGET multiplications pay for.
SOLVER_POINTS, FEWEST_POINTS, MOST_POINTS, BUDGET = 2**17, 2**16, 2**20, 1e12
# Points on which the user's functions are first tried.
TRIED = 16
FAILS = "The simulator fails on part of the prior ({})"


@dataclass(frozen=True)
class Formula:
    """A surrogate's readings in a form that JAX can differentiate."""

    reference: Callable[[Array], Array]  # from a table of the prior to the map's argument, one coordinate at a time
    readings: Callable[[Any], Any]


@dataclass(frozen=True)
class Forward:
    """From normal scores to readings and features.

    The scores are those of the prior, and then those of the noise's unknowns. The features end with the values of those
    unknowns. The QoI is the features before them, or `expand` of those where a surrogate's coordinates are fewer.
    """

    prior: Inputs
    evaluate: Callable[[Array], Array]  # a table of the prior to sensors and features side by side; NaN where it fails
    readings: Readings
    names: tuple[str, ...]  # of the QoI
    points: int  # how many prior points it can afford
    expand: Affine | None = None
    error: SurrogateError | None = None
    formula: Formula | None = None
    failures: list[str] = field(default_factory=list)  # why points were left out, once some have been
    unknowns: Inputs | None = None  # of the noise
    logarithmic: bool = False  # whether it gives the readings' logarithms

    @property
    def sensors(self) -> Sensors:
        return self.readings.sensors

    @property
    def unknown_names(self) -> tuple[str, ...]:
        return () if self.unknowns is None else tuple(self.unknowns.names)

    @property
    def dimension(self) -> int:
        return len(self.prior.laws) + len(self.unknown_names)

    @property
    def features(self) -> int:
        return len(self.names if self.expand is None else self.expand.matrix) + len(self.unknown_names)

    @property
    def qoi_error(self) -> Array | float:
        return 0.0 if self.error is None else self.error.in_qoi

    @cached_property
    def vectors(self) -> Array | None:
        """The linear part of `quantities`, unless that is the identity."""
        if self.expand is None or self.unknowns is None:
            return None if self.expand is None else self.expand.matrix
        return linalg.block_diag(self.expand.matrix, np.eye(len(self.unknown_names)))

    def at(self, scores: Array) -> tuple[Array, Array]:
        """Readings and features, with rows of NaN where the point fails."""
        both, count = self.evaluate(self.params(scores)), self.sensors.count
        both[~np.isfinite(both).all(axis=1)] = np.nan
        if not self.failures and np.isnan(both[:, 0]).any():
            self.failures.append(FAILS.format("it gives NaN or infinity"))
        if self.logarithmic:
            if (negative := (both[:, :count] <= 0).any(axis=1)).any() and not self.failures:
                source = "simulator" if self.error is None else "surrogate"
                self.failures.append(f"The {source} gives readings of 0 or less, which relative noise rules out")
            both[negative] = np.nan
            both[:, :count] = np.log(both[:, :count])
        features = both[:, count:]
        return both[:, :count], features if self.unknowns is None else np.hstack([features, self.noise_at(scores)])

    def params(self, scores: Array) -> Array:
        return from_scores(self.prior, scores[:, : len(self.prior.laws)])

    def noise_at(self, scores: Array) -> Array:
        """(n, g): the noise's unknowns."""
        own = scores[:, len(self.prior.laws) :]
        return own if self.unknowns is None else from_scores(self.unknowns, own)

    def noise_in(self, features: Array) -> Array:
        return features[..., features.shape[-1] - len(self.unknown_names) :]

    def quantities(self, features: Array) -> Array:
        """The QoI, and then the noise's unknowns."""
        if self.expand is None:
            return features
        return np.concatenate([self.expand(features[..., : len(self.expand.matrix)]), self.noise_in(features)], axis=-1)

    def padded(self, of_qoi: Array | float) -> Array:
        """With zeros for the noise's unknowns."""
        return np.r_[np.broadcast_to(of_qoi, len(self.names)), np.zeros(len(self.unknown_names))]


@dataclass(frozen=True)
class Emulated(Forward):
    """A forward map whose `evaluate` takes the prior's scores. It gives the readings as the likelihood takes them, and
    then the features unless those are the inputs."""

    def at(self, scores: Array) -> tuple[Array, Array]:
        readings, features = np.hsplit(self.evaluate(scores[:, : len(self.prior.laws)]), [self.sensors.count])
        if not self.readings.wanted.needs_outputs:
            features = self.readings.wanted(self.params(scores), readings)
        return readings, np.hstack([features, self.noise_at(scores)])

    @staticmethod
    def of(forward: Forward, evaluate: Callable[[Array], Array]) -> Emulated:
        """The same problem, with another model of it."""
        same: dict[str, Any] = {own.name: getattr(forward, own.name) for own in fields(forward)}
        return replace(Emulated(**same), evaluate=evaluate)


def of_solver(solver: Callable[[Array], Any], prior: Inputs, observe: Any, qoi: Any) -> Forward:
    """A point at which the solver raises an error, or gives NaN, has failed."""
    failures: list[str] = []

    def solve(table: Array) -> list[RunTable | None]:
        """The runs of stretches of the points, and None for a point that raises an error."""
        try:
            results = solver(prior.decode(table).copy())
        except Exception as error:
            if len(table) > 1:
                return [*solve(table[: len(table) // 2]), *solve(table[len(table) // 2 :])]
            failures[:] = failures or [FAILS.format(f"{type(error).__name__}: {error}")]
            return [None]
        try:
            return [RunTable.of(table, results)]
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
        raise InputError(f"forward fails on all of {count} points of the prior. {(failures or ['It gives NaN'])[0]}.")
    readings = Readings.of(observe, qoi, prior, outputs, table[succeeded], flat[succeeded])

    def evaluate(table: Array) -> Array:
        parts = []
        for rows in blocks(len(table), outputs.size + 500):
            progress.checkpoint()
            parts.append(readings(table[rows], np.vstack([flat_rows(runs, outputs) for runs in solve(table[rows])])))
        return np.vstack(parts)

    return Forward(prior, evaluate, readings, readings.names, SOLVER_POINTS, failures=failures)


def of_model(model: Model, prior: Inputs, observe: Any, qoi: Any, logarithmic: bool) -> Forward:
    """`prior` has the model's inputs in their order."""
    size, rank = model.outputs.size, model.rank
    table = prior.from_reference(prior.sample_reference(min(TRIED, max(2, BLOCK // size))))
    reference_of = partial(_reference, model, prior)
    with np.errstate(all="ignore"):
        readings = Readings.of(observe, qoi, prior, model.outputs, table, model.at_reference(reference_of(table)))
        at_runs = Readings.of(observe, qoi, model.inputs, model.outputs, *_some_runs(model))
    failures = [] if model.sample.failed is None else [FAILS.format("some of the surrogate's runs failed")]
    readings = replace(readings, partial=any(part.geometry.domain for part in model.parts))
    observed, wanted, expand, cost = readings.observed, readings.wanted, None, model.cost
    for argument, own in (("observe", observed), ("qoi", wanted)):
        if own.matrix is not None and not (argument == "qoi" and isinstance(qoi, str) and qoi == "field"):
            model.check_readable(own.matrix, argument)
    if observed.function or (wanted.function and wanted.needs_outputs):
        step = max(1, min(EVALUATED, 2_000_000 // size))

        def block(table: Array, reference: Array) -> Array:
            with np.errstate(all="ignore"):
                read = readings(table, flat := model.at_reference(reference))
            if not failures and (lost := ~np.isfinite(read).all(axis=1) & np.isfinite(flat).all(axis=1)).any():
                culprit = "qoi" if np.isfinite(read[lost, : observed.count]).all() else "observe"
                failures.append(
                    f"{culprit} gives NaN or infinity on some of the surrogate's predictions, which go as low as "
                    f"{flat[lost].min():.2g}. If it takes a logarithm, fit the surrogate to the logarithms instead"
                )
            return read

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
        reference = reference_of(table)
        both = np.vstack(
            progress.side_by_side([partial(block, table[r], reference[r]) for r in blocks(len(table), 1, step)])
        )
        both[model.likely_to_fail(reference)] = np.nan
        return both

    sensing: Map | None = None if observed.function or not model.map.is_formula else model.narrowed(observed.matrix)
    return Forward(
        prior=prior,
        evaluate=evaluate,
        readings=readings,
        names=readings.names,
        points=int(np.clip(2 ** np.floor(np.log2(BUDGET / (cost + 1))), FEWEST_POINTS, MOST_POINTS)),
        expand=expand,
        error=held_out_error(model, at_runs, reference_of, logarithmic),
        formula=None if sensing is None else Formula(reference_of, sensing),
        failures=failures,
    )


def _reference(model: Model, prior: Inputs, table: Array) -> Array:
    return model.inputs.to_reference(model.inputs.recoded(table, prior))


def _some_runs(model: Model) -> tuple[Array, Array]:
    reference = model.sample.points[:2]
    return model.inputs.from_reference(reference), model.at_reference(reference)
