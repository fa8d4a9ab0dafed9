"""Names of columns: finding them on users' tables, matching them, and reading a unit or an index from them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing

_NUMBER = r"(?:(?<![^\W_])[-+])?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_UNIT = re.compile(r"(.*\S)(?:\s*\[([^\[\]]*)\]|\s+\(([^()]*)\))\s*")
_INDEXED = re.compile(rf"(.*?)[ _=@:(\[-]*?({_NUMBER}(?:(?:_|, ?){_NUMBER})*)[)\]]?")


class NamedArray(np.ndarray):
    """An array whose last axis has names. Slices and results of arithmetic are plain arrays."""

    columns: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_names, (np.asarray(self), self.columns)


def with_names(array: Array, columns: Sequence[str] | None) -> Array:
    if not columns:
        return array
    named = array.view(NamedArray)
    named.columns = tuple(columns)
    return named


def column_names(table: Any) -> tuple[str, ...] | None:
    """The names of a data frame's or a record array's columns. None if there are none, or only positions."""
    return _unless_positions(getattr(getattr(table, "dtype", None), "names", None) or getattr(table, "columns", ()))


def row_names(table: Any) -> tuple[str, ...] | None:
    """The labels in the index of a data frame or a series, unless they are only numbers of rows."""
    return _unless_positions(table.index) if hasattr(table, "iloc") else None


def _unless_positions(labels: Iterable[Any]) -> tuple[str, ...] | None:
    labels = list(labels)
    return None if all(isinstance(label, Integral) for label in labels) else tuple(map(str, labels))


def named_columns(table: Any) -> list[tuple[str, Any]] | None:
    """The columns of a dict, a list of dicts or series, a data frame or a record array, or the entries of a labelled
    series. A dict's own series and frames are put in the order of its `row_index`."""
    if isinstance(table, Mapping):
        index = row_index(table)
        return [(str(name), _in_order(column, index, str(name))) for name, column in table.items()]
    if isinstance(table, list | tuple) and table and all(row_names(row) and row.ndim == 1 for row in table):
        table = [row.to_dict() for row in table]
    if isinstance(table, list | tuple) and table and all(isinstance(row, Mapping) for row in table):
        names = dict.fromkeys(name for row in table for name in row)
        return [(str(name), [row.get(name, np.nan) for row in table]) for name in names]
    if (labels := column_names(table)) is not None:
        if hasattr(table, "iloc"):
            return [(label, column.to_numpy()) for label, (_, column) in zip(labels, table.items(), strict=True)]
        if isinstance(table, NamedArray):
            return list(zip(labels, np.moveaxis(np.asarray(table), -1, 0), strict=True))
        return [(label, np.asarray(table[label])) for label in labels]
    if (labels := row_names(table)) is not None and table.ndim == 1:
        return list(zip(labels, table.tolist(), strict=True))
    return None


def row_index(table: Any) -> Any:
    """The index of a data frame or a series, or of the first among a dict's entries. None if there is none."""
    entries = table.values() if isinstance(table, Mapping) else [table]
    return next((entry.index for entry in entries if hasattr(entry, "iloc")), None)


def _in_order(column: Any, index: Any, name: str) -> Any:
    if not hasattr(column, "iloc"):
        return column
    array = column.to_numpy()
    if len(array) == len(index) and index.is_unique and column.index.is_unique:
        order = column.index.get_indexer(index)
        if (order >= 0).all():
            array = array[order]
        elif (order >= 0).any():
            raise InputError(f"{name} has no row for {listing(index[order < 0])}. Give all columns the same index.")
    return with_names(array, column_names(column))


def loose(name: str) -> str:
    """What is left of a name when letter case and padding are ignored."""
    return name.strip().casefold()


def split_unit(label: str) -> tuple[str, str]:
    """The name and the unit in "stress [MPa]" or "stress (MPa)". The unit is empty if there is none."""
    if (match := _UNIT.fullmatch(label)) and not re.fullmatch(r"[-+\d.,eE ]+", unit := match[2] or match[3] or ""):
        return match[1], unit.strip()
    return label, ""


def split_index(label: str) -> tuple[str, tuple[float, ...]]:
    """The stem and the numbers in "u_3", "u(0.25)" or "u_2_7". There are no numbers if the name ends otherwise."""
    match = _INDEXED.fullmatch(label.strip())
    if not match or match[1].count("(") != match[1].count(")"):
        return label, ()
    return match[1], tuple(float(number) for number in re.split("[_,]", match[2]))


def find_names(wanted: Sequence[str], available: Sequence[str]) -> list[list[int]]:
    """For each wanted name, its positions in `available`.

    An exact match wins. Otherwise letter case and padding are ignored, and then a unit that only one side has.
    """
    asked = set(wanted)
    exact, similar, without_unit = defaultdict(list), defaultdict(list), defaultdict(list)
    for position, name in enumerate(available):
        exact[name].append(position)
        if name not in asked:
            similar[loose(name)].append(position)
            without_unit[loose(split_unit(name)[0])].append(position)
    return [
        exact.get(name)
        or similar.get(loose(name))
        or without_unit.get(loose(name))
        or similar.get(loose(split_unit(name)[0]), [])
        for name in wanted
    ]


def share_names(first: Sequence[str], second: Sequence[str]) -> bool:
    return any(find_names(first, second))


def match_names(wanted: Sequence[str], available: Sequence[str], where: str, kind: str = "column") -> list[int]:
    """The one position in `available` of each wanted name, as `find_names` finds it."""
    found = find_names(wanted, available)
    if missing := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise InputError(f"{where} has no {kind} for {listing(missing)}. It has {listing(available, 20)}.")
    if repeated := [name for name, places in zip(wanted, found, strict=True) if len(places) > 1]:
        raise InputError(f"{where} has more than one {kind} named {listing(repeated)}. Rename or remove one.")
    return [places[0] for places in found]


def name_order(wanted: Sequence[str] | None, available: Sequence[str] | None, where: str) -> list[int] | slice:
    """The index that puts `available` in the order of `wanted`: by name if both have names, and else as it stands."""
    return match_names(wanted, available, where) if wanted and available else slice(None)


def square_by_name(matrix: Any, names: Sequence[str] | None, where: str) -> Array:
    """A square matrix as floats. If it is labelled, its rows and columns are put in the order of `names`."""
    columns = column_names(matrix)
    rows = name_order(names or columns, row_names(matrix) or columns, where)
    return real_array(matrix, where).astype(float)[rows][:, name_order(names, columns, where)]


def with_stem(stem: str, labels: Iterable[str]) -> list[str]:
    """The labels that are `stem` and an index, in the order of their indices."""
    split = {label: split_index(split_unit(label)[0]) for label in labels}
    found = [label for label, (own, index) in split.items() if index and loose(own) == loose(stem)]
    return sorted(found, key=lambda label: split[label][1])


def with_unit(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name
