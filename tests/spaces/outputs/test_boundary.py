"""Depths against closed forms, and the places of a quantity's values."""

import numpy as np
import pin
import pytest
import skfem
from hypothesis import given
from hypothesis import strategies as st

import bochner
from bochner.spaces.outputs.boundary import Boundary, covering
from bochner.spaces.outputs.places import Places, raster_shape
from bochner.spaces.outputs.quantity import Quantity


def box_depth(x):
    beyond = np.abs(x - 0.5) - 0.5
    return np.where((beyond < 0).all(axis=1), -beyond.max(axis=1), -np.linalg.norm(np.maximum(beyond, 0), axis=1))


def with_disc(centre, radius):
    mesh, _ = pin.square_with_hole(np.array(centre), np.full(2, radius), 0.0, step=0.05)
    return bochner.Mesh(mesh.p.T, mesh.t.T)


@pytest.mark.parametrize("kind", [skfem.MeshTri, skfem.MeshQuad, skfem.MeshTet])
def test_the_depth_in_a_box(kind, rng):
    mesh = kind().refined(2)
    x = rng.uniform(-0.3, 1.3, (500, mesh.dim()))
    assert Boundary.of(bochner.Mesh(mesh.p.T, mesh.t.T)).depth(x) == pytest.approx(box_depth(x), abs=1e-12)


def test_faces_between_hexahedra_are_no_boundary_however_they_are_split(rng):
    points = np.indices((4, 4, 4)).reshape(3, -1).T / 3
    first = np.ravel_multi_index(np.indices((3, 3, 3)).reshape(3, -1), (4, 4, 4))
    cells = first[:, None] + np.array([0, 16, 20, 4, 1, 17, 21, 5])
    cells[::2] = cells[::2][:, [1, 2, 3, 0, 5, 6, 7, 4]]
    x = rng.uniform(0, 1, (300, 3))
    assert Boundary.of(bochner.Mesh(points, cells)).depth(x) == pytest.approx(box_depth(x), abs=1e-12)


@pytest.mark.parametrize("bare", [False, True])
def test_the_depth_beside_a_hole(bare, rng):
    mesh, x = with_disc([0.5, 0.5], 0.2), rng.uniform(0, 1, (500, 2))
    exact = np.minimum(box_depth(x), np.linalg.norm(x - 0.5, axis=1) - 0.2)
    assert Boundary.of(bochner.Mesh(mesh.points) if bare else mesh).depth(x) == pytest.approx(exact, abs=2e-3)


def test_a_curved_surface_has_no_boundary():
    mesh = skfem.MeshTri().refined(2)
    assert Boundary.of(bochner.Mesh(np.vstack([mesh.p, mesh.p[0] ** 2]).T, mesh.t.T)) is None


def test_the_covering_mesh_has_the_area_of_the_union():
    meshes = [with_disc([x, 0.5], 0.2) for x in (0.45, 0.55)]
    lens = 2 * 0.2**2 * np.arccos(0.25) - 0.05 * np.sqrt(0.16 - 0.01)
    assert covering(meshes, [Boundary.of(mesh) for mesh in meshes]).gram("l2").sum() == pytest.approx(
        1 - lens, abs=0.02
    )


@given(st.lists(st.integers(10, 24), min_size=1, max_size=3))
def test_a_raveled_grid_is_recognised(shape):
    axes = np.meshgrid(*(np.linspace(0, 1, count) for count in shape), indexing="ij")
    centres = np.random.default_rng(0).uniform(0.2, 0.8, (6, len(shape)))
    rows = [np.exp(-8 * sum((axis - c) ** 2 for axis, c in zip(axes, own, strict=True))).ravel() for own in centres]
    assert raster_shape(np.array(rows)) == tuple(shape)


def test_places_of_a_vector_field_over_time():
    mesh = bochner.Mesh([[0, 0, 5], [1, 0, 5], [0, 2, 5]], [[0, 1, 2]])
    places = Places.of(Quantity("u", (2, 3, 2)).on(([0.5, 0.7], mesh)))
    coordinates, components = places.at(np.array([0, 11]))
    assert (coordinates.tolist(), components.tolist()) == ([[0.5, 0, 0], [0.7, 0, 2]], [0, 1])
