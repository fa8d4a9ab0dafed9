"""What held-out residuals say about new points: the error, an interval for it, and the error at each node."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bochner.arrays import Array, rms, squares
from bochner.model.bands import Band, pointwise_rms
from bochner.model.disagreement import Disagreement
from bochner.model.held_out import HeldOut
from bochner.records import record
from bochner.spaces.outputs.reduction import Basis

# How far, in logarithm, the true error strays from the estimate for reasons that more rows do not remove:
# held-out models are not quite the final one. Set from the benchmark problems' tuning half.
MISMATCH = 0.08
# The same where all of the error lies at points that are too rare for the runs, and only models can be compared.
UNSEEN = 1.1
# Where they cannot be compared and few rows carry the error, the worst points have probably not been seen.
# The upper end then reaches further.
SKEW = 3.0
# Errors this small fall by orders of magnitude with a few more runs, so held-out models give no lower bound.
SPECTRAL = 1e-8
# Fields that vary by less than this share of their size are constant.
ROUND_OFF = 1e-13
# The residuals in the modes that a model drops are kept in at most this many vectors.
DROPPED_VECTORS = 24


@record("quantity validation")
class Validation:
    """Errors are relative, in L²(inputs; V)."""

    error: float
    interval: tuple[float, float]
    variation: float  # of the runs about their mean, relative to their size: the error of predicting the mean
    worst_share: float  # of the squared error that is in one run
    band: Band
    node_error: Array  # (K,) the root mean square error at each node, in the user's units
    held_out: HeldOut  # of the model's `Sample`. The residuals are in its basis, and then in `dropped`
    dropped: Array  # (s, K) vectors outside the model's basis
    run_errors: Array  # the relative error of each held-out run

    @staticmethod
    def of(
        held_out: HeldOut,
        runs: ReducedRuns,
        rank: int,
        kept: Array,
        interval_factor: float = 1.0,
        disagreement: Disagreement | None = None,
    ) -> Validation:
        """For a model of the first `rank` coordinates, which keeps the runs at the positions `kept`.

        `interval_factor` widens both ends of the interval.
        """
        basis, (rows, residuals) = runs.basis, (held_out.rows, held_out.residuals)
        squared = squares(basis.in_norm(residuals)) / runs.size**2
        inflation, rare = (1.0, None) if disagreement is None else (disagreement.inflation, disagreement.rare)
        error, (low, high) = error_and_interval(inflation**2 * squared, runs.position[rows], rare)
        variation = rms(basis.in_norm(runs.targets - runs.targets.mean(axis=0))) / runs.size
        some = np.argsort(runs.position[rows], kind="stable")[: len(kept)]
        predicted = runs.targets[rows[some], :rank] + residuals[some, :rank]
        stored = np.isin(rows, kept)
        outside, dropped = _compressed(residuals[stored, rank:], basis.vectors[rank:])
        band = Band.calibrated(runs.points, rows[some], predicted, residuals[some], basis, disagreement)
        if disagreement is not None:
            band = replace(band, disagreement=replace(disagreement, at_runs=disagreement.at_runs[kept]))
        return Validation(
            error=error,
            interval=(low / interval_factor, high * interval_factor),
            variation=variation if variation > ROUND_OFF else 0.0,
            worst_share=float(squared.max() / squared.sum()) if error else 0.0,
            band=band,
            node_error=inflation * pointwise_rms(residuals, basis),
            held_out=HeldOut(np.searchsorted(kept, rows[stored]), np.hstack([residuals[stored, :rank], outside])),
            dropped=dropped,
            run_errors=np.sqrt(squared[stored]),
        )

    @property
    def error_about_mean(self) -> float:
        """The error over the variation: 1 is no better than the mean. NaN if nothing varies."""
        return self.error / self.variation if self.variation else np.nan


class ReducedRuns(NamedTuple):
    """What a validation needs to know of the runs."""

    points: Array
    targets: Array  # coordinates in `basis`
    position: Array  # shared by repeated runs
    basis: Basis
    size: float  # the fields' root mean square norm, in the units of the coordinates


def _compressed(residuals: Array, vectors: Array) -> tuple[Array, Array]:
    """Coordinates and few vectors that stand for `residuals @ vectors`.

    Where that is not exact, the vectors are a Gaussian sketch with the same covariance, and each run keeps its size.
    """
    count, rng = len(residuals), np.random.default_rng(0)
    if len(vectors) <= DROPPED_VECTORS:
        return residuals, vectors.copy()
    if count <= DROPPED_VECTORS:
        return np.eye(count), residuals @ vectors
    sketch = rng.normal(0, (count * DROPPED_VECTORS) ** -0.5, (DROPPED_VECTORS, count)) @ residuals
    sketch *= rms(residuals) / (np.linalg.norm(sketch) or 1.0)
    sizes = np.sqrt(squares(residuals)) / (rms(residuals) or 1.0)
    return sizes[:, None] * rng.choice([-1.0, 1.0], (count, DROPPED_VECTORS)), sketch @ vectors


def error_and_interval(
    squared_errors: Array, groups: Array, rare: float | None = None
) -> tuple[float, tuple[float, float]]:
    """The root mean square, and a 90% interval that is log-normal with the rows' own standard error.

    `rare` is as in `Disagreement`, where that is known.
    """
    error = float(np.sqrt(squared_errors.mean()))
    if error == 0:
        return 0.0, (0.0, 0.0)
    labels = np.unique(groups, return_inverse=True)[1]
    count = labels.max() + 1
    deviations = np.bincount(labels, squared_errors / error**2 - 1)
    sampling = np.sqrt(deviations @ deviations) / len(labels) / 2
    unseen, skew = (0.0, SKEW * min(sampling, 0.25)) if rare is None else (UNSEEN * rare**2, 0.0)
    reach = special.stdtrit(max(count - 1, 1), 0.95) * np.sqrt(sampling**2 + unseen**2 + MISMATCH**2 + 0.5 / count)
    return error, (
        float(error * np.exp(-reach)) * (error > SPECTRAL),
        float(error * np.exp(reach * (1 + skew))),
    )
