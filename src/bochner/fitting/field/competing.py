"""The field network beside the other members, for runs on one mesh. It is kept only where it wins."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, rms, squares
from bochner.fitting.field.assembly import LABEL, assembled
from bochner.fitting.field.distilling import distil
from bochner.fitting.field.setting import Setting
from bochner.fitting.selection import Selection
from bochner.maps.field import FieldNetwork
from bochner.methods.field.ensemble import MEASURED, Ensemble, in_bulk
from bochner.methods.field.pairs import MOST_PAIRS, Pairs, place_scaling
from bochner.model.geometry import Field, Geometry
from bochner.model.held_out import HeldOut
from bochner.model.summary import Candidate
from bochner.spaces.outputs.gram import inner_products
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.reduction import ColumnBlocks

# The trial, and then the validated networks, must come within these factors of the other members to go on.
TRIAL_REACH, VALIDATED_REACH = 4.0, 1.8
# The network, which is slow to evaluate, is kept if it lowers the error by the first factor. The other members stay
# beside it if they lower it by the second.
WORTH, WORTH_BESIDE = 1.1, 1.05
# A value that is the same in every run stays so, unless the network varies there by this many times its error.
MOVING = 3.0
# Each value counts for at least this share of the mean weight, so that none is left untrained.
LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Contest:
    setting: Setting
    others: Selection  # with no terms if the network is the only method
    places: Places
    values: ColumnBlocks  # NaN where one is missing
    complete: ColumnBlocks  # with those filled in, and zero where `fitted` is false
    fitted: Array  # (K,) false for values on a much smaller scale, which have their own model
    gram: Any

    def winner(self) -> Selection:
        ensemble, alone = self._ensemble, not self.others.terms
        for stage, reach in [(ensemble.trial, TRIAL_REACH), (ensemble.validate, VALIDATED_REACH)][alone:]:
            stage()
            own, theirs = self._residuals()
            sizes = [self._norms(residuals.residuals) for residuals in (own, theirs)]
            # Sums of norms, since a single run can dominate a mean square.
            if not alone and (ratio := sizes[0].sum() / sizes[1].sum()) > reach:
                return self._beaten(ratio * self.others.held_out.error, ", stopped early")

        field = self._field(ensemble.finish())
        estimate = ensemble.estimate(self.setting.at_new_points(self._pairs.thinned(MEASURED)))
        # From the weighted root mean square to the quantity's norm.
        known = np.mean(~np.isnan(self._held_values) * self._weights * self.fitted)
        in_norm = rms(sizes[0][:, None]) / (np.sqrt(np.mean(own.residuals**2 * self._weights) / known) or 1.0)
        errors, correlation = np.array([in_norm * estimate.error, self.others.held_out.error]), 0.0
        if not alone:
            both = self._norms(own.residuals + theirs.residuals)
            correlation = (both @ both - sum(s @ s for s in sizes)) / (2 * np.prod([np.linalg.norm(s) for s in sizes]))
        weight, error = (1.0, errors[0]) if alone else _blend(errors, max(correlation, 0))
        if not alone and WORTH * error > errors[1]:
            return self._beaten(errors[0])

        network = distil(field.at, self._weights, self.setting, estimate.error)
        basis = self.others.reduced.basis
        deviations = np.sqrt(np.einsum("r,rk,rk->k", network.variances, network.vectors, network.vectors))
        still = ~self.fitted | (~basis.vectors.any(axis=0) & (deviations < MOVING * estimate.error))
        network.vectors[:, still], network.offset[still], own.residuals[:, still] = 0, basis.offset[still], 0
        shares = np.array([weight, 1 - weight]) * errors / [rms(s[:, None]) or 1.0 for s in sizes]
        missed = HeldOut(own.rows, shares[0] * own.residuals + shares[1] * theirs.residuals)
        error = float(np.hypot(error, weight * in_norm * network.loss))
        found = assembled(self.others, network, weight, self.complete, missed, error, self.gram)
        candidates = [replace(c, weight=c.weight * (1 - weight)) for c in self.others.candidates]
        candidates.append(Candidate("field", LABEL, errors[0] / self.others.reduced.size, weight))
        geometry = Geometry(field if weight == 1 else None)
        return replace(found, candidates=tuple(candidates), interval=estimate.interval, geometry=geometry)

    def _beaten(self, error: float, remark: str = "") -> Selection:
        candidate = Candidate("field", LABEL + remark, error / self.others.reduced.size, 0.0)
        return replace(self.others, candidates=(*self.others.candidates, candidate))

    @cached_property
    def _weights(self) -> Array:
        weights = np.ones(len(self.fitted)) if self.gram is None else np.asarray(self.gram.diagonal())
        weights = np.maximum(weights, LEAST_WEIGHT * weights.mean())
        return weights / weights.mean()

    @cached_property
    def _pairs(self) -> Pairs:
        runs, nodes, values = sampled_values(self.values, self.setting.runs.seed)
        coordinates, components = self.places.at(nodes)
        return self.setting.pairs(runs, self._scaling(coordinates), components, values, self._weights[nodes])

    @cached_property
    def _scaling(self) -> Any:
        size = len(self.fitted)
        return place_scaling(self.places.at(np.random.default_rng(0).permutation(size)[:MEASURED])[0])

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self._pairs, self.setting.runs, self.setting.runs.effort.field_steps)

    def _field(self, network: FieldNetwork) -> Field:
        return Field(network, self.setting.scaling, self._scaling, self.places)

    @cached_property
    def _held_rows(self) -> Array:
        return np.intersect1d(np.concatenate(self._ensemble.folds), self.others.held_out.rows)

    @cached_property
    def _held_values(self) -> Array:
        return np.hstack([self.values[:, part][self._held_rows] for part in blocks(*self.values.shape[::-1])])

    def _residuals(self) -> tuple[HeldOut, HeldOut]:
        """Whole fields, of the networks that have not seen a run, and of the other members. They are 0 in gaps."""
        rows, own = self._held_rows, -self._held_values
        for fold, network in zip(self._ensemble.folds, self._ensemble.validators, strict=True):
            if (chosen := np.isin(rows, fold)).any():
                own[chosen] += in_bulk(
                    self._field(network).at(np.arange(own.shape[1])), self.setting.runs.points[rows[chosen]]
                )
        theirs = self.others.held_out.at(rows) @ self.others.reduced.basis.vectors
        counted = ~np.isnan(own) & self.fitted
        return HeldOut(rows, np.where(counted, own, 0)), HeldOut(rows, theirs * counted)

    def _norms(self, fields: Array) -> Array:
        """In the units of the other members' coordinates."""
        norms = squares(fields) if self.gram is None else inner_products(fields, self.gram).diagonal()
        return np.sqrt(np.maximum(norms, 0)) / self.others.reduced.scale


