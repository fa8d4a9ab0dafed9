"""What a model got wrong on runs that it had not seen."""

import functools
from collections.abc import Iterable

import numpy as np

from bochner.arrays import Array, rms
from bochner.records import record


@record("held out")
class HeldOut:
    rows: Array  # (n,) the positions of the runs that were tested, in order
    residuals: Array  # (n, r) prediction minus truth, in every coordinate, including those that the model drops

    @staticmethod
    def of_all(residuals: Array) -> HeldOut:
        return HeldOut(np.arange(len(residuals)), residuals)

    @staticmethod
    def among(tested: Array, residuals: Array) -> HeldOut:
        """From a mask (m,), and residuals (m, r) that mean nothing outside it."""
        return HeldOut(np.flatnonzero(tested), residuals[tested])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def error(self) -> float:
        return rms(self.residuals)

    def at(self, rows: Array) -> Array:
        """The residuals of these runs, which must all have been tested."""
        return self.residuals if len(rows) == len(self) else self.residuals[np.searchsorted(self.rows, rows)]

    def scaled(self, factor: float) -> HeldOut:
        return HeldOut(self.rows, factor * self.residuals)


def common_rows(results: Iterable[HeldOut]) -> Array:
    """The runs that all of these were tested on."""
    return functools.reduce(np.intersect1d, (result.rows for result in results))
