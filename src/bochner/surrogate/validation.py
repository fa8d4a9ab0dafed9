"""What held-out residuals say about new points: the error, an interval for it, and prediction bands."""

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks, squares
from bochner.records import record
from bochner.spaces.reduction import Basis

# How far, in logarithm, the true error strays from the estimate for reasons that more rows do not remove:
# held-out models are not quite the final one. Set from the benchmark problems' tuning half.
MISMATCH = 0.08
# Where few rows carry the error, the worst points have probably not been seen, so the upper end reaches further.
SKEW = 3.0
# Errors this small fall by orders of magnitude with a few more runs, so held-out models give no lower bound.
SPECTRAL = 1e-8
BAND_LEVELS = special.expit(np.linspace(-7, 7, 281))
# Bands are calibrated on this many nodes at most.
BAND_NODES = 2_000
# In a large field the error at each node comes from this many random mixes of the rows, to within about 7%.
SKETCH = 96


def error_and_interval(squared_errors: Array, groups: Array) -> tuple[float, tuple[float, float]]:
    """The root mean square, and a 90% interval that is log-normal with the rows' own standard error."""
    error = float(np.sqrt(squared_errors.mean()))
    if error == 0:
        return 0.0, (0.0, 0.0)
    labels = np.unique(groups, return_inverse=True)[1]
    count = labels.max() + 1
    deviations = np.bincount(labels, squared_errors / error**2 - 1)
    sampling = np.sqrt(deviations @ deviations) / len(labels) / 2
    reach = special.stdtrit(max(count - 1, 1), 0.95) * np.sqrt(sampling**2 + MISMATCH**2 + 0.5 / count)
    return error, (
        float(error * np.exp(-reach)) * (error > SPECTRAL),
        float(error * np.exp(reach * (1 + SKEW * min(sampling, 0.25)))),
    )


@record("band")
class Band:
    """half-width = quantile(level) · scale(point) · spread(node).

    The scale is a log-linear fit of the held-out errors' size to how far out a point and its prediction lie. The
    quantiles are those of the held-out residuals over scale and spread.
    """

    centre: Array  # (d,) of the reference points
    stretch: Array  # (d,) each input's weight in the distance from the centre
    slopes: Array  # of the log scale in `traits`
    spread: Array  # (K,)
    quantiles: Array  # at BAND_LEVELS

    @staticmethod
    def calibrated(points: Array, predicted: Array, residuals: Array, basis: Basis) -> "Band":
        rng = np.random.default_rng(0)
        centre, deviation = points.mean(axis=0), points.std(axis=0) + 1e-300
        effects = np.sqrt(squares(((points - centre) / deviation).T @ predicted))
        stretch = np.sqrt(effects / max(effects.sum(), 1e-300)) / deviation
        traits, sizes = _traits(points, predicted, centre, stretch), np.sqrt(squares(residuals))
        slopes = np.zeros(traits.shape[1])
        if sizes.max() > 0:
            centred = traits - traits.mean(axis=0)
            logs = np.log(sizes + 0.1 * np.median(sizes) + 1e-9 * sizes.max())
            # The ridge is worth ten rows, so few runs give a nearly constant scale.
            normal = centred.T @ centred + np.diag(10 * centred.var(axis=0) + 1e-12)
            slopes = np.linalg.solve(normal, centred.T @ logs)
        scaled = residuals / np.exp(traits @ slopes)[:, None]

        spread = node_sizes(scaled, basis)
        nodes = rng.permutation(np.flatnonzero(spread > 1e-12 * spread.max()))[:BAND_NODES]
        ratios = np.abs(scaled @ basis.vectors[:, nodes]).ravel() / np.tile(spread[nodes], len(scaled))
        # The conformal correction: n rows cover a new one with probability level · n/(n + 1) otherwise.
        levels = np.minimum(BAND_LEVELS * (1 + 1 / len(scaled)), 1)
        return Band(centre, stretch, slopes, spread, np.quantile(ratios, levels) if len(nodes) else 0 * levels)

    def half_width(self, points: Array, predicted: Array, level: float) -> Array:
        return np.outer(np.interp(level, BAND_LEVELS, self.quantiles) * self.scale(points, predicted), self.spread)

    def scale(self, points: Array, predicted: Array) -> Array:
        return np.exp(_traits(points, predicted, self.centre, self.stretch) @ self.slopes)


def node_sizes(coordinates: Array, basis: Basis) -> Array:
    """The root mean square, at each node, of the fields `coordinates @ vectors`."""
    sketch = coordinates / np.sqrt(len(coordinates))
    if min(sketch.shape) > SKETCH and len(basis.offset) > 10 * BAND_NODES:
        sketch = np.random.default_rng(0).normal(0, SKETCH**-0.5, (SKETCH, len(sketch))) @ sketch
    sketch = np.asarray(np.linalg.qr(sketch, mode="r")) if len(sketch) > sketch.shape[1] > 0 else sketch
    parts = blocks(len(basis.offset), max(sketch.shape))
    return np.sqrt(np.concatenate([squares(basis.vectors[:, part].T @ sketch.T) for part in parts]))


def _traits(points: Array, predicted: Array, centre: Array, stretch: Array) -> Array:
    """`predicted` are coordinates of root mean square norm about 1."""
    leading = np.pad(predicted[:, :2], ((0, 0), (0, 2 - min(2, predicted.shape[1]))))
    far = np.log1p([squares((points - centre) * stretch), squares(predicted)])
    return np.column_stack([*far, np.arcsinh(leading)])


@record("validation")
class Validation:
    """Errors are relative, in L²(inputs; V)."""

    error: float
    interval: tuple[float, float]
    variation: float  # of the runs about their mean, relative to their size: the error of predicting the mean
    worst_share: float  # of the squared error that is in one row
    band: Band
    node_error: Array  # (K,) the root mean square error at each node, in the user's units
    rows: Array  # the runs that were held out, as positions in the surrogate's `Sample`
    held_out: Array  # their predicted coordinates
