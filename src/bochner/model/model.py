"""A fitted model as plain data: one map from reference points to coordinates, and a linear basis for each quantity."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bochner import container
from bochner.arrays import Array, consecutive
from bochner.errors import InputError, counted, listing, warn
from bochner.files import PathLike, check_writable
from bochner.maps.base import EVALUATED, Map, in_blocks
from bochner.maps.dual import jacobian
from bochner.maps.elementary import Affine, chain, followed_by, sum_of
from bochner.model.bounds import Bounds
from bochner.model.geometry import ON_ONE_MESH, Geometry
from bochner.model.summary import Candidate, ErrorBudget, Report
from bochner.model.validation import Validation
from bochner.records import record
from bochner.spaces import designs
from bochner.spaces.inputs.continuous import Continuous
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis

# An unbounded input is far out in a tail of this probability, and this share of the runs' range beyond them.
# A nearer tail would warn of ordinary Monte Carlo samples.
FAR_TAIL, FAR_MARGIN = 3e-7, 0.1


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
    geometry: Geometry = ON_ONE_MESH
    bounds: Bounds | None = None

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
        predicted, true = truth + inside @ basis.vectors[:, nodes], truth - outside @ self.validation.dropped[:, nodes]
        return self.clipped(predicted, nodes), self.clipped(true, nodes)

    def clipped(self, values: Array, nodes: slice | Array = slice(None)) -> Array:
        """`values` (…, nodes) within the bounds."""
        return values if self.bounds is None else self.bounds.clip(values, nodes)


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
    given: Inputs | None = (
        None  # the same inputs with another distribution. The map's coordinates stay those of `inputs`
    )

    @property
    def distribution(self) -> Inputs:
        """The inputs as statistics take them."""
        return self.inputs if self.given is None else self.given

    def from_unit(self, levels: Array) -> Array:
        """Reference points with that distribution, from points (n, len(inputs.laws)) of the unit cube."""
        if (given := self.given) is None:
            return self.inputs.from_unit(levels)
        table = given.from_reference(given.from_unit(levels[:, : len(given.laws)]))
        return np.asarray(self.inputs.to_reference(self.inputs.recoded(table, given)))

    def draws(self, count: int) -> Array:
        return self.from_unit(np.random.default_rng(0).random((count, len(self.inputs.laws))))

    def check_formula(self, action: str) -> None:
        if not self.map.is_formula:
            raise InputError(
                f"A derived model holds your function, so it cannot be {action}. Do that with the model it came from."
            )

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

    def query(self, points: Any) -> Array:
        """A user's points as a table, with a warning if they lie outside the inputs' range or far beyond the runs."""
        if self.given is not None:
            points = self.given.decode(self.given.table(self.given.with_fixed(points), "points"))
        table, (low, high) = self.inputs.query(points), self._far_limits
        if np.isfinite(high).any() and (far := (low > (x := self.inputs.to_reference(table))) | (x > high)).any():
            rows, columns = np.nonzero(far)
            warn(
                f"Extrapolating far beyond the runs in {listing(self.inputs.owner_names(np.unique(columns)))}, in rows "
                f"{listing(np.unique(rows))} (counted from 0). The model's error does not hold there."
            )
        return table

    @cached_property
    def _far_limits(self) -> Array:
        """(2, d) reference coordinates, which are infinite for inputs that have a range."""
        limits, points = np.outer([-1, 1], np.full(len(self.inputs.laws), np.inf)), self.sample.points
        for j, law in enumerate(self.inputs.laws):
            if isinstance(self.inputs.marginals[self.inputs.owners[j]], Continuous) and not law.bounded:
                first, last = law.from_unit(np.array([FAR_TAIL, 1 - FAR_TAIL]))
                margin = FAR_MARGIN * np.ptp(points[:, j])
                limits[:, j] = min(first, points[:, j].min() - margin), max(last, points[:, j].max() + margin)
        return limits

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
        """Flat rows (n, K) at reference points, with NaN at places outside the shape."""
        self.check_places()
        return self.masked(self.clipped(self.fields(self.coordinates(reference))), reference)

    def clipped(self, flat: Array) -> Array:
        """`flat` (…, K), changed in place to lie within each quantity's bounds."""
        for part, columns in zip(self.parts, self.outputs.columns, strict=True):
            if part.bounds is not None:
                flat[..., columns] = part.bounds.clip(flat[..., columns])
        return flat

    def is_free(self, reference: Array) -> Array:
        """(n, K), or one value for all: false where a prediction is held at a bound, and so has no slope."""
        if all(part.bounds is None for part in self.parts):
            return np.ones((1, 1), bool)
        flat = self.fields(self.coordinates(reference))
        return np.asarray(flat == self.clipped(flat.copy()))

    def masked(self, flat: Array, reference: Array) -> Array:
        """`flat` (n, …, K), changed in place to NaN at places outside each point's shape."""
        for part, columns in zip(self.parts, self.outputs.columns, strict=True):
            if (domain := part.geometry.domain) is not None:
                absent = in_blocks(domain.absent, reference, EVALUATED)
                absent = absent.reshape(len(flat), *[1] * (flat.ndim - 2), absent.shape[1])
                flat[..., columns] = np.where(absent, np.nan, flat[..., columns])
        return flat

    def check_places(self) -> None:
        if names := [
            q.name or "the output" for q, p in zip(self.outputs, self.parts, strict=True) if p.geometry.placeless
        ]:
            raise InputError(
                f"The runs give {listing(names)} on surfaces that differ and are meshed anew, so no place belongs to "
                "all of them. Predict on a mesh of the shape (`mesh`, or --mesh). For statistics, give every run the "
                "same cells."
            )

    def half_widths(self, reference: Array, level: float, coordinates: Array | None = None) -> Array:
        """Of the band, as flat rows."""
        coordinates = self.coordinates(reference) if coordinates is None else coordinates
        pairs = zip(self.parts, self.modes, strict=True)
        return self.outputs.join(
            [p.validation.band.half_width(reference, coordinates[:, own], level) for p, own in pairs]
        )

    def meshes(self, reference: Array) -> list[Mesh]:
        """The outputs' mesh of most dimensions, with its points where they are predicted to lie."""
        placed = [(q.mesh, part) for q, part in zip(self.outputs, self.parts, strict=True) if q.mesh is not None]
        if not placed:
            raise InputError("The model has no mesh. Give `mesh` when you fit.")
        mesh, part = max(placed, key=lambda pair: pair[0].extent)
        if part.geometry.wall is not None or part.geometry.placeless:
            raise InputError("The runs were meshed anew, so no mesh is predicted. Give `predict` one as `mesh`.")
        moved = part.geometry.moved
        return [mesh] * len(reference) if moved is None else moved.meshes(reference, mesh)

    def slopes(self, table: Array) -> Array:
        """(n, input columns, rank): the exact derivatives of the coordinates, in the user's units."""
        self.check_formula("differentiated")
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

    def check_readable(self, matrix: Any, argument: str) -> None:
        """A linear reading must lie within every shape."""
        self.check_places()
        read = np.ravel(abs(matrix).sum(axis=0)) > 0
        if count := np.count_nonzero(read & (self.presence() < 1)):
            raise InputError(
                f"{argument} reads {counted(int(count), 'value')} at places that some shapes do not contain. Read "
                "only where "
                "`presence()` is 1; or compute that number in each run, and fit it as a quantity of its own."
            )

    def presence(self) -> Array:
        """(K,) the probability that each place lies in the shape."""
        domains = zip(self.outputs, (part.geometry.domain for part in self.parts), strict=True)
        return self.outputs.join([np.ones(q.size) if domain is None else domain.presence for q, domain in domains])

    def narrowed(self, matrix: Any) -> Map:
        """From reference points to the readings `matrix @ field`. No member of a blend forms all the coordinates.

        Where they touch few places, a network of position is asked for just those, and not through its basis.
        """
        direct, kept = list[Map](), np.ones(self.outputs.size)
        for part, columns in zip(self.parts, self.outputs.columns, strict=True):
            own, field = sparse.csr_array(self.restrict(matrix, columns)), part.geometry.field
            if field is not None and 0 < len(nodes := np.unique(own.indices)) < part.rank:
                quantity = self.outputs.quantities[self.parts.index(part)]
                at_nodes = field.at(nodes, wall=part.geometry.wall_at(quantity, nodes))
                direct.append(chain(at_nodes, Affine(own[:, nodes].toarray().T)))
                kept[columns] = 0
        if not direct:
            return followed_by(self.map, self.reading(matrix))
        rest = sparse.csr_array(matrix) @ sparse.diags_array(kept)
        return sum_of([*direct, followed_by(self.map, self.reading(rest))] if rest.count_nonzero() else direct)

    def restrict(self, matrix: Any, columns: slice | Array) -> Any:
        """The columns of a (q, K) matrix that belong to one quantity."""
        if self.outputs.is_plain:
            return matrix
        return (matrix.tocsr() if sparse.issparse(matrix) else matrix)[:, columns]

    def quantity(self, k: int) -> Model:
        """The model of one quantity."""
        outputs = Outputs.single(self.outputs.quantities[k])
        if len(self.parts) == 1:
            return replace(self, outputs=outputs)
        own = followed_by(self.map, Affine(np.eye(self.rank, self.parts[k].rank, -self.modes[k].start)))
        return replace(self, outputs=outputs, map=own, cost=own.cost, parts=(self.parts[k],))

    def on(self, mesh: Mesh) -> Model:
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
        if bounded := [q.name or "the output" for q, p in zip(self.outputs, self.parts, strict=True) if p.bounds]:
            notes.append(f"Many values of {listing(bounded)} sit on a least or greatest value. Predictions keep it.")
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
        self.check_formula("saved")
        container.write(path, replace(self, parts=tuple(replace(p, validate=p.validation) for p in self.parts)))

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self.outputs.split(self.masked(self.fields(self.coordinates(first := self.sample.points[:1])), first))
