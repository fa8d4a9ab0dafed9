"""A user's arguments to `fit`, checked and brought to one form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError, listing, warn
from bochner.spaces import designs
from bochner.spaces.inputs import Inputs, column_names
from bochner.spaces.marginal import Marginal

FEWEST_RUNS = 5
MOST_RUNS = 1_000_000
MOST_INPUTS = 5_000
MOST_OUTPUTS = 100_000_000
# The reduction decomposes a square matrix of the smaller of m and K, and holds m rows of that many coordinates.
LARGEST_REDUCED = 10_000
MOST_COORDINATES = 500_000_000
# Squares of values must stay well inside float64.
LARGEST_VALUE = 1e120


@dataclass(frozen=True)
class Fields:
    """The chosen rows of a user's `values` as `Columns`. A memory map is read a block at a time."""

    values: Array  # (m, …)
    rows: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values if self.rows is None else self.rows), int(np.prod(self.values.shape[1:]))

    def __getitem__(self, key: tuple[slice, Any]) -> Array:
        if self.values.ndim <= 2 or self.values.flags.c_contiguous:
            part = self.values.reshape(len(self.values), -1)[key]
        else:
            part = self.values[(key[0], *np.unravel_index(np.arange(self.shape[1])[key[1]], self.values.shape[1:]))]
        return np.asarray(part if self.rows is None else part[self.rows], dtype=float)


@dataclass(frozen=True)
class Checked:
    inputs: Inputs
    points: Array  # reference coordinates
    fields: Fields
    output_names: tuple[str, ...] | None
    failed: Array  # the reference coordinates of the runs that were left out


def checked(params: Any, values: Any, inputs: Any, drop_failed: bool) -> Checked:
    output_names = column_names(values)
    values = real_array(values, "values")
    shape = getattr(params, "shape", None) or real_array(params, "params").shape
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise InputError(f"params has shape {shape}. Give one row for each run and one column for each input.")
    if values.ndim == 0 or len(values) != shape[0]:
        hint = " Transpose values." if values.ndim > 1 and values.shape[-1] == shape[0] else ""
        raise InputError(
            f"params has {shape[0]} rows but values has shape {values.shape}. Runs are rows in both.{hint}"
        )
    dimension = shape[1] if len(shape) == 2 else 1
    _check_size(shape[0], dimension, Fields(values).shape[1])

    given, names = inputs is not None, column_names(params)
    if not isinstance(inputs, Inputs):
        inputs = Inputs(inputs if given else [(0, 1)] * dimension)
    unnamed = names is not None and not inputs.named and len(inputs) == dimension
    if unnamed and not (given and {name.casefold() for name in names or ()} == set(inputs.names)):
        inputs = replace(inputs, names=names)
    if names is not None and dimension > len(inputs):
        unused = {name.strip().casefold() for name in names} - {name.strip().casefold() for name in inputs.names}
        warn(f"params has columns that are not among the inputs, and are ignored: {listing(sorted(unused))}.")
    table = inputs.table(params, "params")

    failed = _failed_rows(Fields(values))
    if failed.any():
        if not drop_failed:
            raise InputError(
                f"values has NaN or infinite entries in rows {listing(np.flatnonzero(failed))} (counted from 0). "
                "Pass drop_failed=True (--drop-failed on the command line) to leave those runs out."
            )
        _warn_if_clustered(table, failed, inputs.names)
    table, dropped = table[~failed], table[failed]
    if (distinct := len(np.unique(table, axis=0))) < FEWEST_RUNS:
        raise InputError(f"A fit needs at least {FEWEST_RUNS} runs at different points, but there are {distinct}.")
    inputs = _confirmed(inputs, table) if given else _inferred(inputs, table)
    if not len(inputs.varying):
        raise InputError("No input varies by more than round-off, so there is nothing to learn.")
    fields = Fields(values, np.flatnonzero(~failed) if failed.any() else None)
    return Checked(inputs, inputs.to_reference(table), fields, output_names, inputs.to_reference(dropped))


def _check_size(runs: int, dimension: int, outputs: int) -> None:
    if outputs == 0:
        raise InputError("values has no outputs.")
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


def _failed_rows(fields: Fields) -> Array:
    sizes = np.zeros(fields.shape[0])
    for block in blocks(*fields.shape[::-1]):
        part = fields[:, block]
        sizes = np.maximum(sizes, np.maximum(part.max(axis=1, initial=0), -part.min(axis=1, initial=0)))
    failed = ~np.isfinite(sizes)
    largest = sizes[~failed].max(initial=0)
    if largest > LARGEST_VALUE or 0 < largest < 1 / LARGEST_VALUE:
        row = np.flatnonzero(sizes == largest)[0]
        raise InputError(
            f"The largest value, in row {row}, has size {largest:.1e}. Rescale values, or remove that run."
        )
    return failed


def _warn_if_clustered(table: Array, failed: Array, names: tuple[str, ...]) -> None:
    if not failed.all() and len(columns := designs.separating(table, failed)):
        warn(
            f"The {failed.sum()} dropped runs cluster in {listing(names[j] for j in columns)}. The model extrapolates "
            "there, its error does not cover that region, and statistics over all the inputs may be biased."
        )


def _constant(table: Array) -> Array:
    return np.ptp(table, axis=0) <= 1e-14 * np.abs(table).max(axis=0)


def _inferred(inputs: Inputs, table: Array) -> Inputs:
    low = table.min(axis=0)
    boxes = map(Marginal.box, low, np.where(_constant(table), low, table.max(axis=0)))
    return Inputs(list(boxes), names=inputs.names, inferred_from=len(np.unique(table, axis=0)))


def _confirmed(inputs: Inputs, table: Array) -> Inputs:
    if beyond := inputs.outside(table):
        raise InputError(f"Runs lie outside the inputs' range: {beyond}. Check the bounds, units and column order.")
    stuck = [j for j in inputs.varying if _constant(table[:, [j]])[0]]
    if not stuck:
        return inputs
    warn(f"{listing(inputs.names[j] for j in stuck)}: the same value in every run, so treated as fixed.")
    laws = [Marginal.box(*table[[0, 0], j]) if j in stuck else law for j, law in enumerate(inputs.marginals)]
    return replace(inputs, marginals=laws)
