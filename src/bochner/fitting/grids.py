"""Designs with gaps, such as grids.

Leaving out one run of a grid tests nothing between its levels: the other runs on that level give it away. A model can
pass that test to round-off and oscillate in between. So members are also compared with a spline, which does not.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bochner.arrays import Array, rms, squares
from bochner.fitting.checks import FEWEST_RUNS
from bochner.maps.base import Map
from bochner.methods.base import EFFORTS, Runs
from bochner.methods.interface import Member
from bochner.spaces.inputs.continuous import uniform
from bochner.spaces.inputs.discrete import Levels
from bochner.spaces.inputs.joint import Inputs

SPLINE_ROWS, PROBES, MOST_TESTED = 1_500, 500, 6
# A spline's error between the levels is at most about this share of its error on a level that it has not seen.
HALVED = 0.5
# A refit without a level overrules the models' disagreement only if its error is below this share of that.
CONVINCING = 0.05
# The error inside the gaps is known to about this factor.
INTERVAL_FACTOR = 2.5


@dataclass(frozen=True)
class GridCheck:
    runs: Runs  # without repeats
    gridded: tuple[int, ...]  # the most influential inputs with a few levels, and at least three
    probes: Array  # random reference points
    spline: Array  # its predictions there
    spline_error: float  # infinite where no level can be left out

    @staticmethod
    def of(inputs: Inputs, runs: Runs) -> GridCheck:
        # An undeclared input is probed between its values too, since a user may predict there.
        filled = replace(
            inputs, marginals=[uniform(v.low, v.high) if isinstance(v, Levels) else v for v in inputs.marginals]
        )
        probes = inputs.to_reference(filled.from_reference(filled.sample_reference(PROBES, runs.seed)))
        runs = runs.select(np.unique(runs.position, return_index=True)[1][:SPLINE_ROWS])
        effects = squares((runs.points - runs.points.mean(axis=0)).T @ runs.targets)
        gridded = [j for j in np.argsort(-effects) if 2 < runs.grid_levels[j] < np.inf][:MOST_TESTED]
        if not gridded or runs.additive:
            return GridCheck(runs, (), probes, np.zeros((PROBES, runs.targets.shape[1])), np.inf)
        square = 0.0
        for j in gridded:
            inner = np.unique(runs.points[:, j])[1:-1]
            outs = [runs.points[:, j] == level for level in inner[:: -(-len(inner) // 3)]]
            square += np.mean([rms(_spline(runs.select(~o), runs.points[o]) - runs.targets[o]) ** 2 for o in outs])
        return GridCheck(runs, tuple(gridded), probes, _spline(runs, probes), HALVED * float(np.sqrt(square)))

    def near_spline(self, members: list[Member]) -> list[Member]:
        """Those that lie no further from the spline than the truth may, or at least those nearest to it."""
        apart = np.array([rms(member.fitted.map(self.probes) - self.spline) for member in members])
        return [e for e, far in zip(members, apart, strict=True) if far <= max(self.spline_error, 1.2 * apart.min())]

    def error(self, whole: Map, members: list[Member], refit: Callable[[Runs], list[Member]]) -> float:
        """How far the blend `whole` lies from the spline, and from other models that fit the runs about as well.

        That overstates the error of a model that has found the exact law, which shows when `refit` lacks a level.
        """
        predicted, close = whole(self.probes), max(3 * min(member.error for member in members), 0.02)
        others = [member.fitted.map(self.probes) for member in members if member.error <= close]
        apart = [far for other in others if (far := rms(other[:, : predicted.shape[1]] - predicted)) > 1e-13]
        disagreement = float(np.median(apart)) if apart else 0.0
        if not self.gridded:
            return disagreement
        disagreement, square = max(disagreement, rms(self.spline[:, : predicted.shape[1]] - predicted)), 0.0
        rank, distances = predicted.shape[1], []
        for j in self.gridded:
            out = self.runs.points[:, j] == np.unique(self.runs.points[:, j])[int(self.runs.grid_levels[j]) // 2]
            rest, tested = replace(self.runs.select(~out), effort=EFFORTS["quick"]), self.runs.select(out)
            found = refit(rest) if len(rest) >= FEWEST_RUNS and np.ptp(rest.points, axis=0).all() else []
            missed = [rms(member.fitted.map(tested.points) - tested.targets) for member in found]
            square += min(missed, default=np.inf) ** 2
            if np.sqrt(square) > CONVINCING * disagreement:
                return disagreement
            # The model that passed may be of another kind than the blend, which is then only as good as it is near.
            distances.append(rms(found[int(np.argmin(missed))].fitted.map(self.probes)[:, :rank] - predicted))
        return max(float(np.sqrt(square)), min(distances))


def _spline(runs: Runs, points: Array) -> Array:
    """The cubic polyharmonic spline through the runs, with a linear trend."""
    from scipy.spatial.distance import cdist

    centres, points = ((x - runs.points.mean(axis=0)) / (runs.points.std(axis=0) + 1e-9) for x in (runs.points, points))

    def features(x: Array) -> Array:
        return np.hstack([cdist(x, centres) ** 3, np.ones((len(x), 1)), x])

    rows, extra = features(centres), centres.shape[1] + 1
    # The small block lets the trend be undetermined, as when a level has been left out of two.
    system = np.vstack([rows, np.hstack([rows[:, -extra:].T, -1e-9 * np.eye(extra)])])
    return features(points) @ np.linalg.solve(system, np.pad(runs.targets, ((0, extra), (0, 0))))
