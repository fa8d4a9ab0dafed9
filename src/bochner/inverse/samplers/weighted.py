"""Weighted points that stand for one posterior, and the moments of many posteriors."""

from dataclasses import dataclass, replace

import numpy as np

from bochner.analysis.weights import resampled
from bochner.arrays import Array


@dataclass(frozen=True)
class WeightedSample:
    scores: Array  # (n, d): normal scores, whose prior is standard normal
    features: Array  # (n, p)
    weights: Array  # (n,), of sum 1
    log_evidence: float
    evidence_error: float
    size: float  # how many independent draws it is worth
    converged: bool = True  # whether the sampler reached the posterior
    readings: Array | None = None  # (n, K), where they are at hand
    islands: Array | None = None  # (n,): rows of different islands are independent. None if all rows are
    is_sharp: bool = False  # whether the data narrow many directions, so that further draws need gradients

    def picks(self, count: int, seed: int) -> Array:
        """The rows of `count` draws, in no order."""
        rng = np.random.default_rng(seed)
        return rng.permutation(resampled(self.weights, count, rng))

    def part(self, number: int, parts: int) -> WeightedSample:
        """One of some independent parts, which alone has weight."""
        islands = np.arange(len(self.weights)) if self.islands is None else self.islands
        weights = np.where(islands % parts == number, self.weights, 0.0)
        return replace(self, weights=weights / weights.sum()) if weights.any() else self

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
    explained: Array  # whether some point fits the data within the noise, as far as its misfit alone can tell
    tier: Array  # which of the ever larger sets of the prior's points gave the row
    resolved: Array  # whether those are enough

    @staticmethod
    def empty(count: int, features: int, vectors: Array | None) -> Moments:
        variance = np.zeros((count, features if vectors is None else vectors.shape[1]))
        evidence, size = np.zeros((2, count))
        explained, resolved = np.ones((2, count), bool)
        return Moments(np.zeros((count, features)), variance, evidence, size, explained, np.zeros(count, int), resolved)

    def put(self, rows: Array | slice, other: Moments) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[rows] = values

    def put_sample(self, row: int, sample: WeightedSample, vectors: Array | None) -> None:
        self.mean[row], self.variance[row] = sample.weights @ sample.features, sample.variance(vectors)
        self.log_evidence[row], self.size[row] = sample.log_evidence, sample.size
