"""One field network, evaluated by JAX in single precision."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.maps.field import outputs

# Rows in one block on a CPU. Their layers stay in its cache, and are too small for XLA to split among threads.
BLOCK = 256
# Columns are padded to a multiple of this, so that similar problems share a compilation.
PADDING = 4
# Rows in one call. Only these two shapes are compiled.
SMALL, LARGE = 2_048, 32_768


def evaluate(layers: Sequence[Array], rows: Array, components: Array) -> Array:
    """The network's value for each row, in that row's component."""
    spare = -len(layers[0]) % PADDING
    weights = jax.device_put([np.float32(np.pad(layer, ((0, spare), (0, 0)))) for layer in layers])
    size = LARGE if len(rows) >= 3 * LARGE else SMALL
    padded = np.zeros((len(rows) + -len(rows) % size, rows.shape[1] + spare), np.float32)
    padded[: len(rows), : rows.shape[1]] = rows
    progress.checkpoint()
    parts = [blockwise(weights, padded[start : start + size]) for start in range(0, len(padded), size)]
    values = np.concatenate(parts)[: len(rows)]
    return values[:, 0] if values.shape[1] == 1 else values[np.arange(len(rows)), components]


@jax.jit
def blockwise(layers: Any, rows: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        blocks = rows.reshape(-1, BLOCK if jax.default_backend() == "cpu" else len(rows), rows.shape[1])
        return jax.lax.map(partial(outputs, jnp, layers), blocks).reshape(len(rows), -1)
