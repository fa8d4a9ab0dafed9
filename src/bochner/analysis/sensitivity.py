"""Sobol indices of inputs, groups and pairs: pointwise, and aggregated in the V-norm.

For a set S of inputs, the closed variance is Var E[u | S] and the total variance E Var[u | all but S]. Both are r×r
matrices in the coordinates, whose traces are the aggregates and which the basis turns into fields. An expansion gives
them exactly. Otherwise they are Saltelli's and Jansen's estimates on scrambled Sobol points.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.analysis.sampling import REPLICATES, Sampler
from bochner.analysis.statistics import aggregate, quadratic_fields, sampling_bar, variance_bar
from bochner.arrays import Array
from bochner.errors import InputError
from bochner.maps.bulk import in_bulk
from bochner.model.model import FittedQuantity
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.gram import euclidean_factor
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.reduction import Basis

# A node whose deviation is below this share of its mean is constant up to round-off.
CONSTANT = 1e-12
# Numbers kept for the pointwise indices. Past this the smallest modes are left out of them.
MOST_KEPT = 50_000_000
MOST_PRINTED = 20


@dataclass(frozen=True)
class Variances:
    """One quantity's variance, then the closed variances of n sets, then their total variances: 1 + 2n in all."""

    part: FittedQuantity
    runs: int
    aggregates: Array  # (replicates, 1 + 2n), in the V-norm
    forms: Array  # (replicates, 1 + 2n, s, s)

    def fields(self, weights: Array) -> Array:
        parts = quadratic_fields(np.tensordot(weights, self.forms.mean(axis=0), 1), self.part.basis)
        return _ratio(parts, self._variance.mean(axis=0))

    def field_bars(self, weights: Array) -> Array:
        parts = quadratic_fields(np.einsum("qn,knrs->kqrs", weights, self.forms, optimize=True), self.part.basis)
        return _share_bars(parts, self._variance[:, None], self.part.validation.node_error, self.runs)

    @cached_property
    def _variance(self) -> Array:
        variance = quadratic_fields(self.forms[:, 0], self.part.basis)
        return variance * (variance.mean(axis=0) > (CONSTANT * self.part.basis.offset) ** 2)


@dataclass(frozen=True)
class Decomposition:
    """The variances of the quantities of one array. `weights` (q, 1 + 2n) are combinations of them."""

    quantities: Sequence[Variances]
    outputs: Outputs

    @cached_property
    def aggregates(self) -> Array:
        return np.sum([own.aggregates * own.part.scale**2 for own in self.quantities], axis=0)

    def shares(self, weights: Array) -> Array:
        return _ratio(weights @ self.aggregates.mean(axis=0), self.aggregates[:, 0].mean())

    def share_bars(self, weights: Array) -> Array:
        parts = [own.part for own in self.quantities if own.part.rank]
        missed = math.hypot(*(part.validation.error * part.size * part.scale for part in parts))
        return _share_bars(self.aggregates @ weights.T, self.aggregates[:, :1], missed, self.quantities[0].runs)

    def pointwise(self, index: Callable[[Variances, Array], Array], weights: Array) -> Array:
        return np.asarray(self.outputs.split(self.outputs.join([index(own, weights) for own in self.quantities])))


def _share_bars(parts: Array, whole: Array, missed: Array | float, runs: int) -> Array:
    mean = whole.mean(axis=0)
    share = _ratio(parts.mean(axis=0), mean)
    # A share moves with its own part of the variance, and with the rest.
    own, rest = (variance_bar(portion * mean, missed, runs) for portion in (share, 1 - share))
    return np.minimum(sampling_bar(_ratio(parts, whole)) + _ratio((1 - share) * own + share * rest, mean), 1)


def _ratio(part: Array, whole: Array) -> Array:
    return np.clip(np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0), 0, 1)


