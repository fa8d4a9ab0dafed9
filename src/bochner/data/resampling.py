"""Series with steps of their own, such as an adaptive solver's, on one grid."""

from collections.abc import Iterable, Sequence

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError

# A series that covers less than this share of the usual span has stopped early.
LEAST_COVERED = 0.5
# Positions closer than this share of their extent are the same.
SAME_PLACE = 1e-6
# What the common grid may lose of a series, as shares of its range.
SMALL_FEATURE, LARGE_FEATURE = 0.002, 0.1
# A column with less than this share of the largest range is judged as if it had that much, since it may be round-off.
NEGLIGIBLE = 0.01


def stopped_early(grids: Sequence[Array], counts: Array) -> Array:
    """Which grids fall short of the span that most runs share, or cover little of the usual one."""
    ends = np.array([(grid.min(), grid.max()) for grid in grids])
    usual = np.median(np.repeat(ends, counts, axis=0), axis=0)
    span = usual[1] - usual[0]
    missing = np.maximum(ends[:, 0] - usual[0], 0) + np.maximum(usual[1] - ends[:, 1], 0)
    steps = np.array([np.abs(np.diff(grid)).max() for grid in grids])
    shared = counts[(np.abs(ends - usual) <= SAME_PLACE * span).all(axis=1)].sum() > counts.sum() / 2
    # Where spans differ by design, a short one is odd only if it is far shorter than most of the others.
    shortest = LEAST_COVERED * np.quantile(np.repeat(np.ptp(ends, axis=1), counts), 0.1)
    return missing > steps if shared else np.ptp(ends, axis=1) < shortest


def common_grid(grids: Sequence[Array], counts: Array) -> Array:
    """Positions within the span that all the grids cover: those that most runs have, or else as dense as theirs."""
    low, high = max(grid.min() for grid in grids), min(grid.max() for grid in grids)
    if not low < high:
        raise InputError("the runs' grids have no stretch in common")
    slack = SAME_PLACE * (high - low)
    inside = [grid[(grid >= low - slack) & (grid <= high + slack)] for grid in grids]
    if 2 * counts.max() > counts.sum() and len(usual := inside[int(counts.argmax())]) > 1:
        return usual
    count = max(2, int(np.median(np.repeat([len(grid) for grid in inside], counts))))
    # The mean over the runs of their k-th position keeps the steps small where all of them are.
    shares = np.linspace(0, 1, count)
    spanning = (np.unique(np.r_[low, np.clip(grid, low, high), high]) for grid in inside)
    positions = [np.interp(shares, np.linspace(0, 1, len(grid)), grid) for grid in spanning]
    return np.unique(np.r_[low, np.sort(positions, axis=0).mean(axis=0)[1:-1], high])


def refined(target: Array, series: Iterable[tuple[Array, Array]], affordable: float) -> Array:
    """`target`, with a series' own positions added wherever it would lose a feature of that series, such as a spike.

    A series is a grid and its (len(grid), k) values. Past `affordable` positions only large features count.
    """
    for grid, values in series:
        # At a repeated position the series jumps, and has no one value.
        single = np.r_[np.diff(grid) != 0, True] & np.r_[True, np.diff(grid) != 0]
        judged = single & (grid >= target.min()) & (grid <= target.max())
        ranges = np.ptp(values, axis=0)
        ranges = np.maximum(ranges, max(NEGLIGIBLE * ranges.max(), 1e-9 * np.abs(values).max()))
        while np.isfinite(values).all() and len(fresh := np.flatnonzero(judged & ~np.isin(grid, target))):
            lost = np.abs(resampled(resampled(values, grid, target), target, grid[fresh]) - values[fresh])
            missed = (lost > (SMALL_FEATURE if len(target) < affordable else LARGE_FEATURE) * ranges).any(axis=1)
            if not missed.any():
                break
            target = np.union1d(target, grid[fresh[missed]])
    return target


def resampled(values: Array, grid: Array, target: Array) -> Array:
    """(len(grid), k) values at the positions `target`.

    Each column takes a cubic spline, or PCHIP where that predicts every other point better, as it does at kinks and
    jumps.
    """
    from scipy.interpolate import CubicSpline, PchipInterpolator

    if not np.isfinite(values).all():
        return np.full((len(target), values.shape[1]), np.nan)
    order = np.argsort(grid, kind="stable")
    order = order[np.r_[np.diff(grid[order]) > 0, True]]  # of a repeated position, the last
    x, y, at = grid[order], values[order], np.clip(target, grid.min(), grid.max())
    smooth = np.ones(y.shape[1], bool)
    with np.errstate(over="ignore"):  # PCHIP divides by slopes, which may be subnormal
        if len(x) > 6:
            kinds = CubicSpline, PchipInterpolator
            spline, pchip = (np.abs(kind(x[::2], y[::2])(x[1:-1:2]) - y[1:-1:2]).sum(axis=0) for kind in kinds)
            smooth = spline <= pchip
        return np.where(smooth, CubicSpline(x, y)(at), PchipInterpolator(x, y)(at))
