"""Which rational models the default fit tries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bochner.methods.base import MANY_RUNS, Fitted
from bochner.methods.interface import MOST_MULTIPLIED, MOST_WARPED, Findings, Member, Method, Variant
from bochner.methods.kernel.covariances import ROTATED, Features
from bochner.methods.rational.affine import fit_affine_system
from bochner.methods.rational.regression import fit_rational
from bochner.methods.rational.symmetric import fit_symmetric_system

# The symmetric system is tested on small folds, which need this many runs. It pays only for this many modes.
FEWEST_FOR_SYMMETRY, FEWEST_SYMMETRIC_MODES = 150, 17
# With fewer runs for each input, a richer system wins validation by chance more often than by merit.
RUNS_PER_INPUT = 3


class RationalMethod(Method):
    name = "rational"
    reach = 1.8

    def first_variants(self, findings: Findings) -> Iterator[Variant]:
        # The system is simplest in the simulator's own variables, so the plain view always gets its turn.
        plain = [scout for scout in findings.scouts if scout.view.after is None]
        others = [scout for scout in findings.promising() if scout.view.after is not None]
        for scout in (plain + others)[: 2 if findings.runs.effort.breadth else 1]:
            yield _kernel_system(findings, scout)
        for scout in plain:
            if scout.view.runs.points.shape[1] <= MOST_MULTIPLIED:
                yield Variant(scout.view, partial(fit_affine_system, scout.view.runs, _anchor(findings, scout)))

    def further_variants(self, findings: Findings) -> Iterator[Variant]:
        runs, own = findings.runs, findings.of(self.name)
        best = min(own, key=lambda member: member.typical_error)
        scout = next(scout for scout in findings.scouts if scout.view is best.view)
        dimension = scout.view.runs.points.shape[1]
        linear = [member for member in own if member.view.after is None and member.in_view.hyperparameters]
        if linear and FEWEST_FOR_SYMMETRY <= len(runs) <= MANY_RUNS and runs.targets.shape[1] >= FEWEST_SYMMETRIC_MODES:
            yield Variant(linear[0].view, partial(fit_symmetric_system, linear[0].view.runs, linear[0].in_view))
        if len(runs) < RUNS_PER_INPUT * dimension:
            return
        if not findings.sparing:
            yield _kernel_system(findings, scout, quadratic=True)
        if findings.transforms and dimension <= MOST_WARPED:
            yield _kernel_system(findings, scout, warp=True)
        if 1 < dimension <= MOST_MULTIPLIED:
            yield _kernel_system(findings, scout, rotate=True)


def _kernel_system(
    findings: Findings, scout: Member, quadratic: bool = False, warp: bool = False, rotate: bool = False
) -> Variant:
    runs = scout.view.runs
    features = Features(runs.linear_warp, warp, ROTATED if rotate else 0.0)
    return Variant(scout.view, partial(fit_rational, runs, features, _anchor(findings, scout), quadratic))


def _anchor(findings: Findings, scout: Member) -> Fitted:
    """The best model without poles in the scout's view."""
    runs, best = findings.runs, findings.scouts[0]
    # With few runs the logarithm's gain lies outside their span, where a system of the plain view cannot follow.
    if scout.view.after is not None or len(runs) <= runs.targets.shape[1] or best.view.before is not scout.view.before:
        return scout.in_view
    return replace(best.view, before=None).restore(best.in_view, runs.targets)


METHOD = RationalMethod
