"""Hamiltonian Monte Carlo on a surrogate's gradients, for posteriors that are sharp in many directions.

The force need not be exact, since each trajectory ends in Metropolis' test on the posterior itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import special

from bochner import progress
from bochner.arrays import Array, squares
from bochner.inverse.problem.forward import Forward
from bochner.inverse.samplers.chains import Chains, Particles
from bochner.spaces.inputs.continuous import SCORES
from bochner.spaces.inputs.joint import Inputs

# The share of trajectories to accept, and their length in deviations of the metric.
ACCEPTED, LENGTH = 0.75, 1.6
MOST_LEAPS = 40
# From the prior's scores to the readings, and to a function that takes slopes in the readings to slopes in the scores.
type Pullback = Callable[[Array], tuple[Array, Callable[[Array], Array]]]


def pullback(readings: Partial) -> Pullback:
    """Reverse-mode derivatives of a formula. Those that differ only in their bound arrays share one compilation."""

    def at(scores: Array) -> tuple[Array, Callable[[Array], Array]]:
        with jax.enable_x64(True):
            values, pull = _forth(readings, scores)

        def pulled(slopes: Array) -> Array:
            with jax.enable_x64(True):
                return np.asarray(_back(pull, slopes))

        return np.asarray(values), pulled

    return at


@jax.jit
def _forth(readings: Partial, scores: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.vjp(readings, scores)


@jax.jit
def _back(pull: Any, slopes: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return pull(slopes)[0]


def of_formula(forward: Forward) -> Pullback:
    """Each coordinate of the formula's argument is a function of one correlated score, which is read from a table."""
    formula, prior, count = forward.formula, forward.prior, len(forward.prior.laws)
    assert formula is not None
    tables = formula.reference(_independent(prior, SCORES[:, None] * np.ones(count)))
    moved = formula.reference(_independent(prior, np.vstack([np.zeros(count), np.eye(count)])))
    sources, columns = np.abs(moved[1:] - moved[0]).argmax(axis=0), np.arange(tables.shape[1])

    def readings(scores: Any) -> Any:
        correlated = scores if prior.correlation is None else scores @ prior.copula_factor.T
        place = jnp.clip((correlated[:, sources] - SCORES[0]) / (SCORES[1] - SCORES[0]), 0, len(SCORES) - 1.001)
        below, table = place.astype(int), jnp.asarray(tables)
        low, high = table[below, columns], table[below + 1, columns]
        values = formula.readings(low + (place - below) * (high - low))
        return jnp.log(jnp.maximum(values, 1e-300)) if forward.logarithmic else values

    return pullback(Partial(readings))


def _independent(prior: Inputs, scores: Array) -> Array:
    columns = [law.from_unit(levels) for law, levels in zip(prior.laws, special.ndtr(scores).T, strict=True)]
    return prior.from_reference(np.column_stack(columns))


@dataclass
class Hamiltonian(Chains):
    pullback: Pullback = field(kw_only=True)
    factors: list[Array] = field(default_factory=list)  # for each half, F with the metric's covariance FᵀF
    step: float = 0.3

    def gradient(self, scores: Array, power: float) -> Array:
        """Of −log density."""
        target, count = self.target, len(self.target.forward.prior.laws)
        readings, pulled = self.pullback(scores[:, :count])
        slopes = np.zeros(readings.shape)
        with np.errstate(all="ignore"):
            unknowns = target.forward.noise_at(scores)
            slopes[:, target.present] = target.noise.slope(target.datum, readings[:, target.present], unknowns)
            total = scores + power * np.hstack([pulled(slopes), target.noise_derivatives(scores, readings, 1e-3)[0]])
        if self.base is not None and power < 1:
            total += (1 - power) * self.base.ratio_gradient(scores)
        return np.clip(np.nan_to_num(total), -1e12, 1e12)

    def tune(self, halves: list[tuple[Array, Array]], power: float) -> None:
        """The geometric mean of the scores' covariance and the inverse of the gradients' (Seyboldt, Carlson and
        Carpenter). For a Gaussian it is exact from d + 1 points. Both are shrunk towards the last metric."""
        identity = np.eye(self.target.forward.dimension)
        first = identity if self.base is None else self.base.components[0].shaped(identity)
        factors, self.factors = self.factors or [first, first], []
        for (scores, weights), factor in zip(halves, factors, strict=True):
            rows = self.rng.choice(len(scores), self.count, p=weights / weights.sum())
            points, slopes = scores[rows] @ np.linalg.inv(factor), self.gradient(scores[rows], power) @ factor.T
            # A few points against a steep wall would set the whole metric.
            sizes = np.sqrt(squares(slopes)) + 1e-300
            slopes *= np.minimum(1, np.quantile(sizes, 0.9) / sizes)[:, None]
            spread, steepness = (np.cov(own.T, bias=True) + 0.1 * identity for own in (points, slopes))
            root = _power(steepness, 0.5)
            self.factors.append(_power(root @ spread @ root, 0.25) @ np.linalg.inv(root) @ factor)

    def move(self, particles: Particles, power: float) -> None:
        def halfwise(rows: Array, transposed: bool) -> Array:
            pairs = zip(np.split(rows, 2), self.factors, strict=True)
            return np.vstack([half @ (factor.T if transposed else factor) for half, factor in pairs])

        scores, momenta = particles.scores.copy(), self.rng.standard_normal(particles.scores.shape)
        before = squares(momenta) + squares(scores)
        # Short steps take a chain out of a place that is too narrow for the others'.
        steps = self.step * np.exp(self.rng.uniform(-0.9, 0.3, (len(scores), 1)))
        leaps = int(np.clip(np.ceil(LENGTH / steps.mean()), 2, MOST_LEAPS))
        momenta -= steps / 2 * halfwise(self.gradient(scores, power), True)
        for leap in range(leaps):
            progress.checkpoint()
            scores = np.clip(scores + steps * halfwise(momenta, False), -50, 50)
            momenta -= steps / (2 if leap == leaps - 1 else 1) * halfwise(self.gradient(scores, power), True)
        taken = self.accept(particles, scores, (before - squares(momenta) - squares(scores)) / 2, power)
        self.step = min(self.step * np.exp(1.5 * (taken.mean() - ACCEPTED)), 1.2)


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-30) ** exponent) @ vectors.T
