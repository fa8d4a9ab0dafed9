"""Tables and record arrays that we write."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO
from xml.etree import ElementTree

import numpy as np

from bochner.arrays import Array
from bochner.data.readers.cells import inert
from bochner.errors import extra, warn
from bochner.files import PathLike, replacing
from bochner.spaces.outputs.cells import SIMPLICES, Cells
from bochner.spaces.outputs.mesh import Mesh

# `numpy.load` refuses a longer header.
LONGEST_HEADER = 9_800


def write_table(destination: PathLike | TextIO, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV at full precision, to a file or a stream. Text that a spreadsheet would run is made inert."""
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            return write_table(file, names, rows)
    writer = csv.writer(destination, lineterminator="\n")
    writer.writerow(map(inert, names))
    return writer.writerows(rows)


def write_records(path: PathLike, columns: Mapping[str, Array]) -> None:
    """A record array with these names. If they are too many for `numpy.load`, a plain array with them on its last
    axis."""
    kinds = [(name, float) for name in columns]
    if len(repr(np.dtype(kinds).descr).encode()) <= LONGEST_HEADER:
        array: Array = np.rec.fromarrays(list(columns.values()), kinds)
    else:
        array = np.stack(list(columns.values()), axis=-1).astype(float)
        warn(
            f"{path} cannot hold {len(columns)} names, so it is a plain array. Its last axis is in the order "
            "of the CSV's columns."
        )
    with replacing(path) as scratch:
        np.save(scratch, array)


def write_mesh(path: PathLike, mesh: Mesh, arrays: Iterable[tuple[str, str, Array]]) -> None:
    """A .vtu file with the cells as they came. Each array has a name, and "point", "cell" or "field" for its kind."""
    cells = mesh.original
    if cells is None:
        corners = np.arange(len(mesh.points))[:, None] if mesh.cells is None else mesh.cells
        cells = Cells.of(SIMPLICES[corners.shape[1]], corners)
    points = np.pad(mesh.points, ((0, 0), (0, 3 - mesh.points.shape[1])))
    grid = extra("pyvista", "mesh").UnstructuredGrid(cells.connectivity, cells.types, points)
    for name, kind, values in arrays:
        if kind == "cell" and mesh.original is None:
            values = values[mesh.parents]
        getattr(grid, f"{kind}_data")[name] = values
    with replacing(path) as scratch:
        grid.save(scratch)


def write_collection(path: PathLike, files: Mapping[float, str]) -> None:
    """A .pvd file, which shows ParaView the file of each time."""
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for time, name in files.items():
        ElementTree.SubElement(collection, "DataSet", timestep=repr(time), part="0", file=name)
    with replacing(path) as scratch:
        ElementTree.ElementTree(root).write(scratch, "utf-8", xml_declaration=True)
