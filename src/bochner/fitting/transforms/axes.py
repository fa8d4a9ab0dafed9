"""The view of strongly correlated inputs in their principal axes."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bochner.maps.elementary import Affine
from bochner.methods.base import Runs, even_relevance
from bochner.methods.interface import View
from bochner.spaces.inputs.continuous import STANDARD_NORMAL

# Inputs are rotated when their standard deviations along the principal axes differ by more than this factor.
ELONGATED = 5.0


def principal_axes(runs: Runs) -> View | None:
    count, dimension = runs.points.shape
    if dimension < 2 or count < 4 * dimension:
        return None
    centre, deviation = runs.points.mean(axis=0), runs.points.std(axis=0)
    _, singular, axes = linalg.svd((runs.points - centre) / deviation, full_matrices=False)
    if singular[0] < ELONGATED * singular[-1]:
        return None
    kept = singular > 1e-7 * singular[0]
    matrix = axes[kept].T / singular[kept] / deviation[:, None] * np.sqrt(count)
    rotation, rank = Affine(matrix, -centre @ matrix), matrix.shape[1]
    rotated = replace(
        runs, points=rotation(runs.points), laws=(STANDARD_NORMAL,) * rank, relevance=even_relevance(rank)
    )
    return View(rotated, " in principal axes", rotation)
