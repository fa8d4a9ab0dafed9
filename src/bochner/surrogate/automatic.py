"""From reduced runs to one map: search, blend, and drop the modes that are not worth predicting."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bochner.arrays import Array, rms
from bochner.errors import InputError, listing
from bochner.methods.maps import Affine, Map, Sum, chain
from bochner.spaces.inputs import Inputs
from bochner.surrogate.blend import blend
from bochner.surrogate.gaps import LOOSENESS, Gaps
from bochner.surrogate.reduced import Reduced
from bochner.surrogate.search import METHODS, Search
from bochner.surrogate.summary import Candidate

# Modes are dropped from the end while that adds less than this to the error. The first few cost nothing to keep.
TRUNCATION, FEW_MODES = 1.003, 32


@dataclass(frozen=True)
class Chosen:
    reduced: Reduced
    rank: int  # how many of its coordinates the map gives
    map: Map
    held_out: Array
    candidates: tuple[Candidate, ...] = ()
    notes: tuple[str, ...] = ()
    looseness: float = 1.0  # a further factor on both ends of the error's interval


def choose(reduced: Reduced, unexplored: Inputs | None, method: str, transforms: bool) -> Chosen:
    """`unexplored` are the inputs, if the runs leave gaps in them."""
    runs, basis = reduced.runs, reduced.basis
    if reduced.constant:
        return Chosen(reduced, 0, Affine(np.zeros((runs.points.shape[1], 0))), 0 * runs.targets)
    method = "polynomial" if method == "auto" and runs.additive else method
    search = Search(runs, tuple(METHODS) if method == "auto" else (method,))
    # The members run side by side, which suits matrices of this size better than threads inside each product.
    with threadpool_limits(1):
        entries = search.run(basis, transforms)
        if not entries:
            raise InputError(f"Every model failed on these runs ({listing(search.failures)}). Try another method.")
        gaps = None if unexplored is None else Gaps.of(unexplored, runs)
        entries = entries if gaps is None else gaps.tame(entries)
        blended = blend([entry.fitted for entry in entries], runs)

    rank, held_out = _truncated(blended.held_out, reduced)
    keep, chosen = np.eye(len(basis.vectors), rank), np.flatnonzero(blended.weights)
    terms = tuple(chain(entries[k].fitted.map, Affine(blended.weights[k] * keep)) for k in chosen)
    whole = terms[0] if len(terms) == 1 else Sum(terms)
    looseness = 1.0
    if gaps is not None:
        methods = tuple(dict.fromkeys(entries[k].method for k in chosen))
        residuals = held_out - runs.targets
        tested = max(rms(residuals[~np.isnan(residuals[:, 0])]), 1e-300)
        with threadpool_limits(1):
            inside = gaps.error(whole, gaps.tame(search.entries), lambda r: Search(r, methods).run(basis, transforms))
        held_out = runs.targets + residuals * max(1, inside / tested)
        looseness = LOOSENESS ** (1 - min(1, tested / max(inside, 1e-300)))
    candidates = tuple(
        Candidate(entry.method, entry.fitted.label, entry.error / reduced.size, float(weight), entry.fitted.cost)
        for entry, weight in zip(entries, blended.weights, strict=True)
    )
    notes = tuple(f"Dropped {failure}." for failure in search.failures)
    return Chosen(reduced, rank, whole, held_out, candidates, notes, looseness)


def _truncated(held_out: Array, reduced: Reduced) -> tuple[int, Array]:
    """How many coordinates are worth predicting, and the held-out predictions of those."""
    runs, tested = reduced.runs, ~np.isnan(held_out[:, 0])
    predicted, targets = runs.by_mode(held_out), runs.by_mode(runs.targets)[tested]
    missed, sizes = ((predicted[tested] - targets) ** 2).sum(axis=0), (targets**2).sum(axis=0)
    errors = np.cumsum(missed) + np.r_[np.cumsum(sizes[::-1])[-2::-1], 0]
    rank = int(np.flatnonzero(errors <= TRUNCATION**2 * errors.min())[0]) + 1
    # A small mode that is well predicted may be all there is of some outputs.
    rank = max(rank, int(np.flatnonzero(np.r_[True, missed[:FEW_MODES] < 0.5 * sizes[:FEW_MODES]])[-1]))
    predicted[tested, rank:] = 0
    return rank, runs.by_mode(predicted, back=True)
