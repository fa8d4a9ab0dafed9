"""One data set as people record it: a row for each time or position, and a column for each quantity."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, real_array
from bochner.data.results import SERIES_AXES, is_temperature
from bochner.data.runs import is_run_label
from bochner.errors import InputError, listing, warn
from bochner.names import find_names, match_names, named_columns, split_unit
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.weights import as_weights

# Interpolation is linear where a cubic's weights add up to more than this in size.
MOST_AMPLIFIED = 2.0


@dataclass(frozen=True)
class Observed:
    """As the arguments of these names in `invert` and `expect`."""

    data: Any
    observe: Any = None
    sensors: Sequence[str] | None = None
    rougher: Any = None  # as `observe`, with one degree less, if that interpolates
    axis: str = ""


def as_quantities(data: Any, outputs: Outputs, conditions: Sequence[str] = ()) -> Observed | None:
    """Data whose columns name outputs or whole quantities, and perhaps their axis. None if they name something else."""
    if (series := _as_series(data, outputs, conditions)) is not None:
        return series
    labels = [label for label, _ in named_columns(data) or [] if not any(find_names(conditions, [label]))]
    is_output = [
        bool(places) or outputs.find(label) is not None
        for label, places in zip(labels, outputs.find_labels(labels), strict=True)
    ]
    # What is left may be an axis that the simulator does not give, such as the year. `Sensors` tells of it.
    is_whole = any(outputs.find(label) is not None and outputs[label].size > 1 for label in labels)
    named = [label for label, found in zip(labels, is_output, strict=True) if found]
    return Observed(data, named) if named and (is_whole or all(is_output)) else None


def check_no_inputs(data: Any, inputs: Sequence[str], outputs: Outputs, conditions: Sequence[str]) -> None:
    """A column that is named as an input would be dropped, and its experiments taken for one."""
    labels = [label for label, _ in named_columns(data) or [] if not any(find_names(conditions, [label]))]
    labels = [label for label in labels if outputs.find(label) is None and not outputs.find_labels([label])[0]]
    if stray := [name for name, places in zip(inputs, find_names(inputs, labels), strict=True) if places]:
        raise InputError(
            f"data has a column for the input {listing(stray)}. If that was set in each experiment, name it in "
            f"conditions (--conditions {','.join(stray)}). Otherwise remove the column."
        )


def conditions_in(data: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    """The experiments' conditions, from columns of the data. Each row is an experiment, unless the data are series."""
    if (columns := named_columns(data)) is None:
        raise InputError("conditions names columns, but the data have no names. Give each condition's values.")
    labels = [label for label, _ in columns]
    rows = list(zip(*(np.ravel(columns[k][1]).tolist() for k in match_names(names, labels, "data")), strict=True))
    others = [label for label in labels if not any(find_names(names, [label])) and not is_temperature(label)]
    rows = list(dict.fromkeys(rows)) if any(find_names(SERIES_AXES, others)) else rows
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _as_series(data: Any, outputs: Outputs, conditions: Sequence[str]) -> Observed | None:
    """None unless a column is named as the outputs' axis. The outputs are interpolated to its values by cubics."""
    columns = dict(named_columns(data) or [])
    labels, lines = list(columns), [q for q in outputs if len(q.layout) == 1 and q.mesh and q.mesh.extent == 1]
    known = [labels[k] for places in find_names(conditions, labels) for k in places]
    named = [quantity.mesh.name for quantity in lines if quantity.mesh and quantity.mesh.name]
    free = [label for label in labels if label not in known and not is_temperature(label)]
    axis = next((free[places[0]] for places in find_names([*named, *SERIES_AXES], free) if places), None)
    if axis is None or not lines or (not named and outputs.find(axis) is not None):
        return None
    rest = [label for label in labels if label not in (axis, *known) and not is_run_label(label)]
    read = _quantities(rest, [quantity for quantity in lines if quantity.name not in (axis, *named)], axis)
    places = real_array(columns[axis], f"data[{axis!r}]").astype(float).ravel()
    if not np.isfinite(places).all():
        raise InputError(
            f"data has no {axis} in rows {listing(np.flatnonzero(~np.isfinite(places)))} (counted from 0)."
        )

    # A sensor is a place and a count, since a place may have been read more than once in an experiment.
    experiments = list(zip(*(np.ravel(columns[label]).tolist() for label in known), strict=True)) or [()] * len(places)
    seen, keys = Counter[Any](), []
    for experiment, place in zip(experiments, places.tolist(), strict=True):
        keys.append((place, seen[experiment, place]))
        seen[experiment, place] += 1
    slots, rows = ({key: k for k, key in enumerate(own)} for own in (sorted(set(keys)), dict.fromkeys(experiments)))
    values = np.full((len(rows), len(read), len(slots)), np.nan)
    for k, label in enumerate(read):
        own = real_array(columns[label], f"data[{label!r}]").ravel()
        values[[rows[experiment] for experiment in experiments], k, [slots[key] for key in keys]] = own
    if np.isnan(values).all():
        raise InputError(f"data has no values of {listing(read)}.")
    at = np.array([place for place, _ in slots])
    fine, rough = ({own.name: _interpolation(own, at, axis, nodes) for own in read.values()} for nodes in (4, 3))
    if 0 < np.ptp(at) < 0.05 * (extent := np.ptp(next(iter(read.values())).coordinate(0))):
        warn(
            f"data covers {np.ptp(at):g} of {axis}, and the model {extent:g}. Check that the two are in the same unit."
        )
    sensors = [
        f"{split_unit(label)[0]}({place:.10g}{f',{repeat + 1}' if repeat else ''})"
        for label in read
        for place, repeat in slots
    ]
    return Observed(values.reshape(len(rows), -1), fine.get("", fine), sensors, rough.get("", rough), axis)


