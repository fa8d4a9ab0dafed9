"""An input that is a whole curve, such as a load history. Its distribution is estimated from the runs."""

from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array, squares
from bochner.errors import InputError, counted
from bochner.names import column_names, name_order
from bochner.records import record
from bochner.spaces.inputs.continuous import STANDARD_NORMAL, normal_scores
from bochner.spaces.inputs.variables import Scalar, Variable

MOST_MODES = 64
# Principal components are kept until the rest hold this share of the curves' variation, in root mean square.
NEGLECTED = 1e-6
# The distribution is a mixture about this many runs at most.
MOST_CENTRES = 1_000
# The bandwidths among which leave-one-out likelihood chooses. 1 is a Gaussian, and 0 would be the runs themselves.
BANDWIDTHS = (1.0, 0.8, 0.6, 0.4, 0.25, 0.15, 0.1, 0.05, 0.025)
# A curve is unlike the runs' if it lies this many times further from their span than any held-out one did.
UNLIKE = 3.0


@record("curve")
class Curve(Variable):
    """Declares an input that is a vector of values for each run. `fit` estimates its distribution.

    In a dict of columns it is an (m, K) array, and then needs no declaration. In a table it is the columns that share
    its name as a stem, such as `load_1` to `load_50`. It is taken to be independent of the other inputs.

    Examples
    --------
    >>> rng, times = np.random.default_rng(0), np.linspace(0, 1, 50)
    >>> load = rng.normal(size=(30, 2)) @ [np.sin(3 * times), times]
    >>> s = bochner.fit({"load": load}, load.cumsum(axis=1), {"load": bochner.Curve()})
    >>> s.predict({"load": load[:4]}).shape
    (4, 50)
    """

    # curve = mean + t @ modes, where t are principal components of variance 1
    mean: Array = field(default_factory=lambda: np.zeros(0))
    modes: Array = field(default_factory=lambda: np.zeros((0, 0)))
    # t = √(1 − h²)·(one of the centres) + h·(standard normal), which has the runs' mean and covariance for any h
    centres: Array = field(default_factory=lambda: np.zeros((0, 0)))
    bandwidth: float = 1.0
    tolerance: float = 0.0  # on a curve's distance from the span of the modes
    labels: tuple[str, ...] | None = None  # of its columns, if it came from a table

    @staticmethod
    def of(curves: Array, labels: tuple[str, ...] | None = None) -> Curve:
        """From the runs' curves, (m, K)."""
        distinct, counts = np.unique(curves, axis=0, return_counts=True)
        mean, modes = _principal_components(curves, len(distinct))
        fitted = Curve(mean, modes, labels=labels)
        tested = np.random.default_rng(0).permutation(len(distinct)) < max(1, len(distinct) // 5)
        reduced = Curve(*_principal_components(distinct[~tested], len(distinct))) if len(distinct) > 1 else fitted
        distance = max(reduced._distances(distinct[tested]).max(), fitted._distances(distinct).max())
        scores = (np.repeat(distinct, counts, axis=0) - mean) @ fitted.projection
        centres = scores[np.sort(np.random.default_rng(0).permutation(len(scores))[:MOST_CENTRES])]
        centres = centres[np.argsort(centres[:, :1].sum(axis=1), kind="stable")]
        tolerance = UNLIKE * distance + 1e-4 * np.sqrt(squares(modes).sum()) + 1e-12 * np.linalg.norm(mean)
        return replace(fitted, centres=centres, bandwidth=_bandwidth(centres), tolerance=float(tolerance))

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def laws(self) -> tuple[Scalar, ...]:
        return (STANDARD_NORMAL,) * len(self.modes)

    @property
    def description(self) -> str:
        return f"a curve of {self.width} values, like those of the runs ({counted(len(self.modes), 'component')})"

    @cached_property
    def projection(self) -> Array:
        """(K, modes): from a centred curve to its reference coordinates."""
        return self.modes.T / squares(self.modes)

    def encode(self, values: Any, name: str) -> Array:
        curves = curve_rows(values, name)
        curves = curves[:, name_order(self.labels, column_names(values), name)]
        if curves.shape[1] != self.width:
            raise InputError(f"{name} is a curve of {self.width} values, but has shape {np.shape(values)}.")
        return curves

    def from_unit(self, levels: Array) -> Array:
        if self.bandwidth == 1 or not levels.size:
            return normal_scores(levels)
        # The first level picks the centre, and its fractional part is uniform again.
        centre, fraction = np.divmod(np.minimum(levels[:, 0], 1 - 1e-12) * len(self.centres), 1)
        noise = normal_scores(np.column_stack([fraction, levels[:, 1:]]))
        return np.sqrt(1 - self.bandwidth**2) * self.centres[centre.astype(int)] + self.bandwidth * noise

    def from_reference(self, t: Array) -> Array:
        return self.mean + t @ self.modes

    def unexpected(self, columns: Array) -> Array:
        reach = 2 * np.abs(self.centres).max(initial=3.0)
        far = (np.abs((columns - self.mean) @ self.projection) > reach).any(axis=1)
        return far | (self._distances(columns) > self.tolerance)

    def _distances(self, curves: Array) -> Array:
        centred = curves - self.mean
        return np.sqrt(squares(centred - centred @ self.projection @ self.modes))

    def __repr__(self) -> str:
        return f"Curve({self.description if self.width else ''})"


def curve_rows(values: Any, name: str) -> Array:
    """(n, K) from one curve, a stack of them, or a data frame's column that holds one in each cell."""
    holds_objects = isinstance(values, np.ndarray) and values.dtype.kind == "O"
    curves = real_array(values.tolist() if holds_objects else values, name).astype(float)
    return curves.reshape(len(curves), -1) if curves.ndim > 1 else curves.reshape(1, -1)


def _principal_components(curves: Array, distinct: int) -> tuple[Array, Array]:
    """At most half as many as there are curves, since each further one describes little more than a single run."""
    mean = curves[0] + (curves - curves[0]).mean(axis=0)
    _, sizes, axes = np.linalg.svd((curves - mean) / np.sqrt(len(curves)), full_matrices=False)
    tails = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1])
    floor = max(NEGLECTED * tails[0], 1e-13 * np.linalg.norm(mean))
    rank = min(int(np.count_nonzero(tails > floor)), MOST_MODES, max(distinct // 2, min(distinct - 1, 4)))
    signs = np.sign(axes[np.arange(rank), np.abs(axes[:rank]).argmax(axis=1)])
    return mean, (sizes[:rank] * signs)[:, None] * axes[:rank]


def _bandwidth(centres: Array) -> float:
    """That of Liu and West's smoothed bootstrap. It is small where the curves lie on a thin or curved family."""
    count, dimension = centres.shape
    if count < 2 or not dimension:
        return 1.0
    lengths, products = squares(centres), centres @ centres.T

    def log_likelihoods(h: float) -> Array:
        shrink = np.sqrt(1 - h * h)
        exponents = -(lengths[:, None] - 2 * shrink * products + shrink**2 * lengths) / (2 * h * h)
        np.fill_diagonal(exponents, -np.inf)
        return special.logsumexp(exponents, axis=1) - dimension * np.log(h)

    best = max(BANDWIDTHS, key=lambda h: np.median(log_likelihoods(h)))
    # The Gaussian stands unless the mixture is the likelier for clearly more than half of the runs (a sign test).
    wins = np.count_nonzero(log_likelihoods(best) > log_likelihoods(1.0))
    return best if wins > count / 2 + 1.5 * np.sqrt(count) else 1.0
