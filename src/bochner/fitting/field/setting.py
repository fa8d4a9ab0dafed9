"""What every field network of a fit shares: the runs' inputs, and new points to judge and distil it on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner.arrays import Array
from bochner.fitting.transforms.categories import contrasts
from bochner.maps.base import Map
from bochner.methods.base import Runs
from bochner.methods.field.pairs import Pairs, input_scaling
from bochner.model.classifier import is_safe
from bochner.spaces import designs
from bochner.spaces.inputs.joint import Inputs

NEW_POINTS = 3_000


@dataclass(frozen=True)
class Setting:
    inputs: Inputs
    runs: Runs  # their targets only order the levels of a category
    failed: Array  # reference points

    @cached_property
    def scaling(self) -> Map:
        view = contrasts(self.runs)
        return input_scaling(self.runs.points, None if view is None else view.before)

    @cached_property
    def new_points(self) -> Array:
        return self._usable(self.inputs.sample_reference(NEW_POINTS, self.runs.seed))

    @cached_property
    def wide_points(self) -> Array:
        """Every other one favours the edges, where features reach the places that few draws show."""
        levels = np.random.default_rng(self.runs.seed).random((NEW_POINTS, len(self.inputs.laws)))
        levels[::2] = np.clip(np.sin(np.pi / 2 * levels[::2]) ** 2, 1e-4, 1 - 1e-4)
        return self._usable(self.inputs.from_unit(levels))

    def _usable(self, points: Array) -> Array:
        if self.inputs.inferred_from and designs.dependent_pair(self.runs.points):
            # The box round such runs is mostly empty, so the points are drawn about the runs themselves.
            rng, known = np.random.default_rng(self.runs.seed), self.runs.points
            first, second, third = known[rng.integers(len(known), size=(3, NEW_POINTS))]
            points = np.clip(first + 0.25 * (second - third), known.min(axis=0), known.max(axis=0))
        sound = is_safe(self.runs.points, self.failed, points)
        return points[np.argsort(~sound, kind="stable")[np.arange(NEW_POINTS) % max(sound.sum(), 1)]]

    def pairs(self, runs: Array, places: Array, components: Array, values: Array, weights: Array) -> Pairs:
        """Those whose value is known."""
        pairs = Pairs.of(runs, places, self.scaling(self.runs.points), components, values, weights)
        return pairs.select(~np.isnan(values)) if np.isnan(values).any() else pairs

    def at_new_points(self, pairs: Pairs) -> Pairs:
        """The same places, each at one of `new_points`."""
        inputs, chosen = self.scaling(self.new_points), np.arange(len(pairs)) % NEW_POINTS
        places = pairs.rows[:, : -inputs.shape[1]]
        return Pairs.of(chosen, places, inputs, pairs.components, pairs.values, pairs.weights)
