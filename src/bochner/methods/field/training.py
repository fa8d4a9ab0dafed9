"""Training one network of position and inputs, in single precision, on a GPU if JAX finds one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.maps.compiled import PADDING, blockwise
from bochner.maps.field import outputs
from bochner.methods import soap
from bochner.methods.field.pairs import Pairs

# Narrow and deep did better in equal time than three or four layers of 48, and costs less to evaluate.
DEPTH, WIDTH = 5, 32
BATCH = 512
RATE, MOMENTUM = 0.015, 0.97
# The deviations of the first weights, over the root of their number, and of the first biases.
GAIN, LAST_GAIN, FIRST_BIAS, BIAS = 0.7, 0.1, 1.0, 0.3
# Each round of steps draws its batches from this many pairs. This share is drawn evenly, and the rest by residual.
ROUND, CANDIDATES, EVEN_SHARE = 500, 32_768, 0.3


def initial_layers(columns: int, components: int, rng: np.random.Generator) -> list[Array]:
    layers = []
    for k, (before, after) in enumerate(pairwise([0, *[WIDTH] * DEPTH, components])):
        layer = rng.normal(
            0, (LAST_GAIN if k == DEPTH else GAIN) / np.sqrt(before + columns), (before + columns, after)
        )
        layer[before] = rng.normal(0, 0 if k == DEPTH else BIAS if k else FIRST_BIAS, after)
        layers.append(layer)
    return layers


def train(
    layers: Sequence[Array], pairs: Pairs, steps: int, rng: np.random.Generator, penalty: float = 0.0
) -> list[Array]:
    """Minimise log(weighted mean squared residual) + penalty · Σ weights²."""
    spare = -len(layers[0]) % PADDING
    state = soap.initial([np.pad(layer, ((0, spare), (0, 0))) for layer in layers])
    for first, length in soap.stretches(steps):
        progress.note(f"field network: step {max(first, 0)} of {steps}")
        if first < 0 or (first and first % ROUND == 0):
            data, batches = _round([s.weights for s in state], pairs, rng)
        state = _advance(state, soap.eigenbases(state), data, batches, first, length, steps, penalty)
    return [np.asarray(s.weights, dtype=float)[: len(layer)] for s, layer in zip(state, layers, strict=True)]


def _round(weights: Any, pairs: Pairs, rng: np.random.Generator) -> tuple[Any, Any]:
    """Candidates, and (ROUND, BATCH) positions among them. Weights undo the preference for large residuals."""
    count = len(pairs)
    chosen = pairs.select(
        rng.integers(count, size=CANDIDATES)
        if count > 8 * CANDIDATES
        else np.resize(rng.permutation(count), CANDIDATES)
    )
    rows = np.pad(chosen.rows, ((0, 0), (0, len(weights[0]) - chosen.rows.shape[1])))
    sizes = np.abs(np.asarray(blockwise(weights, rows))[np.arange(CANDIDATES), chosen.components] - chosen.values)
    if not np.isfinite(sizes).all():
        raise FloatingPointError("training diverged")
    preference = EVEN_SHARE + (1 - EVEN_SHARE) * sizes / (np.average(sizes, weights=chosen.weights) + 1e-30)
    shares = np.cumsum(preference * chosen.weights, dtype=float)
    counts = np.diff(np.floor(shares / shares[-1] * ROUND * BATCH + rng.random()), prepend=0).astype(int)
    batches = rng.permutation(np.repeat(np.arange(CANDIDATES, dtype=np.int32), counts)).reshape(ROUND, BATCH)
    indicators = np.eye(weights[-1].shape[1], dtype=np.float32)[chosen.components]
    data, batches = jax.device_put(((rows, indicators, chosen.values, np.float32(1 / preference)), batches))
    return data, batches


@jax.jit
def _advance(state: Any, bases: Any, data: Any, batches: Any, first: Any, length: Any, steps: Any, penalty: Any) -> Any:
    def objective(layers: list[Any], rows: Any, indicators: Any, values: Any, weights: Any) -> Any:
        residuals = (outputs(jnp, layers, rows) * indicators).sum(axis=1) - values
        return jnp.log(weights @ residuals**2 + 1e-12) + penalty * sum((layer**2).sum() for layer in layers)

    def step(t: Any, state: list[soap.State]) -> list[soap.State]:
        gradients = jax.grad(objective)([s.weights for s in state], *(part[batches[t % ROUND]] for part in data))
        return soap.updated(state, gradients, bases, t, steps, RATE, MOMENTUM, 0.0)

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(first, first + length, step, state)
