"""Tuning a covariance's hyperparameters by the evidence of a Gaussian process whose coordinates share it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array
from bochner.methods.base import Runs

Hyperparameters = dict[str, Array]
Pullback = Callable[[Array], Hyperparameters]

# The noise never falls below this share of the covariance's diagonal, where Cholesky's round-off takes over.
SMALLEST_NOISE = 2e-14
# Standard deviations of the Gaussian prior about each constant's start. They matter only when runs are few.
PRIOR_WIDTHS = {"warp": 0.7, "rotation": 1.0, "scales": 2.5, "decay": 0.2}
OTHER_WIDTH = 10.0
# On a grid the evidence gains by making levels independent, so a step may span only this many length scales.
GRID_STEP = 0.6


class Covariance(Protocol):
    def start(self, runs: Runs) -> Hyperparameters:
        """First guesses, which are also the prior's centre. "noise" is the logarithm of the noise variance."""

    def matrix(self, hyperparameters: Hyperparameters, runs: Runs) -> tuple[Array, Pullback]:
        """K without its noise, and the map from a symmetric W to the gradient of Σ W∘K."""


@dataclass(frozen=True)
class Tuned:
    hyperparameters: Hyperparameters
    loss: float  # log tr(CᵀK⁻¹C) + log det(K)/m + the prior's term: −2 log evidence for each number, but for a constant


def precision(matrix: Array, noise: float) -> tuple[Array, Array]:
    """(K + noise·I)⁻¹ and the lower Cholesky factor of its inverse. The noise rises if K needs that."""
    diagonal = matrix.diagonal().copy()
    for share in SMALLEST_NOISE * 10.0 ** np.arange(0, 14, 1.5):
        np.fill_diagonal(matrix, diagonal + noise + share * diagonal.mean())
        try:
            factor = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            continue
        finally:
            np.fill_diagonal(matrix, diagonal)
        inverse = linalg.lapack.dpotri(factor.T, lower=0)[0]
        inverse = inverse + inverse.T
        inverse[np.diag_indices_from(inverse)] /= 2
        return inverse, factor
    raise np.linalg.LinAlgError("the covariance is not positive definite")


def tune(
    covariance: Covariance, runs: Runs, steps: int, starts: list[Hyperparameters], origin: Hyperparameters | None = None
) -> Tuned:
    """L-BFGS from the best of `starts`, or else from the prior's centre: `origin`, or the covariance's own start."""
    from scipy.optimize import minimize

    origin = origin or covariance.start(runs)
    ends = np.cumsum([np.size(value) for value in origin.values()])

    def flatten(hyperparameters: Hyperparameters) -> Array:
        return np.concatenate([np.ravel(hyperparameters.get(name, origin[name])) for name in origin])

    def unflatten(vector: Array) -> Hyperparameters:
        parts = zip(origin, np.split(vector, ends[:-1]), strict=True)
        return {name: part.reshape(np.shape(origin[name])) for name, part in parts}

    centre = flatten(origin)
    widths = flatten({n: np.full(np.size(v), PRIOR_WIDTHS.get(n.split()[-1], OTHER_WIDTH)) for n, v in origin.items()})
    unit = 0.4 * widths  # L-BFGS converges faster in units of the prior's widths
    stiffness = 1 / (widths**2 * len(runs) * _independent(covariance, origin, runs))
    best = Tuned(origin, np.inf)

    def loss(vector: Array) -> tuple[float, Array]:
        nonlocal best
        progress.checkpoint()
        hyperparameters = unflatten(vector)
        matrix, pullback = covariance.matrix(hyperparameters, runs)
        noise = float(np.exp(hyperparameters["noise"]))
        inverse, factor = precision(matrix, noise)
        weights = linalg.cho_solve((factor.T, False), runs.targets, check_finite=False)
        misfit = max(float(np.vdot(weights, runs.targets)), 1e-300)
        value = np.log(misfit) + 2 * np.log(factor.diagonal()).mean() + stiffness @ (vector - centre) ** 2
        upstream = inverse / len(runs) - weights @ (weights.T / misfit)
        trace = np.trace(upstream)
        upstream[np.diag_indices_from(upstream)] += SMALLEST_NOISE * trace / len(runs)
        gradient = flatten(pullback(upstream) | {"noise": noise * trace}) + 2 * stiffness * (vector - centre)
        if value < best.loss:
            best = Tuned(unflatten(vector.copy()), float(value))
        return float(value), gradient

    def scaled(vector: Array) -> tuple[float, Array]:
        value, gradient = loss(vector * unit)
        return value, gradient * unit

    vectors = [flatten(start) for start in starts] or [centre]
    first = min(vectors, key=lambda vector: loss(vector)[0]) if len(vectors) > 1 else vectors[0]
    reach = np.minimum(8 * widths, 30)
    finest = np.log(GRID_STEP * np.maximum(runs.grid_levels - 1, 1) / 2)
    ceiling = flatten({n: v * 0 + (finest if n.endswith("scales") else np.inf) for n, v in origin.items()})
    bounds = np.column_stack([centre - reach, np.clip(ceiling, centre - reach, centre + reach)])
    options = {"maxfun": steps, "maxiter": steps, "maxcor": 30, "ftol": 1e-6}
    start = np.clip(first, *bounds.T) / unit
    minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=bounds / unit[:, None], options=options)
    return best


def _independent(covariance: Covariance, hyperparameters: Hyperparameters, runs: Runs) -> float:
    """How many independent coordinates the targets are worth against the prior: the effective rank of CᵀK⁻¹C."""
    if runs.targets.shape[1] == 1:
        return 1.0
    inverse = precision(covariance.matrix(hyperparameters, runs)[0], float(np.exp(hyperparameters["noise"])))[0]
    misfit = runs.targets.T @ inverse @ runs.targets
    return max(1.0, float(np.trace(misfit) ** 2 / max(np.sum(misfit**2), 1e-300)))
