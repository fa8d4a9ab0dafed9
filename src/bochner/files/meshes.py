"""Meshes and their fields in VTK's formats, through PyVista."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, extra, listing
from bochner.files.arrays import is_binary, located, member, read_archive
from bochner.files.atomic import PathLike, replacing
from bochner.files.container import existing, reading
from bochner.spaces.mesh import Mesh

MESH_FILES = (".vtu", ".vtk", ".vtp")
# VTK's codes for a vertex, a segment, a triangle and a tetrahedron, by their number of corners.
SIMPLICES = {1: 1, 2: 3, 3: 5, 4: 10}


def _grid(path: Path) -> Any:
    pyvista = extra("pyvista", "mesh")
    # VTK logs a bad file and returns an empty grid.
    with reading(existing(path), "a VTK mesh"), pyvista.vtk_verbosity("off"):
        with warnings.catch_warnings(action="ignore"):
            grid = pyvista.read(path).cast_to_unstructured_grid()
        if not grid.n_points:
            raise ValueError("it holds no points")
    return grid


def mesh_in(arrays: dict[str, Any]) -> Mesh | None:
    """The mesh that an archive's `points` and `cells` give. MATLAB counts from 1."""
    points, cells = member(arrays, "points"), member(arrays, "cells")
    if points is None:
        return None
    points = np.squeeze(points)
    return Mesh(points, cells if cells is None or cells.min() < 1 or cells.max() != len(points) else cells - 1)


def read_mesh(source: PathLike) -> Mesh:
    path = located(source)[0]
    if is_binary(source):
        if path.suffix.lower() == ".npy" or (mesh := mesh_in(read_archive(path))) is None:
            raise InputError(f"{path} has no array 'points', so it is not a mesh.")
        return mesh
    grid = _grid(path)
    grid.clear_data()
    grid.cell_data["parent"] = np.arange(grid.n_cells)
    split = grid.triangulate()
    # Only the cells of the highest dimension count; the others mark boundaries.
    corners = next((n for n in (4, 3, 2) if SIMPLICES[n] in split.celltypes), None)
    if corners is None:
        return Mesh(np.array(grid.points))
    parents = np.array(split.cell_data["parent"])[split.celltypes == SIMPLICES[corners]]
    return Mesh(np.array(grid.points), split.cells_dict[SIMPLICES[corners]], parents)


def read_field(path: Path, name: str | None) -> tuple[Array, Array]:
    """One point or cell array of a mesh file, and the file's points."""
    grid = _grid(path)
    arrays = dict(grid.cell_data.items()) | dict(grid.point_data.items())
    found = member(arrays, name) if name else next(iter(arrays.values())) if len(arrays) == 1 else None
    if found is None:
        asked = f"no field {name!r}" if name else f"{len(arrays)} fields"
        raise InputError(f"{path} has {asked}. Choose among {listing(arrays) or 'none'} with --field.")
    return np.array(found), np.array(grid.points)


def write_fields(path: PathLike, mesh: Mesh, fields: Mapping[str, Array]) -> None:
    cells = np.arange(len(mesh.points))[:, None] if mesh.cells is None else mesh.cells
    points = np.pad(mesh.points, ((0, 0), (0, 3 - mesh.points.shape[1])))
    grid = extra("pyvista", "mesh").UnstructuredGrid({SIMPLICES[cells.shape[1]]: cells}, points)
    for name, field in fields.items():
        values = field.reshape(mesh.count(field.shape), -1)
        if mesh.place(field.shape) == "point":
            grid.point_data[name] = values
        else:
            grid.cell_data[name] = values[mesh.parents]
    with replacing(path) as scratch:
        grid.save(scratch)
