"""What every fitted map offers: one formula, its exact derivative and its cost."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.maps.dual import jacobian

# A NumPy array, a JAX array, a `Dual` or a value of an ONNX graph. Formulas use only what all four support.
type Tensor = Any
# Points in a block of evaluation: members hold about 2,000 numbers for each.
EVALUATED = 2_000


class Map(ABC):
    """Immutable data that take rows (n, in) to new rows (n, out)."""

    @abstractmethod
    def apply(self, xp: Any, x: Tensor) -> Tensor:
        """The formula. `xp` is the array module, `numpy` or `jax.numpy`. It must not change `x` or assign to items."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """The time for one row, roughly, in multiplications of a matrix product."""

    @property
    def is_formula(self) -> bool:
        """False if it calls a user's function, which takes NumPy arrays alone and cannot be saved."""
        parts = (own for value in vars(self).values() for own in (value if isinstance(value, tuple) else [value]))
        return all(part.is_formula for part in parts if isinstance(part, Map))

    @property
    def block_rows(self) -> int:
        """NumPy evaluates at most this many rows at a time, so that temporaries stay in the processor's cache."""
        return sys.maxsize

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(x, np.ndarray) and len(x) > self.block_rows:
            return in_blocks(partial(self.apply, np), x, self.block_rows)
        return self.apply(x.__array_namespace__(), x)

    def jacobian(self, x: Array) -> Array:
        """(n, in, out), exact to round-off."""
        return jacobian(self, x)


def in_blocks(function: Callable[[Array], Array], x: Array, count: int) -> Array:
    """`function` of the rows of `x`, `count` at a time."""
    first = function(x[:count])
    if len(x) <= count:
        return first
    result = np.empty((len(x), *first.shape[1:]))
    result[:count] = first
    for start in range(count, len(x), count):
        result[start : start + count] = function(x[start : start + count])
    return result
