"""Meshes and their fields in VTK's formats, through PyVista."""

import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.data.readers.arrays import is_binary, located, member, read_archive
from bochner.data.results import Result, over_time
from bochner.errors import InputError, extra, listing
from bochner.files import PathLike, existing, reading
from bochner.names import find_names
from bochner.spaces.outputs.cells import SIMPLICES, Cells
from bochner.spaces.outputs.mesh import Mesh

MESH_FILES = (".vtu", ".vtk", ".vtp", ".vti", ".vtr", ".vts", ".vtm", ".pvd")
POLYHEDRON = 42


def read_mesh(source: PathLike) -> Mesh:
    """Read a mesh from a file.

    Parameters
    ----------
    source : str or path
        A VTK file (.vtu, .vtk, .vtp, .vti, .vtr, .vts, .vtm or .pvd), which needs the `mesh` extra; a CalculiX
        .frd file; an .npz or .mat file with `points` and `cells`; or a table of positions, with columns x, y and z.

    Returns
    -------
    Mesh

    Examples
    --------
    >>> np.savez("square.npz", points=[[0, 0], [1, 0], [1, 1], [0, 1]], cells=[[0, 1, 2, 3]])
    >>> bochner.read_mesh("square.npz")
    Mesh(4 points, 1 cell)
    """
    path = located(source)[0]
    if not is_binary(source) and path.suffix.lower() in (".frd", ".csv", ".tsv", ".txt", ".xlsx"):
        return _mesh_of_result(path)
    if not is_binary(source):
        return _mesh_of(next(iter(_grids(path).values())))
    if path.suffix.lower() == ".npy" or (mesh := mesh_in(read_archive(path), path)) is None:
        raise InputError(f"{path} has no array 'points', so it is not a mesh.")
    return mesh


def _mesh_of_result(path: Path) -> Mesh:
    from bochner.data.readers.calculix import read_frd_mesh
    from bochner.data.readers.tables import read_table

    if path.suffix.lower() == ".frd":
        return read_frd_mesh(path)
    table = read_table(path)
    found = find_names(["x", "y", "z"], table.names or ())
    if table.names and not found[0] and len(table.names) > 1:
        raise InputError(f"{path} has no column x, so it gives no positions. Its columns are {listing(table.names)}.")
    return Mesh(table.values[:, [own[0] for own in found if own]] if found[0] else table.values, association="point")


def mesh_in(arrays: dict[str, Any], path: Path) -> Mesh | None:
    """The mesh that an archive's `points` and `cells` give, with its `association` and `index_base` if it has those."""
    points, cells, base = (member(arrays, name) for name in ("points", "cells", "index_base"))
    if points is None:
        return None
    points, association = np.squeeze(points), member(arrays, "association")
    if cells is not None and base is None:
        base = int(cells.min() >= 1)
        if base and cells.max() < len(points) and path.suffix.lower() != ".mat":
            raise InputError(
                f"The cells in {path} use neither point 0 nor point {len(points)}, so they could count from 0 "
                "or from 1. "
                "Add an array `index_base` that holds 0 or 1."
            )
    cells = None if cells is None else cells - int(np.ravel(base)[0])
    return Mesh(points, cells, association=None if association is None else str(np.ravel(association)[0]))


def read_mesh_fields(path: Path) -> dict[str, Result]:
    """Each point or cell array of a file, on its mesh, and over time if the file has several steps."""
    grids = _grids(path)
    first = next(iter(grids.values()))
    if any(grid.points.shape != first.points.shape or (grid.points != first.points).any() for grid in grids.values()):
        raise InputError(f"The mesh in {path} changes from step to step. Write every step on one mesh.")
    mesh, fields = _mesh_of(first), {}
    for association in ("cell", "point"):
        own, data = replace(mesh, association=association), [getattr(g, f"{association}_data") for g in grids.values()]
        for name in data[0]:
            if all(name in step for step in data) and data[0][name].dtype.kind in "fiub":
                fields[name] = over_time(name, dict(zip(grids, (step[name] for step in data), strict=True)), own)
    return fields


def _grids(path: Path) -> dict[float, Any]:
    """By time."""
    pyvista, grids = extra("pyvista", "mesh"), {}
    # VTK logs a bad file and returns an empty grid.
    with reading(existing(path), "a VTK mesh"), pyvista.vtk_verbosity("off"), warnings.catch_warnings(action="ignore"):
        reader = pyvista.get_reader(path)
        for time in reader.time_values if path.suffix.lower() == ".pvd" else [None]:
            if time is not None:
                reader.set_active_time_value(time)
            data = reader.read()
            grid = data.combine() if isinstance(data, pyvista.MultiBlock) else data.cast_to_unstructured_grid()
            if not grid.n_points:
                raise ValueError("it holds no points")
            grids[time or 0.0] = grid
    return grids


def _mesh_of(grid: Any) -> Mesh:
    types, connectivity = np.array(grid.celltypes), np.array(grid.cells, dtype=np.int64)
    if POLYHEDRON in types:  # it is given by its faces
        entries = [_face_stream(cell) if cell.type == POLYHEDRON else cell.point_ids for cell in grid.cell]
        connectivity = np.array([entry for own in entries for entry in (len(own), *own)])
    return mesh_of_cells(np.array(grid.points, dtype=float), Cells(types, connectivity))


def _face_stream(cell: Any) -> list[int]:
    return [cell.n_faces, *(entry for face in cell.faces for entry in (face.n_points, *face.point_ids))]


def mesh_of_cells(points: Array, cells: Cells, association: str | None = None) -> Mesh:
    """Only the cells of the highest dimension are split into the mesh's simplices. The others mark boundaries."""
    simplices, parents = _triangulated(points.tobytes(), cells.types.tobytes(), cells.connectivity.tobytes())
    if simplices is None:
        return Mesh(points, association=association, original=cells if len(cells.types) else None)
    is_simplicial = len(simplices) == len(cells.types) and (cells.types == SIMPLICES[simplices.shape[1]]).all()
    return Mesh(points, simplices, parents, association, original=None if is_simplicial else cells)


@lru_cache(maxsize=1)
def _triangulated(points: bytes, types: bytes, connectivity: bytes) -> tuple[Any, Any]:
    """It takes bytes so that it can be cached, since the runs of a study usually share their mesh."""
    if not types:
        return None, None
    arrays = np.frombuffer(connectivity, np.int64), np.frombuffer(types, np.uint8), np.frombuffer(points).reshape(-1, 3)
    grid = extra("pyvista", "mesh").UnstructuredGrid(*(array.copy() for array in arrays))
    grid.cell_data["parent"] = np.arange(grid.n_cells)
    pieces = grid.triangulate()
    kind = next((SIMPLICES[corners] for corners in (4, 3, 2) if SIMPLICES[corners] in pieces.celltypes), None)
    if kind is None:
        return None, None
    return pieces.cells_dict[kind], np.array(pieces.cell_data["parent"])[pieces.celltypes == kind]
