"""The two cheap fits that go before all others, and whose findings every method starts from."""

from dataclasses import replace
from functools import partial

from bochner.maps.warp import Warp
from bochner.methods.interface import Findings, Member, Variant, View
from bochner.methods.kernel.covariances import Features, Radial
from bochner.methods.kernel.regression import fit_kernel
from bochner.methods.polynomial.growing import fit_linear

# The scout's effort when no kernel is wanted for its own sake.
BRIEF_ROWS, BRIEF_STEPS = 300, 30


def screening(view: View) -> tuple[str, Variant]:
    """A linear fit, whose `relevance` shows which inputs matter, and the method that it counts as."""
    return "polynomial", Variant(view, partial(fit_linear, view.runs))


def scout(view: View, findings: Findings) -> tuple[str, Variant]:
    """One kernel, which learns input warps and shows how easy the view is, and the method that it counts as."""
    runs = view.runs
    if "kernel" not in findings.methods:
        runs = replace(runs, effort=replace(runs.effort, tuning_rows=BRIEF_ROWS, tuning_steps=BRIEF_STEPS))
    covariance = Radial(Features(runs.linear_warp, findings.transforms), ("inverse multiquadric",))
    return "kernel", Variant(view, partial(fit_kernel, runs, covariance))


def scouted_warp(found: Member) -> Warp:
    """The input warp that a scout has learned."""
    linear = found.view.runs.linear_warp
    return linear.bent(found.in_view.hyperparameters.get("warp", linear.strength))
