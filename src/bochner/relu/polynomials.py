"""Tensor polynomials: Proposition 11 of Adcock et al.

Each input's Chebyshev polynomials come from T_{a+b} = 2·T_a·T_b − T_{a−b} in log₂(degree) rounds. They stay in
[−1, 1], so nothing cancels at any degree. Any other family is a linear map of those. A term in several inputs is the
product of its two halves, and terms share the halves that they have in common.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.polynomial import chebyshev
from numpy.polynomial import legendre as numpy_legendre
from numpy.typing import ArrayLike
from scipy import sparse

from bochner.arrays import Array, real_array
from bochner.errors import InputError
from bochner.relu.arithmetic import FOLD_SIZE, checked_tolerance, fewest_folds, multiplying
from bochner.relu.calculus import Network, cube
from bochner.relu.layers import Layers, carry, check_size, in_turn, linear, picking
from bochner.spaces.indices import Term, index_array, terms_of

# Products are built for factors in [−REACH, REACH], since errors can push a factor outside [−1, 1].
REACH = 1.25
HIGHEST_DEGREE = 2_000


class Polynomial(Protocol):
    def as_relu(self, tol: float) -> Network: ...


def emulate(s: Polynomial, tol: float) -> Network:
    """A polynomial surrogate as a ReLU network.

    Parameters
    ----------
    s : Surrogate
        A polynomial one, on bounded continuous inputs with a linear scale.
    tol : float
        The largest absolute difference from `s.predict`.

    Returns
    -------
    Network
        From the inputs in your units to the flattened field.

    Examples
    --------
    >>> line = bochner.fit(params, params.sum(axis=1), inputs, method=bochner.Lasso(order=3))
    >>> bochner.relu.emulate(line, 1e-6).predict([1.0, 2.0]).round(3)
    array([[3.]])
    """
    if not hasattr(s, "as_relu"):
        raise InputError(f"emulate takes a surrogate from `fit`, not {type(s).__name__}.")
    return s.as_relu(checked_tolerance(tol))


def legendre(indices: ArrayLike, tol: float) -> Network:
    """The tensor Legendre polynomials Ψ_ν, orthonormal for the uniform measure on [−1, 1]^d.

    This is Proposition 11 of Adcock et al.

    Parameters
    ----------
    indices : integer array (N, d)
        Row ν holds the degree in each input.
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From d inputs to N outputs.

    Examples
    --------
    Ψ_ν(1, …, 1) = ∏√(2νⱼ + 1):

    >>> bochner.relu.legendre([[0, 0], [1, 1], [4, 12]], 1e-6).predict([1, 1]).round(4)
    array([[ 1.,  3., 15.]])
    """
    return _legendre_basis(indices).network(None, tol)


def expansion(indices: ArrayLike, coefficients: ArrayLike, tol: float) -> Network:
    """Σ_ν c_ν Ψ_ν on [−1, 1]^d, for the Ψ of `legendre`.

    Parameters
    ----------
    indices : integer array (N, d)
    coefficients : array (N,) or (N, outputs)
    tol : float
        The largest absolute error.

    Returns
    -------
    Network

    Examples
    --------
    >>> bochner.relu.expansion([[0, 0], [1, 1]], [1, 2], 1e-6).predict([0.5, 0.5]).round(4)  # 1 + 2·3xy
    array([[2.5]])
    """
    basis, matrix = _legendre_basis(indices), real_array(coefficients, "coefficients").astype(float)
    if matrix.ndim not in (1, 2) or len(matrix) != len(basis.terms) or not np.isfinite(matrix).all():
        raise InputError(f"coefficients must be finite, with one row for each of the {len(basis.terms)} indices.")
    return basis.network(matrix.reshape(len(matrix), -1), tol)


def polynomial(coefficients: ArrayLike, tol: float) -> Network:
    """Σ c[i, j, …]·x₁^i·x₂^j·… on [−1, 1]^d.

    Parameters
    ----------
    coefficients : array (n₁, …, n_d)
        One axis for each input.
    tol : float
        The largest absolute error.

    Returns
    -------
    Network
        From d inputs to 1 output.

    Examples
    --------
    >>> bochner.relu.polynomial([1, 0, 0, 2], 1e-6).predict([0.5]).round(4)  # 1 + 2x³
    array([[1.25]])
    """
    tensor = np.atleast_1d(real_array(coefficients, "coefficients"))
    return expansion(*legendre_from_powers(tensor[..., None]), tol)


def legendre_from_powers(tensor: Array) -> tuple[Array, Array]:
    """Indices (N, d) and Legendre coefficients (N, outputs), from those of powers (n₁, …, n_d, outputs)."""
    _check_degree(max(tensor.shape[:-1]) - 1)
    for axis, count in enumerate(tensor.shape[:-1]):
        change = np.zeros((count, count))
        power: Array = np.ones(1)
        for k in range(count):
            change[: len(power), k] = power
            power = numpy_legendre.legmulx(power)
        change /= np.sqrt(2 * np.arange(count) + 1)[:, None]
        tensor = np.moveaxis(np.tensordot(change, tensor, (1, axis)), 0, axis)
    return np.indices(tensor.shape[:-1]).reshape(tensor.ndim - 1, -1).T, tensor.reshape(-1, tensor.shape[-1])


def _check_degree(degree: int) -> None:
    if degree > HIGHEST_DEGREE:
        raise InputError(f"The degree is {degree:,}, and the limit is {HIGHEST_DEGREE:,}.")


def legendre_family(degree: int) -> Array:
    """Row n holds Ψₙ's Chebyshev coefficients: Pₙ(cos θ) = Σₖ aₖaₙ₋ₖ cos((n − 2k)θ), with aₖ = C(2k, k)/4^k."""
    _check_degree(degree)
    a = np.cumprod(np.r_[1.0, 1 - 0.5 / np.arange(1, degree + 1)])
    rows = [np.bincount(np.abs(n - 2 * np.arange(n + 1)), a[: n + 1] * a[n::-1], degree + 1) for n in range(degree + 1)]
    return np.array(rows) * np.sqrt(2 * np.arange(degree + 1) + 1)[:, None]


