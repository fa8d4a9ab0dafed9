"""A model with some inputs fixed or narrowed, and the error that holds there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks, squares
from bochner.errors import InputError, listing, percent
from bochner.model.bands import pointwise_rms
from bochner.model.model import FittedQuantity, Model
from bochner.model.nearby import Nearby
from bochner.model.validation import Validation, error_and_interval
from bochner.names import match_names
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.discrete import Choice, Discrete
from bochner.spaces.inputs.joint import Inputs, as_variable
from bochner.spaces.inputs.scores import to_scores
from bochner.spaces.inputs.variables import Fixed, Variable
from bochner.spaces.outputs.reduction import Basis

DRAWS = 512
# A point is outside the runs if it lies beyond their range by this share of it.
MARGIN = 0.1


def given(model: Model, changes: Mapping[str, Any]) -> Model:
    if not isinstance(changes, Mapping) or not changes:
        raise InputError("given takes a dict by input, of a value, a pair (low, high) or a distribution.")
    before = model.distribution
    positions = match_names(list(map(str, changes)), before.names, "The model", "input")
    marginals = list(before.marginals)
    for j, law in zip(positions, changes.values(), strict=True):
        marginals[j] = _variable(law, before.names[j], model.inputs.marginals[j])
    narrowed = replace(model, given=_conditioned(before, marginals), budget=None)
    _check_within_runs(narrowed)
    return with_local_error(narrowed)


def with_local_error(model: Model) -> Model:
    """If it has a distribution of its own, each quantity's error is that of the held-out runs near that."""
    if model.given is None:
        return model
    parts = (replace(part, validate=partial(_validation, model, k)) for k, part in enumerate(model.parts))
    return replace(model, parts=tuple(parts))


def _variable(law: Any, name: str, fitted: Variable) -> Variable:
    if isinstance(fitted, Curve):
        raise InputError(f"{name} is a curve, whose distribution is that of the runs. It cannot be changed.")
    if isinstance(fitted, Choice) and not isinstance(law, Choice):
        law = Choice(np.array(law, dtype=object).ravel().tolist())
    variable = as_variable(law, name)
    if isinstance(fitted, Fixed) and not fitted.matches(variable):
        raise InputError(f"{name} was {fitted.description} in every run, so the model knows nothing of other values.")
    return variable


@dataclass(frozen=True)
class _Conditional:
    """An input whose normal score has this mean and deviation, in the form of a SciPy distribution."""

    variable: Variable
    mean: float
    deviation: float

    def ppf(self, levels: Array) -> Array:
        return self._at(special.ndtri(levels))

    def isf(self, levels: Array) -> Array:
        return self._at(-special.ndtri(levels))

    def support(self) -> tuple[float, float]:
        return self.variable.bounds

    def _at(self, scores: Array) -> Array:
        levels = special.ndtr(self.mean + self.deviation * scores)[:, None]
        return self.variable.from_reference(self.variable.from_unit(levels))[:, 0]


def _conditioned(before: Inputs, marginals: list[Variable]) -> Inputs:
    """Inputs that are correlated with one that is now fixed get their distribution given its value."""
    fixed = [j for j in before.varying if not marginals[j].laws]
    if before.correlation is None or not fixed:
        return replace(before, marginals=marginals)
    inputs, matrix = Inputs(marginals), before.correlation
    table = before.recoded(inputs.from_reference(np.zeros((1, len(inputs.laws)))), inputs)
    scores = np.zeros(len(before))
    scores[before.owners] = to_scores(replace(before, correlation=None), table)[0]
    gain = np.linalg.solve(matrix[np.ix_(fixed, fixed)], matrix[fixed]).T
    covariance = matrix - gain @ matrix[fixed]
    covariance[fixed], covariance[:, fixed], covariance[fixed, fixed] = 0, 0, 1
    deviations = np.sqrt(covariance.diagonal())
    for j in np.flatnonzero(deviations < 1 - 1e-12):
        if marginals[j] is not before.marginals[j]:
            continue
        if isinstance(marginals[j], Discrete):
            raise InputError(
                f"{before.names[j]} is discrete and correlated with a fixed input. Give its distribution too."
            )
        marginals[j] = as_variable(_Conditional(marginals[j], gain[j] @ scores[fixed], deviations[j]), before.names[j])
    return replace(before, marginals=marginals, correlation=covariance / deviations / deviations[:, None])


def _check_within_runs(model: Model) -> None:
    inputs, runs, narrowed = model.inputs, model.sample.points, model.distribution
    table = inputs.recoded(narrowed.from_reference(narrowed.sample_reference(DRAWS)), narrowed)
    inputs.check_domain(table)
    points, margin = inputs.to_reference(table), MARGIN * np.ptp(runs, axis=0) + 1e-9
    outside = (points < runs.min(axis=0) - margin) | (points > runs.max(axis=0) + margin)
    outside &= [narrowed.marginals[j] is not inputs.marginals[j] for j in inputs.owners]
    if (share := outside.any(axis=1).mean()) > 0.5:
        j = inputs.owners[outside.mean(axis=0).argmax()]
        values = inputs.from_reference(runs)[:, inputs.columns[j].start]
        raise InputError(
            f"{percent(share)} of this design lies outside the runs, where the model's error is unknown: "
            f"{inputs.names[j]} is {narrowed.marginals[j].description}, but the runs have {values.min():.4g} to "
            f"{values.max():.4g}. Add runs there and fit again."
        )
    restricted = [
        name
        for (name, own), span in zip(inputs.items(), inputs.columns, strict=True)
        if isinstance(own, Discrete) and np.any(own.unexpected(table[:, span]))
    ]
    if restricted:
        raise InputError(f"This design gives {listing(restricted)} values that the model's inputs cannot take.")


def _validation(model: Model, k: int) -> Validation:
    own = model.quantity(k)
    part, points = own.parts[0], model.draws(DRAWS)
    whole, coordinates = part.validation, own.coordinates(points)
    weights = len(whole.held_out) * Nearby(own, whole.held_out.rows, doubts_gaps=False).weights(points)
    # The model keeps no Gram matrix, so the fields' size here is compared with the runs' in the Euclidean norm.
    size = _size(part, coordinates) / (_size(part, part.targets) or 1.0) or 1.0
    squared = weights * (whole.run_errors / size) ** 2
    error, interval = error_and_interval(squared, model.sample.position[whole.held_out.rows])
    basis = Basis(part.basis.offset, np.vstack([part.basis.vectors, whole.dropped]))
    variation = np.sqrt(squares(part.basis.in_norm(coordinates - coordinates.mean(axis=0))).mean()) / part.size / size
    return replace(
        whole,
        error=error,
        interval=interval,
        variation=float(variation) if variation > 1e-13 else 0.0,
        worst_share=float(squared.max() / squared.sum()) if error else 0.0,
        node_error=pointwise_rms(whole.held_out.residuals * np.sqrt(weights)[:, None], basis),
    )


def _size(part: FittedQuantity, coordinates: Array) -> float:
    """The root mean square of the fields' Euclidean norms."""
    root = np.linalg.qr(np.column_stack([np.ones(len(coordinates)), coordinates]), mode="r")
    total, basis = 0.0, part.basis
    for nodes in blocks(len(basis.offset), part.rank + 1):
        total += np.sum((root @ np.vstack([basis.offset[nodes], basis.vectors[:, nodes]])) ** 2)
    return float(np.sqrt(total / len(coordinates)))
