"""What a user should know about their design before trusting a fit."""

from dataclasses import dataclass

import numpy as np

from bochner.errors import listing
from bochner.spaces import designs
from bochner.surrogate.checks import Checked


@dataclass(frozen=True)
class Doubts:
    notes: tuple[str, ...]  # for the report
    warnings: tuple[str, ...]  # these of them are also raised
    gaps: bool  # whether the inputs reach places that the runs say nothing about


def doubts(data: Checked) -> Doubts:
    inputs, points = data.inputs, data.points
    notes, warnings = [], []
    if inputs.inferred_from:
        notes.append("No inputs were given, so their ranges are the box of the runs.")
    fixed = [
        f"{n} = {law.low:g}" for n, law in zip(inputs.names, inputs.marginals, strict=True) if law.shape == "fixed"
    ]
    if fixed:
        notes.append(f"Fixed inputs: {listing(fixed)}.")
    if dropped := len(data.failed):
        notes.append(f"{dropped} failed run{'s were' if dropped > 1 else ' was'} left out.")

    levels = designs.levels(points)
    gaps = bool(np.isfinite(levels).any())
    if designs.is_one_at_a_time(points):
        gaps = True
        warnings.append(
            "The runs vary one input at a time, so they cannot show interactions between inputs, and the error "
            "leaves those out. Add runs that vary all inputs together."
        )
    elif paired := [inputs.names[j] for j in inputs.varying[levels == 2]]:
        warnings.append(
            f"{listing(paired)}: only two values in the runs, so they cannot show curvature between those, and the "
            "error leaves that out."
        )
    elif gaps:
        notes.append("Some inputs take only a few values. Between those the error is judged by how far models differ.")
    if not inputs.inferred_from and not warnings:
        expected = inputs.from_unit(np.random.default_rng(0).random((2_000, points.shape[1])))
        short = designs.uncovered(points, expected)
        if len(short):
            gaps = True
            names = listing(inputs.names[j] for j in inputs.varying[short])
            warnings.append(
                f"The runs cover only part of the distribution of {names}. The model extrapolates over the rest, "
                "where its error may be larger than stated."
            )
    return Doubts((*notes, *warnings), tuple(warnings), gaps)
