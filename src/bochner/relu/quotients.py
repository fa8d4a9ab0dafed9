"""1/x by dyadic pieces, and quotients of polynomials: Lemma C.1 and Theorem 5.5 of Herrmann et al."""

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.relu.arithmetic import checked_tolerance, fewest_folds, multiplying
from bochner.relu.calculus import Network, cube
from bochner.relu.layers import beside, carry, copies, in_turn, linear
from bochner.relu.polynomials import TensorBasis, expansion

# The smallest tolerance that round-off allows for 1/x, relative to its largest value.
SMALLEST_RELATIVE_TOL = 2e-14


def reciprocal(low: float, high: float, tol: float) -> Network:
    """1/x on [low, high]: Lemma C.1 of Herrmann et al.

    On the piece [a, ρa], with ρ ≤ 2, 1/x is 1/a times one fixed Chebyshev series. Each piece is given x clipped to its
    interval, so their sum telescopes. Their errors fall by ρ from one to the next, and add to at most twice the first.

    Parameters
    ----------
    low, high : float
        The ends of a finite interval that does not hold 0.
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From 1 input to 1 output.

    Examples
    --------
    >>> bochner.relu.reciprocal(1, 10, 1e-6).predict([4.0]).round(5)
    array([[0.25]])
    """
    tol = checked_tolerance(tol)
    if not -np.inf < low < high < np.inf:
        raise InputError(f"The interval must be finite, with low below high, not [{low}, {high}].")
    if low <= 0 <= high:
        raise InputError(f"The interval [{low:g}, {high:g}] holds 0, where 1/x has no bound.")
    sign, (near, far) = np.sign(low), sorted([abs(low), abs(high)])
    if tol * near < SMALLEST_RELATIVE_TOL:
        smallest = SMALLEST_RELATIVE_TOL / near
        raise InputError(f"A tolerance of {tol:g} cannot be met in float64: round-off allows {smallest:.1e} here.")
    ratio, piece_tol = min(2.0, far / near), min(tol * near / 2, 0.1)
    starts = near * 2.0 ** np.arange(max(1, np.ceil(np.log2(far) - np.log2(near))))
    # With x = a(1 + (ρ − 1)(t + 1)/2), a/x = (1 + 2Σₖ(−q)ᵏTₖ(t))/√ρ.
    q = (np.sqrt(ratio) - 1) / (np.sqrt(ratio) + 1)
    count = max(2, int(np.ceil(np.log(piece_tol * (1 - q) / 8) / np.log(q))))
    series = np.r_[1.0, 2 * (-q) ** np.arange(1, count)] / np.sqrt(ratio)
    terms = [((0, n),) if n else () for n in range(count)]
    piece = TensorBasis(list(terms), [np.eye(count)]).network(series[:, None], 0.75 * piece_tol)
    # t = 1 − relu(2 − relu(t + 1)) saturates exactly, however far x lies from the piece.
    clip = [*linear([[2 / (ratio - 1)]], -2 / (ratio - 1)), *linear([[-1.0]], 2.0), *linear([[-1.0]], 1.0)]
    layers = in_turn(
        linear(sign / starts[:, None]),
        copies(in_turn(clip, piece.layers), len(starts)),
        linear(sign / starts[None], -sign * np.sum(1 / starts[1:])),
    )
    error = float((piece.error + 2 * q**count / (1 - q)) * np.sum(1 / starts))
    image = np.array([[1 / high - error], [1 / low + error]])
    return Network(layers, np.array([[low], [high]], dtype=float), image, error, float(1 / near / near))


def quotient(indices: Array, coefficients: Array, low: float, high: float, largest: float, tol: float) -> Network:
    """Z′/Z on [−1, 1]^d for Legendre expansions, as product(Z′, reciprocal(Z)): Theorem 5.5 of Herrmann et al.

    Parameters
    ----------
    indices : integer array (N, d)
        The degrees of the polynomials, as in `legendre`.
    coefficients : array (N, 1 + outputs)
        Those of Z in the first column, and of Z′ in the others.
    low, high, largest : float
        The error bound holds where 0 < low ≤ Z ≤ high and |Z′/Z| ≤ largest.
    tol : float
        The largest absolute error.

    Returns
    -------
    Network

    Examples
    --------
    x/(2 + x), where Ψ₁ = √3·x:

    >>> coefficients = np.array([[2, 0], [3**-0.5, 3**-0.5]])
    >>> bochner.relu.quotient(np.array([[0], [1]]), coefficients, 1, 3, 1, 1e-5).predict([0.5]).round(4)
    array([[0.2]])
    """
    tol, count = min(checked_tolerance(tol), largest), coefficients.shape[1] - 1
    # After scaling, Z ≥ 1 and |Z′| ≤ Z ≤ z_ratio. Errors e in both move Z′/Z by at most 2e/(1 − e).
    z_ratio, relative_tol = high / low, tol / largest
    try:
        expansions = expansion(indices, coefficients / (low * np.r_[1.0, np.full(count, largest)]), relative_tol / 6)
        z_max = z_ratio + expansions.error
        inverse = reciprocal(1 - expansions.error, z_max, relative_tol / 4 / z_max)
        inverse_max = float(inverse.image[1, 0])
        folds, product_error = fewest_folds(lambda unit_error: z_max * inverse_max * unit_error, relative_tol / 4)
    except InputError as refusal:
        raise InputError(
            f"The denominator spans a factor of {z_ratio:.0e}, and for one of the parts: {refusal}"
        ) from None
    pairs = np.column_stack([np.zeros(count, dtype=int), 1 + np.arange(count)])
    layers = in_turn(
        expansions.layers,
        carry(np.r_[0.0, np.full(count, -z_max)], 1),
        beside(inverse.layers, carry(np.full(count, -z_max), inverse.depth)),
        linear(sparse.diags_array(np.r_[1 / inverse_max, np.full(count, 1 / z_max)])),
        multiplying(1 + count, [], pairs, folds),
        linear(largest * z_max * inverse_max * sparse.eye_array(count)),
    )
    error = largest * (2 * expansions.error / (1 - expansions.error) + z_max * inverse.error + product_error)
    return Network(
        layers, expansions.domain, cube(count, largest + error), float(error), 2 * largest * expansions.lipschitz
    )
