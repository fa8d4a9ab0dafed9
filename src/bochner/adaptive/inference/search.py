"""Finding the posterior's modes in few runs: local searches, from starts that no known mode accounts for."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from bochner import progress
from bochner.adaptive.inference.emulator import Emulator, Region, Settings, Warps
from bochner.adaptive.inference.outlook import Outlook
from bochner.adaptive.inference.trials import Trials
from bochner.arrays import Array, squares

# A fit whose χ², or whose residuals' pattern, has less chance than this may be a wrong mode.
SUSPECT = 1e-3
# The residuals of an unfinished search overstate an unknown noise, so the search takes it to be this much smaller.
OVERSTATED = 3.0
# A run lies on a mode's slopes if that mode's linear model places it to within this share of its distance.
CONTRACTION = 0.3
# Points to spend on other modes after the last good one was found. A poor fit cannot be told where the noise is
# unknown, so then more are spent.
ALLOWANCE, ALLOWANCE_WITHOUT_SCALE = 22, 45
# Data that nothing explains are given up after so many searches that gain nothing, or that lead to the best fit again.
MOST_FRUITLESS, MOST_REPEATS = 8, 3
# A mode whose cost exceeds the best one's by more than this, and the number of inputs, has no weight.
NEGLIGIBLE = 10.0


@dataclass(eq=False)
class Search:
    trials: Trials
    warps: Warps
    rng: np.random.Generator
    run: int  # the best so far
    rows: Array  # the runs that it may use
    avoided: Array  # the scores of the modes that earlier searches found
    trail: list[int] = field(default_factory=list)
    stalled: int = 0  # points since it last gained much
    has_arrived: bool = False  # whether the best run lies within the posterior's own spread of a mode
    overshot: bool = False  # whether the last step to the expected best point gained nothing

    def __post_init__(self) -> None:
        self.trail.append(self.run)
        # The posterior is thought to be Gaussian about `centre`, with the covariance factorᵀ factor.
        self.centre, self.factor = self.trials.scores[self.run], np.eye(self.trials.dimension)
        self.slopes = np.zeros((self.trials.dimension, self.trials.readings.shape[1]))
        self.settings = Settings.first(self.warps)

    @property
    def cost(self) -> float:
        return float(self.trials.costs[self.run])

    @property
    def explains(self) -> bool:
        trials = self.trials
        return trials.target.explains(trials.readings[[self.run]], trials.unknowns(self.run)[None], SUSPECT)

    @property
    def is_doubtful(self) -> bool:
        """Noise of unknown size explains any residuals, so then their pattern must tell of a wrong mode."""
        trials, target = self.trials, self.trials.target
        if not self.explains or not target.forward.unknown_names:
            return not self.explains
        return target.leaves_pattern(trials.readings[self.run], trials.unknowns(self.run), SUSPECT)

    @property
    def whiten(self) -> Array:
        """Of the noise that the search goes by."""
        whiten = self.trials.gaussian(self.run)[1]
        return OVERSTATED * whiten if self.trials.target.forward.unknown_names else whiten

    def draws(self, count: int) -> Array:
        return np.clip(self.centre + self.rng.standard_normal((count, len(self.centre))) @ self.factor, -7, 7)

    def claims(self, rows: Array) -> Array:
        """Whether these runs lead to this mode, by Deuflhard's test: a Newton step with the mode's own slopes would
        bring them much closer to it."""
        trials, whiten = self.trials, self.whiten
        slopes, apart = self.slopes @ whiten, trials.scores[rows] - trials.scores[self.run]
        gain = np.linalg.solve(slopes @ slopes.T + np.eye(len(slopes)), slopes).T
        missed = ((trials.readings[rows] - trials.readings[self.run]) @ whiten - apart @ slopes) @ gain
        inside = squares(apart @ slopes) + squares(apart) < special.chdtri(len(slopes), SUSPECT)
        return (squares(missed) < CONTRACTION**2 * squares(apart)) | inside | np.isin(rows, self.trail)

    def look(self) -> tuple[Outlook, float]:
        """Fit a model about the best run, and bring the guess up to date. Returns the gain that it expects."""
        trials, d, whiten = self.trials, self.trials.dimension, self.whiten
        region = Region.of(self.warps, self.draws(50 + 10 * d), trials.scores[[self.run]], trials.scores, self.rows)
        model = Emulator.best(region, trials.readings, whiten, self.settings, len(trials))
        outlook = Outlook(trials, self.run, whiten, model, self.avoided, self.rng)
        self.centre, expected, variance = outlook.best()
        (reading, self.slopes), self.settings = outlook.slopes(self.centre), model.settings
        for _ in range(2):  # the guess is as wide as the model's error across it makes it
            self.factor = outlook.gaussian(self.centre, reading, self.slopes, variance)[1]
            variance = float(np.median(model.variance(model.placed(self.draws(40)))))
        self.factor = outlook.gaussian(self.centre, reading, self.slopes, variance)[1]
        gain = float(np.nan_to_num(outlook.costs(trials.scores[[self.run]])[0][0], posinf=expected)) - min(
            expected, 1e300
        )
        is_close = gain < 1 + d / 2 and variance * outlook.sizes.sum() < len(outlook.sizes) + 10
        # Any two of the three will do. The runs for the posterior finish what is left.
        self.has_arrived = sum([is_close, not self.is_doubtful, self.stalled > d / 2 + 1]) >= 2
        return outlook, gain

    def step(self) -> None:
        """To the expected best point. Where that has just failed, or promises little, the step improves the model."""
        trials, (outlook, gain) = self.trials, self.look()
        if self.has_arrived:
            return
        count, is_bold = max(trials.batch, trials.dimension // 4), gain > 0.5 and not self.overshot
        costs, variances = outlook.costs(draws := self.draws(40 * count))
        good = np.argsort(costs)[: 20 * count]
        points = np.vstack([self.centre, draws[good[np.argsort(-variances[good])]]])
        new = trials.run(points[:count] if is_bold else points[1 : 1 + count])
        self.rows = np.r_[self.rows, new[trials.succeeded[new]]]
        self.trail += new.tolist()
        best, before = int(new[np.argmin(trials.costs[new])]), self.cost
        misfit = squares((outlook.data - trials.readings[[self.run]]) @ trials.gaussian(self.run)[1])[0] / 2
        self.overshot = is_bold and trials.costs[best] >= before
        self.run = best if trials.costs[best] < before else self.run
        self.stalled = 0 if before - self.cost > 0.1 * misfit + 0.1 else self.stalled + len(new)


@dataclass
class Exploration:
    trials: Trials
    warps: Warps
    rng: np.random.Generator
    found: list[Search] = field(default_factory=list)
    settled_at: int | None = None  # the number of points when the last good mode was found
    fruitless: int = 0
    repeats: int = 0

    @property
    def best(self) -> Search:
        return min(self.found, key=lambda search: search.cost)

    @property
    def modes(self) -> list[Search]:
        """Those that may have weight."""
        return [search for search in self.found if search.cost < self.best.cost + NEGLIGIBLE + self.trials.dimension]

    def resume(self, runs: list[int]) -> None:
        """With the modes that an earlier exploration found at these runs."""
        for run in runs:
            self.found.append(search := self._search(run, np.flatnonzero(self.trials.succeeded), []))
            for _ in range(3):
                search.look()

    def run(self) -> None:
        """Until other modes are unlikely, or the budget ends it."""
        while self.fruitless < MOST_FRUITLESS and self._allowance_spent() < 1:
            if self.settled_at is None and self.repeats >= MOST_REPEATS:
                return
            if (start := self._start()) is None:
                self.fruitless += self.settled_at is None
                continue
            least = self.best.cost if self.found else np.inf
            is_new = self._follow(start) and (search := self.found[-1]).has_arrived and search in self.modes
            if self.best.cost < least - 2:
                self.fruitless = self.repeats = 0
            elif self.settled_at is None:
                self.fruitless += 1
            if self.best.is_doubtful:
                self.settled_at = None
            elif is_new or self.settled_at is None or self.best.cost < least - 2:
                self.settled_at = len(self.trials)

    def _allowance_spent(self) -> float:
        target = self.trials.target
        knows_scale = target.noise.can_draw and not target.forward.unknown_names
        allowance = ALLOWANCE if knows_scale else ALLOWANCE_WITHOUT_SCALE
        return 0.0 if self.settled_at is None else (len(self.trials) - self.settled_at) / allowance

    def _start(self) -> int | None:
        """The best run that no search accounts for. Once a good mode is known, the best for its distance from them.

        New draws of the prior add to the choice when there is none, or a good fit is slow to come."""
        trials = self.trials
        free = np.flatnonzero(np.isfinite(trials.costs))
        for search in self.found:
            free = free[~(search.claims(free) if search.has_arrived else np.isin(free, search.trail))]
        if not len(free) or (self.settled_at is None and self.fruitless % 2):
            count = max(min(trials.dimension + 2, ALLOWANCE // 2), trials.batch)
            new = trials.run(self.rng.standard_normal((count, trials.dimension)))
            if not len(free):
                return None
            free = np.r_[free, new[np.isfinite(trials.costs[new])]]
        if self.settled_at is None:
            return int(free[np.argmin(trials.costs[free])])
        tried = KDTree(trials.scores[[row for search in self.found for row in search.trail]])
        distances = tried.query(trials.scores[free])[0]
        return int(free[np.argmin((trials.costs[free] - self.best.cost) / (distances**2 + 1e-9))])

    def _follow(self, start: int) -> bool:
        """Search from a run. Returns whether that ended elsewhere than at a known mode."""
        trials, arrived = self.trials, [search for search in self.found if search.has_arrived]
        rows, is_settled = np.flatnonzero(trials.succeeded), self.settled_at is not None
        if is_settled:  # the runs that crowd round a good mode would draw every search to it
            rows = np.union1d(np.setdiff1d(rows, [row for search in arrived for row in search.trail[1:]]), [start])
        self.found.append(search := self._search(start, rows, [other.run for other in arrived]))
        patience = trials.dimension + 1 if is_settled else 1.5 * trials.dimension + 4
        while not search.has_arrived and search.stalled < max(patience, 3 * trials.batch):
            progress.note(f"{len(trials)} points, looking for {'other modes' if is_settled else 'the best fit'}")
            search.step()
            if owner := next((other for other in arrived if other.claims(np.array([search.run]))[0]), None):
                owner.run = search.run if search.cost < owner.cost else owner.run
                owner.trail += self.found.pop().trail
                self.repeats += owner is self.best
                return False
            # A search that still gains much may overdraw the allowance.
            if self._allowance_spent() >= (1 if search.stalled > trials.batch else 3):
                break
        return True

    def _search(self, run: int, rows: Array, avoided: list[int]) -> Search:
        return Search(self.trials, self.warps, self.rng, run, rows, self.trials.scores[avoided])
