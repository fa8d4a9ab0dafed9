"""Inputs that take separate values: integers, the levels of a design, categories and switches."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing
from bochner.names import find_names, loose, match_names, named_columns
from bochner.records import record
from bochner.spaces.inputs.variables import Scalar, Variable, lanczos_recurrence

MOST_CATEGORIES = 200
MOST_INTEGERS = 1_000_000
# The probability that is cut from each end of an unbounded integer distribution.
TAIL = 1e-12
SWITCH_WORDS = {"true": 1.0, "yes": 1.0, "on": 1.0, "false": 0.0, "no": 0.0, "off": 0.0}


class Discrete(Scalar):
    """It takes the numbers `values` with the probabilities `p`."""

    if TYPE_CHECKING:
        values: Array
        p: Array

    def __post_init__(self) -> None:
        low, high = float(self.values.min()), float(self.values.max())
        centre = float(self.p @ self.values)
        scale = float(np.sqrt(self.p @ (self.values - centre) ** 2)) or 1.0
        self.__dict__.update(low=low, high=high, centre=centre, scale=scale)

    @property
    def count(self) -> float:
        return len(self.values)

    @property
    def laws(self) -> tuple[Scalar, ...]:
        return (self,) if len(self.values) > 1 else ()

    @cached_property
    def nodes(self) -> Array:
        """The values in the reference coordinate."""
        return (self.values - self.centre) / self.scale

    def from_unit(self, levels: Array) -> Array:
        return self.nodes[np.searchsorted(np.cumsum(self.p)[:-1], levels, "right")]

    def from_reference(self, t: Array) -> Array:
        return self.values[self.nearest(self.centre + self.scale * t)] if t.size else np.full((len(t), 1), self.low)

    def recurrence(self, degree: int) -> Array:
        return lanczos_recurrence(self.nodes, self.p, degree)

    def nearest(self, x: Array) -> Array:
        """The position in `values` of the one that is nearest to each entry."""
        order = np.argsort(self.values)
        return order[np.searchsorted((self.values[order[1:]] + self.values[order[:-1]]) / 2, x)]


@record("integer")
class Integer(Discrete):
    """A SciPy discrete distribution. A model takes it to be ordered, and smooth between its values."""

    values: Array
    p: Array
    open_ended: bool = False  # whether a tail was cut, so that values beyond these are possible

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.open_ended:
            self.__dict__["high"] = np.inf

    @property
    def description(self) -> str:
        if np.ptp(self.p) < 1e-12 and (np.diff(self.values) == 1).all():
            return f"whole numbers, {self.low:g} to {self.high:g}"
        return f"discrete from {self.low:g}, mean {self.centre:.4g}, deviation {self.scale:.4g}"

    def decode(self, column: Array) -> list[Any]:
        return [int(x) if x.is_integer() else x for x in column.tolist()]

    def unexpected(self, columns: Array) -> Array:
        x = columns[:, 0]
        return (np.abs(x - self.values[self.nearest(x)]) > 1e-6) & (x < self.values[-1])


@record("levels")
class Levels(Discrete):
    """The few values that an undeclared input took in the runs. Statistics use these, but any value between is
    valid."""

    values: Array
    p: Array

    @property
    def description(self) -> str:
        return f"the values {listing(f'{value:.6g}' for value in self.values)}"

    def from_reference(self, t: Array) -> Array:
        x = self.centre + self.scale * t
        nearest = self.values[self.nearest(x)]
        return np.where(np.abs(x - nearest) < 1e-12 * self.scale, nearest, x)


@record("choice")
class Choice(Discrete):
    """An input that is one of a list of categories, which have no order.

    Parameters
    ----------
    categories : sequence of str, of numbers or of bool
        `[False, True]` is a switch. Text is matched in any letter case.
    p : sequence of float, optional
        The probability of each. By default they are equally likely.

    Examples
    --------
    >>> inputs = bochner.Inputs({"material": bochner.Choice(["steel", "alu"], p=[0.7, 0.3]), "load": (1, 2)})
    >>> inputs.sample(1)[0, 0]
    'steel'
    """

    categories: Any
    p: Any = None

    def __post_init__(self) -> None:
        categories = _checked_categories(self.categories)
        text = any(isinstance(category, str) for category in categories)
        values = np.arange(len(categories), dtype=float) if text else np.array(categories, dtype=float)
        self.__dict__.update(categories=categories, p=_checked_probabilities(self.p, categories))
        self.__dict__.update(values=values, has_labels=text)
        super().__post_init__()

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The categories as text."""
        return tuple(map(as_text, self.categories))

    @property
    def description(self) -> str:
        return listing(f"{label} ({share:.0%})" for label, share in zip(self.labels, self.p, strict=True))

    def positions(self, values: Any) -> Array:
        """The position of each value among the categories, or −1 if it is none of them."""
        entries = np.asarray(values, dtype=object).ravel().tolist()
        known = {entry: self._position(entry) for entry in set(entries)}
        return np.array([known[entry] for entry in entries], dtype=int)

    def encode(self, values: Any, name: str) -> Array:
        positions = self.positions(values)
        if (positions < 0).any():
            row = int(np.argmin(positions))
            raise InputError(
                f"{name} is {np.asarray(values, dtype=object).ravel()[row]!r} in row {row} (counted from 0), "
                f"but its categories are {listing(self.labels, 30)}."
            )
        return self.values[positions, None]

    def decode(self, column: Array) -> list[Any]:
        return [self.categories[position] for position in self.nearest(column)]

    def unexpected(self, columns: Array) -> Array:
        return ~np.isin(columns[:, 0], self.values)

    def matches(self, other: Variable) -> bool:
        return isinstance(other, Choice) and self.labels == other.labels and np.allclose(self.p, other.p, 1e-9, 0)

    def _position(self, entry: Any) -> int:
        text = as_text(entry)
        if len(found := find_names([text], self.labels)[0]) == 1 and loose(self.labels[found[0]]) == loose(text):
            return found[0]
        if self.has_labels:
            return -1
        try:
            number = SWITCH_WORDS[loose(text)] if loose(text) in SWITCH_WORDS else float(text)
        except ValueError:
            return -1
        position = int(self.nearest(np.array(number)))
        return position if math.isclose(number, self.values[position], rel_tol=1e-6) else -1

    def __repr__(self) -> str:
        return f"Choice({self.description})"


