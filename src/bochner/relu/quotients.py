"""1/x by dyadic pieces, and quotients of polynomials: Lemma C.1 and Theorem 5.5 of Herrmann et al."""

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.relu.arithmetic import checked_tolerance, fewest_folds, multiplying
from bochner.relu.calculus import Network, cube
from bochner.relu.layers import beside, carry, copies, in_turn, linear
from bochner.relu.polynomials import TensorBasis, expansion

# The least error of 1/x, as a share of its largest value, that round-off leaves room for.
FINEST = 2e-14


def reciprocal(low: float, high: float, tol: float) -> Network:
    """1/x on [low, high].

    On the piece [a, ρa], with ρ ≤ 2, 1/x is 1/a times one fixed Chebyshev series. Each piece sees x clipped to itself,
    so their sum telescopes. Their errors fall by ρ from one to the next, and add to at most twice the first.
    """
    tol = checked_tolerance(tol)
    if not -np.inf < low < high < np.inf:
        raise InputError(f"The interval must be finite, with low below high, not [{low}, {high}].")
    if low <= 0 <= high:
        raise InputError(f"The interval [{low:g}, {high:g}] holds 0, where 1/x has no bound.")
    sign, (near, far) = np.sign(low), sorted([abs(low), abs(high)])
    if tol * near < FINEST:
        raise InputError(f"A tolerance of {tol:g} cannot be met in float64: round-off allows {FINEST / near:.1e} here.")
    ratio, each = min(2.0, far / near), min(tol * near / 2, 0.1)
    starts = near * 2.0 ** np.arange(max(1, np.ceil(np.log2(far) - np.log2(near))))
    # With x = a(1 + (ρ − 1)(t + 1)/2), a/x = (1 + 2Σₖ(−q)ᵏTₖ(t))/√ρ.
    q = (np.sqrt(ratio) - 1) / (np.sqrt(ratio) + 1)
    count = max(2, int(np.ceil(np.log(each * (1 - q) / 8) / np.log(q))))
    series = np.r_[1.0, 2 * (-q) ** np.arange(1, count)] / np.sqrt(ratio)
    terms = [((0, n),) if n else () for n in range(count)]
    piece = TensorBasis(list(terms), [np.eye(count)]).network(series[:, None], 0.75 * each)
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
    """product(Z′, reciprocal(Z)) on [−1, 1]^d, for Legendre expansions with Z in the first column of `coefficients`.

    The bound holds where 0 < low ≤ Z ≤ high and |Z′/Z| ≤ largest.
    """
    tol, count = min(checked_tolerance(tol), largest), coefficients.shape[1] - 1
    # Now Z ≥ 1 and |Z′| ≤ Z ≤ spread. Errors e in both move their quotient by at most 2e/(1 − e).
    spread, share = high / low, tol / largest
    try:
        both = expansion(indices, coefficients / (low * np.r_[1.0, np.full(count, largest)]), share / 6)
        top = spread + both.error
        inverse = reciprocal(1 - both.error, top, share / 4 / top)
        ceiling = float(inverse.image[1, 0])
        folds, last = fewest_folds(lambda one: top * ceiling * one, share / 4)
    except InputError as refusal:
        raise InputError(
            f"The denominator spans a factor of {spread:.0e}, and for one of the parts: {refusal}"
        ) from None
    pairs = np.column_stack([np.zeros(count, dtype=int), 1 + np.arange(count)])
    layers = in_turn(
        both.layers,
        carry(np.r_[0.0, np.full(count, -top)], 1),
        beside(inverse.layers, carry(np.full(count, -top), inverse.depth)),
        linear(sparse.diags_array(np.r_[1 / ceiling, np.full(count, 1 / top)])),
        multiplying(1 + count, [], pairs, folds),
        linear(largest * top * ceiling * sparse.eye_array(count)),
    )
    error = largest * (2 * both.error / (1 - both.error) + top * inverse.error + last)
    return Network(layers, both.domain, cube(count, largest + error), float(error), 2 * largest * both.lipschitz)
