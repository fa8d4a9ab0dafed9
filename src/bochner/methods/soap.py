"""SOAP, which is Adam in the eigenbases of Shampoo's two factors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bochner.arrays import Array

WARM_UP = 50
# Steps between new eigenbases. One call of a compiled loop does this many, which keeps Ctrl-C prompt.
REFRESH = 50
# How slowly the gradient's variance and the factors forget.
MEMORY = 0.995


class State(NamedTuple):
    """Of one layer."""

    weights: Any
    momentum: Any
    variance: Any  # of the gradient, in the eigenbases
    left: Any  # mean of G Gᵀ
    right: Any  # mean of Gᵀ G


def initial(layers: Sequence[Array]) -> list[State]:
    zeros = partial(np.zeros, dtype=np.float32)
    return [
        State(np.float32(w), zeros(w.shape), zeros(w.shape), zeros((len(w),) * 2), zeros((w.shape[1],) * 2))
        for w in layers
    ]


def stretches(steps: int) -> list[tuple[int, int]]:
    """The first step and the length of each call. The first takes one step at rate 0, which gathers the factors."""
    return [(-1, 1), *((first, min(REFRESH, steps - first)) for first in range(0, steps, REFRESH))]


def eigenbases(state: Sequence[State]) -> list[tuple[Array, ...]]:
    return [tuple(_eigenbasis(np.asarray(factor)) for factor in (s.left, s.right)) for s in state]


def _eigenbasis(factor: Array) -> Array:
    if not np.isfinite(factor).all():
        raise FloatingPointError("training diverged")
    return np.linalg.eigh(factor)[1]


def updated(
    state: Sequence[State], gradients: Any, bases: Any, t: Any, steps: Any, peak: Any, inertia: float, decay: float
) -> list[State]:
    """After step t. The rate rises to `peak` and falls to 0, and `inertia` is the share of the momentum that stays."""
    rate = peak * jnp.minimum((t + 1) / WARM_UP, 1) * (1 - t / steps)
    unbias = jnp.sqrt(1 - MEMORY ** (t + 2.0)) / (1 - inertia ** (t + 2.0))
    following = []
    for s, g, (left, right) in zip(state, gradients, bases, strict=True):
        momentum = inertia * s.momentum + (1 - inertia) * g
        variance = MEMORY * s.variance + (1 - MEMORY) * (left.T @ g @ right) ** 2
        update = left @ (left.T @ momentum @ right / (jnp.sqrt(variance) + 1e-12)) @ right.T
        weights = s.weights - rate * (unbias * update + decay * s.weights)
        following.append(State(weights, momentum, variance, MEMORY * s.left + g @ g.T, MEMORY * s.right + g.T @ g))
    return following
