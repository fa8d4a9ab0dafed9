"""A fitted model as plain data: one map from reference points to coordinates, and a linear basis for each quantity."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bochner import container
from bochner.arrays import Array, consecutive
from bochner.errors import InputError, listing
from bochner.files import PathLike, check_writable
from bochner.maps.base import Map, in_blocks
from bochner.maps.dual import jacobian
from bochner.maps.elementary import Affine, followed_by
from bochner.model.summary import Candidate, ErrorBudget, Report
from bochner.model.validation import Validation
from bochner.records import record
from bochner.spaces import designs
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis

# Points in a block of evaluation: members hold about 2,000 numbers for each.
EVALUATED = 2_000


@record("runs")
class Sample:
    """The runs, or some thousands of them, as the methods saw them."""

    count: int  # of all the runs
    points: Array  # reference coordinates
    position: Array  # a shuffled place in [0, 1), which repeated runs share
    failed: Array | None = None  # the reference points of runs that failed, thinned by the same factor


@record("fitted quantity")
class FittedQuantity:
    basis: Basis  # scaled so that the runs' coordinates have root mean square norm 1
    targets: Array  # the coordinates of the `Sample`
    size: float  # the fields' root mean square norm, in the units of the coordinates
    scale: float  # the V-norm of one such unit
    candidates: tuple[Candidate, ...]
    validate: Validation | Callable[[], Validation]  # a function where that takes further fits

    @property
    def rank(self) -> int:
        return len(self.basis.vectors)

    @cached_property
    def validation(self) -> Validation:
        return self.validate if isinstance(self.validate, Validation) else self.validate()

    def held_out_fields(self, chosen: slice | Array, nodes: slice | Array = slice(None)) -> tuple[Array, Array]:
        """Predicted and true values of some of the held-out runs, as far as the model keeps them."""
        held_out, basis = self.validation.held_out, self.basis
        inside, outside = np.hsplit(held_out.residuals[chosen], [self.rank])
        truth = basis.offset[nodes] + self.targets[held_out.rows[chosen]] @ basis.vectors[:, nodes]
        return truth + inside @ basis.vectors[:, nodes], truth - outside @ self.validation.dropped[:, nodes]


@record("model")
class Model:
    inputs: Inputs
    outputs: Outputs
    map: Map  # from reference points to the coordinates of all the quantities, side by side
    cost: float  # of the map, as it was judged when the model was fitted. It sets how many points statistics use
    parts: tuple[FittedQuantity, ...]
    sample: Sample
    notes: tuple[str, ...] = ()
    budget: ErrorBudget | None = None  # from `fit_fidelities`
    suspects: tuple[Any, ...] = ()

    @cached_property
    def modes(self) -> list[slice]:
        """Each quantity's coordinates."""
        return consecutive(part.rank for part in self.parts)

    @property
    def rank(self) -> int:
        return self.modes[-1].stop

    @cached_property
    def offset(self) -> Array:
        return self.outputs.join([part.basis.offset for part in self.parts])

    def coordinates(self, reference: Array) -> Array:
        return in_blocks(self.map, reference, EVALUATED)

    def fields(self, coordinates: Array) -> Array:
        """Flat rows (…, K) from coordinates (…, rank)."""
        pairs = zip(self.parts, self.modes, strict=True)
        return self.outputs.join([part.basis.fields(coordinates[..., modes]) for part, modes in pairs])

    def changes(self, coordinates: Array) -> Array:
        """`fields` without the offset, for derivatives."""
        pairs = zip(self.parts, self.modes, strict=True)
        return self.outputs.join([coordinates[..., modes] @ part.basis.vectors for part, modes in pairs])

    def at_reference(self, reference: Array) -> Array:
        """Flat rows (n, K) at reference points."""
        return self.fields(self.coordinates(reference))

    def slopes(self, table: Array) -> Array:
        """(n, input columns, rank): the exact derivatives of the coordinates, in the user's units."""
        slopes = jacobian(lambda x: self.map(self.inputs.to_reference(x)), table)
        for variable, columns in zip(self.inputs.marginals, self.inputs.columns, strict=True):
            if isinstance(variable, Choice):
                slopes[:, columns] = 0
        return slopes

    def reading(self, matrix: Any) -> Affine:
        """From coordinates to the readings `matrix @ field`, for a (q, K) matrix."""
        pairs = zip(self.parts, self.outputs.columns, strict=True)
        vectors = [(self.restrict(matrix, columns) @ part.basis.vectors.T).T for part, columns in pairs]
        return Affine(np.vstack(vectors), matrix @ self.offset)

    def restrict(self, matrix: Any, columns: slice | Array) -> Any:
        """The columns of a (q, K) matrix that belong to one quantity."""
        if self.outputs.is_plain:
            return matrix
        return (matrix.tocsr() if sparse.issparse(matrix) else matrix)[:, columns]

    def quantity(self, k: int) -> "Model":
        """The model of one quantity."""
        outputs = Outputs.single(self.outputs.quantities[k])
        if len(self.parts) == 1:
            return replace(self, outputs=outputs)
        own = followed_by(self.map, Affine(np.eye(self.rank, self.parts[k].rank, -self.modes[k].start)))
        return replace(self, outputs=outputs, map=own, cost=own.cost, parts=(self.parts[k],))

    def on(self, mesh: Mesh) -> "Model":
        """With its outputs on this mesh."""
        outputs = self.outputs.on(mesh)
        if len(outputs) != len(self.outputs) or outputs.is_plain != self.outputs.is_plain:
            raise InputError(f"The mesh fits none of {listing(self.outputs.names)} alone. Give it when you fit.")
        return replace(self, outputs=outputs)

    def likely_to_fail(self, reference: Array) -> Array:
        """Whether the run nearest to each point failed, in the inputs that set the failed runs apart."""
        return designs.nearest_failed(self.sample.points, self.sample.failed, reference)

    @property
    def worst(self) -> int:
        """The quantity that is fitted worst, against its own variation."""
        return int(np.argmax(np.nan_to_num([part.validation.error_about_mean for part in self.parts], nan=-1)))

    def report(self) -> Report:
        each = [self._report(part, quantity) for part, quantity in zip(self.parts, self.outputs, strict=True)]
        notes = [*self.notes, *([repr(self.budget)] if self.budget else [])]
        worst = self.parts[self.worst].validation
        if worst.worst_share > 0.5 and worst.error_about_mean > 1e-9 and not self.suspects:
            notes.append(f"One run holds {worst.worst_share:.0%} of the squared error, so the estimate is loose.")
        shape = (self.outputs.size,) if self.outputs.shape is None else self.outputs.shape
        report = replace(
            each[self.worst], field_shape=shape, modes=self.rank, notes=tuple(notes), suspects=self.suspects
        )
        if len(each) == 1:
            return report
        low, high = np.max([part.error_interval for part in each], axis=0).tolist()
        error = max(part.error for part in each)
        return replace(report, error=error, error_interval=(low, high), name="", unit="", quantities=tuple(each))

    def _report(self, part: FittedQuantity, quantity: Quantity) -> Report:
        return Report(
            runs=self.sample.count,
            inputs=len(self.inputs),
            field_shape=quantity.shape,
            modes=part.rank,
            error=part.validation.error,
            error_interval=part.validation.interval,
            error_about_mean=part.validation.error_about_mean,
            candidates=part.candidates,
            name=quantity.name,
            unit=quantity.unit,
        )

    def names(self) -> dict[str, Any]:
        """What another program needs to know of the inputs and outputs, as plain data."""
        outputs = self.outputs
        is_table = not outputs.as_dict and all(quantity.labels for quantity in outputs)
        return {
            "inputs": self.inputs.labels,
            "categories": {name: v.categories for name, v in self.inputs.items() if isinstance(v, Choice)},
            "outputs": outputs.labels() if is_table else outputs.names if any(outputs.names) else None,
            "quantities": [
                {
                    "name": q.name,
                    "unit": q.unit,
                    "shape": q.shape,
                    "axes": {m.label: m.coordinate.tolist() for m in q.axes if m and m.name},
                }
                for q in outputs
            ],
        }

    def save(self, path: PathLike) -> None:
        check_writable(path)
        container.write(path, replace(self, parts=tuple(replace(p, validate=p.validation) for p in self.parts)))

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self.outputs.split(self.at_reference(self.sample.points[:1]))
