"""What the arrangement of the runs allows one to conclude."""

import numpy as np
from scipy import sparse, special

from bochner.arrays import Array, blocks

# Rows closer than this share of the usual spacing are repeats: holding out one alone would test nothing.
REPEAT = 0.02
# A random design fails each of the tests below by chance this often.
FALSE_ALARM = 1e-4
# Up to here every pair of rows is compared. Beyond, repeats are found by rounding.
MOST_COMPARED = 5_000


def repeats(points: Array) -> Array:
    """A label 0, 1, … for each row, shared by rows that are equal or nearly so."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    unit = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    distinct, labels = np.unique(np.round(unit, 9), axis=0, return_inverse=True)
    count, dimension = distinct.shape
    # The spacing of an even design in the cube, but never so wide that a neighbour in one important input counts.
    radius = REPEAT * min(count ** (-1 / dimension), 0.25)
    if count > MOST_COMPARED:
        return np.unique(np.round(unit / radius), axis=0, return_inverse=True)[1].ravel()
    near = [sparse.csr_array(cdist(distinct[rows], distinct, "chebyshev") < radius) for rows in blocks(count, count)]
    merged = connected_components(sparse.vstack(near), directed=False)[1]
    # Closely spaced runs chain into one huge group where a design is merely dense, as on a logarithmic axis.
    crowded = np.bincount(merged)[merged] > max(2 * dimension + 1, count // 20)
    return np.unique(np.where(crowded, count + np.arange(count), merged)[labels.ravel()], return_inverse=True)[1]


def levels(points: Array) -> Array:
    """For each column that takes only a few values, as on a grid, how many. Infinite for the others."""
    ordered = np.sort(points, axis=0)
    counts = 1 + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    few = counts <= min(len(points) // 2, 32)
    if few.any():
        few &= counts <= len(np.unique(points, axis=0)) // 2
    return np.where(few, counts, np.inf)


def is_one_at_a_time(points: Array) -> bool:
    """Whether no run differs from one base point in more than one input."""
    base = [values[counts.argmax()] for values, counts in (np.unique(c, return_counts=True) for c in points.T)]
    return points.shape[1] > 1 and bool(((points != base).sum(axis=1) <= 1).all())


def not_uniform(points: Array) -> Array:
    """The columns that are clearly not uniform on [−1, 1], by Kolmogorov's distance."""
    points = np.unique(points, axis=0)
    count, dimension = points.shape
    distances = []
    for column in points.T:
        values, counts = np.unique(column, return_counts=True)
        # A level of a grid stands for the stretch around it.
        distances.append(np.abs((values + 1) / 2 - (np.cumsum(counts) - counts / 2) / count).max() - 0.5 / len(values))
    return np.flatnonzero(np.array(distances) > np.sqrt(np.log(2 * dimension / (10 * FALSE_ALARM)) / (2 * count)))


def dependent_pair(points: Array) -> tuple[int, int, float] | None:
    """The two most correlated columns and their correlation, if that is clearly more than chance."""
    points = np.unique(points, axis=0)
    count, dimension = points.shape
    if dimension < 2 or count < 5:
        return None
    correlation = np.triu(np.corrcoef(points.T), 1)
    first, second = np.unravel_index(np.abs(correlation).argmax(), correlation.shape)
    limit = np.tanh(-special.ndtri(FALSE_ALARM / dimension**2) / np.sqrt(count - 3))
    strongest = float(correlation[first, second])
    return (int(first), int(second), strongest) if abs(strongest) > max(limit, 0.05) else None


def same_distribution(points: Array, sample: Array) -> bool:
    """Whether the points could have the law of the large `sample`, judged by their marginals and correlations."""
    ranks = np.column_stack([np.searchsorted(np.sort(s), p) for s, p in zip(sample.T, points.T, strict=True)])
    if len(not_uniform(2 * ranks / len(sample) - 1)) or np.isfinite(levels(points)).any():
        return False
    return bool(np.abs(np.corrcoef(points.T) - np.corrcoef(sample.T)).max() < 5 / np.sqrt(min(len(points), 5_000)))


def separating(points: Array, chosen: Array) -> Array:
    """The columns in which the `chosen` rows lie apart from the others, to one side or to both."""
    from scipy.stats import mannwhitneyu

    features = np.hstack([points, np.abs(points - np.median(points, axis=0))])
    with np.errstate(invalid="ignore", divide="ignore"):
        chance = mannwhitneyu(features[chosen], features[~chosen], method="asymptotic").pvalue
    return np.unique(np.flatnonzero(chance < 0.02 / features.shape[1]) % points.shape[1])


def nearest_failed(sound: Array, failed: Array | None, points: Array) -> Array:
    """Whether the run nearest to each point is a failed one. Failures that no column sets apart are chance."""
    if failed is not None:
        from scipy.spatial import KDTree

        runs = np.vstack([sound, failed])
        if len(columns := separating(runs, marks := np.arange(len(runs)) >= len(sound))):
            return marks[KDTree(runs[:, columns]).query(points[:, columns])[1]]
    return np.zeros(len(points), dtype=bool)


def uncovered(points: Array, sample: Array) -> Array:
    """The columns in which much more of the large `sample` lies beyond the points than chance allows."""
    count = len(np.unique(points, axis=0))
    beyond = ((sample < points.min(axis=0) - 1e-9) | (sample > points.max(axis=0) + 1e-9)).mean(axis=0)
    levels = np.array([len(np.unique(column)) for column in points.T])
    return np.flatnonzero(beyond > 0.05 + np.maximum((3 + np.log(points.shape[1] / FALSE_ALARM)) / count, 1 / levels))
