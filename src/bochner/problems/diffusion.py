"""−∇·(a(x, y)∇u) = g with u = 0 on the boundary: equation (19) of Adcock et al., by finite elements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import skfem
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from skfem.models import poisson

from bochner import progress
from bochner.arrays import Array, real_array
from bochner.errors import InputError, checked_count
from bochner.problems.priors import Prior
from bochner.spaces.inputs.joint import Inputs

# Banded Cholesky costs n·width², and beats the general sparse solver up to about this half-width.
WIDEST_BAND = 300


@dataclass(frozen=True)
class Expansion:
    """The coefficient a(x, y) = link(mean + Σⱼ yⱼ ψⱼ(x)), whose modes are evaluated once and not in each solve.

    `modes` takes points of shape (space dimension, n) and gives ψ of shape (d, n).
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
    """Equal triangles on the unit square, with `nodes` nodes a side."""
    return skfem.MeshTri.init_tensor(*[np.linspace(0, 1, nodes)] * 2)


def named_inputs(law: Any, dimension: int) -> dict[str, Any]:
    return {f"y{j + 1}": law for j in range(dimension)}


def checked_params(params: Any, dimension: int) -> Array:
    params = real_array(params, "params")
    if params.ndim not in (1, 2) or params.shape[-1] != dimension:
        raise InputError(f"params has shape {params.shape}, but this problem has {dimension} inputs.")
    return params


class Diffusion:
    """A simulator: call it on one point (d,) for nodal values (K,), or on rows (n, d) for (n, K).

    `coefficient(x, y)` gives a at points x of shape (space dimension, n) for the inputs y. `source` is a number or
    a function of x. `mesh` is any scikit-fem mesh, and `element` defaults to its linear one. The inputs are uniform
    on [−1, 1]^dimension. A coefficient from `priors` brings its own inputs, and is checked for well-posedness.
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
        self._free = free[min(np.arange(len(free)), reverse_cuthill_mckee(pattern, True), key=partial(_width, pattern))]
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
        return self.mesh.t.T

    @cached_property
    def mass(self) -> sparse.csr_array:
        """The Gram matrix of the L² norm."""
        return sparse.csr_array(poisson.mass.assemble(self.basis))

    @cached_property
    def stiffness(self) -> sparse.csr_array:
        """The Gram matrix of the H¹₀ norm."""
        return sparse.csr_array(poisson.laplace.assemble(self.basis))

    def __call__(self, params: Any) -> Array:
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

    def sensors(self, positions: Any) -> sparse.csr_array:
        """The matrix that reads the solution at `positions` (n, space dimension)."""
        return sparse.csr_array(self.basis.probes(np.atleast_2d(real_array(positions, "positions").astype(float)).T))

    def sample(self, n: int, seed: int = 0) -> tuple[Array, Array]:
        """`params` (n, d) and `values` (n, K) of n runs at random points."""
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


def _width(pattern: sparse.csr_array, order: Array) -> int:
    rows, columns = pattern[order][:, order].nonzero()
    return int(np.abs(rows - columns).max(initial=0))
