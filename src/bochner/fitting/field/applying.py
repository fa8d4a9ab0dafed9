"""Whether a field network is tried on a quantity. JAX is imported only if it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.fitting.field.setting import Setting
from bochner.fitting.reduced import Reduced
from bochner.fitting.scales import Masked
from bochner.fitting.selection import Selection
from bochner.spaces.outputs.places import Places, raster_shape
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import ColumnBlocks

FEWEST_PLACES, MOST_COMPONENTS, MOST_VALUES = 16, 32, 500_000
# Fewer runs leave too few to validate on.
FEWEST_RUNS = 15
# A network errs by about this share of the variation at best, so more accurate members need no rival.
ATTAINABLE = 2e-3
# It did not win where more inputs than this hold 99% of the linear effects.
MOST_INFLUENTIAL = 16
# Neighbours in an array without positions are unrelated if they differ by more than this share of their variance.
UNRELATED = 0.7


def places_of(quantity: Quantity, reduced: Reduced) -> Places | None:
    """None unless it is a field. A flat array that was raveled from a grid gets that grid's axes."""
    places = Places.of(quantity)
    if places.components > MOST_COMPONENTS or quantity.size < FEWEST_PLACES * places.components or reduced.constant:
        return None
    if quantity.mesh is None and len(quantity.layout) == 1 and quantity.size <= MOST_VALUES:
        return Places.of(Quantity("", raster_shape(_leading_modes(reduced))))
    return places


def is_promising(others: Selection, quantity: Quantity, places: Places, gram: Any) -> bool:
    """Whether a trial is worth its seconds."""
    reduced, runs = others.reduced, others.reduced.runs
    if not runs.effort.breadth or runs.additive or len(np.unique(runs.position)) < FEWEST_RUNS:
        return False
    if quantity.size > MOST_VALUES * runs.effort.breadth**2:
        return False
    modes = _leading_modes(reduced)
    if quantity.mesh is None and _roughness(modes, places) > UNRELATED:
        return False
    # A norm of gradients weighs an error that changes from node to node more than it does the smooth fields.
    amplification = 1.0 if gram is None else gram.diagonal().mean() * squares(modes).sum() / reduced.scale**2
    if others.held_out.error < ATTAINABLE * np.sqrt(max(amplification, 1)):
        return False
    if runs.points.shape[1] <= MOST_INFLUENTIAL or runs.effort.breadth > 1:
        return True
    points = (runs.points - runs.points.mean(axis=0)) / runs.points.std(axis=0)
    effects = np.sort(squares(np.linalg.lstsq(points, runs.targets)[0]))
    return bool(effects[-MOST_INFLUENTIAL:].sum() >= 0.99 * effects.sum())


def with_network(
    setting: Setting, others: Selection, places: Places, values: ColumnBlocks, complete: ColumnBlocks, gram: Any
) -> Selection:
    """`values` have NaN in their gaps. `complete` has none, and is what `others` were fitted to."""
    from bochner.fitting.field.competing import Contest

    fitted = complete.mask if isinstance(complete, Masked) else np.ones(values.shape[1], bool)
    contest = Contest(replace(setting, runs=others.reduced.runs), others, places, values, complete, fitted, gram)
    try:
        return contest.winner()
    except FloatingPointError as failure:
        if not others.terms:
            raise InputError(f"The field network failed on these runs: {failure}. Try another method.") from None
        return replace(others, notes=(*others.notes, f"Dropped field: {failure}."))


def _leading_modes(reduced: Reduced, count: int = 8) -> Array:
    """Each as large as it is in the runs."""
    return reduced.runs.targets[:, :count].std(axis=0)[:, None] * reduced.basis.vectors[:count]


def _roughness(modes: Array, places: Places) -> float:
    """The mean squared difference of neighbours over the variance, along the smoothest axis."""
    grid = modes.reshape(len(modes), *places.layout)
    axes = [k + 1 for k, own in enumerate(places.coordinates) if own is not None]
    return float(min(np.mean(np.diff(grid, axis=axis) ** 2) for axis in axes) / (modes.var(axis=1).mean() + 1e-300))
