"""`fit`: check, reduce, search, blend, and measure the error."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, rms
from bochner.errors import InputError, listing, warn
from bochner.methods.base import EFFORTS
from bochner.methods.maps import Affine, Map, Sum, chain
from bochner.methods.settings import Lasso, Network
from bochner.spaces.gram import checked_gram
from bochner.spaces.inputs import Inputs
from bochner.spaces.mesh import Mesh
from bochner.spaces.reduction import reduce
from bochner.surrogate.blend import blend
from bochner.surrogate.checks import checked
from bochner.surrogate.doubts import doubts
from bochner.surrogate.model import Surrogate
from bochner.surrogate.named import fit_named
from bochner.surrogate.reduced import Parts, Reduced
from bochner.surrogate.search import METHODS, Search
from bochner.surrogate.summary import NO_BETTER, Candidate

# Modes are dropped from the end while that adds less than this to the error. The first few cost nothing to keep.
TRUNCATION, FEW_MODES = 1.003, 32
# Fields that vary by less than this share of their size are constant.
ROUND_OFF = 1e-13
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
        progress.note("reducing the fields")
        with threadpool_limits(1 if np.prod(data.fields.shape) < THREADED else None):
            reduction = reduce(data.fields, gram, centre=isinstance(method, str))
        reduced = Reduced.of(reduction, data.points, data.inputs.laws, EFFORTS[effort], int(seed))
        doubted = doubts(data)
        if not len(reduced.basis.vectors) or reduced.size > 1 / ROUND_OFF:
            parts = _constant(reduced)
        elif isinstance(method, str):
            parts = _searched(reduced, data.inputs if doubted.gaps else None, method, transforms)
        else:
            parts = fit_named(method, data.inputs, reduced, gram)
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


def _constant(reduced: Reduced) -> Parts:
    nothing = Affine(np.zeros((reduced.runs.points.shape[1], 0)))
    return Parts(reduced, 0, nothing, (), replace(reduced.validated(0 * reduced.runs.targets, 0), variation=0.0))


def _searched(reduced: Reduced, unexplored: Inputs | None, method: str, transforms: bool) -> Parts:
    """`unexplored` are the inputs, if the runs leave gaps in them."""
    runs, basis = reduced.runs, reduced.basis
    search = Search(runs, tuple(METHODS) if method == "auto" else (method,))
    # The members run side by side, which suits matrices of this size better than threads inside each product.
    with threadpool_limits(1):
        entries = search.run(basis, transforms)
        if not entries:
            raise InputError(f"Every model failed on these runs ({listing(search.failures)}). Try another method.")
        blended = blend([entry.fitted for entry in entries], runs)

    rank, held_out = _truncated(blended.held_out, reduced)
    keep, chosen = np.eye(len(basis.vectors), rank), np.flatnonzero(blended.weights)
    terms = tuple(chain(entries[k].fitted.map, Affine(blended.weights[k] * keep)) for k in chosen)
    whole = terms[0] if len(terms) == 1 else Sum(terms)
    floor = 0.0 if unexplored is None else _disagreement(unexplored, whole, rank, search)
    candidates = tuple(
        Candidate(entry.method, entry.fitted.label, entry.error / reduced.size, float(weight), entry.fitted.cost)
        for entry, weight in zip(entries, blended.weights, strict=True)
    )
    notes = tuple(f"Dropped {failure}." for failure in search.failures)
    return Parts(reduced, rank, whole, candidates, reduced.validated(held_out, rank, floor), notes)


def _truncated(held_out: Array, reduced: Reduced) -> tuple[int, Array]:
    """How many coordinates are worth predicting, and the held-out predictions of those."""
    runs, tested = reduced.runs, ~np.isnan(held_out[:, 0])
    predicted, targets = runs.by_mode(held_out), runs.by_mode(runs.targets)[tested]
    missed, sizes = ((predicted[tested] - targets) ** 2).sum(axis=0), (targets**2).sum(axis=0)
    errors = np.cumsum(missed) + np.r_[np.cumsum(sizes[::-1])[-2::-1], 0]
    rank = int(np.flatnonzero(errors <= TRUNCATION**2 * errors.min())[0]) + 1
    # A small mode that is well predicted may be all there is of some outputs.
    rank = max(rank, int(np.flatnonzero(np.r_[True, missed[:FEW_MODES] < 0.5 * sizes[:FEW_MODES]])[-1]))
    predicted[tested, rank:] = 0
    return rank, runs.by_mode(predicted, back=True)


def _disagreement(inputs: Inputs, whole: Map, rank: int, search: Search) -> float:
    """How far models that fit the runs about equally well lie apart at random points.

    Where the design leaves gaps, no run can show the error inside them, but this does.
    """
    entries = search.entries
    points = inputs.from_unit(np.random.default_rng(search.runs.seed).random((500, len(inputs.laws))))
    close = max(3 * min(entry.error for entry in entries), 0.02)
    predicted = whole(points)
    apart = [rms(entry.fitted.map(points)[:, :rank] - predicted) for entry in entries if entry.error <= close]
    return float(np.median(apart)) if apart else 0.0
