"""A folder with one result file for each run."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from bochner import progress
from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing
from bochner.files.arrays import read_array
from bochner.files.columns import Columns
from bochner.files.meshes import MESH_FILES, read_field, read_mesh
from bochner.files.tables import read_table
from bochner.spaces.mesh import Mesh

RESULT_FILES = (".npy", ".txt", ".csv", ".tsv", ".dat", ".out", *MESH_FILES)


def numbered_files(source: Path) -> dict[int, Path]:
    """The result files of a folder, or those that a pattern such as `runs/*/u.vtu` matches, by their run number."""
    if source.is_dir():
        paths = [p for p in source.iterdir() if p.is_file() and p.suffix.lower() in RESULT_FILES and p.name[0] != "."]
    else:
        paths = list(Path(source.anchor).glob(str(source.relative_to(source.anchor))))
    forms = {path: re.sub(r"\d+", "N", (path.name if source.is_dir() else str(path)).lower()) for path in paths}
    families = Counter(form for form in forms.values() if "N" in form).most_common()
    if not families or families[0][1] < 2:
        raise InputError(f"{source} has no numbered result files, such as run_1.npy and run_2.npy.")
    if len(families) > 1 and families[1][1] > 1:
        raise InputError(
            f"{source} has several kinds of numbered files ({listing(form for form, _ in families)}). "
            f"Choose one with a quoted pattern, such as '{source / re.sub('N', '*', Path(families[0][0]).name)}'."
        )
    paths = sorted(path for path in paths if forms[path] == families[0][0])
    digits = [[int(part) for part in re.findall(r"\d+", str(path))] for path in paths]
    changing = [column for column in zip(*digits, strict=True) if len(set(column)) > 1]
    if len(set(changing)) != 1 or len(set(changing[0])) < len(paths):
        raise InputError(
            f"The names in {source} do not differ in just one run number: {listing(p.name for p in paths)}."
        )
    return dict(sorted(zip(changing[0], paths, strict=True)))


def read_results(paths: list[Path], field: str | None) -> tuple[Array, Mesh | None]:
    """The files' fields as rows, and their mesh if they have one."""
    first, places = read_result(paths[0], field)
    values = np.empty((len(paths), *first.shape))
    for k, path in enumerate(paths):
        progress.note(f"reading {path.name}")
        result, points = read_result(path, field) if k else (first, places)
        if result.shape != first.shape:
            raise InputError(f"{path} holds a field of shape {result.shape}, but {paths[0].name} one of {first.shape}.")
        if places is not None and points is not None and np.abs(points - places).max() > 1e-6 * np.ptp(places):
            raise InputError(f"{path} has other points than {paths[0].name}. All runs must be on one mesh.")
        values[k] = result
    return values, None if places is None else read_mesh(paths[0])


def read_result(path: Path, field: str | None) -> tuple[Array, Array | None]:
    """One run's field, and its mesh's points if it has any."""
    if path.suffix.lower() in MESH_FILES:
        return read_field(path, field)
    if path.suffix.lower() == ".npy":
        return real_array(read_array(path, "values"), str(path)), None
    columns = Columns.of(read_table(path))
    return np.squeeze(columns.values(columns.select(field, "--field") if field else columns.free)), None
