"""Learned systems of equations, and their solution with a guard against poles."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import Map, Tensor
from bochner.maps.elementary import ENTRYWISE_COST
from bochner.maps.kernels import squared_distances
from bochner.maps.operations import replace_rows, truncated_inverse
from bochner.records import record

# Gauss-Newton steps from the anchor when the system is quadratic in c.
NEWTON_STEPS = 3
# All steps but the last use this pull, which keeps them on the branch of solutions nearest the anchor.
PATH_PULL = 0.1
# I − A is about the coefficient over its central value, so a singular value this small means a false pole.
SMALLEST_SINGULAR = 0.01
# A dense solve of order r costs about this many times r³.
SOLVE_COST = 3


@record("coupling")
class Coupling:
    """The kernels k₁ and k₂ that multiply the state's first and second powers.

    With z = scales·x, k₁ is a cubic in ⟨z, z′⟩ plus a Gaussian, both made to vanish at z = 0: with a constant term
    the trivial system c = c would fit. k₂ is affine in ⟨z, z′⟩.
    """

    centres: Array  # (m, d)
    scales: Array
    cubic: Array  # (3,) coefficients of the first three powers
    local: float  # the Gaussian's amplitude
    quadratic: Array | None  # (2,) k₂'s coefficients, or None for a linear system

    @property
    def steps(self) -> int:
        return 1 if self.quadratic is None else NEWTON_STEPS

    def kernels(self, xp: Any, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.parts(xp, x)[2:]

    def parts(self, xp: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """⟨z, z′⟩, the Gaussian, k₁ and k₂, each (n, m)."""
        z, centres = x * self.scales, self.centres * self.scales
        inner, bump = z @ centres.T, xp.exp(-squared_distances(xp, z, centres))
        first = bump - xp.exp(-(z * z).sum(1))[:, None] * np.exp(-squares(centres))
        first *= self.local
        first += inner * (self.cubic[0] + inner * (self.cubic[1] + inner * self.cubic[2]))
        return inner, bump, first, None if self.quadratic is None else self.quadratic[0] + self.quadratic[1] * inner


@record("affine coupling")
class AffineCoupling:
    """k₁ = x @ matrix, and no k₂."""

    matrix: Array
    steps = 1

    def kernels(self, xp: Any, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return x @ self.matrix, None


def bracket(first: Tensor, second: Tensor | None, overlap: Tensor) -> tuple[Tensor, Tensor]:
    """k₁s + k₂s² and its derivative in the overlap s."""
    if second is None:
        return first * overlap, first
    half = first + second * overlap
    return half * overlap, 2 * half - first


@record("rational system")
class System(Map):
    """c = Σⱼ αⱼ [k₀(y, yⱼ) + k₁(y, yⱼ)sⱼ + k₂(y, yⱼ)sⱼ²] with sⱼ = ⟨c, zⱼ⟩, for the leading r coordinates c.

    Without k₂ this is c = b(y) + A(y)·c. It holds only up to a residual, and where I − A(y) is nearly singular that
    residual would be blown up. So it is solved by least squares beside a second, weaker equation: c equals the
    `anchor`, a model with no poles. Each is weighted by the covariance of its own held-out error. The result is
    (n, r + m): the solved c, and the bracket above, from which the other coordinates follow linearly.
    """

    features: Map
    base: Map  # k₀, from features
    coupling: Coupling | AffineCoupling
    weights: Array  # α, (m, r)
    states: Array  # z, (m, r)
    anchor: Map
    whiten: Array  # W, with WᵀW the inverse covariance of the equation's residual
    spread: Array  # L, with LLᵀ the covariance of the anchor's error
    pull: float

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        features = self.features(x)
        base, (first, second) = self.base(features), self.coupling.kernels(xp, features)

        def linearised(c: Tensor) -> tuple[Tensor, Tensor]:
            value, slope = bracket(first, second, c @ self.states.T)
            return (base + value) @ self.weights, self.matrices(slope)

        c = self.solve(xp, self.anchor(x), linearised, [self.pull])[0]
        return xp.concatenate([c, base + bracket(first, second, c @ self.states.T)[0]], axis=1)

    @property
    def cost(self) -> float:
        count, size = self.weights.shape
        step = count * (size**2 + 3 * ENTRYWISE_COST) + 5 * SOLVE_COST * size**3
        return self.anchor.cost + self.coupling.steps * step

    @property
    def block_rows(self) -> int:
        count, size = self.weights.shape
        return max(1, 400_000 // max(size**2, count))

    def solve(
        self, xp: Any, anchor: Tensor, linearised: Callable[[Tensor], tuple[Tensor, Tensor]], pulls: list[float]
    ) -> list[Tensor]:
        """For each pull, the c = anchor + Lu that minimises ‖W(c − g(c))‖² + pull·‖u‖².

        `linearised(c)` gives g(c) and W(I − g′(c))L. For a linear system ‖u‖ ≤ ‖W(anchor − g(anchor))‖/(2√pull),
        even at a pole.
        """
        c, u, steps, identity = anchor, None, self.coupling.steps, np.eye(len(self.spread))
        for step in range(steps):
            image, matrices = linearised(c)
            right = ((image - c) @ self.whiten.T)[:, :, None]
            if u is not None:
                right = right + matrices @ u
            transposed = matrices.mT * 1.0  # a copy: BLAS is slow on the product of a small matrix with itself
            normal, right = transposed @ matrices, transposed @ right
            normal *= 1 + 1e-14 * identity
            solutions = []
            for pull in pulls if step == steps - 1 else [PATH_PULL]:
                u = xp.linalg.solve(normal + pull * identity, right)
                solutions.append(c := anchor + u.sum(2) @ self.spread.T)
        return solutions

    def matrices(self, slope: Tensor) -> Tensor:
        """W(I − g′)L, (n, r, r), from the bracket's derivatives (n, m)."""
        left, right, identity = self._factors
        if isinstance(slope, np.ndarray) and len(slope) < 8:  # too few rows to pay for reading `_outer`
            return identity - (left.T * slope[:, None]) @ right
        return identity - (slope @ self._outer).reshape(-1, *identity.shape)

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        return self.weights @ self.whiten.T, self.states @ self.spread, self.whiten @ self.spread

    @cached_property
    def _outer(self) -> Array:
        """(m, r²): what each run's bracket contributes to W·g′·L."""
        left, right, _ = self._factors
        return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


@record("symmetric system")
class SymmetricSystem(Map):
    """Solves (I − Σₖ xₖAₖ)c = b(x), leaving out the nearly singular directions where the plain solution blows up."""

    matrices: Array  # (d, r, r)
    right: Map

    def apply(self, xp: Any, x: Tensor) -> Tensor:
        dimension, size, _ = self.matrices.shape
        matrices = np.eye(size) - (x @ self.matrices.reshape(dimension, -1)).reshape(-1, size, size)
        right = self.right(x)
        solved = xp.linalg.solve(matrices, right[:, :, None]).sum(2)

        def truncated(matrices: Tensor, right: Tensor) -> Tensor:
            return (truncated_inverse(xp, matrices, SMALLEST_SINGULAR) @ right[:, :, None]).sum(2)

        near_pole = (solved * solved).sum(1) * SMALLEST_SINGULAR**2 > (right * right).sum(1)
        return replace_rows(solved, near_pole, truncated, matrices, right)

    @property
    def cost(self) -> float:
        return self.right.cost + self.matrices.size + SOLVE_COST * self.matrices.shape[1] ** 3

    @property
    def block_rows(self) -> int:
        return max(1, 1_000_000 // self.matrices[0].size)
