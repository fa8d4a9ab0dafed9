"""A mesh's cells as they came, and their split into segments, triangles or tetrahedra."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from bochner.arrays import Array
from bochner.records import record

# VTK's codes for a vertex, a segment, a triangle and a tetrahedron, by their number of corners.
SIMPLICES = {1: 1, 2: 3, 3: 5, 4: 10}
QUADRILATERAL, HEXAHEDRON = 9, 12
# The corners of each piece, for cells in VTK's order.
SPLITS = {
    QUADRILATERAL: [[0, 1, 2], [0, 2, 3]],
    HEXAHEDRON: [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]],
}


@record("cells")
class Cells:
    """In VTK's form: each cell's type, and for each in turn its number of entries followed by those."""

    types: Array
    connectivity: Array

    @staticmethod
    def of(kind: int, corners: Array) -> Cells:
        connectivity = np.column_stack([np.full(len(corners), corners.shape[1]), corners]).ravel()
        return Cells(np.full(len(corners), kind, np.uint8), connectivity)


def split_cells(points: Array, corners: Array) -> tuple[Array, Array, Cells | None]:
    """The simplices, the cell that each came from, and the cells themselves unless they are simplices already."""
    if corners.shape[1] == 8:
        kind = HEXAHEDRON
    elif corners.shape[1] == 4 and _are_quadrilaterals(points, corners):
        kind = QUADRILATERAL
    else:
        return corners, np.arange(len(corners)), None
    simplices = np.vstack([corners[:, piece] for piece in SPLITS[kind]])
    return simplices, np.tile(np.arange(len(corners)), len(SPLITS[kind])), Cells.of(kind, corners)


def _are_quadrilaterals(points: Array, corners: Array) -> bool:
    """Neighbouring tetrahedra share three corners, and quadrilaterals only two. Lone cells are judged by flatness."""

    def any_shared(subsets: Iterable[Sequence[int]]) -> bool:
        parts = np.sort(np.vstack([corners[:, list(subset)] for subset in subsets]), axis=1)
        parts = parts[(np.diff(parts, axis=1) > 0).all(axis=1)]
        return len(np.unique(parts, axis=0)) < len(parts)

    if points.shape[1] < 3:
        return True
    edges = points[corners[:, 1:]] - points[corners[:, :1]]
    if (np.abs(np.linalg.det(edges)) <= 1e-5 * np.linalg.norm(edges, axis=2).prod(axis=1)).all():
        return True
    return not any_shared(combinations(range(4), 3)) and any_shared([(0, 1), (1, 2), (2, 3), (3, 0)])
