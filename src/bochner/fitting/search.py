"""Which members are fitted, in what order, and which methods are given up early.

1. A linear fit shows which inputs matter.
2. One kernel scouts each view: the plain one, and the field's logarithm where that makes sense.
3. Each method fits its likeliest variants from what the scouts learned.
4. Methods that are still in reach of the best fit their further variants.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import squares
from bochner.fitting.transforms.axes import principal_axes
from bochner.fitting.transforms.categories import contrasts
from bochner.fitting.transforms.logarithm import LOG_MODES, candidate_nodes, logarithm
from bochner.methods import scouting
from bochner.methods.base import Runs
from bochner.methods.interface import Findings, Member, Method, Variant, View
from bochner.methods.registry import method_class
from bochner.model.held_out import common_rows
from bochner.spaces.outputs.reduction import Basis

# An error this small, relative to the variation, is round-off, and ends the search.
EXACT = 1e-12


class Search:
    """After `run`, `findings.members` has all that were fitted, and `failures` names those that were not."""

    def __init__(self, runs: Runs, methods: Sequence[str], transforms: bool) -> None:
        self.methods = [method_class(name)() for name in methods]
        self.findings = Findings(runs, tuple(methods), transforms)
        self.failures: list[str] = []

    def run(self, basis: Basis) -> list[Member]:
        """The members of the chosen methods. The runs' targets are coordinates in `basis`."""
        findings = self.findings
        if any(method.scouted for method in self.methods):
            self._scout(basis)
        elif not all(law.bounded for law in findings.runs.laws):  # the error beyond the runs needs a second opinion
            self._fit([scouting.scout(View(findings.runs), findings)])
        if not self._is_exact():
            self._fit([(m.name, variant) for m in self.methods for variant in m.first_variants(findings)])
        if findings.runs.effort.breadth and not self._is_exact():
            competing = [method for method in self.methods if self._in_reach(method)]
            self._fit([(m.name, variant) for m in competing for variant in m.further_variants(findings)])
            self._fit([(m.name, variant) for m in competing for variant in m.last_variants(findings)])
        for method in self.methods:
            if (variant := method.combined(findings)) is not None:
                findings.members = [member for member in findings.members if member.method != method.name]
                self._fit([(method.name, variant)])
        return findings.of(*findings.methods)

    def _scout(self, basis: Basis) -> None:
        """Where the inputs may be turned to their principal axes, the scouts decide whether they are."""
        findings = self.findings
        given = [contrasts(findings.runs) or View(findings.runs)]
        if findings.transforms and given[0].before is None and (turned := principal_axes(findings.runs)) is not None:
            given.append(turned)
        linear = self._fit([scouting.screening(view) for view in given])
        if self._is_exact():
            return
        loadings = basis.vectors[:, candidate_nodes(basis.vectors[:LOG_MODES], findings.runs.seed)]
        views = [replace(_with_relevance(member), loadings=loadings) for member in linear]
        if findings.transforms:
            views += filter(None, [logarithm(view, basis, own.error) for view, own in zip(views, linear, strict=True)])
        scouts = self._fit([scouting.scout(view, findings) for view in views]) or linear
        scouts.sort(key=lambda member: member.error)
        findings.scouts = [scout for scout in scouts if scout.view.before is scouts[0].view.before]

    def _fit(self, variants: Sequence[tuple[str, Variant]]) -> list[Member]:
        """Fit these side by side. One that fails or diverges is dropped and named."""
        results = progress.side_by_side([partial(self._member, *pair) for pair in variants])
        self.failures += [result for result in results if isinstance(result, str)]
        members = [result for result in results if isinstance(result, Member)]
        self.findings.members += members
        return members

    def _member(self, method: str, variant: Variant) -> Member | str | None:
        runs = self.findings.runs
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise", under="ignore"):
                if (fitted := variant.fit()) is None:
                    return None
                member = Member(method, variant.view, fitted, variant.view.restore(fitted, runs.targets))
                if not np.isfinite(member.fitted.map(runs.points[:32])).all():
                    raise FloatingPointError("its predictions are not finite")
                if not np.isfinite(member.error):
                    raise FloatingPointError("its held-out error is not finite")
                return member
        except (ArithmeticError, np.linalg.LinAlgError) as failure:
            return f"{method}{variant.view.note}: {failure}"

    def _is_exact(self) -> bool:
        best = self.findings.best(*self.findings.methods)
        return best is not None and best.error <= EXACT

    def _in_reach(self, method: Method) -> bool:
        own, best = self.findings.best(method.name), self.findings.best(*self.findings.methods)
        if own is None or best is None:
            return False
        # The sums of the residuals' norms are compared too, since a single run can dominate a mean square.
        pair = own.fitted.held_out, best.fitted.held_out
        own_sum, best_sum = (np.sqrt(squares(held_out.at(common_rows(pair)))).sum() for held_out in pair)
        reach = method.reach * self.findings.runs.effort.breadth**2
        return bool(own_sum <= reach * best_sum or own.error <= reach / 1.5 * best.error)


def _with_relevance(linear: Member) -> View:
    """The linear fit's view, with its anisotropy. What that fit left unexplained could be due to any input."""
    view = linear.view
    relevance, unexplained = linear.in_view.relevance, min(linear.error, 1.0) ** 2
    assert relevance is not None
    shares = relevance**2 / max(relevance @ relevance, 1e-300) * (1 - unexplained) + unexplained / len(relevance)
    return replace(view, runs=replace(view.runs, relevance=np.sqrt(shares / shares.sum() + 1e-12)))
