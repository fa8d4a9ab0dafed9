"""Predictions at other places, and runs whose nodes move. The fields are linear in space, so interpolation is exact."""

from pathlib import Path

import numpy as np
import pytest
import pyvista
import skfem

import bochner
from bochner.data.readers.results import read_result
from bochner.surrogate.fitting import gathered

INPUTS = bochner.Inputs({"stretch": (1, 2), "slope": (0, 1)})
PARAMS, NEW = INPUTS.sample(16), np.array([[1.3, 0.4], [1.9, 0.8]])
SQUARE = skfem.MeshQuad().refined(2)


def fit(values, **options):
    return bochner.fit(PARAMS, values, INPUTS, method="polynomial", effort="quick", **options)


def stretched(p):
    return bochner.Mesh(SQUARE.p.T * [p[0], 1], SQUARE.t.T)


def field(p, x):
    return p[1] * x[:, 0] + x[:, 1]


@pytest.fixture(scope="module")
def moving():
    meshes = [stretched(p) for p in PARAMS]
    return fit({"u": [field(p, mesh.points) for p, mesh in zip(PARAMS, meshes, strict=True)]}, mesh=meshes)


def test_other_times_and_another_mesh(rng):
    times, mesh = np.linspace(0, 1, 12), stretched([1])
    values = np.array([np.outer(p[0] + times**2, field(p, mesh.points)) for p in PARAMS])
    s, x = fit({"u": values, "cost": PARAMS[:, 0]}, mesh={"u": (times, mesh)}), rng.uniform(0, 1, (7, 2))
    found = s.predict(NEW, mesh=([0.25, 0.33], x))
    assert found["u"] == pytest.approx(
        np.array([np.outer(p[0] + np.array([0.25, 0.33]) ** 2, field(p, x)) for p in NEW])
    )
    assert found["cost"] == pytest.approx(NEW[:, 0])
    low, high = s["u"].band(NEW, mesh=x)
    assert low.shape == (2, 12, 7) and (low <= high).all()
    with pytest.raises(bochner.InputError, match="outside the model's mesh"):
        s.predict(NEW, mesh=[[1.5, 0.5]])
    with pytest.raises(bochner.InputError, match="from 0 to 1, and not 2"):
        s.predict(NEW, mesh=([2.0], None))


def test_positions_in_a_grid_of_lines(rng):
    x, y, at = np.linspace(0, 1, 8), np.linspace(0, 2, 6), rng.uniform(0, 1, (5, 2))
    s = fit(PARAMS[:, :1, None] * x[:, None] + PARAMS[:, 1:, None] * y, mesh=(x, y))
    assert s.predict(NEW, mesh=at) == pytest.approx(NEW @ at.T, abs=1e-4)


def test_a_mesh_of_the_same_cells_is_still_read_by_position(moving):
    mesh, graded = stretched([1]), bochner.Mesh(SQUARE.p.T**2, SQUARE.t.T)
    fixed = fit(np.array([field(p, mesh.points) for p in PARAMS]), mesh=mesh)
    for s in (fixed, moving["u"]):
        assert s.predict(NEW[0], mesh=graded)[0] == pytest.approx(field(NEW[0], graded.points), abs=1e-9)


def test_a_model_without_positions_says_so():
    with pytest.raises(bochner.InputError, match="does not know where"):
        fit(PARAMS).predict(NEW, mesh=[0.5])


def test_moved_nodes_are_predicted(moving, tmp_path):
    moving.save(tmp_path / "model.npz")
    s = bochner.load(tmp_path / "model.npz")
    for p, mesh, u in zip(NEW, s.meshes(NEW), s.predict(NEW)["u"], strict=True):
        assert mesh.points == pytest.approx(stretched(p).points, abs=1e-9)
        assert u == pytest.approx(field(p, mesh.points), abs=1e-9)
    x = np.array([[0.5, 0.5], [1.6, 0.2]])
    expected = np.array([[field(NEW[0], x)[0], np.nan], field(NEW[1], x)])
    assert s.predict(NEW, mesh=x)["u"] == pytest.approx(expected, nan_ok=True)


def test_moved_nodes_are_written(moving, command):
    moving.save("model.npz")
    for rows in (NEW[:1], NEW):
        np.savetxt("new.csv", rows, delimiter=",", header="stretch,slope", comments="")
        assert command("predict", "model.npz", "new.csv", "-o", "new.vtu")[0] == 0
        grid = pyvista.read("new.vtu")
        points = grid.points if len(rows) == 1 else grid.points + grid["node_displacement_1"]
        assert grid.n_cells == 16 and points[:, :2] == pytest.approx(stretched(rows[-1]).points, abs=1e-6)