def _quantities(labels: list[str], lines: list[Quantity], axis: str) -> dict[str, Quantity]:
    """The quantity that each column measures."""
    found = find_names([quantity.name for quantity in lines], labels)
    read = {labels[places[0]]: quantity for quantity, places in zip(lines, found, strict=True) if places}
    if not read and len(labels) == len(lines) == 1:
        read = {labels[0]: lines[0]}
    if not read:
        names = listing(quantity.name or "one without a name" for quantity in lines)
        raise InputError(f"data has {listing(labels)} along {axis}, but the model has {names}. Name them alike.")
    if spare := [label for label in labels if label not in read]:
        warn(f"data has columns that the model does not give along {axis}, which are left out: {listing(spare)}.")
    for label, quantity in read.items():
        assert quantity.mesh is not None
        for name, unit in [(label, quantity.unit), (axis, quantity.mesh.unit)]:
            if len({split_unit(name)[1], unit} - {""}) > 1:
                raise InputError(f"data has {name}, but the model's unit is {unit}. Convert the data.")
    return read


def _interpolation(quantity: Quantity, places: Array, axis: str, nodes: int) -> sparse.csr_array:
    """By the polynomial through so many of the quantity's values about each place."""
    along, columns = np.unique(quantity.coordinate(0), return_index=True)
    slack, nodes = 1e-6 * np.ptp(along), min(nodes, len(along))
    if places.min() < along[0] - slack or places.max() > along[-1] + slack:
        raise InputError(
            f"data has {axis} from {places.min():g} to {places.max():g}, but the model covers {along[0]:g} to "
            f"{along[-1]:g}."
        )
    around = np.clip(np.searchsorted(along, places) - nodes // 2, 0, len(along) - nodes)[:, None] + np.arange(nodes)
    x, own = along[around], np.eye(nodes, dtype=bool)
    factors = (places[:, None, None] - x[:, None]) / np.where(own, 1, x[:, :, None] - x[:, None])
    weights = np.where(own, 1, factors).prod(axis=2)
    # Steps of very unequal length, as at a switching time, make a polynomial swing.
    rough = np.abs(weights).sum(axis=1) > MOST_AMPLIFIED
    weights[rough] = [
        [np.interp(t, at, row) for row in np.eye(nodes)] for t, at in zip(places[rough], x[rough], strict=True)
    ] or 0
    rows = np.repeat(np.arange(len(places)), nodes)
    return sparse.csr_array((weights.ravel(), (rows, columns[around].ravel())), (len(places), quantity.size))


def interpolation_doubt(observed: Observed, outputs: Outputs, flat: Array, solution: Any) -> str:
    """Why the outputs' steps are too long for these data, if they are. `flat` is a run near the best fit."""
    if observed.rougher is None:
        return ""
    target, best = solution.target, solution.best
    fine, rough = (as_weights(own, outputs, "observe").matrix @ flat for own in (observed.observe, observed.rougher))
    change = np.tile((rough - fine) / (fine if target.forward.logarithmic else 1), target.forward.sensors.experiments)
    noise = target.noise.as_gaussian(
        target.datum, best.reading[target.present], target.forward.noise_at(best.scores[None])[0]
    )[1]
    # A polynomial of one degree less errs by some four times as much.
    if (size := np.linalg.norm(change[target.present] / np.sqrt(noise.diagonal())) / 4) < 0.5:
        return ""
    return (
        f"The simulator's steps are too long to interpolate to the data's, which may err by {size:.2g} deviations "
        "of the noise in all. Make it write more steps, or those of the data."
    )
