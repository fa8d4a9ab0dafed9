"""Sensor data, sensor positions and noise levels, from files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bochner.arrays import Array, real_array
from bochner.errors import InputError
from bochner.files.arrays import is_binary, located, read_array
from bochner.files.atomic import PathLike
from bochner.files.columns import RUN_NUMBER, Columns
from bochner.files.tables import Table, read_table
from bochner.spaces.inputs import match_names


@dataclass(frozen=True)
class Observations:
    source: str
    rows: Array
    names: tuple[str, ...]

    def in_order(self, sensors: Sequence[str]) -> Array:
        """The columns for these sensors: by name if the header names any of them, and otherwise as they stand."""
        if {name.strip().casefold() for name in self.names} & {name.strip().casefold() for name in sensors}:
            return self.rows[:, match_names(sensors, self.names, self.source)]
        return self.rows


def _table(source: PathLike, usual: str) -> Observations:
    """Without a column that its header calls a run number."""
    if is_binary(source):
        return Observations(str(source), np.atleast_2d(real_array(read_array(source, usual), str(source))), ())
    table = read_table(*located(source))
    if table.names is None:
        return Observations(str(source), table.values, ())
    kept = [j for j, name in enumerate(table.names) if not RUN_NUMBER.fullmatch(name.strip().casefold())]
    return Observations(str(source), table.values[:, kept], tuple(table.names[j] for j in kept))


def read_observations(source: PathLike) -> Observations:
    return _table(source, "data")


def read_positions(source: PathLike) -> Array:
    """One sensor a row. Columns named x, y and z may come in any order, and beside others."""
    table = _table(source, "positions")
    axes = [axis for axis in "xyz" if axis in {name.strip().casefold() for name in table.names}]
    return table.in_order(axes) if axes and "xyz".startswith("".join(axes)) else table.rows


def read_noise(text: str) -> Array:
    """Numbers with commas between them, or a file with a number for each sensor or a covariance matrix."""
    try:
        return np.squeeze(np.array(text.split(","), dtype=float))
    except ValueError:
        if not located(text[:4_000])[0].is_file():
            raise InputError(
                f"--noise must be a number, numbers separated by commas, or a file, not {text!r}."
            ) from None
    return np.squeeze(_table(Path(text), "noise").rows)


def select_outputs(
    labels: Sequence[str], patterns: str | None, data: Observations, option: str = "--outputs"
) -> list[int]:
    """The outputs that `patterns` chooses as in `Columns.select`, or else those that the data's header names."""
    if patterns:
        return Columns.of(Table("the model", tuple(labels), np.zeros((0, len(labels))))).select(patterns, option)
    if {name.strip().casefold() for name in data.names} <= {
        label.strip().casefold() for label in labels
    } and data.names:
        return match_names(data.names, labels, "the model")
    if data.rows.shape[1] != len(labels):
        raise InputError(
            f"{data.source} has {data.rows.shape[1]} columns, and the model has {len(labels)} outputs. Say where the "
            "sensors are with --sensors or --outputs, or name the columns after the outputs."
        )
    return list(range(len(labels)))
