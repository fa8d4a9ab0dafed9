"""Carrying coarse runs to a finer simulator.

The difference between a fine run and its coarse twin is learned as a function of the coarse field, which says far
more about it than the inputs do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, squares
from bochner.maps.kernels import squared_distances
from bochner.model.validation import Validation, error_and_interval
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import reduce

# The transfer's kernel: how far small modes are scaled up, the Gaussian's share and width, and the ridge.
POWERS, BENDS, RIDGES = (
    (0.0, 0.25, 0.5, 0.75),
    ((0.0, 1.0), (1.0, 0.1), (1.0, 0.02), (30.0, 0.02)),
    np.logspace(-12, 0, 13),
)
MOST_PAIRS = 2_000


@dataclass(frozen=True)
class Transfer:
    change: float  # the relative distance between the two levels' fields
    missed: Array  # the relative squared error of each fine run, held out
    node_error: Array


def carried(paired: Array, truth: Array, rest: Array, prolongation: Any, gram: Any) -> tuple[Array, Transfer]:
    """The coarse fields `rest` as fine ones, learned from the coarse fields `paired` and their fine twins `truth`."""
    count, both = len(truth), np.vstack([paired, rest])
    lifted = np.zeros((len(both), 1)) if prolongation is None else (prolongation @ both.T).T
    differences = truth - lifted[:count]
    x = reduce(both, None if prolongation is None or gram is None else prolongation.T @ gram @ prolongation).coordinates
    kernel, inverse = _regression(x, reduce(differences, gram, centre=False).coordinates)
    weights = inverse @ differences
    missed, size = weights / inverse.diagonal()[:, None], _norms(truth, gram).mean() or 1.0
    change = np.nan if prolongation is None else float(np.sqrt(_norms(differences, gram).mean() / size))
    transfer = Transfer(change, _norms(missed, gram) / size, np.sqrt(np.mean(missed**2, axis=0)))
    return lifted[count:] + kernel[count:] @ weights, transfer


def prolongation(coarse: Quantity, fine: Quantity) -> Any:
    """The matrix that interpolates a coarse field to the fine axes. None if the two cannot be related."""
    if len(coarse.layout) != len(fine.layout):
        return None
    matrix = sparse.eye_array(1)
    for source, target, before, after in zip(coarse.axes, fine.axes, coarse.layout, fine.layout, strict=True):
        if source is not None and target is not None and source.cells is not None:
            matrix = sparse.kron(matrix, source.interpolation(target.positions, nearest=True))
        elif before == after:
            matrix = sparse.kron(matrix, sparse.eye_array(after))
        else:
            return None
    return sparse.csr_array(matrix)


def with_transfers(own: Validation, transfers: Sequence[Transfer]) -> tuple[Validation, float]:
    """The fit's and the transfers' errors added as independent ones, and the transfers' part."""
    if not transfers:
        return own, 0.0
    parts = [error_and_interval(transfer.missed, np.arange(len(transfer.missed))) for transfer in transfers]
    error = math.hypot(*(size for size, _ in parts))
    low, high = np.linalg.norm([own.interval, *(interval for _, interval in parts)], axis=0).tolist()
    nodes = transfers[-1].node_error * error / max(parts[-1][0], 1e-300)
    gain = math.sqrt(own.band.spread @ own.band.spread / (own.node_error @ own.node_error + 1e-300))
    band = replace(own.band, spread=np.hypot(own.band.spread, gain * nodes))
    node_error = np.hypot(own.node_error, nodes)
    return replace(
        own, error=math.hypot(own.error, error), interval=(low, high), node_error=node_error, band=band
    ), error


def measurement_error(points: Array, values: Array, gram: Any) -> float:
    """From runs that were repeated at one point."""
    distinct, labels = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) == len(labels):
        return np.nan
    means = np.array([values[labels.ravel() == k].mean(axis=0) for k in range(len(distinct))])
    scatter = _norms(values - means[labels.ravel()], gram).sum() / (len(labels) - len(distinct))
    return float(np.sqrt(scatter / _norms(values, gram).mean()))


def discretisation_error(coarse: Mesh | None, fine: Mesh | None, change: float) -> float:
    """For an error in proportion to the mesh width, and orthogonal to the change between the levels. That is right
    for linear elements in the energy norm, and too high for faster rates."""
    if coarse is None or fine is None or coarse.cells is None or fine.cells is None:
        return np.nan
    ratio = (len(fine.cells) / len(coarse.cells)) ** (1 / (fine.cells.shape[1] - 1))
    return float(change / np.sqrt(ratio**2 - 1)) if ratio > 1.05 else np.nan


def _norms(fields: Array, gram: Any) -> Array:
    """Squared, in V."""
    return squares(fields) if gram is None else np.maximum(np.einsum("ik,ki->i", fields, gram @ fields.T), 0)


def _regression(x: Array, targets: Array) -> tuple[Array, Array]:
    """Kernel ridge regression on the first rows of x, with the settings that leave-one-out prefers: the kernel
    between all rows and those, and the inverse of its regularised first block."""
    count, sizes, best = len(targets), np.sqrt(np.mean(x**2, axis=0)), (np.inf, x, x)
    for power, (share, width) in product(POWERS, BENDS):
        z = x / np.maximum(sizes, 1e-6 * sizes.max(initial=0)) ** power
        z /= np.sqrt(squares(z).mean()) or 1.0
        kernel = 10 + z @ z[:count].T + share * np.exp(-width * squared_distances(np, z, z[:count]))
        energy, axes = np.linalg.eigh(kernel[:count])
        for inverse in ((axes / (np.maximum(energy, 0) + ridge)) @ axes.T for ridge in RIDGES):
            if (error := np.sqrt(squares(inverse @ targets / inverse.diagonal()[:, None])).sum()) < best[0]:
                best = error, kernel, inverse
    return best[1:]
