"""`fit`: check, reduce, search, blend, and measure the error."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files.runs import StoredRuns, read_runs
from bochner.files.store import RunSet
from bochner.methods.base import EFFORTS, Effort
from bochner.methods.settings import Lasso, Network
from bochner.spaces.gram import checked_gram
from bochner.spaces.mesh import Mesh
from bochner.spaces.reduction import Columns, Reduction, reduce
from bochner.surrogate import scales
from bochner.surrogate.automatic import choose
from bochner.surrogate.checks import FEWEST_RUNS, Checked, checked
from bochner.surrogate.doubts import doubts
from bochner.surrogate.model import Surrogate
from bochner.surrogate.named import fit_named
from bochner.surrogate.reduced import MOST_SAMPLED, Parts, Reduced
from bochner.surrogate.search import METHODS
from bochner.surrogate.summary import NO_BETTER
from bochner.surrogate.widening import reduce_with_room

# Below this many values, threads slow the reduction down.
THREADED = 5_000_000


def fit(
    params: Any,
    values: Any = None,
    inputs: Any = None,
    gram: Any = None,
    method: str | Lasso | Network = "auto",
    effort: str = "normal",
    seed: int = 0,
    *,
    transforms: bool = True,
    drop_failed: bool = False,
    mesh: Mesh | None = None,
) -> Surrogate:
    """Learn the map from a simulator's inputs to its whole output field.

    params: (m, d) array or data frame, one run a row. A frame's columns are matched to the inputs by name.
        Without `values`, stored runs: what `run` or `read_runs` gave, or the path of a store or a file of runs.
    values: (m,), (m, K) or (m, …) array, which may be a memory map.
    inputs: a list, or a dict by name, of (low, high) or continuous SciPy distributions; or `Inputs`.
        None takes the box of the runs.
    gram: the norm of the fields, as K weights or a sparse or dense K×K positive semi-definite matrix.
        None is the Euclidean norm.
    method: "auto" blends what validates best of "polynomial", "network", "rational" and "kernel". `Lasso`,
        `SquareRootLasso`, `ReluLasso` and `Network` objects give the first paper's methods as written.
    effort: "quick", "normal" or "thorough". These are amounts of work, so `seed` fixes the result.
    transforms: whether to try input warps, principal axes and the field's logarithm.
    drop_failed: leave out the runs whose values hold NaN or infinity, and do not refuse them.
    mesh: where the outputs lie, for plots and mesh files. It is saved with the model.

    >>> s = fit(params, values)
    >>> s.predict(points), s.error
    """
    if not isinstance(method, Lasso | Network) and method not in ["auto", *METHODS]:
        raise InputError(f"method must be auto, {listing(METHODS)} or a settings object, not {method!r}.")
    check_effort(effort)
    seed, chosen = checked_count(seed, "seed", least=0), None
    if values is None:
        runs = read_runs(params) if isinstance(params, str | os.PathLike) else params
        if not isinstance(runs, StoredRuns | RunSet):
            raise InputError("fit needs params and values, or else stored runs.")
        (params, values), mesh = runs.with_failures(), mesh or runs.mesh
        if isinstance(runs, RunSet):
            inputs, drop_failed, chosen = runs.inputs if inputs is None else inputs, True, runs.chosen
    with progress.showing("Fitting"):
        data = checked(params, values, inputs, drop_failed)
        gram = checked_gram(gram, data.fields.shape[1])
        if mesh is not None:
            mesh.place(data.fields.values.shape[1:])
        doubted = doubts(data)
        parts = _fitted(data, gram, method, EFFORTS[effort], seed, transforms, doubted.gaps, chosen)
    model = Surrogate(
        data.inputs,
        data.fields.values.shape[1:],
        data.output_names,
        parts.reduced.basis.leading(parts.rank),
        parts.map,
        parts.reduced.sample(parts.rank),
        parts.candidates,
        doubted.notes + parts.notes,
        parts.validate,
        mesh,
        data.failed[: math.ceil(len(data.failed) * min(1, MOST_SAMPLED / len(data.points)))]
        if len(data.failed)
        else None,
    )
    for message in doubted.warnings:
        warn(message)
    if isinstance(method, str) and model.report.error_about_mean >= NO_BETTER:
        warn("The fit is no better than the mean. Add runs, or check for a missing input or mismatched rows.")
    return model


def check_effort(effort: str) -> None:
    if effort not in list(EFFORTS):
        raise InputError(f"effort must be one of {listing(EFFORTS)}, not {effort!r}.")


def _fitted(
    data: Checked,
    gram: Any,
    method: str | Lasso | Network,
    effort: Effort,
    seed: int,
    transforms: bool,
    gaps: bool,
    picked: Array | None,
) -> Parts:
    """`picked` marks the runs that were chosen for what they tell. They are fitted, but do not judge the error."""

    def reduced(fields: Columns, reduction: Callable[[Columns, Any], Reduction]) -> Reduced:
        progress.note("reducing the fields")
        with threadpool_limits(1 if np.prod(fields.shape) < THREADED else None):
            return Reduced.of(reduction(fields, gram), data.points, data.inputs.laws, effort, seed)

    if not isinstance(method, str):
        if len((uncentred := reduced(data.fields, partial(reduce, centre=False))).basis.vectors):
            return fit_named(method, data.inputs, uncentred, gram)
        method = "auto"  # every field is zero
    reduction = reduce_with_room if transforms and method != "polynomial" else reduce
    groups = scales.groups(data.fields) if gram is None else [data.fields]
    unexplored = data.inputs if gaps else None
    chosen = scales.joined([choose(reduced(fields, reduction), unexplored, method, transforms) for fields in groups])
    held_out = chosen.held_out
    if picked is not None and picked.any() and np.isfinite(held_out[~picked, :1]).sum() >= FEWEST_RUNS:
        size = reduce(replace(data.fields, rows=np.flatnonzero(~picked)), gram).size / chosen.reduced.scale
        chosen = replace(chosen, reduced=replace(chosen.reduced, size=size or 1.0))
        held_out = np.where(picked[:, None], np.nan, held_out)
    validation = chosen.reduced.validated(held_out, chosen.rank, chosen.looseness)
    return Parts(chosen.reduced, chosen.rank, chosen.map, chosen.candidates, validation, chosen.notes)
