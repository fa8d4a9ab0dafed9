"""A network of the readings, from normal scores, that is trained further as runs arrive."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bochner.arrays import Array
from bochner.maps.base import in_blocks
from bochner.maps.perceptron import hidden
from bochner.methods.network import training

# The width limits the rank of the readings, and on the membrane it gained more than depth.
DEPTH, WIDTH = 3, 224
RATE, DECAY = 0.01, 0.05
# Rows that training draws from the runs. One number for all rounds lets them share a compilation.
ROWS = 2**16


@dataclass(frozen=True)
class Learned:
    """values = link⁻¹(middle + unit · network((scores − centre)/spread)). The link is log where `logged`."""

    layers: list[Array]
    centre: Array
    spread: Array
    middle: Array
    unit: Array
    logged: Array

    @staticmethod
    def untrained(scores: Array, values: Array, rng: np.random.Generator) -> Learned:
        """The inputs are scaled halfway to their spread among these points: a sharp input matters more, but the
        simulator is no more curved in it."""
        logged = (values > 0).all(axis=0)
        linked = np.log(values, out=values.copy(), where=logged)
        sizes = [scores.shape[1], *[WIDTH] * DEPTH, values.shape[1]]
        layers = [np.r_[rng.normal(0, 0.5 / np.sqrt(a), (a, b)), np.zeros((1, b))] for a, b in pairwise(sizes)]
        layers[-1] *= 0.1
        spread = np.sqrt(scores.std(axis=0))
        return Learned(layers, scores.mean(axis=0), spread, linked.mean(axis=0), linked.std(axis=0) + 1e-300, logged)

    def trained(
        self, scores: Array, values: Array, units: Array, weights: Array, steps: int, rng: np.random.Generator
    ) -> Learned:
        """Errors count in `units`, one for each column, and rows by their `weights`."""
        usable = (values[:, self.logged] > 0).all(axis=1)
        rows = np.searchsorted(np.cumsum(weights * usable), (np.arange(ROWS) + 0.5) / ROWS * (weights @ usable))
        linked = np.log(values, out=values.copy(), where=self.logged & usable[:, None])
        middle = np.median(values[rows[::16]], axis=0)
        typical = np.where(self.logged, middle, 1)
        scale = typical * self.unit / units
        layers = [*self.layers[:-1], self.layers[-1] * (scale := scale / np.sqrt(np.mean(scale**2)) + 1e-6)]
        x, y = (scores - self.centre) / self.spread, (linked - self.middle) / self.unit * scale
        seed = int(rng.integers(2**31))
        layers = training.train(layers, x[rows], y[rows], np.ones(ROWS), steps, seed, "gate", _norms, RATE, DECAY)
        return replace(self, layers=[*layers[:-1], layers[-1] / scale])

    def __call__(self, scores: Array) -> Array:
        return in_blocks(lambda rows: _values(np, self._constants, rows), scores, 128)

    def formula(self, columns: int) -> Partial:
        """Of the first columns, for JAX, in single precision."""
        layers, centre, spread, *outputs = self._constants
        layers = [np.float32(layer) for layer in (*layers[:-1], layers[-1][:, :columns])]
        return Partial(_in_single_precision, (layers, centre, spread, *(own[:columns] for own in outputs)))

    @property
    def _constants(self) -> tuple[Any, ...]:
        return self.layers, self.centre, self.spread, self.middle, self.unit, self.logged


def _values(xp: Any, constants: tuple[Any, ...], scores: Any) -> Any:
    layers, centre, spread, middle, unit, logged = constants
    x = ((scores - centre) / spread).astype(layers[0].dtype)
    linked = middle + unit * (hidden(xp, layers[:-1], x, "gate", True) @ layers[-1][:-1] + layers[-1][-1])
    return xp.where(logged, xp.exp(xp.minimum(linked, 200)), linked)


def _in_single_precision(constants: tuple[Any, ...], scores: Any) -> Any:
    return _values(scores.__array_namespace__(), constants, scores)


def _norms(xp: Any, outputs: Any, targets: Any, used: Any) -> Any:
    """The errors' norms, and not their squares, so that runs which strayed far count little."""
    return xp.log(used @ xp.sqrt(((outputs - targets) ** 2).sum(axis=1) + 1e-12))
