"""The formulas of Adcock et al. as functions. The paper's unknown universal constants are arguments, 1 by default.

m is the number of runs, d of inputs and s of terms kept. `failure` is the probability that a result fails, and `slack`
is the loss in the rate: the paper writes ε for both.

Examples
--------
>>> from bochner.relu import theory
>>> theory.recovery_constants(rho=0.5, tau=1.0)
(3.75, 6.5)
>>> theory.sparsity(theory.effective_runs(m=675, d=30, failure=0.01), d=30)
1
"""

from math import ceil, exp, lgamma, log, sqrt

import numpy as np
from numpy.typing import ArrayLike

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.spaces.indices import dense, enumerated


def _log_radii(rho: ArrayLike) -> Array:
    radii = np.asarray(rho)
    if not (radii.ndim == 1 and radii.size and np.all(radii > 1)):
        raise InputError("rho must list one Bernstein parameter above 1 for each input.")
    return np.log(radii)


def rate(rho: ArrayLike, slack: float = 0.0) -> float:
    """The largest γ that (12) allows for a function holomorphic in the Bernstein polyellipse `rho`."""
    logs = _log_radii(rho)
    return exp((lgamma(len(logs) + 1) + np.log(logs).sum() - log(1 + slack)) / len(logs)) / (len(logs) + 1)


def best_terms_error(s: int, rho: ArrayLike, slack: float = 0.0) -> float:
    """(11): the error of the best s terms, for large enough s."""
    return exp(-rate(rho, slack) * s ** (1 / np.size(rho)))


def log_factor(m: int, d: int, failure: float, c0: float = 1.0) -> float:
    """𝓛 of (14)."""
    t = log(2 * m)
    return c0 * t * (t * min(t + d, t * log(2 * d)) + log(1 / failure))


def effective_runs(m: int, d: int, failure: float, c0: float = 1.0) -> float:
    """m̃ of (15)."""
    return m / log_factor(m, d, failure, c0)


def sparsity(effective: float, d: int) -> int:
    """s of (37), from m̃. It is 1 for any practical number of runs once d is past about 15."""
    return max(1, ceil(sqrt(effective * 2.0**-d)))


def cross_size_bound(s: int, d: int) -> float:
    """(33): a bound on the number of indices with ∏(ν + 1) ≤ s."""
    return _exp_of_min(
        log(2 * s**3) + d * log(4),
        2 + (2 + log(d, 2)) * log(s),
        log(s) + (d - 1) * log(log(s) + d * log(2)) - lgamma(d),
    )


def network_bounds(
    effective: float, d: int, outputs: int, gamma: float, c1: float = 1.0, c2: float = 1.0
) -> tuple[float, float, float]:
    """Theorem 5's bounds on the depth, the size and the trained parameters, for m̃ ≥ 2^d."""
    if (ratio := effective * 2.0**-d) < 1:
        raise InputError(f"Theorem 5 needs at least 2^{d} effective runs, and there are {effective:g}.")
    t, decay = log(effective), gamma * effective ** (1 / (2 * d))
    terms = _exp_of_min(
        1.5 * t + (1 + d / 2) * log(2),
        2 + (1 + log(d, 4)) * log(ratio),
        t / 2 + (d - 1) * log(t + (d + 1) * log(2)) - (d / 2 - 1) * log(2) - lgamma(d),
    )
    depth = c1 * (1 + d * log(d)) * (1 + t) * (sqrt(ratio) + log(terms) + decay)
    size = c2 * d * (d * ratio + (sqrt(ratio) + d * terms) * (t + log(terms) + decay)) + outputs * terms
    return depth, size, outputs * terms


def approximation_error(effective: float, d: int, gamma: float) -> float:
    """E₁ of (18)."""
    return exp(-gamma * effective ** (1 / (2 * d)) / sqrt(2))


def emulation_bounds(indices: ArrayLike, tol: float, c: float = 1.0) -> tuple[float, float]:
    """Proposition 11's bounds on the depth and size of the network for the (N, d) `indices`."""
    (count, d), degree, digits = np.shape(indices), max(1, int(np.asarray(indices).sum(axis=1).max())), log(1 / tol)
    depth = c * (1 + d * log(d)) * (1 + log(degree)) * (degree + digits)
    return depth, c * (d**2 * degree**2 + d * degree * digits + d**2 * count * (1 + log(degree) + digits))


def anisotropic_set(rho: ArrayLike, s: int) -> Array:
    """Theorem 10's lower set {ν: ρ^−ν ≥ τ}, with τ from (36), as an (N, d) array with N ≤ s."""
    from scipy.optimize import brentq

    logs = _log_radii(rho)
    budget = brentq(lambda t: np.log1p(t / logs).sum() - log(s), 0, s * logs.max())
    return dense(enumerated(len(logs), budget * (1 + 1e-12), lambda left, j, n: left - n * logs[j]), len(logs))


def recovery_constants(rho: float, tau: float) -> tuple[float, float]:
    """C₁ and C₂ of Lemma 7, from the constants of the robust null space property."""
    return (3 * rho + 1) * (rho + 1) / (2 * (1 - rho)), (3 * rho + 5) * tau / (2 * (1 - rho))


def null_space_constants(isometry: float) -> tuple[float, float]:
    """ρ and τ of Lemma 8, from the restricted isometry constant δ₂ₛ."""
    if not 0 <= isometry < sqrt(2) - 1:
        raise InputError(f"Lemma 8 needs a restricted isometry constant below √2 − 1, not {isometry}.")
    return sqrt(2) * isometry / (1 - isometry), sqrt(1 + isometry) / (1 - isometry)


def perturbed_constants(rho: float, tau: float, distance: float, s: int) -> tuple[float, float]:
    """ρ′ and τ′ of Lemma 12, for a matrix at this spectral `distance`."""
    if not 0 <= distance < (most := (1 - rho) / (tau * (sqrt(s) + 1))):
        raise InputError(f"Lemma 12 needs a distance below {most:.3g}, not {distance}.")
    return (rho + tau * distance * sqrt(s)) / (1 - tau * distance), tau / (1 - tau * distance)


def penalty(s: int) -> float:
    """λ of (45), with the constants of (43). In practice it is far too large."""
    first, second = recovery_constants(3 / 4, sqrt(5) * (3 + 4 * sqrt(s)) / (2 * (sqrt(2) + 3 * sqrt(s))))
    return first / (second * sqrt(s))


def emulation_tolerance(s: int, terms: int, d: int, gamma: float) -> float:
    """δ of (51)."""
    return min((9 - 4 * sqrt(2)) / (2 * sqrt(5) * (3 + 4 * sqrt(s))), exp(-gamma * s ** (1 / d))) / sqrt(terms)


def _exp_of_min(*logarithms: float) -> float:
    return exp(min(logarithms))
