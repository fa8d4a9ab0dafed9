"""The shapes of runs that share their cells: where the nodes move to, and which places a shape leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bochner.arrays import Array
from bochner.data.runs import RunTable, dependence
from bochner.errors import listing, warn
from bochner.fitting.field.setting import Setting
from bochner.fitting.reduced import Reduced
from bochner.fitting.selection import Request, select
from bochner.fitting.sharing import assemble
from bochner.methods.registry import METHODS
from bochner.model.geometry import Domain, MovedNodes
from bochner.model.model import FittedQuantity
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.reduction import reduce

# Gaps follow the inputs if runs at near points have alike ones, by this many standard deviations above chance.
PATTERNED = 5.0
# That is asked only if more than this many runs, and a quarter of all, have gaps.
FEWEST_SHAPES = 10


def with_geometry(
    parts: Sequence[FittedQuantity], runs: RunTable, setting: Setting, gaps: Mapping[int, Array], gridded: bool
) -> tuple[list[FittedQuantity], list[str]]:
    """And notes that say what was learned."""
    found, notes, known = [], [], dict[tuple[float, ...], MovedNodes]()
    for k, (part, quantity) in enumerate(zip(parts, runs.outputs, strict=True)):
        geometry = part.geometry
        if (own := runs.own(k)) is not None and not geometry.remeshed:
            meshes = [run.mesh for run in own]
            if (key := tuple(np.square(mesh.points).sum() for mesh in meshes)) not in known:
                known[key], note = _moved_nodes(meshes, setting, gridded)
                notes.append(note)
            geometry = replace(geometry, moved=known[key])
        name, lacking = quantity.name or "the output", np.zeros(len(runs), bool)
        if geometry.remeshed:
            lacking = np.array([run.values is not None and np.isnan(run.values).any() for run in own or ()])
        elif k in gaps:
            domain, lacking = _outside_or_missing(gaps[k], Places.of(quantity), part, setting)
            geometry = replace(geometry, domain=domain)
            notes += [f"Where {name} is NaN in the runs is taken to lie outside their shapes."] if domain else []
        if lacking.any():
            ids = listing(np.sort(runs.ids[lacking]))
            notes.append(f"Some values of {name} are missing in the runs {ids}, which are fitted without them.")
            warn(f"{notes[-1]} If those runs have failed, leave them out with `exclude`.")
        found.append(replace(part, geometry=geometry))
    return found, notes


def _outside_or_missing(
    gaps: Array, places: Places, part: FittedQuantity, setting: Setting
) -> tuple[Domain | None, Array]:
    """The domain, if gaps mark places outside the shapes, and which runs have gaps of another kind."""
    changing = gaps & ~gaps.all(axis=0)
    lacking = np.asarray(changing.any(axis=1))
    follows = bool(places.dimension and lacking.sum() > max(FEWEST_SHAPES, len(gaps) / 4))
    follows = follows and dependence(setting.runs.points, 1.0 * changing[:, changing.any(axis=0)]) > PATTERNED
    if not follows and not gaps.all(axis=0).any():
        return None, lacking
    from bochner.fitting.field.domains import domain_of_gaps

    if len(part.targets) == len(gaps):
        setting = replace(setting, runs=replace(setting.runs, targets=part.targets))
    return domain_of_gaps(setting, places, gaps, follows), lacking & (not follows)


def _moved_nodes(meshes: Sequence[Mesh], setting: Setting, gridded: bool) -> tuple[MovedNodes, str]:
    reduced = Reduced.of(reduce(np.array([mesh.points.ravel() for mesh in meshes])), setting.runs)
    with threadpool_limits(1):
        selection = select(reduced, Request(METHODS, True, setting.inputs if gridded else None))
    error = selection.held_out.error
    moved = MovedNodes(
        assemble([selection], len(setting.inputs.laws)),
        reduced.basis.leading(selection.rank),
        error * reduced.scale / np.sqrt(len(meshes[0].points)),
    )
    return moved, (
        f"The nodes move from run to run, and are predicted to within {100 * error:.2g}% of their movement. "
        "Values and statistics follow each node."
    )
