"""Several experiments at known conditions, which share the unknown inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.inverse.problem.forward import Formula, Forward
from bochner.inverse.problem.readings import MOST_SENSORS, Reading, Readings, parameters
from bochner.inverse.problem.sensors import Sensors
from bochner.inverse.problem.surrogate_error import SurrogateError
from bochner.maps.elementary import Affine
from bochner.names import find_names, match_names, named_columns
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.variables import Fixed

# The value of some inputs in each experiment: a dict of columns, a list of dicts or a data frame.
type ConditionsLike = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def with_conditions(prior: Inputs, conditions: ConditionsLike | None) -> Inputs:
    """The prior, with the range of each condition that it fixes or lacks. One that it lacks comes last."""
    if conditions is None:
        return prior
    laws: dict[str, Any] = dict(prior.items())
    for name, values in _columns(conditions):
        known = next((prior.names[k] for k in find_names([name], prior.names)[0]), name)
        if known not in laws or isinstance(laws[known], Fixed):
            distinct = list(dict.fromkeys(values.tolist()))
            laws[known] = Choice(distinct) if isinstance(distinct[0], str | bool) else (min(distinct), max(distinct))
    added = np.eye(len(laws) - len(prior))
    return Inputs(laws, None if prior.correlation is None else linalg.block_diag(prior.correlation, added))


def _columns(conditions: ConditionsLike) -> list[tuple[str, Array]]:
    if not (columns := named_columns(conditions)):
        raise InputError("conditions must name inputs, with a value for each experiment, as in {'load': [1, 2, 5]}.")
    arrays = [np.array(values, dtype=object).ravel() for _, values in columns]
    if len({len(values) for values in arrays} - {1}) > 1 or not all(map(len, arrays)):
        raise InputError("conditions must give each input one value for each experiment.")
    return [(name, values) for (name, _), values in zip(columns, np.broadcast_arrays(*arrays), strict=True)]


@dataclass(frozen=True)
class Experiments:
    inputs: Inputs  # the unknown ones and the conditions
    positions: list[int]  # of the conditions among them
    values: Array  # (experiments, conditions), as in a table

    @staticmethod
    def of(inputs: Inputs, conditions: ConditionsLike) -> Experiments:
        names, columns = zip(*_columns(conditions), strict=True)
        positions = match_names(names, inputs.names, "The model", "input")
        if len(positions) == len(inputs):
            raise InputError("Every input is a condition, so there is nothing to infer.")
        if inputs.correlation is not None and np.count_nonzero(inputs.correlation[positions]) > len(positions):
            raise InputError("A condition cannot be correlated with another input. Give the others' prior alone.")
        coded = [
            inputs.marginals[j].encode(column, f"{name} in conditions")
            for j, name, column in zip(positions, names, columns, strict=True)
        ]
        if (values := np.hstack(coded)).shape[1] != len(positions) or not np.isfinite(values).all():
            raise InputError(f"conditions must give one finite value of {listing(names)} for each experiment.")
        return Experiments(inputs, positions, values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def unknown(self) -> Inputs:
        kept, matrix = np.delete(np.arange(len(self.inputs)), self.positions), self.inputs.correlation
        laws = {self.inputs.names[j]: self.inputs.marginals[j] for j in kept}
        return Inputs(laws, None if matrix is None else matrix[np.ix_(kept, kept)])

    @cached_property
    def columns(self) -> list[int]:
        """The conditions', in a table of all the inputs."""
        return [self.inputs.columns[j].start for j in self.positions]

    @cached_property
    def labels(self) -> list[str]:
        decoded = [self.inputs.marginals[j].decode(own) for j, own in zip(self.positions, self.values.T, strict=True)]
        words = [
            [
                f"{self.inputs.names[j]}={value:g}" if isinstance(value, float) else f"{self.inputs.names[j]}={value}"
                for value in own
            ]
            for j, own in zip(self.positions, decoded, strict=True)
        ]
        return [" ".join(row) for row in zip(*words, strict=True)]

    def tables(self, table: Array) -> Array:
        """From a table of the unknown inputs to one of all the inputs, with a row for each point and experiment."""
        full = np.empty((len(table), len(self), self.inputs.width))
        full[..., np.delete(np.arange(self.inputs.width), self.columns)] = table[:, None]
        full[..., self.columns] = self.values
        return full.reshape(-1, self.inputs.width)

    def named(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"{name} @ {label}" for label in self.labels for name in names)

    def readings(self, each: Readings) -> Readings:
        """Those of all the experiments, one after the other. They count and name the readings, but take none."""
        if (count := len(self) * each.sensors.count) > MOST_SENSORS:
            raise InputError(f"The experiments have {count:,} sensors in all, and the limit is {MOST_SENSORS:,}.")
        sensors = JoinedSensors(count, self.named(each.sensors.labels), each=each.sensors, design=self)
        own = Reading(len(self) * each.wanted.count, self.named(each.names))
        return Readings(
            sensors,
            Reading(count),
            own if each.wanted.needs_outputs else parameters(self.unknown),
            outputs=each.outputs,
        )

    def side_by_side(self, each: Readings, table: Array, both: Array) -> Array:
        """From sensors and features for the rows of `tables(table)`, to one row of those for each point."""
        sensed, features = np.hsplit(both, [each.sensors.count])
        features = features if each.wanted.needs_outputs else self._parameters(table, table)
        return np.hstack([sensed.reshape(len(table), -1), features.reshape(len(table), -1)])

    @cached_property
    def _parameters(self) -> Reading:
        return parameters(self.unknown)

    def joined(self, forward: Forward) -> Forward:
        """`forward` is that of one experiment, with all the inputs."""
        each, readings, count = forward.readings, self.readings(forward.readings), len(self)
        expand = forward.expand and Affine(
            np.kron(np.eye(count), forward.expand.matrix), np.tile(forward.expand.shift, count)
        )
        return replace(
            forward,
            prior=self.unknown,
            evaluate=lambda table: self.side_by_side(each, table, forward.evaluate(self.tables(table))),
            readings=readings,
            names=readings.names,
            points=max(2**14, forward.points >> (count - 1).bit_length()),
            expand=expand,
            error=forward.error and self._error(forward.error),
            formula=forward.formula and self._formula(forward.formula),
        )

    def _formula(self, each: Formula) -> Formula:
        return Formula(
            lambda table: each.reference(self.tables(table)).reshape(len(table), -1),
            lambda x: each.readings(x.reshape(len(x) * len(self), -1)).reshape(len(x), -1),
        )

    def _error(self, each: SurrogateError) -> SurrogateError:
        """The usual error is taken to be independent between experiments. Near a point, experiments share as much of
        it as they share neighbouring runs."""

        def tiled(parts: Sequence[Array | float]) -> Array | float:
            return np.concatenate(parts) if np.ndim(parts[0]) else 0.0

        def near(table: Array) -> tuple[Array, Array | float]:
            full = self.tables(table)
            sensed, wanted = zip(*(each.near(full[k :: len(self)]) for k in range(len(self))), strict=True)
            return np.hstack(sensed), tiled(wanted)

        rng = np.random.default_rng(0)
        shuffled = np.hstack([rng.permutation(each.at_sensors) for _ in range(len(self))])
        return SurrogateError(shuffled, tiled([each.in_qoi] * len(self)), near)


