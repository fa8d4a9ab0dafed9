"""Prediction bands, calibrated on held-out residuals."""

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks, rms, squares
from bochner.model.disagreement import Disagreement
from bochner.records import record
from bochner.spaces.outputs.reduction import Basis

BAND_LEVELS = special.expit(np.linspace(-7, 7, 281))
# Bands are calibrated on this many nodes at most.
BAND_NODES = 2_000
# In a large field the error at each node comes from this many random combinations of the rows, to within about 7%.
SKETCH_ROWS = 96
# Outside the runs' box, the error is taken to grow by e to this power with each deviation of the inputs.
GROWTH = 2.0


@record("band")
class Band:
    """half-width = quantile(level) · scale(point) · spread(node).

    The scale has three parts, added in squares: a log-linear fit of the held-out errors' size to how far out a point
    and its prediction lie; the distance from rival models; and a term that grows outside the box of the runs. The
    quantiles are those of the held-out residuals over scale and spread.
    """

    centre: Array  # (d,) of the reference points
    stretch: Array  # (d,) each input's weight in the distance from the centre
    slopes: Array  # of the log scale in `regressors`
    spread: Array  # (K,)
    quantiles: Array  # at BAND_LEVELS
    typical: float = 1.0  # the log-linear fit's mean over the runs
    disagreement: Disagreement | None = None
    box: Array | None = None  # (2, d)
    error: float = 1.0  # of a typical run, over the variation

    @staticmethod
    def calibrated(
        points: Array, rows: Array, predicted: Array, residuals: Array, basis: Basis, disagreement: Disagreement | None
    ) -> Band:
        """`points` are all the runs, and `rows` those that were held out."""
        box, points = np.array([points.min(axis=0), points.max(axis=0)]), points[rows]
        centre, deviation = points.mean(axis=0), points.std(axis=0) + 1e-300
        effects = np.sqrt(squares(((points - centre) / deviation).T @ predicted))
        stretch = np.sqrt(effects / max(effects.sum(), 1e-300)) / deviation
        regressors, sizes = _regressors(points, predicted, centre, stretch), np.sqrt(squares(residuals))
        apart = np.zeros(len(rows)) if disagreement is None else disagreement.at_runs[rows]
        slopes = np.zeros(regressors.shape[1])
        if sizes.max() > 0:
            centred = regressors - regressors.mean(axis=0)
            logs = np.log(sizes + 0.1 * np.median(sizes) + 1e-9 * sizes.max())
            # The ridge is worth ten rows, so few runs give a nearly constant scale.
            normal = centred.T @ centred + np.diag(10 * centred.var(axis=0) + 1e-12)
            slopes = np.linalg.solve(normal, centred.T @ logs)
        fitted = np.exp(regressors @ slopes)
        scaled = residuals / np.hypot(fitted, fitted.mean() * apart)[:, None]

        spread = pointwise_rms(scaled, basis)
        nodes = np.random.default_rng(0).permutation(np.flatnonzero(spread > 1e-12 * spread.max()))[:BAND_NODES]
        ratios = np.abs(scaled @ basis.vectors[:, nodes]).ravel() / np.tile(spread[nodes], len(scaled))
        # The conformal correction: n rows cover a new one with probability level · n/(n + 1) otherwise.
        levels = np.minimum(BAND_LEVELS * (1 + 1 / len(scaled)), 1)
        quantiles = np.quantile(ratios, levels) if len(nodes) else 0 * levels
        error = float(sizes.mean() / (rms(predicted) or 1.0))
        return Band(centre, stretch, slopes, spread, quantiles, float(fitted.mean()), disagreement, box, error)

    def half_width(self, points: Array, predicted: Array, level: float) -> Array:
        return np.outer(self.half_width_scale(points, predicted, level), self.spread)

    def half_width_scale(self, points: Array, predicted: Array, level: float) -> Array:
        """The half-width over `spread`."""
        return np.interp(level, BAND_LEVELS, self.quantiles) * self.scale(points, predicted)

    def scale(self, points: Array, predicted: Array, held_out: Array | None = None) -> Array:
        """`held_out` are the rows of runs, if the points are those: rivals agree on a run that they have seen."""
        apart: Array | float = 0.0
        if (rivals := self.disagreement) is not None:
            apart = rivals.at(points, predicted) if held_out is None else rivals.at_runs[held_out]
        fitted = np.exp(_regressors(points, predicted, self.centre, self.stretch) @ self.slopes)
        return np.hypot(fitted, self.typical * np.hypot(apart, self._outside(points, predicted)))

    def _outside(self, points: Array, predicted: Array) -> Array | float:
        """In typical errors. It ends at the size of the prediction's own variation, where nothing is known."""
        if self.box is None:
            return 0.0
        excess = np.sqrt(squares((points - np.clip(points, *self.box)) * self.stretch))
        grown: Array = np.expm1(np.minimum(GROWTH * excess, 50))
        most: Array = np.sqrt(1 + squares(predicted)) / (self.error + 1e-16)
        return np.minimum(grown, most)


def _regressors(points: Array, predicted: Array, centre: Array, stretch: Array) -> Array:
    """`predicted` are coordinates of root mean square norm about 1."""
    leading = np.pad(predicted[:, :2], ((0, 0), (0, 2 - min(2, predicted.shape[1]))))
    far = np.log1p([squares((points - centre) * stretch), squares(predicted)])
    return np.column_stack([*far, np.arcsinh(leading)])


def pointwise_rms(coordinates: Array, basis: Basis) -> Array:
    """The root mean square, at each node, of the fields `coordinates @ vectors`."""
    sketch = coordinates / np.sqrt(len(coordinates))
    if min(sketch.shape) > SKETCH_ROWS and len(basis.offset) > 10 * BAND_NODES:
        sketch = np.random.default_rng(0).normal(0, SKETCH_ROWS**-0.5, (SKETCH_ROWS, len(sketch))) @ sketch
    sketch = np.asarray(np.linalg.qr(sketch, mode="r")) if len(sketch) > sketch.shape[1] > 0 else sketch
    parts = blocks(len(basis.offset), max(sketch.shape))
    return np.sqrt(np.concatenate([squares(basis.vectors[:, part].T @ sketch.T) for part in parts]))
