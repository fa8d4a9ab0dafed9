"""What a method is given and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bochner.arrays import Array, squares
from bochner.methods.maps import Map
from bochner.spaces import designs
from bochner.spaces.marginal import Marginal

T = TypeVar("T")

FOLDS = 5
# Past this many runs, leave-one-out formulas cost more than the runs that a plain test set takes.
MANY_RUNS = 2_500
MOST_TESTED = 2_000
# Constants are tuned against this many leading coordinates. The rest are too small to move them.
TUNED_MODES = 128


@dataclass(frozen=True)
class Effort:
    """Amounts of work. None is a time, so a seed fixes the result."""

    tuning_rows: int  # a kernel's constants are tuned on at most this many rows
    tuning_steps: int
    audited_rows: int  # folds are tuned anew, for an honest error, until this many rows have been tuned on
    terms: int  # the growing polynomial's largest size
    networks: int
    network_steps: int
    breadth: int  # 0: the likeliest variant of each method; 1: all that are still in reach of the best; 2: all


EFFORTS = {
    "quick": Effort(240, 20, 400, 400, 1, 1000, 0),
    "normal": Effort(700, 60, 700, 1400, 4, 3000, 1),
    "thorough": Effort(1500, 120, 3000, 2000, 10, 5000, 2),
}


@dataclass(frozen=True)
class Runs:
    points: Array  # (m, d) reference coordinates
    targets: Array  # (m, r) V-orthonormal coordinates, of root mean square norm 1
    position: Array  # (m,) a shuffled place in [0, 1) that decides a row's fold; repeated rows share theirs
    laws: tuple[Marginal, ...]
    effort: Effort
    seed: int
    relevance: Array  # (d,) how much each input is known to matter so far, of norm 1

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: Array) -> "Runs":
        return replace(self, points=self.points[rows], targets=self.targets[rows], position=self.position[rows])

    def fold(self, k: int) -> Array:
        return np.floor(self.position * FOLDS) == k

    def for_tuning(self, most: int, without: Array | None = None) -> "Runs":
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
        """(d,) as in `designs.levels`. No model may vary faster than the levels can show."""
        return designs.levels(self.points)

    @cached_property
    def additive(self) -> bool:
        """Whether the runs vary one input at a time. Any interaction in a model would then be invented."""
        return designs.is_one_at_a_time(self.points)

    @cached_property
    def repeated(self) -> list[Array]:
        """The groups of more than one row that must be left out together."""
        places, counts = np.unique(self.position, return_counts=True)
        return [np.flatnonzero(self.position == place) for place in places[counts > 1]]

    def by_mode(self, rows: Array, back: bool = False) -> Array:
        """(m, r) coordinates, each row turned to the principal axes of the runs outside its fold, or `back`.

        The small modes of all the runs are shaped by each single run, so in them every held-out prediction looks
        worse than zero. Any choice that is made mode by mode must be judged in these axes.
        """
        if len(self) > MANY_RUNS:
            return rows
        turned = np.empty_like(rows)
        for k, axes in enumerate(self._fold_axes):
            turned[self.fold(k)] = rows[self.fold(k)] @ (axes.T if back else axes)
        return turned

    @cached_property
    def _fold_axes(self) -> list[Array]:
        outside = (self.targets[~self.fold(k)] for k in range(FOLDS))
        return [np.linalg.eigh(targets.T @ targets)[1][:, ::-1].copy() for targets in outside]


@dataclass(frozen=True)
class Fitted:
    map: Map
    held_out: Array  # (m, r): each row as predicted without it, or NaN where that was not done
    label: str
    cost: float  # multiplications for one prediction, roughly
    relevance: Array | None = None  # the anisotropy that the method found
    constants: dict[str, Array] = field(default_factory=dict)  # what else it learned, for other methods to start from

    def error(self, runs: Runs) -> float:
        return float(np.sqrt(np.nanmean(squares(self.held_out - runs.targets))))


def shuffled(labels: Array, seed: int) -> Array:
    """`Runs.position` for rows with these group labels."""
    count = labels.max() + 1
    return ((np.random.default_rng(seed).permutation(count) + 0.5) / count)[labels]


def left_out(precision: Array, weights: Array, runs: Runs) -> Array:
    """The leave-one-out residuals of a linear smoother: (K⁻¹)_gg⁻¹ (K⁻¹C)_g for each group g of repeated rows."""
    residuals = weights / precision.diagonal()[:, None]
    for rows in runs.repeated:
        residuals[rows] = np.linalg.lstsq(precision[np.ix_(rows, rows)], weights[rows])[0]
    return residuals


def tested_only(fitted: Map, runs: Runs) -> Array:
    """`Fitted.held_out` for a map that has not seen the rows `runs.tested`."""
    held_out = np.full(runs.targets.shape, np.nan)
    held_out[runs.tested] = fitted(runs.points[runs.tested])
    return held_out


def audited(runs: Runs, most: int, tune: Callable[[Runs, list[T]], T], solve: Callable[[T], Fitted]) -> Fitted:
    """Tune constants on at most `most` rows and solve, with held-out predictions that owe nothing to the tuning.

    Leave-one-out formulas are too hopeful when the constants have seen the row that is left out. So constants are
    first tuned without a fold, and that fold's rows are left out one at a time under them. Where not every fold is
    affordable, the other rows' residuals grow by the ratio that the audited ones showed. `tune` is given the
    constants found so far, to start from.
    """
    distinct = len(np.unique(runs.position))
    if distinct >= 2 * most or len(runs) > MANY_RUNS:
        return solve(tune(runs.for_tuning(most, runs.tested), []))
    count = int(np.clip(runs.effort.audited_rows // (0.8 * min(distinct, most)), 1, FOLDS))
    folds = [fold for k in range(count) if (fold := runs.fold(k)).any()]
    trials = [tune(runs.for_tuning(most, fold), []) for fold in folds]
    fitted = solve(tune(runs.for_tuning(most), trials))
    hopeful = fitted.held_out - runs.targets
    honest = np.full_like(hopeful, np.nan)
    for fold, trial in zip(folds, trials, strict=True):
        honest[fold] = (solve(trial).held_out - runs.targets)[fold]
    seen = np.any(folds, axis=0)
    # Sums of norms, not of squares, so that one row does not set the ratio.
    hoped, got = (np.sqrt(squares(residuals[seen])).sum() for residuals in (hopeful, honest))
    honest[~seen] = hopeful[~seen] * max(1.0, got / max(hoped, 1e-300))
    return replace(fitted, held_out=runs.targets + honest)
