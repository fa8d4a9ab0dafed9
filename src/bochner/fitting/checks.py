"""A user's runs, checked and brought to the one form that fitting takes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks
from bochner.data.runs import Failure, RunTable, are_ids, as_ids, has_rows, is_run_label
from bochner.errors import InputError, listing
from bochner.names import named_columns, share_names, with_names
from bochner.spaces.inputs.discrete import as_text
from bochner.spaces.inputs.inference import inputs_for, settled
from bochner.spaces.inputs.joint import Inputs, InputsLike, as_inputs
from bochner.spaces.outputs.outputs import FEW

FEWEST_RUNS = 5
MOST_RUNS = 1_000_000
MOST_INPUTS = 5_000
MOST_OUTPUTS = 100_000_000
# The reduction decomposes a square matrix of the smaller of m and K, and holds m rows of that many coordinates.
LARGEST_REDUCED = 10_000
MOST_COORDINATES = 500_000_000
# Squares of values must stay well inside float64.
LARGEST_VALUE = 1e120
# Runs with up to this many values are sorted by their points, so that their order cannot change the result.
MOST_SORTED = 50_000_000
# A run that lacks more than this share of a field has failed.
MOST_MISSING = 0.9


def checked(
    runs: RunTable, declared: InputsLike | None, drop_failed: bool, exclude: Any = (), gaps: bool = False
) -> RunTable:
    """The successful runs, with `inputs` settled and `params` as their array. The others are in `failed`.

    With `gaps`, a run that lacks only some values of a field may count as successful.
    """
    declared = runs.inputs if declared is None else declared
    _check_size(len(runs), 0, runs.outputs.size)
    params, ids = _without_run_numbers(runs.params, runs.ids, declared)
    inputs, table = inputs_for(params, declared)
    _check_size(len(runs), len(inputs.laws), runs.outputs.size)
    runs = replace(runs, params=inputs.decode(table), ids=ids)
    wanted = ~_among(runs, exclude)
    failed, gappy = (rows & wanted for rows in _failed_rows(runs, gaps, drop_failed))
    if failed.any() and not drop_failed:
        are_rows = np.array_equal(ids, np.arange(len(ids)))
        which = f"rows {listing(ids[failed])} (counted from 0)" if are_rows else f"runs {listing(ids[failed])}"
        raise InputError(
            f"values has entries that are not finite numbers in {which}. "
            "Pass drop_failed=True (--drop-failed on the command line) to leave those runs out."
        )
    rows = np.flatnonzero(wanted & ~failed)
    if (distinct := len(np.unique(table[rows], axis=0))) < FEWEST_RUNS:
        raise InputError(f"A fit needs at least {FEWEST_RUNS} runs at different points, but there are {distinct}.")
    inputs = settled(inputs, table[rows], declared is not None)
    if not inputs.laws:
        raise InputError("No input varies by more than round-off, so there is nothing to learn.")
    inputs.check_domain(table[wanted])
    if len(rows) * runs.outputs.size <= MOST_SORTED:
        rows = rows[np.lexsort(inputs.to_reference(table[rows]).T)]
    failures = failures_in(runs, inputs) + [
        Failure(ids[row], runs.params[row], "its values are not finite") for row in np.flatnonzero(failed)
    ]
    notes = (*runs.notes, *([] if wanted.all() else [f"Excluded on request: {listing(ids[~wanted], 20)}."]))
    kept = runs if np.array_equal(rows, np.arange(len(runs))) else runs.select(rows)
    return replace(kept, inputs=inputs, failed=failures, notes=notes, has_gaps=bool((gappy & ~failed).any()))


def reference_points(runs: RunTable) -> tuple[Array, Array]:
    """Of the successful and of the failed runs of a checked table."""
    inputs = runs.inputs
    assert inputs is not None
    failed = inputs.table([f.params for f in runs.failed], "params") if runs.failed else np.zeros((0, inputs.width))
    failed = inputs.to_reference(failed)
    # Sums round differently in another memory order, which the order of a table's columns must not bring about.
    return np.ascontiguousarray(inputs.to_reference(runs.table)), failed[np.lexsort(failed.T)]


def _without_run_numbers(params: Any, ids: Array, declared: InputsLike | None) -> tuple[Any, Array]:
    """A data frame's column of run numbers gives the ids, unless it is a declared input."""
    if isinstance(params, np.ndarray) or (columns := named_columns(params)) is None:
        return params, ids
    inputs = None if declared is None else as_inputs(declared)
    if inputs is not None and not inputs.named and len(inputs) == len(columns):
        return params, ids
    kept = []
    for label, column in columns:
        is_input = inputs is not None and share_names([label], inputs.names)
        if not is_input and is_run_label(label) and are_ids(np.asarray(column)) and len(column) == len(ids):
            ids = as_ids(np.asarray(column))
        else:
            kept.append((label, column))
    return params if len(kept) == len(columns) else dict(kept), ids


