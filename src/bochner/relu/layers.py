"""Lists of sparse affine layers with a ReLU between neighbours, and the ways to put them together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError

type Layers = Sequence[tuple[sparse.csr_array, Array]]
type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix

# The limit on nonzero weights. A network of this size holds about 600 MB.
LARGEST_SIZE = 50_000_000


def check_size(size: float) -> None:
    if size > LARGEST_SIZE:
        raise InputError(
            f"The network would have about {size:.1e} weights, past the limit of {LARGEST_SIZE:.0e}. "
            "Use fewer terms or outputs, or a larger tolerance."
        )


def linear(matrix: MatrixLike, shift: ArrayLike = 0.0) -> Layers:
    """x ↦ Wx + b, with no hidden layer."""
    weights = sparse.csr_array(matrix, dtype=float, copy=True)
    weights.eliminate_zeros()
    weights.sort_indices()
    return [(weights, np.zeros(weights.shape[0]) + np.asarray(shift))]


def picking(columns: Sequence[int] | Array, count: int, factors: Array | float = 1.0) -> sparse.csr_array:
    """The matrix whose row k is `factors[k]` times the unit vector `columns[k]`."""
    rows = np.arange(len(columns))
    return sparse.csr_array((np.zeros(len(rows)) + factors, (rows, np.asarray(columns, int))), shape=(len(rows), count))


def in_turn(*parts: Layers) -> Layers:
    """The composition, first part first. Adjacent affine maps are merged into one, so depths add."""
    layers = list(parts[0])
    for (weights, shift), *rest in parts[1:]:
        layers[-1:] = [*linear(weights @ layers[-1][0], weights @ layers[-1][1] + shift), *rest]
    return layers


def beside(*parts: Layers) -> Layers:
    """The parallelisation of parts of equal depth, each on its own inputs: block-diagonal weights."""
    return [
        (sparse.block_diag([w for w, _ in level], format="csr"), np.concatenate([b for _, b in level]))
        for level in zip(*parts, strict=True)
    ]


def copies(layers: Layers, count: int) -> Layers:
    """`beside` for many copies of one part."""
    return [(sparse.kron(sparse.eye_array(count), w, format="csr"), np.tile(b, count)) for w, b in layers]


def carry(lowest: Array, depth: int) -> Layers:
    """The identity on values above `lowest`. A shift makes them non-negative, so each costs one weight a layer."""
    identity, shift = sparse.eye_array(len(lowest), format="csr"), np.maximum(-lowest, 0)
    unchanged = (identity, np.zeros_like(shift))
    if depth == 0:
        return [unchanged]
    return [(identity, shift), *[unchanged] * (depth - 1), (identity, -shift)]
