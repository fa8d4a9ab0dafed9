"""What a method is given and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import Map
from bochner.maps.warp import Warp
from bochner.model.held_out import HeldOut
from bochner.spaces import designs
from bochner.spaces.inputs.discrete import Discrete, Levels
from bochner.spaces.inputs.variables import Scalar

FOLDS = 5
# Past this many runs, leave-one-out formulas cost more than the runs that a plain test set takes.
MANY_RUNS = 2_500
MOST_TESTED = 2_000
# Hyperparameters are tuned against this many leading coordinates. The rest are too small to move them.
TUNED_MODES = 128
# A discrete input leaves gaps if more than this share of its probability lies between the values that were run.
UNSEEN_SHARE = 1 / 3
# An input whose range's middle is within this many half-widths of zero is taken to start at zero.
NEAR_ZERO = 1.02
# The spacing of the runs at an end of a range is that of this many.
OUTER_RUNS = 4
# Random runs leave a gap to the end of at most this many spacings six times in seven, and nearly always.
LIKELY_GAP, WIDEST_GAP = 2, 10


@dataclass(frozen=True)
class Effort:
    """Amounts of work. None is a time, so a seed fixes the result."""

    tuning_rows: int  # a kernel's hyperparameters are tuned on at most this many rows
    tuning_steps: int
    audited_rows: int  # folds are tuned anew, for nested validation, until this many rows have been tuned on
    terms: int  # the growing polynomial's largest size
    networks: int
    network_steps: int
    field_steps: int  # of each network of position and inputs
    breadth: int  # 0: the likeliest variant of each method; 1: all that are still in reach of the best; 2: all


EFFORTS = {
    "quick": Effort(
        tuning_rows=240,
        tuning_steps=20,
        audited_rows=400,
        terms=400,
        networks=1,
        network_steps=1000,
        field_steps=3000,
        breadth=0,
    ),
    "normal": Effort(
        tuning_rows=700,
        tuning_steps=60,
        audited_rows=700,
        terms=1400,
        networks=4,
        network_steps=3000,
        field_steps=18_000,
        breadth=1,
    ),
    "thorough": Effort(
        tuning_rows=1500,
        tuning_steps=120,
        audited_rows=3000,
        terms=2000,
        networks=10,
        network_steps=5000,
        field_steps=60_000,
        breadth=2,
    ),
}


@dataclass(frozen=True)
class Runs:
    points: Array  # (m, d) reference coordinates
    targets: Array  # (m, r) V-orthonormal coordinates, of root mean square norm 1
    position: Array  # (m,) a shuffled place in [0, 1) that decides a row's fold; repeated rows share theirs
    laws: tuple[Scalar, ...]
    effort: Effort
    seed: int
    relevance: Array  # (d,) how much each input is known to matter so far, of norm 1

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: Array) -> Runs:
        return replace(self, points=self.points[rows], targets=self.targets[rows], position=self.position[rows])

    def fold(self, k: int) -> Array:
        return np.floor(self.position * FOLDS) == k

    def for_tuning(self, most: int, without: Array | None = None) -> Runs:
        """At most `most` rows with no repeats, from the far end of the shuffle, and their leading coordinates."""
        rows = np.unique(self.position, return_index=True)[1][::-1]
        rows = (rows if without is None else rows[~without[rows]])[:most]
        return replace(self.select(rows), targets=self.targets[rows, :TUNED_MODES])

    @cached_property
    def tested(self) -> Array:
        """Where there are many runs, the rows that methods set aside in place of leaving out each in turn."""
        return self.position < min(0.1, MOST_TESTED / len(self))

    @cached_property
    def levels(self) -> Array:
        """(d,) how many values each input takes, where those are few. A polynomial's degree stays below that."""
        return np.minimum(designs.levels(self.points), [law.count for law in self.laws])

    @cached_property
    def grid_levels(self) -> Array:
        """(d,) as in `grid_levels`. No model may vary faster than these levels can show."""
        return grid_levels(self.points, self.laws)

    @cached_property
    def linear_warp(self) -> Warp:
        """Its range exceeds that of the runs by the gaps that they leave, so no pole lies among new points."""
        is_open = np.array([law.link != "linear" or not law.bounded for law in self.laws])
        ordered, outer = np.sort(self.points, axis=0), min(OUTER_RUNS, len(self) - 1)
        ends, spacing = ordered[[0, -1]], np.abs(ordered[[outer, -1 - outer]] - ordered[[0, -1]]) / outer
        # A range that was taken from the runs ends at one of them, and the true one lies beyond.
        gaps = 1 + np.array([[1], [-1]]) * ends
        margins = np.where(gaps > 1e-9, np.minimum(gaps, WIDEST_GAP * spacing), LIKELY_GAP * spacing) * ~is_open
        return Warp.linear(ends + np.array([[-1], [1]]) * margins, is_open)

    @cached_property
    def logarithmic_warp(self) -> Warp:
        """It takes the logarithm of each bounded input that keeps its sign, which makes a power law linear."""
        linear = self.linear_warp
        zero = np.array([-law.centre / law.scale for law in self.laws])
        distance = (linear.centre - zero) / linear.radius
        signed = ~linear.open & (np.abs(distance) > NEAR_ZERO)
        return linear.bent(np.arctanh(np.divide(1, distance, out=np.zeros(len(zero)), where=signed)))

    @cached_property
    def additive(self) -> bool:
        """Whether the runs vary one input at a time. Any interaction in a model would then be invented."""
        return designs.is_one_at_a_time(self.points)

    @cached_property
    def repeated(self) -> list[Array]:
        """The groups of more than one row that must be left out together."""
        places, counts = np.unique(self.position, return_counts=True)
        return [np.flatnonzero(self.position == place) for place in places[counts > 1]]

    def in_fold_axes(self, coordinates: Array, rows: Array | slice = slice(None), back: bool = False) -> Array:
        """The coordinates of these rows, each rotated to the principal axes of the runs outside its fold, or `back`.

        The small modes of all the runs are shaped by each single run, so in them every held-out prediction looks
        worse than zero. Any choice that is made mode by mode must be judged in these axes.
        """
        if len(self) > MANY_RUNS:
            return coordinates
        rotated = np.empty_like(coordinates)
        for k, axes in enumerate(self._fold_axes):
            fold = self.fold(k)[rows]
            rotated[fold] = coordinates[fold] @ (axes.T if back else axes)
        return rotated

    @cached_property
    def _fold_axes(self) -> list[Array]:
        outside = (self.targets[~self.fold(k)] for k in range(FOLDS))
        return [np.linalg.eigh(targets.T @ targets)[1][:, ::-1].copy() for targets in outside]


