"""Which members are fitted, in what order, and which are given up early.

1. A linear fit shows which inputs matter.
2. One kernel scouts the input warps, a better anisotropy, and whether the field's logarithm is easier.
3. Each method fits its likeliest variant from what the scout learned.
4. Methods that are still in reach of the best fit their other variants.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import Array, squares
from bochner.methods.base import MANY_RUNS, Fitted, Runs
from bochner.methods.kernel.covariances import Features, Product, Radial
from bochner.methods.kernel.regression import fit_kernel
from bochner.methods.network.tuned import Member, ensemble, train_member
from bochner.methods.polynomial.growing import fit_linear, fit_polynomial
from bochner.methods.rational.affine import fit_affine_system
from bochner.methods.rational.regression import fit_rational
from bochner.methods.rational.symmetric import fit_symmetric_system
from bochner.methods.warp import Warp
from bochner.spaces.reduction import Basis
from bochner.surrogate.views import View, logarithm, principal_axes

# An error this small, relative to the variation, is round-off, and ends the search.
EXACT = 1e-12
# A method whose first variant errs this many times more than the best gets no more work. Kernels get more room,
# because their other variants can gain the most.
REACH = {"rational": 1.8, "network": 1.6, "kernel": 4.0}
# The scout's verdict on the logarithm holds for every method when it is this clear.
CLEAR = 1.5
# Networks need about this many runs to compete, and take seconds to compile.
FEWEST_FOR_NETWORK = 100
# The symmetric system is tested on small folds, which need this many runs.
FEWEST_FOR_SYMMETRY = 150
# A network gets the scout's warps only if they are this strong: mild ones hide sums of inputs from it.
STRONG_WARP = 0.6
# Rotations have d² constants and product kernels cost d times more, so they stop at these dimensions.
MOST_ROTATED, MOST_MULTIPLIED = 20, 12
# Past this many inputs each variant takes half a minute, and the further kernels gained nothing in trials.
MANY_INPUTS = 300

Job = tuple[str, View, Callable[[], Fitted | None]]


@dataclass(frozen=True)
class Entry:
    method: str
    view: View
    own: Fitted  # in its view
    fitted: Fitted  # as a model of the plain runs
    error: float


@dataclass
class Search:
    runs: Runs
    methods: tuple[str, ...]
    entries: list[Entry] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    scouts: list[Entry] = field(default_factory=list)  # one for each view, the best first
    networks: dict[int, Member] = field(default_factory=dict)

    def run(self, basis: Basis, transforms: bool) -> list[Entry]:
        plain = View(self.runs)
        if self.methods == ("polynomial",):
            return self.attempt([("polynomial", plain, partial(fit_polynomial, self.runs))])
        view = (principal_axes(self.runs) if transforms else None) or plain
        linear = self.attempt([("polynomial", view, partial(fit_linear, view.runs))])[0]
        if linear.error < EXACT and "polynomial" in self.methods:
            return self.entries
        assert linear.own.relevance is not None
        view = _knowing(view, linear.own.relevance, linear.error)
        views = [view, logarithm(view, basis, linear.error) if transforms else None]
        jobs: list[Job] = [("kernel", v, partial(self.scout, v.runs, transforms)) for v in views if v is not None]
        self.scouts = sorted(self.attempt(jobs), key=lambda entry: entry.error) or [linear]
        for stage in (0, 1):
            if self.best() > EXACT and (stage == 0 or self.runs.effort.breadth):
                wanted = [method for method in self.methods if stage == 0 or self.in_reach(method)]
                self.attempt([job for method in wanted for job in METHODS[method](self, stage, transforms)])
        if len(self.networks) > 1:
            pilot = next(entry for entry in self.entries if entry.method == "network")
            self.entries = [entry for entry in self.entries if entry.method != "network"]
            members = [self.networks[number] for number in sorted(self.networks)]
            self.attempt([("network", pilot.view, partial(ensemble, pilot.view.runs, members))])
        return [entry for entry in self.entries if entry.method in self.methods]

    def attempt(self, jobs: list[Job]) -> list[Entry]:
        """Run the jobs side by side. One that fails or diverges is dropped and named."""

        def one(method: str, view: View, job: Callable[[], Fitted | None]) -> Entry | str | None:
            try:
                with np.errstate(over="raise", invalid="raise", divide="raise", under="ignore"):
                    if (own := job()) is None:
                        return None
                    fitted = view.restore(own)
                    if not np.isfinite(fitted.map(self.runs.points[:32])).all():
                        raise FloatingPointError("its predictions are not finite")
                    if not np.isfinite(error := fitted.error(self.runs)):
                        raise FloatingPointError("its held-out error is not finite")
                    return Entry(method, view, own, fitted, error)
            except (ArithmeticError, np.linalg.LinAlgError) as failure:
                return f"{method}{view.note}: {failure}"

        results = progress.side_by_side([partial(one, *job) for job in jobs])
        self.failures += [result for result in results if isinstance(result, str)]
        entries = [result for result in results if isinstance(result, Entry)]
        self.entries += entries
        return entries

    def scout(self, runs: Runs, transforms: bool) -> Fitted:
        if "kernel" not in self.methods:
            runs = replace(runs, effort=replace(runs.effort, tuning_rows=300, tuning_steps=30))
        return fit_kernel(runs, Radial(Features(Warp.flat(runs), transforms), ("inverse multiquadric",)))

    @property
    def sparing(self) -> bool:
        return self.runs.points.shape[1] > MANY_INPUTS and self.runs.effort.breadth < 2

    def best(self, method: str | None = None) -> float:
        methods = self.methods if method is None else [method]
        return min((entry.error for entry in self.entries if entry.method in methods), default=np.inf)

    def in_reach(self, method: str) -> bool:
        if method not in REACH or not np.isfinite(self.best(method)):
            return False
        own, best = (
            min((entry for entry in self.entries if entry.method in methods), key=lambda entry: entry.error).fitted
            for methods in ([method], self.methods)
        )
        # Compared on the rows that both were tested on, by norms, which no single row rules.
        sizes = np.sqrt([squares(fitted.held_out - self.runs.targets) for fitted in (own, best)])
        mine, least = sizes[:, ~np.isnan(sizes).any(axis=0)].sum(axis=1)
        reach = REACH[method] * self.runs.effort.breadth**2
        return bool(mine <= reach * least or self.best(method) <= reach / 1.5 * self.best())

    def leader(self, method: str) -> Entry:
        """The scout of the view in which `method` has done best."""
        view = min((entry for entry in self.entries if entry.method == method), key=lambda entry: entry.error).view
        return next((scout for scout in self.scouts if scout.view.note == view.note), self.scouts[0])

    def undecided(self) -> list[Entry]:
        """The scouts of the views that are worth trying."""
        close = CLEAR**self.runs.effort.breadth * self.scouts[0].error
        return [scout for scout in self.scouts if scout.error <= close]


def _knowing(view: View, relevance: Array, error: float) -> View:
    """The view with this anisotropy. What the fit left unexplained could be due to any input."""
    unexplained = min(error, 1.0) ** 2
    shares = relevance**2 / max(relevance @ relevance, 1e-300) * (1 - unexplained) + unexplained / len(relevance)
    return replace(view, runs=replace(view.runs, relevance=np.sqrt(shares / shares.sum() + 1e-12)))


def _learned_warp(scout: Entry) -> Warp:
    warp = Warp.flat(scout.view.runs)
    strength = scout.own.constants.get("warp", warp.strength)
    return warp.bent(strength) if np.linalg.norm(strength * scout.view.runs.relevance) > STRONG_WARP else warp


def _polynomials(search: Search, stage: int, transforms: bool) -> Iterator[Job]:
    if search.runs.effort.breadth or len(search.runs) <= 400 or search.runs.points.shape[1] <= 5:
        for scout in search.undecided():
            yield "polynomial", scout.view, partial(fit_polynomial, scout.view.runs)


def _kernels(search: Search, stage: int, transforms: bool) -> Iterator[Job]:
    if stage == 0 or (search.sparing and "rational" in search.methods):
        return
    for scout in search.undecided()[: 1 if len(search.runs) > 300 else None]:
        runs = scout.view.runs
        features, dimension = Features(Warp.flat(runs), transforms), runs.points.shape[1]
        variants: list[Radial | Product] = [
            Radial(features, profiles) for profiles in [("Gaussian", "Gaussian"), ("Matérn 5/2",)]
        ]
        if dimension <= MOST_MULTIPLIED:
            variants += [Radial(features, ("Gaussian", "Matérn 3/2"))]
        if 1 < dimension <= MOST_ROTATED and dimension**2 <= len(runs) * min(runs.targets.shape[1], 10) / 3:
            variants += [Radial(replace(features, rotate=True), ("inverse multiquadric",))]
        if 1 < dimension <= MOST_MULTIPLIED and runs.targets.shape[1] <= 10:
            variants += [Product(features, "Gaussian"), Product(features, "Matérn 3/2")]
        for variant in variants:
            yield "kernel", scout.view, partial(fit_kernel, runs, variant)


def _rationals(search: Search, stage: int, transforms: bool) -> Iterator[Job]:
    def job(scout: Entry, quadratic: bool = False, warp: bool = False, rotate: bool = False) -> Job:
        features = Features(Warp.flat(scout.view.runs), warp, rotate)
        return "rational", scout.view, partial(fit_rational, scout.view.runs, features, anchor(scout), quadratic)

    def anchor(scout: Entry) -> Fitted:
        # With few runs the logarithm's gain lies outside their span, where a system of the plain view cannot follow.
        if scout.view.after is not None or len(search.runs) <= search.runs.targets.shape[1]:
            return scout.own
        return replace(search.scouts[0].view, before=None).restore(search.scouts[0].own)

    dimension = search.scouts[0].view.runs.points.shape[1]
    if stage == 0:
        # The system is simplest in the simulator's own variables, so the plain view always gets its turn.
        plain = [scout for scout in search.scouts if scout.view.after is None]
        others = [scout for scout in search.undecided() if scout.view.after is not None]
        yield from map(job, (plain + others)[: 2 if search.runs.effort.breadth else 1])
        for scout in plain if dimension <= MOST_MULTIPLIED else []:
            yield "rational", scout.view, partial(fit_affine_system, scout.view.runs, anchor(scout))
        return
    scout = search.leader("rational")
    linear = [e for e in search.entries if e.method == "rational" and e.view.after is None and e.own.constants]
    if linear and FEWEST_FOR_SYMMETRY <= len(search.runs) <= MANY_RUNS and search.runs.targets.shape[1] > 16:
        yield "rational", linear[0].view, partial(fit_symmetric_system, linear[0].view.runs, linear[0].own)
    if not search.sparing:
        yield job(scout, quadratic=True)
    if transforms and dimension <= MOST_ROTATED:
        yield job(scout, warp=True)
    if 1 < dimension <= MOST_MULTIPLIED and dimension**2 <= len(search.runs) / 2:
        yield job(scout, rotate=True)


def _networks(search: Search, stage: int, transforms: bool) -> Iterator[Job]:
    effort, alone = search.runs.effort, search.methods == ("network",)
    if not alone and not (effort.breadth and len(search.runs) * effort.breadth >= FEWEST_FOR_NETWORK):
        return
    scout = search.scouts[0]
    runs = scout.view.runs

    def train(number: int) -> Fitted:
        search.networks[number] = train_member(runs, _learned_warp(scout), number)
        return ensemble(runs, [search.networks[number]])

    first = effort.networks if alone else 1
    if stage == 0 or search.networks:
        for number in range(first) if stage == 0 else range(first, effort.networks):
            yield "network", scout.view, partial(train, number)


# Slow methods first, so that the cores finish together.
METHODS: dict[str, Callable[[Search, int, bool], Iterator[Job]]] = {
    "network": _networks,
    "rational": _rationals,
    "polynomial": _polynomials,
    "kernel": _kernels,
}
