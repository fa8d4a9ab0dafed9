"""CalculiX's result files: the blocks that it prints to .dat, and the mesh and fields of a text .frd."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from bochner.arrays import Array
from bochner.data.readers.cells import read_text
from bochner.data.readers.meshes import mesh_of_cells
from bochner.data.results import Result, over_time
from bochner.files import reading
from bochner.spaces.outputs.cells import Cells
from bochner.spaces.outputs.mesh import Mesh

_BLOCK = re.compile(r"(?m)^ *([a-z][a-z ]*?)(?: \((.*)\))? for set (\S+) and time +(\S+) *$")
_MODE = re.compile(r"E I G E N V A L U E +N U M B E R")
# The .frd format's codes for a frequency and a buckling step.
MODAL_ANALYSES = ("2", "4")
# For each field, its values at each time or for each mode.
Series = defaultdict[str, dict[float, Array]]
# For each of the .frd format's element types: VTK's type, and the file's node for each of VTK's.
ELEMENTS = {
    1: (12, range(8)),
    2: (13, [0, 2, 1, 3, 5, 4]),
    3: (10, range(4)),
    4: (25, [*range(12), *range(16, 20), *range(12, 16)]),
    5: (26, [0, 2, 1, 3, 5, 4, 8, 7, 6, 14, 13, 12, 9, 11, 10]),
    6: (24, range(10)),
    7: (5, range(3)),
    8: (22, range(6)),
    9: (9, range(4)),
    10: (23, range(8)),
    11: (3, range(2)),
    12: (21, range(3)),
}


def read_dat(path: Path) -> dict[str, Result]:
    """Each kind of block by its title, such as "displacements", with the set's name added if several sets have it.

    It is empty if the file has no such blocks. Node and element numbers are left out.
    """
    text = read_text(path)
    blocks, steps, modes = list(_BLOCK.finditer(text)), Series(dict), Series(dict)
    sets = Counter(title for title, _ in {(match[1], match[3]) for match in blocks})
    first_mode, modes_time = _MODE.search(text), None
    with reading(path, "a CalculiX .dat file"):
        for match in blocks:
            lines = re.split(r"\n\s*\n", text[match.end() :].lstrip("\r\n"), maxsplit=1)[0].splitlines()
            rows = [[_fortran(word) for word in line.split() if not word.isdigit() and word != "L"] for line in lines]
            name, time = match[1] if sets[match[1]] == 1 else f"{match[1]} {match[3]}", float(match[4])
            # All the modes of a step are printed with that step's time.
            if first_mode and match.start() > first_mode.start():
                modes_time = time if modes_time is None else modes_time
            own = modes[name] if time == modes_time else steps[name]
            own[len(own) + 1 if time == modes_time else time] = np.squeeze(rows)
    return _fields(steps, modes, None)


def read_frd(path: Path) -> dict[str, Result]:
    """Each field by its name in the file, such as DISP or STRESS."""
    return _fields(*_parsed_frd(path))


def read_frd_mesh(path: Path) -> Mesh:
    return _parsed_frd(path)[2]


def _parsed_frd(path: Path) -> tuple[Series, Series, Mesh]:
    """The steps, the modes and the mesh."""
    nodes, elements, steps = dict[int, list[float]](), list[list[int]](), Series(dict)
    modes = Series(dict)
    block, time, is_mode, rows = "", 0.0, False, dict[int, list[float]]()
    with reading(path, "a CalculiX .frd file in text form"):
        for line in read_text(path).splitlines():
            key = line[:6].strip()
            if key in ("2C", "3C"):
                block, rows = key, nodes
            elif key == "100C":
                # A mode's "time" is its frequency or buckling factor, between which there is nothing to interpolate.
                time, is_mode = float(line[12:24]), line[56:58].strip() in MODAL_ANALYSES
            elif line.startswith(" -4"):
                block, rows = line[5:13].strip(), {}
            elif line.startswith(" -1") and block == "3C":
                elements.append([int(line[13:18])])
            elif line.startswith(" -2") and block == "3C":
                elements[-1] += [int(line[k : k + 10]) for k in range(3, len(line.rstrip()), 10)]
            elif line.startswith(" -1"):
                rows[int(line[3:13])] = latest = _fixed_width(line)
            elif line.startswith(" -2"):
                latest += _fixed_width(line)
            elif line.startswith(" -3") and block not in ("2C", "3C"):
                own, values = modes[block] if is_mode else steps[block], [rows[node] for node in sorted(rows)]
                own[len(own) + 1 if is_mode else time] = np.squeeze(values)
        index = {node: k for k, node in enumerate(sorted(nodes))}
        types = np.array([ELEMENTS[kind][0] for kind, *_ in elements], np.uint8)
        corners = ([index[own[k]] for k in ELEMENTS[kind][1]] for kind, *own in elements)
        cells = Cells(types, np.array([entry for own in corners for entry in (len(own), *own)]))
        mesh = mesh_of_cells(np.array([nodes[node] for node in index]), cells, "point")
    return steps, modes, mesh


def _fields(steps: Series, modes: Series, mesh: Mesh | None) -> dict[str, Result]:
    """Modes take "modes" after their name if the field also has steps. One of only some nodes is not on the mesh."""
    fields = {}
    for axis, series in (("time", steps), ("mode", modes)):
        for title, own in series.items():
            name = f"{title} modes" if title in fields else title
            on_mesh = mesh is not None and len(own[min(own)]) == len(mesh.points)
            fields[name] = over_time(name, own, mesh if on_mesh else None, axis)
    return fields


def _fixed_width(line: str) -> list[float]:
    return [_fortran(line[k : k + 12]) for k in range(13, len(line.rstrip()), 12)]


def _fortran(word: str) -> float:
    """An exponent of three digits is written without its E."""
    return float(re.sub(r"(?<=\d)([-+]\d{3})$", r"e\1", word))