def variances(sampler: Sampler, sets: Array) -> list[Variances]:
    """For each quantity. `sets` is (n, reference coordinates), true where a coordinate belongs to a set."""
    model, count = sampler.model, 1 + 2 * len(sets)
    _check_separable(replace(model.inputs, correlation=model.distribution.correlation), sets)
    replicates = 1 if sampler.expansion is not None else REPLICATES
    most = int(np.sqrt(MOST_KEPT / REPLICATES / count / max(1, sum(part.rank > 1 for part in model.parts))))
    found = [
        Variances(part, model.sample.count, np.empty((replicates, count)), np.empty((replicates, count, size, size)))
        for part in map(_in_every_shape, model.parts)
        for size in [min(part.rank, max(most, 1))]
    ]

    def record_moment(replicate: int, position: int, left: Array, right: Array, weight: float) -> None:
        """Keep the symmetric part of weight · leftᵀ right."""
        for own, modes in zip(found, model.modes, strict=True):
            form, size = weight * (left[:, modes].T @ right[:, modes]), own.forms.shape[-1]
            form = form if left is right else (form + form.T) / 2
            own.aggregates[replicate, position] = aggregate(form, own.part.basis)
            own.forms[replicate, position] = form[:size, :size]

    def sampled(replicate: int) -> None:
        levels = sampler.levels(sampler.affordable(2 + len(sets)), replicate, 2)
        first, second = (model.from_unit(levels[:, k]) for k in (0, 1))
        both = in_bulk(model.map, np.vstack([first, second]))
        centre = both.mean(axis=0)
        both -= centre
        record_moment(replicate, 0, both, both, 1 / len(both))
        at_first, at_second = np.split(both, 2)
        for k, members in enumerate(sets):
            progress.note(f"{k + 1} of {len(sets)}")
            change = np.zeros_like(at_first)
            if members.any():
                change = in_bulk(model.map, np.where(members, second, first)) - centre - at_first
            record_moment(replicate, 1 + k, at_second, change, 1 / len(first))
            record_moment(replicate, 1 + len(sets) + k, change, change, 1 / len(both))

    if (expansion := sampler.expansion) is not None:
        inside, orders = sets @ expansion.involved.T.astype(float), expansion.involved.sum(axis=1)
        for position, terms in enumerate([orders > 0, *(inside == orders), *(inside > 0)]):
            record_moment(0, position, coefficients := expansion.coefficients[terms], coefficients, 1.0)
    else:
        with progress.showing("Sobol indices"), threadpool_limits(1):
            progress.side_by_side([partial(sampled, k) for k in range(REPLICATES)])
    return found


def _in_every_shape(part: FittedQuantity) -> FittedQuantity:
    """Held constant wherever some shapes are absent. Among those that are present the inputs are not independent."""
    if part.geometry.domain is None:
        return part
    vectors = part.basis.vectors * (part.geometry.domain.presence == 1)
    return replace(part, basis=Basis(part.basis.offset, vectors, euclidean_factor(vectors @ vectors.T) / part.scale))


def _check_separable(inputs: Inputs, sets: Array) -> None:
    if inputs.correlation is None:
        return
    tied = inputs.correlation[np.ix_(inputs.owners, inputs.owners)] != 0
    for members in sets:
        if len(pairs := np.argwhere(tied & members[:, None] & ~members)):
            first, second = inputs.owner_names(pairs[0])
            raise InputError(
                f"Classical Sobol indices need independent inputs, but {first} and {second} are correlated. "
                "Put correlated inputs in one group, as in sobol(groups={...})."
            )


@dataclass(frozen=True, repr=False)
class Index:
    """One kind of index for each name. It is NaN where the output does not vary."""

    variances: Decomposition
    weights: Array

    @cached_property
    def value(self) -> Array:
        return self.variances.shares(self.weights)

    @cached_property
    def error(self) -> Array:
        return self.variances.share_bars(self.weights)

    @cached_property
    def field(self) -> Array:
        return self.variances.pointwise(Variances.fields, self.weights)

    @cached_property
    def field_error(self) -> Array:
        return self.variances.pointwise(Variances.field_bars, self.weights)


