"""The surrogate: one linear basis times a map into it, and what is known of its error."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks
from bochner.errors import InputError
from bochner.files import container
from bochner.files.atomic import PathLike, check_writable
from bochner.methods.maps import Map
from bochner.records import record
from bochner.spaces.inputs import Inputs
from bochner.spaces.reduction import Basis
from bochner.surrogate.learning import LearningCurve, learning_curve
from bochner.surrogate.reduced import Sample
from bochner.surrogate.summary import Candidate, Report
from bochner.surrogate.validation import Validation

# Points in a block of prediction: members hold about 2,000 numbers for each.
PREDICTED = 2_000


@record("surrogate")
class Surrogate:
    """What `fit` and `load` return. Samples are rows, and results are float64 in the user's units and field shape."""

    inputs: Inputs
    field_shape: tuple[int, ...]
    output_names: tuple[str, ...] | None
    basis: Basis  # scaled so that the runs' coordinates have root mean square norm 1
    map: Map  # from reference points to coordinates
    sample: Sample
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]
    validate: Validation | Callable[[], Validation]

    def predict(self, points: Any) -> Array:
        """(n, d) points to (n, *field shape). One point of shape (d,) counts as n = 1."""
        reference = self.inputs.query(points)
        fields = np.empty((len(reference), len(self.basis.offset)))
        for rows in blocks(len(reference), 1, PREDICTED):
            self.basis.fields(self.map(reference[rows]), out=fields[rows])
        return self.shaped(fields)

    def band(self, points: Any, level: float = 0.9) -> tuple[Array, Array]:
        """(low, high), each (n, *field shape), which hold a new run's value at a node with probability `level`."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
        reference = self.inputs.query(points)
        coordinates = self.coordinates(reference)
        fields, half = self.basis.fields(coordinates), self.validation.band.half_width(reference, coordinates, level)
        return self.shaped(fields - half), self.shaped(np.add(fields, half, out=fields))

    @property
    def error(self) -> float:
        """An estimate of ‖f − s‖/‖f‖ in L²(inputs; V), from runs that were held out."""
        return self.validation.error

    @property
    def error_interval(self) -> tuple[float, float]:
        """A 90% interval for the error."""
        return self.validation.interval

    @property
    def report(self) -> Report:
        known = self.validation
        about_mean = known.error / known.variation if known.variation else np.nan
        notes = self.notes
        if known.worst_share > 0.5 and about_mean > 1e-9:
            notes += (f"One run holds {known.worst_share:.0%} of the squared error, so the estimate is loose.",)
        sizes = self.sample.count, len(self.inputs), self.field_shape, len(self.basis.vectors)
        return Report(*sizes, known.error, known.interval, about_mean, self.candidates, notes)

    @cached_property
    def learning_curve(self) -> LearningCurve:
        """How the error has fallen with the runs. It takes a few quick fits when first asked for."""
        method = max(self.candidates, key=lambda candidate: candidate.weight).method if self.candidates else ""
        return learning_curve(self.sample, self.inputs.laws, self.basis, method, self.error)

    def save(self, path: PathLike) -> None:
        """Write the model to exactly `path`. An existing file is replaced whole or not at all."""
        check_writable(path)
        container.write(path, replace(self, validate=self.validation))

    @cached_property
    def validation(self) -> Validation:
        return self.validate if isinstance(self.validate, Validation) else self.validate()

    def coordinates(self, reference: Array) -> Array:
        """The map at reference points, in blocks."""
        result = np.empty((len(reference), len(self.basis.vectors)))
        for rows in blocks(len(reference), 1, PREDICTED):
            result[rows] = self.map(reference[rows])
        return result

    def shaped(self, fields: Array) -> Array:
        return fields.reshape(fields.shape[:-1] + self.field_shape)

    def __repr__(self) -> str:
        return f"Surrogate({len(self.inputs)} inputs → {self.field_shape}, from {self.sample.count} runs)"


def read_surrogate(path: PathLike) -> Surrogate:
    model = container.read(path)
    with container.reading(path, "a bochner model"):
        if not isinstance(model, Surrogate):
            raise TypeError("it holds no surrogate")
        model.shaped(model.basis.fields(model.map(model.sample.points[:1])))
    return model
