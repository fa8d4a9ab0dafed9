"""Sensor data and positions, noise levels and weights, from files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array, real_array
from bochner.data.readers.arrays import is_binary, located, read_archive, read_array
from bochner.data.readers.columns import Columns
from bochner.data.readers.tables import Table, read_table
from bochner.errors import InputError, listing, warn
from bochner.files import PathLike, existing, reading
from bochner.names import column_names, find_names, name_order, share_names, with_names
from bochner.spaces.inputs.discrete import as_text
from bochner.spaces.outputs.outputs import Outputs


@dataclass(frozen=True)
class Observations:
    source: str
    rows: Array  # with the columns' names, if the file has a header
    labels: tuple[str, ...] | None = None  # of the rows

    @property
    def names(self) -> tuple[str, ...]:
        return column_names(self.rows) or ()


def read_observations(
    source: PathLike, usual: str = "data", sensors: Sequence[str] = (), conditions: Sequence[str] = ()
) -> Observations:
    """A column of text, or of whole numbers under a name such as `run`, labels the rows unless it is among
    `sensors` or `conditions`."""
    if is_binary(source):
        return Observations(str(source), np.atleast_2d(real_array(read_array(source, usual), str(source))))
    columns = Columns.of(table := read_table(*located(source)))
    known = [j for j in columns.free if share_names([table.label(j)], conditions)]
    numbered = [j for j in columns.without(known).run_labels() if not share_names([table.label(j)], sensors)]
    labelling = numbered + columns.without(numbered + known).words()
    columns.name_left_out("it is text.", [j for j in labelling[:-1] if j not in numbered])
    chosen = sorted({*columns.without(labelling).numeric, *known})
    labels = tuple(as_text(entry) for entry in table.column(labelling[-1]).tolist()) if labelling else None
    return Observations(str(source), columns.points(chosen), labels)


def read_positions(source: PathLike) -> Observations:
    """One sensor a row, which a column of text may name. Columns named x, y and z may come in any order."""
    found = read_observations(source, "positions")
    axes = [places[0] for places in find_names(["x", "y", "z"], found.names) if places]
    if axes and (spare := [name for k, name in enumerate(found.names) if k not in axes]):
        warn(f"{source}: only x, y and z are read, and not {listing(spare)}.")
    are_names = found.labels is not None and not all(label.isdigit() for label in found.labels)
    return found if are_names else replace(found, labels=None)


def read_noise(text: str) -> Any:
    """Numbers with commas between them, or a file with a number for each sensor or a covariance matrix."""
    try:
        return np.squeeze(np.array(text.split(","), dtype=float))
    except ValueError:
        if not located(text[:4_000])[0].is_file():
            raise InputError(
                f"--noise must be a number, numbers separated by commas, or a file, not {text!r}."
            ) from None
    return _vector_or_matrix(text, "noise")


def read_gram(source: PathLike) -> Any:
    """From Matrix Market, `scipy.sparse.save_npz`, an array file, or a table of weights or entries."""
    path = located(source)[0]
    if ".mtx" in map(str.lower, path.suffixes):
        from scipy.io import mmread

        with reading(existing(path), "a Matrix Market file"):
            return mmread(path, spmatrix=False)
    if path.suffix.lower() == ".npz" and {"format", "shape", "data"} <= read_archive(path).keys():
        with reading(path, "a sparse matrix"):
            return sparse.load_npz(path)
    return read_array(source, "gram") if is_binary(source) else _vector_or_matrix(source, "gram")


def _vector_or_matrix(source: PathLike, usual: str) -> Any:
    """Where the file names its entries, so does the result: a dict for a vector, and named columns for a matrix."""
    found = read_observations(source, usual)
    rows = np.asarray(found.rows)
    if found.labels and rows.shape[1] == 1 and not all(label.isdigit() for label in found.labels):
        return dict(zip(found.labels, rows[:, 0], strict=True))
    if found.names and len(rows) == 1 < rows.size:
        return dict(zip(found.names, rows[0], strict=True))
    if found.names and len(rows) == len(found.names) > 1:
        named_rows = found.labels if found.labels and share_names(found.labels, found.names) else None
        return with_names(rows[name_order(found.names, named_rows, found.source)], found.names)
    return np.squeeze(rows)


def select_outputs(outputs: Outputs, patterns: str, option: str) -> list[int]:
    """The columns of a flat row that `patterns` chooses: as in `Columns.select`, or by a quantity's name."""
    columns = Columns.of(Table("the model", tuple(outputs.labels()), np.zeros((0, outputs.size))))
    chosen: list[int] = []
    for pattern in [patterns] if outputs.find_labels([patterns])[0] else map(str.strip, patterns.split(",")):
        found = outputs.find_labels([pattern])[0]
        if not found and (position := outputs.find(pattern)) is not None:
            found = np.arange(outputs.size)[outputs.columns[position]].tolist()
        chosen += found or columns.select(pattern, option)
    return list(dict.fromkeys(chosen))
