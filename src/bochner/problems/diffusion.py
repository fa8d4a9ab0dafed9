"""−∇·(a(x, y)∇u) = g with u = 0 on the boundary: equation (19) of Adcock et al., by finite elements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import skfem
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from skfem.models import poisson

from bochner import progress
from bochner.arrays import Array, real_array
from bochner.errors import InputError, checked_count
from bochner.problems.priors import Prior
from bochner.spaces.inputs.joint import Inputs

# Banded Cholesky costs n·width², and beats the general sparse solver up to about this half-bandwidth.
WIDEST_BAND = 300


@dataclass(frozen=True)
class Expansion:
    """The coefficient a(x, y) = link(mean + Σⱼ yⱼ ψⱼ(x)), whose modes are evaluated once and not in each solve.

    Call it on points x (space dimension, n) and inputs y (d,) for a (n,).

    Parameters
    ----------
    mean : float
    modes : callable
        From points (space dimension, n) to ψ (d, n).
    link : callable
        Applied to each value, such as `np.exp`. By default the identity.

    Examples
    --------
    >>> a = bochner.problems.Expansion(3.0, lambda x: x)
    >>> a(np.array([[0.0, 0.5, 1.0]]), np.array([2.0]))
    array([3., 4., 5.])
    """

    mean: float
    modes: Callable[[Array], Array]
    link: Callable[[Array], Array] = np.asarray

    def at(self, x: Array) -> Callable[[Array], Array]:
        modes = self.modes(x)
        return lambda y: self.link(self.mean + y @ modes)

    def __call__(self, x: Array, y: Array) -> Array:
        return self.at(x)(y)


def unit_square(nodes: int = 33) -> skfem.MeshTri:
    """A mesh of equal triangles on the unit square.

    Parameters
    ----------
    nodes : int
        The number of nodes on a side.

    Returns
    -------
    skfem.MeshTri

    Examples
    --------
    >>> mesh = bochner.problems.unit_square(3)
    >>> mesh.p.shape, mesh.t.shape
    ((2, 9), (3, 8))
    """
    return skfem.MeshTri.init_tensor(*[np.linspace(0, 1, nodes)] * 2)


def named_inputs(law: Any, dimension: int) -> dict[str, Any]:
    return {f"y{j + 1}": law for j in range(dimension)}


def checked_params(params: ArrayLike, dimension: int) -> Array:
    params = real_array(params, "params")
    if params.ndim not in (1, 2) or params.shape[-1] != dimension:
        raise InputError(f"params has shape {params.shape}, but this problem has {dimension} inputs.")
    return params


class Diffusion:
    """A simulator of −∇·(a(x, y)∇u) = g with u = 0 on the boundary: equation (19) of Adcock et al.

    Call it on one point (d,) for nodal values (K,), or on rows (n, d) for (n, K).

    Parameters
    ----------
    coefficient : callable, AffinePrior, LogBesovPrior or LevelSetPrior
        `coefficient(x, y)` gives a (n,) at points x (space dimension, n) for the inputs y (d,). A prior brings its own
        inputs, and is checked for well-posedness.
    dimension : int, optional
        d, which a callable needs. The inputs are then uniform on [−1, 1]^d.
    mesh : skfem.Mesh, optional
        Any scikit-fem mesh. By default `unit_square()`.
    source : float or callable
        g, as a number or a function of x.
    element : skfem.Element, optional
        By default the mesh's linear element.

    Attributes
    ----------
    inputs : dict
        The distributions of y1, y2, ….

    Examples
    --------
    −2u″ = 8 on (0, 1) has the solution 2x(1 − x):

    >>> import skfem
    >>> rod = bochner.problems.Diffusion(lambda x, y: 2 + y[0], 1, skfem.MeshLine(np.linspace(0, 1, 5)), source=8)
    >>> rod([0.0])
    array([0.   , 0.375, 0.5  , 0.375, 0.   ])
    """

    def __init__(
        self,
        coefficient: Callable[[Array, Array], Array] | Prior,
        dimension: int | None = None,
        mesh: skfem.Mesh | None = None,
        source: float | Callable[[Array], Array] = 10.0,
        element: skfem.Element | None = None,
    ) -> None:
        self.coefficient, self.source = coefficient, source
        self.mesh = unit_square() if mesh is None else mesh
        self.basis = skfem.Basis(self.mesh, self.mesh.elem() if element is None else element)
        x, rows, columns, entries = _stiffness_entries(self.basis)
        if isinstance(coefficient, Prior):
            coefficient.check_coefficient(x)
            dimension = len(coefficient.modes(x))
        self.dimension = checked_count(dimension, "dimension")
        self.inputs = named_inputs(coefficient.law if isinstance(coefficient, Prior) else (-1.0, 1.0), self.dimension)
        self._coefficient = coefficient.at(x) if isinstance(coefficient, Expansion | Prior) else partial(coefficient, x)
        self._samples = x.shape[1]

        free = self.basis.complement_dofs(self.basis.get_dofs())
        pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)))[free][:, free]
        orderings = [np.arange(len(free)), reverse_cuthill_mckee(pattern, symmetric_mode=True)]
        self._free = free[min(orderings, key=partial(_bandwidth, pattern))]
        position = np.full(self.basis.N, -1)
        position[self._free] = np.arange(len(free))
        inside = np.flatnonzero((position[rows] >= 0) & (position[columns] >= 0))
        rows, columns, entries = position[rows[inside]], position[columns[inside]], entries[inside]
        self._pattern = rows, columns
        self._width = int(np.abs(rows - columns).max(initial=0))
        if self._width <= WIDEST_BAND:
            lower = np.flatnonzero(rows >= columns)
            self._slots = columns[lower] * (self._width + 1) + (rows - columns)[lower]
            entries = entries[lower]
        self._entries = entries
        load = skfem.LinearForm(lambda v, w: (source(w.x) if callable(source) else source) * v)
        self._load = load.assemble(self.basis)[self._free]

    @property
    def points(self) -> Array:
        """The (K, space dimension) positions of the outputs."""
        return self.basis.doflocs.T

    @property
    def cells(self) -> Array:
        """The (cells, corners) indices of each cell's vertices."""
        return self.mesh.t.T

    @cached_property
    def mass(self) -> sparse.csr_array:
        """The (K, K) Gram matrix of the L² norm."""
        return sparse.csr_array(poisson.mass.assemble(self.basis))

    @cached_property
    def stiffness(self) -> sparse.csr_array:
        """The (K, K) Gram matrix of the H¹₀ norm."""
        return sparse.csr_array(poisson.laplace.assemble(self.basis))

    def __call__(self, params: ArrayLike) -> Array:
        params = checked_params(params, self.dimension)
        rows = np.atleast_2d(params)
        values = np.zeros((len(rows), self.basis.N))
        for row, y in enumerate(rows):
            progress.note(f"solve {row + 1} of {len(rows)}")
            a = np.broadcast_to(self._coefficient(y), self._samples)
            if not (a.min() > 0 and a.max() < np.inf):
                raise InputError(f"The coefficient is not positive and finite everywhere for row {row} of params.")
            values[row, self._free] = self._solve(self._entries @ a)
        return values if params.ndim == 2 else values[0]

    def sensors(self, positions: ArrayLike) -> sparse.csr_array:
        """The matrix that evaluates the solution at given positions.

        Parameters
        ----------
        positions : array (n, space dimension)

        Returns
        -------
        sparse array (n, K)

        Examples
        --------
        >>> problem = bochner.problems.affine2(bochner.problems.unit_square(5))
        >>> problem.sensors([[0.3, 0.6]]) @ problem.points
        array([[0.3, 0.6]])
        """
        return sparse.csr_array(self.basis.probes(np.atleast_2d(real_array(positions, "positions").astype(float)).T))

    def sample(self, n: int, seed: int = 0) -> tuple[Array, Array]:
        """Runs at random points of the inputs' distribution.

        Parameters
        ----------
        n : int
        seed : int

        Returns
        -------
        params : array (n, d)
        values : array (n, K)

        Examples
        --------
        >>> params, values = bochner.problems.affine2(bochner.problems.unit_square(5)).sample(3)
        >>> params.shape, values.shape
        ((3, 2), (3, 25))
        """
        params = Inputs(self.inputs).sample(n, seed)
        return params, self(params)

    def _solve(self, entries: Array) -> Array:
        if self._width > WIDEST_BAND:
            matrix = sparse.csc_array((entries, self._pattern))
            return splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve(self._load)
        band = np.zeros((len(self._free), self._width + 1))
        band.ravel()[self._slots] = entries
        return linalg.solveh_banded(band.T, self._load, overwrite_ab=True, lower=True, check_finite=False)