def _among(runs: RunTable, exclude: Any) -> Array:
    asked = [as_text(run) for run in (exclude if has_rows(exclude) else [exclude])]
    if not asked:
        return np.zeros(len(runs), bool)
    known = [as_text(run) for run in runs.ids.tolist()]
    if unknown := sorted(set(asked) - set(known) - {as_text(failure.id) for failure in runs.failed}):
        raise InputError(f"exclude names {listing(unknown)}, but the runs are {listing(known)}.")
    return np.isin(known, asked)


def failures_in(runs: RunTable, inputs: Inputs) -> list[Failure]:
    """A store's failed runs in the terms of `inputs`, less those in a category that `inputs` leaves out."""
    found = []
    for failure in runs.failed:
        assert runs.inputs is not None
        with suppress(InputError):
            table = inputs.table(with_names(failure.params[None], runs.inputs.labels), "params")
            inputs.check_domain(table)
            found.append(replace(failure, params=inputs.decode(table)[0]))
    return found


def _check_size(runs: int, dimension: int, outputs: int) -> None:
    limits = [
        (runs, MOST_RUNS, "runs"),
        (dimension, MOST_INPUTS, "inputs"),
        (outputs, MOST_OUTPUTS, "outputs"),
        (min(runs, outputs), LARGEST_REDUCED, "of both runs and outputs"),
        (runs * max(dimension, min(runs, outputs)), MOST_COORDINATES, "runs times inputs or outputs"),
    ]
    for count, most, what in limits:
        if count > most:
            raise InputError(f"There are {count:,} {what}, and the limit is {most:,}. Fit a subset.")


def _failed_rows(runs: RunTable, gaps: bool, drop_failed: bool) -> tuple[Array, Array]:
    """And those that lack any value.

    NaN in a few runs of an array without positions most likely marks failures. In most runs, it marks gaps.
    """
    failed, gappy = np.zeros((2, len(runs)), bool)
    for k, quantity in enumerate(runs.outputs):
        sizes, missing = _sizes_and_missing(runs, k)
        partial = (missing > 0) & (missing <= MOST_MISSING)
        is_field = quantity.size > FEW and not (quantity.labels and quantity.mesh is None and not quantity.name)
        kept = gaps and is_field and (2 * partial.sum() > len(runs) or (quantity.mesh is not None and not drop_failed))
        failed |= np.isinf(sizes) | ((missing > 0) & ~(partial & kept))
        gappy |= missing > 0
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        if largest > LARGEST_VALUE or 0 < largest < 1 / LARGEST_VALUE:
            raise InputError(
                f"The largest value of {quantity.name or 'all'}, in run {runs.ids[sizes == largest][0]}, has size "
                f"{largest:.1e}. Rescale the values, or remove that run."
            )
    return failed, gappy


def _sizes_and_missing(runs: RunTable, k: int) -> tuple[Array, Array]:
    """For each run, the largest magnitude of quantity k and the share of its values that are NaN."""
    if k in runs.remeshed:
        own = [np.ravel(run.values) for run in runs.own(k) or () if run.values is not None]
        return np.array([np.fmax.reduce(np.abs(v), initial=0) for v in own]), np.array(
            [np.isnan(v).mean() for v in own]
        )
    fields, (sizes, missing) = runs.fields(k), np.zeros((2, len(runs)))
    for block in blocks(fields.shape[1], len(runs)):
        part = fields[:, block]
        own_sizes = np.maximum(part.max(axis=1, initial=0), -part.min(axis=1, initial=0))
        if (gappy := np.isnan(own_sizes)).any():
            missing[gappy] += np.isnan(part[gappy]).sum(axis=1) / fields.shape[1]
            own_sizes[gappy] = np.fmax.reduce(np.abs(part[gappy]), axis=1, initial=0)
        sizes = np.maximum(sizes, own_sizes)
    return sizes, missing
