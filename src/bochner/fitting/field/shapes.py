"""The shapes of runs that are meshed anew: a mesh that covers them all, and which of its places each contains."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.fitting.field.distilling import Distilled
from bochner.fitting.field.domains import SAMPLED, LearnedWall, distilled_depth, domain_of, learn_wall
from bochner.fitting.field.setting import Setting
from bochner.model.geometry import Domain
from bochner.spaces.outputs.boundary import MOST_ADDED, SAME_REGION, Boundary, covering, with_cells
from bochner.spaces.outputs.mesh import Mesh

# Curved surfaces are compared with this many others, to tell whether they are all the same.
COMPARED = 5
# A place on a wall that this many runs share is judged this share of a facet further in.
SHARING, INSET = 3, 0.3


class Shapes(NamedTuple):
    """What the quantities on the same meshes share."""

    mesh: Mesh  # that covers all the runs'
    boundaries: Sequence[Boundary] = ()  # of each run, if the regions differ
    learned: LearnedWall | None = None
    depth: Distilled | None = None  # at the mesh's positions
    domain: Domain | None = None  # over the mesh's positions
    placeless: bool = False


def shapes_of(setting: Setting, meshes: Sequence[Mesh], finest: Mesh) -> Shapes:
    progress.note("finding the shapes' boundaries")
    first, found = Boundary.of(finest), progress.side_by_side([partial(Boundary.of, mesh) for mesh in meshes])
    boundaries = [own for own in found if own and first and np.array_equal(own.axes, first.axes)]
    if first is None or len(boundaries) < len(meshes):
        surface = with_cells(finest)
        return Shapes(finest, placeless=any(surface.transfer(mesh.points)[1].any() for mesh in meshes[:COMPARED]))
    if all(first.same_as(own) for own in boundaries):
        return Shapes(with_cells(finest))
    mesh = covering([finest, *meshes], boundaries)
    rng, count = np.random.default_rng(setting.runs.seed), max(100, SAMPLED // len(meshes))
    positions = [_sampled_positions(own, mesh, first, count, rng) for own in meshes]
    depths = progress.side_by_side([partial(own.depth, x) for own, x in zip(boundaries, positions, strict=True)])
    learned = learn_wall(setting, [x[:, first.axes] for x in positions], depths)

    # On a wall that only grows or shrinks along itself the depth is 0 or less, so its sign says nothing.
    certain, on_wall, inset = _walls(mesh.positions, boundaries[:MOST_ADDED])
    places = np.vstack([mesh.positions[:, first.axes], mesh.positions[on_wall][:, first.axes] + inset])
    depth, judged = distilled_depth(setting, learned.wall, places), np.arange(mesh.count())
    judged[on_wall] = np.arange(mesh.count(), len(places))
    return Shapes(
        mesh, boundaries, learned, depth, domain_of(setting, depth, np.r_[certain, certain[on_wall]]).over(judged)
    )


def _sampled_positions(own: Mesh, common: Mesh, boundary: Boundary, count: int, rng: np.random.Generator) -> Array:
    """A run's nodes, those of all the shapes, which show where it is not, and places between the nodes."""
    nodes = np.vstack([rng.permutation(mesh.points)[: count // 4] for mesh in (own, common)])
    between = np.resize(nodes, (min(count // 2, 3 * len(nodes)), nodes.shape[1]))
    between[:, boundary.axes] += rng.normal(0, boundary.spacing / 2, (len(between), len(boundary.axes)))
    return np.vstack([nodes, between])


def _walls(positions: Array, boundaries: Sequence[Boundary]) -> tuple[Array, Array, Array]:
    """Which positions lie beside a wall that never moves, which lie on one that only slides, and a step in from
    those."""
    depths = np.array(progress.side_by_side([partial(own.depth, positions) for own in boundaries]))
    spacing = float(np.median([own.spacing for own in boundaries]))
    touching = np.abs(depths) <= SAME_REGION * spacing
    certain = touching.all(axis=0) | ((depths.min(axis=0) > 0) & (np.ptp(depths, axis=0) <= SAME_REGION * spacing))
    on_wall = (touching.sum(axis=0) >= SHARING) & (depths.max(axis=0) <= SAME_REGION * spacing)
    inwards = np.zeros((on_wall.sum(), len(boundaries[0].axes)))
    for own, here in zip(boundaries, touching[:, on_wall], strict=True):
        inwards[here] += own.inwards(positions[on_wall][here])
    return certain, on_wall, INSET * spacing * inwards / (np.abs(inwards).max(axis=1, keepdims=True) + 1e-300)
