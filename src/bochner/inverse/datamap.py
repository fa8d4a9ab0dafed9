"""A built data-to-QoI map, and the pieces that only such maps have."""

from typing import Any

import numpy as np

from bochner import relu
from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError, listing, warn
from bochner.files import container
from bochner.files.atomic import PathLike
from bochner.inverse.spread import Spread
from bochner.methods.maps import Affine, Map
from bochner.records import record


def checked_data(data: Any, sensors: int) -> Array:
    """(n, sensors). One data set may be a vector."""
    array = real_array(data, "data").astype(float, copy=False)
    array = array.reshape(-1, sensors) if array.ndim < 2 and sensors in (1, array.size) else array
    if array.ndim < 2 or np.prod(array.shape[1:]) != sensors:
        raise InputError(f"data has shape {array.shape}, but there are {sensors} sensors. Give one data set a row.")
    if np.isinf(array := array.reshape(len(array), sensors)).any():
        rows = np.flatnonzero(np.isinf(array).any(axis=1))
        raise InputError(f"data is infinite in rows {listing(rows)} (counted from 0). Mark a missing sensor with NaN.")
    return array


@record("quotient")
class Quotient:
    """The other columns over the first."""

    def __call__(self, rows: Array) -> Array:
        return rows[:, 1:] / rows[:, :1]


@record("root")
class Root:
    def __call__(self, rows: Array) -> Array:
        return np.sqrt(rows)


@record("data map")
class DataMap:
    """δ ↦ the posterior's mean and standard deviation. Its errors were measured on new data in its domain."""

    method: str
    names: tuple[str, ...]
    mean: Map
    spread: Map
    view: Affine  # from data to the coordinates of `region`
    region: Spread
    examples: Array  # some data in the domain
    error: float  # of the mean, relative, in root mean square
    score: float  # the same in posterior standard deviations
    max_error: float  # the largest absolute error of the mean
    std_error: float  # of the deviation, relative, in root mean square
    notes: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()  # their names, where the command line knew them

    def predict(self, data: Any) -> Array:
        """(n, sensors) to posterior means (n, q), with a warning for data outside the domain."""
        return self._applied(self.mean, data)

    def std(self, data: Any) -> Array:
        """(n, sensors) to posterior standard deviations (n, q)."""
        return self._applied(self.spread, data)

    def inside(self, data: Any) -> Array:
        """(n,): whether each data set lies in the domain, where the measured errors hold."""
        rows = checked_data(data, self.examples.shape[1])
        parts = (self.region.excess(self.view(rows[part])) for part in blocks(len(rows), rows.shape[1], 100_000))
        return np.concatenate([np.zeros(0), *parts]) <= 1 + 1e-9

    @property
    def network(self) -> relu.Network:
        """Theorem 5.5's network, for the method "relu". Its own bound is on its distance from the Taylor quotient."""
        if not isinstance(self.mean, relu.Network):
            raise InputError(f"Only amortize('relu') constructs a network. This map is: {self.method}.")
        return self.mean

    def save(self, path: PathLike) -> None:
        container.write(path, self)

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self.predict(self.examples[:1]), self.std(self.examples[:1])

    def _applied(self, fitted: Map, data: Any) -> Array:
        rows = checked_data(data, self.examples.shape[1])
        if np.isnan(rows).any():
            missing = listing(np.flatnonzero(np.isnan(rows).any(axis=1)))
            raise InputError(f"A sensor is missing in rows {missing}, and this map needs all. Use `expect` for those.")
        if len(outside := np.flatnonzero(~self.inside(rows))):
            warn(f"Rows {listing(outside)} (counted from 0) lie outside the map's domain. Use `expect` for those.")
        result = np.empty((len(rows), len(self.names)))
        for part in blocks(len(rows), 1, 500):
            result[part] = fitted(rows[part])
        return result

    def __repr__(self) -> str:
        lines = [
            f"map     {self.examples.shape[1]} sensors → {len(self.names)} quantities, by {self.method}",
            f"mean    off by {self.score:.2g} posterior deviations ({self.error:.1e} of its size, "
            f"at most {self.max_error:.1e})",
            f"std     off by {100 * self.std_error:.2g}%",
        ]
        return "\n".join(lines + [f"note    {note}" for note in self.notes])

    @property
    def report(self) -> str:
        return repr(self)
