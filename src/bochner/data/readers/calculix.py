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

_BLOCK = re.compile(r"(?m)^ *([a-z][a-z ]*?)(?: \((.*)\))? for set (\S+) and time +(\S+) *$")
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
    steps = defaultdict[tuple[str, str], dict[float, Array]](dict)
    with reading(path, "a CalculiX .dat file"):
        for match in _BLOCK.finditer(text):
            lines = re.split(r"\n\s*\n", text[match.end() :].lstrip("\r\n"), maxsplit=1)[0].splitlines()
            rows = [[_fortran(word) for word in line.split() if not word.isdigit() and word != "L"] for line in lines]
            steps[match[1], match[3]][float(match[4])] = np.squeeze(rows)
    titles = Counter(title for title, _ in steps)
    named = {title if titles[title] == 1 else f"{title} {members}": own for (title, members), own in steps.items()}
    return {name: over_time(name, own, None) for name, own in named.items()}


def read_frd(path: Path) -> dict[str, Result]:
    """Each field by its name in the file, such as DISP or STRESS."""
    nodes, elements, steps = dict[int, list[float]](), list[list[int]](), defaultdict[str, dict[float, Array]](dict)
    block, time, rows = "", 0.0, dict[int, list[float]]()
    with reading(path, "a CalculiX .frd file in text form"):
        for line in read_text(path).splitlines():
            key = line[:6].strip()
            if key in ("2C", "3C"):
                block, rows = key, nodes
            elif key == "100C":
                time = float(line[12:24])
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
                steps[block][time] = np.array([rows[node] for node in sorted(rows)]).squeeze()
        index = {node: k for k, node in enumerate(sorted(nodes))}
        types = np.array([ELEMENTS[kind][0] for kind, *_ in elements], np.uint8)
        corners = ([index[own[k]] for k in ELEMENTS[kind][1]] for kind, *own in elements)
        cells = Cells(types, np.array([entry for own in corners for entry in (len(own), *own)]))
        mesh = mesh_of_cells(np.array([nodes[node] for node in index]), cells, "point")
    # A field that was written for only some of the nodes is not on the mesh.
    return {
        name: over_time(name, own, mesh if len(own[min(own)]) == len(index) else None) for name, own in steps.items()
    }


def _fixed_width(line: str) -> list[float]:
    return [_fortran(line[k : k + 12]) for k in range(13, len(line.rstrip()), 12)]


def _fortran(word: str) -> float:
    """An exponent of three digits is written without its E."""
    return float(re.sub(r"(?<=\d)([-+]\d{3})$", r"e\1", word))
