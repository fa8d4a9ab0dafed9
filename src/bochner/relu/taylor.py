"""The network for an entire function: Theorem 5.4 of Herrmann et al."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.relu.arithmetic import checked_tolerance
from bochner.relu.calculus import Network, affine, compose
from bochner.relu.polynomials import polynomial

# Limits on the nodes of the trapezoid rule: in all, and in one input.
MOST_NODES, MOST_ON_A_CIRCLE = 2**22, 2**11


def entire(function: Callable[[Array], Array], dimension: int, radius: float, tol: float) -> Network:
    """An entire function on [−radius, radius]^dimension, through its Taylor polynomial: Theorem 5.4 of Herrmann et al.

    The coefficients are Cauchy's integrals by the trapezoid rule, with the nodes doubled until the upper half of the
    coefficients is negligible. The error bound assumes that this half outweighs all the later ones.

    Parameters
    ----------
    function : callable
        From complex points (n, dimension) to (n,). It must be real at real points.
    dimension : int
    radius : float
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From `dimension` inputs to 1 output.

    Examples
    --------
    >>> bochner.relu.entire(lambda z: np.exp(z[:, 0]), 1, 2.0, 1e-6).predict([1.0]).round(4)
    array([[2.7183]])
    """
    tol = checked_tolerance(tol)
    if not (isinstance(dimension, Integral) and dimension > 0 and 0 < radius < np.inf):
        raise InputError("dimension must be a positive integer, and radius a positive number.")
    count = 32
    while count**dimension <= MOST_NODES and count <= MOST_ON_A_CIRCLE:
        degrees = np.indices((count,) * dimension)
        values = np.reshape(function(radius * np.exp(2j * np.pi * degrees.reshape(dimension, -1).T / count)), -1)
        if len(values) != count**dimension or not np.isfinite(values).all():
            raise InputError("function must give one finite value for each row of complex points.")
        if (floor := 1e-15 * np.abs(values).max()) > tol / 100:
            raise InputError(f"A tolerance of {tol:g} cannot be met in float64: round-off allows {100 * floor:.0e}.")
        series = np.fft.fftn(values.reshape(degrees.shape[1:])) / len(values)
        series[np.abs(series) < floor] = 0
        # tails[n] is the sum of the coefficients' absolute values over ‖ν‖∞ ≥ n.
        tails = np.cumsum(np.bincount(degrees.max(axis=0).ravel(), np.abs(series).ravel())[::-1])[::-1]
        if (aliasing := 2 * tails[count // 2] + 10 * floor) <= tol / 4:
            kept = max(1, int(np.argmax(tails <= tol / 4)))
            inner = polynomial(series.real[(slice(kept),) * dimension], tol / 2)
            network = compose(inner, affine(np.eye(dimension) / radius, 0.0, (-radius, radius)))
            return replace(network, error=float(network.error + tails[kept] + aliasing))
        count *= 2
    raise InputError(
        f"The Taylor series does not reach {tol:g} within {MOST_NODES:,} nodes. The function must be holomorphic, "
        "and take complex points. Otherwise lower the radius or the dimension."
    )
