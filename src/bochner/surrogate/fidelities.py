"""`fit_fidelities`: carry every coarse run to the finest simulator, and fit the result as usual."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.data.runs import RunTable
from bochner.errors import InputError
from bochner.files import PathLike
from bochner.fitting.checks import checked, failures_in
from bochner.fitting.pipeline import fit_model
from bochner.fitting.transfer import (
    MOST_PAIRS,
    Transfer,
    carried,
    discretisation_error,
    measurement_error,
    prolongation,
    with_transfers,
)
from bochner.methods.base import EFFORTS
from bochner.model.summary import ErrorBudget
from bochner.names import with_names
from bochner.spaces.inputs.joint import InputsLike, PointsLike
from bochner.spaces.outputs.quantity import Quantity
from bochner.surrogate.fitting import EffortName, GramLike, MeshLike, check_effort, fit, gathered, with_norms
from bochner.surrogate.surrogate import Surrogate


def fit_fidelities(
    levels: Sequence[tuple[PointsLike, Any] | RunTable | PathLike],
    inputs: InputsLike | None = None,
    gram: GramLike | None = None,
    effort: EffortName = "normal",
    seed: int = 0,
    meshes: Sequence[MeshLike | None] | None = None,
    *,
    drop_failed: bool = False,
) -> Surrogate[Any]:
    """A surrogate of the finest of several simulators, from many coarse runs and few fine ones.

    Parameters
    ----------
    levels : list of (params, values), or of stored runs
        From the coarsest to the finest. Fine runs help most at points of the coarse design, as two stores with one
        seed give.
    inputs, effort, seed, drop_failed
        As in `fit`.
    gram : optional
        The norm on the finest level, as in `fit`.
    meshes : list, optional
        One for each level. With them the coarse field is interpolated, and only a correction must be learned.

    Returns
    -------
    Surrogate
        Its `budget` says which error to spend on.

    Examples
    --------
    >>> params = bochner.Inputs([(0, 1)] * 2).sample(40)
    >>> exact = np.exp(params @ [[1, 0.5], [0.2, 1]])
    >>> s = bochner.fit_fidelities([(params, 0.9 * exact), (params[:8], exact[:8])], effort="quick")
    >>> s.error < 0.01
    True
    """
    if not isinstance(levels, Sequence) or not levels or (meshes is not None and len(meshes) != len(levels)):
        raise InputError("levels must be a list from coarse to fine, and meshes, if given, a list of the same length.")
    check_effort(effort)
    ladder: list[RunTable] = []
    for level, mesh in zip(levels, meshes or [None] * len(levels), strict=True):
        params, values = level if isinstance(level, tuple) else (level, None)
        runs = gathered(params, values, inputs, mesh)
        inputs = runs.inputs if inputs is None else inputs
        if runs.remeshed:
            raise InputError("The runs of one fidelity must share their cells, but each of these has its own mesh.")
        ladder.append(checked(runs, inputs, drop_failed))
    ladder[-1], grams = with_norms(ladder[-1], gram)
    with progress.showing("Fitting"):
        runs, transfers = ladder[0], []
        for fine in ladder[1:]:
            own_grams = grams if fine is ladder[-1] else [None] * len(fine.outputs)
            runs, found = _carried(runs, fine, own_grams, partial(fit, inputs=inputs, effort=effort, seed=seed))
            transfers.append(found)
        runs = checked(replace(runs, inputs=None, failed=[]), inputs, drop_failed=False)
        assert runs.inputs is not None
        # A point is one run of the joined design, so it counts once however many levels failed there.
        failed = {tuple(failure.params): failure for level in ladder for failure in failures_in(level, runs.inputs)}
        runs = replace(runs, failed=list(failed.values()))
        model = fit_model(runs, grams, "auto", EFFORTS[effort], seed, transforms=True)
    parts, budgets = [], []
    for k, (part, quantity) in enumerate(zip(model.parts, ladder[-1].outputs, strict=True)):
        validation, transferred = with_transfers(
            part.validation, [t[quantity.name] for t in transfers if quantity.name in t]
        )
        noise = measurement_error(ladder[-1].table, ladder[-1].fields(k)[:, :], grams[k])
        discretisation = np.nan
        if transfers:
            coarse = _counterpart(ladder[-2], ladder[-1], k)[0]
            discretisation = discretisation_error(coarse.mesh, quantity.mesh, transfers[-1][quantity.name].change)
        parts.append(replace(part, validate=validation))
        budgets.append(ErrorBudget(validation.error, transferred, noise, discretisation))
    notes = model.notes
    if len(ladder) > 1:
        notes = (f"From {' and '.join(str(len(level)) for level in ladder)} runs, coarse to fine.", *notes)
    budget = max(budgets, key=lambda own: own.approximation)
    return Surrogate(replace(model, parts=tuple(parts), budget=budget, notes=notes, suspects=()))


def _counterpart(coarse: RunTable, fine: RunTable, k: int) -> tuple[Quantity, Callable[[Array], Array]]:
    """The coarse level's version of the fine quantity k, and what takes it from flat rows.

    It has the same name, or the same columns. Failing that, all of the coarse output stands for it.
    """
    quantity, outputs = fine.outputs.quantities[k], coarse.outputs
    columns: Any = slice(None)
    if quantity.labels and all(found := outputs.find_labels(quantity.labels)):
        own, columns = Quantity("", quantity.shape), [places[0] for places in found]
    elif (position := outputs.find(quantity.name)) is not None:
        own, columns = outputs.quantities[position], outputs.columns[position]
    else:
        own = outputs.quantities[0] if len(outputs) == 1 else Quantity("", (outputs.size,))
    return own, lambda flat: flat[:, columns]


def _carried(
    coarse: RunTable, fine: RunTable, grams: Sequence[Any], fit_guide: Callable[..., Surrogate[Any]]
) -> tuple[RunTable, dict[str, Transfer]]:
    """All the runs as runs of the fine level, and each quantity's transfer."""
    from scipy.spatial import KDTree

    inputs = coarse.inputs
    assert inputs is not None and fine.inputs is not None
    points = inputs.table(with_names(fine.params, fine.inputs.labels), "params")
    rows = np.sort(np.unique(points, axis=0, return_index=True)[1])
    rows = rows[np.random.default_rng(0).permutation(len(rows)) < MOST_PAIRS]
    unit, flat = np.ptp(coarse.table, axis=0) + 1e-300, coarse.outputs.flatten(coarse.values).astype(float)
    distances, twins = KDTree(coarse.table / unit).query(points[rows] / unit, p=np.inf)
    paired = flat[twins]
    if (lone := distances > 1e-6).any():
        guide = fit_guide(
            replace(coarse, params=with_names(coarse.params, inputs.labels), inputs=None, failed=[])
        ).model
        paired[lone] = guide.at_reference(guide.inputs.to_reference(points[rows[lone]]))
    rest = np.setdiff1d(np.arange(len(coarse)), twins[~lone])
    parts, transfers = [], {}
    for k, quantity in enumerate(fine.outputs):
        (source, take), own = _counterpart(coarse, fine, k), fine.fields(k)[:, :]
        matrix = prolongation(source, quantity)
        values, transfers[quantity.name] = carried(take(paired), own[rows], take(flat[rest]), matrix, grams[k])
        parts.append(np.vstack([own, values]))
    params = with_names(inputs.decode(np.vstack([points, coarse.table[rest]])), inputs.labels)
    return RunTable.of(params, fine.outputs.split(fine.outputs.join(parts)), fine.outputs, inputs=inputs), transfers
