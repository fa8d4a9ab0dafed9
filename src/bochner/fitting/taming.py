"""Where a model of unbounded inputs stops following its formula, and goes on in a straight line.

Far from the runs, a polynomial or a warped kernel can grow without limit. But a good model's curvature holds well
beyond them, so the line starts only where it changes the model by less than the model's own error.
"""

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import EVALUATED, Map, in_blocks
from bochner.maps.continued import Continued
from bochner.methods.base import Runs

# Multiples of the runs' box that are tried, and the change that is allowed, as a share of the error.
WIDTHS, CHANGE = (1.75, 1.5, 1.25, 1.0), 0.7


def taming_box(whole: Map, runs: Runs, points: Array, weights: Array, error: float) -> Array | None:
    """Its corners, (2, d); or None. `points` and `weights` are a sample of the inputs' distribution."""
    is_open = np.array([not law.bounded and law.count == np.inf for law in runs.laws])
    low, high, found = runs.points.min(axis=0), runs.points.max(axis=0), None
    for width in WIDTHS if is_open.any() else ():
        box = (low + high) / 2 + np.outer([-1, 1], np.where(is_open, width * (high - low) / 2, np.inf))
        if (outside := ((points < box[0]) | (points > box[1])).any(axis=1)).any():
            own, tamed = (in_blocks(fitted, points[outside], EVALUATED) for fitted in (whole, Continued(whole, *box)))
            if weights[outside] @ squares(own - tamed) > (CHANGE * error) ** 2:
                break
        found = box
    return found
