"""A model against runs that it has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError, counted, listing, percent, warn
from bochner.model.elsewhere import Elsewhere
from bochner.model.model import Model
from bochner.model.validation import error_and_interval
from bochner.spaces.outputs.quantity import Quantity

LEVEL = 0.9


@dataclass(frozen=True, repr=False)
class Assessment:
    """What `Surrogate.assess` gives. Of several quantities, the figures are those of the one that does worst.

    Attributes
    ----------
    error : float
        ‖f − s‖/‖f‖ over these runs, as `Surrogate.error` estimates it.
    errors : array (n,)
        Each run's error, over the runs' root mean square size. `ids` names them.
    coverage : float
        The share of the values that lie in their 90% band.
    expected : float
        The model's own estimate of `error`.
    agrees : bool
        Whether the errors are no larger than the model's error and bands lead one to expect.
    quantities : dict of Assessment
        For each quantity, if there are several.
    """

    error: float
    errors: Array
    coverage: float
    expected: float
    agrees: bool
    ids: Array
    quantities: dict[str, Assessment]

    def __repr__(self) -> str:
        runs, worst = counted(len(self.ids), "run"), np.argsort(-self.errors)[:3]
        lines = [f"The model agrees with these {runs}."]
        if not self.agrees:
            lines = [f"The model does NOT agree with these {runs}. If the simulator is the same, fit again with them."]
        for name, own in (self.quantities or {"error": self}).items():
            bands = f"the 90% bands hold {percent(own.coverage)} of the values"
            lines.append(f"{name:7} {own.error:.2e} (expected {own.expected:.2e}), and {bands}")
        return "\n".join([*lines, "worst   " + listing(f"run {self.ids[k]} ({self.errors[k]:.1e})" for k in worst)])


def assess(model: Model, runs: RunTable) -> Assessment:
    reference = np.asarray(model.inputs.to_reference(model.query(runs.params)))
    found = {}
    for k, quantity in enumerate(model.outputs):
        if (matched := _matched(model, k, runs)) is not None:
            found[quantity.name] = _of_quantity(model.quantity(k), reference, runs, *matched)
    if not found:
        raise InputError(
            f"The runs have {listing(runs.outputs.labels())}, but the model gives {listing(model.outputs.labels())}."
        )
    if missing := [name for name in model.outputs.names if name not in found]:
        warn(f"The runs have no {listing(missing)}, so that is not checked.")
    each = list(found.values())
    if len(model.outputs) == 1:
        return each[0]
    worst, errors = max(each, key=lambda own: own.error), np.fmax.reduce([own.errors for own in each])
    coverage, agrees = min(own.coverage for own in each), all(own.agrees for own in each)
    return Assessment(worst.error, errors, coverage, worst.expected, agrees, runs.ids, found)


def _matched(model: Model, k: int, runs: RunTable) -> tuple[Array, int | None] | None:
    """The columns of the runs' flat rows that hold the model's quantity k, and their own quantity if it has a mesh."""
    own, theirs, quantity = model.outputs, runs.outputs, model.outputs.quantities[k]
    columns, position = np.arange(theirs.size), theirs.find(quantity.name) if quantity.name else None
    position = (
        0 if position is None and len(own) == len(theirs) == 1 and not (quantity.name and theirs.names[0]) else position
    )
    if position is not None and theirs.quantities[position].mesh is not None and not quantity.labels and quantity.mesh:
        return columns[theirs.columns[position]], position
    if own.has_labels and theirs.has_labels:
        places = theirs.find_labels(np.array(own.labels())[own.columns[k]].tolist())
        if all(places):
            return np.array([found[0] for found in places]), None
        if position is None:
            return None
    chosen = (
        columns[own.columns[k]]
        if position is None and theirs.size == own.size
        else columns[theirs.columns[position or 0]]
    )
    if len(chosen) != quantity.size or (position is None and theirs.size != own.size):
        raise InputError(
            f"Each run has {len(chosen)} values of {quantity.name or 'the output'}, but the model has {quantity.size}."
        )
    return chosen, None


def _of_quantity(model: Model, reference: Array, runs: RunTable, columns: Array, position: int | None) -> Assessment:
    quantity, sums = model.outputs.quantities[0], np.zeros((4, len(runs)))
    if position is not None and position in runs.remeshed:
        name = runs.outputs.names[position]
        for row, result in enumerate(runs.results()):
            own = result.outputs.index(name) if name else 0
            true = result.values[None, result.outputs.columns[own]]
            sums[:, [row]] = _compared(model, result.outputs.quantities[own], reference[[row]], true)
    else:
        flat, there = (
            runs.outputs.flatten(runs.values),
            quantity if position is None else runs.outputs.quantities[position],
        )
        for rows in blocks(len(runs), len(columns)):
            sums[:, rows] = _compared(model, there, reference[rows], np.asarray(flat[rows], dtype=float)[:, columns])
    missed, sizes, inside, counts = sums
    if not (sound := counts > 0).any():
        raise InputError(f"No run has a value of {quantity.name or 'the output'} to compare with.")
    squared = np.where(sound, missed, np.nan) / (sizes[sound].mean() or 1.0)
    error, (least, _) = error_and_interval(squared[sound], np.flatnonzero(sound))
    coverage, validation = float(inside.sum() / counts.sum()), model.parts[0].validation
    # Runs that were chosen where the error is large may exceed the model's estimate, and yet lie within their bands.
    is_covered = special.bdtr(round(coverage * sound.sum()), int(sound.sum()), LEVEL - 0.1) > 0.05
    agrees = bool(is_covered or (least or error) <= validation.interval[1] or error < 1e-10)
    return Assessment(error, np.sqrt(squared), coverage, validation.error, agrees, runs.ids, {})


def _compared(model: Model, there: Quantity, reference: Array, true: Array) -> Array:
    """(4, n): the squared norms of the error and the truth, the values within their band, and those compared."""
    quantity = model.outputs.quantities[0]
    is_same = all(a is b or (a and b and a.same_as(b)) for a, b in zip(quantity.axes, there.axes, strict=False))
    on: Any = model if is_same or there.mesh is None else Elsewhere.of(model, tuple(there.axes))
    predicted, half = on.at_reference(reference), on.half_widths(reference, LEVEL)
    known = np.isfinite(true) & np.isfinite(predicted)
    errors, true = np.where(known, predicted - true, 0), np.where(known, true, 0)
    gram = (quantity if is_same else there).gram(quantity.norm) if quantity.norm in ("l2", "h1") else None
    norms = [np.sum(own * (own if gram is None else (gram @ own.T).T), axis=1) for own in (errors, true)]
    inside = known & (np.abs(errors) <= half + 1e-12 * np.abs(true).max(axis=1, keepdims=True))
    return np.array([*norms, inside.sum(axis=1), known.sum(axis=1)])
