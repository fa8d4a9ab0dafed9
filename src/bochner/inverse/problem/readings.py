"""`observe` and `qoi`: what is read from a run, checked and brought to one form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, real_array
from bochner.errors import InputError
from bochner.inverse.problem.sensors import Sensors
from bochner.names import named_columns
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.weights import as_weights

# The noise covariance is a dense matrix of this order, and each particle costs its square.
MOST_SENSORS = 2_000


@dataclass(frozen=True)
class Reading:
    """Numbers read from runs: by a (count, K) matrix on the flat outputs, or else by a function."""

    count: int
    names: tuple[str, ...] | None = None
    matrix: Any = None
    function: Callable[[Array, Array], Array] | None = None
    needs_outputs: bool = True

    def __call__(self, table: Array, flat: Array) -> Array:
        """From the inputs' table (n, width) and flat outputs (n, K) to (n, count)."""
        return np.asarray((self.matrix @ flat.T).T) if self.function is None else self.function(table, flat)


@dataclass(frozen=True)
class Readings:
    """The sensors and the quantities of interest of one inverse problem."""

    sensors: Sensors
    observed: Reading
    wanted: Reading
    partial: bool = False  # whether NaN marks a place outside the shape, and not a failed run
    outputs: Outputs | None = None  # that they are read from

    @staticmethod
    def of(observe: Any, qoi: Any, prior: Inputs, outputs: Outputs, table: Array, flat: Array) -> Readings:
        """`table` and `flat` are a few runs to try a function on."""

        def reading(given: Any, argument: str) -> Reading:
            if callable(given):
                return _by_function(given, argument, prior, outputs, table, flat)
            if given is None:
                labels = tuple(outputs.labels()) if outputs.has_labels or argument == "qoi" else None
                return Reading(outputs.size, labels, sparse.eye_array(outputs.size, format="csr"))
            matrix, names, _ = as_weights(given, outputs, argument)
            return Reading(matrix.shape[0], names, matrix)

        observed = reading((lambda _, fields: observe(fields)) if callable(observe) else observe, "observe")
        if not 0 < observed.count <= MOST_SENSORS:
            raise InputError(
                f"There are {observed.count:,} sensors, and the limit is {MOST_SENSORS:,}. Choose with observe."
            )
        if qoi is None:
            wanted = parameters(prior)
        elif isinstance(qoi, str) and qoi != "field" and not outputs.has_labels and not outputs.find_labels([qoi])[0]:
            raise InputError(f"qoi must be None, 'field', names of outputs, a matrix or a function, not {qoi!r}.")
        else:
            wanted = reading(None if isinstance(qoi, str) and qoi == "field" else qoi, "qoi")
        names = observed.names or _selected_labels(observed.matrix, outputs)
        own_names = observed.names is not None and not all(outputs.find_labels(observed.names))
        return Readings(Sensors(observed.count, names, own_names, outputs), observed, wanted, outputs=outputs)

    def with_sensor_names(self, names: Sequence[str] | None) -> Readings:
        if names is None:
            return self
        if len(names) != self.sensors.count:
            raise InputError(f"sensors has {len(names)} names, but there are {self.sensors.count} sensors.")
        return replace(self, sensors=Sensors(len(names), tuple(map(str, names)), strict=True))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the quantities of interest."""
        return self.wanted.names or tuple(f"q{k + 1}" for k in range(self.wanted.count))

    def __call__(self, table: Array, flat: Array) -> Array:
        """Sensors and quantities of interest side by side. The user's functions never see a failed run."""
        succeeded = np.isfinite(flat).all(axis=1) | self.partial
        both = np.full((len(table), self.observed.count + self.wanted.count), np.nan)
        if succeeded.any():
            table, flat = table[succeeded], flat[succeeded]
            both[succeeded] = np.hstack([self.observed(table, flat), self.wanted(table, flat)])
        return both


def _by_function(
    function: Callable[..., Any], argument: str, prior: Inputs, outputs: Outputs, table: Array, flat: Array
) -> Reading:
    """The user's function gets points and fields in the user's form. If it returns named columns, those name it."""

    def returned(table: Array, flat: Array) -> tuple[Array, tuple[str, ...] | None]:
        result, names = function(prior.decode(table), outputs.split(flat)), None
        if (columns := named_columns(result)) is not None:
            result = np.column_stack([column for _, column in columns])
            names = tuple(name for name, _ in columns) if result.shape[1] == len(columns) else None
        values = real_array(result, argument)
        if values.shape[:1] != (len(flat),):
            raise InputError(f"{argument} must give one row for each of {len(flat)} runs, but gave {values.shape}.")
        return values.reshape(len(flat), -1).astype(float, copy=False), names

    first, names = returned(table, flat)

    def checked_values(table: Array, flat: Array) -> Array:
        if (values := returned(table, flat)[0]).shape[1] != first.shape[1]:
            raise InputError(f"{argument} must give one row of {first.shape[1]} for each run, but gave {values.shape}.")
        return values

    return Reading(first.shape[1], names, function=checked_values)


def parameters(prior: Inputs) -> Reading:
    """The inputs themselves. A category has no mean, so it gives the indicator of each of its values."""
    names, columns, levels = [], [], []
    for (name, variable), span in zip(prior.items(), prior.columns, strict=True):
        if isinstance(variable, Choice):
            names += [f"{name}={label}" for label in variable.labels]
            columns += [span.start] * len(variable.labels)
            levels += variable.values.tolist()
        else:
            names += prior.labels[span]
            columns += range(span.start, span.stop)
            levels += [np.nan] * variable.width
    values = np.array(levels)

    def read(table: Array, _: Array) -> Array:
        return (
            table
            if np.isnan(values).all()
            else np.where(np.isnan(values), table[:, columns], table[:, columns] == values)
        )

    return Reading(len(names), tuple(names), function=read, needs_outputs=False)


def _selected_labels(matrix: Any, outputs: Outputs) -> tuple[str, ...] | None:
    """The outputs' labels, if each row of the matrix picks one output."""
    if matrix is None:
        return None
    rows = sparse.csr_array(matrix)
    if (np.diff(rows.indptr) != 1).any() or (rows.data != 1).any() or len(set(rows.indices)) < len(rows.indices):
        return None
    labels = outputs.labels()
    return tuple(labels[k] for k in rows.indices)
