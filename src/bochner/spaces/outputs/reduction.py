"""The one reduction: fields to coordinates that are orthonormal in V. No solver sees K after it."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from bochner.arrays import Array, blocks, squares
from bochner.errors import InputError
from bochner.records import record
from bochner.spaces.outputs.gram import INDEFINITE, ROUND_OFF, inner_products

# Modes below this share of the fields' size are the round-off of the values themselves.
NEGLIGIBLE = 4e-15
# One eigen-decomposition of U Uᵀ resolves eigenvalues down to this share of the largest; the rest are redone.
RESOLVED = 1e-10
# A direction to which G gives less than this share of the runs' average weight is fitted as if it had that
# share, so that the part of a field that a semi-norm cannot see is still learned.
FAINT = 1e-3
# Keeps the Cholesky factorisation of nearly dependent vectors going, above the round-off of their products.
JITTER = 1e-12


class ColumnBlocks(Protocol):
    """An (m, K) table that hands out float64 blocks of its columns, and so need not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: tuple[slice, Any], /) -> Array: ...


@record("basis")
class Basis:
    """field = offset + coordinates @ vectors.

    The vectors are V-orthonormal, except where G is (nearly) blind to a direction of the data. Then `metric`
    is an (r, r) matrix with ‖coordinates @ vectors‖_V = ‖coordinates @ metric‖₂.
    """

    offset: Array
    vectors: Array
    metric: Array | None = None

    def fields(self, coordinates: Array) -> Array:
        fields = coordinates @ self.vectors
        fields += self.offset
        return fields

    def in_norm(self, coordinates: Array) -> Array:
        """Rows whose Euclidean norms are the V-norms of `coordinates @ vectors`."""
        return coordinates if self.metric is None else coordinates @ self.metric

    def leading(self, rank: int) -> Basis:
        # A view would keep the dropped vectors alive, and a copy of most of them would double the memory.
        vectors = self.vectors[:rank].copy() if 4 * rank < len(self.vectors) else self.vectors[:rank]
        return replace(self, vectors=vectors, metric=None if self.metric is None else self.metric[:rank])


@dataclass(frozen=True)
class Reduction:
    basis: Basis
    coordinates: Array  # (m, r), in order of falling size
    size: float  # the root mean square of the runs' V-norms


def reduce(values: ColumnBlocks, gram: Any = None, centre: bool = True) -> Reduction:
    """Coordinates of the (m, K) `values` in a V-orthonormal basis of their span, exact to round-off.

    `gram` is None or has passed `checked_gram`. With `centre` the offset is the mean field, and a column
    that never changes is reproduced exactly.
    """
    runs, outputs = values.shape
    offset = np.zeros(outputs)
    total = 0.0
    for block in blocks(outputs, runs):
        part = values[:, block]
        total += squares(part).sum()
        if centre:
            offset[block] = part[0] + (part - part[0]).mean(axis=0)
    floor = NEGLIGIBLE * np.sqrt(total)
    left, singular, vectors = (_tall if runs >= outputs else _wide)(values, offset, floor)
    offset_square = max(float(inner_products(offset[None], gram)[0, 0]), 0.0)
    if not len(vectors):
        return Reduction(Basis(offset, vectors), left, np.sqrt(offset_square))

    # Throughout, values − offset = left @ core @ (change @ vectors), and only small matrices are decomposed.
    core, change = _euclidean(singular, vectors, floor)
    core, change, weights = _weighted(core, change, vectors, gram)
    turn, singular, rotation = linalg.svd(core, full_matrices=False)
    left = left @ turn
    # Fixing the signs makes the coordinates independent of the basis in which the fields were given.
    signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(singular))])
    rotation *= signs[:, None]
    change = rotation @ change
    for block in blocks(outputs, len(vectors)):
        vectors[: len(change), block] = change @ vectors[:, block]
    basis = Basis(offset, vectors[: len(change)], None if (weights == 1).all() else rotation * weights)
    coordinates = left * (singular * signs)
    return Reduction(basis, coordinates, float(np.sqrt(offset_square + squares(basis.in_norm(coordinates)).mean())))


