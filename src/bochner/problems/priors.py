"""The function-space priors of Herrmann et al., §3.2, for a diffusion coefficient or a flux.

`modes(x)` gives ψⱼ at points x of shape (space dimension, n), as (d, n). `nominal` is a number or a function of x.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

Modes = Callable[[Array], Array]
Nominal = float | Callable[[Array], Array]


def sine_modes(count: int, size: float = 0.3, decay: float = 2.0) -> Modes:
    """ψⱼ = size·j^−decay times a product of sines, in order of frequency. It serves any space dimension.

    Parameters
    ----------
    count : int
        The number of modes.
    size : float
        The amplitude of the first.
    decay : float
        The algebraic rate at which the amplitudes fall.

    Returns
    -------
    callable
        From points (space dimension, n) to ψ (count, n).

    Examples
    --------
    >>> bochner.problems.sine_modes(3, size=0.9)(np.array([[0.5]])).ravel().round(3)
    array([ 0.9,  0. , -0.1])
    """

    def modes(x: Array) -> Array:
        side = int(np.ceil((2 * len(x) * count) ** (1 / len(x))))
        waves: Array = np.array(
            sorted(np.ndindex((side,) * len(x)), key=lambda wave: sum((k + 1) ** 2 for k in wave))[:count]
        )
        shapes = np.sin(np.pi * (waves[..., None] + 1) * x).prod(axis=1)
        return size * np.arange(1.0, count + 1)[:, None] ** -decay * shapes

    return modes


def _values(nominal: Nominal, x: Array) -> Array:
    return np.zeros(x.shape[1]) + (nominal(x) if callable(nominal) else nominal)


@dataclass(frozen=True)
class AffinePrior:
    """u = u₀ + Σ yⱼψⱼ, with y uniform on [−1, 1]: equation (25) of Herrmann et al.

    Parameters
    ----------
    modes : callable
        From points (space dimension, n) to ψ (d, n), such as `sine_modes`.
    nominal : float or callable
        u₀, as a number or a function of the points. A diffusion coefficient needs u₀ > 0 and max Σ|ψⱼ|/u₀ < 1.

    Examples
    --------
    `at(x)` gives u at the points x as a function of y.

    >>> prior = bochner.problems.AffinePrior(bochner.problems.sine_modes(1, size=0.3))
    >>> prior.at(np.array([[0.0, 0.5]]))(np.array([-1.0]))
    array([1. , 0.7])
    """

    modes: Modes
    nominal: Nominal = 1.0

    @property
    def law(self) -> tuple[float, float]:
        return (-1.0, 1.0)

    def at(self, x: Array) -> Callable[[Array], Array]:
        nominal, modes = _values(self.nominal, x), self.modes(x)
        return lambda y: nominal + y @ modes

    def check_coefficient(self, x: Array) -> None:
        if (nominal := _values(self.nominal, x)).min() <= 0:
            raise InputError("An affine coefficient needs a nominal value u₀ that is positive everywhere (§3.2.2).")
        if (kappa := (np.abs(self.modes(x)).sum(axis=0) / nominal).max()) >= 1:
            raise InputError(
                f"Uniform ellipticity fails: κ = max Σ|ψⱼ|/u₀ is {kappa:.3g}, and must be below 1 (§3.2.2)."
            )

    def check_flux(self, x: Array) -> None:
        """Any finite sum of Lipschitz modes is a valid flux."""


@dataclass(frozen=True)
class LogBesovPrior:
    """u = u₀ + exp(Σ yⱼψⱼ), where y has the density ∝ exp(−|y|ᵖ/p): equation (26) of Herrmann et al.

    Parameters
    ----------
    modes : callable
        From points (space dimension, n) to ψ (d, n), such as `sine_modes`.
    p : float
        From 1 to 2, where 2 is log-normal. For p = 1 each mode's norm must be below 1: in L^∞ for a coefficient, and
        in W^{1,∞} for a flux.
    nominal : float or callable
        u₀ ≥ 0, as a number or a function of the points.

    Examples
    --------
    `at(x)` gives u at the points x as a function of y.

    >>> prior = bochner.problems.LogBesovPrior(bochner.problems.sine_modes(1, size=0.5))
    >>> prior.at(np.array([[0.0, 0.5]]))(np.array([2.0])).round(3)
    array([1.   , 2.718])
    """

    modes: Modes
    p: float = 2.0
    nominal: Nominal = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.p <= 2:
            raise InputError(f"A log-Besov prior needs 1 ≤ p ≤ 2, not {self.p} (§3.2.3).")

    @property
    def law(self) -> rv_frozen:
        from scipy import stats

        return stats.gennorm(self.p, scale=self.p ** (1 / self.p))

    def at(self, x: Array) -> Callable[[Array], Array]:
        nominal, modes = _values(self.nominal, x), self.modes(x)
        return lambda y: nominal + np.exp(y @ modes)

    def check_coefficient(self, x: Array) -> None:
        self._check(x, np.abs(self.modes(x)).max(), "L^∞")

    def check_flux(self, x: Array) -> None:
        modes = self.modes(x)
        self._check(x, max(np.abs(modes).max(), np.abs(np.diff(modes) / np.diff(x)).max()), "W^{1,∞}")

    def _check(self, x: Array, largest: float, norm: str) -> None:
        if _values(self.nominal, x).min() < 0:
            raise InputError("A log-Besov prior needs a nominal value u₀ ≥ 0 (§3.2.3).")
        if self.p == 1 and largest >= 1:
            raise InputError(f"For p = 1 each mode's {norm} norm must be below 1, but one is {largest:.3g} (§3.2.3).")


@dataclass(frozen=True)
class LevelSetPrior:
    """u = values[i] where the Gaussian field Σ yⱼψⱼ lies between thresholds[i − 1] and thresholds[i].

    This is equation (23) of Herrmann et al. It has jumps, so it serves as a diffusion coefficient but not as a flux.

    Parameters
    ----------
    modes : callable
        From points (space dimension, n) to ψ (d, n), such as `sine_modes`.
    values : sequence of k + 1 floats
        Positive and finite.
    thresholds : sequence of k floats
        Increasing.

    Examples
    --------
    `at(x)` gives u at the points x as a function of y.

    >>> prior = bochner.problems.LevelSetPrior(bochner.problems.sine_modes(2))
    >>> prior.at(np.array([[0.25, 0.75]]))(np.array([0.0, 1.0]))
    array([5., 1.])
    """

    modes: Modes
    values: Sequence[float] = (1.0, 5.0)
    thresholds: Sequence[float] = (0.0,)

    def __post_init__(self) -> None:
        if len(self.values) != len(self.thresholds) + 1 or (np.diff(self.thresholds) <= 0).any():
            raise InputError(
                "A level-set prior needs increasing thresholds, and one value more than thresholds (§3.2.1)."
            )
        if not 0 < min(self.values) <= max(self.values) < np.inf:
            raise InputError("A level-set prior needs positive, finite values (§3.2.1).")

    @property
    def law(self) -> rv_frozen:
        from scipy import stats

        return stats.norm()

    def at(self, x: Array) -> Callable[[Array], Array]:
        modes = self.modes(x)
        return lambda y: np.take(self.values, np.searchsorted(self.thresholds, y @ modes, "right"))

    def check_coefficient(self, x: Array) -> None:
        """Nothing to check: the values are positive and finite, so the problem is uniformly elliptic."""

    def check_flux(self, x: Array) -> None:
        raise InputError("A level-set prior has jumps, and the conservation law needs a Lipschitz flux (§3.1.2).")


Prior = AffinePrior | LogBesovPrior | LevelSetPrior