def test_the_order_of_moving_runs_changes_nothing(moving):
    meshes = [stretched(p) for p in PARAMS[::-1]]
    values = {"u": [field(p, mesh.points) for p, mesh in zip(PARAMS[::-1], meshes, strict=True)]}
    turned = bochner.fit(PARAMS[::-1], values, INPUTS, method="polynomial", effort="quick", mesh=meshes)
    assert turned.mesh.same_as(moving.mesh)


def test_one_run_on_a_finer_mesh_is_interpolated():
    finer = skfem.MeshTri().refined(3)
    meshes = [bochner.Mesh(finer.p.T, finer.t.T), *[stretched([1])] * 15]
    s = fit([field(p, mesh.points) for p, mesh in zip(PARAMS, meshes, strict=True)], mesh=meshes)
    assert s.predict(NEW)[0] == pytest.approx(field(NEW[0], meshes[1].points), abs=1e-9)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda mesh: bochner.Mesh(mesh.points + 5, mesh.cells), "do not overlap"),
        (lambda mesh: bochner.Mesh(1000 * mesh.points, mesh.cells), "other units"),
        (lambda _: bochner.Mesh(skfem.MeshTet().p.T, skfem.MeshTet().t.T), "3 dimensions, but most runs gave .* 2"),
    ],
)
@pytest.mark.parametrize("odd", [0, 7])
def test_a_mesh_of_another_study_is_refused_by_name(change, cause, odd):
    grids = [skfem.MeshTri.init_tensor(np.linspace(0, p[0], 4 + k), np.linspace(0, 1, 4)) for k, p in enumerate(PARAMS)]
    meshes = [bochner.Mesh(grid.p.T, grid.t.T) for grid in grids]
    meshes[odd] = change(meshes[odd])
    with pytest.raises(bochner.InputError, match=f"Run {odd} does not fit.*{cause}"):
        bochner.fit(PARAMS, [mesh.points[:, 0] for mesh in meshes], INPUTS, mesh=meshes)


@pytest.mark.parametrize("by_quantity", [False, True])
def test_vectors_on_meshes_of_different_sizes_are_kept(by_quantity):
    grids = [skfem.MeshTri.init_tensor(np.linspace(0, p[0], 4 + k), np.linspace(0, 1, 4)) for k, p in enumerate(PARAMS)]
    meshes = [bochner.Mesh(grid.p.T, grid.t.T) for grid in grids]
    values = {"u": [2 * mesh.points for mesh in meshes], "mass": PARAMS[:, 0]}
    runs = gathered(PARAMS, values, INPUTS, {"u": meshes} if by_quantity else meshes)
    assert all(np.array_equal(found, given) for found, given in zip(runs.values["u"], values["u"], strict=True))


def test_positions_from_a_table(moving, command):
    moving.save("model.npz")
    Path("new.csv").write_text("stretch,slope\n1.5,0.5\n")
    Path("probes.csv").write_text("Y;u;X\n0,5;9;1,0\n0,25;9;0,5\n")
    _, printed, _ = command("predict", "model.npz", "new.csv", "--mesh", "probes.csv")
    assert np.array(printed.splitlines()[1].split(","), float) == pytest.approx([1.0, 0.5])


def test_a_store_keeps_each_runs_mesh(scratch, threads):
    def simulate(p):
        grid = skfem.MeshTri.init_tensor(np.linspace(0, p[0], int(8 * p[0])), np.linspace(0, 1, 4))
        file = pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: grid.t.T}, np.pad(grid.p.T, ((0, 0), (0, 1))))
        file.point_data["u"] = field(p, grid.p.T)
        file.save(name := f"{p[0]}.vtu")
        return read_result([Path(name)], ["u"], None)

    bochner.run(simulate, INPUTS, 8, "runs", threads)
    runs = bochner.read_runs("runs", field={"v": "u"})
    assert not runs.failed and len({len(mesh.points) for mesh in runs.meshes}) > 3
    for p, mesh, v in zip(runs.params, runs.meshes, runs.values["v"], strict=True):
        assert v == pytest.approx(field(p, mesh.points))
    with pytest.raises(bochner.InputError, match="own mesh for v, so method must be auto or field"):
        bochner.fit([runs, runs], method="kernel")
