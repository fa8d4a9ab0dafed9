"""Named arrays in NumPy and MATLAB files, and Gram matrices."""

from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.container import archive
from bochner.data.readers.columns import Columns
from bochner.data.readers.tables import Table
from bochner.errors import InputError, listing
from bochner.files import PathLike, existing, reading

ARCHIVES = (".npz", ".mat")


def located(source: PathLike) -> tuple[Path, str | None]:
    """`file:part` names one array of an archive, or one sheet of a workbook."""
    file, _, part = str(source).rpartition(":")
    return (Path(file), part) if not Path(source).exists() and file and Path(file).is_file() else (Path(source), None)


def read_archive(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        with archive(path, "an .npz file of numeric arrays") as members:
            return dict(members)
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with reading(existing(path), "a MATLAB file"):
        try:
            return {name: array for name, array in loadmat(path, spmatrix=False).items() if not name.startswith("__")}
        except NotImplementedError:
            raise InputError(f"{path} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from None
        except MatReadError as error:
            raise ValueError(error) from None


def member(arrays: dict[str, Any], name: str) -> Any:
    """The array of this name in any letter case, or None."""
    return arrays.get(name, next((array for key, array in arrays.items() if key.lower() == name.lower()), None))


def read_array(source: PathLike, usual: str) -> Any:
    """From an archive the array that `source` names, else the one called `usual`, else the only one."""
    path, part = located(source)
    if path.suffix.lower() == ".npy":
        with reading(existing(path), "an .npy file of numbers"):
            return np.lib.format.open_memmap(path, mode="r")
    return pick(path, read_archive(path), part, usual)


def pick(path: Path, arrays: dict[str, Any], part: str | None, usual: str) -> Any:
    found = member(arrays, part or usual)
    if found is None and (part or len(arrays) != 1):
        raise InputError(
            f"{path} has no array {part or usual!r}. It holds {listing(arrays) or 'nothing'}. "
            f"Name one as in {path}:NAME."
        )
    return next(iter(arrays.values())) if found is None else found


def is_binary(source: PathLike) -> bool:
    return located(source)[0].suffix.lower() in (".npy", *ARCHIVES)


def _numbers(table: Table) -> Array:
    columns = Columns.of(table)
    return columns.numbers(columns.numeric)
