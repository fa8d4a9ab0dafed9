"""Operations that the array modules lack, or spell differently. Each kind of tensor may register its own version."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array

# Iterations of `truncated_inverse`. They separate singular values that differ from the cutoff by 0.01% or more.
SQUARINGS, PURIFICATIONS = 14, 30


@singledispatch
def sparse_product(x: Any, weights: sparse.csr_array) -> Any:
    """x @ weights.T"""
    return x @ weights.toarray().T


@sparse_product.register
def _sparse_product(x: np.ndarray, weights: sparse.csr_array) -> Array:
    return (weights @ x.T).T


@singledispatch
def replace_rows(rows: Any, mask: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """`rows` (n, k), with those in `mask` (n,) taken from `function` of the same rows of the arguments."""
    return rows.__array_namespace__().where(mask[:, None], function(*arguments), rows)


@replace_rows.register
def _replace_rows(rows: np.ndarray, mask: Array, function: Callable[..., Array], *arguments: Array) -> Array:
    if mask.any():
        rows[mask] = function(*(argument[mask] for argument in arguments))
    return rows


def truncated_inverse(xp: Any, matrices: Any, cutoff: float) -> Any:
    """The pseudo-inverses of (n, r, r) matrices, without singular values below `cutoff` times the largest.

    This is Pan and Schreiber's iteration. Unlike an SVD it needs only products, so it can be written in ONNX.
    """

    def inner(first: Any, second: Any) -> Any:
        return (first * second).sum(2).sum(1)[:, None, None]

    power = normal = matrices.mT @ matrices
    for _ in range(SQUARINGS):
        power = power @ power / inner(power, power)
    largest = inner(power, normal)  # the largest σ², since `power` is now a projection of trace 1 on its direction
    # Newton-Schulz steps take each eigenvalue t of inverse @ matrices to 1 − (1 − t)². That of the cutoff ends at 1/2.
    steps = math.ceil(-2 * math.log2(cutoff))
    inverse = matrices.mT * ((1 - 0.5 ** (0.5**steps)) / cutoff**2 / largest)
    for _ in range(steps):
        inverse = 2 * inverse - inverse @ matrices @ inverse
    # Then t ← 3t² − 2t³ drives those above 1/2 to 1, and the others to 0.
    for _ in range(PURIFICATIONS):
        projection = inverse @ matrices
        inverse = (3 * projection - 2 * (projection @ projection)) @ inverse
    return inverse