@dataclass(frozen=True)
class JoinedSensors(Sensors):
    each: Sensors = field(kw_only=True)
    design: Experiments = field(kw_only=True)

    @property
    def experiments(self) -> int:
        return len(self.design)

    @property
    def own_labels(self) -> tuple[str, ...]:
        return self.each.labels

    @property
    def condition_shares(self) -> Array:
        values = self.design.values
        shares = (values - values.min(axis=0)) / np.where(np.ptp(values, axis=0) > 0, np.ptp(values, axis=0), 1)
        return np.repeat(shares, self.each.count, axis=0)

    def rows(self, data: Any) -> Array:
        """One data set has a row for each experiment, or all of those in one row."""
        if (columns := named_columns(data)) is not None:
            names = [self.design.inputs.names[j] for j in self.design.positions]
            known = {k for places in find_names(names, [label for label, _ in columns]) for k in places}
            rows = self.each.rows(dict(column for k, column in enumerate(columns) if k not in known))
        elif np.size(data) % self.count == 0 and np.prod(np.shape(data)[1:]) in (1, self.count, self.each.count):
            rows = self.each.rows(np.reshape(data, (-1, self.each.count)))
        else:
            rows = self.each.rows(data)
        if len(rows) % self.experiments or not len(rows):
            raise InputError(
                f"data has {len(rows)} rows, but there are {self.experiments} experiments. Give each a row."
            )
        return rows.reshape(-1, self.count)

    def in_order(self, given: Any, where: str) -> Array:
        own = self.each.in_order(given, where)
        if own.shape == (self.each.count,) * 2:
            return np.kron(np.eye(self.experiments), own)
        return self.repeated(own) if own.ndim == 1 else own
