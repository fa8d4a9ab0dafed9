"""One input's distribution, as plain data: a map to a reference coordinate, and that coordinate's law."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.records import record

# Any other distribution is kept as its quantiles at these normal scores. The tails beyond hold 3e-12.
SCORES = np.linspace(-7, 7, 1025)
# Polynomials in x converge slowly once the far quantiles lie this many spreads out; an exponential tail reaches 33.
HEAVY_TAIL = 80.0

# Each link, its inverse, and the inverse's derivative.
LINKS: dict[str, tuple[Any, Any, Any]] = {
    "linear": (np.asarray, np.asarray, np.ones_like),
    "log": (np.log, np.exp, np.exp),
    "asinh": (np.arcsinh, np.sinh, np.cosh),
}


@record("marginal")
class Marginal:
    """x = shift + unit · link⁻¹(centre + scale · t), where the reference coordinate t has the law `shape`.

    "uniform" is on [−1, 1] and "normal" is standard; "table" has the quantiles `table` at SCORES; "fixed" has no t.
    """

    shape: str
    low: float
    high: float
    centre: float
    scale: float
    link: str = "linear"
    shift: float = 0.0
    unit: float = 1.0
    table: Array | None = None

    @staticmethod
    def box(low: float, high: float) -> "Marginal":
        low, high = float(low), float(high)
        return Marginal("uniform" if low < high else "fixed", low, high, (low + high) / 2, (high - low) / 2)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    @property
    def description(self) -> str:
        if self.shape == "fixed":
            return f"fixed at {self.low:.6g}"
        if self.shape == "uniform":
            return f"{'log-' * (self.link == 'log')}uniform, {self.low:.6g} to {self.high:.6g}"
        if self.shape == "normal" and self.link == "linear":
            return f"normal, mean {round(self.centre, 12 - int(np.log10(self.scale))):.6g}, deviation {self.scale:.6g}"
        low, median, high = self.from_reference(self.quantile(np.array([0.05, 0.5, 0.95])))
        return f"{'log-normal, ' * (self.shape == 'normal')}median {median:.4g}, 90% between {low:.4g} and {high:.4g}"

    def matches(self, other: "Marginal") -> bool:
        """Whether the two have the same quantiles, but for round-off."""
        levels = np.linspace(0.001, 0.999, 21)
        mine, theirs = (
            np.zeros(1) + w.low if w.shape == "fixed" else w.from_reference(w.quantile(levels)) for w in (self, other)
        )
        return bool(np.abs(mine - theirs).max() <= 1e-9 * np.ptp(mine) + 1e-14 * np.abs(mine).max())

    def to_reference(self, x: Array) -> Array:
        return (LINKS[self.link][0]((x - self.shift) / self.unit) - self.centre) / self.scale

    def from_reference(self, t: Array) -> Array:
        return np.clip(self.shift + self.unit * LINKS[self.link][1](self.centre + self.scale * t), self.low, self.high)

    def slope(self, t: Array) -> Array:
        """dt/dx at the reference points t."""
        linked = self.centre + self.scale * t
        return 1 / (self.unit * self.scale * LINKS[self.link][2](linked))

    def quantile(self, levels: Array) -> Array:
        """The reference coordinate's quantiles."""
        if self.shape == "uniform":
            return 2 * levels - 1
        scores = np.clip(special.ndtri(levels), SCORES[0], SCORES[-1])
        return scores if self.shape == "normal" else self._interpolant(scores)

    def recurrence(self, degree: int) -> Array:
        """Rows a and b of t·pₙ = bₙ₊₁pₙ₊₁ + aₙpₙ + bₙpₙ₋₁ for the orthonormal polynomials of t, n ≤ degree."""
        n = np.arange(degree + 1.0)
        if self.table is None:
            return np.array([0 * n, np.sqrt(n) if self.shape == "normal" else n / np.sqrt(np.abs(4 * n**2 - 1))])
        # Lanczos on the trapezoid rule in the normal score, which converges geometrically.
        weights = np.exp(-(SCORES**2) / 2)
        vectors, (a, b) = [np.sqrt(weights / weights.sum())], np.zeros((2, degree + 2))
        for k in range(degree + 1):
            following, earlier = self.table * vectors[k], np.array(vectors)
            a[k] = following @ vectors[k]
            for _ in range(2):
                following = following - (earlier @ following) @ earlier
            b[k + 1] = np.linalg.norm(following)
            vectors.append(following / b[k + 1])
        return np.array([a[:-1], b[:-1]])

    @cached_property
    def _interpolant(self) -> Any:
        from scipy.interpolate import PchipInterpolator

        return PchipInterpolator(SCORES, self.table)


def marginal(law: Any, name: str) -> Marginal:
    """From (low, high), a number, or a continuous SciPy distribution of either style."""
    if isinstance(law, Marginal):
        return law
    if hasattr(law, "icdf") or hasattr(law, "ppf"):
        return _from_distribution(law, name)
    try:
        low, high = np.array([law, law] if np.ndim(law) == 0 else law, dtype=float).reshape(2)
    except (TypeError, ValueError):
        raise InputError(f"Input {name!r} is {law!r}. Give (low, high) or a SciPy distribution.") from None
    if not np.isfinite([low, high]).all():
        raise InputError(f"Input {name!r} has bounds ({low}, {high}). Give finite bounds, or a distribution.")
    if low > high:
        raise InputError(f"Input {name!r} has bounds ({low:g}, {high:g}): the lower bound must come first.")
    return Marginal.box(low, high)


def _from_distribution(law: Any, name: str) -> Marginal:
    x, low, high = _quantiles(law, name)
    middle = np.abs(SCORES) <= 4
    # The law is recognised by its quantiles, so it does not matter how SciPy or the user spelled it.
    for link, shift in [("linear", 0.0), ("log", 0.0), ("log", low)]:
        if link == "log" and not (np.isfinite(shift) and low >= shift and (x[middle] > shift).all()):
            continue
        linked = LINKS[link][0](x[middle] - shift)
        for shape, t in [("uniform", 2 * special.ndtr(SCORES[middle]) - 1), ("normal", SCORES[middle])]:
            centre, scale = linked[len(t) // 2], (linked[-1] - linked[0]) / (t[-1] - t[0])
            close = np.abs(linked - centre - scale * t).max() <= 1e-9 * scale + 1e-14 * abs(centre)
            if close and (shape == "uniform") == np.isfinite(high):
                return Marginal(shape, low, high, float(centre), float(scale), link, shift)
    below, median, above = np.interp([-1, 0, 1], SCORES, x).tolist()
    spread = (above - below) / 2
    if np.abs(x - median).max() > HEAVY_TAIL * spread:
        return Marginal("table", low, high, 0.0, 1.0, "asinh", median, spread, np.arcsinh((x - median) / spread))
    centre, scale = ((low + high) / 2, (high - low) / 2) if np.isfinite(high - low) else (median, spread)
    return Marginal("table", low, high, centre, scale, table=(x - centre) / scale)


def _quantiles(law: Any, name: str) -> tuple[Array, float, float]:
    if hasattr(getattr(law, "dist", law), "pmf") and not hasattr(law, "icdf"):
        raise InputError(f"Input {name!r} has a discrete distribution. Give a continuous one, or (low, high).")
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
