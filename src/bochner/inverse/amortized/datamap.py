"""A built data-to-QoI map."""

import numpy as np

from bochner import container, relu
from bochner.arrays import Array, blocks
from bochner.errors import InputError, listing, warn
from bochner.files import PathLike
from bochner.inverse.problem.sensors import DataLike, Sensors
from bochner.maps.base import Map, in_blocks
from bochner.maps.region import Region
from bochner.records import record


@record("data map")
class DataMap:
    """The map from data to the posterior's mean and standard deviation. `Posterior.amortize` builds one.

    Its errors were measured on new data in its domain.

    Attributes
    ----------
    names : tuple of str
        Of the q quantities of interest.
    score, error, max_error : float
        Of the mean: in posterior deviations, relative to its size, and the largest absolute one.
    std_error : float
        Of the deviation, relative.

    Examples
    --------
    >>> fast = post.amortize("polynomial", radius=0.2, centre=[2.0, 0.6], degree=6)
    >>> fast.predict([2.0, 0.6]).shape, fast.std([2.0, 0.6]).shape, fast.inside([[2.0, 0.6], [3.0, 0.6]])
    ((1, 2), (1, 2), array([ True, False]))
    """

    method: str
    names: tuple[str, ...]
    mean: Map
    spread: Map
    view: Map  # from data to the coordinates of `region`
    region: Region
    examples: Array  # some data in the domain
    error: float  # of the mean, relative, in root mean square
    score: float  # the same in posterior standard deviations
    max_error: float  # the largest absolute error of the mean
    std_error: float  # of the deviation, relative, in root mean square
    notes: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()  # their names, if they have any

    def predict(self, data: DataLike) -> Array:
        """(n, sensors) to posterior means (n, q), with a warning for data outside the domain."""
        return self._applied(self.mean, data)

    def std(self, data: DataLike) -> Array:
        """(n, sensors) to posterior standard deviations (n, q)."""
        return self._applied(self.spread, data)

    def inside(self, data: DataLike) -> Array:
        """(n,): whether each data set lies in the domain, where the measured errors hold."""
        rows = self._sensors.rows(data)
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

    @property
    def _sensors(self) -> Sensors:
        return Sensors(self.examples.shape[1], self.sensors or None)

    def _applied(self, fitted: Map, data: DataLike) -> Array:
        rows = self._sensors.rows(data)
        if np.isnan(rows).any():
            missing = listing(np.flatnonzero(np.isnan(rows).any(axis=1)))
            raise InputError(f"A sensor is missing in rows {missing}, and this map needs all. Use `expect` for those.")
        if len(outside := np.flatnonzero(~self.inside(rows))):
            warn(f"Rows {listing(outside)} (counted from 0) lie outside the map's domain. Use `expect` for those.")
        return in_blocks(fitted, rows, 500)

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
