"""A model's error at some points, from the held-out runs that lie nearest to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.model.model import Model

NEIGHBOURS = 12
# Beyond the distance from other runs at which it was tested, the error grows as this power of that distance. On five
# problems a power of 2 missed 6 of 150 large errors, and this one none, for 2% of false alarms.
ORDER = 6
# Coordinates of each quantity that say where a run lies.
LEADING = 4


@dataclass(frozen=True)
class Nearby:
    model: Model
    tested: Array  # the rows of its sample that were held out
    # Whether a wide gap between runs counts as untested. That suits a warning, and inflates an estimate.
    doubts_gaps: bool = True

    def weights(self, reference: Array) -> Array:
        """(tested,): the mean squared error at the points is about Σ weights · the runs' squared errors."""
        nearest, shares = self.shares(reference)
        return np.bincount(nearest.ravel(), shares.ravel(), len(self.tested)) / len(reference)

    def shares(self, reference: Array) -> tuple[Array, Array]:
        """(n, neighbours) each: for every point its nearest runs, and the weights of their squared errors.

        Each error is grown by as much as the band is wider at the point than at the run. A held-out run tests the
        model only as far from the other runs as it lies, so a point that is further from all gets a larger error.
        """
        joined, ranks = self.model.coordinates(reference), np.arange(NEIGHBOURS)[: len(self.tested)] + 1
        places = self._placed(reference, coordinates := [joined[:, own] for own in self.model.modes])
        nearest = self._trees[0].query(places, ranks)[1]
        growth = self._scales(reference, coordinates)[:, None] / self._scales_at_runs[nearest]
        beyond = self._trees[1].query(places)[0] / self._isolation[nearest].max(axis=1)
        if not self.doubts_gaps:
            runs = self.model.sample.points
            beyond *= ((reference < runs.min(axis=0)) | (reference > runs.max(axis=0))).any(axis=1)
        growth = np.maximum(growth, np.where(beyond > 1, np.minimum(beyond, 1e3) ** ORDER, 0)[:, None])
        return nearest, growth**2 / ranks / np.sum(1 / ranks)

    def _scales(self, reference: Array, coordinates: list[Array], rows: Array | None = None) -> Array:
        """Of the bands, in root mean square over the quantities."""
        bands = [part.validation.band for part in self.model.parts]
        each = [band.scale(reference, own, rows) / band.typical for band, own in zip(bands, coordinates, strict=True)]
        return np.sqrt(np.mean(np.square(each), axis=0))

    def _placed(self, reference: Array, coordinates: list[Array]) -> Array:
        """Two points are near each other if both their inputs and their outputs are."""
        stretch = np.linalg.norm([part.validation.band.stretch for part in self.model.parts], axis=0)
        leading = np.hstack([own[:, :LEADING] for own in coordinates]) / np.sqrt(len(coordinates))
        return np.clip(np.nan_to_num(np.hstack([reference * stretch, leading])), -1e50, 1e50)

    @cached_property
    def _places(self) -> Array:
        return self._placed(self.model.sample.points, [part.targets for part in self.model.parts])

    @cached_property
    def _trees(self) -> tuple[Any, Any]:
        """Of the tested runs, and of all."""
        from scipy.spatial import KDTree

        return KDTree(self._places[self.tested]), KDTree(np.unique(self._places, axis=0))

    @cached_property
    def _isolation(self) -> Array:
        return np.minimum(self._trees[1].query(self._places[self.tested], [2])[0][:, 0], 1e100) + 1e-12

    @cached_property
    def _scales_at_runs(self) -> Array:
        targets = [part.targets[self.tested] for part in self.model.parts]
        return self._scales(self.model.sample.points[self.tested], targets, self.tested)
