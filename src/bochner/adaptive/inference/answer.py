"""What the runs for one data set end with: a posterior on a model of them, and how far to trust it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special, stats

from bochner.adaptive.inference.basins import Basin, chains, emulated, owners
from bochner.adaptive.inference.emulator import Emulator
from bochner.adaptive.inference.refining import WATCHED, Refined
from bochner.adaptive.inference.trials import Trials
from bochner.arrays import Array, squares
from bochner.inverse.reliability import Effect
from bochner.inverse.samplers.tempering import from_base
from bochner.inverse.solution import Solution
from bochner.maps.elementary import Affine

# Independent draws that the final posterior should be worth.
WANTED, PARTICLES = 6_000, 2_048
# The local models judge their own error, so less of it is accepted than of one that true runs measure.
ACCEPTABLE = 0.12
CUT = "The result is conditional on success."
NOT_CUT = "They mark no region near the posterior, so it is not cut off."
CLUSTERED = "Runs fail within the posterior, in a region whose shape was not found. Mend the simulator there."


@dataclass(frozen=True)
class Answer:
    solution: Solution
    effect: Effect
    error: float  # how far the model's error may move a mean, in posterior deviations
    is_checked: bool
    acceptable: float  # at the budget, it is still reliable if `error` is within this
    of_failures: str  # what became of failed runs, if there are any
    doubt: str = ""  # any other reason why it is not reliable
    remarks: tuple[str, ...] = ()


def features_of(trials: Trials, most: int | None = None) -> tuple[Callable[[Array], Array], Affine | None]:
    """From the quantities of interest to features, and the way back unless the two are the same."""
    if trials.wanted.shape[1] <= WATCHED:
        return np.asarray, None
    sound = trials.wanted[trials.succeeded][-1_000:]
    _, sizes, axes = np.linalg.svd(sound - (centre := np.median(sound, axis=0)), full_matrices=False)
    axes = axes[: max(1, np.count_nonzero(sizes > 1e-12 * sizes[0]))][:most]
    return Affine(axes.T, -centre @ axes.T), Affine(axes, centre)


def on_basins(trials: Trials, refined: Refined, seed: int) -> Answer:
    (features, expand), review = features_of(trials), refined.review
    values = np.hstack([trials.readings, features(trials.wanted)])
    basins = [replace(own, model=Emulator(own.model.region, values, own.model.settings)) for own in refined.basins]
    target = emulated(replace(trials.target, forward=replace(trials.target.forward, expand=expand)), basins)
    walks = partial(chains, target, trials, basins, PARTICLES, np.random.default_rng(seed))
    sample = from_base(walks(), WANTED)
    solution = Solution(target, sample, seed, lambda: replace(walks(), base=None))
    std = np.sqrt(sample.variance(target.forward.vectors))
    shares = review.shares if expand is None else review.shares.max()
    own = _own_error(basins, solution.examined[0][:, : trials.dimension], trials.readings.shape[1], expand)
    effect = Effect(shares * std, target.forward.padded(own), std, review.evidence_error)
    is_cut = any(basin.frontier is not None for basin in basins)
    answer = Answer(solution, effect, review.error, refined.is_checked, ACCEPTABLE, CUT if is_cut else NOT_CUT)
    return replace(answer, doubt=CLUSTERED) if not is_cut and _failures_cluster(trials, basins) else answer


def _failures_cluster(trials: Trials, basins: list[Basin]) -> bool:
    """Whether runs within the posterior fail more often than the others, by Fisher's test."""
    distances = np.min([squares(basin.shape.whitened(trials.scores)) for basin in basins], axis=0)
    inside, failed = distances < special.chdtri(trials.dimension, 0.01), ~trials.succeeded
    return bool(stats.hypergeom.sf(np.sum(inside & failed) - 1, len(trials), failed.sum(), inside.sum()) < 0.005)


def _own_error(basins: list[Basin], scores: Array, sensors: int, expand: Affine | None) -> Array | float:
    """Of the models' quantities of interest, in root mean square over some draws."""
    if basins[0].model.errors.shape[1] == sensors:
        return 0.0
    total, nearest = np.zeros(()), owners(basins, scores)
    for k, basin in enumerate(basins):
        errors = basin.model.errors[:, sensors:]
        variance = basin.model.variance(basin.model.placed(scores[nearest == k])).sum() / len(scores)
        total = total + variance * squares((errors if expand is None else errors @ expand.matrix).T)
    return np.sqrt(total)
