"""Many coarse runs and few fine ones.

The difference between a fine run and its coarse twin is learned as a function of the coarse field, which says far
more about it than the inputs do. Every coarse run is then carried to the fine mesh, and the result is fitted as usual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from bochner import progress
from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.files.runs import Labelled
from bochner.methods.kernel.kernels import squared_distances
from bochner.spaces.gram import checked_gram
from bochner.spaces.inputs import Inputs
from bochner.spaces.mesh import Mesh
from bochner.spaces.reduction import reduce
from bochner.surrogate.checks import checked
from bochner.surrogate.fitting import fit
from bochner.surrogate.model import Surrogate
from bochner.surrogate.summary import ErrorBudget
from bochner.surrogate.validation import Validation, error_and_interval

# The transfer's kernel: how far small modes are scaled up, the Gaussian's share and width, and the ridge.
POWERS, BENDS, RIDGES = (
    (0.0, 0.25, 0.5, 0.75),
    ((0.0, 1.0), (1.0, 0.1), (1.0, 0.02), (30.0, 0.02)),
    np.logspace(-12, 0, 13),
)
MOST_PAIRS = 2_000


@dataclass(frozen=True)
class Level:
    params: Array
    values: Array  # (m, K)
    shape: tuple[int, ...]
    mesh: Mesh | None


@dataclass(frozen=True)
class Transfer:
    change: float  # the relative distance between the two levels' fields
    missed: Array  # the relative squared error of each fine run, held out
    node_error: Array


def fit_fidelities(
    levels: Sequence[Any],
    inputs: Any = None,
    gram: Any = None,
    effort: str = "normal",
    seed: int = 0,
    meshes: Any = None,
) -> Surrogate:
    """A surrogate of the finest simulator, from runs of several. Its `budget` says which error to spend on.

    levels: from the coarsest to the finest, each a pair (params, values) or stored runs. Fine runs help most at points
        of the coarse design, as two stores with one seed give.
    gram: the norm on the finest level.
    meshes: one `Mesh` a level. With them the coarse field is interpolated, and only a correction must be learned.
    """
    if not isinstance(levels, Sequence) or not levels or (meshes is not None and len(meshes) != len(levels)):
        raise InputError("levels must be a list from coarse to fine, and meshes, if given, a list of the same length.")
    inputs = getattr(levels[0], "inputs", None) if inputs is None else inputs
    pairs = [level if isinstance(level, tuple) else (level.params, level.values) for level in levels]
    known = checked(pairs[0][0], pairs[0][1], inputs, False).inputs
    laws, meshes = None if inputs is None else known, meshes or [getattr(level, "mesh", None) for level in levels]
    ladder = [_level(pair, mesh, known, laws) for pair, mesh in zip(pairs, meshes, strict=True)]
    gram = checked_gram(gram, ladder[-1].values.shape[1])
    with progress.showing("Fitting"):
        carried, transfers = ladder[0], []
        for fine in ladder[1:]:
            carried, transfer = _carried(carried, fine, gram if fine is ladder[-1] else None, laws, effort, seed)
            transfers.append(transfer)
        params, values = Labelled(carried.params, known.names), carried.values.reshape(-1, *carried.shape)
        s = fit(params, values, laws, gram, "auto", effort, seed, mesh=carried.mesh)
    validation, transferred = _with_transfers(s.validation, transfers)
    budget = ErrorBudget(validation.error, transferred, _noise(ladder[-1], gram), _discretisation(ladder, transfers))
    counts = " and ".join(str(len(level.params)) for level in ladder)
    notes = (f"From {counts} runs, coarse to fine.",) * (len(ladder) > 1) + s.notes
    return replace(s, validate=validation, budget=budget, notes=notes)


def _with_transfers(own: Validation, transfers: list[Transfer]) -> tuple[Validation, float]:
    """The fit's and the transfers' errors added as independent ones, and the transfers' part."""
    if not transfers:
        return own, 0.0
    parts = [error_and_interval(transfer.missed, np.arange(len(transfer.missed))) for transfer in transfers]
    error = math.hypot(*(size for size, _ in parts))
    low, high = np.linalg.norm([own.interval, *(interval for _, interval in parts)], axis=0).tolist()
    nodes = transfers[-1].node_error * error / max(parts[-1][0], 1e-300)
    gain = math.sqrt(own.band.spread @ own.band.spread / (own.node_error @ own.node_error + 1e-300))
    band, node_error = (
        replace(own.band, spread=np.hypot(own.band.spread, gain * nodes)),
        np.hypot(own.node_error, nodes),
    )
    return replace(
        own, error=math.hypot(own.error, error), interval=(low, high), node_error=node_error, band=band
    ), error


def _level(runs: Any, mesh: Mesh | None, known: Inputs, laws: Inputs | None) -> Level:
    fields = checked(runs[0], runs[1], laws, False).fields
    if mesh is not None:
        mesh.place(fields.values.shape[1:])
    return Level(known.table(runs[0], "params"), fields[:, :], fields.values.shape[1:], mesh)


