"""`observe` and `qoi`: what is read from a run, checked and brought to one form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, real_array
from bochner.errors import InputError

# The noise covariance is a dense matrix of this order, and each particle costs its square.
MOST_SENSORS = 2_000


@dataclass(frozen=True)
class Reading:
    """Numbers read from runs: by a (count, K) matrix on the flattened field, or else by a function."""

    count: int
    matrix: Any = None
    function: Callable[[Array, Array], Any] | None = None
    name: str = ""

    def __call__(self, params: Array, fields: Array) -> Array:
        """(n, d) and (n, *field shape) to (n, count)."""
        if self.function is None:
            return np.asarray((self.matrix @ fields.reshape(len(fields), -1).T).T)
        values = real_array(self.function(params, fields), self.name)
        if values.shape[:1] != (len(fields),) or (self.count and values.size != len(fields) * self.count):
            raise InputError(f"{self.name} must give one row for each of {len(fields)} runs, but gave {values.shape}.")
        return values.reshape(len(fields), -1).astype(float, copy=False)


def _reading(given: Any, name: str, params: Array, fields: Array) -> Reading:
    outputs = fields[0].size
    if callable(given):
        return Reading(Reading(0, None, given, name)(params, fields).shape[1], None, given, name)
    if given is None:
        return Reading(outputs, sparse.eye_array(outputs, format="csr"))
    matrix: Any = sparse.csr_array(given) if sparse.issparse(given) else real_array(given, name).astype(float)
    if not {matrix.shape, matrix.shape[1:]} & {(outputs,), fields.shape[1:] or (1,)}:
        raise InputError(f"{name} has shape {matrix.shape}, but a run has {outputs} outputs. Give rows of that length.")
    if not np.isfinite(abs(matrix).sum()):
        raise InputError(f"{name} holds NaN or infinite entries.")
    matrix = matrix.reshape(-1, outputs)
    return Reading(matrix.shape[0], matrix)


def sensors(observe: Any, params: Array, fields: Array) -> Reading:
    """`params` and `fields` are a few runs to try a function on."""
    reading = _reading((lambda _, u: observe(u)) if callable(observe) else observe, "observe", params, fields)
    if not 0 < reading.count <= MOST_SENSORS:
        raise InputError(
            f"There are {reading.count:,} sensors, and the limit is {MOST_SENSORS:,}. Choose with observe."
        )
    return reading


def quantities(qoi: Any, params: Array, fields: Array) -> Reading | None:
    """None stands for the parameters."""
    if isinstance(qoi, str) and qoi != "field":
        raise InputError(f"qoi must be None, 'field', a matrix or a function, not {qoi!r}.")
    return None if qoi is None else _reading(None if isinstance(qoi, str) else qoi, "qoi", params, fields)