def sampled_values(values: ColumnBlocks, seed: int) -> tuple[Array, Array, Array]:
    """The runs, the flat positions and the values of all entries, or of MOST_PAIRS of them."""
    (count, size), rng, parts = values.shape, np.random.default_rng(seed), []
    share = MOST_PAIRS / (count * size)
    for block in blocks(size, count):
        part = values[:, block]
        chosen = np.arange(part.size) if share >= 1 else np.sort(rng.integers(part.size, size=int(share * part.size)))
        runs, nodes = np.divmod(chosen, part.shape[1])
        parts.append((runs, nodes + block.start, part[runs, nodes]))
    runs, nodes, entries = map(np.concatenate, zip(*parts, strict=True))
    return runs, nodes, entries


def _blend(errors: Array, correlation: float) -> tuple[float, float]:
    """The weight of the first of two models that minimises the error, and that error."""
    covariance = np.outer(errors, errors) * [[1, correlation], [correlation, 1]]
    apart = covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]
    weight = float(np.clip((covariance[1, 1] - covariance[0, 1]) / (apart + 1e-300), 0, 1))
    error = float(np.sqrt(np.array([weight, 1 - weight]) @ covariance @ [weight, 1 - weight]))
    return (weight, error) if WORTH_BESIDE * error < errors[0] else (1.0, float(errors[0]))
