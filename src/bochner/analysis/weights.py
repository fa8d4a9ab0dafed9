"""Importance weights."""

import numpy as np
from scipy import special

from bochner.arrays import Array


def normalised(log_weights: Array) -> Array:
    """Along the last axis. Where all are −∞ the weights are equal."""
    return special.softmax(np.maximum(log_weights, -1e300), axis=-1)


def effective(weights: Array) -> float:
    """Kish's effective sample size, from normalised weights."""
    return float(1 / (weights @ weights))


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: `count` positions, in order."""
    return np.searchsorted(np.cumsum(weights) / weights.sum() * count, np.arange(count) + rng.random(), "right").clip(
        0, np.flatnonzero(weights)[-1]
    )
