"""The four benchmark coefficients. Each function gives the diffusion problem on `mesh`, by default 33×33 nodes."""

import numpy as np
import skfem

from bochner.arrays import Array
from bochner.problems.diffusion import Diffusion, Expansion


def affine2(mesh: skfem.Mesh | None = None) -> Diffusion:
    """a = 3 + x₁y₁ + x₂y₂: equation (23) of Adcock et al.

    Parameters
    ----------
    mesh : skfem.Mesh, optional
        By default the unit square with 33×33 nodes.

    Returns
    -------
    Diffusion
        With 2 inputs, uniform on [−1, 1].

    Examples
    --------
    >>> problem = bochner.problems.affine2(bochner.problems.unit_square(5))
    >>> problem.coefficient(np.array([[0.5], [0.25]]), np.array([1, -1]))
    array([3.25])
    """
    return Diffusion(Expansion(3.0, lambda x: x[:2]), 2, mesh)


def layered30(mesh: skfem.Mesh | None = None) -> Diffusion:
    """A layered log-uniform field of correlation length β = 1/8: equation (24) of Adcock et al.

    Parameters
    ----------
    mesh : skfem.Mesh, optional
        By default the unit square with 33×33 nodes.

    Returns
    -------
    Diffusion
        With 30 inputs, uniform on [−1, 1].

    Examples
    --------
    >>> problem = bochner.problems.layered30(bochner.problems.unit_square(5))
    >>> problem.coefficient(np.array([[0.5], [0.5]]), np.zeros(30)).round(3)  # exp(1)
    array([2.718])
    """

    def modes(x: Array) -> Array:
        beta, i = 1 / 8, np.arange(2, 31)[:, None]
        size = np.sqrt(np.sqrt(np.pi) * beta) * np.exp(-((i // 2 * np.pi * beta) ** 2) / 8)
        phase = i // 2 * np.pi * x[0]
        constant = np.full(x.shape[1], np.sqrt(np.sqrt(np.pi) * beta / 2))
        return np.vstack([constant, size * np.where(i % 2 == 0, np.sin(phase), np.cos(phase))])

    return Diffusion(Expansion(1.0, modes, np.exp), 30, mesh)


def checker9(mesh: skfem.Mesh | None = None) -> Diffusion:
    """a = 1 + 0.8·yₖ on cell k of a 3×3 board, with x₁ running fastest.

    Parameters
    ----------
    mesh : skfem.Mesh, optional
        By default the unit square with 33×33 nodes.

    Returns
    -------
    Diffusion
        With 9 inputs, uniform on [−1, 1].

    Examples
    --------
    >>> problem = bochner.problems.checker9(bochner.problems.unit_square(5))
    >>> problem.coefficient(np.array([[0.1, 0.5], [0.1, 0.1]]), np.eye(9)[1])
    array([1. , 1.8])
    """

    def modes(x: Array) -> Array:
        column, row = np.minimum(3 * x[:2], 2).astype(int)
        return 0.8 * (np.arange(9)[:, None] == 3 * row + column)

    return Diffusion(Expansion(1.0, modes), 9, mesh)


def decay100(mesh: skfem.Mesh | None = None) -> Diffusion:
    """a = 2.62 + Σⱼ y_π(j) j^−1.5 sin(kπx₁) sin(lπx₂), with (k, l) ordered by k² + l² and a fixed shuffle π.

    Parameters
    ----------
    mesh : skfem.Mesh, optional
        By default the unit square with 33×33 nodes.

    Returns
    -------
    Diffusion
        With 100 inputs, uniform on [−1, 1].

    Examples
    --------
    >>> problem = bochner.problems.decay100(bochner.problems.unit_square(5))
    >>> problem.coefficient(np.array([[0.5], [0.5]]), np.zeros(100))
    array([2.62])
    """

    def modes(x: Array) -> Array:
        waves = sorted(np.ndindex(14, 14), key=lambda wave: (wave[0] + 1) ** 2 + (wave[1] + 1) ** 2)[:100]
        first, second = np.pi * (np.array(waves).T[..., None] + 1)
        terms = np.arange(1, 101)[:, None] ** -1.5 * np.sin(first * x[0]) * np.sin(second * x[1])
        return terms[(37 * np.arange(100) + 11) % 100]

    return Diffusion(Expansion(2.62, modes), 100, mesh)
