"""A distilled network, alone or blended with the other members, as one quantity's model."""

from dataclasses import replace
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks, rms
from bochner.fitting.field.distilling import Distilled
from bochner.fitting.reduced import Reduced
from bochner.fitting.selection import Selection
from bochner.maps.base import Map
from bochner.methods.field import training
from bochner.methods.field.ensemble import MEMBERS
from bochner.model.held_out import HeldOut
from bochner.spaces.outputs.gram import euclidean_factor, inner_products
from bochner.spaces.outputs.reduction import Basis, ColumnBlocks

LABEL = f"field network ({MEMBERS} of {training.DEPTH}×{training.WIDTH})"
# At least this share of the squared error on new runs is taken to lie where held-out runs showed it.
LEAST_UNSEEN = 0.1


def assembled(
    others: Selection,
    network: Distilled,
    weight: float,
    fields: ColumnBlocks | Array,
    missed: HeldOut,
    error: float,
    gram: Any,
) -> Selection:
    """`weight` of the network and the rest of `others`, on both their bases.

    `fields` are the runs, and `missed` has whole fields of residuals, which are scaled to the `error` of the blend, in
    the units of `others`.
    """
    before, rank = others.reduced, len(network.vectors)
    extra = others.rank if weight < 1 else 0
    variances = np.r_[weight**2 * network.variances, (1 - weight) ** 2 * before.runs.targets[:, :extra].var(axis=0)]
    order, size = np.argsort(-variances, kind="stable"), rank + extra
    vectors = np.empty((size + len(missed), len(network.offset)))
    kept, place = vectors[:size], np.argsort(order)
    vectors[place[:rank]], vectors[place[rank:]] = network.vectors, before.basis.vectors[:extra]
    offset = weight * network.offset + (1 - weight) * before.basis.offset
    placing = np.eye(size)[place]
    terms: list[tuple[Map, Array]] = [(network.map, weight * placing[:rank])]
    terms += [(member, (1 - weight) * matrix @ placing[rank:]) for member, matrix in others.terms if extra]

    products = kept @ kept.T
    sizes = np.sqrt(products.diagonal()) + 1e-300
    inverse = np.linalg.pinv(products / np.outer(sizes, sizes), 1e-10, hermitian=True) / np.outer(sizes, sizes)
    targets: Any = sum((fields[:, own] - offset[own]) @ kept[:, own].T for own in blocks(len(offset), fields.shape[0]))
    inside = missed.residuals @ kept.T @ inverse
    vectors[size:] = missed.residuals - inside @ kept
    basis = Basis(offset, vectors, euclidean_factor(inner_products(vectors, gram)) / before.scale)
    residuals = np.hstack([inside, np.eye(len(missed))])
    residuals *= error / (rms(basis.in_norm(residuals)) or 1.0)
    runs = replace(before.runs, targets=np.pad(targets @ inverse, ((0, 0), (0, len(missed)))))
    reduced = Reduced(runs, basis, before.scale, before.size)
    held_out = HeldOut(missed.rows, residuals)
    return replace(others, reduced=reduced, rank=size, terms=tuple(terms), held_out=held_out, distances=(), box=None)


def final_residuals(trained: Array, validated: Array, square: float) -> Array:
    """Fields that stand for the final networks' residuals on new runs, with about this mean square.

    They are the residuals on runs that were `trained` on, which hold any noise, plus as much as it takes of those of
    the `validated` networks, which show where new runs are hard.
    """
    lacking = max(square - float(np.mean(trained**2)), LEAST_UNSEEN * square)
    return trained + validated * np.sqrt(lacking / (np.mean(validated**2) + 1e-300))
