"""The model of any function of the fields. Its error is that of the function on the held-out runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, real_array, rms
from bochner.errors import InputError
from bochner.maps.base import Map, Tensor
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine, chain
from bochner.model.disagreement import Disagreement
from bochner.model.given import with_local_error
from bochner.model.held_out import HeldOut, common_rows
from bochner.model.model import FittedQuantity, Model
from bochner.model.validation import ReducedRuns, Validation
from bochner.names import named_columns
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis

MOST_VALUES = 2_000
# The cost of a user's function for each value of a field, in multiplications of a matrix product.
FUNCTION_COST = 30


@dataclass(frozen=True)
class OfFields(Map):
    """From reference points to a function of the model's fields there."""

    model: Model
    function: Callable[[Any], Any]
    shape: tuple[int, ...]

    is_formula = False

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        return self.at(in_bulk(self.model.map, x), x)

    def at(self, coordinates: Array, reference: Array) -> Array:
        model, parts = self.model, [np.empty((0, int(np.prod(self.shape))))]
        for rows in blocks(len(reference), model.outputs.size, 1_000_000):
            parts.append(self.of(model.clipped(model.fields(coordinates[rows])), reference[rows]))
        return np.vstack(parts)

    def of(self, flat: Array, reference: Array) -> Array:
        values = _returned(self.function(self.model.outputs.split(self.model.masked(flat, reference))))[0]
        if values.shape != (len(flat), *self.shape):
            raise InputError(
                f"The derived function must give one row for each of {len(flat)} fields, but gave the shape "
                f"{values.shape}. It gets a batch with one run a row, so reduce along the other axes, as in "
                "fields.max(axis=1)."
            )
        if not (finite := np.isfinite(values := values.reshape(len(flat), -1)).all(axis=1)).all():
            inputs = self.model.inputs
            point = inputs.rows(inputs.from_reference(reference[~finite][:1]))[0][:6]
            where = ", ".join(
                f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
                for name, value in zip(inputs.labels, point, strict=False)
            )
            raise InputError(
                f"The derived function gives NaN or infinity for some fields, such as that at {where}. Make it give a "
                "number for every field."
            )
        return values

    @property
    def cost(self) -> float:
        return self.model.cost + (self.model.rank + FUNCTION_COST) * self.model.outputs.size


def _returned(result: Any) -> tuple[Array, tuple[str, ...] | None]:
    """A dict or a data frame gives named columns."""
    if (columns := named_columns(result)) is None:
        return real_array(result, "The derived function's result").astype(float), None
    arrays = [real_array(column, f"The derived function's {name!r}") for name, column in columns]
    if len({array.shape for array in arrays}) > 1 or arrays[0].ndim != 1:
        raise InputError("Each entry of the derived function's dict must have one number for each field.")
    return np.column_stack(arrays).astype(float), tuple(name for name, _ in columns)


def derived(model: Model, function: Callable[[Any], Any], name: str = "", unit: str = "") -> Model:
    model.check_places()
    sample, coordinates = model.sample, np.hstack([part.targets for part in model.parts])
    # A batch whose length no axis of a field has shows a function that reduces along the wrong one.
    count = next(n for n in (3, 5, 7, 11) if all(n not in (*q.shape, q.size) for q in model.outputs))
    first, labels = _returned(function(model.outputs.split(model.at_reference(model.draws(count)))))
    mapped = OfFields(model, function, first.shape[1:])
    mapped(model.draws(count))  # which checks what it gives
    if (size := first[0].size) > MOST_VALUES:
        raise InputError(
            f"The derived function gives {size:,} values for each field, and the limit is {MOST_VALUES:,}."
        )

    at_runs = mapped.at(coordinates, sample.points)
    offset = at_runs.mean(axis=0)
    unit_size = rms(at_runs - offset) or 1.0
    scaling, basis = Affine(np.eye(size) / unit_size, -offset / unit_size), Basis(offset, unit_size * np.eye(size))
    basis, targets = replace(basis, metric=basis.vectors), scaling(at_runs)

    rows, residuals = common_rows(part.validation.held_out for part in model.parts), []
    for own in (rows[block] for block in blocks(len(rows), model.outputs.size)):
        pairs = [part.held_out_fields(np.searchsorted(part.validation.held_out.rows, own)) for part in model.parts]
        predicted, true = (
            mapped.of(model.outputs.join(fields), sample.points[own]) for fields in zip(*pairs, strict=True)
        )
        residuals.append((predicted - true) / unit_size)
    held_out = HeldOut(rows, np.vstack(residuals))
    runs = ReducedRuns(sample.points, targets, sample.position, basis, rms(at_runs) or 1.0)
    validation = Validation.of(
        held_out, runs, size, np.arange(len(targets)), disagreement=_disagreement(mapped, model, scaling, held_out)
    )
    blended = {c.label: replace(c, error=np.nan) for part in model.parts for c in part.candidates if c.weight}
    part = FittedQuantity(basis, targets, runs.size, 1.0, tuple(blended.values()), validation)
    outputs = Outputs.single(Quantity(name, mapped.shape, unit, labels=labels))
    whole = chain(mapped, scaling)
    return with_local_error(replace(model, outputs=outputs, map=whole, cost=whole.cost, parts=(part,), budget=None))


@dataclass(frozen=True)
class _WithRival(Map):
    """The function of fields whose leading coordinates, from `first` on, are a rival model's."""

    mapped: OfFields
    rival: Map
    first: int

    is_formula = False

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        coordinates, own = in_bulk(self.mapped.model.map, x), in_bulk(self.rival, x)
        coordinates[:, self.first : self.first + own.shape[1]] = own
        return self.mapped.at(coordinates, x)

    @property
    def cost(self) -> float:
        return self.mapped.cost + self.rival.cost


def _disagreement(mapped: OfFields, model: Model, scaling: Map, held_out: HeldOut) -> Disagreement | None:
    """That of the quantity which is fitted worst, which speaks for what lies beyond the runs."""
    part = model.parts[model.worst]
    if (found := part.validation.band.disagreement) is None:
        return None
    first = found.first_mode + model.modes[model.worst].start
    rivals = tuple(chain(_WithRival(mapped, rival, first), scaling) for rival in found.rivals)
    gain = held_out.error / (part.validation.held_out.error or 1.0)
    return replace(found, rivals=rivals, unit=found.unit * gain + 1e-300, first_mode=0)
