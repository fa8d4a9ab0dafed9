"""The hidden layers of a fully connected network. One function evaluates them, in NumPy and in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks
from bochner.records import record

# Each takes the array module and the argument.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "leaky_relu": lambda xp, x: xp.maximum(x, 0.2 * x),
    "sine": lambda xp, x: xp.sin(x),
    # Shaped like SiLU, but algebraic: a little more accurate in trials, and cheaper.
    "gate": lambda xp, x: (x / xp.sqrt(4 * (x * x) + 12) + 0.5) * x,
}


def hidden(xp: Any, layers: Sequence[Any], x: Any, activation: str, residual: bool) -> Any:
    """The last hidden layer. Each layer is its weights with the biases as one more row, (…, in + 1, out)."""
    for depth, layer in enumerate(layers):
        kinds = activation.split(" and ")  # several take turns, layer by layer
        y = ACTIVATIONS[kinds[depth % len(kinds)]](xp, x @ layer[..., :-1, :] + layer[..., -1:, :])
        x = x + y if residual and depth else y
    return x


@record("perceptron")
class Perceptron:
    """Points (n, d) to the last hidden layers of an ensemble, side by side: (n, networks · width)."""

    layers: tuple[Array, ...]  # each (networks, in + 1, out)
    activation: str
    residual: bool = False

    def __call__(self, points: Array) -> Array:
        networks, _, width = self.layers[-1].shape
        result = np.empty((len(points), networks, width))
        # Blocks of 100 kB stay in cache, and below the size at which each temporary is a fresh system allocation.
        for rows in blocks(len(points), networks * width, 12_288):
            result[rows] = hidden(np, self.layers, points[rows], self.activation, self.residual).swapaxes(0, 1)
        return result.reshape(len(points), networks * width)