def _tall(values: ColumnBlocks, offset: Array, floor: float) -> tuple[Array, Array, Array]:
    """The singular value decomposition of values − offset above `floor`, when there are more runs than outputs."""
    centred = values[:, slice(None)] - offset
    moving = np.flatnonzero(centred.any(axis=0))
    _, singular, right = np.linalg.svd(np.linalg.qr(centred[:, moving], mode="r"), full_matrices=False)
    singular = singular[singular > floor]
    vectors = np.zeros((len(singular), len(offset)))
    vectors[:, moving] = right[: len(singular)]
    return centred @ (vectors.T / singular), singular, vectors


def _wide(values: ColumnBlocks, offset: Array, floor: float) -> tuple[Array, Array, Array]:
    """The same, nearly orthonormal, from the m×m matrix U Uᵀ. Squaring loses the small modes, so the rows'
    combinations that it could not resolve are formed from the data and decomposed again."""
    runs, outputs = values.shape
    pending: Array | None = None
    kept, sizes = [], []
    while pending is None or pending.shape[1]:
        products: Any = 0.0
        for block in blocks(outputs, runs):
            part = values[:, block] - offset[block]
            part = part if pending is None else pending.T @ part
            products += part @ part.T
        energy, directions = linalg.eigh(products, driver="evd")
        directions = directions if pending is None else pending @ directions
        unresolved = energy <= max(RESOLVED * energy[-1], floor**2)
        kept.append(directions[:, ~unresolved])
        sizes.append(np.sqrt(energy[~unresolved]))
        if RESOLVED * 1e-4 * energy[-1] <= floor**2:  # all above the floor was well above this round's round-off
            rest = unresolved & (energy > floor**2)
            kept.append(directions[:, rest])
            sizes.append(np.sqrt(energy[rest]))
            break
        pending = directions[:, unresolved]
    order = np.argsort(-np.concatenate(sizes))
    left, singular = np.hstack(kept)[:, order], np.concatenate(sizes)[order]
    vectors = np.empty((len(singular), outputs))
    for block in blocks(outputs, runs):
        vectors[:, block] = (left / singular).T @ (values[:, block] - offset[block])
    return left, singular, vectors


def _euclidean(singular: Array, vectors: Array, floor: float) -> tuple[Array, Array]:
    """Gram-Schmidt from the largest mode down. Round-off leaks large modes into the smallest; what is left of
    those afterwards may fall below `floor`, and goes."""
    products = inner_products(vectors, None)
    lower = linalg.cholesky(products + np.diag(JITTER * products.diagonal()), lower=True)
    turn, singular, rotation = linalg.svd(singular[:, None] * lower)
    rank = max(1, np.count_nonzero(singular > floor))
    return (turn * singular)[:, :rank], linalg.solve_triangular(lower, rotation[:rank].T, lower=True, trans="T").T


def _weighted(core: Array, change: Array, vectors: Array, gram: Any) -> tuple[Array, Array, Array]:
    """From the Euclidean norm to V's. Also gives each new vector's V-norm, which is 1 unless it is faint."""
    if gram is None:
        return core, change, np.ones(len(change))
    seen, axes = linalg.eigh(change @ inner_products(vectors, gram) @ change.T, driver="evd")
    largest = abs(gram).max()
    if seen[0] < -ROUND_OFF * largest:
        raise InputError(INDEFINITE)
    seen = np.where(seen > NEGLIGIBLE * largest, seen, 0.0)
    core, change = core @ axes, axes.T @ change
    energy = squares(core.T)
    fitted = np.maximum(seen, FAINT * max(energy @ seen / energy.sum(), RESOLVED * largest))
    return core * np.sqrt(fitted), change / np.sqrt(fitted)[:, None], np.sqrt(seen / fitted)
