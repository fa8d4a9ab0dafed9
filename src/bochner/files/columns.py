"""Which columns of a table are inputs, which are outputs, and which only number the runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing, warn
from bochner.files.tables import Table

RUN_NUMBER = re.compile(
    r"|#|no\.?|nr\.?|id|idx|index|unnamed: \d+"
    r"|(run|eval|case|sample|sim|simulation|trial|row)[ _.-]?(id|no\.?|nr|number|#)?"
)


@dataclass(frozen=True)
class Columns:
    """A table's columns that are still unassigned."""

    table: Table
    free: tuple[int, ...]

    @staticmethod
    def of(table: Table) -> "Columns":
        return Columns(table, tuple(range(table.values.shape[1])))

    def label(self, j: int) -> str:
        return (self.table.names[j] if self.table.names else "") or f"column {j + 1}"

    def names(self, columns: Sequence[int]) -> tuple[str, ...] | None:
        return None if self.table.names is None else tuple(map(self.label, columns))

    def values(self, columns: Sequence[int]) -> Array:
        return self.table.values[:, list(columns)]

    def without(self, columns: Sequence[int]) -> "Columns":
        taken = set(columns)
        return replace(self, free=tuple(j for j in self.free if j not in taken))

    def select(self, patterns: str, option: str) -> list[int]:
        """Comma-separated names, wildcards such as `u*`, or positions counted from 1 such as `4` and `4-9`."""
        labels = {j: self.label(j) for j in self.free}
        chosen: list[int] = []
        for pattern in [patterns] if patterns in labels.values() else map(str.strip, patterns.split(",")):
            found = [j for j in labels if labels[j] == pattern]
            found = found or [j for j in labels if labels[j].casefold() == pattern.casefold()]
            found = found or [j for j in labels if fnmatchcase(labels[j], pattern)]
            found = found or [j for j in labels if fnmatchcase(labels[j].casefold(), pattern.casefold())]
            if not found and (span := re.fullmatch(r"(\d+)(-(\d*))?", pattern)):
                last = int(span[3] or len(self.table.values.T)) if span[2] else int(span[1])
                found = [j for j in labels if int(span[1]) <= j + 1 <= last]
            if not found:
                raise InputError(
                    f"{option} {pattern!r} matches no column of numbers in {self.table.source}, "
                    f"whose columns are {listing(labels.values())}."
                )
            chosen += found
        return list(dict.fromkeys(chosen))

    def run_number(self) -> int | None:
        """The column that counts the runs: distinct whole numbers under such a name, or counting up in first place."""
        for j in self.free[: 3 if self.table.names is None else None]:
            column = self.table.values[:, j]
            named = self.table.names is not None and RUN_NUMBER.fullmatch(self.table.names[j].strip().casefold())
            if (column == np.round(column)).all() and len(np.unique(column)) == len(column) and len(self.free) > 1:
                steps = np.diff(column)
                counting = len(column) >= 5 and ((steps == 1).all() or (j == 0 and np.ptp(column) < 1.5 * len(column)))
                if named or counting:
                    return j
        return None

    def unnumbered(self, remedy: str) -> tuple["Columns", Array | None]:
        """These columns less the run number, and the run numbers."""
        if (j := self.run_number()) is None:
            return self, None
        if not (self.table.names and RUN_NUMBER.fullmatch(self.table.names[j].strip().casefold())):
            warn(f"{self.table.source}: {self.label(j)!r} looks like a run number and is left out. {remedy}")
        return self.without([j]), self.table.values[:, j]