def as_text(value: Any) -> str:
    """A value as it is written in files: a switch as true or false, and a whole number without a decimal point."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value)


def _checked_categories(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | Mapping | set) or not isinstance(given, Iterable):
        raise InputError(f'Choice needs a list of categories, such as ["steel", "alu"], not {given!r}.')
    categories = tuple(entry.item() if isinstance(entry, np.generic) else entry for entry in given)
    if not 0 < len(categories) <= MOST_CATEGORIES:
        raise InputError(f"Choice takes 1 to {MOST_CATEGORIES} categories, not {len(categories):,}.")
    for entry in categories:
        if not (entry.strip() if isinstance(entry, str) else isinstance(entry, Real) and math.isfinite(entry)):
            raise InputError(f"Each category of a Choice must be text, a number or a switch, not {entry!r}.")
    if len(set(categories)) < len(categories) or len(set(map(as_text, categories))) < len(categories):
        raise InputError(f"The categories of a Choice must differ: {listing(categories, 30)}.")
    return categories


def _checked_probabilities(given: Any, categories: tuple[Any, ...]) -> Array:
    if given is None:
        return np.full(len(categories), 1 / len(categories))
    if (columns := named_columns(given)) is not None:
        order = match_names([as_text(c) for c in categories], [name for name, _ in columns], "p", "probability")
        given = [columns[k][1] for k in order]
    p = real_array(given, "p").astype(float)
    if p.shape != (len(categories),) or not (p > 0).all() or not abs(p.sum() - 1) <= 0.011:
        raise InputError(f"p must be {len(categories)} positive probabilities that add up to 1, not {p.tolist()}.")
    return p if abs(p.sum() - 1) < 1e-14 else p / p.sum()


def is_discrete_distribution(law: Any) -> bool:
    """SciPy's newer classes all have a `pmf`, which is zero for a continuous one."""
    if hasattr(law, "icdf"):
        return hasattr(law, "pmf") and bool(np.all(law.pmf(law.median()) > 0))
    return hasattr(law, "pmf")


def from_discrete_distribution(law: Any, name: str) -> Integer:
    quantile, upper_quantile = (law.icdf, law.iccdf) if hasattr(law, "icdf") else (law.ppf, law.isf)
    try:
        low, high = map(float, law.support())
        first = low if np.isfinite(low) else float(quantile(TAIL))
        last = high if np.isfinite(high) else float(upper_quantile(TAIL))
    except (TypeError, ValueError) as error:
        raise InputError(f"Input {name!r} must be one distribution with all its parameters given: {error}") from None
    if np.isnan(last - first):
        raise InputError(f"Input {name!r} has a distribution with invalid parameters.")
    if last - first >= MOST_INTEGERS:
        raise InputError(f"Input {name!r} takes more than {MOST_INTEGERS:,} values. Give a continuous distribution.")
    listed = getattr(getattr(law, "dist", law), "xk", None)  # from `rv_discrete(values=…)`
    values = np.arange(first, last + 1) if listed is None else np.asarray(listed - listed.min() + first, dtype=float)
    p = law.pmf(values)
    return Integer(values[p > 0], p[p > 0] / p.sum(), not np.isfinite(high))
