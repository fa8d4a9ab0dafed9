"""Finding the bounds that a quantity keeps: values that many runs sit on, and that none crosses.

The extreme of the runs is no bound, since only one run reaches it.
"""

from dataclasses import replace

import numpy as np

from bochner.arrays import Array, blocks
from bochner.fitting.selection import Selection
from bochner.model.bounds import Bounds
from bochner.model.model import FittedQuantity
from bochner.spaces.outputs.outputs import FEW
from bochner.spaces.outputs.reduction import ColumnBlocks

# A value sits on a bound if it is within this share of the quantity's range, as the tail of a pulse is of 0.
SITTING = 1e-6
# This share of the varying values must sit on it, in at least so many runs.
SHARE, FEWEST_RUNS = 0.02, 4
# The held-out error must fall by this share when predictions are held to it.
GAIN = 0.002
# The two tests use at most this many values.
MOST_VALUES = 1_000_000


def with_bounds(part: FittedQuantity, selection: Selection, values: ColumnBlocks, euclidean: bool) -> FittedQuantity:
    """In the `euclidean` norm its error then falls as that of the held-out runs does."""
    (count, size), held_out, reduced = values.shape, selection.held_out, selection.reduced
    if not part.validation.error_about_mean > SITTING:
        return part
    step, extremes, columns = -(-count * size // MOST_VALUES), [], []
    for block in blocks(size, count):
        own = values[:, block]
        extremes.append([own.min(), own.max()])
        columns.append(own[:, -block.start % step :: step].copy())
    sampled, distinct = np.hstack(columns), np.unique(reduced.runs.position, return_index=True)[1]
    low = _lower_bounds(sampled[distinct], np.min(extremes), each=size <= FEW and step == 1)
    high = -_lower_bounds(-sampled[distinct], -np.max(extremes), each=size <= FEW and step == 1)
    if np.isinf([*low, *high]).all():
        return part

    truth, missed = sampled[held_out.rows], held_out.residuals @ reduced.basis.vectors[:, ::step]

    def remaining(low: Array, high: Array) -> float:
        return float(np.linalg.norm(Bounds(low, high).clip(truth + missed) - truth) / (np.linalg.norm(missed) or 1.0))

    none = np.array([np.inf])
    low, high = (
        (low if remaining(low, none) < 1 - GAIN else -none),
        (high if remaining(-none, high) < 1 - GAIN else none),
    )
    if np.isinf([*low, *high]).all():
        return part
    validation, factor = part.validation, remaining(low, high) if euclidean else 1.0
    interval = factor * validation.interval[0], factor * validation.interval[1]
    validation = replace(validation, error=factor * validation.error, interval=interval)
    return replace(part, bounds=Bounds(low + 0.0, high + 0.0), validate=validation)


def _lower_bounds(values: Array, least: float, each: bool) -> Array:
    """Of all the columns together, whose `least` value is known. If `each`, also of each column by itself."""
    common = _lower_bound(values, least)
    if not each:
        return np.array([common])
    return np.array([max(common, _lower_bound(column[:, None], column.min())) for column in values.T])


def _lower_bound(values: Array, least: float) -> float:
    tolerance = SITTING * (values.max() - least)
    # A value that is fixed by a boundary condition says nothing of the others.
    sitting = values[:, np.ptp(values, axis=0) > 0] <= least + tolerance
    if np.count_nonzero(sitting.any(axis=1)) < FEWEST_RUNS or sitting.mean() < SHARE:
        return -np.inf
    return 0.0 if 0 <= least <= tolerance else float(least)
