"""A local model of the readings: a Gaussian process whose kernel is a Taylor series about one region.

The kernel is (exp(a·x·x′) − 1)/a, with more weight on its linear term. Its variance grows fast with the distance from
the region, so every run takes part and far ones hardly count. Its settings are those that best predict the nearest
runs when each is left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bochner.arrays import Array, squares
from bochner.methods.ridge import inverse_factor
from bochner.spaces.inputs.discrete import Choice, Discrete
from bochner.spaces.inputs.joint import Inputs

# The runs that a model is fitted to, at most.
MOST_RUNS = 700
# A run is left out once a·|x|² exceeds this.
FURTHEST = 20.0
SCORE, OWN, LOGARITHM = range(3)


@dataclass(frozen=True)
class Warps:
    """Three ways to measure each input, of which a simulator may be nearly linear in one: by its normal score, as it
    is, and by its logarithm. Each has about the deviation 1 under the prior. A category has one column a value.
    """

    prior: Inputs

    def __call__(self, scores: Array) -> Array:
        """(3, n, columns)"""
        return self._unscaled(scores) / self._units

    @cached_property
    def choices(self) -> list[list[int]]:
        """For each column, the ways that differ."""
        line = self._unscaled(np.linspace(-2, 2, 9)[:, None] * np.ones(len(self.prior.laws)))
        shapes = (line - line[:, :1]) / (np.ptp(line, axis=1, keepdims=True) + 1e-300)
        return [
            [way for way in range(3) if all(np.abs(own[way] - own[other]).max() > 0.02 for other in range(way))]
            for own in np.moveaxis(shapes, 2, 0)
        ]

    @cached_property
    def floors(self) -> Array:
        """The least deviation that a region has in each column: half a step of a discrete input."""
        floors: list[float] = []
        for law in self.prior.laws:
            step = np.diff(np.sort(law.nodes)).min() if isinstance(law, Discrete) else 0.0
            floors += [1.0] * len(law.values) if isinstance(law, Choice) else [step / 2]
        return np.array(floors)

    @cached_property
    def _units(self) -> Array:
        scores = np.random.default_rng(0).standard_normal((200, len(self.prior.laws)))
        low, high = np.quantile(self._unscaled(scores), [0.16, 0.84], axis=1, keepdims=True)
        return np.where(self.floors > 0, 1.0, (high - low) / 2)

    def _unscaled(self, scores: Array) -> Array:
        prior, columns = self.prior, list[list[Array]]()
        correlated = np.clip(scores if prior.correlation is None else scores @ prior.copula_factor.T, -7, 7)
        for law, score, levels in zip(prior.laws, correlated.T, special.ndtr(correlated).T, strict=True):
            t = law.from_unit(levels)
            if isinstance(law, Discrete):
                columns += [[own] * 3 for own in (t == law.nodes[:, None] if isinstance(law, Choice) else [t])]
            else:
                x = law.from_reference(t)
                columns.append([score, x, np.log(np.maximum(x, 1e-300)) if law.low >= 0 else x])
        return np.array(columns, dtype=float).transpose(1, 2, 0)


@dataclass(frozen=True)
class Settings:
    ways: tuple[int, ...]  # of measuring each column
    whitening: float = 0.5  # 0 measures distance as the prior does, and 1 as the region does
    log_curvature: float = -1.0  # of a, to the base 10
    log_trend: float = 0.0
    log_noise: float = -12.0
    logarithms: bool = False  # whether positive readings are modelled by theirs

    @staticmethod
    def first(warps: Warps) -> Settings:
        return Settings(tuple(ways[-1] for ways in warps.choices))

    def neighbours(self, warps: Warps, turn: int) -> Iterator[Callable[[Settings], Settings]]:
        """Changes to try. Of many columns, a few have their turn."""
        steps = {
            "log_curvature": (0.5, -5, 1),
            "whitening": (0.25, 0, 1),
            "log_trend": (1, 0, 5),
            "log_noise": (3, -12, 0),
        }
        for name, (step, low, high) in steps.items():
            here = getattr(self, name)
            values = (value for value in (here - step, here + step, here + 3 * step) if low <= value <= high)
            yield from (partial(replace, **{name: value}) for value in values)
        yield partial(replace, logarithms=not self.logarithms)
        for column in np.unique((8 * turn + np.arange(8)) % len(self.ways)).tolist():
            ways = (way for way in warps.choices[column] if way != self.ways[column])
            yield from (partial(Settings.with_way, column=column, way=way) for way in ways)

    def with_way(self, column: int, way: int) -> Settings:
        return replace(self, ways=(*self.ways[:column], way, *self.ways[column + 1 :]))


@dataclass(frozen=True)
class Region:
    """The runs as seen from where the model should be good."""

    warps: Warps
    cloud: Array  # (3, m, columns): points that fill it
    centre: Array  # (3, 1, columns)
    rows: Array  # of the runs, nearest first
    points: Array  # (3, n, columns)
    near: int  # how many of them judge a model

    @staticmethod
    def of(warps: Warps, cloud: Array, centre: Array, scores: Array, rows: Array) -> Region:
        """`cloud` and `centre` are scores, and `rows` are those of `scores` that may be used."""
        cloud, centre, points = np.split(
            warps(np.vstack([cloud, centre, scores[rows]])), [len(cloud), len(cloud) + 1], 1
        )
        white = _whitening(cloud[SCORE], warps.floors, 1.0)
        inside = squares((points - centre)[SCORE] @ white) < 1.5 * special.chdtri(len(white), 0.01)
        distances = squares((points - centre)[SCORE] @ _whitening(cloud[SCORE], warps.floors, 0.5))
        order = np.lexsort([distances, ~inside])[:MOST_RUNS]
        near = min(max(int(inside.sum()), len(white) + 3), len(order))
        return Region(warps, cloud, centre, rows[order], points[:, order], near)


def _whitening(cloud: Array, floors: Array, power: float) -> Array:
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(cloud.T)) + np.diag(floors**2))
    return axes * np.maximum(variances, 1e-16 * variances[-1] + 1e-300) ** (-power / 2)


class Emulator:
    """Its error at a point has the covariance variance(point) · errorsᵀ errors."""

    def __init__(self, region: Region, values: Array, settings: Settings) -> None:
        """`values` has a row for every run, whether the region uses it or not."""
        self.region, self.settings, near = region, settings, region.near
        self._centre, self._matrix = (
            self._chosen(region.centre),
            _whitening(self._chosen(region.cloud), region.warps.floors, settings.whitening),
        )
        x = (self._chosen(region.points) - self._centre) @ self._matrix
        size = np.sqrt(squares(x[:near]).mean()) or 1.0
        self._matrix, x = self._matrix / size, x / size
        kept = (squares(x) * 10**settings.log_curvature < FURTHEST) | (np.arange(len(x)) < near)
        self._x, true = x[kept], values[region.rows[kept]]
        self._logged = (true > 0).all(axis=0) & settings.logarithms
        y = np.log(true, out=true.copy(), where=self._logged)
        self._offset, self._top = y[:near].mean(axis=0), y.max(axis=0) + 20

        kernel = self._kernel(self._x @ self._x.T)
        sizes = np.sqrt(kernel.diagonal())
        jitter = np.diag(1e-13 + 10**settings.log_noise / sizes**2)
        self._factor = inverse_factor(kernel / sizes / sizes[:, None] + jitter) / sizes
        self._weights = self._factor.T @ (self._factor @ (y - self._offset))
        precisions = squares(self._factor.T)[:near, None]
        # Each of the nearest runs less its prediction from the others, and the same for a point of variance 1.
        self.left_out = true[:near] - self._restored(y[:near] - self._weights[:near] / precisions)
        self.errors = self.left_out * np.sqrt(precisions / near)

    @staticmethod
    def best(region: Region, values: Array, whiten: Array, start: Settings, turn: int) -> Emulator:
        """One sweep over the settings. Errors count in the units that `whiten` gives the first columns."""

        def judged(settings: Settings) -> tuple[float, Emulator | None]:
            try:
                model = Emulator(region, values, settings)
            except np.linalg.LinAlgError:
                return np.inf, None
            return float(np.log(squares(model.left_out[:, : len(whiten)] @ whiten) + 1e-4).mean()), model

        (least, best), settings = judged(start), start
        for change in start.neighbours(region.warps, turn):
            error, model = judged(trial := change(settings))
            if error < least - 0.02:
                least, best, settings = error, model, trial
        return best or Emulator(region, values, replace(Settings.first(region.warps), log_noise=-3.0))

    def placed(self, scores: Array) -> Array:
        """Points in the model's own coordinates, which the other methods take."""
        return (self._chosen(self.region.warps(scores)) - self._centre) @ self._matrix

    def mean(self, x: Array) -> Array:
        return self._restored(self._offset + self._kernel(x @ self._x.T) @ self._weights)

    def variance(self, x: Array) -> Array:
        return np.maximum(self._kernel(squares(x)) - squares(self._kernel(x @ self._x.T) @ self._factor.T), 0)

    def covariance(self, x: Array) -> Array:
        known = self._kernel(x @ self._x.T) @ self._factor.T
        return self._kernel(x @ x.T) - known @ known.T

    def _kernel(self, products: Array) -> Array:
        a, trend = 10**self.settings.log_curvature, 10**self.settings.log_trend
        return trend * (3 + products) - products + np.expm1(np.minimum(a * products, 3 * FURTHEST)) / a

    def _chosen(self, ways: Array) -> Array:
        return ways[self.settings.ways, :, np.arange(ways.shape[2])].T

    def _restored(self, y: Array) -> Array:
        return np.exp(np.minimum(y, self._top), out=y, where=self._logged) if self._logged.any() else y
