import numpy as np
import pytest
import skfem
from skfem.models import poisson

import bochner
from bochner.problems import unit_square


def test_interpolation_is_exact_for_linear_fields(rng):
    mesh, places = bochner.Mesh(unit_square(6).p.T ** [1, 4], unit_square(6).t.T), rng.random((50, 2))
    field = mesh.points @ np.array([[1.0, 0.5], [-2.0, 3.0]])
    read = mesh.interpolation(places, field.shape) @ field.ravel()
    np.testing.assert_allclose(read.reshape(50, 2), places @ np.array([[1.0, 0.5], [-2.0, 3.0]]), atol=1e-12)
    line = bochner.Mesh([0.0, 3.0, 1.0])
    assert line.interpolation([2.0]) @ np.array([0, 6, 2]) == pytest.approx(4)


@pytest.mark.parametrize(
    "mesh", [skfem.MeshLine(np.linspace(0, 1, 6) ** 2), skfem.MeshTri.init_circle(2), skfem.MeshTet().refined(1)]
)
def test_norms_from_a_mesh_are_scikit_fems(mesh):
    basis, ours = skfem.Basis(mesh, mesh.elem()), bochner.Mesh(mesh.p.T, mesh.t.T)
    mass, stiffness = poisson.mass.assemble(basis), poisson.laplace.assemble(basis)
    assert abs(ours.gram("l2") - mass).max() < 1e-14
    assert abs(ours.gram("h1") - mass - stiffness).max() < 1e-12
