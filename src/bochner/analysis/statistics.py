"""Moments, quantiles and probabilities of the field, each with an error bar.

A bar is the half-width of a roughly 90% interval. It adds the sampling error to the effect of the surrogate's own
error δ, known at each node from held-out runs, and to how far rival models move the statistic. Given success, the bars
of moments add the doubt about where runs fail, and those of quantiles and probabilities reach the values over all the
inputs, whatever the failed runs would give.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.analysis.failures import Failures
from bochner.analysis.rare import NOTHING, Resolved, is_rare, rare_exceedance, rare_quantile
from bochner.analysis.rivals import rival_samplers
from bochner.analysis.sampling import REPLICATES, STUDENT, Sampler
from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError
from bochner.maps.bulk import in_bulk
from bochner.model.geometry import Domain
from bochner.model.model import FittedQuantity
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.outputs.reduction import Basis

# Quantiles and probabilities form this many values at most, a block at a time, unless that leaves too few draws.
MOST_VALUES, FEWEST_DRAWS = 4e8, 2**10
# A place that a smaller share of the shapes contain has no statistics.
RAREST = 0.02
# Rival models are compared on one in this many of the draws.
THINNING = 8


def quadratic_fields(forms: Array, basis: Basis) -> Array:
    """vᵀMv at each node, with v the basis vectors' values there, for the matrices M (…, s, s) of leading modes."""
    size = forms.shape[-1]
    flat, vectors = forms.reshape(int(np.prod(forms.shape[:-2])), size, size), basis.vectors[:size]
    result = np.empty((len(flat), vectors.shape[1]))
    for nodes in blocks(vectors.shape[1], size, 200_000):
        for k, form in enumerate(flat):
            result[k, nodes] = np.einsum("rk,rk->k", form @ vectors[:, nodes], vectors[:, nodes])
    return result.reshape(*forms.shape[:-2], -1)


def sampling_bar(replicates: Array) -> Array:
    if len(replicates) == 1:
        return np.zeros_like(replicates[0])
    return STUDENT * replicates.std(axis=0, ddof=1) / np.sqrt(len(replicates))


def variance_bar(variance: Array, missed: Any, runs: Any) -> Array:
    """How far a part of the variance can move when the model errs by `missed` (δ) in root mean square.

    The error can hold up to δ² of that part itself. Its overlap with the model is that of a regression residual
    over the runs, about 2√variance · δ/√m, and the factor allows for errors that are largest where the field is.
    """
    return 1.5 * missed**2 + 6 * np.sqrt(np.maximum(variance, 0) / runs) * missed


