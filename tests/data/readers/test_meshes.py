from pathlib import Path

import numpy as np
import pytest
import pyvista
from helpers import write_csv

import bochner
from bochner.data.readers.results import read_result
from bochner.data.writing import write_collection, write_mesh

pytestmark = pytest.mark.usefixtures("scratch")


def surface(curved):
    u, v = np.meshgrid(np.linspace(0, 1, 21), np.linspace(0, 2, 5), indexing="ij")
    points = np.column_stack(
        [np.cos(u).ravel(), np.sin(u + 0.2 * v).ravel(), v.ravel()]
        if curved
        else [0.6 * u.ravel(), v.ravel(), 0.8 * u.ravel()]
    )
    first = np.arange(105).reshape(21, 5)[:-1, :-1].ravel()
    return points, first[:, None] + [0, 5, 6, 1]


@pytest.mark.parametrize("curved", [False, True])
def test_quadrilaterals_in_space_have_their_area(curved):
    points, cells = surface(curved)
    area = pyvista.UnstructuredGrid({9: cells}, points).compute_cell_sizes()["Area"].sum()
    assert bochner.Mesh(points, cells).gram().sum() == pytest.approx(area, rel=1e-3)


def test_hexahedra_from_arrays_have_their_volume():
    grid = pyvista.ImageData(dimensions=(3, 3, 4), spacing=(1, 2, 3)).to_hexahedra()
    assert bochner.Mesh(grid.points, grid.cells_dict[12]).gram().sum() == pytest.approx(72)


def test_as_many_cells_as_points_are_asked_about_or_taken_from_the_file(rng):
    angles, params = np.linspace(0, 2 * np.pi, 9)[:-1], rng.random((9, 1))
    points, cells = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), (np.arange(8)[:, None] + [0, 1]) % 8
    with pytest.raises(bochner.InputError, match="association"):
        bochner.fit(params, params * angles, mesh=bochner.Mesh(points, cells))
    write_csv("x.csv", "a", params)
    for run, (a,) in enumerate(params):
        (grid := pyvista.UnstructuredGrid({3: cells}, points)).cell_data["u"] = a * angles
        grid.save(f"run{run}.vtu")
    assert bochner.read_runs("x.csv", "run*.vtu").mesh.association == "cell"


def test_cells_that_count_from_one_with_the_last_point_unused():
    from scipy.io import savemat

    arrays = {"points": [[0, 0], [1, 0], [0, 1], [5, 5]], "cells": np.array([[1, 2, 3]])}
    savemat("mesh.mat", arrays)
    np.savez("told.npz", **arrays, index_base=1)
    np.savez("mesh.npz", **arrays)
    assert (
        bochner.read_mesh("mesh.mat").gram().sum() == bochner.read_mesh("told.npz").gram().sum() == pytest.approx(0.5)
    )
    with pytest.raises(bochner.InputError, match="index_base"):
        bochner.read_mesh("mesh.npz")


@pytest.mark.parametrize("suffix", ["vti", "vtr", "vts", "vtm", "vtk"])
def test_each_of_vtks_formats(suffix):
    image = pyvista.ImageData(dimensions=(4, 3, 2))
    image["u"] = image.points @ [1, 2, 3]
    forms = {
        "vtr": image.cast_to_rectilinear_grid(),
        "vts": image.cast_to_structured_grid(),
        "vtm": pyvista.MultiBlock([image]),
    }
    forms.get(suffix, image).save(f"u.{suffix}")
    result = read_result([Path(f"u.{suffix}")], "u")
    np.testing.assert_allclose(result.values, result.outputs.mesh.points @ [1, 2, 3])
    assert bochner.read_mesh(f"u.{suffix}").gram().sum() == pytest.approx(6)


def test_polyhedra_and_boundary_cells_are_written_back():
    faces = [4, 3, 0, 1, 2, 3, 0, 1, 3, 3, 0, 2, 3, 3, 1, 2, 3]
    pyvista.UnstructuredGrid([len(faces), *faces, 3, 0, 1, 2], [42, 5], np.eye(4, 3, -1)).save("in.vtu")
    write_mesh("out.vtu", mesh := bochner.read_mesh("in.vtu"), [("c", "cell", np.array([1.0, 2.0]))])
    written = pyvista.read("out.vtu")
    assert (
        written.celltypes.tolist() == [42, 5] and written.get_cell(0).n_faces == 4 and written["c"].tolist() == [1, 2]
    )
    assert mesh.gram().sum() == pytest.approx(1 / 6)


def test_time_by_nodes_from_pvd_files_to_the_report_and_back(command, rng):
    params, times, grid = rng.random((10, 2)), np.linspace(0, 1, 20) ** 2, pyvista.ImageData(dimensions=(5, 4, 1))
    mesh = bochner.read_mesh(grid.save("grid.vti") or "grid.vti")
    write_csv("x.csv", "a,b", params)
    for run, (a, b) in enumerate(params):
        for k, time in enumerate(times):
            write_mesh(
                f"step{run}_{k}.vtu", mesh, [("T", "point", a * time * grid.points[:, 0] + b * grid.points[:, 1])]
            )
        write_collection(f"run{run}.pvd", {time: f"step{run}_{k}.vtu" for k, time in enumerate(times.tolist())})
    assert "20×20 outputs" in command("fit", "x.csv", "--values", "run*.pvd", "--norm", "l2")[1]
    s = bochner.load("model.npz")
    titles = [axes.get_title() for axes in bochner.plots.mean_and_spread(s).subfigs[0].axes][:20]
    assert titles == [f"time {time:.4g}" for time in times]
    Path("point.csv").write_text("a,b\n0.5,0.25\n")
    assert command("predict", "model.npz", "point.csv", "-o", "out.pvd")[0] == command("report", "model.npz")[0] == 0
    result = read_result([Path("out.pvd")], "T")
    np.testing.assert_allclose(
        result.values.reshape(20, 20), 0.5 * np.outer(times, grid.points[:, 0]) + 0.25 * grid.points[:, 1], atol=1e-9
    )


@pytest.mark.parametrize("shape", [(6, 12), (12, 6), (6, 12, 2), (72,)])
def test_time_by_nodes_in_the_library(shape, rng, tmp_path):
    grid, times, params = pyvista.ImageData(dimensions=(4, 3, 1)), np.linspace(0, 5, 6), rng.random((12, 2))
    space = bochner.Mesh(grid.points[:, :2], grid.to_quads().cells_dict[9])
    values = np.multiply.outer(params[:, 0], np.ones(shape)) + np.multiply.outer(params[:, 1], rng.random(shape))
    s = bochner.fit(params, values, gram="l2", mesh=(space, times) if shape == (12, 6) else (times, space))
    quantity = s.outputs.quantities[0]
    assert (
        quantity.gram("l2").sum() == pytest.approx(5 * 6 * quantity.size / 72)
        and s.predict(params).shape == values.shape
    )
    assert (quantity.coordinate(quantity.time_axis) == times).all()
    if len(shape) > 1:
        assert bochner.fit(params, values, mesh=space).outputs.quantities[0].mesh_axis == shape.index(12)
