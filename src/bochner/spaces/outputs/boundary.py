"""The region that a mesh covers: its boundary, the depth of a place in it, and a mesh that covers several regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, squares
from bochner.spaces.outputs.mesh import Mesh

# A place's distance is taken to the facets with the nearest centres: this many for each dimension.
NEAREST_FACETS = 4
FLAT = 1e-9
# Two meshes cover one region if their boundaries are within this share of a facet of each other.
SAME_REGION = 0.1
# Among bare points, a simplex spans a hole if an edge is this many times longer than the spacing at its ends.
LONGEST_EDGE = 2.5
# The mesh that covers all shapes starts from at most this many points of one, and adds those of this many others.
MOST_POINTS, MOST_ADDED = 30_000, 100


@dataclass(frozen=True)
class Boundary:
    """Of a region in the plane or in space."""

    axes: Array  # the mesh's coordinates that vary
    facets: Array  # (n, corners, dimension)
    normals: Array  # (n, dimension), pointing inwards

    @staticmethod
    def of(mesh: Mesh) -> Boundary | None:
        """None for a line or a curved surface, which enclose nothing."""
        mesh, axes = with_cells(mesh), np.flatnonzero(np.ptp(mesh.points, axis=0))
        if len(axes) < 2 or mesh.cells is None or mesh.cells.shape[1] != len(axes) + 1:
            return None
        # Files that were written piece by piece repeat points, and the seams between pieces are no boundary.
        points, merged = np.unique(mesh.points[:, axes], axis=0, return_inverse=True)
        cells = np.sort(merged.ravel()[mesh.cells], axis=1)
        # Flat cells have no inside. Delaunay's method makes them wherever points lie on a grid.
        spans = points[cells[:, 1:]] - points[cells[:, :1]]
        cells = cells[np.abs(np.linalg.det(spans)) > FLAT * np.linalg.norm(spans, axis=2).prod(axis=1)]
        sides = np.vstack([np.delete(cells, k, axis=1) for k in range(cells.shape[1])])
        order = np.lexsort(sides.T)
        differs = np.r_[True, np.diff(sides[order], axis=0).any(axis=1), True]
        single = order[differs[:-1] & differs[1:]]
        facets, opposite = points[sides[single]], points[cells.T.ravel()[single]]
        edges = facets[:, 1:] - facets[:, :1]
        normals = np.cross(edges[:, 0], edges[:, 1]) if len(axes) == 3 else edges[:, 0, ::-1] * [1, -1]
        normals *= np.sign(np.einsum("nd,nd->n", normals, opposite - facets[:, 0]))[:, None]
        single = _without_seams(facets, normals)
        return Boundary(axes, facets[single], normals[single] / np.sqrt(squares(normals[single]))[:, None])

    @cached_property
    def spacing(self) -> float:
        return float(np.median(np.linalg.norm(self.facets[:, 1] - self.facets[:, 0], axis=1)))

    def same_as(self, other: Boundary) -> bool:
        """Whether they differ by no more than two meshes of one curved shape do."""
        slack = SAME_REGION * max(self.spacing, other.spacing)
        return all(np.abs(a._depth(b.facets.mean(axis=1))).max() <= slack for a, b in [(self, other), (other, self)])

    def depth(self, positions: Array) -> Array:
        """The distance to the boundary, which is negative outside."""
        return self._depth(positions[:, self.axes])

    def inwards(self, positions: Array) -> Array:
        """(n, len(axes)): the depth's gradient, which at an edge or a corner is a mean of the facets' normals."""
        x, step = positions[:, self.axes], 1e-3 * self.spacing
        return np.column_stack([self._depth(x + e) - self._depth(x - e) for e in step * np.eye(len(self.axes))]) / (
            2 * step
        )

    def _depth(self, x: Array) -> Array:
        depths = np.empty(len(x))
        count = min(NEAREST_FACETS * len(self.axes), len(self.facets))
        for rows in blocks(len(x), 20 * count):
            near = self._tree.query(x[rows], count)[1].reshape(-1, count)
            away = _offsets(x[rows, None], self.facets[near])
            distances = np.linalg.norm(away, axis=2)
            # Where several facets meet at the nearest point, the one that faces the place most tells the side.
            facing = np.einsum("nkd,nkd->nk", away, self.normals[near])
            facing *= distances <= distances.min(axis=1, keepdims=True) * (1 + 1e-9)
            sides = np.take_along_axis(facing, np.abs(facing).argmax(axis=1)[:, None], axis=1)[:, 0]
            depths[rows] = np.where(sides < 0, -1, 1) * distances.min(axis=1)
        return depths

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.facets.mean(axis=1))


def _without_seams(facets: Array, normals: Array) -> Array:
    """Leave out facets that lie back to back with another.

    They arise at hanging nodes, and where neighbouring hexahedra split their common face differently.
    """
    from scipy.spatial import KDTree

    kept = np.flatnonzero(squares(normals) > 0)
    facets, unit = facets[kept], normals[kept] / np.sqrt(squares(normals[kept]))[:, None]
    centres, sizes = facets.mean(axis=1), np.linalg.norm(facets[:, 1] - facets[:, 0], axis=1)
    near = KDTree(centres).query(centres, min(8, len(kept)))[1]
    touching = np.linalg.norm(_offsets(centres[:, None], facets[near]), axis=2) < 0.05 * sizes[:, None]
    opposed = np.einsum("nd,nkd->nk", unit, unit[near]) < -0.97
    seams = (touching & opposed).any(axis=1)
    return kept if seams.all() else kept[~seams]


def _offsets(x: Array, corners: Array) -> Array:
    """To `x` (…, dimension) from the nearest point of segments or triangles (…, corners, dimension)."""
    start, first = corners[..., 0, :], corners[..., 1, :] - corners[..., 0, :]
    if corners.shape[-2] == 2:
        along = ((x - start) * first).sum(axis=-1) / ((first * first).sum(axis=-1) + 1e-300)
        return x - start - np.clip(along, 0, 1)[..., None] * first
    normal = np.cross(first, corners[..., 2, :] - start)
    best = normal * (((x - start) * normal).sum(axis=-1) / ((normal * normal).sum(axis=-1) + 1e-300))[..., None]
    sides = [corners[..., [k, (k + 1) % 3], :] for k in range(3)]
    turns = [(np.cross(s[..., 1, :] - s[..., 0, :], x - s[..., 0, :]) * normal).sum(axis=-1) for s in sides]
    distance = np.where(np.min(turns, axis=0) > 0, (best * best).sum(axis=-1), np.inf)
    for offset in (_offsets(x, side) for side in sides):
        own = (offset * offset).sum(axis=-1)
        best, distance = np.where((own < distance)[..., None], offset, best), np.minimum(own, distance)
    return best


def with_cells(mesh: Mesh) -> Mesh:
    """Bare points get Delaunay's simplices, less those that span a hole."""
    if mesh.cells is not None or mesh.extent < 2 or len(mesh.points) < mesh.extent + 2:
        return mesh
    cells, spanning = _delaunay(mesh.points)
    return replace(mesh, cells=cells[~spanning], parents=np.arange(np.count_nonzero(~spanning)), original=None)


