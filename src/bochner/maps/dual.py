"""Forward-mode differentiation of NumPy code, so that a model's exact derivative needs no JAX."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

from bochner.arrays import Array, blocks
from bochner.maps.operations import replace_rows, sparse_product

# Points times directions in one pass. A member holds a few thousand numbers for each.
TANGENT_ROWS = 128

# The partial derivatives of each function in its arguments, given those and the result.
PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda a, b, y: 1, lambda a, b, y: 1),
    "subtract": (lambda a, b, y: 1, lambda a, b, y: -1),
    "multiply": (lambda a, b, y: b, lambda a, b, y: a),
    "divide": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "maximum": (lambda a, b, y: a > b, lambda a, b, y: a <= b),
    "minimum": (lambda a, b, y: a < b, lambda a, b, y: a >= b),
    "negative": (lambda a, y: -1,),
    "absolute": (lambda a, y: np.sign(a),),
    "sqrt": (lambda a, y: 0.5 / y,),
    "exp": (lambda a, y: y,),
    "expm1": (lambda a, y: y + 1,),
    "log": (lambda a, y: 1 / a,),
    "log1p": (lambda a, y: 1 / (1 + a),),
    "sin": (lambda a, y: np.cos(a),),
    "tanh": (lambda a, y: 1 - y * y,),
    "arcsinh": (lambda a, y: 1 / np.hypot(1, a),),
}


def jacobian(function: Callable[[Any], Any], x: Array) -> Array:
    """(n, in, out): the derivatives of a function that takes each row of `x` (n, in) to one row."""
    count, dimension = x.shape
    parts = [np.empty((0, dimension, function(x).shape[1]))] if not count else []
    for rows in blocks(count, dimension, TANGENT_ROWS):
        tangents = []
        for axes in blocks(dimension, 1, TANGENT_ROWS):
            seeds = np.eye(axes.stop - axes.start, dimension, axes.start)[:, None]
            image = function(Dual(x[rows], np.broadcast_to(seeds, (len(seeds), *x[rows].shape))))
            tangents.append(_tangent(image, len(seeds), 2))
        parts.append(np.concatenate(tangents).swapaxes(0, 1))
    return np.concatenate(parts)


class Dual(NDArrayOperatorsMixin):
    """An array with its derivatives in several directions, (directions, *shape). In-place operators give a new one."""

    def __init__(self, value: Array, tangent: Array) -> None:
        shape = (len(tangent), *value.shape)
        self.value, self.tangent = value, tangent if tangent.shape == shape else np.broadcast_to(tangent, shape)

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **_: Any) -> Any:
        values = [_value(argument) for argument in arguments]
        result = ufunc(*values)
        if ufunc is np.matmul:
            return Dual(result, _product_tangent(*arguments))
        if result.dtype == bool:
            return result
        total = None
        for argument, partial_derivative in zip(arguments, PARTIALS[ufunc.__name__], strict=True):
            if isinstance(argument, Dual):
                term, factor = _tangent(argument, 0, result.ndim), partial_derivative(*values, result)
                term = term if isinstance(factor, int) and factor == 1 else term * factor
                total = term if total is None else total + term
        assert total is not None
        return Dual(result, total)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        directions = len(self.tangent)
        match function.__name__, arguments:
            case "where", (mask, *branches):
                value = np.where(mask, *map(_value, branches))
                return Dual(value, np.where(mask, *(_tangent(branch, directions, value.ndim) for branch in branches)))
            case "concatenate", (parts,):
                value, axis = np.concatenate([_value(part) for part in parts], **options), options["axis"]
                return Dual(value, np.concatenate([_tangent(p, directions, value.ndim) for p in parts], axis + 1))
            case "solve", (matrices, right):
                # d(A⁻¹b) = A⁻¹(db − dA·A⁻¹b). The directions become columns, so A is factorised once for all of them.
                solution = np.linalg.solve(_value(matrices), _value(right))
                change = _tangent(right - matrices @ solution, directions, 3)[..., 0].transpose(1, 2, 0)
                return Dual(solution, np.linalg.solve(_value(matrices), change).transpose(2, 0, 1)[..., None])
        return NotImplemented

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def mT(self) -> Dual:
        return Dual(self.value.mT, self.tangent.mT)

    def __getitem__(self, key: Any) -> Dual:
        return Dual(self.value[key], self.tangent[(slice(None), *np.index_exp[key])])

    def reshape(self, *shape: int) -> Dual:
        value = self.value.reshape(shape)
        return Dual(value, self.tangent.reshape(len(self.tangent), *value.shape))

    def sum(self, axis: int) -> Dual:
        return Dual(self.value.sum(axis), self.tangent.sum(axis + 1))


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Dual) else x


def _tangent(x: Any, directions: int, ndim: int) -> Array:
    """The derivatives of `x`, which are zero for a constant, padded to broadcast against `ndim` axes."""
    tangent = x.tangent if isinstance(x, Dual) else np.zeros((directions, *np.shape(x)))
    return tangent[(slice(None), *[None] * (ndim + 1 - tangent.ndim))]


def _product_tangent(left: Any, right: Any) -> Array:
    if not isinstance(right, Dual) and right.ndim == 2:
        rows = left.tangent.shape[:-1]  # one large product is much faster than one for each direction
        return (left.tangent.reshape(math.prod(rows), len(right)) @ right).reshape(*rows, right.shape[1])
    ndim, total = max(len(left.shape), len(right.shape)), np.zeros(())
    if isinstance(left, Dual):
        total = total + _tangent(left, 0, ndim) @ _value(right)
    if isinstance(right, Dual):
        total = total + _value(left) @ _tangent(right, 0, ndim)
    return total


@sparse_product.register
def _sparse_product(x: Dual, weights: sparse.csr_array) -> Dual:
    tangent = sparse_product(x.tangent.reshape(-1, x.shape[1]), weights)
    return Dual(sparse_product(x.value, weights), tangent.reshape(len(x.tangent), -1, weights.shape[0]))


@replace_rows.register
def _replace_rows(rows: Dual, mask: Array, function: Callable[..., Dual], *arguments: Dual) -> Dual:
    if not mask.any():
        return rows
    replacement = function(*(argument[mask] for argument in arguments))
    value, tangent = rows.value.copy(), rows.tangent.copy()
    value[mask], tangent[:, mask] = replacement.value, replacement.tangent
    return Dual(value, tangent)
