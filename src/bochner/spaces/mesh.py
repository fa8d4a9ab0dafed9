"""Where the outputs lie in space, for norms, plots and mesh files."""

from math import factorial
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError
from bochner.records import record


@record("mesh")
class Mesh:
    """`points` (n, 1 to 3) and `cells` (c, 2 to 4): segments, triangles or tetrahedra, counted from 0.

    Four corners in a plane are a quadrilateral, and are split. Points on a line need no cells. Where cells were split,
    `parents` gives each piece's original cell. A field has one value, or one vector, at each point or each cell.
    """

    points: Any
    cells: Any = None
    parents: Any = None

    def __post_init__(self) -> None:
        points = real_array(self.points, "points").astype(float)
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2 or not len(points) or not 1 <= points.shape[1] <= 3 or not np.isfinite(points).all():
            raise InputError(f"A mesh's points must be a finite (n, 1), (n, 2) or (n, 3) array, not {points.shape}.")
        cells, parents, extent = self.cells, self.parents, np.count_nonzero(np.ptp(points, axis=0))
        if cells is None and extent == 1:
            order = np.argsort(points.sum(axis=1))
            cells = np.column_stack([order[:-1], order[1:]])
        if cells is not None:
            cells = real_array(cells, "cells").astype(np.int64)
            if cells.ndim != 2 or not len(cells) or not 2 <= cells.shape[1] <= 4:
                raise InputError(f"A mesh's cells must be a (c, 2), (c, 3) or (c, 4) array, not {cells.shape}.")
            if cells.min() < 0 or cells.max() >= len(points):
                raise InputError(f"A mesh's cells must count the {len(points)} points from 0, but reach {cells.max()}.")
            parents = np.arange(len(cells)) if parents is None else parents
            if cells.shape[1] == 4 and extent <= 2:
                cells, parents = np.vstack([cells[:, :3], cells[:, [0, 2, 3]]]), np.tile(parents, 2)
        for name, value in [("points", points), ("cells", cells), ("parents", parents)]:
            object.__setattr__(self, name, value)

    def place(self, shape: tuple[int, ...]) -> str:
        """ "point" or "cell": what the first axis of a field of this shape runs over."""
        cells = -1 if self.cells is None else self.parents.max() + 1
        for size in (int(np.prod(shape)), *shape[:1]):
            if size in (len(self.points), cells):
                return "point" if size == len(self.points) else "cell"
        raise InputError(
            f"The fields have shape {shape}, but the mesh has {len(self.points)} points and {max(cells, 0)} cells."
        )

    def count(self, shape: tuple[int, ...]) -> int:
        return len(self.points) if self.place(shape) == "point" else int(self.parents.max()) + 1

    def places(self, shape: tuple[int, ...]) -> Array:
        """Where the values of such a field lie: at the points, or in the cells."""
        if self.place(shape) == "point":
            return self.points
        centres = np.zeros((self.count(shape), self.points.shape[1]))
        centres[self.parents] = self.points[self.cells].mean(axis=1)
        return centres

    def interpolation(self, positions: Any, shape: tuple[int, ...] | None = None, nearest: bool = False) -> Any:
        """The sparse matrix that reads a flattened field of this `shape` at `positions` (n, space dimension).

        A position outside the mesh is refused, or with `nearest` takes the value at the edge beside it.
        """
        from scipy.spatial import KDTree

        shape, width = shape or (len(self.points),), self.points.shape[1]
        given = real_array(positions, "positions").astype(float)
        given = (
            given.reshape(-1, 1)
            if given.ndim == 1 and not np.ptp(self.points[:, 1:], axis=0).any()
            else np.atleast_2d(given)
        )
        if self.cells is None:
            raise InputError("Reading a field between its points needs the mesh's cells, and there are only points.")
        if (
            given.shape[1] > width
            or np.ptp(self.points[:, given.shape[1] :], axis=0).any()
            or not np.isfinite(given).all()
        ):
            raise InputError(f"positions must be finite rows of the mesh's {width} coordinates, not {given.shape}.")
        x = np.hstack([given, np.tile(self.points[0, given.shape[1] :], (len(given), 1))])
        corners = self.points[self.cells]
        tree, edges = KDTree(corners.mean(axis=1)), corners[:, 1:] - corners[:, :1]
        cells, weights, gaps = np.zeros(len(x), int), np.zeros((len(x), corners.shape[1])), np.full(len(x), np.inf)
        # Beside stretched cells the nearest centres may belong to others, so the search widens where it must.
        for count in (min(count, len(corners)) for count in (8, 256, *([] if nearest else [len(corners)]))):
            todo = np.flatnonzero(gaps > 1e-9)
            for rows in (todo[part] for part in blocks(len(todo), 40 * count)):
                near = tree.query(x[rows], count)[1].reshape(len(rows), count)
                local = ((x[rows, None] - corners[near, 0])[..., None, :] @ np.linalg.pinv(edges[near]))[..., 0, :]
                local = np.maximum(np.concatenate([1 - local.sum(axis=2, keepdims=True), local], axis=2), 0)
                local /= local.sum(axis=2, keepdims=True)
                apart = np.linalg.norm(np.einsum("nkc,nkcs->nks", local, corners[near]) - x[rows, None], axis=2)
                best = np.arange(len(rows)), apart.argmin(axis=1)
                cells[rows], weights[rows], gaps[rows] = (
                    near[best],
                    local[best],
                    apart[best] / np.ptp(self.points, axis=0).max(),
                )
        if not nearest and gaps.max() > 1e-3:
            raise InputError(f"The position {given[gaps.argmax()].tolist()} lies outside the mesh.")
        columns = (
            self.cells[cells] if self.place(shape) == "point" else self.parents[cells, None] + 0 * self.cells[cells]
        )
        places = np.repeat(np.arange(len(x)), corners.shape[1]), columns.ravel()
        return self._for_components(sparse.coo_array((weights.ravel(), places), (len(x), self.count(shape))), shape)

    def _for_components(self, matrix: Any, shape: tuple[int, ...]) -> sparse.csr_array:
        return sparse.csr_array(sparse.kron(matrix, sparse.eye_array(int(np.prod(shape)) // self.count(shape))))

    def gram(self, norm: str = "l2", shape: tuple[int, ...] | None = None) -> sparse.csr_array:
        """The Gram matrix of "l2" (∫u²) or "h1" (∫u² + |∇u|²) for piecewise linear fields of this `shape`."""
        if norm not in ("l2", "h1"):
            raise InputError(f"norm must be 'l2' or 'h1', not {norm!r}.")
        if self.cells is None:
            raise InputError(f"The {norm} norm needs the mesh's cells, and there are only points.")
        shape = shape or (len(self.points),)
        corners = self.cells.shape[1]
        edges = self.points[self.cells[:, 1:]] - self.points[self.cells[:, :1]]
        metric = edges @ edges.swapaxes(1, 2)
        volumes = np.sqrt(np.maximum(np.linalg.det(metric), 0)) / factorial(corners - 1)
        if self.place(shape) == "cell":
            if norm == "h1":
                raise InputError("A field with one value a cell has no h1 norm. Use l2.")
            matrix = sparse.diags_array(np.bincount(self.parents, volumes))
        else:
            local = np.tile((1 + np.eye(corners)) / (corners * (corners + 1)), (len(volumes), 1, 1))
            if norm == "h1":
                slopes = np.hstack([-np.ones((corners - 1, 1)), np.eye(corners - 1)])
                local[volumes > 0] += slopes.T @ np.linalg.inv(metric[volumes > 0]) @ slopes
            places = np.repeat(self.cells, corners, axis=1).ravel(), np.tile(self.cells, corners).ravel()
            matrix = sparse.coo_array(((local * volumes[:, None, None]).ravel(), places), (len(self.points),) * 2)
        return self._for_components(matrix, shape)