def family_from_values(values: Array) -> Array:
    """A family's Chebyshev coefficients as rows, from its values (degree + 1 nodes, degree + 1) at `chebpts1`."""
    return np.tril(chebyshev.chebfit(chebyshev.chebpts1(len(values)), values, len(values) - 1).T)


def _legendre_basis(indices: ArrayLike) -> TensorBasis:
    array = index_array(indices)
    check_size(FOLD_SIZE * len(array))
    return TensorBasis(terms_of(array), [legendre_family(int(array.max()))] * array.shape[1])


def _halves(term: Term) -> tuple[Term, Term]:
    return term[: (len(term) + 1) // 2], term[(len(term) + 1) // 2 :]


@dataclass(frozen=True)
class TensorBasis:
    """Tensor polynomials. In the network each factor is divided by its coefficients' ℓ¹ norm, to stay in [−1, 1]."""

    terms: list[Term]
    families: list[Array]  # for each input, the Chebyshev coefficients of its polynomials as rows. The first is 1.

    def network(self, coefficients: Array | None, tol: float) -> Network:
        """Each term, or their combinations with `coefficients` (N, outputs), on [−1, 1]^d."""
        checked_tolerance(tol)
        dropped: Array | float = 0.0
        if coefficients is not None:
            check_size(int(np.count_nonzero(coefficients)))
            # The smallest terms are dropped, as far as a quarter of the tolerance allows.
            sizes = np.abs(coefficients) * self._scales[:, None]
            order = np.argsort(sizes.max(axis=1))[:-1]
            small = order[np.cumsum(sizes[order], axis=0).max(axis=1, initial=0) <= tol / 4]
            dropped, kept = sizes[small].sum(axis=0), np.setdiff1d(np.arange(len(sizes)), small)
            self, coefficients = replace(self, terms=[self.terms[k] for k in kept]), coefficients[kept]
        output = sparse.diags_array(self._scales) if coefficients is None else coefficients.T * self._scales
        weights = abs(output)
        folds, error = fewest_folds(lambda unit_error: np.max(weights @ self._errors(unit_error) + dropped), tol)
        check_size(FOLD_SIZE * folds * (sum(map(len, self._rounds)) + self._degrees.sum()))
        layers = self._layers(folds)
        if coefficients is not None and coefficients.shape[1] > 4:
            # Each term is a sum of five hidden units. An extra layer forms it, so an output needs one weight a term.
            layers = in_turn(layers, carry(np.full(len(self.terms), -REACH), 1))
        # Markov's inequality bounds a polynomial's slope by its degree squared times its maximum.
        slopes = weights @ np.array([float(sum(degree**2 for _, degree in term)) for term in self.terms])
        image = cube(output.shape[0], weights @ np.ones(len(self.terms)) + error)
        return Network(in_turn(layers, linear(output)), cube(len(self.families)), image, error, float(slopes.max()))

    @cached_property
    def _factors(self) -> dict[Term, Array]:
        used = sorted({factor for term in self.terms for factor in term})
        return {((j, n),): self.families[j][n, : n + 1] for j, n in used}

    @cached_property
    def _scales(self) -> Array:
        """For each term, the product of the ℓ¹ norms of its factors' Chebyshev coefficients."""
        sizes = {term[0]: float(np.abs(row).sum()) for term, row in self._factors.items()}
        return np.array([np.prod([sizes[factor] for factor in term]) for term in self.terms], dtype=float)

    @cached_property
    def _degrees(self) -> Array:
        """The highest degree in each input."""
        highest = np.zeros(len(self.families), dtype=int)
        for ((j, n),) in self._factors:
            highest[j] = max(highest[j], n)
        return highest

    @cached_property
    def _rounds(self) -> list[list[Term]]:
        """The products to form in each round: those of 2 factors, of 3 and 4, of 5 to 8, and so on."""
        wanted = {term for term in self.terms if len(term) > 1}
        rounds = []
        levels = max(((len(term) - 1).bit_length() for term in wanted), default=0)
        for level in range(levels, 0, -1):
            rounds.append(sorted(term for term in wanted if (len(term) - 1).bit_length() == level))
            wanted |= {half for term in rounds[-1] for half in _halves(term)}
        return rounds[::-1]

    def _errors(self, unit_error: float) -> Array:
        """Each scaled term's error bound, given that of a product on [−1, 1]. It is 1e100 if a value can pass REACH."""

        def of_product(first: float, second: float) -> float:
            return min(first + second + first * second + REACH**2 * unit_error, 1.0)

        by_degree = [0.0, 0.0]
        for n in range(2, self._degrees.max() + 1):
            by_degree.append(2 * of_product(by_degree[n // 2], by_degree[(n + 1) // 2]))
        errors: dict[Term, float] = {(): 0.0}
        errors |= {t: np.abs(row) @ by_degree[: len(row)] / np.abs(row).sum() for t, row in self._factors.items()}
        for term in (term for terms in self._rounds for term in terms):
            errors[term] = of_product(*(errors[half] for half in _halves(term)))
        if max(*by_degree, *errors.values()) > REACH - 1:
            return np.full(len(self.terms), 1e100)
        return np.array([errors[term] + np.finfo(float).eps for term in self.terms])

    def _layers(self, folds: int) -> Layers:
        layers, place = self._chebyshev(folds)
        rows = [row / np.abs(row).sum() for row in self._factors.values()]
        mix = sparse.lil_array((len(rows), len(place)))
        for k, (((j, _),), row) in enumerate(zip(self._factors, rows, strict=True)):
            mix[k, [place[j, n] for n in range(1, len(row))]] = row[1:]
        # At high degrees an extra layer forms each Tₙ from its five units, so that `mix` needs one weight for each.
        gather = carry(np.full(len(place), -REACH), 1 if self._degrees.max() > 8 else 0)
        layers = in_turn(layers, gather, linear(mix, [row[0] for row in rows]))
        held = list(self._factors)
        for level, new in enumerate(self._rounds):
            where = {term: k for k, term in enumerate(held)}
            later = {half for terms in self._rounds[level + 1 :] for t in terms for half in _halves(t)} | {*self.terms}
            kept = [term for term in held if term in later]
            pairs = [[where[half] for half in _halves(term)] for term in new]
            layers = in_turn(layers, multiplying(len(held), [where[term] for term in kept], pairs, folds, REACH))
            held = kept + new
        where = {term: k for k, term in enumerate(held)}
        choose = picking([where.get(term, len(held)) for term in self.terms], len(held) + 1)[:, :-1]
        return in_turn(layers, linear(choose, [float(not term) for term in self.terms]))

    def _chebyshev(self, folds: int) -> tuple[Layers, dict[tuple[int, int], int]]:
        """T₁ to each input's highest degree, and the output index of each (input, degree)."""
        used = np.flatnonzero(self._degrees).tolist()
        layers, place = linear(picking(used, len(self.families))), {(j, 1): k for k, j in enumerate(used)}
        for level in range(int(max(self._degrees.max() - 1, 0)).bit_length()):
            new = [(j, n) for j in used for n in range(2**level + 1, min(2 ** (level + 1), self._degrees[j]) + 1)]
            count, odd = len(place), np.array([n % 2 for _, n in new], dtype=float)
            pairs = [[place[j, n // 2], place[j, (n + 1) // 2]] for j, n in new]
            lower = picking([place[j, 1] for j, _ in new], count, -odd)
            mix = sparse.block_array([[sparse.eye_array(count), None], [lower, 2 * sparse.eye_array(len(new))]])
            step = multiplying(count, range(count), pairs, folds, REACH)
            layers = in_turn(layers, step, linear(mix, np.r_[np.zeros(count), odd - 1]))
            place |= {factor: count + k for k, factor in enumerate(new)}
        return layers, place
