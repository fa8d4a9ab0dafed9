"""The model of linear functionals of a model's outputs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner.arrays import Array, rms
from bochner.model.bounds import UNBOUNDED, Bounds
from bochner.model.given import with_local_error
from bochner.model.held_out import HeldOut, common_rows
from bochner.model.model import FittedQuantity, Model
from bochner.model.validation import ReducedRuns, Validation
from bochner.names import match_names, split_unit, with_stem
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis
from bochner.spaces.outputs.weights import selection_matrix


def functional(model: Model, matrix: Any, quantity: Quantity) -> Model:
    """The model of `matrix @ field`, as the one `quantity`. It never forms the field."""
    model.check_readable(matrix, "The functional")
    reading = model.reading(matrix)
    basis = Basis(np.asarray(reading.shift), reading.matrix, reading.matrix)
    targets = np.hstack([part.targets for part in model.parts])
    size = rms(basis.fields(targets)) or 1.0
    used = [part for part, modes in zip(model.parts, model.modes, strict=True) if reading.matrix[modes].any()]
    blended = {c.label: replace(c, error=np.nan) for part in used or model.parts for c in part.candidates if c.weight}
    validate = partial(_validation, model, matrix, basis, targets, size)
    part = FittedQuantity(basis, targets, size, 1.0, tuple(blended.values()), validate, bounds=_bounds(model, matrix))
    return with_local_error(replace(model, outputs=Outputs.single(quantity), parts=(part,), budget=None))


def _bounds(model: Model, matrix: Any) -> Bounds | None:
    if all(part.bounds is None for part in model.parts):
        return None
    pairs = zip(model.parts, model.outputs.columns, strict=True)
    each = [(part.bounds or UNBOUNDED).of_readings(model.restrict(matrix, columns)) for part, columns in pairs]
    return Bounds(np.sum([own.low for own in each], axis=0), np.sum([own.high for own in each], axis=0))


def _validation(model: Model, matrix: Any, basis: Basis, targets: Array, size: float) -> Validation:
    """From the model's whole residuals, so that the modes which it dropped count as error here too."""
    rows = common_rows(part.validation.held_out for part in model.parts)
    inside, outside, dropped = [], [], []
    for part, columns in zip(model.parts, model.outputs.columns, strict=True):
        residuals = part.validation.held_out.at(rows)
        inside.append(residuals[:, : part.rank])
        outside.append(residuals[:, part.rank :])
        dropped.append((model.restrict(matrix, columns) @ part.validation.dropped.T).T)
    vectors = np.vstack([basis.vectors, *dropped])
    padded = np.pad(targets, ((0, 0), (0, len(vectors) - model.rank)))
    runs = ReducedRuns(model.sample.points, padded, model.sample.position, Basis(basis.offset, vectors, vectors), size)
    # The quantity that adds most to the error speaks for what lies beyond the runs.
    main = int(np.argmax([rms(own @ basis.vectors[modes]) for own, modes in zip(inside, model.modes, strict=True)]))
    if (disagreement := model.parts[main].validation.band.disagreement) is not None:
        disagreement = replace(disagreement, first_mode=disagreement.first_mode + model.modes[main].start)
    held_out = HeldOut(rows, np.hstack(inside + outside))
    return Validation.of(held_out, runs, model.rank, np.arange(len(targets)), disagreement=disagreement)


def named_columns_model(model: Model, name: str) -> Model:
    """The model of the column of this name, or of the columns with this stem."""
    outputs = model.outputs
    labels = outputs.labels()
    if len(columns := outputs.find_labels([name])[0]) == 1:
        label, shape = labels[columns[0]], tuple[int, ...]()
    else:
        columns = match_names(with_stem(name, labels), labels, "the model") if outputs.has_labels else []
        label, shape = name, (len(columns),)
    if not columns:
        if len(outputs) == 1 and (own := outputs.quantities[0].labels):
            outputs = Outputs.of_table(own)
        raise outputs.no_such_quantity(name)
    name, unit = split_unit(label)
    quantity = Quantity(name, shape, unit, labels=tuple(labels[k] for k in columns))
    return functional(model, selection_matrix(columns, outputs.size), quantity)
