"""The tuned trainer's inner loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.maps.perceptron import hidden
from bochner.methods import soap

RATE = 0.03
WEIGHT_DECAY = 0.1
# Full-batch gradients carry no noise, so longer averages than the usual 0.95 pay.
MOMENTUM = 0.99
# Rows in a step. Up to here training is full-batch.
BATCH = 1_024


def log_squared_error(xp: Any, outputs: Any, targets: Any, used: Any) -> Any:
    return xp.log(used @ ((outputs - targets) ** 2).sum(axis=1) + 1e-12)


def train(
    layers: list[Array],
    points: Array,
    targets: Array,
    used: Array,
    steps: int,
    seed: int,
    activation: str = "gate",
    loss: Callable[..., Any] = log_squared_error,
    rate: float = RATE,
    decay: float = WEIGHT_DECAY,
) -> list[Array]:
    """Minimise `loss` over the rows `used`. The hidden layers are residual, and the last layer is linear."""
    count = len(points)
    order = np.random.default_rng(seed).permutation(count)
    # The wrapped tail lets each step take one contiguous slice. Unused rows get weight 0, so that all the
    # networks of an ensemble have one shape and share one compilation.
    order = np.r_[order, order[:BATCH]] if count > BATCH else order
    data = jax.device_put([np.float32(part[order]) for part in (points, targets, used)])
    state = soap.initial(layers)
    for first, length in soap.stretches(steps):
        progress.note(f"network: step {max(first, 0)} of {steps}")
        bases = soap.eigenbases(state)
        state = _advance(state, bases, data, first, length, steps, rate, decay, min(count, BATCH), activation, loss)
    return [np.asarray(s.weights, dtype=float) for s in state]


@partial(jax.jit, static_argnames=("decay", "batch", "activation", "loss"))
def _advance(
    state: Any,
    bases: Any,
    data: Any,
    first: Any,
    length: Any,
    steps: Any,
    peak: Any,
    decay: float,
    batch: int,
    activation: str,
    loss: Any,
) -> Any:
    def objective(layers: list[Any], points: Any, targets: Any, used: Any) -> Any:
        outputs = hidden(jnp, layers[:-1], points, activation, True) @ layers[-1][:-1] + layers[-1][-1]
        return loss(jnp, outputs, targets, used)

    def step(t: Any, state: list[soap.State]) -> list[soap.State]:
        rows = data
        if len(data[0]) > batch:
            start = t * (batch + 1) % (len(data[0]) - batch)
            rows = [jax.lax.dynamic_slice_in_dim(part, start, batch) for part in data]
        gradients = jax.grad(objective)([s.weights for s in state], *rows)
        return soap.updated(state, gradients, bases, t, steps, peak, MOMENTUM, decay)

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(first, first + length, step, state)
