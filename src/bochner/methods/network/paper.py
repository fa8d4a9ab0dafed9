"""The training recipe of Adcock et al., appendix A.3."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse

from bochner import progress
from bochner.arrays import Array
from bochner.maps.perceptron import hidden
from bochner.methods.settings import Network

FIRST_DEVIATION = 0.1  # "mean 0 and variance 0.01", for weights and biases alike
CHECKPOINT_RATIO = 1 / 16
# Epochs in one call of the compiled loop, which keeps Ctrl-C prompt.
CHUNK = 100


@dataclass(frozen=True)
class Trained:
    layers: list[Array]  # each (in + 1, out), the biases last
    losses: Array  # the training loss after each epoch
    kept_epoch: int  # the epoch whose weights these are, counted from 1


def train(settings: Network, points: Array, values: Array, gram: Any, seed: int) -> Trained:
    """Adam in single precision on the (m, K) nodal `values`.

    The rate decays exponentially from `settings.rate` to the tolerance over the epochs. The weights are saved
    whenever the loss has fallen to 1/16 of the last checkpoint's, and the better of that checkpoint and the final
    weights is kept.
    """
    count, batch = len(points), min(len(points), settings.batch)
    batches = -(-count // batch)
    rng = np.random.default_rng(seed)
    sizes = [points.shape[1], *[settings.width] * settings.layers, values.shape[1]]
    layers = [np.float32(rng.normal(0, FIRST_DEVIATION, (a + 1, b))) for a, b in pairwise(sizes)]
    decay = min(1.0, max(settings.tolerance, 1e-12) / settings.rate)
    adam = optax.adam(optax.exponential_decay(settings.rate, settings.epochs * batches, decay))
    squared_norms = _squared_norms(settings.loss, gram)

    def loss(layers: Any, x: Any, y: Any) -> Any:
        outputs = hidden(jnp, layers[:-1], x, settings.activation, False) @ layers[-1][:-1] + layers[-1][-1]
        return squared_norms(outputs - y).mean()

    def epoch(x: Any, y: Any, state: Any, order: Any) -> Any:
        def descend(carry: Any, rows: Any) -> Any:
            updates, moments = adam.update(jax.grad(loss)(carry[0], x[rows], y[rows]), carry[1])
            return (optax.apply_updates(carry[0], updates), moments), None

        def run() -> Any:
            whole = count // batch * batch
            carry = jax.lax.scan(descend, (state["layers"], state["moments"]), order[:whole].reshape(-1, batch))[0]
            layers, moments = descend(carry, order[whole:])[0] if whole < count else carry
            now = {"layers": layers, "loss": loss(layers, x, y), "epoch": state["epoch"] + 1}
            better = now["loss"] <= CHECKPOINT_RATIO * state["saved"]["loss"]
            return now | {"moments": moments, "saved": jax.tree.map(partial(jnp.where, better), now, state["saved"])}

        going = (state["loss"] > settings.tolerance) & (state["epoch"] < settings.epochs)
        following = jax.lax.cond(going, run, lambda: state)
        return following, following["loss"]

    advance = jax.jit(lambda x, y, state, orders: jax.lax.scan(partial(epoch, x, y), state, orders))
    first: dict[str, Any] = {"layers": layers, "loss": np.float32(np.inf), "epoch": np.int32(0)}
    state: dict[str, Any] = first | {"moments": adam.init(layers), "saved": first}
    losses = []
    data = jax.device_put((np.float32(points), np.float32(values)))
    with jax.default_matmul_precision("highest"):
        while state["loss"] > settings.tolerance and state["epoch"] < settings.epochs:
            progress.note(f"epoch {state['epoch']} of {settings.epochs}, loss {float(state['loss']):.1e}")
            state, chunk = advance(*data, state, rng.permuted(np.tile(np.arange(count), (CHUNK, 1)), axis=1))
            losses.append(np.asarray(chunk, dtype=float))
    kept = state if state["loss"] <= state["saved"]["loss"] else state["saved"]
    if not np.isfinite(kept["loss"]):
        raise FloatingPointError("training diverged")
    history = np.concatenate(losses)[: int(state["epoch"])]
    return Trained([np.asarray(layer, dtype=float) for layer in kept["layers"]], history, int(kept["epoch"]))


def _squared_norms(loss: str, gram: Any) -> Callable[[Any], Any]:
    if loss == "mse":
        # Equation (21) sums over the nodes, but it is their mean that reaches the paper's stopping tolerance.
        return lambda e: (e * e).mean(axis=1)
    if gram is None:
        return lambda e: (e * e).sum(axis=1)
    if not sparse.issparse(gram):
        return lambda e: (e @ np.float32(gram) * e).sum(axis=1)
    from jax.experimental.sparse import BCOO

    matrix = BCOO.from_scipy_sparse(gram.astype(np.float32))
    return lambda e: (matrix @ e.T * e.T).sum(axis=0)
