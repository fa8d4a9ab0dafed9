"""Whether a column of text that was left out of a fit explains its errors."""

import json
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.model.model import FittedQuantity
from bochner.names import loose

# It is needed if its labels explain this share of the squared residuals, at this level of significance.
EXPLAINED, SIGNIFICANCE = 0.2, 1e-4
# A fit that misses less than this share of the variation needs nothing more.
ACCURATE = 0.02


def check_text_columns(columns: Mapping[str, Array], parts: Iterable[FittedQuantity]) -> None:
    """By an analysis of variance of the held-out residuals. `columns` has the labels of the model's `Sample`."""
    for validation in (part.validation for part in parts if columns):
        if not validation.error_about_mean > ACCURATE:
            continue
        residuals = validation.held_out.residuals - validation.held_out.residuals.mean(axis=0)
        for name, column in columns.items():
            labels, groups = np.unique(
                [loose(label) for label in column[validation.held_out.rows]], return_inverse=True
            )
            if not 1 < len(labels) <= len(groups) / 2:
                continue
            between = sum(
                squares(residuals[groups == k].sum(axis=0)[None])[0] / np.sum(groups == k) for k in range(len(labels))
            )
            share = min(between / squares(residuals).sum(), 1.0)
            chance = special.betaincc((len(labels) - 1) / 2, (len(groups) - len(labels)) / 2, share)
            if share > EXPLAINED and chance < SIGNIFICANCE:
                raise InputError(
                    f"The column {name!r} was left out as text, but it explains {share:.0%} of the fit's "
                    "squared error. "
                    f"Declare it in the inputs, as in {name} = {json.dumps(sorted(set(column))[:8])}, or name it with "
                    "--params. To fit without it all the same, give --ignore."
                )
