"""The surrogate: one linear basis times a map into it, and what is known of its error."""

import html
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, blocks, real_array, rms
from bochner.errors import InputError
from bochner.files import container
from bochner.files.atomic import PathLike, check_writable
from bochner.methods.base import EFFORTS
from bochner.methods.maps import Map
from bochner.records import record
from bochner.relu import Network
from bochner.spaces import designs
from bochner.spaces.inputs import Inputs
from bochner.spaces.mesh import Mesh
from bochner.spaces.reduction import Basis
from bochner.surrogate.emulation import emulated
from bochner.surrogate.learning import LearningCurve, learning_curve
from bochner.surrogate.reduced import Reduced, Sample
from bochner.surrogate.sampling import EVALUATED, OfRuns, Sampler, check_distribution, evaluate
from bochner.surrogate.sensitivity import Pairs, Sobol, Variances, variances
from bochner.surrogate.statistics import ErrorBars, Statistics, checked_levels, checked_threshold
from bochner.surrogate.summary import Candidate, ErrorBudget, Report
from bochner.surrogate.validation import Validation, node_sizes

# The step of the gradient's fourth-order differences, in reference coordinates. It balances their truncation
# against the round-off of an ill-conditioned kernel.
STEP = 1e-3
# Without a choice of inputs, pairs are formed among this many of the most influential.
MOST_PAIRED = 10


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
    mesh: Mesh | None = None
    failed: Array | None = None  # the reference points of runs that failed, thinned as `sample` is
    budget: ErrorBudget | None = None  # from `fit_fidelities`

    def __post_init__(self) -> None:
        if self.mesh is not None:
            self.mesh.place(self.field_shape)

    def predict(self, points: Any) -> Array:
        """(n, d) points to (n, *field shape). One point of shape (d,) counts as n = 1."""
        return self.shaped(self.at_reference(self.inputs.query(points)))

    def band(self, points: Any, level: float = 0.9) -> tuple[Array, Array]:
        """(low, high), each (n, *field shape), which hold a new run's value at a node with probability `level`."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
        reference = self.inputs.query(points)
        coordinates = evaluate(self.map, reference, len(self.basis.vectors))
        fields, half = self.basis.fields(coordinates), self.validation.band.half_width(reference, coordinates, level)
        return self.shaped(fields - half), self.shaped(np.add(fields, half, out=fields))

    def gradient(self, points: Any) -> Array:
        """(n, d, *field shape): the derivative in each input, in the user's units. It is 0 for a fixed input."""
        return self.shaped(self.slopes(points) @ self.basis.vectors)

    def slopes(self, points: Any) -> Array:
        """(n, d, r): the same for the coordinates."""
        reference, rank = self.inputs.query(points), len(self.basis.vectors)
        (count, dimension), result = reference.shape, np.zeros((len(reference), len(self.inputs), rank))
        steps = STEP * np.array([-2, -1, 1, 2])[:, None, None, None] * np.eye(dimension)
        for rows in blocks(count, 4 * dimension * (dimension + rank)):
            moved = reference[rows, None] + steps
            values = evaluate(self.map, moved.reshape(-1, dimension), rank).reshape(*moved.shape[:3], rank)
            result[rows, self.inputs.varying] = np.tensordot(np.array([1, -8, 8, -1]) / (12 * STEP), values, 1)
        for j, law, t in zip(self.inputs.varying, self.inputs.laws, reference.T, strict=True):
            result[:, j] *= law.slope(t[:, None])
        return result

    def functional(self, weights: Any) -> "Surrogate":
        """The surrogate of linear functionals of the field, such as sensors or integrals. It never forms the field.

        `weights` is a sparse or dense (q, K) matrix, a stack (q, *field shape), or one field for a scalar result.
        """
        outputs = len(self.basis.offset)
        if not sparse.issparse(weights):
            weights = real_array(weights, "weights")
        scalar = weights.shape in (self.field_shape, (outputs,))
        if not scalar and weights.shape[1:] not in (self.field_shape, (outputs,)):
            raise InputError(
                f"weights has shape {weights.shape}. Give one field {self.field_shape}, or rows of {outputs}."
            )
        matrix = weights.reshape(-1, outputs)
        vectors, offset = (matrix @ self.basis.vectors.T).T, matrix @ self.basis.offset
        if not np.isfinite(offset).all():
            raise InputError("weights holds NaN or infinite entries.")
        basis = Basis(offset, vectors, vectors)
        sample = replace(self.sample, size=rms(basis.fields(self.sample.targets)) or 1.0)
        own = {"field_shape": () if scalar else (len(offset),), "output_names": None, "mesh": None, "budget": None}
        candidates = tuple(replace(c, error=np.nan) for c in self.candidates if c.weight)
        validate = partial(_validated_functional, self, sample, basis)
        return replace(self, basis=basis, sample=sample, candidates=candidates, validate=validate, **own)  # type: ignore[arg-type]

    def mean(self) -> Array:
        """The mean field over the inputs' distribution. `error_bars` has the accuracy of this and the next three."""
        return self.shaped(self.statistics.mean())

    def variance(self) -> Array:
        return self.shaped(self.statistics.variance())

    def quantile(self, levels: Any) -> Array:
        """Pointwise quantiles: (len(levels), *field shape), or one field for one level."""
        levels = checked_levels(levels)
        return self.statistics.quantile(levels).reshape(levels.shape + self.field_shape)

    def exceedance(self, threshold: Any) -> Array:
        """The probability at each node of a value above `threshold`, a number or a field."""
        return self.shaped(self.statistics.exceedance(checked_threshold(threshold, self.field_shape)))

    @property
    def error_bars(self) -> ErrorBars:
        return ErrorBars(self.statistics, self.field_shape)

    def sobol(self, groups: Any = None) -> Sobol:
        """First-order and total Sobol indices of each input, or of `groups`: a dict of lists of inputs."""
        sets = np.eye(len(self.inputs), dtype=bool) if groups is None else self.inputs.membership(groups)
        names = self.inputs.names if groups is None else tuple(map(str, groups))
        if (key := (names, sets.tobytes())) not in self._sobols:
            self._sobols[key] = Sobol.of(names, self._variances(sets))
        return self._sobols[key]

    def sobol_pairs(self, among: Any = None) -> Pairs:
        """Second-order indices of all pairs `among` these inputs, by default the ten most influential."""
        if among is None:
            among = np.sort(np.argsort(-np.nan_to_num(self.sobol().total), kind="stable")[:MOST_PAIRED]).tolist()
        singles = np.unique(self.inputs.membership(dict(enumerate(among))), axis=0)[::-1]
        if len(singles) < 2:
            raise InputError("Pairs need at least two inputs.")
        names = [self.inputs.names[j] for j in singles.argmax(axis=1)]
        return Pairs.of(names, self._variances(Pairs.sets(singles)))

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
        notes = self.notes + ((repr(self.budget),) if self.budget else ())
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

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self.shaped(self.at_reference(self.sample.points[:1]))

    def as_relu(self, tol: float) -> Network:
        """What `relu.emulate` returns."""
        return emulated(self.inputs, self.map, self.basis, tol)

    @cached_property
    def validation(self) -> Validation:
        return self.validate if isinstance(self.validate, Validation) else self.validate()

    @cached_property
    def statistics(self) -> Statistics:
        check_distribution(self.inputs, self.sample.points)
        sampler = Sampler(self.inputs, self.map, len(self.basis.vectors), self.cost)
        return Statistics(sampler, self.basis, self.sample.count, self._missed)

    @property
    def cost(self) -> float:
        """Multiplications for the coordinates at one point, roughly."""
        return sum(candidate.cost for candidate in self.candidates if candidate.weight)

    @property
    def statistics_of_runs(self) -> Statistics:
        """The same for the runs themselves, which needs no distribution."""
        return Statistics(
            OfRuns(self.inputs, self.map, len(self.basis.vectors), 0.0, self.sample.targets),
            self.basis,
            self.sample.count,
            self._missed,
        )

    def likely_to_fail(self, reference: Array) -> Array:
        """Whether the run nearest to each point failed, in the inputs that set the failed runs apart."""
        return designs.nearest_failed(self.sample.points, self.failed, reference)

    def held_out_errors(self) -> tuple[Array, Array]:
        """Coordinates c (n, r) and factors g (K,) such that g·(c @ vectors) are the errors of held-out runs.

        The factors make up for the modes that the model has dropped, whose errors have no coordinates.
        """
        known = self.validation
        missed = known.held_out - self.sample.targets[known.rows]
        inside = node_sizes(missed, self.basis)
        return missed, np.divide(known.node_error, inside, out=np.ones_like(inside), where=inside > 0)

    def _missed(self) -> tuple[Array, float]:
        return self.validation.node_error, self.error * self.sample.size

    @cached_property
    def _sobols(self) -> dict[Any, Sobol]:
        return {}

    def _variances(self, sets: Array) -> Variances:
        return variances(self.statistics, self.field_shape, sets[:, self.inputs.varying])

    def at_reference(self, reference: Array) -> Array:
        """Flat fields (n, K) at reference points."""
        fields = np.empty((len(reference), len(self.basis.offset)))
        for rows in blocks(len(reference), 1, EVALUATED):
            self.basis.fields(self.map(reference[rows]), out=fields[rows])
        return fields

    def shaped(self, fields: Array) -> Array:
        return fields.reshape(fields.shape[:-1] + self.field_shape)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self.report))}</pre>"

    def __repr__(self) -> str:
        return f"Surrogate({len(self.inputs)} inputs → {self.field_shape}, from {self.sample.count} runs)"


def _validated_functional(model: Surrogate, sample: Sample, basis: Basis) -> Validation:
    held_out = np.full(sample.targets.shape, np.nan)
    held_out[model.validation.rows] = model.validation.held_out
    reduced = Reduced(sample.runs(model.inputs.laws, EFFORTS["quick"]), basis, 1.0, sample.size)
    return reduced.validated(held_out, len(basis.vectors))