class _Forwarded:
    """A read-only attribute that is one figure of an `Index`."""

    def __init__(self, index: str, figure: str) -> None:
        self.index, self.figure = index, figure

    def __get__(self, owner: object, kind: type | None = None) -> Array:
        return cast(Array, self if owner is None else getattr(getattr(owner, self.index), self.figure))


def _table(names: Sequence[str], columns: dict[str, Index], note: str) -> str:
    last = list(columns.values())[-1].value
    if np.isnan(last).all():
        return "The Sobol indices are undefined: the output does not vary."
    order, width = np.argsort(-last, kind="stable"), max(map(len, names))
    lines = [" " * width + "".join(f"  {title:>15}" for title in columns)]
    for j in order[:MOST_PRINTED]:
        lines.append(
            f"{names[j]:{width}}" + "".join(f"  {c.value[j]:.4f} ± {c.error[j]:.4f}" for c in columns.values())
        )
    if len(order) > MOST_PRINTED:
        lines.append(f"and {len(order) - MOST_PRINTED} smaller ones")
    return "\n".join([*lines, note] if note else lines)


@dataclass(frozen=True, repr=False)
class Sobol:
    """Shares of the variance. An index is NaN where the output does not vary.

    Attributes
    ----------
    names : tuple of str
        Of the d inputs or groups.
    first, total : array (d,)
        In the quantity's norm. `first` is due to an input alone, and `total` includes its interactions.
    first_field, total_field : array (d, *shape)
        At each node. They are formed when first asked for.
    first_error, total_error, first_field_error, total_field_error : array
        The half-width of a roughly 90% interval for each.
    note : str
        What the indices are over, where other statistics are given success. Otherwise it is empty.
    """

    names: tuple[str, ...]
    _first: Index
    _total: Index
    note: str = ""

    first, first_error = _Forwarded("_first", "value"), _Forwarded("_first", "error")
    total, total_error = _Forwarded("_total", "value"), _Forwarded("_total", "error")
    first_field, first_field_error = _Forwarded("_first", "field"), _Forwarded("_first", "field_error")
    total_field, total_field_error = _Forwarded("_total", "field"), _Forwarded("_total", "field_error")

    @staticmethod
    def of(names: Sequence[str], parts: Decomposition, note: str) -> Sobol:
        first, total = np.split(np.eye(1 + 2 * len(names))[1:], 2)
        return Sobol(tuple(names), Index(parts, first), Index(parts, total), note)

    def total_fields(self, chosen: Sequence[int]) -> Array:
        """`total_field[chosen]`, without forming the others."""
        return self._total.variances.pointwise(Variances.fields, self._total.weights[list(chosen)])

    def __repr__(self) -> str:
        return _table(self.names, {"first": self._first, "total": self._total}, self.note)


@dataclass(frozen=True, repr=False)
class Pairs:
    """Second-order indices: the share of the variance that two inputs cause together and neither causes alone.

    `second` is (pairs,) and `second_field` is (pairs, *field shape), each with its `_error`. `note` is as in `Sobol`.
    """

    pairs: tuple[tuple[str, str], ...]
    _second: Index
    note: str = ""

    second, second_error = _Forwarded("_second", "value"), _Forwarded("_second", "error")
    second_field, second_field_error = _Forwarded("_second", "field"), _Forwarded("_second", "field_error")

    @staticmethod
    def sets(singles: Array) -> Array:
        return np.vstack([singles, *(a | b for a, b in combinations(singles, 2))])

    @staticmethod
    def of(names: Sequence[str], parts: Decomposition, note: str) -> Pairs:
        closed, pairs = np.eye(parts.aggregates.shape[1])[1:], list(combinations(range(len(names)), 2))
        weights = np.array([closed[len(names) + k] - closed[i] - closed[j] for k, (i, j) in enumerate(pairs)])
        return Pairs(tuple(combinations(names, 2)), Index(parts, weights), note)

    def __repr__(self) -> str:
        return _table([" × ".join(pair) for pair in self.pairs], {"second": self._second}, self.note)
