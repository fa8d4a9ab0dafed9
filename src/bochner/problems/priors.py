"""The function-space priors of Herrmann et al., §3.2, for a diffusion coefficient or a flux.

`modes(x)` gives ψⱼ at points x of shape (space dimension, n), as (d, n). `nominal` is a number or a function of x.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError

Modes = Callable[[Array], Array]


def sine_modes(count: int, size: float = 0.3, decay: float = 2.0) -> Modes:
    """ψⱼ = size·j^−decay times a product of sines, in order of frequency. It serves any space dimension."""

    def modes(x: Array) -> Array:
        side = int(np.ceil((2 * len(x) * count) ** (1 / len(x))))
        waves: Array = np.array(
            sorted(np.ndindex((side,) * len(x)), key=lambda wave: sum((k + 1) ** 2 for k in wave))[:count]
        )
        shapes = np.sin(np.pi * (waves[..., None] + 1) * x).prod(axis=1)
        return size * np.arange(1.0, count + 1)[:, None] ** -decay * shapes

    return modes


def _values(nominal: Any, x: Array) -> Array:
    return np.zeros(x.shape[1]) + (nominal(x) if callable(nominal) else nominal)


@dataclass(frozen=True)
class AffinePrior:
    """u = u₀ + Σ yⱼψⱼ, with y uniform on [−1, 1]: equation (25)."""

    modes: Modes
    nominal: Any = 1.0

    @property
    def law(self) -> Any:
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
    """u = u₀ + exp(Σ yⱼψⱼ), where y has the density ∝ exp(−|y|ᵖ/p): equation (26). p = 2 is log-normal."""

    modes: Modes
    p: float = 2.0
    nominal: Any = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.p <= 2:
            raise InputError(f"A log-Besov prior needs 1 ≤ p ≤ 2, not {self.p} (§3.2.3).")

    @property
    def law(self) -> Any:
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
    """u = values[i] where the Gaussian field Σ yⱼψⱼ lies between thresholds[i − 1] and thresholds[i]: equation (23)."""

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
    def law(self) -> Any:
        from scipy import stats

        return stats.norm()

    def at(self, x: Array) -> Callable[[Array], Array]:
        modes = self.modes(x)
        return lambda y: np.take(self.values, np.searchsorted(self.thresholds, y @ modes, "right"))

    def check_coefficient(self, x: Array) -> None:
        """Its values are bounded above and below."""

    def check_flux(self, x: Array) -> None:
        raise InputError("A level-set prior has jumps, and the conservation law needs a Lipschitz flux (§3.1.2).")


Prior = AffinePrior | LogBesovPrior | LevelSetPrior
