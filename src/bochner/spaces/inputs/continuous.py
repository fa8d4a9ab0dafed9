"""Continuous inputs. Each is a map from a reference coordinate that is uniform, normal or tabulated."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.records import record
from bochner.spaces.inputs.variables import LINKS, Scalar, lanczos_recurrence

# Any other distribution is kept as its quantiles at these normal scores. The tails beyond hold 3e-12.
SCORES = np.linspace(-7, 7, 1025)
# Polynomials in x converge slowly once the far quantiles lie this many spreads out; an exponential tail reaches 33.
HEAVY_TAIL = 80.0


@dataclass(frozen=True, eq=False)
class Continuous(Scalar):
    low: float
    high: float
    centre: float
    scale: float
    link: str = "linear"
    shift: float = 0.0
    unit: float = 1.0

    @property
    def description(self) -> str:
        low, median, high = self.from_reference(self.from_unit(np.array([0.05, 0.5, 0.95])))
        return f"median {median:.4g}, 90% between {low:.4g} and {high:.4g}"


@record("uniform")
class Uniform(Continuous):
    """The reference coordinate is uniform on [−1, 1]."""

    @property
    def description(self) -> str:
        return f"{'log-uniform' if self.link == 'log' else 'uniform'}, {self.low:.6g} to {self.high:.6g}"

    def from_unit(self, levels: Array) -> Array:
        return 2 * levels - 1

    def recurrence(self, degree: int) -> Array:
        n = np.arange(degree + 1.0)
        return np.array([0 * n, n / np.sqrt(np.abs(4 * n**2 - 1))])


@record("normal")
class Normal(Continuous):
    """The reference coordinate is standard normal."""

    @property
    def description(self) -> str:
        if self.link == "log":
            return f"log-normal, {super().description}"
        return f"normal, mean {round(self.centre, 12 - int(np.log10(self.scale))):.6g}, deviation {self.scale:.6g}"

    def from_unit(self, levels: Array) -> Array:
        return normal_scores(levels)

    def recurrence(self, degree: int) -> Array:
        n = np.arange(degree + 1.0)
        return np.array([0 * n, np.sqrt(n)])


@record("tabulated")
class Tabulated(Continuous):
    """The reference coordinate has the quantiles `table` at the normal scores SCORES."""

    table: Array = field(kw_only=True)

    def from_unit(self, levels: Array) -> Array:
        return self._interpolant(normal_scores(levels))

    def recurrence(self, degree: int) -> Array:
        """By the trapezoid rule in the normal score, which converges geometrically."""
        return lanczos_recurrence(self.table, np.exp(-(SCORES**2) / 2), degree)

    @cached_property
    def _interpolant(self) -> Callable[[Array], Array]:
        from scipy.interpolate import PchipInterpolator

        return PchipInterpolator(SCORES, self.table)


STANDARD_NORMAL = Normal(-np.inf, np.inf, 0.0, 1.0)


def normal_scores(levels: Array) -> Array:
    return np.clip(special.ndtri(levels), SCORES[0], SCORES[-1])


def uniform(low: float, high: float) -> Uniform:
    return Uniform(float(low), float(high), float(low + high) / 2, float(high - low) / 2)


def from_continuous_distribution(law: Any, name: str) -> Continuous:
    """The law is recognised by its quantiles, so it does not matter how SciPy or the user spelled it."""
    x, low, high = _quantiles(law, name)
    middle = np.abs(SCORES) <= 4
    kind = Uniform if np.isfinite(high) else Normal
    t = 2 * special.ndtr(SCORES[middle]) - 1 if kind is Uniform else SCORES[middle]
    for link, shift in [("linear", 0.0), ("log", 0.0), ("log", low)]:
        if link == "log" and not (np.isfinite(shift) and low >= shift and (x[middle] > shift).all()):
            continue
        linked = LINKS[link][0](x[middle] - shift)
        centre, scale = linked[len(t) // 2], (linked[-1] - linked[0]) / (t[-1] - t[0])
        if np.abs(linked - centre - scale * t).max() <= 1e-9 * scale + 1e-14 * abs(centre):
            return kind(low, high, float(centre), float(scale), link, shift)
    below, median, above = np.interp([-1, 0, 1], SCORES, x).tolist()
    spread = (above - below) / 2
    if np.abs(x - median).max() > HEAVY_TAIL * spread:
        return Tabulated(low, high, 0.0, 1.0, "asinh", median, spread, table=np.arcsinh((x - median) / spread))
    centre, scale = ((low + high) / 2, (high - low) / 2) if np.isfinite(high - low) else (median, spread)
    return Tabulated(low, high, centre, scale, table=(x - centre) / scale)


def _quantiles(law: Any, name: str) -> tuple[Array, float, float]:
    lower, upper = (law.icdf, law.iccdf) if hasattr(law, "icdf") else (law.ppf, law.isf)
    tail = special.ndtr(SCORES[: len(SCORES) // 2 + 1])
    try:
        with warnings.catch_warnings(action="ignore"):
            x = np.concatenate([lower(tail), upper(tail[-2::-1])]).reshape(len(SCORES))
            low, high = map(float, law.support())
    except (TypeError, ValueError) as error:
        raise InputError(f"Input {name!r} must be one distribution with all its parameters given: {error}") from None
    core = x[np.abs(SCORES) <= 4]
    if np.isnan(core).any():
        raise InputError(
            f"Input {name!r} has a distribution with invalid parameters, such as a negative scale, "
            "or log-uniform bounds that are not positive and increasing."
        )
    if np.abs(core).max() > 1e100:
        raise InputError(
            f"Input {name!r} has a distribution whose values overflow. For a log-normal, check whether its own "
            "mean and deviation were given where those of its logarithm were meant."
        )
    if not (np.diff(x[np.abs(SCORES) <= 0.5]) > 0).all():
        raise InputError(f"Input {name!r} has a distribution that is not continuous. Give one that is, or (low, high).")
    sound = np.isfinite(x)
    return np.maximum.accumulate(np.interp(SCORES, SCORES[sound], x[sound])), low, high