def _norms(fields: Array, gram: Any) -> Array:
    """Squared, in V."""
    return squares(fields) if gram is None else np.maximum(np.einsum("ik,ki->i", fields, gram @ fields.T), 0)


def _prolongation(coarse: Level, fine: Level) -> Any:
    if coarse.mesh is not None and fine.mesh is not None and coarse.mesh.cells is not None:
        matrix = coarse.mesh.interpolation(fine.mesh.places(fine.shape), coarse.shape, nearest=True)
        if matrix.shape[0] != fine.values.shape[1]:
            raise InputError(f"The levels' fields, {coarse.shape} and {fine.shape}, differ in their components.")
        return matrix
    return sparse.eye_array(fine.values.shape[1]) if coarse.shape == fine.shape else None


def _carried(
    coarse: Level, fine: Level, gram: Any, inputs: Inputs | None, effort: str, seed: int
) -> tuple[Level, Transfer]:
    """All the runs, on the fine mesh."""
    from scipy.spatial import KDTree

    rows = np.sort(np.unique(fine.params, axis=0, return_index=True)[1])[:MOST_PAIRS]
    unit, truth, count = np.ptp(coarse.params, axis=0) + 1e-300, fine.values[rows], len(rows)
    apart, twins = KDTree(coarse.params / unit).query(fine.params[rows] / unit, p=np.inf)
    paired = coarse.values[twins]
    if (lone := apart > 1e-6).any():
        guide = fit(coarse.params, coarse.values, inputs, effort=effort, seed=seed)
        paired[lone] = guide.at_reference(guide.inputs.to_reference(fine.params[rows[lone]]))
    rest = np.setdiff1d(np.arange(len(coarse.params)), twins[~lone])
    both, prolong = np.vstack([paired, coarse.values[rest]]), _prolongation(coarse, fine)
    lifted = np.zeros((len(both), 1)) if prolong is None else (prolong @ both.T).T
    differences = truth - lifted[:count]
    x = reduce(both, None if prolong is None or gram is None else prolong.T @ gram @ prolong).coordinates
    kernel, inverse = _regression(x, reduce(differences, gram, centre=False).coordinates)
    weights = inverse @ differences
    missed, size = weights / inverse.diagonal()[:, None], _norms(truth, gram).mean() or 1.0
    values = np.vstack([fine.values, lifted[count:] + kernel[count:] @ weights])
    change = np.nan if prolong is None else float(np.sqrt(_norms(differences, gram).mean() / size))
    transfer = Transfer(change, _norms(missed, gram) / size, np.sqrt(np.mean(missed**2, axis=0)))
    return replace(fine, params=np.vstack([fine.params, coarse.params[rest]]), values=values), transfer


def _regression(x: Array, targets: Array) -> tuple[Array, Array]:
    """Kernel ridge regression on the first rows of x, with the settings that leave-one-out prefers: the kernel
    between all rows and those, and the inverse of its regularised first block."""
    count, sizes, best = len(targets), np.sqrt(np.mean(x**2, axis=0)), (np.inf, x, x)
    for power, (share, width) in product(POWERS, BENDS):
        z = x / np.maximum(sizes, 1e-6 * sizes.max(initial=0)) ** power
        z /= np.sqrt(squares(z).mean()) or 1.0
        kernel = 10 + z @ z[:count].T + share * np.exp(-width * squared_distances(z, z[:count]))
        energy, axes = np.linalg.eigh(kernel[:count])
        for inverse in ((axes / (np.maximum(energy, 0) + ridge)) @ axes.T for ridge in RIDGES):
            if (error := np.sqrt(squares(inverse @ targets / inverse.diagonal()[:, None])).sum()) < best[0]:
                best = error, kernel, inverse
    return best[1:]


def _noise(level: Level, gram: Any) -> float:
    """From runs that were repeated at one point."""
    distinct, labels = np.unique(level.params, axis=0, return_inverse=True)
    if len(distinct) == len(labels):
        return np.nan
    means = np.array([level.values[labels.ravel() == k].mean(axis=0) for k in range(len(distinct))])
    scatter = _norms(level.values - means[labels.ravel()], gram).sum() / (len(labels) - len(distinct))
    return float(np.sqrt(scatter / _norms(level.values, gram).mean()))


def _discretisation(ladder: list[Level], transfers: list[Transfer]) -> float:
    """For an error in proportion to the mesh width, and orthogonal to the change between the levels. That is right
    for linear elements in the energy norm, and too high for faster rates."""
    meshes = [level.mesh for level in ladder[-2:] if level.mesh is not None and level.mesh.cells is not None]
    if len(meshes) < 2:
        return np.nan
    ratio = (len(meshes[1].cells) / len(meshes[0].cells)) ** (1 / (meshes[1].cells.shape[1] - 1))
    return float(transfers[-1].change / np.sqrt(ratio**2 - 1)) if ratio > 1.05 else np.nan
