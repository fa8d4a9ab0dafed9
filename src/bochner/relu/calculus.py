"""A constructed network with its guarantee, and the operations that carry the guarantee along."""

from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from bochner import container
from bochner.arrays import Array, real_array
from bochner.errors import InputError, warn
from bochner.files import PathLike
from bochner.maps.base import Map, Tensor
from bochner.maps.operations import sparse_product
from bochner.records import record
from bochner.relu.layers import beside, carry, in_turn, linear

# The cost of one weight in a sparse product, in multiplications of a dense one.
SPARSE_COST = 10


@record("relu network")
class Network(Map):
    """On the box `domain`, each output is within `error` of the function that the network was built for.

    The bound is proven in exact arithmetic, and has an allowance for round-off added.
    """

    layers: Any  # ((sparse W of shape (out, in), b), …), with a ReLU between neighbours
    domain: Array  # (2, inputs): low and high
    image: Array  # (2, outputs): a box that holds the network's values on the domain
    error: float
    lipschitz: float  # of the function, on the domain, in the maximum norm

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.layers) - 1

    @property
    def size(self) -> int:
        """The number of nonzero weights and biases."""
        return int(sum(np.count_nonzero(weights.data) + np.count_nonzero(shift) for weights, shift in self.layers))

    def predict(self, x: Any) -> Array:
        """(n, inputs) to (n, outputs)."""
        rows, (low, high) = real_array(x, "x").astype(float), self.domain
        rows = rows.reshape(-1, len(low)) if rows.ndim < 2 and len(low) in (1, rows.size) else rows
        if rows.ndim != 2 or rows.shape[1] != len(low) or not np.isfinite(rows).all():
            raise InputError(f"x must hold finite rows of {len(low)} inputs, but has shape {rows.shape}.")
        if (outside := np.abs(rows - (low + high) / 2) > (0.5 + 1e-9) * (high - low) + 1e-14 * np.abs(low)).any():
            warn(f"Row {outside.any(axis=1).argmax()} of x is outside the network's domain, where no bound holds.")
        return self(rows)

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        for depth, (weights, shift) in enumerate(self.layers):
            x = sparse_product(xp.maximum(x, 0) if depth else x, weights)
            x += shift
        return x

    @cached_property
    def cost(self) -> float:
        return SPARSE_COST * self.size

    @cached_property
    def block_rows(self) -> int:
        """Each weight is read once for a block, so blocks are as tall as the cache allows, and never below 16."""
        return max(16, 100_000 // max(len(shift) for _, shift in self.layers))

    def save(self, path: PathLike) -> None:
        container.write(path, self)

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self(self.domain)

    def __repr__(self) -> str:
        extent = f"{self.domain.shape[1]} → {self.image.shape[1]}"
        return f"Network({extent}, depth {self.depth}, size {self.size:,}, error ≤ {self.error:.1e})"


def cube(count: int, radius: Any = 1.0) -> Array:
    return np.array([-np.ones(count), np.ones(count)]) * radius


def affine(matrix: Any, shift: Any, domain: Any) -> Network:
    """x ↦ Wx + b on the box `domain` = (low, high), exactly and with no hidden layer."""
    layers = linear(matrix if sparse.issparse(matrix) else np.atleast_2d(real_array(matrix, "matrix")), shift)
    weights, shift = layers[0]
    low, high = (np.zeros(weights.shape[1]) + end for end in domain)
    centre, radius = weights @ (low + high) / 2 + shift, abs(weights) @ (high - low) / 2
    steepest = float(abs(weights).sum(axis=1).max())
    return Network(layers, np.array([low, high]), centre + cube(len(centre), radius), 0.0, steepest)


def compose(*networks: Network) -> Network:
    """compose(f, g) is x ↦ f(g(x)). Its error is f's, plus g's times f's Lipschitz constant."""

    def after(outer: Network, inner: Network) -> Network:
        if outer.domain.shape != inner.image.shape:
            raise InputError(f"{inner} cannot feed {outer}: the numbers of outputs and inputs differ.")
        slack = 1e-12 * np.abs(outer.domain).max()
        if (inner.image[0] < outer.domain[0] - slack).any() or (inner.image[1] > outer.domain[1] + slack).any():
            raise InputError(f"The values of {inner} can leave the domain of {outer}. Scale them with `affine`.")
        error = outer.error + outer.lipschitz * inner.error
        layers = in_turn(inner.layers, outer.layers)
        return Network(layers, inner.domain, outer.image, error, outer.lipschitz * inner.lipschitz)

    return reduce(after, networks)


def pad(network: Network, depth: int) -> Network:
    """The same function on the domain, with identity layers added up to `depth`."""
    if depth < network.depth:
        raise InputError(f"The network has depth {network.depth}, so it cannot be padded to {depth}.")
    return replace(network, layers=in_turn(network.layers, carry(network.image[0], depth - network.depth)))


def side_by_side(*networks: Network, shared: bool = False) -> Network:
    """(x, y) ↦ (f(x), g(y)), or with `shared` x ↦ (f(x), g(x)). The shallower ones are padded."""
    depth = max(network.depth for network in networks)
    layers, domains = beside(*(pad(n, depth).layers for n in networks)), [n.domain for n in networks]
    domain = np.hstack(domains)
    if shared:
        if len({each.shape for each in domains}) > 1:
            raise InputError("Networks that share their inputs must have the same number of them.")
        domain = np.array([np.max(domains, axis=0)[0], np.min(domains, axis=0)[1]])
        layers = in_turn(linear(sparse.vstack([sparse.eye_array(domain.shape[1])] * len(networks))), layers)
    error, lipschitz = max(n.error for n in networks), max(n.lipschitz for n in networks)
    return Network(layers, domain, np.hstack([n.image for n in networks]), error, lipschitz)
