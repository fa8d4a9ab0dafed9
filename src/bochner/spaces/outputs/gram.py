"""The inner product of V, ⟨u, v⟩ = uᵀGv, and the checks on a user's G."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from bochner.arrays import Array, blocks, real_array
from bochner.errors import InputError

# Relative asymmetry or negativity up to this is round-off: matrices often pass through single precision or text.
ROUND_OFF = 1e-6
# Up to these sizes a factorisation proves G semi-definite in about a second. Past them, the reduction
# tests G on the span of the runs, which is all of G that a fit uses.
LARGEST_FACTORED_DENSE = 4_000
LARGEST_FACTORED_SPARSE = 20_000

INDEFINITE = "gram is indefinite: some field would have a negative squared norm. Pass a mass or stiffness matrix."


def checked_gram(gram: Any, size: int) -> Any:
    """`gram` as a symmetric positive semi-definite (size, size) sparse or dense array. None stays None."""
    if gram is None:
        return None
    if sparse.issparse(gram):
        real_array(sparse.coo_array(gram).data, "gram")
    else:
        gram = real_array(gram, "gram")
        if gram.shape != (size, size) and gram.size == size:
            gram = sparse.diags_array(gram.ravel().astype(float))
    if gram.shape != (size, size):
        raise InputError(
            f"gram has the wrong size, {gram.shape}: each run has {size} outputs, "
            f"so pass {size} weights or a {size}×{size} matrix."
        )
    matrix: Any = sparse.csr_array(gram, dtype=float) if sparse.issparse(gram) else np.asarray(gram, dtype=float)
    largest = abs(matrix).max()
    if not np.isfinite(largest):
        raise InputError("gram holds NaN or infinite entries.")
    if largest == 0:
        raise InputError("gram is zero, so every field would have norm 0.")
    if (asymmetry := abs(matrix - matrix.T).max()) > ROUND_OFF * largest:
        raise InputError(
            "gram is not symmetric. Pass both triangles of the matrix, as it is before boundary rows are replaced."
        )
    if asymmetry:
        matrix = (matrix + matrix.T) / 2
    if matrix.diagonal().min() < -ROUND_OFF * largest or not _is_semidefinite(matrix, ROUND_OFF * largest):
        raise InputError(INDEFINITE)
    return matrix


def _is_semidefinite(matrix: Any, shift: float) -> bool:
    size = matrix.shape[0]
    if not sparse.issparse(matrix):
        return size > LARGEST_FACTORED_DENSE or linalg.lapack.dpotrf(matrix + shift * np.eye(size))[1] == 0
    if size > LARGEST_FACTORED_SPARSE:
        return True
    from scipy.sparse.linalg import splu

    # Without row pivoting LU is LDLᵀ, and D has the signs of the eigenvalues (Sylvester's law of inertia).
    shifted = (matrix + shift * sparse.eye_array(size)).tocsc()
    try:
        factors = splu(shifted, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).all())


def inner_products(fields: Array, gram: Any) -> Array:
    """F G Fᵀ for the (n, K) fields F, in blocks over K."""
    if gram is None:
        return fields @ fields.T
    total = np.zeros((len(fields), len(fields)))
    for block in blocks(fields.shape[1], len(fields)):
        rows = gram[block]
        if sparse.issparse(rows):
            touched = np.unique(rows.indices)
            total += fields[:, block] @ (rows[:, touched] @ fields.T[touched])
        else:
            total += fields[:, block] @ (rows @ fields.T)
    return (total + total.T) / 2


def euclidean_factor(products: Array) -> Array:
    """M with M Mᵀ = `products`, which is positive semi-definite. Small rows keep their relative accuracy."""
    sizes = np.sqrt(np.maximum(products.diagonal(), 0))
    energy, axes = np.linalg.eigh(products / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2))
    return sizes[:, None] * axes * np.sqrt(np.maximum(energy, 0))
