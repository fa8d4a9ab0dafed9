"""Several quantities: one search on all of them together, and one on each by itself.

The joint search sees every quantity at the same size. Its members share their length scales, warps and terms, so a
quantity whose own runs say little gains from the others. Each quantity then blends those with its own members.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bochner import progress
from bochner.arrays import Array, consecutive, rms
from bochner.fitting.reduced import Reduced
from bochner.fitting.search import EXACT
from bochner.fitting.selection import Request, Selection, select, widest_box
from bochner.fitting.transforms.logarithm import CANDIDATE_NODES
from bochner.maps.base import Map
from bochner.maps.continued import Continued
from bochner.maps.elementary import Affine, Chain, chain, sum_of
from bochner.methods.base import EFFORTS, Effort, Fitted
from bochner.methods.interface import Member
from bochner.model.held_out import HeldOut
from bochner.spaces.outputs.reduction import Basis, reduce
from bochner.spaces.outputs.weights import selection_matrix

# Up to this many quantities each get a search at the effort asked for.
MOST_FULL_SEARCHES = 4
# Of more, this many get a quick one: those that the joint search fits worst.
MOST_QUICK_SEARCHES = 32


def select_each(quantities: Sequence[Reduced], request: Request) -> list[Selection]:
    varying = [k for k, reduced in enumerate(quantities) if not reduced.constant]
    if len(varying) < 2:
        return [select(reduced, request) for reduced in quantities]
    joint, lift = _joined([quantities[k] for k in varying])
    members = request.search(joint.runs, joint.basis)[0]
    spans = consecutive(quantities[k].runs.targets.shape[1] for k in varying)
    shared = {
        k: [_restricted(member, lift[:, span]) for member in members] for k, span in zip(varying, spans, strict=True)
    }
    errors = {k: min((member.error for member in shared[k]), default=np.inf) for k in varying}
    inexact = sorted((k for k in varying if errors[k] > EXACT), key=lambda k: -errors[k])
    searched = set(inexact[:MOST_QUICK_SEARCHES] if members else inexact)

    def selected(k: int) -> Selection:
        reduced = quantities[k]
        if len(inexact) > MOST_FULL_SEARCHES:
            reduced = replace(reduced, runs=replace(reduced.runs, effort=_brief(reduced.runs.effort)))
        return select(reduced, request, shared.get(k, ()), own_search=k in searched)

    tasks = [partial(selected, k) for k in range(len(quantities))]
    return progress.side_by_side(tasks) if len(inexact) > MOST_FULL_SEARCHES else [task() for task in tasks]


def _brief(effort: Effort) -> Effort:
    """The likeliest variant of each method. A thorough fit keeps its effort."""
    return effort if effort.breadth > 1 else replace(EFFORTS["quick"], tuning_steps=effort.tuning_steps)


def _joined(quantities: Sequence[Reduced]) -> tuple[Reduced, Array]:
    """The quantities as one, and the matrix from its coordinates to all of theirs, side by side."""
    stacked = np.hstack([reduced.runs.targets for reduced in quantities])
    joint = Reduced.of(reduce(stacked, centre=False), quantities[0].runs)
    lift = joint.basis.vectors
    # The search uses a basis only to choose nodes for the field's logarithm, so a sample of each quantity's will do.
    offsets, vectors, most = [], [], max(1, CANDIDATE_NODES // len(quantities))
    for reduced, span in zip(quantities, consecutive(q.runs.targets.shape[1] for q in quantities), strict=True):
        nodes = np.unique(np.linspace(0, len(reduced.basis.offset) - 1, most).astype(int))
        own = reduced.basis.vectors[:, nodes]
        size = rms(reduced.runs.targets @ own) or 1.0
        offsets.append(reduced.basis.offset[nodes] / size)
        vectors.append(lift[:, span] @ own / size)
    return replace(joint, basis=Basis(np.concatenate(offsets), np.hstack(vectors))), lift


def _restricted(member: Member, lift: Array) -> Member:
    """A joint member as a model of one quantity. Its map is kept as the first step, so `assemble` can share it."""
    fitted = member.fitted
    held_out = HeldOut(fitted.held_out.rows, fitted.held_out.residuals @ lift)
    own = Fitted(Chain((fitted.map, Affine(lift))), held_out, f"{fitted.label}, shared")
    return replace(member, fitted=own)


def assemble(selections: Sequence[Selection], dimension: int) -> Map:
    """One map to the coordinates of all the quantities. A member that several of them use is evaluated once."""
    spans = consecutive(selection.rank for selection in selections)
    pairs, rank = list(zip(selections, spans, strict=True)), spans[-1].stop
    terms = _terms([pair for pair in pairs if pair[0].box is None], rank)
    if tamed := [pair for pair in pairs if pair[0].box is not None]:
        box = widest_box([selection for selection, _ in tamed])
        assert box is not None
        terms.append(Continued(sum_of(_terms(tamed, rank)), *box))
    return sum_of(terms or [Affine(np.zeros((dimension, rank)))])


def _terms(selections: Sequence[tuple[Selection, slice]], rank: int) -> list[Map]:
    """Maps to all `rank` coordinates, from selections and the coordinates of each."""
    uses = defaultdict[Map, list[tuple[slice, Array]]](list)
    for selection, span in selections:
        for member, matrix in selection.terms:
            match member:
                case Chain(steps=(Chain() as inner, Affine() as lift)):
                    uses[inner].append((span, lift.matrix @ matrix))
                case _:
                    uses[member].append((span, matrix))
    terms = []
    for member, parts in uses.items():
        columns = np.concatenate([np.arange(rank)[span] for span, _ in parts])
        term = chain(member, Affine(np.hstack([matrix for _, matrix in parts])))
        if not np.array_equal(columns, np.arange(rank)):
            # This step stays apart. Multiplied out, it would pad the member's weights with zeros.
            steps = term.steps if isinstance(term, Chain) else (term,)
            term = Chain((*steps, Affine(selection_matrix(columns, rank).toarray())))
        terms.append(term)
    return terms
