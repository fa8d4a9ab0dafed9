"""Probabilities and quantiles that plain sampling cannot resolve.

Subset simulation finds the regions where a value is extreme, and importance sampling from Gaussians fitted to those
measures them. All the draws are pooled with the balance heuristic, so one node's regions also serve its neighbours.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from bochner import progress
from bochner.analysis.mixture import Component, Mixture
from bochner.analysis.sampling import Sampler
from bochner.analysis.weights import resampled
from bochner.arrays import Array, blocks
from bochner.maps.bulk import in_bulk
from bochner.model.model import Model
from bochner.model.nearby import Nearby

# Each level of subset simulation keeps this share of the particles, and moves them this many times.
KEPT, MOVES = 0.2, 4
# Smaller probabilities count as 0. Normal scores end at ±7.
SMALLEST = 1e-12
# Importance draws for each particle.
DRAWS = 8
# A tail is resolved if its draws are worth this many that all fall in it.
RESOLVED = 400
# Of a 90% interval.
NORMAL = 1.645


@dataclass
class Tails:
    """Of one quantity. A side is 1 for the upper tail, and −1 for the lower."""

    sampler: Sampler
    index: int
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    proposals: list[tuple[Mixture, int]] = field(default_factory=list)  # with the number of draws from each
    scores: list[Array] = field(default_factory=list)
    coordinates: list[Array] = field(default_factory=list)

    @cached_property
    def model(self) -> Model:
        return self.sampler.model.quantity(self.index)

    @property
    def particles(self) -> int:
        return int(np.clip(self.sampler.affordable(2) // 4, 1_024, 4_096))

    def explore(self, node: int, side: int, threshold: float = np.inf, level: float = 0.0) -> bool:
        """Add draws where side · value exceeds side · `threshold`, or has the probability `level` beyond it.

        Returns whether that region was found.
        """
        count, dimension = self.particles, len(self.model.inputs.laws)
        if not self.proposals:
            self._draw(Mixture([Component(0.0, np.zeros(dimension), np.zeros((dimension, 0)), np.zeros(0))]), count)
        scores, probability, step, passed = self.rng.standard_normal((count, dimension)), 1.0, 0.8, list[Array]()
        values, goal, is_found = side * self._at(scores, node), side * threshold if level == 0 else np.inf, False
        while not is_found and probability > SMALLEST:
            progress.note(f"the tail, at a probability of {probability:.1g}")
            cut = min(np.quantile(values, 1 - max(KEPT, min(level / probability, 0.9))), goal)
            if not (beyond := values > cut).any():  # the values end on a plateau
                break
            is_found, probability = cut == goal or level / probability >= KEPT, probability * beyond.mean()
            rows = resampled(beyond.astype(float), count, self.rng)
            scores, values = scores[rows], values[rows]
            for _ in range(MOVES):  # Crank-Nicolson steps, which leave the inputs' distribution as it is
                trial = np.sqrt(1 - step**2) * scores + step * self.rng.standard_normal(scores.shape)
                taken = (new := side * self._at(trial, node)) > cut
                scores[taken], values[taken] = trial[taken], new[taken]
                step = min(step * np.exp(taken.mean() - 0.4), 1.0)
            passed.append(scores.copy())
        # Earlier levels cover what the model's error may add to the tail.
        for earlier in passed[-2 :: -max(2, len(passed) // 3)]:
            self._draw(_proposal(earlier, np.ones(count)), count // 2)
        if passed:
            self._draw(_proposal(passed[-1], np.ones(count)), (2 if is_found else 1) * count)
        if is_found:  # a second fit, to weighted draws, has each region's right share
            inside = side * self.values(slice(node, node + 1))[0] > cut
            if inside.sum() > 10 * dimension:
                self._draw(_proposal(np.vstack(self.scores)[inside], self.weights[inside]), (DRAWS - 2) * count)
        return is_found

    @cached_property
    def weights(self) -> Array:
        """The probability that each draw stands for."""
        scores = np.vstack(self.scores)
        logs = [np.log(count) - proposal.log_ratio(scores) for proposal, count in self.proposals]
        return np.exp(-special.logsumexp(logs, axis=0))

    def values(self, nodes: slice | Array) -> Array:
        """(nodes, draws)"""
        part = self.model.parts[0]
        return part.clipped(
            np.vstack(self.coordinates) @ part.basis.vectors[:, nodes] + part.basis.offset[nodes], nodes
        ).T

    def blocks(self, nodes: Array) -> list[Array]:
        return [nodes[own] for own in blocks(len(nodes), len(self.weights), 2_000_000)]

    def beyond(self, values: Array, threshold: Array, side: Array) -> tuple[Array, Array]:
        """For each row of values, the probability beyond its threshold, and the standard error of that."""
        inside = side[:, None] * (values - threshold[:, None]) > 0
        probability = inside @ self.weights
        return probability, np.sqrt(np.maximum(inside @ self.weights**2 - probability**2 / len(self.weights), 0))

    def quantile(self, values: Array, level: Array | float, side: int) -> Array:
        """For each row, the value with the probability `level` beyond it."""
        order = np.argsort(-side * values, axis=1)
        place = np.sum(np.cumsum(self.weights[order], axis=1) < np.reshape(level, (-1, 1)), axis=1)
        return np.take_along_axis(values, order, axis=1)[np.arange(len(values)), place.clip(0, values.shape[1] - 1)]

    def margins(self, nodes: Array) -> Array:
        """(nodes, draws): how far off the model may be at each draw, nine times in ten."""
        part = self.model.parts[0]
        return np.outer(part.validation.band.spread[nodes], self._margin_scales)

    @cached_property
    def _margin_scales(self) -> Array:
        """The band's, or what the nearest runs' errors lead to if that is more."""
        validation, reference = (
            self.model.parts[0].validation,
            self.model.from_unit(special.ndtr(np.vstack(self.scores))),
        )
        band = validation.band.half_width_scale(reference, np.vstack(self.coordinates), 0.9)
        nearest, shares = Nearby(self.model, validation.held_out.rows).shares(reference)
        vectors = np.vstack([self.model.parts[0].basis.vectors, validation.dropped])
        residuals = validation.held_out.residuals
        sizes = np.einsum("ij,ij->i", residuals @ (vectors @ vectors.T), residuals) / (
            np.sum(validation.band.spread**2) or 1.0
        )
        return np.maximum(band, NORMAL * np.sqrt(np.sum(shares * np.maximum(sizes, 0)[nearest], axis=1)))

    def _coordinates(self, scores: Array) -> Array:
        return in_bulk(self.model.map, self.model.from_unit(special.ndtr(scores)))

    def _at(self, scores: Array, node: int) -> Array:
        part, nodes = self.model.parts[0], slice(node, node + 1)
        return part.clipped(self._coordinates(scores) @ part.basis.vectors[:, nodes] + part.basis.offset[nodes], nodes)[
            :, 0
        ]

    def _draw(self, proposal: Mixture, count: int) -> None:
        self.proposals.append((proposal, count))
        self.scores.append(scores := proposal.draws(count, self.rng))
        self.coordinates.append(self._coordinates(scores))
        vars(self).pop("weights", None)


def _proposal(scores: Array, weights: Array) -> Mixture:
    """Each Gaussian that fits the points, and one of the prior's width beside it, which keeps the weights bounded."""
    fitted = Mixture.of(scores, weights / weights.sum()).components
    return Mixture.normalised([*fitted, *(replace(own, axes=own.axes[:, :0], sizes=own.sizes[:0]) for own in fitted)])
