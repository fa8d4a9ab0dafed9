"""The field network beside the other members, for runs on one mesh. It is kept only where it wins."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bochner.arrays import Array, blocks
from bochner.fitting.committee import disagreement
from bochner.fitting.field.assembly import LABEL, assembled, final_residuals
from bochner.fitting.field.distilling import distil
from bochner.fitting.field.setting import Setting
from bochner.fitting.selection import Selection
from bochner.maps.bulk import in_bulk
from bochner.maps.elementary import Affine
from bochner.maps.field import FieldNetwork
from bochner.methods.field.ensemble import MEASURED, Ensemble
from bochner.methods.field.pairs import MOST_PAIRS, Pairs, place_scaling, weights_in
from bochner.model.geometry import Field, Geometry
from bochner.model.held_out import HeldOut
from bochner.model.summary import Candidate
from bochner.model.validation import UNSEEN
from bochner.spaces.outputs.gram import inner_products
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.reduction import ColumnBlocks

# The trial, and then the validated networks, must come within these factors of the other members to go on.
REACH = (3.5, 1.2)
# An undertrained trial says little: its error falls by 15 to 60 times in full training.
UNDERTRAINED_REACH = (25.0, 4.0)
# The network, which is slow to evaluate, is kept if it lowers the error by the first factor. The other members stay
# beside it if they lower it by the second.
WORTH, WORTH_BESIDE = 1.1, 1.05
# A value that is the same in every run stays so, unless the network varies there by this many times its error.
MOVING = 3.0
# A part of an error that is below this share of it cannot be told from the noise.
LEAST_SIGNAL = 0.15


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
        for stage, train in list(enumerate([ensemble.trial, ensemble.validate]))[alone:]:
            train()
            tested = self._tested()
            if not alone and tested.ratio > (UNDERTRAINED_REACH if ensemble.undertrained else REACH)[stage]:
                return self._stopped(tested)

        field = self._field(ensemble.finish())
        estimate = ensemble.estimate(self.setting.at_new_points(self._pairs.thinned(MEASURED)))
        # From a weighted root mean square over the places to the quantity's norm.
        products = tested.products.mean(axis=0)
        sizes, known = np.sqrt(products.diagonal()) + 1e-300, ~np.isnan(self._held_values) & self.fitted
        in_norm = sizes[0] / (np.sqrt(np.sum(tested.own**2 * self._weights) / np.sum(known * self._weights)) or 1.0)
        apart = disagreement(self.others.distances, self.others.held_out, len(self.setting.runs))
        theirs = self.others.held_out.error * (1.0 if apart is None else apart.inflation)
        errors, noise = np.array([in_norm * estimate.error, theirs]), in_norm * estimate.noise
        weight, error = (1.0, errors[0]) if alone else _blend(errors, products / np.outer(sizes, sizes), noise)
        if not weight:
            return self._beaten(errors[0])

        basis = self.others.reduced.basis
        activity = [np.sqrt(np.mean(own**2, axis=0)) for own in (tested.own, tested.theirs) if own.any()]
        network = distil(field.at, self._weights, self.setting, _above(estimate.error, estimate.noise), activity)
        deviations = np.sqrt(np.einsum("r,rk,rk->k", network.variances, network.vectors, network.vectors))
        still = ~self.fitted | (~basis.vectors.any(axis=0) & (deviations < MOVING * estimate.error))
        network.vectors[:, still], network.offset[still] = 0, basis.offset[still]
        trained = (
            in_bulk(field.at(np.arange(len(still))), self.setting.runs.points[self._held_rows]) - self._held_values
        )
        shares = errors / sizes
        own = final_residuals(np.where(known, trained, 0), tested.own, shares[0] ** 2 * np.mean(tested.own**2))
        missed = HeldOut(self._held_rows, weight * own * ~still + (1 - weight) * shares[1] * tested.theirs)
        error = float(np.hypot(error, weight * in_norm * network.loss))
        found = assembled(self.others, network, weight, self.complete, missed, error, self.gram)
        candidates = [replace(c, weight=c.weight * (1 - weight)) for c in self.others.candidates]
        candidates.append(Candidate("field", LABEL, errors[0] / self.others.reduced.size, weight))
        geometry = Geometry(field if weight == 1 else None)
        # The networks are alike, so their own disagreement shows less of what rare points hold than the others' does.
        reach = np.hypot(
            np.log(estimate.interval[1]), 0.0 if apart is None else special.ndtri(0.95) * UNSEEN * apart.rare**2
        )
        interval = float(np.exp(-reach)), float(np.exp(reach))
        return replace(found, candidates=tuple(candidates), interval=interval, geometry=geometry)

    def _stopped(self, tested: _Tested) -> Selection:
        own, theirs = np.sqrt(tested.products.sum(axis=0).diagonal())
        return self._beaten(own / theirs * self.others.held_out.error, ", stopped early")

    def _beaten(self, error: float, remark: str = "") -> Selection:
        candidate = Candidate("field", LABEL + remark, error / self.others.reduced.size, 0.0)
        return replace(self.others, candidates=(*self.others.candidates, candidate))

    @cached_property
    def _weights(self) -> Array:
        return weights_in(self.gram, len(self.fitted))

    @cached_property
    def _pairs(self) -> Pairs:
        runs, nodes, values = sampled_values(self.values, self.setting.runs.seed)
        coordinates, components = self.places.at(nodes)
        return self.setting.pairs(runs, self._scaling(coordinates), components, values, self._weights[nodes])

    @cached_property
    def _scaling(self) -> Affine:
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

    def _tested(self) -> _Tested:
        rows, own = self._held_rows, -self._held_values
        for fold, network in zip(self._ensemble.folds, self._ensemble.validators, strict=True):
            if (chosen := np.isin(rows, fold)).any():
                everywhere = self._field(network).at(np.arange(own.shape[1]))
                own[chosen] += in_bulk(everywhere, self.setting.runs.points[rows[chosen]])
        counted = ~np.isnan(own) & self.fitted
        own, theirs = (
            np.where(counted, own, 0),
            self.others.held_out.at(rows) @ self.others.reduced.basis.vectors * counted,
        )
        products = np.array([inner_products(np.array(pair), self.gram) for pair in zip(own, theirs, strict=True)])
        return _Tested(own, theirs, products / self.others.reduced.scale**2)


class _Tested(NamedTuple):
    """Whole fields of residuals on held-out runs, of the networks and of the other members. They are 0 in gaps."""

    own: Array
    theirs: Array
    products: Array  # (n, 2, 2) of the two, in the units of the other members' coordinates

    @property
    def ratio(self) -> float:
        """Of the networks' error to the others', without what they share, such as noise.

        It is the lower of that of the root mean squares, which a single run can dominate, and that of the means.
        """
        sizes = np.sqrt(self.products[:, [0, 1], [0, 1]])
        shared: Array = np.maximum(self.products[:, 0, 1:], 0)
        own, theirs = _above(sizes, shared**0.5).T + 1e-300
        return float(min(own.sum() / theirs.sum(), np.linalg.norm(own) / np.linalg.norm(theirs)))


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


def _above(error: Any, noise: Any) -> Any:
    """The part of an error that is not noise."""
    return np.sqrt(np.maximum(error**2 - noise**2, (LEAST_SIGNAL * error) ** 2))


def _blend(errors: Array, correlations: Array, noise: float) -> tuple[float, float]:
    """The network's weight beside the other members, and the error of that blend."""
    covariance = np.outer(errors, errors) * np.maximum(correlations, 0)
    covariance[[0, 1], [1, 0]] = min(max(covariance[0, 1], noise**2), errors.prod())
    apart = covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]
    weight = float(np.clip((covariance[1, 1] - covariance[0, 1]) / (apart + 1e-300), 0, 1))
    error = float(np.sqrt(np.array([weight, 1 - weight]) @ covariance @ [weight, 1 - weight]))
    if WORTH_BESIDE * _above(error, noise) > _above(errors[0], noise):
        weight, error = 1.0, float(errors[0])
    return (weight, error) if WORTH * _above(error, noise) < _above(errors[1], noise) else (0.0, float(errors[1]))
