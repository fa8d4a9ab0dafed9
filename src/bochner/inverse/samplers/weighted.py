"""Weighted points that stand for one posterior, and the moments of many posteriors."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class WeightedSample:
    scores: Array  # (n, d): normal scores, whose prior is standard normal
    features: Array  # (n, p)
    weights: Array  # (n,), of sum 1
    log_evidence: float
    size: float  # how many independent draws it is worth
    converged: bool = True  # whether the sampler reached the posterior, and that explains the data

    def variance(self, vectors: Array | None) -> Array:
        """Of the features, or of `features @ vectors`."""
        centred = self.features - self.weights @ self.features
        if vectors is None:
            return self.weights @ centred**2
        return np.maximum(np.einsum("pq,pq->q", (centred.T * self.weights) @ centred @ vectors, vectors), 0)


@dataclass(frozen=True)
class Moments:
    """One row for each data set."""

    mean: Array  # of the features
    variance: Array  # of the features, or of `features @ vectors`
    log_evidence: Array
    size: Array
    converged: Array

    @staticmethod
    def empty(count: int, features: int, vectors: Array | None) -> Moments:
        variance = np.zeros((count, features if vectors is None else vectors.shape[1]))
        return Moments(np.zeros((count, features)), variance, np.zeros(count), np.zeros(count), np.ones(count, bool))

    def put(self, rows: Array | slice, other: Moments) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[rows] = values

    def put_sample(self, row: int, sample: WeightedSample, vectors: Array | None) -> None:
        self.mean[row], self.variance[row] = sample.weights @ sample.features, sample.variance(vectors)
        self.log_evidence[row], self.size[row], self.converged[row] = sample.log_evidence, sample.size, sample.converged
