"""Single values of the runs, each with its place and its run's inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain

# Places span several bends of the first layer, and inputs a fraction of one, since runs are few and places many.
PLACE_DEVIATION, INPUT_DEVIATION = 3.0, 0.15
# Training draws from at most this many, which is hundreds for each weight.
MOST_PAIRS = 2_000_000
# Each value counts for at least this share of the mean weight, so that none is left untrained.
LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Pairs:
    runs: Array  # (n,) the position of each one's run
    rows: Array  # (n, columns) what the network sees: 1, the place, and the run's inputs
    components: Array
    values: Array
    weights: Array  # in the norm

    @staticmethod
    def of(runs: Array, places: Array, inputs: Array, components: Array, values: Array, weights: Array) -> Pairs:
        """`places` (n, c) and `inputs` (m, d) are scaled already."""
        rows = np.hstack([places.astype(np.float32), inputs.astype(np.float32)[runs]])
        return Pairs(runs, rows, components, values, (weights / weights.mean()).astype(np.float32))

    def __len__(self) -> int:
        return len(self.runs)

    def select(self, chosen: Array) -> Pairs:
        return Pairs(*(part[chosen] for part in (self.runs, self.rows, self.components, self.values, self.weights)))

    def thinned(self, most: int) -> Pairs:
        return self if len(self) <= most else self.select(np.random.default_rng(0).integers(len(self), size=most))


def place_scaling(coordinates: Array, spare: int = 0) -> Affine:
    """To the network's first columns: 1, the coordinates, and `spare` zeros."""
    count = coordinates.shape[1]
    deviation = coordinates.std(axis=0)
    matrix = np.eye(count, 1 + count + spare, 1) * (PLACE_DEVIATION / np.where(deviation > 0, deviation, 1))[:, None]
    return Affine(matrix, np.eye(1, 1 + count + spare)[0] - coordinates.mean(axis=0) @ matrix)


def input_scaling(points: Array, before: Map | None) -> Map:
    """From reference points, through `before`, to the network's last columns."""
    points = points if before is None else before(points)
    scales = INPUT_DEVIATION / points.std(axis=0)
    scaling = Affine(np.diag(scales), -points.mean(axis=0) * scales)
    return scaling if before is None else chain(before, scaling)


def weights_in(gram: Any, size: int) -> Array:
    """(size,) of mean 1, from the diagonal of a Gram matrix or None."""
    weights = np.ones(size) if gram is None else np.asarray(gram.diagonal())
    weights = np.maximum(weights, LEAST_WEIGHT * weights.mean())
    return weights / weights.mean()