@dataclass(frozen=True)
class Statistics:
    """Of the model's quantity `index`. All results are flat over its nodes."""

    sampler: Sampler
    index: int
    failures: Failures | None = None  # if the statistics are given success

    @property
    def part(self) -> FittedQuantity:
        return self.sampler.model.parts[self.index]

    @property
    def basis(self) -> Basis:
        return self.part.basis

    @property
    def modes(self) -> slice:
        return self.sampler.model.modes[self.index]

    @property
    def runs(self) -> int:
        return self.sampler.model.sample.count

    @property
    def draws(self) -> Array:
        return self.sampler.draws[..., self.modes]

    @property
    def node_error(self) -> Array:
        return self.part.validation.node_error

    @cached_property
    def _law_error(self) -> float:
        """The 90% half-width, in deviations, of a mean over a distribution that was estimated from the runs."""
        estimated = any(isinstance(variable, Curve) for variable in self.sampler.model.inputs.marginals)
        return float(special.ndtri(0.95) / np.sqrt(self.runs)) if estimated else 0.0

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """For each replicate, the coordinates' mean and covariance."""
        if (expansion := self.sampler.expansion) is not None:
            coefficients = expansion.coefficients[:, self.modes]
            return expansion.mean[None, self.modes], (coefficients.T @ coefficients)[None]
        draws = self.draws
        centred = draws - draws.mean(axis=(0, 1))
        return draws.mean(axis=1), centred.swapaxes(1, 2) @ centred / draws.shape[1]

    @property
    def domain(self) -> Domain | None:
        """Where there is one, each statistic is over the shapes that contain the place."""
        return self.part.geometry.domain

    @property
    def _runs_there(self) -> Any:
        return self.runs if self.domain is None else np.maximum(self.runs * self.domain.presence, 1)

    @cached_property
    def _pointwise_moments(self) -> Array:
        """(2, REPLICATES, K): each replicate's mean and variance."""

        def moments(values: Array, _: slice) -> Array:
            mean = np.nanmean(values, axis=2)
            variance = np.nanmean((values - mean.mean(axis=1)[:, None, None]) ** 2, axis=2)
            return np.hstack([mean, variance]).T

        return self._over_nodes(2 * REPLICATES, moments).reshape(2, REPLICATES, -1)

    @cached_property
    def _depths(self) -> Array:
        assert self.domain is not None
        return self.sampler.at_draws(self.domain.map)

    @cached_property
    def _failure_bars(self) -> Array:
        """(2, K): what the doubt about where runs fail adds to the bars of the mean and the variance."""
        assert self.failures is not None
        points, domain = self.failures.points, self.domain
        coordinates = self.sampler.model.coordinates(points)[:, self.modes]
        depths = None if domain is None else in_bulk(domain.map, points)
        mean, variance = self.mean(), self.variance()
        bars = np.empty((2, len(mean)))
        for nodes in blocks(len(mean), len(points), 1_000_000):
            centred = coordinates @ self.basis.vectors[:, nodes] + (self.basis.offset - mean)[nodes]
            influences = np.stack([centred, centred**2 - variance[nodes]])
            if domain is not None and depths is not None:
                influences[:, _absent(domain, depths, nodes)] = 0
            presence = 1.0 if domain is None else domain.presence[nodes]
            bars[:, nodes] = [self.failures.moment_bar(influence, presence) for influence in influences]
        return bars

    @property
    def _count(self) -> int:
        """Of the draws in each replicate that quantiles and probabilities use."""
        affordable = 2 ** int(np.log2(max(MOST_VALUES / REPLICATES / self.sampler.model.outputs.size, 1)))
        return min(self.draws.shape[1], max(FEWEST_DRAWS, affordable))

    @cached_property
    def _rivals(self) -> list[Statistics]:
        return [
            Statistics(own, self.index) for own in rival_samplers(self.sampler, self.index, self._count // THINNING)
        ]

    def _rival_bar(self, statistic: Callable[[Statistics], Array]) -> Any:
        if not self._rivals:
            return 0.0
        own, *others = map(statistic, self._rivals)
        return np.nan_to_num(np.abs(np.subtract(others, own)).max(axis=0))

    def _failed_share(self, nodes: slice) -> Array:
        """At its upper limit, for each node. Among the shapes that contain a place, all the failed ones may."""
        assert self.failures is not None
        limit = self.failures.limit
        presence = np.ones(nodes.stop - nodes.start) if self.domain is None else self.domain.presence[nodes]
        return np.asarray(limit / np.maximum(presence, limit))

    def mean(self) -> Array:
        if self.domain is not None:
            return self._pointwise_moments[0].mean(axis=0)
        return self.part.clipped(self.basis.fields(self._moments[0].mean(axis=0)))

    def mean_bar(self) -> Array:
        replicates = self._moments[0] @ self.basis.vectors if self.domain is None else self._pointwise_moments[0]
        bar = sampling_bar(replicates) + 3 * self.node_error / np.sqrt(self._runs_there)
        bar = np.hypot(bar, self._rival_bar(Statistics.mean))
        if self.failures is not None:
            bar += self._failure_bars[0]
        return bar + self._law_error * np.sqrt(self.variance()) if self._law_error else bar

    def variance(self) -> Array:
        if self.domain is not None:
            return self._pointwise_moments[1].mean(axis=0)
        return np.maximum(quadratic_fields(self._moments[1].mean(axis=0), self.basis), 0)

    def variance_bar(self) -> Array:
        replicates = (
            quadratic_fields(self._moments[1], self.basis) if self.domain is None else self._pointwise_moments[1]
        )
        variance = replicates.mean(axis=0)
        estimation = self._law_error * np.sqrt(2) * variance
        if self.failures is not None:
            estimation += self._failure_bars[1]
        bar = sampling_bar(replicates) + variance_bar(variance, self.node_error, self._runs_there)
        return np.hypot(bar, self._rival_bar(Statistics.variance)) + estimation

    def quantile(self, levels: Array) -> Array:
        found = self.sampled_quantile(levels)
        for row, rare in zip(found, map(self._rare_quantile, levels.ravel().tolist()), strict=True):
            row[rare.nodes] = rare.values
        return found

    def quantile_bar(self, levels: Array) -> Array:
        found = self._sampled_quantile_bar(levels)
        for row, rare in zip(found, map(self._rare_quantile, levels.ravel().tolist()), strict=True):
            row[rare.nodes] = rare.bars
        return found

    def exceedance(self, threshold: Array) -> Array:
        found = self.sampled_exceedance(threshold)
        rare = self._rare_exceedance(threshold, found)
        found[rare.nodes] = rare.values
        return found

    def exceedance_bar(self, threshold: Array) -> Array:
        found, rare = self._sampled_exceedance_bar(threshold), self._rare_exceedance(threshold)
        found[rare.nodes] = rare.bars
        return found

    @property
    def _has_tails(self) -> bool:
        """Where runs fail, shapes differ or the inputs' distribution is estimated, the tails are not known."""
        return self.failures is None and self.domain is None and not self._law_error and self.part.rank > 0

    def _rare_quantile(self, level: float) -> Resolved:
        if not (self._has_tails and is_rare(level, REPLICATES * self._count, len(self.basis.offset))):
            return NOTHING
        if level not in self._resolved:
            self._resolved[level] = rare_quantile(self.sampler, self.index, np.flatnonzero(self.variance() > 0), level)
        return self._resolved[level]

    def _rare_exceedance(self, threshold: Array, sampled: Array | None = None) -> Resolved:
        if not self._has_tails:
            return NOTHING
        if (key := threshold.tobytes()) not in self._resolved:
            sampled, std = self.sampled_exceedance(threshold) if sampled is None else sampled, np.sqrt(self.variance())
            nodes = np.flatnonzero(
                is_rare(sampled, REPLICATES * self._count, len(std)) & (std > 0) & np.isfinite(threshold)
            )
            distances, sides = (
                np.abs(threshold - self.mean()) / np.where(std > 0, std, 1),
                np.where(sampled < 0.5, 1, -1),
            )
            self._resolved[key] = rare_exceedance(self.sampler, self.index, nodes, threshold, sides, distances)
        return self._resolved[key]

    @cached_property
    def _resolved(self) -> dict[float | bytes, Resolved]:
        """By level or threshold."""
        return {}

    def sampled_quantile(self, levels: Array) -> Array:
        return self._over_nodes(levels.size, lambda values, _: _quantiles(values.reshape(len(values), -1), levels).T)

    def _sampled_quantile_bar(self, levels: Array) -> Array:
        def spread(values: Array, nodes: slice) -> Array:
            bar = sampling_bar(_quantiles(values, levels).transpose(1, 2, 0))
            if self._law_error:
                shift, pooled = self._law_error * np.sqrt(levels * (1 - levels)), values.reshape(len(values), -1)
                bar += (_quantiles(pooled, levels + shift) - _quantiles(pooled, levels - shift)).T / 2
            if self.failures is not None:
                bar += _worst_shift(values.reshape(len(values), -1), levels.ravel(), self._failed_share(nodes)).T
            return bar

        # A quantile moves by the mean error of the runs near it, and few runs lie in a tail.
        near = self._runs_there * np.minimum(levels, 1 - levels).reshape(-1, 1)
        bar = self._over_nodes(levels.size, spread) + self.node_error * (0.5 + 3 / np.sqrt(1 + near))
        return np.hypot(bar, self._rival_bar(lambda own: own.sampled_quantile(levels)))

    def sampled_exceedance(self, threshold: Array) -> Array:
        return self._over_nodes(
            1, lambda values, nodes: _above(values, threshold[nodes], bool(self.domain)).mean(axis=0)
        )[0]

    def _sampled_exceedance_bar(self, threshold: Array) -> Array:
        missed = self.node_error
        apart = self._rival_bar(lambda own: own.sampled_exceedance(threshold)) + np.zeros(len(missed))

        def spread(values: Array, nodes: slice) -> Array:
            low, here, high = (
                _above(values, threshold[nodes] + k * missed[nodes], bool(self.domain)) for k in (-1, 0, 1)
            )
            moved = np.maximum((low - here).mean(axis=0), (here - high).mean(axis=0))
            estimation = self._law_error * np.sqrt(here.mean(axis=0) * (1 - here.mean(axis=0)))
            bar = sampling_bar(here) + np.hypot(moved, apart[nodes]) + estimation + (missed[nodes] > 0) / values[0].size
            if self.failures is None:
                return bar
            # Over all the inputs the probability is (1 − share)·P + share·Q, for an unknown Q in [0, 1].
            farthest = np.maximum(here.mean(axis=0), 1 - here.mean(axis=0))
            return np.minimum(bar + self._failed_share(nodes) * farthest, farthest)

        return self._over_nodes(1, spread)[0]

    def _over_nodes(self, rows: int, statistic: Callable[[Array, slice], Array]) -> Array:
        """`statistic` of the draws (nodes, REPLICATES, n) in each block of nodes. Absent values are NaN."""
        outputs, count = len(self.basis.offset), self._count
        draws = self.draws[:, :count]
        draws = draws.reshape(REPLICATES * draws.shape[1], self.part.rank)
        result = np.empty((rows, outputs))
        for nodes in blocks(outputs, len(draws), 1_000_000):
            values = self.basis.vectors[:, nodes].T @ draws.T
            values += self.basis.offset[nodes, None]
            values = self.part.clipped(values.T, nodes).T
            values, rare = values.reshape(len(values), REPLICATES, -1), np.zeros(len(values), bool)
            if self.domain is not None:
                absent = np.moveaxis(_absent(self.domain, self._depths[:, :count], nodes), 2, 0)
                rare = np.any(absent.all(axis=2), axis=1) | (self.domain.presence[nodes] < RAREST)
                values[absent & ~rare[:, None, None]] = np.nan
            result[:, nodes] = np.where(rare, np.nan, statistic(values, nodes))
        return result


def _absent(domain: Domain, depths: Array, nodes: slice) -> Array:
    """(…, nodes) from coordinates (…, r) of the depth."""
    columns = domain.columns[nodes]
    return np.asarray(depths @ domain.basis.vectors[:, columns] < -domain.basis.offset[columns])


def _worst_shift(values: Array, levels: Array, share: Array) -> Array:
    """(nodes, q): how far the quantiles of `values` (nodes, n) can move when a `share` (nodes,) of any values joins.

    The level q then lies between their levels (q − share)/(1 − share) and q/(1 − share), or may be beyond them all.
    """
    share = share[:, None]
    is_bounded, rest = np.minimum(levels, 1 - levels) > share, np.where(share < 1, 1 - share, 1)
    values.sort(axis=-1)
    low, here, high = (_of_sorted(values, own) for own in ((levels - share) / rest, levels, levels / rest))
    return np.where(is_bounded, np.maximum(here - low, high - here), np.inf)


def _quantiles(values: Array, levels: Array) -> Array:
    """Along the last axis. A full sort beats selection in NumPy."""
    values.sort(axis=-1)
    return _of_sorted(values, levels.ravel())


def _of_sorted(values: Array, levels: Array) -> Array:
    """The quantiles at `levels` (…, q), with each draw at the middle of its share."""
    counts = _present(values, np.isnan(values[..., -1]).any())[..., None]
    place = np.clip(levels * counts - 0.5, 0, counts - 1)
    below, above = (np.take_along_axis(values, index.astype(int), -1) for index in (np.floor(place), np.ceil(place)))
    return below + (above - below) * (place % 1)


def _above(values: Array, threshold: Array, partial: bool) -> Array:
    return np.count_nonzero(values > threshold[:, None, None], axis=2).T / _present(values, partial).T


def _present(values: Array, partial: Any) -> Array:
    """How many are not NaN along the last axis. Unless they are `partial`, none is."""
    return values.shape[-1] - (np.isnan(values).sum(axis=-1) if partial else np.zeros(values.shape[:-1], int))


def checked_levels(levels: Any) -> Array:
    array = real_array(levels, "levels").astype(float)
    if not ((array > 0) & (array < 1)).all():
        raise InputError(f"Quantile levels must lie between 0 and 1, such as 0.95, not {levels}.")
    return array


def aggregate(forms: Array, basis: Basis) -> Array:
    """The expected squared V-norm of coordinates whose second moments are `forms` (…, r, r)."""
    if basis.metric is None:
        return np.einsum("...rr->...", forms)
    return np.einsum("...rs,rs->...", forms, basis.metric @ basis.metric.T)
