"""Which kernels the default fit tries."""

from collections.abc import Iterable, Iterator
from functools import partial

from bochner.methods.base import Runs
from bochner.methods.interface import MOST_MULTIPLIED, MOST_ROTATED, Findings, Method, Variant, View
from bochner.methods.kernel.covariances import ROTATED, TILTED, Features, Product, Radial
from bochner.methods.kernel.local import fit_local_kernels
from bochner.methods.kernel.regression import fit_kernel

# Past this many runs, only the best view gets further kernels.
MOST_FOR_ALL_VIEWS = 300
# Product kernels are tried only for this many output coordinates or fewer.
MOST_PRODUCT_MODES = 10
# Local kernels gain up to a third, so they are tried if a shared one is within this factor of the best member.
LOCAL_REACH = 1.4
# They need runs for their own hyperparameters, and each costs a solve with all the runs.
FEWEST_FOR_LOCAL, MOST_FOR_LOCAL = 60, 1_000


class KernelMethod(Method):
    name = "kernel"
    reach = 4.0  # wide, because its further variants can gain the most

    def __init__(self) -> None:
        self.radial: dict[str, Radial] = {}

    def first_variants(self, findings: Findings) -> Iterable[Variant]:
        """None, since the scouts are kernels."""
        return ()

    def further_variants(self, findings: Findings) -> Iterator[Variant]:
        if findings.sparing and len(findings.methods) > 1:
            return
        few = len(findings.runs) <= MOST_FOR_ALL_VIEWS
        for scout in findings.promising()[: None if few else 1]:
            for covariance in _covariances(scout.view.runs, findings.transforms):
                yield self._variant(scout.view, covariance)
        # A power law is linear in the logarithms, and few runs cannot learn those as warps.
        for view in (scout.view for scout in findings.scouts if few and scout.view.after is not None):
            if (logarithms := view.runs.logarithmic_warp).strength.any():
                yield self._variant(view, Radial(Features(logarithms, warp=False), ("inverse multiquadric",)))

    def last_variants(self, findings: Findings) -> Iterator[Variant]:
        runs, best = findings.runs, findings.best(*findings.methods)
        if best is None or runs.targets.shape[1] < 2 or not FEWEST_FOR_LOCAL <= len(runs) <= MOST_FOR_LOCAL:
            return
        offered = [member for member in findings.of(self.name) if member.in_view.label in self.radial]
        shared = min(offered, key=lambda member: member.error, default=None)
        if shared and shared.view.loadings is not None and shared.error <= LOCAL_REACH * best.error:
            covariance = self.radial[shared.in_view.label]
            fit = partial(fit_local_kernels, shared.view.runs, covariance, shared.view.loadings, shared.in_view)
            yield Variant(shared.view, fit)

    def _variant(self, view: View, covariance: Radial | Product) -> Variant:
        if isinstance(covariance, Radial) and len(covariance.profiles) == 1:
            self.radial[f"kernel ({covariance.name})"] = covariance
        return Variant(view, partial(fit_kernel, view.runs, covariance))


def _covariances(runs: Runs, warp: bool) -> Iterator[Radial | Product]:
    dimension, modes = runs.points.shape[1], runs.targets.shape[1]
    mixed = 1 < dimension <= MOST_ROTATED
    rotated = Features(runs.logarithmic_warp if warp else runs.linear_warp, warp, ROTATED * mixed)
    yield Radial(rotated, ("Gaussian", "Matérn 3/2"))
    if mixed:
        yield Radial(rotated, ("inverse multiquadric",))
    yield Radial(Features(runs.linear_warp, warp, TILTED * mixed), ("Matérn 5/2",))
    if 1 < dimension <= MOST_MULTIPLIED and modes <= MOST_PRODUCT_MODES:
        yield Product(Features(runs.linear_warp, warp), "Matérn 3/2")


METHOD = KernelMethod
