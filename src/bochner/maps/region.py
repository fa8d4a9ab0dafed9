"""The region where data fall."""

import numpy as np

from bochner.arrays import Array, squares
from bochner.records import record


@record("spread")
class Region:
    """The region that some rows fill: an ellipsoid of their covariance, cut by their box."""

    centre: Array
    whiten: Array  # scaled so that the furthest row has norm 1
    low: Array  # the box, less the centre
    high: Array

    @staticmethod
    def of(rows: Array) -> Region:
        centre = np.median(rows, axis=0)
        _, sizes, axes = np.linalg.svd(np.linalg.qr(rows - centre, mode="r"))
        whiten = axes.T / np.maximum(sizes, 1e-14 * sizes[0])
        furthest = np.sqrt(squares((rows - centre) @ whiten).max())
        return Region(centre, whiten / furthest, rows.min(axis=0) - centre, rows.max(axis=0) - centre)

    def excess(self, rows: Array) -> Array:
        """1 at the region's edge, and in proportion to the distance from its centre."""
        moved = rows - self.centre
        sides = np.maximum(moved / self.high, moved / self.low).max(axis=1)
        return np.maximum(np.sqrt(squares(moved @ self.whiten)), sides)