def _stiffness_entries(basis: skfem.Basis) -> tuple[Array, Array, Array, sparse.csr_array]:
    """Points x, the row and column of each nonzero of the stiffness matrix, and the sparse map from a(x) to them."""
    gradients = np.array([function[0].grad for function in basis.basis])  # (local, space, element, point)
    x, weights = np.asarray(basis.global_coordinates()), basis.dx
    if np.allclose(gradients, gradients[..., :1], rtol=1e-13, atol=0):
        # With constant gradients the midpoint rule keeps the full order, at a third of the coefficient's cost.
        x = (x * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
        gradients, weights = gradients[..., :1], weights.sum(axis=-1, keepdims=True)
    local = np.einsum("isep,jsep,ep->ijep", gradients, gradients, weights)
    i, j, cell, point = np.nonzero(np.abs(local) > 1e-14 * np.abs(local).max(axis=(0, 1)))
    dofs = basis.element_dofs.astype(np.int64)
    pairs, entry = np.unique(dofs[i, cell] * basis.N + dofs[j, cell], return_inverse=True)
    sample = cell * weights.shape[1] + point
    entries = sparse.csr_array((local[i, j, cell, point], (entry, sample)), shape=(len(pairs), weights.size))
    return x.reshape(len(x), -1), pairs // basis.N, pairs % basis.N, entries


def _bandwidth(pattern: sparse.csr_array, order: Array) -> int:
    rows, columns = pattern[order][:, order].nonzero()
    return int(np.abs(rows - columns).max(initial=0))
