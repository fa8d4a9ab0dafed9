"""Results that differ in times, node order or column order, through folders, stores and results read back."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyvista
from helpers import write_csv
from hypothesis import given
from hypothesis import strategies as st

import bochner
from bochner.data.readers.results import read_result
from bochner.data.resampling import resampled

pytestmark = [pytest.mark.usefixtures("scratch")]
BOX = {"A": (1, 2), "tau": (1, 2)}


def through(route, write, suffix, count=20, **reading):
    """The runs, after `write(path, point, run)` has made each one's file."""
    bochner.write_design("design.csv", BOX, count, "planned")
    Path("out").mkdir()
    for run, *point in np.loadtxt("design.csv", delimiter=",", skiprows=1).tolist():
        write(f"out/run{run:.0f}{suffix}", point, int(run))
    if route == "folder":
        return bochner.read_runs("design.csv", "out", **reading)
    if route == "read back":
        return bochner.add_results("out", "planned", **reading)
    return bochner.run(
        bochner.Command(f"cp {{here}}/out/run{{run}}{suffix} u{suffix}", output=f"u{suffix}", **reading), BOX, count
    )


ROUTES = pytest.mark.parametrize("route", ["folder", "store", "read back"])


@ROUTES
@pytest.mark.parametrize("field", ["u", None])
def test_as_many_rows_at_times_of_their_own(route, field):
    def write(path, point, run):
        times = np.linspace(0, 3 * point[1], 60)
        columns = {"time": times, "u": point[0] * np.exp(-times / point[1])}
        pd.DataFrame(columns).iloc[:, :: 1 if run % 3 else -1].to_csv(path, index=False)

    runs = through(route, write, ".csv", field=field)
    times, s = runs.outputs["u"].mesh.coordinate, bochner.fit(runs, inputs=BOX, effort="quick")
    assert times[0] == 0 and 3 <= times[-1] < 3.2 and "interpolated" in repr(s.report)
    np.testing.assert_allclose(s["u"].predict([1.5, 1.25])[0], 1.5 * np.exp(-times / 1.25), atol=1e-3)
    assert s["u"].sobol().total[1] > 0.2 and s.error < 1e-3


@ROUTES
def test_adaptive_steps_without_a_header_and_a_run_that_stops_early(route):
    def write(path, point, run):
        times = np.linspace(0, 1, 50 + run) ** point[1] * (1 if run != 4 or route == "folder" else 0.6)
        np.savetxt(path, np.column_stack([times, point[0] * np.sin(3 * times)]))

    with warnings.catch_warnings(action="ignore"):
        runs = through(route, write, ".txt", field="2")
    assert [(f.id, "only from 0 to 0.6" in f.cause) for f in runs.failed] == ([] if route == "folder" else [(4, True)])
    np.testing.assert_allclose(runs.values, runs.params[:, :1] * np.sin(3 * runs.mesh.coordinate), atol=1e-5)


def test_a_first_column_that_may_be_the_time_is_asked_about():
    def write(path, point, run):
        np.savetxt(path, np.column_stack([np.linspace(0, point[1], 30), np.linspace(0, point[0] * point[1], 30)]))

    with pytest.raises(bochner.InputError, match="--axis 1"):
        through("folder", write, ".txt", field="2")
    on_axis, by_row = (bochner.read_runs("design.csv", "out", field="2", axis=axis) for axis in ("1", "none"))
    np.testing.assert_allclose(on_axis.values, on_axis.params[:, :1] * on_axis.mesh.coordinate, atol=1e-12)
    np.testing.assert_allclose(by_row.values[:, -1], by_row.params.prod(axis=1))


def renumbered(grid, rng):
    order, cell_order = rng.permutation(grid.n_points), rng.permutation(grid.n_cells)
    corners = np.argsort(order)[grid.cells.reshape(grid.n_cells, -1)[cell_order, 1:]]
    return pyvista.UnstructuredGrid({int(grid.celltypes[0]): corners}, grid.points[order])


BLOCK = pyvista.ImageData(dimensions=(7, 5, 4), spacing=(0.5, 1, 2)).cast_to_unstructured_grid()


@ROUTES
def test_renumbered_meshes_are_matched_by_position_and_written_back_as_they_came(route, command):
    def write(path, point, run):
        grid = BLOCK.copy() if run == 1 else renumbered(BLOCK, np.random.default_rng(run))
        grid["velocity"], grid["S"] = point[0] * grid.points, point[1] * grid.cell_centers().points @ [1, 2, 3]
        grid.save(path)

    runs = through(route, write, ".vtu", 8, field=["S", "velocity"])
    bochner.fit(runs, inputs=BOX, gram="l2").save("model.npz")
    Path("point.csv").write_text("A,tau\n1.5,2\n")
    assert (
        command("predict", "model.npz", "point.csv", "-o", "u.vtu")[0]
        == command("stats", "model.npz", "-o", "s.vtu")[0]
        == 0
    )
    written = pyvista.read("u.vtu")
    assert (
        written.n_cells == 72 and (written.cells == BLOCK.cells).all() and (written.celltypes == BLOCK.celltypes).all()
    )
    np.testing.assert_allclose(written.point_data["velocity"], 1.5 * BLOCK.points, atol=1e-9)
    np.testing.assert_allclose(written.cell_data["S"], 2 * BLOCK.cell_centers().points @ [1, 2, 3])
    np.testing.assert_allclose(pyvista.read("s.vtu").cell_data["S_mean"], 0.75 * written.cell_data["S"], rtol=1e-4)


