"""The hidden layers of a fully connected network."""

from collections.abc import Callable, Sequence
from typing import Any

from bochner.arrays import Array
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import ENTRYWISE_COST
from bochner.records import record

# Each takes the array module and the argument.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "leaky_relu": lambda xp, x: xp.maximum(x, 0.2 * x),
    "sine": lambda xp, x: xp.sin(x),
    # Shaped like SiLU, but algebraic and so cheaper.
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
class Perceptron(Map):
    """Points (n, d) to the last hidden layers of an ensemble, side by side: (n, networks · width)."""

    layers: tuple[Array, ...]  # each (networks, in + 1, out)
    activation: str
    residual: bool = False

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        outputs = hidden(xp, self.layers, x, self.activation, self.residual)
        return xp.concatenate([outputs[k] for k in range(len(self.layers[-1]))], axis=1)

    @property
    def cost(self) -> float:
        return sum(layer.size + ENTRYWISE_COST * layer[:, 0].size for layer in self.layers)

    @property
    def block_rows(self) -> int:
        """Blocks of 100 kB stay in cache, and below the size at which each temporary is a fresh system allocation."""
        return max(1, 12_288 // self.layers[-1][:, 0].size)
