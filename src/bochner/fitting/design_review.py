"""What a user should know about their design before trusting a fit."""

import numpy as np

from bochner.arrays import Array
from bochner.errors import counted, listing
from bochner.methods.base import grid_levels
from bochner.spaces import designs
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.discrete import Discrete
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.variables import Fixed


class DesignReview:
    """`notes` are for the report, and `warnings` are those of them that are also raised. `has_gaps` says whether the
    runs lie on a few levels, and say nothing of what is between those."""

    def __init__(self, inputs: Inputs, points: Array, failed: Array) -> None:
        self.inputs, self.points = inputs, points
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._describe_inputs()
        self._check_failures(failed)
        earlier = len(self.warnings)
        self.has_gaps = self._check_levels()
        if not inputs.inferred_from and len(self.warnings) == earlier:
            self._check_coverage()

    def _warn(self, message: str) -> None:
        self.notes.append(message)
        self.warnings.append(message)

    def _describe_inputs(self) -> None:
        inputs = self.inputs
        if inputs.inferred_from:
            self.notes.append("No inputs were given, so their ranges are the box of the runs.")
            if few := [f"{name} ({v.description})" for name, v in inputs.items() if isinstance(v, Discrete) and v.laws]:
                self.notes.append(f"Statistics use only the values that the runs have of {listing(few)}.")
        if fixed := [f"{name} = {v.value:g}" for name, v in inputs.items() if isinstance(v, Fixed)]:
            self.notes.append(f"Fixed inputs: {listing(fixed)}.")
        if curves := [name for name, variable in inputs.items() if isinstance(variable, Curve)]:
            self.notes.append(f"The distribution of {listing(curves)} is estimated from the curves in the runs.")

    def _check_failures(self, failed: Array) -> None:
        if not len(failed):
            return
        self.notes.append(f"{counted(len(failed), 'failed run was', 'failed runs were')} left out.")
        together = np.vstack([self.points, failed])
        if len(columns := designs.separating(together, np.arange(len(together)) >= len(self.points))):
            self._warn(
                f"The {len(failed)} dropped runs cluster in {listing(self.inputs.owner_names(columns))}. The model "
                "extrapolates there, and its error does not cover that region."
            )

    def _check_levels(self) -> bool:
        levels = grid_levels(self.points, self.inputs.laws)
        if designs.is_one_at_a_time(self.points):
            self._warn(
                "The runs vary one input at a time, so they cannot show interactions between inputs, and the error "
                "leaves those out. Add runs that vary all inputs together."
            )
            return True
        if (levels == 2).any():
            self._warn(
                f"{listing(self.inputs.owner_names(levels == 2))}: only two values in the runs, so they cannot show "
                "curvature between those, and the error leaves that out."
            )
        elif np.isfinite(levels).any():
            self.notes.append(
                "Some inputs take only a few values. Between those the error is judged by how far models differ."
            )
        return bool(np.isfinite(levels).any())

    def _check_coverage(self) -> None:
        found = designs.uncovered(self.points, self.inputs.sample_reference(2_000))
        uncovered = [k for k in found if not isinstance(self.inputs.marginals[self.inputs.owners[k]], Curve)]
        if uncovered:
            self._warn(
                f"The runs cover only part of the distribution of {listing(self.inputs.owner_names(uncovered))}. The "
                "model extrapolates over the rest, where its error may be larger than stated."
            )
