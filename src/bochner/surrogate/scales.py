"""Outputs in very different units, such as a pressure in pascals beside a strain.

In the Euclidean norm the small ones count for nothing, and a shared model would ignore them. Weighting them up would
let a column of noise spoil the rest. So each group of like size gets its own model, and those are joined.
"""

from dataclasses import dataclass, replace

import numpy as np

from bochner.arrays import Array, blocks
from bochner.methods.maps import Affine, Sum, chain
from bochner.spaces.reduction import Basis, Columns
from bochner.surrogate.automatic import Chosen
from bochner.surrogate.reduced import Reduced

# Groups are split where the outputs' deviations, in order, jump by this factor. One field's never do.
GAP = 100.0
MOST_GROUPS = 4
# Deviations below this share of a column's own size, or of the largest deviation, are round-off.
OWN_ROUND_OFF, SHARED_ROUND_OFF = 1e-12, 1e-24


@dataclass(frozen=True)
class Masked:
    """`Columns` in which those outside a group are zero."""

    values: Columns
    mask: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.values[key] * self.mask[key[1]]


def groups(values: Columns) -> list[Columns]:
    """The outputs in groups, the largest first. They add up to `values`."""
    ranges, sizes = np.empty((2, values.shape[1]))
    for block in blocks(values.shape[1], values.shape[0]):
        part = values[:, block]
        low, high = part.min(axis=0), part.max(axis=0)
        ranges[block], sizes[block] = high - low, np.maximum(high, -low)
    real = (ranges > OWN_ROUND_OFF * sizes) & (ranges > SHARED_ROUND_OFF * ranges.max())
    ordered = np.sort(ranges[real])
    jumps = ordered[1:] / ordered[:-1]
    cuts = np.sort([ordered[k + 1] for k in np.argsort(-jumps)[: MOST_GROUPS - 1] if jumps[k] > GAP])
    if not len(cuts):
        return [values]
    level = np.where(real, np.searchsorted(cuts, ranges, "right"), len(cuts))
    return [Masked(values, level == k) for k in range(len(cuts), -1, -1)]


def joined(parts: list[Chosen]) -> Chosen:
    """One model from those of the groups. Its error is still in the Euclidean norm of all the outputs."""
    first = parts[0]
    if len(parts) == 1:
        return first
    owners = np.concatenate([np.full(len(part.reduced.basis.vectors), k) for k, part in enumerate(parts)])
    dropped = np.concatenate([np.arange(len(part.reduced.basis.vectors)) >= part.rank for part in parts])
    order, rank = np.argsort(dropped, kind="stable"), int(np.count_nonzero(~dropped))
    units = np.array([part.reduced.scale / first.reduced.scale for part in parts])
    basis = Basis(
        np.sum([part.reduced.basis.offset for part in parts], axis=0),
        np.vstack([part.reduced.basis.vectors for part in parts])[order],
        np.diag(units[owners[order]]),
    )
    runs = replace(first.reduced.runs, targets=np.hstack([part.reduced.runs.targets for part in parts])[:, order])
    size = float(np.linalg.norm(units * [part.reduced.size for part in parts]))
    places = [np.eye(rank)[owners[order[:rank]] == k] for k in range(len(parts))]
    return Chosen(
        Reduced(runs, basis, first.reduced.scale, size),
        rank,
        Sum(tuple(chain(part.map, Affine(place)) for part, place in zip(parts, places, strict=True))),
        np.hstack([part.held_out for part in parts])[:, order],
        first.candidates,
        (*first.notes, *(_described(part) for part in parts[1:])),
        first.looseness,
    )


def _described(part: Chosen) -> str:
    count = np.count_nonzero(part.reduced.basis.vectors.any(axis=0))
    error = part.reduced.validated(part.held_out, part.rank).error
    return (
        f"{count} much smaller output{'s were' if count > 1 else ' was'} fitted apart, with a relative error of "
        f"{error:.1e}. Weights in `gram` would make them count in the error above."
    )
