"""Values of very different sizes within one quantity, such as a pressure in pascals beside a strain.

In the Euclidean norm the small ones count for nothing, and one model of them all would ignore them. A few such
columns become quantities of their own. A long array is fitted in groups of like size, which are then joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import counted
from bochner.fitting.reduced import Reduced
from bochner.fitting.selection import Selection, widest_box
from bochner.model.held_out import HeldOut, common_rows
from bochner.names import split_unit
from bochner.spaces.outputs.outputs import FEW, Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis, ColumnBlocks

# Values fall apart where their ranges, in order, jump by this factor; or if they are few and span it.
SCALE_GAP = 100.0
MOST_GROUPS = 4
# Ranges below this share of a column's own size, or of the largest range, are round-off.
OWN_ROUND_OFF, SHARED_ROUND_OFF = 1e-12, 1e-24
# A group of small outputs that is predicted no better than this is a solver's round-off, and gets no note.
NOISE = 0.9


@dataclass(frozen=True)
class Masked:
    """`ColumnBlocks` in which those outside a group are zero."""

    values: ColumnBlocks
    mask: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        return self.values[key] * self.mask[key[1]]


def separate_mixed_columns(runs: RunTable) -> Outputs:
    """The runs' outputs, with each short vector of very unlike values split into single quantities."""
    outputs = runs.outputs
    if outputs.shape is None or len(outputs.shape) != 1:
        return outputs
    quantities, positions = [], []
    for k, quantity in enumerate(outputs):
        columns = np.arange(outputs.size)[outputs.columns[k]] if quantity.size <= FEW else None
        if columns is not None and len(columns) > 1 and quantity.mesh is None and _are_unlike(runs.fields(k)):
            for label, column in zip(quantity.value_labels(), columns, strict=True):
                quantities.append(Quantity(split_unit(label)[0], (), quantity.unit, labels=(label,)))
                positions.append(np.array([column]))
        else:
            quantities.append(quantity)
            positions += outputs.positions[k : k + 1] if outputs.positions else []
    return outputs if len(quantities) == len(outputs) else Outputs(tuple(quantities), outputs.shape, tuple(positions))


def _are_unlike(values: ColumnBlocks) -> bool:
    ranges, varies = _ranges(values)
    return bool(varies.any() and ranges[varies].max() > SCALE_GAP * ranges[varies].min())


def _ranges(values: ColumnBlocks) -> tuple[Array, Array]:
    """Each column's range, and whether that is more than round-off."""
    ranges, sizes = np.empty((2, values.shape[1]))
    for block in blocks(values.shape[1], values.shape[0]):
        part = values[:, block]
        low, high = part.min(axis=0), part.max(axis=0)
        ranges[block], sizes[block] = high - low, np.maximum(high, -low)
    return ranges, (ranges > OWN_ROUND_OFF * sizes) & (ranges > SHARED_ROUND_OFF * ranges.max())


def groups_by_scale(values: ColumnBlocks) -> list[ColumnBlocks]:
    """The columns in groups, the largest first. They add up to `values`."""
    ranges, varies = _ranges(values)
    ordered = np.sort(ranges[varies])
    jumps = ordered[1:] / ordered[:-1]
    cuts = np.sort([ordered[k + 1] for k in np.argsort(-jumps)[: MOST_GROUPS - 1] if jumps[k] > SCALE_GAP])
    if not len(cuts):
        return [values]
    level = np.where(varies, np.searchsorted(cuts, ranges, "right"), len(cuts))
    return [Masked(values, level == k) for k in range(len(cuts), -1, -1)]


def join_groups(groups: Sequence[Selection]) -> Selection:
    """One model from those of the groups. Its error is in the Euclidean norm of all their columns."""
    first = groups[0]
    if len(groups) == 1:
        return first
    owners = np.concatenate([np.full(len(group.reduced.basis.vectors), k) for k, group in enumerate(groups)])
    dropped = np.concatenate([np.arange(len(group.reduced.basis.vectors)) >= group.rank for group in groups])
    order, rank = np.argsort(dropped, kind="stable"), int(np.count_nonzero(~dropped))
    units = np.array([group.reduced.scale / first.reduced.scale for group in groups])
    basis = Basis(
        np.sum([group.reduced.basis.offset for group in groups], axis=0),
        np.vstack([group.reduced.basis.vectors for group in groups])[order],
        linalg.block_diag(*(unit * _metric(group) for unit, group in zip(units, groups, strict=True)))[order],
    )
    runs = replace(first.reduced.runs, targets=np.hstack([group.reduced.runs.targets for group in groups])[:, order])
    size = float(np.linalg.norm(units * [group.reduced.size for group in groups]))
    placements = [np.eye(rank)[owners[order[:rank]] == k] for k in range(len(groups))]
    rows = common_rows(group.held_out for group in groups)
    return replace(
        first,
        reduced=Reduced(runs, basis, first.reduced.scale, size),
        rank=rank,
        terms=tuple(
            (member, matrix @ place) for g, place in zip(groups, placements, strict=True) for member, matrix in g.terms
        ),
        held_out=HeldOut(rows, np.hstack([group.held_out.at(rows) for group in groups])[:, order]),
        box=widest_box(groups),
        notes=(
            *first.notes,
            *(_described(group) for group in groups[1:] if group.held_out.error < NOISE * group.reduced.size),
        ),
    )


def _metric(group: Selection) -> Array:
    basis = group.reduced.basis
    return np.eye(len(basis.vectors)) if basis.metric is None else basis.metric


def _described(group: Selection) -> str:
    count = int(np.count_nonzero(group.reduced.basis.vectors.any(axis=0)))
    return (
        f"Fitted apart, with a relative error of {group.held_out.error / group.reduced.size:.1e}: "
        f"{counted(count, 'much smaller output')}. Name them as a quantity to have them judged on their own scale."
    )
