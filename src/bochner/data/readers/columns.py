"""Assigning a table's columns to inputs, outputs and run numbers, so that each is used or is named as left out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from bochner.arrays import Array
from bochner.data.readers.cells import is_text
from bochner.data.readers.tables import Table
from bochner.data.runs import are_ids, as_ids, is_run_label
from bochner.errors import InputError, listing, warn
from bochner.names import find_names, loose, with_names, with_stem
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity

# Columns that say how a file was made, and nothing about the runs.
BOOKKEEPING = ("interface",)


@dataclass(frozen=True)
class Columns:
    """A table's columns that are still unassigned."""

    table: Table
    free: tuple[int, ...]

    @staticmethod
    def of(table: Table) -> Columns:
        return Columns(table, tuple(range(table.width)))

    @property
    def numeric(self) -> list[int]:
        return [j for j in self.free if j not in self.table.text]

    def labels(self, columns: Sequence[int] | None = None) -> list[str]:
        return [self.table.label(j) for j in (self.free if columns is None else columns)]

    def without(self, columns: Iterable[int]) -> Columns:
        taken = set(columns)
        return replace(self, free=tuple(j for j in self.free if j not in taken))

    def numbers(self, columns: Sequence[int]) -> Array:
        """(rows, len(columns)). A column of text is refused by its first cell that is no number."""
        table = self.table
        for j in set(columns) & table.text.keys():
            row = next((k for k, cell in enumerate(table.text[j]) if is_text(cell)), 0)
            line = f", line {table.lines[row]}" if table.lines else ""
            raise InputError(
                f"{table.source}{line}, column {table.label(j)!r}: {table.text[j][row]!r} is not a number."
            )
        return table.values[:, list(columns)]

    def points(self, columns: Sequence[int]) -> Array:
        """With their names, if they have any. It is an array of objects if one holds text."""
        array = self.table.values[:, list(columns)]
        if self.table.text.keys() & set(columns):
            array = np.column_stack([self.table.column(j).astype(object) for j in columns])
        return with_names(array, self.labels(columns) if self.table.names else None)

    def outputs(self, columns: Sequence[int], leading: tuple[int, ...] = ()) -> Outputs:
        """Of these columns as one array, in which a single one is squeezed out."""
        table, shape = self.table, (*leading, len(columns)) if len(columns) > 1 else leading
        if table.names is None:
            return Outputs.single(Quantity("", shape))
        outputs = Outputs.of_table(self.labels(columns), leading)
        if table.units is not None:
            first = [int(np.arange(outputs.size)[own][0]) for own in outputs.columns]
            units = (quantity.unit or table.units[columns[j]] for quantity, j in zip(outputs, first, strict=True))
            outputs = outputs.with_quantities(replace(q, unit=unit) for q, unit in zip(outputs, units, strict=True))
        return outputs if len(columns) > 1 else Outputs.single(outputs.quantities[0])

    def select(self, patterns: str, option: str) -> list[int]:
        """Comma-separated names, wildcards such as `u*`, or the file's positions counted from 1, such as `4` and
        `4-9`."""
        chosen: list[int] = []
        for pattern in [patterns] if patterns in self.labels() else map(str.strip, patterns.split(",")):
            if not (found := self.matching(pattern, option)):
                raise InputError(
                    f"{option} {pattern!r} matches no column in {self.table.source}, "
                    f"whose columns are {listing(self.labels(), 20)}."
                )
            chosen += found
        return list(dict.fromkeys(chosen))

    def matching(self, pattern: str, option: str) -> list[int]:
        labels = dict(zip(self.free, self.labels(), strict=True))
        found = [self.free[k] for k in find_names([pattern], list(labels.values()))[0]]
        found = found or [j for j, label in labels.items() if fnmatchcase(label, pattern)]
        found = found or [j for j, label in labels.items() if fnmatchcase(label.casefold(), pattern.casefold())]
        if found or not (span := re.fullmatch(r"(\d+)(-(\d*))?", pattern)):
            return found or [j for j, label in labels.items() if label in with_stem(pattern, [label])]
        end = self.table.position(self.table.width - 1)
        first, last = int(span[1]), int(span[3] or end) if span[2] else int(span[1])
        if first < 1 or max(first, last) > end:
            raise InputError(f"{option} {pattern!r} counts from 1, and {self.table.source} has {end} columns.")
        return [j for j in labels if first <= self.table.position(j) <= last]

    def run_labels(self) -> list[int]:
        """The columns that name the runs by their header, the most telling last: `run` comes after an index."""
        names = self.table.names or ()
        found = [j for j in self.free if names and is_run_label(names[j]) and self._could_be_ids(j)]
        return sorted(
            found, key=lambda j: loose(names[j]) not in ("", "#", "index", "idx") and not names[j].startswith("Unnamed")
        )

    def _could_be_ids(self, j: int) -> bool:
        column = self.table.column(j)
        return j in self.table.text or bool((column == np.round(column)).all())

    def without_ids(self, remedy: str) -> tuple[Columns, Array | None]:
        """These columns less those that number the runs, and the runs' ids."""
        found = [j for j in self.run_labels() if j in self.table.text or are_ids(self.table.column(j))]
        if not found and (j := self._counter()) is not None:
            warn(f"{self.table.source}: {self.table.label(j)!r} looks like a run number and is left out. {remedy}")
            found = [j]
        if not found or len(found) == self.table.width:
            return self, None
        ids = self.table.column(found[-1])
        return self.without(found), as_ids(ids) if are_ids(ids) else None

    def _counter(self) -> int | None:
        """A column of whole numbers that count up, or nearly so in first place."""
        for j in self.numeric[: 3 if self.table.names is None else None]:
            column = self.table.values[:, j]
            counts_up = (np.diff(column) == 1).all() or (j == 0 and np.ptp(column) < 1.5 * len(column))
            if len(column) >= 5 and self.table.width > 1 and counts_up and are_ids(column):
                return j
        return None

    def varying(self) -> list[int]:
        """The free columns that differ from row to row."""
        free = [j for j in self.free if self.table.label(j) not in BOOKKEEPING]
        return [j for j in free if len(set(map(str, self.table.column(j).tolist()))) > 1]

    def words(self) -> list[int]:
        """The free columns of text. One that mixes text with numbers is refused, since its numbers would be lost."""
        found = [j for j in self.free if j in self.table.text and self.table.label(j) not in BOOKKEEPING]
        for j in found:
            if any(re.fullmatch(r"[-+]?[\d.,' ]*\d([eE][-+]?\d+)?", cell) for cell in self.table.text[j]):
                self.numbers([j])
        return found

    def name_left_out(self, reason: str, columns: Sequence[int] | None = None) -> None:
        if labels := [label for label in self.labels(columns) if label not in BOOKKEEPING]:
            warn(f"{self.table.source}: {listing(labels)} {'is' if len(labels) == 1 else 'are'} left out: {reason}")
