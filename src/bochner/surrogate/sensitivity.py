"""Sobol indices of inputs, groups and pairs: pointwise, and aggregated in the V-norm.

For a set S of inputs, the closed variance is Var E[u | S] and the total variance E Var[u | all but S]. Both are r×r
matrices in the coordinates, whose traces are the aggregates and which the basis turns into fields. An expansion gives
them exactly. Otherwise they are Saltelli's and Jansen's estimates on scrambled Sobol points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.errors import InputError
from bochner.surrogate.sampling import REPLICATES
from bochner.surrogate.statistics import Statistics, aggregate, quadratic_fields, sampling_bar, variance_bar

# A node whose deviation is below this share of its mean is constant up to round-off.
CONSTANT = 1e-12
# Numbers kept for the pointwise indices. Past this the smallest modes are left out of them.
MOST_KEPT = 50_000_000


@dataclass(frozen=True)
class Variances:
    """The variance, then the closed variances of n sets, then their total variances: 1 + 2n in each replicate."""

    statistics: Statistics
    shape: tuple[int, ...]
    aggregates: Array  # (replicates, 1 + 2n)
    forms: Array  # (replicates, 1 + 2n, s, s)

    def shares(self, weights: Array) -> Array:
        """These combinations (q, 1 + 2n) of the variances, over the variance."""
        return _ratio(weights @ self.aggregates.mean(axis=0), self.aggregates[:, 0].mean())

    def share_bars(self, weights: Array) -> Array:
        return self._bars(self.aggregates @ weights.T, self.aggregates[:, :1], self.statistics.missed()[1])

    def fields(self, weights: Array) -> Array:
        parts = quadratic_fields(np.tensordot(weights, self.forms.mean(axis=0), 1), self.statistics.basis)
        return _ratio(parts, self._variance.mean(axis=0)).reshape(len(weights), *self.shape)

    def field_bars(self, weights: Array) -> Array:
        parts = quadratic_fields(np.einsum("qn,knrs->kqrs", weights, self.forms, optimize=True), self.statistics.basis)
        bars = self._bars(parts, self._variance[:, None], self.statistics.missed()[0])
        return bars.reshape(len(weights), *self.shape)

    @cached_property
    def _variance(self) -> Array:
        basis = self.statistics.basis
        variance = quadratic_fields(self.forms[:, 0], basis)
        return variance * (variance.mean(axis=0) > (CONSTANT * basis.offset) ** 2)

    def _bars(self, parts: Array, whole: Array, missed: Array | float) -> Array:
        mean, runs = whole.mean(axis=0), self.statistics.runs
        share = _ratio(parts.mean(axis=0), mean)
        # A share moves with its own part of the variance, and with the rest.
        own, rest = (variance_bar(portion * mean, missed, runs) for portion in (share, 1 - share))
        return np.minimum(sampling_bar(_ratio(parts, whole)) + _ratio((1 - share) * own + share * rest, mean), 1)


def _ratio(part: Array, whole: Array) -> Array:
    return np.clip(np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, np.nan), where=whole > 0), 0, 1)


def variances(statistics: Statistics, shape: tuple[int, ...], sets: Array) -> Variances:
    """`sets` is (n, varying inputs), true where an input belongs to a set."""
    sampler, basis = statistics.sampler, statistics.basis
    _check_separable(statistics, sets)
    size = min(sampler.rank, int(np.sqrt(MOST_KEPT / REPLICATES / (1 + 2 * len(sets)))))

    def kept(forms: Sequence[Array]) -> tuple[Array, Array]:
        return np.array([aggregate(form, basis) for form in forms]), np.array([form[:size, :size] for form in forms])

    def exact(coefficients: Array, involved: Array) -> list[tuple[Array, Array]]:
        inside = involved.astype(float) @ sets.T
        masks = [np.ones(len(involved), bool), *(involved.sum(axis=1) == inside.T), *(inside.T > 0)]
        return [kept([coefficients[mask].T @ coefficients[mask]]) for mask in masks]

    def sampled(replicate: int) -> list[tuple[Array, Array]]:
        levels = sampler.levels(sampler.affordable(2 + len(sets)), replicate, 2)
        first, second = (sampler.inputs.from_unit(levels[:, k]) for k in (0, 1))
        here, there = sampler.at(first), sampler.at(second)
        centre = (here.mean(axis=0) + there.mean(axis=0)) / 2
        here, there, count = here - centre, there - centre, len(first)
        closed, total = [], []
        for k, members in enumerate(sets):
            progress.note(f"{k + 1} of {len(sets)}")
            change = sampler.at(np.where(members, second, first)) - centre - here if members.any() else 0 * here
            overlap = there.T @ change / count
            closed.append(kept([(overlap + overlap.T) / 2]))
            total.append(kept([change.T @ change / (2 * count)]))
        return [kept([(here.T @ here + there.T @ there) / (2 * count)]), *closed, *total]

    if sampler.expansion is not None:
        replicates = [exact(*sampler.expansion[1:])]
    else:
        with progress.showing("Sobol indices"), threadpool_limits(1):
            replicates = progress.side_by_side([partial(sampled, k) for k in range(REPLICATES)])
    aggregates, forms = (np.array([np.concatenate([p[k] for p in parts]) for parts in replicates]) for k in (0, 1))
    return Variances(statistics, shape, aggregates, forms)


def _check_separable(statistics: Statistics, sets: Array) -> None:
    inputs = statistics.sampler.inputs
    if inputs.correlation is None:
        return
    tied = inputs.correlation[np.ix_(inputs.varying, inputs.varying)] != 0
    for members in sets:
        if len(pairs := np.argwhere(tied & members[:, None] & ~members)):
            first, second = (inputs.names[inputs.varying[j]] for j in pairs[0])
            raise InputError(
                f"Classical Sobol indices need independent inputs, but {first} and {second} are correlated. "
                "Put correlated inputs in one group, as in sobol(groups={...})."
            )


@dataclass(frozen=True, repr=False)
class Index:
    """One kind of index for each name. It is NaN where the output does not vary."""

    variances: Variances
    weights: Array

    @cached_property
    def value(self) -> Array:
        return self.variances.shares(self.weights)

    @cached_property
    def error(self) -> Array:
        return self.variances.share_bars(self.weights)

    @cached_property
    def field(self) -> Array:
        return self.variances.fields(self.weights)

    @cached_property
    def field_error(self) -> Array:
        return self.variances.field_bars(self.weights)


def _part(index: str, name: str) -> property:
    return property(lambda self: getattr(getattr(self, index), name))


def _table(names: Sequence[str], columns: dict[str, Index]) -> str:
    last = list(columns.values())[-1].value
    if np.isnan(last).all():
        return "The Sobol indices are undefined: the output does not vary."
    order, width = np.argsort(-last, kind="stable"), max(map(len, names))
    lines = [" " * width + "".join(f"  {title:>15}" for title in columns)]
    for j in order[:20]:
        lines.append(
            f"{names[j]:{width}}" + "".join(f"  {c.value[j]:.4f} ± {c.error[j]:.4f}" for c in columns.values())
        )
    return "\n".join(lines + [f"and {len(order) - 20} smaller ones"] * (len(order) > 20))


@dataclass(frozen=True, repr=False)
class Sobol:
    """Shares of the variance: `first` is due to an input (or group) alone, `total` includes its interactions.

    Those are (d,), in the V-norm. `first_field` and `total_field` are pointwise, (d, *field shape), and are formed
    when first asked for. Each has a companion ending in `_error`, the half-width of a roughly 90% interval.
    """

    names: tuple[str, ...]
    _first: Index
    _total: Index

    first, first_error = _part("_first", "value"), _part("_first", "error")
    total, total_error = _part("_total", "value"), _part("_total", "error")
    first_field, first_field_error = _part("_first", "field"), _part("_first", "field_error")
    total_field, total_field_error = _part("_total", "field"), _part("_total", "field_error")

    @staticmethod
    def of(names: Sequence[str], parts: Variances) -> "Sobol":
        first, total = np.split(np.eye(1 + 2 * len(names))[1:], 2)
        return Sobol(tuple(names), Index(parts, first), Index(parts, total))

    def total_fields(self, chosen: Sequence[int]) -> Array:
        """`total_field[chosen]`, without forming the others."""
        return self._total.variances.fields(self._total.weights[list(chosen)])

    def __repr__(self) -> str:
        return _table(self.names, {"first": self._first, "total": self._total})


@dataclass(frozen=True, repr=False)
class Pairs:
    """Second-order indices: the share of the variance that two inputs cause together and neither causes alone.

    `second` is (pairs,) and `second_field` is (pairs, *field shape), each with its `_error`.
    """

    pairs: tuple[tuple[str, str], ...]
    _second: Index

    second, second_error = _part("_second", "value"), _part("_second", "error")
    second_field, second_field_error = _part("_second", "field"), _part("_second", "field_error")

    @staticmethod
    def sets(singles: Array) -> Array:
        return np.vstack([singles, *(a | b for a, b in combinations(singles, 2))])

    @staticmethod
    def of(names: Sequence[str], parts: Variances) -> "Pairs":
        closed, pairs = np.eye(parts.aggregates.shape[1])[1:], list(combinations(range(len(names)), 2))
        weights = np.array([closed[len(names) + k] - closed[i] - closed[j] for k, (i, j) in enumerate(pairs)])
        return Pairs(tuple(combinations(names, 2)), Index(parts, weights))

    def __repr__(self) -> str:
        return _table([" × ".join(pair) for pair in self.pairs], {"second": self._second})