def spacings(points: Array) -> Array:
    """At each point, the distance to a ring of its neighbours."""
    from scipy.spatial import KDTree

    return np.asarray(KDTree(points).query(points, [min(2 * points.shape[1] + 1, len(points))])[0][:, 0])


def _delaunay(points: Array) -> tuple[Array, Array]:
    """The simplices, and whether each has an edge so long that it may span a hole."""
    from scipy.spatial import Delaunay

    points = points[:, np.ptp(points, axis=0) > 0]
    cells, spacing = Delaunay(points - points.mean(axis=0)).simplices, spacings(points)
    ends = cells[:, list(combinations(range(cells.shape[1]), 2))]
    lengths = np.linalg.norm(points[ends[..., 0]] - points[ends[..., 1]], axis=2)
    return cells, (lengths > LONGEST_EDGE * spacing[ends].max(axis=2)).any(axis=1)


def covering(meshes: Sequence[Mesh], boundaries: Sequence[Boundary]) -> Mesh:
    """A mesh of all that any of these covers: the points of the first, and those of others wherever they leave a
    gap."""
    from scipy.spatial import KDTree

    def some_points(mesh: Mesh) -> Array:
        return mesh.points[np.random.default_rng(0).permutation(len(mesh.points)) < MOST_POINTS]

    points = np.unique(some_points(meshes[0]), axis=0)
    usual = np.median(spacings(points))
    for mesh in meshes[1:MOST_ADDED]:
        own = some_points(mesh)
        radii = 0.7 * np.maximum(spacings(own), usual)
        free = KDTree(points).query(own)[0] > radii
        own, radii, taken = own[free], radii[free], np.ones(free.sum(), bool)
        for k, neighbours in enumerate(KDTree(own).query_ball_point(own, radii)):
            if taken[k]:
                taken[[other for other in neighbours if other > k]] = False
        points = np.vstack([points, own[taken]])
    cells, outside = _delaunay(points)
    for boundary in boundaries[:MOST_ADDED]:
        outside[outside] = boundary.depth(points[cells[outside]].mean(axis=1)) < 0
    return Mesh(points, cells[~outside], np.arange(np.count_nonzero(~outside)), meshes[0].association)
