"""Which kernels the default fit tries."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from bochner.methods.base import Runs
from bochner.methods.evidence import MOST_INDEPENDENT
from bochner.methods.interface import MOST_MULTIPLIED, MOST_ROTATED, Findings, Method, Variant
from bochner.methods.kernel.covariances import Features, Product, Radial
from bochner.methods.kernel.regression import fit_kernel

# Past this many runs, only the best view gets further kernels.
MOST_FOR_ALL_VIEWS = 300
# Product kernels are tried only for this many output coordinates or fewer.
MOST_PRODUCT_MODES = 10


class KernelMethod(Method):
    name = "kernel"
    reach = 4.0  # wide, because its further variants can gain the most

    def first_variants(self, findings: Findings) -> Iterable[Variant]:
        """None, since the scouts are kernels."""
        return ()

    def further_variants(self, findings: Findings) -> Iterator[Variant]:
        if findings.sparing and len(findings.methods) > 1:
            return
        for scout in findings.promising()[: 1 if len(findings.runs) > MOST_FOR_ALL_VIEWS else None]:
            for covariance in _covariances(scout.view.runs, findings.transforms):
                yield Variant(scout.view, partial(fit_kernel, scout.view.runs, covariance))


def _covariances(runs: Runs, warp: bool) -> Iterator[Radial | Product]:
    features, dimension, modes = Features(runs.linear_warp, warp), runs.points.shape[1], runs.targets.shape[1]
    yield Radial(features, ("Gaussian", "Gaussian"))
    yield Radial(features, ("Matérn 5/2",))
    if dimension <= MOST_MULTIPLIED:
        yield Radial(features, ("Gaussian", "Matérn 3/2"))
    if 1 < dimension <= MOST_ROTATED and dimension**2 <= len(runs) * min(modes, MOST_INDEPENDENT) / 3:
        yield Radial(replace(features, rotate=True), ("inverse multiquadric",))
    if 1 < dimension <= MOST_MULTIPLIED and modes <= MOST_PRODUCT_MODES:
        yield Product(features, "Gaussian")
        yield Product(features, "Matérn 3/2")


METHOD = KernelMethod
