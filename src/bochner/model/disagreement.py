"""How far other good models lie from the chosen one, and what that says of its error."""

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import EVALUATED, Map, in_blocks
from bochner.records import record

# Where the squared error is more than this many times the squared distance, the rest is noise, which is even.
MOST_GAIN = 3.0


@record("disagreement")
class Disagreement:
    inflation: float  # the error over the inputs' distribution, as a multiple of that on held-out runs
    rare: float  # the share of the squared error that lies at points too rare for the runs to include
    rivals: tuple[Map, ...]  # to the quantity's leading coordinates
    unit: float  # the distance from them that goes with a typical error
    at_runs: Array  # that distance for each run when it is held out, in this unit
    first_mode: int = 0  # where the quantity's coordinates start, in a functional of several

    def at(self, points: Array, predicted: Array) -> Array:
        """The distance at new points, from the model's coordinates there."""
        total = np.zeros(len(points))
        for rival in self.rivals:
            own = in_blocks(rival, points, EVALUATED)
            total += squares(own - predicted[:, self.first_mode : self.first_mode + own.shape[1]])
        return np.sqrt(total / len(self.rivals)) / self.unit
