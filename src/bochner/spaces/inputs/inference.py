"""The inputs of a fit: those that the user declared, checked against the runs, or else estimated from the runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from bochner.arrays import Array
from bochner.errors import InputError, listing, warn
from bochner.names import column_names, find_names, loose, named_columns, share_names, split_index, with_stem
from bochner.spaces import designs
from bochner.spaces.inputs.continuous import uniform
from bochner.spaces.inputs.curve import Curve, curve_rows
from bochner.spaces.inputs.discrete import MOST_CATEGORIES, Choice, Levels
from bochner.spaces.inputs.joint import Inputs, InputsLike, as_inputs
from bochner.spaces.inputs.variables import Fixed, Scalar

# An undeclared input with at most this many values is taken to have only those.
MOST_LEVELS = 3
# Values are taken to be equally likely unless their counts are this improbable under that assumption.
UNEVEN = 1e-3


def inputs_for(params: Any, declared: InputsLike | None) -> tuple[Inputs, Array]:
    """The inputs, with names and curves taken from `params`, and `params` as their table.

    Where nothing was declared, numeric inputs are placeholders until `settled` has seen which runs succeeded.
    """
    columns = named_columns(params)
    if columns is None:
        columns = _positional_columns(params)
        inputs = _undeclared(columns) if declared is None else as_inputs(declared)
        if len(curves := [j for j, v in enumerate(inputs.marginals) if not v.width]) == 1:
            width = len(columns) - inputs.width
            start, marginals = inputs.columns[curves[0]].start, list(inputs.marginals)
            values = np.column_stack([column for _, column in columns[start : start + width]])
            marginals[curves[0]] = _estimated_curve(values, inputs.names[curves[0]], None)
            inputs = replace(inputs, marginals=marginals)
        return inputs, inputs.table(params, "params")
    labels = [label for label, _ in columns]
    inputs = _undeclared(columns) if declared is None else as_inputs(declared)
    if not inputs.named and len(inputs) == len(labels) and not all(find_names(inputs.names, labels)):
        inputs = replace(inputs, names=labels, groups=None)
    used = set(inputs.select(columns, "params")[1])
    spare = [column for k, column in enumerate(columns) if k not in used]
    if curves_by_name := [label for label, values in spare if _holds_curves(values)]:
        marginals = [*inputs.marginals, *[Curve()] * len(curves_by_name)]
        correlation = inputs.correlation
        correlation = None if correlation is None else linalg.block_diag(correlation, np.eye(len(curves_by_name)))
        inputs = replace(inputs, marginals=marginals, names=[*inputs.names, *curves_by_name], correlation=correlation)
    if ignored := [label for label, _ in spare if label not in curves_by_name]:
        warn(f"params has columns that are not among the inputs, and are ignored: {listing(ignored)}.")
    marginals = []
    for (name, variable), values in zip(inputs.items(), inputs.select(columns, "params")[0], strict=True):
        split_up = not variable.width and not share_names([name], labels)
        own_labels = tuple(with_stem(name, labels)) if split_up else column_names(values)
        marginals.append(variable if variable.width else _estimated_curve(values, name, own_labels))
    inputs = replace(inputs, marginals=marginals)
    return inputs, inputs.table(params, "params")


def settled(inputs: Inputs, table: Array, declared: bool) -> Inputs:
    """The inputs as the successful runs in `table` show them to be."""
    constant = np.ptp(table, axis=0) <= 1e-14 * np.abs(table).max(axis=0)
    marginals = list(inputs.marginals)
    if declared and (beyond := inputs.outside(table)):
        raise InputError(f"Runs lie outside the inputs' range: {beyond}. Check the bounds, units and column order.")
    levels = None if declared else designs.levels(table)
    for j, ((name, variable), span) in enumerate(zip(inputs.items(), inputs.columns, strict=True)):
        column = table[:, span.start]
        if isinstance(variable, Choice):
            _check_all_run(variable, column, name)
        elif isinstance(variable, Curve):
            continue
        elif constant[span.start] and (variable.laws or not declared):
            marginals[j] = Fixed(float(column[0]))
        elif levels is not None:
            marginals[j] = _estimated_scalar(column, levels[span.start])
    if not declared:
        distinct = len(np.unique(table, axis=0))
        return Inputs(marginals, names=inputs.names, inferred_from=distinct, by_name=inputs.named)
    if stuck := [
        name for name, old, new in zip(inputs.names, inputs.marginals, marginals, strict=True) if old is not new
    ]:
        warn(f"{listing(stuck)}: the same value in every run, so treated as fixed.")
        return replace(inputs, marginals=marginals)
    return inputs


def _check_all_run(choice: Choice, column: Array, name: str) -> None:
    run = np.isin(choice.values, column)
    if not run.all():
        labels = np.array(choice.labels)
        raise InputError(
            f"{name}: no run with {listing(labels[~run])} has succeeded, so nothing is known of it. The categories "
            f"that were run are {listing(labels[run], 30)}. Add runs, or give `inputs` with only those."
        )


def _positional_columns(params: Any) -> list[tuple[str, Any]]:
    array = params if isinstance(params, np.ndarray) else np.asarray(params, dtype=object)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(f"params has shape {array.shape}. Give one row for each run and one column for each input.")
    return [(f"x{j + 1}", column) for j, column in enumerate(array.T if array.ndim == 2 else [array])]


def _holds_curves(values: Any) -> bool:
    return isinstance(values, Sequence | np.ndarray) and len(values) > 0 and np.size(values[0]) > 1


def _undeclared(columns: Sequence[tuple[str, Any]]) -> Inputs:
    placeholder = uniform(0, 1)
    marginals = [
        Curve() if _holds_curves(values) else _estimated_choice(values, name) or placeholder for name, values in columns
    ]
    return Inputs(marginals, names=[name for name, _ in columns])


def _estimated_choice(values: Any, name: str) -> Choice | None:
    """None unless the column holds text or switches."""
    values = np.asarray(values, dtype=None if isinstance(values, np.ndarray) else object).ravel()
    if values.dtype.kind in "fiu" or not len(values):
        return None
    entries = values.tolist()
    if all(isinstance(entry, bool) for entry in entries):
        categories, counts = np.unique(entries, return_counts=True)
        return Choice(categories, _probabilities(counts))
    words = [entry for entry in entries if isinstance(entry, str) and split_index(entry)[0] != ""]
    if not words:
        return None
    if len(words) < len(entries):
        odd = words[0] if 2 * len(words) < len(entries) else next(entry for entry in entries if entry not in set(words))
        raise InputError(
            f"{name} in params mixes text with numbers or gaps, such as {odd!r}. Mend it, or give `inputs`."
        )
    spelling = {loose(word): word.strip() for word in sorted(words, reverse=True)}
    categories, counts = np.unique([spelling[loose(word)] for word in words], return_counts=True)
    if len(categories) > min(len(entries) // 2, MOST_CATEGORIES):
        raise InputError(
            f"{name} in params is text with {len(categories)} different values, too many for a category. "
            "Leave it out if it names the runs."
        )
    return Choice(categories, _probabilities(counts))


def _estimated_scalar(column: Array, levels: float) -> Scalar:
    if np.isfinite(levels):
        values, counts = np.unique(column, return_counts=True)
        if levels <= MOST_LEVELS or (values[0].is_integer() and (np.diff(values) == 1).all()):
            return Levels(values, _probabilities(counts))
    return uniform(column.min(), column.max())


def _estimated_curve(values: Any, name: str, labels: tuple[str, ...] | None) -> Curve:
    curves = curve_rows(values, f"{name} in params")
    if not (finite := np.isfinite(curves).all(axis=1)).all():
        raise InputError(f"{name} in params has NaN or infinite entries in rows {listing(np.flatnonzero(~finite))}.")
    if len(curves) < 2:
        raise InputError(f"{name} is a curve, so params must hold one row of its values for each run.")
    return Curve.of(curves, labels)


def _probabilities(counts: Array) -> Array:
    """Equal ones, if the counts could have come from those."""
    chi_squared = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    if len(counts) < 2 or special.chdtrc(len(counts) - 1, chi_squared) > UNEVEN:
        return np.full(len(counts), 1 / len(counts))
    return counts / counts.sum()