@given(st.integers(0, 999), st.sampled_from(["x,y", "node", "time", "time,x"]))
def test_shuffling_the_rows_and_columns_of_result_tables_changes_nothing(tmp_path_factory, seed, keys):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("results")
    places = pd.DataFrame({key: rng.permutation(30) if key == "node" else rng.random(30) for key in keys.split(",")})
    tables = [places.assign(u=rng.random(30), v=rng.random(30)) for _ in range(5)]
    for run, table in enumerate(tables):
        (table.iloc[rng.permutation(30), rng.permutation(table.shape[1])] if run else table).to_csv(
            folder / f"r{run}.csv", index=False
        )
    write_csv(folder / "x.txt", "a", rng.random(5))
    values = bochner.read_runs(folder / "x.txt", folder, field=["u", "v"]).values
    assert all((values[name] == [table[name] for table in tables]).all() for name in "uv")


def test_named_numbers_in_any_order():
    def write(path, point, run):
        Path(path).write_text("\n".join([f"mass = {point[0]}", f"gap = {point[1]}"][:: 1 if run % 2 else -1]))

    runs = through("store", write, ".txt", 6)
    assert runs.outputs.names == ("mass", "gap")
    np.testing.assert_allclose(runs.values, runs.params)


def test_results_read_back_are_matched_by_name():
    bochner.write_design("design.csv", BOX, 3)
    for text in ("run,stress,temp\n1,10.5,1.5\n", "run,temp,stress\n2,2.5,20.5\n"):
        Path("results.csv").write_text(text)
        runs = bochner.add_results("results.csv")
    assert runs.values.tolist() == [[10.5, 1.5], [20.5, 2.5]] and runs.values.columns == ("stress", "temp")
    Path("results.csv").write_text("run,stress,mass\n3,30.5,3.5\n")
    with pytest.raises(bochner.InputError, match="mass, stress, but most runs gave stress, temp"):
        bochner.add_results("results.csv")


def test_a_mesh_with_other_points_is_refused_by_name():
    def write(path, point, run):
        grid = pyvista.ImageData(dimensions=(4, 4 + (run == 3), 1))
        grid["u"] = grid.points[:, 0]
        grid.save(path)

    with pytest.raises(bochner.InputError, match=r"run3\.vti does not fit"):
        through("folder", write, ".vti", 6)


def test_a_grid_for_each_run_in_the_library_and_from_a_function(threads):
    def simulate(y):
        times = np.linspace(0, 1, int(40 * y[1])) ** y[1]
        return {"time": times, "u": y[0] * np.cos(times)}

    runs = bochner.run(simulate, BOX, 12, executor=threads)
    each = [simulate(point) for point in runs.params]
    direct = bochner.fit(
        runs.params, [own["u"] for own in each], BOX, mesh=[own["time"] for own in each], effort="quick"
    )
    for s in (direct, bochner.fit(runs, effort="quick")["u"]):
        np.testing.assert_allclose(s.predict([1.5, 1.5])[0], 1.5 * np.cos(s.mesh.coordinate), atol=1e-5)


def test_a_jump_is_resampled_without_overshoot():
    grid, target = np.r_[np.linspace(0, 0.5, 20), np.linspace(0.5001, 1, 20)], np.linspace(0, 1, 300)
    found = resampled(np.column_stack([grid > 0.5, np.sin(3 * grid)]), grid, target)
    assert found[:, 0].min() == 0 and found[:, 0].max() <= 1 + 1e-15
    np.testing.assert_allclose(found[:, 1], np.sin(3 * target), atol=1e-5)


def test_a_gap_in_the_times_is_refused():
    Path("out.csv").write_text("time,u\n0,1\n,2\n0.5,3\n0.7,4\n")
    with pytest.raises(bochner.InputError, match="'time' has gaps"):
        read_result([Path("out.csv")], "u")


@ROUTES
def test_a_spike_that_each_run_resolves_at_its_own_time_is_kept(route):
    def write(path, point, run):
        at = 0.2 + 0.1 * run
        times = np.union1d(np.linspace(0, 1, 20 + run), at + np.linspace(-1e-3, 1e-3, 5))
        write_csv(path, "time,u", times, times + 5 * np.maximum(0, 1 - np.abs(times - at) / 1e-3))

    values = through(route, write, ".csv", 6, field="u").values
    assert (values.max(axis=1) > 5.1).all() and values.shape[1] < 200


@pytest.mark.parametrize("header", ["time [s],T [degC]", "time [ms],T [K]"])
def test_a_run_in_another_unit_is_refused(header):
    def write(path, point, run):
        write_csv(path, header if run == 1 else "time [s],T [K]", [0, 1, 2], [1, point[0], 3])

    with pytest.raises(bochner.InputError, match=r"(T in degC|time in ms), but most runs gave (T in K|time in s)"):
        through("folder", write, ".csv", 6, field="T")


@pytest.mark.parametrize("field", ["T", None])
def test_labelled_rows_in_any_order(field):
    def write(path, point, run):
        rows = [f"left,{point[0]},1", f"mid,{point[1]},2", "right,7,3"]
        Path(path).write_text("\n".join(["probe,T,p", *rows[:: -1 if run == 2 else 1]]))

    runs = through("folder", write, ".csv", 6, field=field)
    np.testing.assert_allclose(runs.values[:, :2] if field else runs.values[:, :2, 0], runs.params)


def test_a_rising_temperature_is_not_the_time():
    def write(path, point, run):
        x = np.linspace(0, 1, 9)
        write_csv(path, "x,T,p", x, point[0] + point[1] * x, x**2)

    runs = through("folder", write, ".csv", 6)
    assert runs.outputs["T"].mesh.name == "x" and (runs.values[:, 0, 1] == runs.params[:, 0]).all()
