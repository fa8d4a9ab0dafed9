"""Where outputs lie in space or time, for norms, sensors, plots and mesh files."""

from functools import cached_property
from itertools import combinations
from math import factorial, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError, counted, listing
from bochner.names import find_names, named_columns, split_unit, with_unit
from bochner.records import record
from bochner.spaces.outputs.cells import Cells, split_cells

# A position this share of the mesh's extent outside it is on its boundary.
ON_BOUNDARY = 1e-3
# The same for the points of another mesh, as a share of the size of the cell beside them.
JUTTING = 0.25


class Placement(NamedTuple):
    """The axes of a field, from `start` up to `stop`, that run over a mesh's points or cells."""

    start: int
    stop: int
    association: str


@record("mesh")
class Mesh:
    """Points in space or time, and the cells between them.

    Parameters
    ----------
    points : array (n,) or (n, 1 to 3)
        Points on a line, such as times, need no cells.
    cells : integer array (c, 2, 3, 4 or 8), optional
        Segments, triangles, quadrilaterals, tetrahedra or hexahedra, by their corners counted from 0. The attribute
        holds them split into simplices, and `parents` gives the cell that each came from.
    association : {"point", "cell"}, optional
        What a field's values belong to. It is needed only if there are as many cells as points.
    name, unit : str, optional
        Of the coordinate, such as "time" and "s". Plots and files show them.

    Examples
    --------
    >>> mesh = bochner.Mesh([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2, 3]])
    >>> print(round(mesh.gram("l2").sum(), 12))
    1.0
    """

    points: Any
    cells: Any = None
    parents: Any = None
    association: str | None = None
    name: str = ""
    unit: str = ""
    original: Cells | None = None  # the cells as they came, unless they were these simplices

    def __post_init__(self) -> None:
        points = real_array(_coordinate_columns(self.points), "points").astype(float, copy=False)
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2 or not len(points) or not 1 <= points.shape[1] <= 3:
            raise InputError(f"A mesh's points must be an (n, 1), (n, 2) or (n, 3) array, not {points.shape}.")
        if len(rows := np.flatnonzero(~np.isfinite(points).all(axis=1))):
            raise InputError(
                f"A mesh's points have missing or infinite values, in rows {listing(rows)} (counted from 0)."
            )
        if self.association not in (None, "point", "cell"):
            raise InputError(f"association must be 'point' or 'cell', not {self.association!r}.")
        object.__setattr__(self, "points", points)
        cells = self.cells
        if cells is None and self.extent == 1:
            order = np.argsort(points.sum(axis=1), kind="stable")
            cells = np.column_stack([order[:-1], order[1:]])
        if cells is None:
            return
        cells = real_array(cells, "cells").astype(np.int64, copy=False)
        if cells.ndim != 2 or not len(cells) or cells.shape[1] not in (2, 3, 4, 8):
            raise InputError(f"A mesh's cells must be an array with 2, 3, 4 or 8 corners a row, not {cells.shape}.")
        if cells.min() < 0 or cells.max() >= len(points):
            raise InputError(f"A mesh's cells must count the {len(points)} points from 0, but reach {cells.max()}.")
        if self.parents is None:
            cells, parents, original = split_cells(points, cells)
            object.__setattr__(self, "parents", parents)
            object.__setattr__(self, "original", original)
        object.__setattr__(self, "cells", cells)

    def gram(self, norm: str = "l2", shape: tuple[int, ...] | None = None) -> sparse.csr_array:
        """The Gram matrix of a norm, for piecewise linear fields.

        Parameters
        ----------
        norm : {"l2", "h1"}
            ∫u², or ∫u² + |∇u|².
        shape : tuple of int, optional
            The shape of a field, if it is not one value at each point.

        Returns
        -------
        sparse array (K, K)
            K is the size of the field. Pass it to `fit` as `gram`.

        Examples
        --------
        >>> x = np.linspace(0, 1, 11)
        >>> print(round(x @ bochner.Mesh(x).gram("h1") @ x, 6))
        1.333333
        """
        if norm not in ("l2", "h1"):
            raise InputError(f"norm must be 'l2' or 'h1', not {norm!r}.")
        if self.cells is None:
            raise InputError(f"The {norm} norm needs the mesh's cells, and there are only points.")
        placement, corners = self._placement(shape), self.cells.shape[1]
        edges = self.points[self.cells[:, 1:]] - self.points[self.cells[:, :1]]
        metric = edges @ edges.swapaxes(1, 2)
        volumes = np.sqrt(np.maximum(np.linalg.det(metric), 0)) / factorial(corners - 1)
        if placement.association == "cell":
            if norm == "h1":
                raise InputError("A field with one value a cell has no h1 norm. Use l2.")
            matrix = sparse.diags_array(np.bincount(self.parents, volumes, self.count("cell")))
        else:
            local = np.tile((1 + np.eye(corners)) / (corners * (corners + 1)), (len(volumes), 1, 1))
            if norm == "h1":
                slopes = np.hstack([-np.ones((corners - 1, 1)), np.eye(corners - 1)])
                local[volumes > 0] += slopes.T @ np.linalg.inv(metric[volumes > 0]) @ slopes
            entries = np.repeat(self.cells, corners, axis=1).ravel(), np.tile(self.cells, corners).ravel()
            matrix = sparse.coo_array(((local * volumes[:, None, None]).ravel(), entries), (len(self.points),) * 2)
        return _along(matrix, shape, placement)

    def interpolation(
        self, positions: ArrayLike, shape: tuple[int, ...] | None = None, nearest: bool = False
    ) -> sparse.csr_array:
        """The matrix that reads a flattened field at given positions.

        Parameters
        ----------
        positions : array (n, dimension)
            A data frame's columns x, y and z are matched by name.
        shape : tuple of int, optional
            The shape of a field, if it is not one value at each point. Its other axes are kept.
        nearest : bool
            Whether a position outside the mesh takes the value at the edge beside it. Otherwise it is refused.

        Returns
        -------
        sparse array (n × the other axes, K)

        Examples
        --------
        >>> bochner.Mesh([0.0, 1.0, 3.0]).interpolation([2.0]) @ np.array([0, 10, 30])
        array([20.])
        """
        placement, given = self._placement(shape), self.checked_positions(positions)
        cells, weights, distances = self._containing(given, exhaustive=not nearest)
        if not nearest and distances.max() > ON_BOUNDARY:
            raise InputError(f"The position {given[distances.argmax()].tolist()} lies outside the mesh.")
        return _along(self._reading(cells, weights, placement.association), shape, placement)

    def transfer(self, positions: Array, slack: float = 0.0) -> tuple[sparse.csr_array, Array]:
        """The matrix that reads its field at positions, and which of those lie outside it by more than `slack`.

        Another mesh of the same curved shape juts out by a small share of a cell, which does not count.
        """
        cells, weights, distances = self._containing(self.checked_positions(positions), exhaustive=False)
        sizes = np.ptp(self.points[self.cells[cells]], axis=1).max(axis=1)
        outside = distances * np.ptp(self.points, axis=0).max() > JUTTING * sizes + slack
        return sparse.csr_array(self._reading(cells, weights, self.association or "point")), outside

    @cached_property
    def extent(self) -> int:
        """The number of coordinates that vary."""
        return int(np.count_nonzero(np.ptp(self.points, axis=0)))

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)

    def count(self, association: str | None = None) -> int:
        """The number of points or cells: by default, of those that its field belongs to."""
        if (association or self.association) != "cell":
            return len(self.points)
        if self.original is not None:
            return len(self.original.types)
        return 0 if self.cells is None else int(self.parents.max()) + 1

    @cached_property
    def positions(self) -> Array:
        """(count, dimension): the points, or the centres of the cells if its field belongs to those."""
        if self.association != "cell":
            return self.points
        centres, pieces = np.zeros((self.count(), self.points.shape[1])), np.bincount(self.parents, None, self.count())
        np.add.at(centres, self.parents, self.points[self.cells].mean(axis=1))
        return centres / np.maximum(pieces, 1)[:, None]

    @property
    def coordinate(self) -> Array:
        """(count,): the positions along the coordinate of greatest extent, such as the times of a time axis."""
        return self.positions[:, np.argmax(np.ptp(self.points, axis=0))]

    def locate(self, shape: tuple[int, ...]) -> Placement:
        """Which axes of a field of this shape run over the mesh: all of them, or else the first that fit."""
        spans = [(0, len(shape)), *combinations(range(len(shape) + 1), 2)]
        associations = [self.association] if self.association else ["point", "cell"]
        if len(associations) == 2 and self.count("point") == self.count("cell"):
            raise InputError(
                f"The mesh has {len(self.points)} points and as many cells. Say which the values belong to, as in "
                "Mesh(points, cells, association='point'), or with an array `association` in the file."
            )
        for association in associations:
            for start, stop in spans:
                if prod(shape[start:stop]) == self.count(association):
                    return Placement(start, stop, association)
        raise InputError(
            f"The fields have shape {shape}, but the mesh has {len(self.points)} points and {self.count('cell')} cells."
        )

    def same_as(self, other: Mesh | None) -> bool:
        if other is None:
            return False
        return self is other or (np.array_equal(self.points, other.points) and np.array_equal(self.cells, other.cells))

    def same_cells(self, other: Mesh) -> bool:
        """Whether the other is this mesh, wherever its points have moved."""
        if self.cells is None or other.cells is None or len(self.points) != len(other.points):
            return False
        if self.original is not None and other.original is not None:  # a cell's split may depend on its shape
            return np.array_equal(self.original.connectivity, other.original.connectivity)
        return np.array_equal(self.cells, other.cells)

    def _reading(self, cells: Array, weights: Array, association: str) -> sparse.coo_array:
        columns = self.cells[cells]
        if association == "cell":
            columns = np.broadcast_to(self.parents[cells, None], columns.shape)
        entries = np.repeat(np.arange(len(cells)), columns.shape[1]), columns.ravel()
        return sparse.coo_array((weights.ravel(), entries), (len(cells), self.count(association)))

    def _placement(self, shape: tuple[int, ...] | None) -> Placement:
        return Placement(0, 0, self.association or "point") if shape is None else self.locate(tuple(shape))

    def checked_positions(self, positions: Any) -> Array:
        """With the coordinates added that the mesh has but does not vary in, and without constant further ones."""
        given, width = real_array(_coordinate_columns(positions), "positions").astype(float), self.points.shape[1]
        on_a_line = given.ndim == 1 and not np.ptp(self.points[:, 1:], axis=0).any()
        given = given.reshape(-1, 1) if on_a_line else np.atleast_2d(given)
        if not np.ptp(given[:, width:], axis=0).any() and not given[:1, width:].any():
            given = given[:, :width]
        lacking = self.points[:, given.shape[1] :]
        if given.shape[1] > width or np.ptp(lacking, axis=0).any() or not np.isfinite(given).all():
            raise InputError(f"positions must be finite rows of the mesh's {width} coordinates, not {given.shape}.")
        return np.hstack([given, np.tile(lacking[0], (len(given), 1))])

    def _containing(self, x: Array, exhaustive: bool) -> tuple[Array, Array, Array]:
        """For each position the nearest simplex, its barycentric weights there, and the relative distance to it."""
        from scipy.spatial import KDTree

        if self.cells is None:
            raise InputError("Reading a field between its points needs the mesh's cells, and there are only points.")
        corners, size = self.points[self.cells], np.ptp(self.points, axis=0).max()
        tree, edges = KDTree(corners.mean(axis=1)), corners[:, 1:] - corners[:, :1]
        cells, weights = np.zeros(len(x), int), np.zeros((len(x), corners.shape[1]))
        distances = np.full(len(x), np.inf)
        # Beside stretched cells the nearest centres may belong to others, so the search widens where it must.
        for count in np.minimum([8, 256, len(corners)] if exhaustive else [8, 256], len(corners)):
            open_rows = np.flatnonzero(distances > 1e-9)
            for rows in (open_rows[part] for part in blocks(len(open_rows), 40 * count)):
                near = tree.query(x[rows], count)[1].reshape(len(rows), count)
                distinct, repeats = np.unique(near, return_inverse=True)
                inverses = np.linalg.pinv(edges[distinct])[repeats.reshape(near.shape)]
                local = ((x[rows, None] - corners[near, 0])[..., None, :] @ inverses)[..., 0, :]
                local = np.maximum(np.concatenate([1 - local.sum(axis=2, keepdims=True), local], axis=2), 0)
                local /= local.sum(axis=2, keepdims=True)
                apart = np.linalg.norm(np.einsum("nkc,nkcs->nks", local, corners[near]) - x[rows, None], axis=2)
                best = np.arange(len(rows)), apart.argmin(axis=1)
                cells[rows], weights[rows], distances[rows] = near[best], local[best], apart[best] / size
        return cells, weights, distances

    def __repr__(self) -> str:
        return f"Mesh({counted(len(self.points), 'point')}, {counted(self.count('cell'), 'cell')})"


def as_mesh(given: Any) -> Mesh:
    """A mesh as it is, or one of these positions. A pandas series or index gives its name."""
    if isinstance(given, Mesh):
        return given
    name, unit = split_unit(given.name) if isinstance(getattr(given, "name", None), str) else ("", "")
    return Mesh(given, association="point", name=name, unit=unit)


def _coordinate_columns(positions: Any) -> Any:
    """A table's columns x, y and z, in that order and without the others. Anything else is left as it is."""
    columns = named_columns(positions) or []
    found = find_names(["x", "y", "z"], [label for label, _ in columns])
    if not found[0] or (found[2] and not found[1]):
        return positions
    return np.column_stack([columns[places[0]][1] for places in found if places])


def _along(matrix: Any, shape: tuple[int, ...] | None, placement: Placement) -> sparse.csr_array:
    """The matrix acting on the mesh's axes of a flattened field."""
    before, after = prod((shape or ())[: placement.start]), prod((shape or ())[placement.stop :])
    return sparse.csr_array(sparse.kron(sparse.eye_array(before), sparse.kron(matrix, sparse.eye_array(after))))
