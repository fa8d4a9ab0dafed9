"""What every kind of input offers.

An input has three forms. Users give *values*, which may be labels. A *table* holds those as floats, with a text
category as its position in the list. Methods see *reference coordinates*, which are centred and of order 1.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner.arrays import Array, real_array
from bochner.records import record

# Each link, and its inverse.
LINKS: dict[str, tuple[Any, Any]] = {
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "asinh": (np.arcsinh, np.sinh),
}


class Variable(ABC):
    """One named input. It takes `width` columns of a table, and has one reference coordinate for each of `laws`."""

    has_labels = False  # whether its values are text

    @property
    def width(self) -> int:
        return 1

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @property
    @abstractmethod
    def laws(self) -> tuple[Scalar, ...]:
        """The marginal distribution of each reference coordinate."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def from_unit(self, levels: Array) -> Array:
        """Reference points (n, len(laws)) with this distribution, from uniform points of the unit cube."""

    @abstractmethod
    def from_reference(self, t: Array) -> Array:
        """(n, width) columns of a table, from reference points."""

    def encode(self, values: Any, name: str) -> Array:
        """(n, width) columns of a table, from a user's values."""
        return real_array(values, name).astype(float).reshape(-1, 1)

    def decode(self, column: Array) -> list[Any]:
        """A user's values, from one column of a table."""
        return list(column.tolist())

    def unexpected(self, columns: Array) -> Array | None:
        """(n,): the rows that the variable cannot take although they lie within its bounds. None if it takes all."""
        return None

    def matches(self, other: Variable) -> bool:
        """Whether the two have the same distribution, but for round-off."""
        if (self.width, len(self.laws)) != (other.width, len(other.laws)):
            return False
        levels = np.linspace(0.001, 0.999, 211)[:, None] * np.ones(len(self.laws))
        mine, theirs = (variable.from_reference(variable.from_unit(levels)) for variable in (self, other))
        return bool(np.abs(mine - theirs).max() <= 1e-9 * np.ptp(mine) + 1e-14 * np.abs(mine).max())


@record("fixed")
class Fixed(Variable):
    value: float

    @property
    def bounds(self) -> tuple[float, float]:
        return self.value, self.value

    @property
    def laws(self) -> tuple[Scalar, ...]:
        return ()

    @property
    def description(self) -> str:
        return f"fixed at {self.value:.6g}"

    def from_unit(self, levels: Array) -> Array:
        return levels

    def from_reference(self, t: Array) -> Array:
        return np.full((len(t), 1), self.value)


class Scalar(Variable):
    """x = shift + unit · link⁻¹(centre + scale · t), for one reference coordinate t, with low ≤ x ≤ high."""

    if TYPE_CHECKING:
        low: float
        high: float
        centre: float
        scale: float
    link: str = "linear"
    shift: float = 0.0
    unit: float = 1.0

    @property
    def laws(self) -> tuple[Scalar, ...]:
        return (self,)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    @property
    def count(self) -> float:
        """How many values it can take."""
        return np.inf

    @abstractmethod
    def recurrence(self, degree: int) -> Array:
        """Rows a and b of t·pₙ = bₙ₊₁pₙ₊₁ + aₙpₙ + bₙpₙ₋₁ for the orthonormal polynomials of t, n ≤ degree."""

    def from_reference(self, t: Array) -> Array:
        return np.clip(self.shift + self.unit * LINKS[self.link][1](self.centre + self.scale * t), self.low, self.high)


def lanczos_recurrence(nodes: Array, weights: Array, degree: int) -> Array:
    """`Scalar.recurrence` for a discrete measure. Its polynomials end one below the number of nodes."""
    vectors, a, b = [np.sqrt(weights / weights.sum())], np.zeros(degree + 1), np.r_[0.0, np.ones(degree + 1)]
    for k in range(min(degree + 1, len(nodes) - 1)):
        following, earlier = nodes * vectors[k], np.array(vectors)
        a[k] = following @ vectors[k]
        for _ in range(2):  # twice is enough for orthogonality to round-off
            following = following - (earlier @ following) @ earlier
        b[k + 1] = np.linalg.norm(following)
        vectors.append(following / b[k + 1])
    return np.array([a, b[:-1]])
