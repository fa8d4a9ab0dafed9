"""From members to one quantity's model: blend them, and drop the modes that are not worth predicting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.fitting.blend import blend
from bochner.fitting.committee import Committee, Distance, disagreement, leading
from bochner.fitting.grids import INTERVAL_FACTOR, GridCheck
from bochner.fitting.probes import Probes
from bochner.fitting.reduced import Reduced
from bochner.fitting.search import EXACT, Search
from bochner.fitting.suspects import suspects
from bochner.fitting.taming import taming_box
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain, sum_of
from bochner.methods.base import Runs
from bochner.methods.interface import Member
from bochner.model.geometry import ON_ONE_MESH, Geometry
from bochner.model.held_out import HeldOut
from bochner.model.summary import Candidate
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.reduction import Basis

# Modes are dropped from the end while that adds less than this to the error. The first few cost nothing to keep.
TRUNCATION, FEW_MODES = 1.003, 32


@dataclass(frozen=True)
class Request:
    """What the user asked of the fit, and what the design allows."""

    methods: tuple[str, ...]
    transforms: bool
    unexplored: Inputs | None  # the inputs, if the runs leave gaps in them
    field: Literal["never", "if it wins", "alone"] = "never"  # when a field gets the network of position and inputs
    probes: Probes | None = None

    def search(self, runs: Runs, basis: Basis) -> tuple[list[Member], Search]:
        search = Search(runs, self.methods, self.transforms)
        return search.run(basis), search


@dataclass(frozen=True)
class Selection:
    """The chosen model of one quantity."""

    reduced: Reduced
    rank: int  # how many of its coordinates are predicted
    terms: tuple[tuple[Map, Array], ...]  # the model is the sum of `map(x) @ matrix` over these
    held_out: HeldOut
    candidates: tuple[Candidate, ...] = ()
    notes: tuple[str, ...] = ()
    interval_factor: float = 1.0
    suspects: tuple[int, ...] = ()  # positions among the runs
    geometry: Geometry = ON_ONE_MESH
    distances: tuple[Distance, ...] = ()  # from the other members
    box: Array | None = None  # outside which the terms are continued linearly
    # A field network judges its own error, and `held_out` then shows only where that lies.
    interval: tuple[float, float] | None = None  # as multiples of the error
    error: float | None = None  # relative, where it is not that of `held_out`


def constant(reduced: Reduced) -> Selection:
    return Selection(reduced, 0, (), HeldOut.of_all(np.zeros_like(reduced.runs.targets)))


def widest_box(selections: Sequence[Selection]) -> Array | None:
    """One that holds those of all the selections. None if one has none."""
    boxes = [selection.box for selection in selections if selection.box is not None]
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]]) if len(boxes) == len(selections) else None


def select(reduced: Reduced, request: Request, shared: Sequence[Member] = (), own_search: bool = True) -> Selection:
    """`shared` are members that were fitted to all the quantities together, as models of this one."""
    if reduced.constant:
        return constant(reduced)
    runs, members, others, failures = reduced.runs, list(shared), list(shared), []
    if own_search:
        found, search = request.search(runs, reduced.basis)
        members, others, failures = found + members, search.findings.members + others, search.failures
    if not members:
        raise InputError(f"Every model failed on these runs ({listing(failures)}). Try another method.")
    grid = None if request.unexplored is None else GridCheck.of(request.unexplored, runs)
    if grid is not None:
        members = grid.near_spline(members)
    blended = leading(members)
    committee = _committee(blended, others, request.probes)
    dissent = None if committee is None else committee.dissent()[: len(blended), : len(blended)]
    costs = np.array([member.fitted.map.cost for member in blended])
    weights, held_out = blend([member.fitted.held_out for member in blended], costs, runs, dissent)
    rank, held_out = _truncated(held_out, runs)
    keep, chosen = np.eye(runs.targets.shape[1], rank), [blended[k] for k in np.flatnonzero(weights)]
    terms = tuple(
        (member.fitted.map, weight * keep) for member, weight in zip(chosen, weights[weights > 0], strict=True)
    )
    whole = sum_of([chain(member, Affine(matrix)) for member, matrix in terms])
    share = {id(member): float(weight) for member, weight in zip(blended, weights, strict=True)}
    selection = Selection(
        reduced,
        rank,
        terms,
        held_out,
        tuple(Candidate(m.method, m.fitted.label, m.error / reduced.size, share.get(id(m), 0.0)) for m in members),
        tuple(f"Dropped {failure}." for failure in failures),
        suspects=tuple(suspects(runs, others).tolist()),
    )
    if committee is not None:
        distances = committee.distances(np.pad(weights, (0, len(committee.members) - len(weights))), rank, len(runs))
        selection, apart = replace(selection, distances=distances), disagreement(distances, held_out, len(runs))
        # A polynomial keeps its exact moments.
        if apart is not None and any(member.method != "polynomial" for member in chosen):
            error = apart.inflation * held_out.error
            selection = replace(selection, box=taming_box(whole, runs, committee.points, committee.weights, error))
    if grid is not None:
        same_methods = replace(request, methods=tuple(dict.fromkeys(member.method for member in chosen)))

        def refit(rows: Runs) -> list[Member]:
            return same_methods.search(rows, reduced.basis)[0] if own_search else []

        ratio = max(1, grid.error(whole, grid.near_spline(others), refit) / max(held_out.error, 1e-300))
        factor = INTERVAL_FACTOR ** (1 - 1 / ratio)
        selection = replace(selection, held_out=held_out.scaled(ratio), interval_factor=factor, distances=())
    return selection


def _committee(blended: list[Member], fitted: list[Member], probes: Probes | None) -> Committee | None:
    """The members that are blended, and then the best of the others that were fitted, such as scouts."""
    members = blended + [member for member in leading(fitted) if all(member is not own for own in blended)]
    if probes is None or len(members) < 2 or blended[0].error <= EXACT:
        return None
    return Committee.of(members, probes)


def _truncated(held_out: HeldOut, runs: Runs) -> tuple[int, HeldOut]:
    """How many coordinates are worth predicting, and the residuals when the others are predicted as 0."""
    rows = held_out.rows
    residuals, targets = runs.in_fold_axes(held_out.residuals, rows).copy(), runs.in_fold_axes(runs.targets[rows], rows)
    missed, sizes = (residuals**2).sum(axis=0), (targets**2).sum(axis=0)
    errors = np.cumsum(missed) + np.r_[np.cumsum(sizes[::-1])[-2::-1], 0]
    rank = int(np.flatnonzero(errors <= TRUNCATION**2 * errors.min())[0]) + 1
    # A small mode that is well predicted may be all there is of some outputs.
    rank = max(rank, int(np.flatnonzero(np.r_[True, missed[:FEW_MODES] < 0.5 * sizes[:FEW_MODES]])[-1]))
    residuals[:, rank:] = -targets[:, rank:]
    return rank, HeldOut(rows, runs.in_fold_axes(residuals, rows, back=True))
