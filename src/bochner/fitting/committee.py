"""What the best members' disagreement shows about points that no run has tested.

Held-out runs seldom include the corners and tails that hold most of the squared error. The distance between two models
is known everywhere, and at held-out runs it is known beside the error. So it serves as the covariate of a ratio
estimator: the error over the distribution is to the held-out error as the one distance is to the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import Array, squares
from bochner.fitting.probes import Probes
from bochner.maps.base import EVALUATED, Map, in_blocks
from bochner.maps.elementary import Affine, chain
from bochner.methods.base import TUNED_MODES
from bochner.methods.interface import Member
from bochner.model.disagreement import MOST_GAIN, Disagreement
from bochner.model.held_out import HeldOut, common_rows

MOST_MEMBERS = 10
# A member this many times worse than the best says nothing about it, unless there is no other.
REACH = 8.0
# Multiplications that the members' predictions may take, about half a second; and the probes that are worth having.
BUDGET, FEWEST_PROBES, PROBES_PER_RUN = 2e10, 512, 50
# Where no run is, a model keeps only this power of its lead over a worse member.
KEPT_LEAD = 0.4
# A member is the blend itself if their squared distance is below this share of the squared error.
SAME = 1e-3
# Bands keep this many members beside the model, chosen among those that differ from it by this share.
RIVALS, DISTINCT = 2, 0.1


@dataclass(frozen=True)
class Distance:
    """Between a blend and one member, in squares."""

    member: Member
    modes: int  # how many leading coordinates it is in
    rows: Array  # of the runs that both were tested on
    held_out: Array  # at those
    mean: float  # over the distribution
    rare: float  # the part of `mean` from the worst points, of probability 1/m in all


@dataclass(frozen=True)
class Committee:
    members: list[Member]
    points: Array
    weights: Array  # of the points
    predicted: Array  # (members, points, leading coordinates)

    @staticmethod
    def of(members: list[Member], probes: Probes) -> Committee:
        cost = sum(member.fitted.map.cost for member in members)
        points, weights = probes.first(int(max(FEWEST_PROBES, min(BUDGET / cost, PROBES_PER_RUN * len(probes.runs)))))

        def predict(fitted: Map) -> Array:
            return in_blocks(lambda x: fitted(x)[:, :TUNED_MODES], points, EVALUATED)

        predicted = progress.side_by_side([partial(predict, member.fitted.map) for member in members])
        return Committee(members, points, weights, np.stack(predicted))

    def dissent(self) -> Array:
        """The Gram matrix of the members' deviations from their pointwise geometric median, by Weiszfeld's steps."""
        sizes = np.array([member.typical_error for member in self.members])
        votes = (sizes.min() / sizes[:, None]) ** 3
        pulls = np.broadcast_to(votes, self.predicted.shape[:2])
        for _ in range(4):
            deviations = self.predicted - np.einsum("kn,knr->nr", pulls / pulls.sum(axis=0), self.predicted)
            pulls = votes / np.maximum(np.linalg.norm(deviations, axis=2), sizes.min() / 2)
        flat = (deviations * np.sqrt(self.weights)[:, None]).reshape(len(deviations), -1)
        return flat @ flat.T

    def distances(self, blend: Array, rank: int, runs: int) -> tuple[Distance, ...]:
        """Of each member from the blend with these weights, in the first `rank` coordinates."""
        modes, found = min(rank, TUNED_MODES), []
        chosen = [
            (weight, member.fitted.held_out) for weight, member in zip(blend, self.members, strict=True) if weight
        ]
        blended = np.tensordot(blend, self.predicted[:, :, :modes], 1)
        for member, predicted in zip(self.members, self.predicted, strict=True):
            own = member.fitted.held_out
            if len(rows := common_rows([own, *(held_out for _, held_out in chosen)])):
                apart = own.at(rows) - sum(weight * held_out.at(rows) for weight, held_out in chosen)
                far = squares(predicted[:, :modes] - blended)
                order = np.argsort(-far)
                mass, total = (np.r_[0, np.cumsum(part[order])] for part in (self.weights, self.weights * far))
                rare = float(np.interp(1 / runs, mass, total))
                found.append(Distance(member, modes, rows, squares(apart[:, :modes]), float(total[-1]), rare))
        return tuple(found)


def leading(members: Sequence[Member]) -> list[Member]:
    ranked = sorted(members, key=lambda member: member.typical_error)[:MOST_MEMBERS]
    return ranked[:2] + [member for member in ranked[2:] if member.typical_error <= REACH * ranked[0].typical_error]


def disagreement(distances: Sequence[Distance], held_out: HeldOut, runs: int) -> Disagreement | None:
    """The members' estimates, averaged in logarithm. `held_out` is the blend's. None if no member differs from it."""
    ratios, rare, votes, used = [], [], [], list[Distance]()
    for distance in distances:
        shared = np.isin(distance.rows, held_out.rows)
        apart, missed = distance.held_out[shared], squares(held_out.at(distance.rows[shared]))
        if not missed.any() or apart.sum() <= SAME * missed.sum():
            continue
        # From sums of norms, so that one run does not set it.
        full_gain = (np.sqrt(missed).sum() / np.sqrt(apart).sum()) ** 2
        gain = min(full_gain, MOST_GAIN)
        even = max(missed.mean() - gain * apart.mean(), 0) * (1 - gain / full_gain)
        in_tails = max(gain, gain**KEPT_LEAD) * distance.rare
        square = gain * (distance.mean - distance.rare) + in_tails + even + 1e-300
        # Agreement is no proof, so it never lowers what the held-out runs have shown.
        ratios.append(max(square / held_out.error**2, 1.0))
        rare.append(in_tails / square)
        votes.append(1 / distance.member.typical_error)
        used.append(distance)
    if not used:
        return None
    inflation = float(np.exp(np.average(np.log(ratios), weights=votes) / 2))
    rivals, unit, at_runs = _rivals(used, held_out, runs)
    return Disagreement(inflation, float(np.average(rare, weights=votes)), rivals, unit, at_runs)


def _rivals(distances: list[Distance], held_out: HeldOut, runs: int) -> tuple[tuple[Map, ...], float, Array]:
    """The last three fields of a `Disagreement`."""
    missed = np.sqrt(squares(held_out.residuals)).mean()
    ranked = sorted(distances, key=lambda own: np.sqrt(own.held_out).mean() ** 2 < DISTINCT * missed**2)[:RIVALS]
    squared = np.zeros(runs)
    for own in ranked:
        filled = np.full(runs, np.median(own.held_out))
        filled[own.rows] = own.held_out
        squared += filled / len(ranked)
    keep = Affine(np.eye(ranked[0].member.fitted.held_out.residuals.shape[1], ranked[0].modes))
    unit = float(max(np.sqrt(squared[held_out.rows]).mean(), missed / np.sqrt(MOST_GAIN)))
    return tuple(chain(own.member.fitted.map, keep) for own in ranked), unit, np.sqrt(squared) / unit
