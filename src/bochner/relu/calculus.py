"""A constructed network with its error bound, and the operations on networks that propagate the bound."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner import container
from bochner.arrays import Array, real_array
from bochner.errors import InputError, warn
from bochner.files import PathLike
from bochner.maps.base import Map, Tensor
from bochner.maps.operations import sparse_product
from bochner.records import record
from bochner.relu.layers import Layers, MatrixLike, beside, carry, in_turn, linear

# The cost of one weight in a sparse product, in multiplications of a dense one.
SPARSE_COST = 10


@record("relu network")
class Network(Map):
    """A constructed ReLU network. On `domain`, each output is within `error` of the function that it was built for.

    The bound is proven in exact arithmetic, and has an allowance for round-off added.

    Attributes
    ----------
    layers : tuple of (W, b)
        Sparse W (out, in) and b (out,), with a ReLU between neighbours.
    domain : array (2, inputs)
        The low and high corners of a box.
    image : array (2, outputs)
        A box that holds the network's values on the domain.
    error : float
    lipschitz : float
        A Lipschitz constant of the function on the domain, in the maximum norm.

    Examples
    --------
    >>> net = bochner.relu.square(1e-3)
    >>> net.depth, net.layers[0][0].shape, net.error <= 1e-3
    (5, (3, 1), True)
    """

    layers: Layers
    domain: Array
    image: Array
    error: float
    lipschitz: float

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

    def predict(self, x: ArrayLike) -> Array:
        """The network's values. It warns of points outside `domain`, where no bound holds.

        Parameters
        ----------
        x : array (n, inputs)
            One point of shape (inputs,) counts as n = 1. With one input, shape (n,) is n points.

        Returns
        -------
        array (n, outputs)

        Examples
        --------
        >>> bochner.relu.square(1e-6).predict([0.5, -1.0]).round(5)
        array([[0.25],
               [1.  ]])
        """
        rows, (low, high) = real_array(x, "x").astype(float), self.domain
        if rows.ndim < 2 and len(low) in (1, rows.size):
            rows = rows.reshape(-1, len(low))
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
        """As many rows as fit in the cache, and at least 16, since each block reads all the weights once."""
        return max(16, 100_000 // max(len(shift) for _, shift in self.layers))

    def save(self, path: PathLike) -> None:
        """Write the network to a file that `load` reads.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> bochner.relu.square(1e-6).save("square.npz")
        >>> bochner.load("square.npz").depth
        10
        """
        container.write(path, self)

    def check(self) -> None:
        """Fails if the parts, as read from a file, do not fit together."""
        self(self.domain)

    def __repr__(self) -> str:
        extent = f"{self.domain.shape[1]} → {self.image.shape[1]}"
        return f"Network({extent}, depth {self.depth}, size {self.size:,}, error ≤ {self.error:.1e})"


def cube(count: int, radius: Array | float = 1.0) -> Array:
    """The box [−radius, radius] in `count` dimensions, as rows low and high."""
    return np.array([-np.ones(count), np.ones(count)]) * radius


def affine(matrix: MatrixLike, shift: ArrayLike, domain: Sequence[ArrayLike] | Array) -> Network:
    """x ↦ Wx + b, exactly and with no hidden layer.

    Parameters
    ----------
    matrix : array or sparse array (outputs, inputs)
    shift : float or array (outputs,)
    domain : (low, high)
        The corners of a box, each a float or an array (inputs,).

    Returns
    -------
    Network

    Examples
    --------
    >>> net = bochner.relu.affine([[2, -1]], 1, (0, 1))
    >>> net.predict([1, 0.5]), net.image.ravel()
    (array([[2.5]]), array([0., 3.]))
    """
    layers = linear(matrix if sparse.issparse(matrix) else np.atleast_2d(real_array(matrix, "matrix")), shift)
    weights, bias = layers[0]
    low, high = (np.zeros(weights.shape[1]) + np.asarray(end) for end in domain)
    centre, radius = weights @ (low + high) / 2 + bias, abs(weights) @ (high - low) / 2
    lipschitz = float(abs(weights).sum(axis=1).max())
    return Network(layers, np.array([low, high]), centre + cube(len(centre), radius), 0.0, lipschitz)


def compose(*networks: Network) -> Network:
    """compose(f, g) is x ↦ f(g(x)).

    Parameters
    ----------
    *networks : Network
        Outermost first. Each one's `image` must lie in the `domain` of the one before it.

    Returns
    -------
    Network
        Its error is f's, plus g's times f's Lipschitz constant. The depths add.

    Examples
    --------
    >>> square = bochner.relu.square(1e-8)
    >>> bochner.relu.compose(square, square).predict([0.3]).round(6)
    array([[0.0081]])
    """

    def composed(outer: Network, inner: Network) -> Network:
        if outer.domain.shape != inner.image.shape:
            raise InputError(f"{inner} cannot feed {outer}: the numbers of outputs and inputs differ.")
        slack = 1e-12 * np.abs(outer.domain).max()
        if (inner.image[0] < outer.domain[0] - slack).any() or (inner.image[1] > outer.domain[1] + slack).any():
            raise InputError(f"The values of {inner} can leave the domain of {outer}. Scale them with `affine`.")
        error = outer.error + outer.lipschitz * inner.error
        layers = in_turn(inner.layers, outer.layers)
        return Network(layers, inner.domain, outer.image, error, outer.lipschitz * inner.lipschitz)

    return reduce(composed, networks)


def pad(network: Network, depth: int) -> Network:
    """The same function on the domain, with identity layers added.

    Parameters
    ----------
    network : Network
    depth : int
        The number of hidden layers wanted, at least `network.depth`.

    Returns
    -------
    Network

    Examples
    --------
    >>> net = bochner.relu.pad(bochner.relu.square(1e-3), 8)
    >>> net.depth, net.predict([0.5])
    (8, array([[0.25]]))
    """
    if depth < network.depth:
        raise InputError(f"The network has depth {network.depth}, so it cannot be padded to {depth}.")
    return replace(network, layers=in_turn(network.layers, carry(network.image[0], depth - network.depth)))


def side_by_side(*networks: Network, shared: bool = False) -> Network:
    """(x, y) ↦ (f(x), g(y)): the parallelisation of networks.

    Parameters
    ----------
    *networks : Network
        The shallower ones are padded.
    shared : bool
        Give all the same inputs, x ↦ (f(x), g(x)), on the intersection of their domains.

    Returns
    -------
    Network
        Its error is the largest of theirs.

    Examples
    --------
    >>> double = bochner.relu.affine([[2]], 0, (-1, 1))
    >>> bochner.relu.side_by_side(bochner.relu.square(1e-6), double, shared=True).predict([0.5])
    array([[0.25, 1.  ]])
    """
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
