import numpy as np
import pytest
import skfem
from skfem.helpers import dot, grad

import bochner
from bochner.problems import Diffusion, diffusion, unit_square


def test_a_manufactured_solution_converges_at_the_textbook_rates():
    def exact(x):
        return np.sin(np.pi * x[0]) * np.sin(np.pi * x[1])

    def slope(x):
        return np.pi * np.array(
            [np.cos(np.pi * x[0]) * np.sin(np.pi * x[1]), np.sin(np.pi * x[0]) * np.cos(np.pi * x[1])]
        )

    def source(x):
        return 2 * np.pi**2 * (2 + x[0]) * exact(x) - slope(x)[0]

    errors = []
    for nodes in (9, 17, 33):
        problem = Diffusion(lambda x, y: 2 + y[0] * x[0], 1, unit_square(nodes), source)
        basis = skfem.Basis(problem.mesh, skfem.ElementTriP1(), intorder=5)
        u, x = basis.interpolate(problem([1.0])), np.asarray(basis.global_coordinates())
        errors.append([np.sum(basis.dx * (u - exact(x)) ** 2), np.sum(basis.dx * (u.grad - slope(x)) ** 2)])
    rates = -np.diff(np.log2(np.sqrt(errors)), axis=0)[-1]
    np.testing.assert_allclose(rates, [2, 1], atol=0.03)


@pytest.mark.parametrize("widest", [300, 0], ids=["banded", "sparse"])
@pytest.mark.parametrize(
    ("mesh", "element"),
    [
        (skfem.MeshTri.init_circle(3), None),
        (skfem.MeshTri.init_lshaped().refined(2), skfem.ElementTriP2()),
        (skfem.MeshTet().refined(2), None),
        (skfem.MeshLine(np.linspace(0, 1, 9)), None),
    ],
)
def test_any_mesh_matches_plain_assembly(mesh, element, widest, monkeypatch):
    monkeypatch.setattr(diffusion, "WIDEST_BAND", widest)
    problem = Diffusion(lambda x, y: 3 + y[0] * x[0], 1, mesh, element=element)
    matrix = skfem.BilinearForm(lambda u, v, w: (3 + 0.7 * w.x[0]) * dot(grad(u), grad(v))).assemble(problem.basis)
    load = skfem.LinearForm(lambda v, _: 10 * v).assemble(problem.basis)
    np.testing.assert_allclose(
        problem([0.7]), skfem.solve(*skfem.condense(matrix, load, D=problem.basis.get_dofs())), atol=1e-12
    )


def test_the_published_membrane_responses(shared):
    mesh = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, 33)] * 2)
    problem = Diffusion(lambda x, y: y[(8 * x[0]).astype(int) + 8 * (8 * x[1]).astype(int)], 64, mesh)
    sensors = problem.basis.probes(np.reshape(np.meshgrid(*[np.arange(1, 14) / 14] * 2, indexing="ij"), (2, -1)))
    for k in range(10):
        published = np.loadtxt(shared / "membrane" / f"output.{k}.z.txt")
        computed = sensors @ problem(np.loadtxt(shared / "membrane" / f"input.{k}.txt"))
        assert np.linalg.norm(computed - published) < 1e-10 * np.linalg.norm(published)


def test_the_gram_matrices_integrate_a_linear_field():
    problem = bochner.problems.affine2(unit_square(5))
    u = problem.points @ [1.0, 2.0]
    assert u @ problem.stiffness @ u == pytest.approx(5)
    assert u @ problem.mass @ u == pytest.approx(1 / 3 + 1 + 4 / 3)


def test_the_benchmark_coefficients():
    x, mesh, beta = np.array([[0.3], [0.8]]), unit_square(3), 1 / 8
    assert bochner.problems.affine2(mesh).coefficient(x, np.array([1, -1])) == pytest.approx(2.5)
    assert bochner.problems.checker9(mesh).coefficient(x, np.eye(9)[6]) == pytest.approx(1.8)
    fifth = np.sqrt(np.sqrt(np.pi) * beta) * np.exp(-((2 * np.pi * beta) ** 2) / 8) * np.cos(2 * np.pi * 0.3)
    assert bochner.problems.layered30(mesh).coefficient(x, np.eye(30)[4]) == pytest.approx(np.exp(1 + fifth))
    modes = bochner.problems.decay100(mesh).coefficient.modes(np.random.default_rng(0).random((2, 5000)))
    np.testing.assert_allclose(np.sort(np.abs(modes).max(axis=1))[::-1], np.arange(1, 101) ** -1.5, rtol=0.02)


def test_bad_input_is_refused():
    problem = bochner.problems.checker9(unit_square(5))
    with pytest.raises(bochner.InputError, match="not positive"):
        problem(np.full(9, -2))
    with pytest.raises(bochner.InputError, match="9 inputs"):
        problem(np.zeros(8))
