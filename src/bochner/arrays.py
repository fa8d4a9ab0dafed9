"""Array types, conversion of what users pass, and blocking."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bochner.errors import InputError

Array = NDArray[Any]

# Numbers in one block of streamed work: 32 MB keeps BLAS at full speed and temporaries small.
BLOCK = 4_000_000


def blocks(count: int, width: int, budget: int = BLOCK) -> Iterator[slice]:
    """Slices of `range(count)` such that each, at `width` numbers an item, holds about `budget` numbers."""
    step = max(1, budget // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def real_array(data: Any, name: str) -> Array:
    """`data` as an array of real numbers. One that is so already, such as a memory map, is not copied."""
    if np.ma.is_masked(data):
        data = data.astype(float).filled(np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind in "fiub":
            return array
        if array.dtype.kind != "c":
            return array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    raise InputError(f"{name} is complex. Pass the real and imaginary parts as separate columns.")


def squares(rows: Array) -> Array:
    """The squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def rms(rows: Array) -> float:
    """The root mean square of the rows' norms: the empirical Bochner norm of V-orthonormal coordinates."""
    return float(np.sqrt(squares(rows).mean()))


def consecutive(lengths: Iterable[int]) -> list[slice]:
    """Slices of these lengths that follow each other from 0."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]
