"""Runs whose meshes in space differ: which can belong to one study, and whether their nodes correspond."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bochner.arrays import Array
from bochner.spaces.outputs.mesh import Mesh

# A mesh that is this many times larger or smaller than the usual one is in other units.
OTHER_UNITS = 20.0
# Bare points correspond if neighbours in one run are at most this many times further apart in another.
STILL_NEIGHBOURS = 3.0


class OwnMesh(NamedTuple):
    """One quantity of one run."""

    mesh: Mesh
    values: Array | None  # in its own layout. None if the nodes only move, since it is then in the common row


def strangers(meshes: Mapping[Hashable, Mesh], counts: Mapping[Hashable, int], moving: bool) -> dict[Hashable, str]:
    """Those that cannot be shapes of one study, with the reason. `moving` nodes may leave the usual region."""
    boxes = np.array([_box(mesh) for mesh in meshes.values()])
    usual = np.median(np.repeat(boxes, [counts[key] for key in meshes], axis=0), axis=0)
    size, found = np.ptp(usual, axis=0).max(), {}
    for key, box in zip(meshes, boxes, strict=True):
        spans = f"its mesh spans {_described(box)}, and most span {_described(usual)}"
        if not 1 / OTHER_UNITS < np.ptp(box, axis=0).max() / size < OTHER_UNITS:
            found[key] = f"{spans}, so it may be in other units"
        elif not moving and (np.maximum(box[0], usual[0]) > np.minimum(box[1], usual[1]) + 1e-6 * size).any():
            found[key] = f"{spans}, so they do not overlap"
    return found


def corresponds(mesh: Mesh, usual: Mesh) -> bool:
    """Whether its nodes are those of the usual mesh, moved."""
    from scipy.spatial import KDTree

    if mesh.points.shape != usual.points.shape or mesh.cells is not None or usual.cells is not None:
        return mesh.points.shape == usual.points.shape and mesh.same_cells(usual)
    some = np.arange(0, len(usual.points), 1 + len(usual.points) // 1_000)
    distances, neighbours = KDTree(usual.points).query(usual.points[some], 2)
    apart = np.linalg.norm(mesh.points[some] - mesh.points[neighbours[:, 1]], axis=1)
    return bool(np.quantile(apart / (distances[:, 1] + 1e-300), 0.95) <= STILL_NEIGHBOURS)


def typical(meshes: Sequence[Mesh], moving: bool) -> Mesh:
    """Of moving nodes the shape nearest to their mean, and otherwise the finest mesh."""
    if not moving:
        return max(meshes, key=lambda mesh: (len(mesh.points), mesh.points.sum()))
    mean = sum(mesh.points for mesh in meshes) / len(meshes)
    return min(meshes, key=lambda mesh: float(np.sum((mesh.points - mean) ** 2)))


def _box(mesh: Mesh) -> Array:
    return np.pad([mesh.points.min(axis=0), mesh.points.max(axis=0)], ((0, 0), (0, 3 - mesh.points.shape[1])))


def _described(box: Array) -> str:
    return " × ".join(f"[{low:.3g}, {high:.3g}]" for low, high in box.T if low or high)
