"""Filling in values that some runs lack, from the other runs and places.

This is Mohan and Fazel's reweighted least squares for a matrix of low rank: each step gives the gaps their Gaussian
conditional mean, under the covariance of the matrix so far plus a ridge. The ridge shrinks for as long as that
improves the values of some known entries that are hidden.
"""

from dataclasses import replace

import numpy as np

from bochner import progress
from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable

HIDDEN, SHRINKING, MOST_STEPS, PATIENCE = 0.01, 0.4, 40, 3
# A column with more gaps than this keeps its mean, since the work grows with their cube.
MOST_GAPS = 150


def without_gaps(runs: RunTable) -> tuple[RunTable, dict[int, Array]]:
    """The runs with their gaps filled in, and for each quantity that had some, where (m, K) they were."""
    gaps = {}
    for k in range(len(runs.outputs) if runs.has_gaps else 0):
        if (missing := np.isnan(runs.fields(k)[:, :])).any():
            gaps[k] = missing
    if not gaps:
        return runs, gaps
    parts = [runs.fields(k)[:, :] for k in range(len(runs.outputs))]
    flat = runs.outputs.join([filled(part) if k in gaps else part for k, part in enumerate(parts)])
    return replace(runs, arrays=runs.outputs.split(flat), rows=None), gaps


def filled(values: Array) -> Array:
    """(m, K) values, in which NaN is replaced."""
    missing = np.isnan(values)
    known = np.maximum((~missing).sum(axis=0), 1)
    mean = np.where(missing.all(axis=0), np.nanmean(values), np.nansum(values, axis=0) / known)
    centred = np.where(missing, 0, values - mean)
    missing &= ~missing.all(axis=0)
    turned = len(values) > values.shape[1]
    if turned:
        centred, missing = centred.T, missing.T
    hidden = ~missing & (np.random.default_rng(0).random(missing.shape) < HIDDEN)
    trial, errors = np.where(hidden, 0, centred), list[float]()
    for step in range(MOST_STEPS if missing.any() else 0):
        _improve(trial, missing | hidden, step)
        errors.append(float(np.linalg.norm((trial - centred)[hidden])))
        if step >= np.argmin(errors) + PATIENCE:
            break
    for step in range(int(np.argmin(errors)) + 1 if errors else 0):
        _improve(centred, missing, step)
    return np.where(np.isnan(values), (centred.T if turned else centred) + mean, values)


def _improve(matrix: Array, gaps: Array, step: int) -> None:
    progress.note("filling in missing values")
    energy, axes = np.linalg.eigh(matrix @ matrix.T)
    precision = (axes / (np.maximum(energy, 0) / (energy[-1] or 1.0) + max(SHRINKING ** (step + 1), 1e-13))) @ axes.T
    counts = gaps.sum(axis=0)
    for count in np.unique(counts[(counts > 0) & (counts <= MOST_GAPS)]):
        alike = np.flatnonzero(counts == count)
        for columns in (alike[part] for part in blocks(len(alike), max(count**2, len(matrix)))):
            rows = np.nonzero(gaps[:, columns].T)[1].reshape(-1, count)
            pull = np.take_along_axis((precision @ matrix[:, columns]).T, rows, axis=1)
            among = precision[rows[:, :, None], rows[:, None]]
            matrix[rows, columns[:, None]] -= np.linalg.solve(among, pull[..., None])[..., 0]
