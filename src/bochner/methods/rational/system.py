"""The learned system, and its solution with a guard against poles."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bochner.arrays import Array, blocks, squares
from bochner.methods.kernel.kernels import squared_distances
from bochner.methods.maps import Map
from bochner.records import record

# Gauss-Newton steps from the anchor when the system is quadratic in c. More changed nothing.
NEWTON_STEPS = 3
# All steps but the last use this pull, which keeps them on the branch of solutions nearest the anchor.
PATH_PULL = 0.1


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

    def __call__(self, x: Array) -> tuple[Array, Array | None]:
        return self.parts(x)[2:]

    def parts(self, x: Array) -> tuple[Array, Array, Array, Array | None]:
        """⟨z, z′⟩, the Gaussian, k₁ and k₂, each (n, m)."""
        z, centres = x * self.scales, self.centres * self.scales
        inner, bump = z @ centres.T, np.exp(-squared_distances(z, centres))
        first = bump - np.outer(np.exp(-squares(z)), np.exp(-squares(centres)))
        first *= self.local
        first += inner * (self.cubic[0] + inner * (self.cubic[1] + inner * self.cubic[2]))
        return inner, bump, first, None if self.quadratic is None else self.quadratic[0] + self.quadratic[1] * inner


@record("affine coupling")
class AffineCoupling:
    """k₁ = x @ matrix, and no k₂."""

    matrix: Array
    steps = 1

    def __call__(self, x: Array) -> tuple[Array, Array | None]:
        return x @ self.matrix, None


def bracket(first: Array, second: Array | None, overlap: Array) -> tuple[Array, Array]:
    """k₁s + k₂s² and its derivative in the overlap s."""
    if second is None:
        return first * overlap, first
    half = first + second * overlap
    return half * overlap, 2 * half - first


@record("rational system")
class System:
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

    def __call__(self, points: Array) -> Array:
        count, size = self.weights.shape
        result = np.empty((len(points), size + count))
        for rows in blocks(len(points), max(size**2, count), 400_000):
            result[rows, :size], result[rows, size:] = self._block(points[rows])
        return result

    def _block(self, points: Array) -> tuple[Array, Array]:
        x = self.features(points)
        base, (first, second) = self.base(x), self.coupling(x)

        def linearised(c: Array) -> tuple[Array, Array]:
            value, slope = bracket(first, second, c @ self.states.T)
            return (base + value) @ self.weights, self.matrices(slope)

        c = self.solve(self.anchor(points), linearised, [self.pull])[0]
        return c, base + bracket(first, second, c @ self.states.T)[0]

    def solve(
        self, anchor: Array, linearised: Callable[[Array], tuple[Array, Array]], pulls: list[float]
    ) -> list[Array]:
        """For each pull, the c = anchor + Lu that minimises ‖W(c − g(c))‖² + pull·‖u‖².

        `linearised(c)` gives g(c) and W(I − g′(c))L. For a linear system ‖u‖ ≤ ‖W(anchor − g(anchor))‖/(2√pull),
        even at a pole.
        """
        u, steps = np.zeros_like(anchor), self.coupling.steps
        for step in range(steps):
            c = anchor + u @ self.spread.T
            image, matrices = linearised(c)
            right = ((image - c) @ self.whiten.T)[..., None] + matrices @ u[..., None]
            transposed = np.ascontiguousarray(matrices.swapaxes(1, 2))
            normal, right = transposed @ matrices, transposed @ right
            diagonal = np.einsum("nii->ni", normal)
            plain, solutions = diagonal * (1 + 1e-14), []
            for pull in pulls if step == steps - 1 else [PATH_PULL]:
                diagonal[:] = plain + pull
                u = np.linalg.solve(normal, right)[..., 0]
                solutions.append(anchor + u @ self.spread.T)
        return solutions

    def matrices(self, slope: Array) -> Array:
        """W(I − g′)L, (n, r, r), from the bracket's derivatives (n, m)."""
        left, right, identity = self._factors
        if len(slope) < 8:
            return identity - (left.T * slope[:, None]) @ right
        return identity - (slope @ self.outer).reshape(-1, *identity.shape)

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        return self.weights @ self.whiten.T, self.states @ self.spread, self.whiten @ self.spread

    @cached_property
    def outer(self) -> Array:
        """(m, r²): what each run's bracket contributes to W·g′·L."""
        left, right, _ = self._factors
        return (left[:, :, None] * right[:, None]).reshape(len(left), -1)
