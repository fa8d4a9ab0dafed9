"""Hilbert-valued LASSO and square-root LASSO, solved to a certified duality gap.

In V-orthonormal coordinates both are group LASSO problems. Write λ‖zⱼ‖ = min over η ≥ 0 of (λ/2)(‖zⱼ‖²/η + η). For
fixed weights η the best z is diag(η)AᵀM⁻¹B with M = A diag(η) Aᵀ + μI, and what remains,

    F(η) = tr(BᵀM⁻¹B) + Ση  (+ μ/λ² for the square root, where μ = λ‖Az − B‖ is one more unknown),

is smooth and convex in N scalars whatever the number of coordinates. Multiplicative updates get near its minimum
and projected Newton steps finish.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from bochner import progress
from bochner.arrays import Array, squares
from bochner.errors import warn

# Multiplicative updates before Newton's method. They need no accuracy, so they see only the leading modes.
WARM_STEPS, WARM_MODES = 16, 24
# Single precision, at twice the speed, serves those updates and the Hessian while M's condition is below this.
SINGLE_CONDITION = 3e4
MOST_STEPS = 200
# Of ‖pull‖² in those updates: 1/2 always descends, and 1 oscillates.
POWER = 0.85
# Active-set passes in one Newton step. The step need not be exact.
PASSES = 4
# μ never falls below this share of the scale of M, which keeps M positive definite when the data are fitted exactly.
SMALLEST_RIDGE = 1e-13


@dataclass(frozen=True)
class Solution:
    coefficients: Array  # (N, r)
    objective: float
    gap: float  # the duality gap as a share of the objective
    steps: int


@dataclass(frozen=True)
class _Iterate:
    weights: Array  # η
    ridge: float  # μ
    factor: Array  # L, for M = LLᵀ
    dual: Array  # M⁻¹B, which is the residual over μ
    pull: Array  # AᵀM⁻¹B, whose rows have norm 1 on the support and at most 1 off it at the solution
    value: float


def group_lasso(
    design: Array, targets: Array, penalty: float, square_root: bool = False, tolerance: float = 1e-6
) -> Solution:
    """Minimise λ Σⱼ‖zⱼ‖ + ‖Az − B‖², or with `square_root` λ Σⱼ‖zⱼ‖ + ‖Az − B‖, for A (m, N) and B (m, r).

    These are equations (25) and (30) of Adcock et al. Stops when the duality gap is below `tolerance` times the
    objective, and warns if round-off prevents that.
    """
    size = float(np.linalg.norm(targets))
    if size == 0:
        return Solution(np.zeros((design.shape[1], targets.shape[1])), 0.0, 0.0, 0)
    # The solution lies in the span of B's rows, and the modes of B below the tolerance cannot move the weights.
    energy, axes = linalg.eigh(targets.T @ targets / size**2, driver="evd")
    small = np.count_nonzero(np.cumsum(np.maximum(energy, 0)) < (tolerance * min(penalty / size, 1e-3)) ** 1.5)
    leading = targets @ axes[:, : small - 1 if small else None : -1] / size
    whole = _Problem(np.asfortranarray(design), targets / size, penalty / (1 if square_root else size), square_root)
    start = replace(whole, targets=leading[:, :WARM_MODES]).warm_up()
    last, steps = replace(whole, targets=leading).minimise(*start, tolerance)
    last = whole.at(last.weights, last.ridge, last.factor)
    if square_root and whole.gap(last)[1] > tolerance:
        last = min(last, whole.follow_path(last.weights, tolerance), key=lambda found: whole.gap(found)[1])
    objective, gap = whole.gap(last)
    if gap > tolerance:
        warn(
            f"The LASSO solver stopped at a relative duality gap of {gap:.1e}, above {tolerance:g}. Raise the penalty."
        )
    return Solution(size * last.weights[:, None] * last.pull, objective * size ** (2 - square_root), gap, steps)


@dataclass(frozen=True)
class _Problem:
    design: Array
    targets: Array
    penalty: float
    square_root: bool

    @cached_property
    def single(self) -> Array:
        return self.design.astype(np.float32)

    def at(self, weights: Array, ridge: float, factor: Array | None = None, rough: bool = False) -> _Iterate:
        design = self.single if rough and weights.max() < SINGLE_CONDITION * ridge else self.design
        syrk, gemm = linalg.get_blas_funcs(["syrk", "gemm"], [design])
        if factor is None:
            support = np.flatnonzero(weights)
            matrix = np.zeros((len(design),) * 2, design.dtype, "F")
            if len(support):
                scaled = design[:, support] * np.sqrt(weights[support], dtype=design.dtype)
                matrix = syrk(1.0, scaled, c=matrix, lower=1, overwrite_c=1)
            ridge = max(ridge, SMALLEST_RIDGE * float(matrix.diagonal().mean()))
            matrix[np.diag_indices_from(matrix)] += ridge
            factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        dual = linalg.cho_solve((factor, True), self.targets.astype(design.dtype), check_finite=False)
        value = (dual * self.targets).sum() + weights.sum() + self.square_root * ridge / self.penalty**2
        pull = gemm(1.0, design, dual, trans_a=1)
        return _Iterate(weights, ridge, factor, dual.astype(float, copy=False), pull.astype(float, copy=False), value)

    def gap(self, now: _Iterate) -> tuple[float, float]:
        """The objective, and the share of it by which a rescaled residual, as a dual point, falls short."""
        pulls, dual_norm = np.sqrt(squares(now.pull)), float(np.sqrt(squares(now.dual).sum()))
        misfit, overlap = now.ridge * dual_norm, float((now.dual * self.targets).sum())
        primal = self.penalty * now.weights @ pulls + misfit ** (2 - self.square_root)
        if self.square_root:
            dual = overlap / max(dual_norm, pulls.max() / self.penalty)
        else:
            scale = min(overlap / dual_norm**2, self.penalty / 2 / max(pulls.max(), 1e-300))
            dual = 2 * scale * overlap - (scale * dual_norm) ** 2
        return float(primal), float(1 - dual / primal)

    def warm_up(self) -> tuple[Array, float]:
        """η ← η‖pull‖ is ‖z‖, and always descends. A higher power goes further, and does not yet oscillate."""
        now = self.at(
            np.full(self.design.shape[1], 0.1 / self.design.shape[1]),
            self.penalty / 20**self.square_root / 2,
            rough=True,
        )
        for step in range(WARM_STEPS):
            progress.checkpoint()
            ridge = now.ridge * ((self.penalty**2 * squares(now.dual).sum()) ** POWER if self.square_root else 1)
            weights = now.weights * squares(now.pull) ** POWER
            # Subnormal numbers are slow.
            weights[weights < 1e-12 * ridge] = 0
            if step < WARM_STEPS - 1:
                now = self.at(weights, ridge, rough=True)
        return weights, ridge

    def minimise(self, weights: Array, ridge: float, tolerance: float) -> tuple[_Iterate, int]:
        now, damping = self.at(weights, ridge), 1e-6
        for step in range(MOST_STEPS):
            gap = self.gap(now)[1]
            progress.note(f"duality gap {gap:.0e}")
            if gap <= tolerance * 0.9:
                return now, step
            following, damping = self._newton(now, damping)
            if following is now:
                return now, step
            now = following
        return now, MOST_STEPS

    def follow_path(self, weights: Array, tolerance: float) -> _Iterate:
        """The square-root solution through plain ones at falling μ.

        Where the data are fitted exactly, the dual point rests on weights as small as μ, and Newton's method loses
        those if μ collapses at once.
        """
        now = self.at(weights, self.penalty / 10)
        for _ in range(MOST_STEPS):
            plain = replace(self, penalty=2 * now.ridge, square_root=False)
            now = plain.minimise(now.weights, now.ridge, tolerance / 10)[0]
            if (pace := self.penalty * np.linalg.norm(now.dual)) > 1 - tolerance:  # the misfit's own μ has been passed
                return self.minimise(now.weights, now.ridge, tolerance)[0]
            if self.gap(now)[1] <= 0.9 * tolerance or now.ridge < SMALLEST_RIDGE:
                break
            now = replace(now, ridge=now.ridge * min(pace, 0.3))
        return self.at(now.weights, now.ridge)

    def _newton(self, now: _Iterate, damping: float) -> tuple[_Iterate, float]:
        pulls = squares(now.pull)
        free = np.flatnonzero((now.weights > 0) | (pulls > 1))
        design = self.single if now.weights.max() < SINGLE_CONDITION * now.ridge else self.design
        syrk, trsm = linalg.get_blas_funcs(["syrk", "trsm"], [design])
        # Only the upper triangle of the Hessian, 2(AᵀM⁻¹A) ∘ (pull pullᵀ), is formed.
        hessian = syrk(2.0, trsm(1.0, now.factor, design[:, free], lower=1, overwrite_b=1), trans=1)
        hessian *= syrk(1.0, now.pull[free].T, trans=1)
        # Newton's method on 1/‖pull‖ = 1, which is linear in η for one term, and not on ‖pull‖² = 1.
        start, gradient = now.weights[free], _straightened(pulls[free])
        if self.square_root:
            twice = linalg.cho_solve((now.factor, True), now.dual, check_finite=False)
            cross = 2 * np.einsum("jr,jr->j", linalg.blas.dgemm(1.0, self.design, twice, trans_a=1), now.pull)[free]
            hessian = np.pad(hessian, (0, 1))
            hessian[:, -1] = np.r_[cross, 2 * (twice * now.dual).sum()]
            slope = _straightened(self.penalty**2 * squares(now.dual).sum()) / self.penalty**2
            start, gradient = np.r_[start, now.ridge], np.r_[gradient, slope]
        while damping < 1e8:
            try:
                end = _bounded_step(hessian, gradient, start, damping)
            except np.linalg.LinAlgError:
                damping = max(30 * damping, 1e-6)
                continue
            weights = np.zeros_like(now.weights)
            weights[free] = end[: len(free)]
            following = self.at(weights, max(end[-1], now.ridge / 100) if self.square_root else now.ridge)
            if following.value < now.value or self.gap(following)[1] < self.gap(now)[1] / 2:
                return following, max(damping / 30, 1e-10)
            damping = max(10 * damping, 1e-3)
        return now, damping


def _straightened(square: Array) -> Array:
    return np.where(square > 1, 2 * square * (1 - np.sqrt(square)), 1 - square)


def _bounded_step(hessian: Array, gradient: Array, start: Array, damping: float) -> Array:
    """Nearly the minimiser over x ≥ 0 of the damped quadratic model about `start`, by a few active-set passes."""
    hessian = np.asfortranarray(hessian)
    symv = linalg.get_blas_funcs("symv", [hessian])
    curvature = hessian.diagonal() * (1 + damping) + 1e-30
    zero = start * curvature <= gradient
    for _ in range(PASSES):
        step, rest = np.where(zero, -start, 0.0), np.flatnonzero(~zero)
        if not len(rest):
            break
        block = hessian.T[rest][:, rest].T
        np.fill_diagonal(block, curvature[rest])
        factor = linalg.cho_factor(block, overwrite_a=True, check_finite=False)
        slope = (gradient + symv(1.0, hessian, step))[rest].astype(hessian.dtype)
        step[rest] = linalg.cho_solve(factor, -slope, check_finite=False)
        if not (below := start + step < 0).any():
            break
        zero |= below
    return np.maximum(start + step, 0)
