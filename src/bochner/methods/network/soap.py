"""The tuned trainer's inner loop: SOAP, which is Adam in the eigenbases of Shampoo's two factors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.maps.perceptron import hidden

RATE = 0.03
WARM_UP = 50
WEIGHT_DECAY = 0.1
# Full-batch gradients carry no noise, so longer averages than the usual (0.95, 0.99) pay.
MOMENTUM, MEMORY = 0.99, 0.995
# Steps between new eigenbases. One call of the compiled loop does this many, which keeps Ctrl-C prompt.
REFRESH = 50
# Rows in a step. Up to here training is full-batch.
BATCH = 1_024


class _State(NamedTuple):
    weights: Any
    momentum: Any
    variance: Any  # of the gradient, in the eigenbases
    left: Any  # mean of G Gᵀ
    right: Any  # mean of Gᵀ G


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
) -> list[Array]:
    """Minimise `loss` over the rows `used`. The hidden layers are residual, and the last layer is linear."""
    count = len(points)
    order = np.random.default_rng(seed).permutation(count)
    # The wrapped tail lets each step take one contiguous slice. Unused rows get weight 0, so that all the
    # networks of an ensemble have one shape and share one compilation.
    order = np.r_[order, order[:BATCH]] if count > BATCH else order
    data = jax.device_put([np.float32(part[order]) for part in (points, targets, used)])
    zeros = partial(np.zeros, dtype=np.float32)
    state = [
        _State(np.float32(w), zeros(w.shape), zeros(w.shape), zeros((len(w),) * 2), zeros((w.shape[1],) * 2))
        for w in layers
    ]
    # The first call takes one step at rate 0, which only gathers the factors.
    for first, length in [(-1, 1), *((first, REFRESH) for first in range(0, steps, REFRESH))]:
        progress.note(f"network: step {max(first, 0)} of {steps}")
        bases = [tuple(_eigenbasis(np.asarray(factor)) for factor in (s.left, s.right)) for s in state]
        state = _advance(state, bases, data, first, length, steps, rate, min(count, BATCH), activation, loss)
    return [np.asarray(s.weights, dtype=float) for s in state]


def _eigenbasis(factor: Array) -> Array:
    if not np.isfinite(factor).all():
        raise FloatingPointError("training diverged")
    return np.linalg.eigh(factor)[1]


@partial(jax.jit, static_argnames=("batch", "activation", "loss"))
def _advance(
    state: Any,
    bases: Any,
    data: Any,
    first: Any,
    length: Any,
    steps: Any,
    peak: Any,
    batch: int,
    activation: str,
    loss: Any,
) -> Any:
    def objective(layers: list[Any], points: Any, targets: Any, used: Any) -> Any:
        outputs = hidden(jnp, layers[:-1], points, activation, True) @ layers[-1][:-1] + layers[-1][-1]
        return loss(jnp, outputs, targets, used)

    def step(t: Any, state: list[_State]) -> list[_State]:
        rows = data
        if len(data[0]) > batch:
            start = t * (batch + 1) % (len(data[0]) - batch)
            rows = [jax.lax.dynamic_slice_in_dim(part, start, batch) for part in data]
        gradients = jax.grad(objective)([s.weights for s in state], *rows)
        rate = peak * jnp.minimum((t + 1) / WARM_UP, 1) * (1 - t / steps)
        unbias = jnp.sqrt(1 - MEMORY ** (t + 2.0)) / (1 - MOMENTUM ** (t + 2.0))
        following = []
        for s, g, (left, right) in zip(state, gradients, bases, strict=True):
            momentum = MOMENTUM * s.momentum + (1 - MOMENTUM) * g
            variance = MEMORY * s.variance + (1 - MEMORY) * (left.T @ g @ right) ** 2
            update = left @ (left.T @ momentum @ right / (jnp.sqrt(variance) + 1e-12)) @ right.T
            weights = s.weights - rate * (unbias * update + WEIGHT_DECAY * s.weights)
            following.append(_State(weights, momentum, variance, MEMORY * s.left + g @ g.T, MEMORY * s.right + g.T @ g))
        return following

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(first, first + length, step, state)
