"""When the default fit tries the growing polynomial."""

from collections.abc import Iterator
from functools import partial

from bochner.methods.interface import Findings, Method, Variant, View
from bochner.methods.polynomial.growing import fit_polynomial

# A quick fit leaves it out where both the runs and the inputs are more than these.
QUICK_RUNS, QUICK_INPUTS = 400, 5


class PolynomialMethod(Method):
    name = "polynomial"
    scouted = False  # alone it keeps the inputs' own orthonormal polynomials, so its moments are exact
    additive = True

    def first_variants(self, findings: Findings) -> Iterator[Variant]:
        runs = findings.runs
        if not findings.scouts:
            yield Variant(View(runs), partial(fit_polynomial, runs))
        elif runs.effort.breadth or len(runs) <= QUICK_RUNS or runs.points.shape[1] <= QUICK_INPUTS:
            for scout in findings.promising():
                yield Variant(scout.view, partial(fit_polynomial, scout.view.runs))


METHOD = PolynomialMethod