@dataclass(frozen=True)
class Fitted:
    map: Map
    held_out: HeldOut
    label: str
    relevance: Array | None = None  # the anisotropy that the method found
    hyperparameters: dict[str, Array] = field(default_factory=dict)  # for other variants to start from


def even_relevance(dimension: int) -> Array:
    return np.full(dimension, dimension**-0.5)


def grid_levels(points: Array, laws: Sequence[Scalar]) -> Array:
    """(d,) the number of values of each input that has only a few in the runs, but can take others between them.

    It is infinite for the rest.
    """
    levels = designs.levels(points)
    for j, (law, column) in enumerate(zip(laws, points.T, strict=True)):
        if isinstance(law, Discrete) and not isinstance(law, Levels):
            between = (law.nodes > column.min()) & (law.nodes < column.max())
            between[law.nearest(law.centre + law.scale * column)] = False
            if law.p[between].sum() <= UNSEEN_SHARE:
                levels[j] = np.inf
    return levels


def shuffled(labels: Array, seed: int) -> Array:
    """`Runs.position` for rows with these group labels."""
    count = labels.max() + 1
    return ((np.random.default_rng(seed).permutation(count) + 0.5) / count)[labels]


def leave_one_out(precision: Array, weights: Array, runs: Runs) -> Array:
    """The leave-one-out residuals of a linear smoother: (K⁻¹)_gg⁻¹ (K⁻¹C)_g for each group g of repeated rows."""
    residuals = weights / precision.diagonal()[:, None]
    for rows in runs.repeated:
        residuals[rows] = np.linalg.lstsq(precision[np.ix_(rows, rows)], weights[rows])[0]
    return residuals


def on_test_set(fitted: Map, runs: Runs) -> HeldOut:
    """For a map that has not seen the rows `runs.tested`."""
    rows = np.flatnonzero(runs.tested)
    return HeldOut(rows, fitted(runs.points[rows]) - runs.targets[rows])


def nested_validation[T](
    runs: Runs, most: int, tune: Callable[[Runs, list[T]], T], solve: Callable[[T], Fitted]
) -> Fitted:
    """Tune hyperparameters on at most `most` rows and solve, with held-out predictions that owe nothing to the tuning.

    Leave-one-out formulas are optimistic when the hyperparameters have seen the row that is left out. So
    hyperparameters are first tuned without a fold, and that fold's rows are left out one at a time under them. Where
    not every fold is affordable, the other rows' residuals grow by the ratio that the nested ones showed. `tune` is
    given the hyperparameters found so far, to start from.
    """
    distinct = len(np.unique(runs.position))
    if distinct >= 2 * most or len(runs) > MANY_RUNS:
        return solve(tune(runs.for_tuning(most, runs.tested), []))
    count = int(np.clip(runs.effort.audited_rows // (0.8 * min(distinct, most)), 1, FOLDS))
    folds = [fold for k in range(count) if (fold := runs.fold(k)).any()]
    trials = [tune(runs.for_tuning(most, fold), []) for fold in folds]
    fitted = solve(tune(runs.for_tuning(most), trials))
    optimistic = fitted.held_out.residuals
    nested = np.empty_like(optimistic)
    for fold, trial in zip(folds, trials, strict=True):
        nested[fold] = solve(trial).held_out.residuals[fold]
    seen = np.any(folds, axis=0)
    # Sums of norms, not of squares, so that one row does not set the ratio.
    before, after = (np.sqrt(squares(residuals[seen])).sum() for residuals in (optimistic, nested))
    nested[~seen] = optimistic[~seen] * max(1.0, after / max(before, 1e-300))
    return replace(fitted, held_out=HeldOut.of_all(nested))
