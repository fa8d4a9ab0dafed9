"""The sawtooth square, and products.

For |t| ≤ h, t² = h|t| − h²/4 + (|t| − h/2)², and the last term is a square on half the range. Each hidden layer makes
one such fold and adds its linear part to a running sum. After m folds the sum is the chord interpolant of t² on 2^m
pieces, which errs by 0 to 4^−m. This is Yarotsky's sawtooth series, scaled so that no slope exceeds 1 and round-off
does not grow.
"""

from collections.abc import Callable, Sequence
from numbers import Real

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError, checked_count
from bochner.relu.calculus import Network, cube
from bochner.relu.layers import Layers, beside, carry, check_size, copies, in_turn, linear, picking

# The allowance for float64 round-off in one product of numbers in [−1, 1]: twice the largest measured error.
ROUND_OFF = 1.5e-15
# 4^−27 is below machine precision, so further folds gain nothing.
MOST_FOLDS = 27
# Nonzero weights and biases of one product in one layer.
FOLD_SIZE = 18


def checked_tolerance(tol: object) -> float:
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise InputError(f"tol must be a positive number, not {tol!r}.")
    return float(tol)


def fewest_folds(bound: Callable[[float], float], tol: float) -> tuple[int, float]:
    """The fewest folds that meet `tol`, and their bound. `bound` takes the error of one product."""
    tol = checked_tolerance(tol)
    for folds in range(1, MOST_FOLDS + 1):
        if (error := bound(4.0**-folds + ROUND_OFF)) <= tol:
            return folds, float(error)
    raise InputError(f"A tolerance of {tol:g} cannot be met in float64: round-off allows about {error:.1e} here.")


def _signed_squares(signs: list[float], folds: int) -> Layers:
    """t ↦ Σ signsⱼ·tⱼ² on [−1, 1]. A layer holds relu(±tⱼ), then the running sum plus 1, which is positive."""
    count = len(signs)
    split, absolute = np.kron(np.eye(count), [[1.0], [-1.0]]), np.kron(np.eye(count), [[1.0, 1.0]])
    layers = [*linear(np.vstack([split, np.zeros(count)]), np.eye(2 * count + 1)[-1])]
    for fold in range(folds):
        half = 0.5**fold
        total = np.r_[half * (signs @ absolute), 1.0]
        if fold == folds - 1:
            return [*layers, *linear(total[None], -1.0)]
        weights = np.vstack([np.pad(split @ absolute, ((0, 0), (0, 1))), total])
        layers += linear(weights, np.r_[-half / 2 * split.sum(axis=1), -sum(signs) * half**2 / 4])
    raise ValueError("folds must be positive")


def square(tol: float) -> Network:
    """x² on [−1, 1], by Yarotsky's sawtooth series.

    Parameters
    ----------
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From 1 input to 1 output. Each hidden layer divides the error by 4.

    Examples
    --------
    >>> net = bochner.relu.square(1e-6)
    >>> net.predict([0.3]).round(5), net.depth
    (array([[0.09]]), 10)
    """
    folds, error = fewest_folds(float, tol)
    return Network(_signed_squares([1.0], folds), cube(1), np.array([[0.0], [1.0]]), error, 2.0)


def multiplying(
    count: int, kept: Sequence[int], pairs: Array | list[list[int]], folds: int, reach: float = 1.0
) -> Layers:
    """From `count` values in [−reach, reach] to those at `kept`, and then the products of those at `pairs` (n, 2).

    xy = ((x + y)/2)² − ((x − y)/2)². Each product errs by at most reach²·4^−folds, and stays within ±reach².
    """
    check_size(folds * (FOLD_SIZE * len(pairs) + len(kept)))
    halves = linear(np.array([[1, 1], [1, -1]]) / (2 * reach))
    one_product = in_turn(halves, _signed_squares([1.0, -1.0], folds), linear([[reach**2]]))
    route = linear(sparse.vstack([picking(kept, count), picking(np.ravel(pairs), count)]))
    return in_turn(route, beside(carry(np.full(len(kept), -2.0), folds), copies(one_product, len(pairs))))


def product(n: int, tol: float) -> Network:
    """x₁·x₂·…·xₙ on [−1, 1]ⁿ, by a binary tree of n − 1 products.

    Parameters
    ----------
    n : int
        The number of factors.
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From n inputs to 1 output.

    Examples
    --------
    >>> bochner.relu.product(3, 1e-8).predict([0.5, -0.2, 0.9]).round(6)
    array([[-0.09]])
    """
    n = checked_count(n, "n")
    folds, error = fewest_folds(lambda product_error: (n - 1) * product_error, tol)
    check_size(FOLD_SIZE * folds * n)
    layers, count = linear(sparse.eye_array(n)), int(n)
    while count > 1:
        pairs = np.arange(count // 2 * 2).reshape(-1, 2)
        layers = in_turn(layers, multiplying(count, range(pairs.size, count), pairs, folds))
        count -= len(pairs)
    return Network(layers, cube(n), cube(1), error, float(n))
