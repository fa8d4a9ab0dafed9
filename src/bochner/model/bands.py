"""Prediction bands, calibrated on held-out residuals."""

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks, squares
from bochner.records import record
from bochner.spaces.outputs.reduction import Basis

BAND_LEVELS = special.expit(np.linspace(-7, 7, 281))
# Bands are calibrated on this many nodes at most.
BAND_NODES = 2_000
# In a large field the error at each node comes from this many random combinations of the rows, to within about 7%.
SKETCH_ROWS = 96


@record("band")
class Band:
    """half-width = quantile(level) · scale(point) · spread(node).

    The scale is a log-linear fit of the held-out errors' size to how far out a point and its prediction lie. The
    quantiles are those of the held-out residuals over scale and spread.
    """

    centre: Array  # (d,) of the reference points
    stretch: Array  # (d,) each input's weight in the distance from the centre
    slopes: Array  # of the log scale in `regressors`
    spread: Array  # (K,)
    quantiles: Array  # at BAND_LEVELS

    @staticmethod
    def calibrated(points: Array, predicted: Array, residuals: Array, basis: Basis) -> "Band":
        rng = np.random.default_rng(0)
        centre, deviation = points.mean(axis=0), points.std(axis=0) + 1e-300
        effects = np.sqrt(squares(((points - centre) / deviation).T @ predicted))
        stretch = np.sqrt(effects / max(effects.sum(), 1e-300)) / deviation
        regressors, sizes = _regressors(points, predicted, centre, stretch), np.sqrt(squares(residuals))
        slopes = np.zeros(regressors.shape[1])
        if sizes.max() > 0:
            centred = regressors - regressors.mean(axis=0)
            logs = np.log(sizes + 0.1 * np.median(sizes) + 1e-9 * sizes.max())
            # The ridge is worth ten rows, so few runs give a nearly constant scale.
            normal = centred.T @ centred + np.diag(10 * centred.var(axis=0) + 1e-12)
            slopes = np.linalg.solve(normal, centred.T @ logs)
        scaled = residuals / np.exp(regressors @ slopes)[:, None]

        spread = pointwise_rms(scaled, basis)
        nodes = rng.permutation(np.flatnonzero(spread > 1e-12 * spread.max()))[:BAND_NODES]
        ratios = np.abs(scaled @ basis.vectors[:, nodes]).ravel() / np.tile(spread[nodes], len(scaled))
        # The conformal correction: n rows cover a new one with probability level · n/(n + 1) otherwise.
        levels = np.minimum(BAND_LEVELS * (1 + 1 / len(scaled)), 1)
        return Band(centre, stretch, slopes, spread, np.quantile(ratios, levels) if len(nodes) else 0 * levels)

    def half_width(self, points: Array, predicted: Array, level: float) -> Array:
        return np.outer(np.interp(level, BAND_LEVELS, self.quantiles) * self.scale(points, predicted), self.spread)

    def scale(self, points: Array, predicted: Array) -> Array:
        return np.exp(_regressors(points, predicted, self.centre, self.stretch) @ self.slopes)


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
