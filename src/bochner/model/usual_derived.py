"""The usual derived quantities, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.model.derived import derived
from bochner.model.functionals import functional
from bochner.model.model import Model
from bochner.spaces.outputs.quantity import Quantity

NAMES = ("max", "min", "mean", "integral", "argmax", "argmin", "crossing=VALUE")


def summarised(model: Model, name: str) -> Model:
    """Over all of the one quantity's values: every place, time and component."""
    kind, _, level = (part.strip() for part in name.lower().partition("="))
    if kind not in (own.partition("=")[0] for own in NAMES) or bool(level) != (kind == "crossing"):
        raise InputError(f"A derived quantity is a function, or one of {listing(NAMES)}, and not {name!r}.")
    if len(model.outputs) > 1:
        raise InputError(
            f"Say which quantity to take the {kind} of, with s[name] or --field: {listing(model.outputs.names)}."
        )
    model = model.quantity(0)
    quantity = model.outputs.quantities[0]
    label = f"{kind} of {quantity.name}" if quantity.name else kind
    if kind in ("max", "min"):
        extreme = np.nanmax if kind == "max" else np.nanmin
        return derived(model, lambda fields: extreme(fields.reshape(len(fields), -1), axis=1), label, quantity.unit)
    if kind in ("mean", "integral"):
        return _integrated(model, quantity, kind == "mean", label)
    if quantity.mesh is None and len(quantity.layout) != 1:
        raise InputError(f"The {kind} needs to know where the values lie. Give `mesh` when you fit, or --mesh.")
    is_line = len(quantity.layout) == 1 and (quantity.mesh is None or quantity.mesh.extent == 1)
    unit = quantity.mesh.unit if quantity.mesh and is_line else ""
    if kind != "crossing":
        place = partial(_peak_on_line, quantity.coordinate(0)) if is_line else _peak_place(quantity)
        return derived(
            model, lambda fields: place((1 if kind == "argmax" else -1) * fields.reshape(len(fields), -1)), label, unit
        )
    if not is_line:
        raise InputError(f"A crossing needs a series or a profile, not a field of shape {quantity.shape}.")
    try:
        return derived(model, partial(_crossing, quantity.coordinate(0), float(level)), f"{label} at {level}", unit)
    except InputError as error:
        raise InputError(f"Not every field crosses {level}. {error}".partition(" Make it")[0]) from None
    except ValueError:
        raise InputError(f"crossing takes a number, as in crossing=0.5, and not {level!r}.") from None


def _integrated(model: Model, quantity: Quantity, as_mean: bool, label: str) -> Model:
    if quantity.mesh is None and not as_mean:
        raise InputError("An integral needs to know where the values lie. Give `mesh` when you fit, or --mesh.")
    weights = np.ones(quantity.size) if quantity.mesh is None else quantity.gram("l2") @ np.ones(quantity.size)
    unit = quantity.unit if as_mean else ""
    if model.parts[0].geometry.domain is None:
        return functional(model, (weights / weights.sum() if as_mean else weights)[None], Quantity(label, (), unit))

    def over_shape(fields: Array) -> Array:
        flat = fields.reshape(len(fields), -1)
        return np.nan_to_num(flat) @ weights / (np.isfinite(flat) @ weights if as_mean else 1)

    return derived(model, over_shape, label, unit)


def _peak_on_line(places: Array, values: Array) -> Array:
    """The top of the parabola through the largest value and its neighbours."""
    order = np.argsort(places)
    places, values = places[order], values[:, order]
    top = np.nanargmax(values, axis=1)
    if len(places) < 3:
        return places[top]
    around = np.clip(top, 1, len(places) - 2)[:, None] + [-1, 0, 1]
    x, y = places[around], np.take_along_axis(values, around, axis=1)
    with np.errstate(all="ignore"):
        (left, right), (first, second) = (np.diff(y) / np.diff(x)).T, ((x[:, 1:] + x[:, :-1]) / 2).T
        vertex = first + left * (second - first) / (left - right)
    return np.where((top == around[:, 1]) & np.isfinite(vertex), vertex, places[top])


def _peak_place(quantity: Quantity) -> Callable[[Array], dict[str, Array]]:
    """The time and coordinates of the largest value."""

    def place(values: Array) -> dict[str, Any]:
        indices, found = np.unravel_index(np.nanargmax(values, axis=1), quantity.layout), {}
        for axis, (mesh, index) in enumerate(zip(quantity.axes, indices, strict=True)):
            if mesh is not None and mesh.extent == 1:
                found[mesh.name or f"axis {axis}"] = mesh.coordinate[index]
            elif mesh is not None:
                found |= dict(zip("xyz", mesh.positions[index].T, strict=False))
        return found

    return place


def _crossing(places: Array, level: float, fields: Array) -> Array:
    """The first, by linear interpolation. NaN where there is none."""
    order = np.argsort(places)
    places, values = places[order], fields.reshape(len(fields), -1)[:, order] - level
    crosses = (values[:, :-1] * values[:, 1:] <= 0) & (values[:, :-1] != values[:, 1:])
    k, rows = crosses.argmax(axis=1), np.arange(len(values))
    before, after = values[rows, k], values[rows, k + 1]
    share = np.divide(before, before - after, out=np.full(len(k), np.nan), where=crosses.any(axis=1))
    return places[k] + share * (places[k + 1] - places[k])
