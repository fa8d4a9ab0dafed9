"""`fit`: check, reduce, search, blend, and measure the error."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.errors import InputError, listing, warn
from bochner.methods.base import EFFORTS, Effort
from bochner.methods.settings import Lasso, Network
from bochner.spaces.gram import checked_gram
from bochner.spaces.mesh import Mesh
from bochner.spaces.reduction import Columns, Reduction, reduce
from bochner.surrogate import scales
from bochner.surrogate.automatic import choose
from bochner.surrogate.checks import Checked, checked
from bochner.surrogate.doubts import doubts
from bochner.surrogate.model import Surrogate
from bochner.surrogate.named import fit_named
from bochner.surrogate.reduced import Parts, Reduced
from bochner.surrogate.search import METHODS
from bochner.surrogate.summary import NO_BETTER
from bochner.surrogate.widening import reduce_with_room

# Below this many values, threads slow the reduction down.
THREADED = 5_000_000


def fit(
    params: Any,
    values: Any,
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
    values: (m,), (m, K) or (m, …) array, which may be a memory map.
    inputs: a list, or a dict by name, of (low, high) or continuous SciPy distributions; or `Inputs`.
        None takes the box of the runs.
    gram: the norm of the fields, as K weights or a sparse or dense K×K positive semi-definite matrix.
        None is the Euclidean norm.
    method: "auto" blends what validates best of "polynomial", "network", "rational" and "kernel". `Lasso`,
        `SquareRootLasso` and `Network` objects give the first paper's methods as written.
    effort: "quick", "normal" or "thorough". These are amounts of work, so `seed` fixes the result.
    transforms: whether to try input warps, principal axes and the field's logarithm.
    drop_failed: leave out the runs whose values hold NaN or infinity, and do not refuse them.
    mesh: where the outputs lie, for plots and mesh files. It is saved with the model.

    >>> s = fit(params, values)
    >>> s.predict(points), s.error
    """
    if not isinstance(method, Lasso | Network) and method not in ["auto", *METHODS]:
        raise InputError(f"method must be auto, {listing(METHODS)} or a settings object, not {method!r}.")
    if effort not in list(EFFORTS):
        raise InputError(f"effort must be one of {listing(EFFORTS)}, not {effort!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed!r}.")
    with progress.showing("Fitting"):
        data = checked(params, values, inputs, drop_failed)
        gram = checked_gram(gram, data.fields.shape[1])
        if mesh is not None:
            mesh.place(data.fields.values.shape[1:])
        doubted = doubts(data)
        parts = _fitted(data, gram, method, EFFORTS[effort], int(seed), transforms, doubted.gaps)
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
    )
    for message in doubted.warnings:
        warn(message)
    if isinstance(method, str) and model.report.error_about_mean >= NO_BETTER:
        warn("The fit is no better than the mean. Add runs, or check for a missing input or mismatched rows.")
    return model


def _fitted(
    data: Checked, gram: Any, method: str | Lasso | Network, effort: Effort, seed: int, transforms: bool, gaps: bool
) -> Parts:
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
    validation = chosen.reduced.validated(chosen.held_out, chosen.rank, chosen.looseness)
    return Parts(chosen.reduced, chosen.rank, chosen.map, chosen.candidates, validation, chosen.notes)
