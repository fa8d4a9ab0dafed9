"""Tables as people save them: columns of numbers, and columns of labels."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.data.readers.cells import SPELLINGS, as_written, is_text, logical_lines, number, read_text
from bochner.data.readers.table_layout import DELIMITERS, TableLayout
from bochner.data.runs import is_run_label
from bochner.errors import InputError, listing, warn
from bochner.files import PathLike, existing, reading
from bochner.names import share_names

SUMMARY_ROWS = {"total", "totals", "sum", "mean", "average", "min", "max", "std"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    source: str
    names: tuple[str, ...] | None  # None where there is no header
    values: Array  # (rows, columns), NaN in a column of text
    text: dict[int, Array] = field(default_factory=dict)  # the cells of each column of text
    units: tuple[str, ...] | None = None  # from a row under the header
    lines: Sequence[int] = ()  # each row's line in the file, counted from 1
    positions: Sequence[int] = ()  # each column's place in the file, counted from 1, if empty ones were skipped

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def position(self, j: int) -> int:
        return self.positions[j] if len(self.positions) else j + 1

    def label(self, j: int) -> str:
        return (self.names[j] if self.names else "") or f"column {self.position(j)}"

    def column(self, j: int) -> Array:
        return self.text[j] if j in self.text else self.values[:, j]

    def transposed(self) -> Table:
        """For a file with one run a column. A first column of text gives the names, and the header the runs' labels."""
        if self.text.keys() - {0}:
            raise InputError(f"{self.source} seems to have one run a column, but has text among its numbers.")
        start = int(0 in self.text)
        names, values = tuple(self.text[0]) if start else None, self.values[:, start:].T
        if self.names is None or names is None:
            return Table(self.source, names, values)
        # The header is either the runs' labels, or the first quantity's own row.
        header = [number(cell) for cell in self.names[1:]]
        if None in header:
            labels = np.array(self.names[1:], dtype=object)
            return Table(
                self.source, ("run", *names), np.column_stack([np.full(len(values), np.nan), values]), {0: labels}
            )
        return Table(self.source, (self.names[0], *names), np.column_stack([np.array(header), values]))


def read_table(path: PathLike, sheet: str | None = None, labels: Sequence[str] = (), series: bool = False) -> Table:
    """`labels` names columns to read as text even where they look like numbers. `series` says that the rows are the
    steps of one run, where a first row of 0 and 1 is an ordinary start and no header."""
    if Path(path).suffix.lower() in (".xlsx", ".xlsm"):
        lines, delimiters = _sheet_lines(path, sheet), DELIMITERS[:1]
    else:
        lines, delimiters = logical_lines(read_text(path)), DELIMITERS

    def is_label(name: str) -> bool:
        return bool(labels) and share_names([name], labels)

    layout = TableLayout(str(path), lines, delimiters, is_label)
    _skip_repeated_headers(layout)
    if layout.text and SUMMARY_ROWS & {cell.lower().rstrip(":") for cell in layout.cells(layout.body[-1])}:
        raise InputError(
            f"{path}, line {layout.body[-1] + 1}: this is a summary of the rows above, not a run. Remove it."
        )
    if layout.commented_out and not series:
        numbers = listing(k + 1 for k in layout.commented_out)
        warn(f"{path}: rows that are commented out are left out, on lines {numbers}.")
    values, text = _cells(layout)
    if layout.names is None and not text and _has_counting_header(layout, values, series):
        has_index, layout.body, values = not layout.cells(layout.body[0])[0], layout.body[1:], values[1:]
        values, positions = values[:, int(has_index) :], range(1 + has_index, layout.width + 1)
        return Table(str(path), None, values, lines=np.add(layout.body, 1).tolist(), positions=positions)
    names, units = layout.names, layout.units
    kept = [
        j
        for j in range(layout.width)
        if j in text or (names and names[j]) or any(row[j] for row in layout.sample) or not np.isnan(values[:, j]).all()
    ]
    return Table(
        source=str(path),
        names=None if names is None else tuple(names[j] for j in kept),
        values=values if len(kept) == layout.width else values[:, kept],
        text={kept.index(j): cells for j, cells in text.items()},
        units=None if units is None else tuple(units[j] for j in kept),
        lines=np.add(layout.body, 1).tolist(),
        positions=[j + 1 for j in kept],
    )


def _sheet_lines(path: PathLike, sheet: str | None) -> list[str]:
    from openpyxl import load_workbook

    with existing(path).open("rb") as file, reading(path, "an Excel workbook"):
        book = load_workbook(file, read_only=True, data_only=True)
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are {listing(book.sheetnames)}.")
        for page in book.worksheets:
            page.reset_dimensions()  # the size that a sheet declares may be stale
        sheets = {page.title: list(page.values) for page in book.worksheets if sheet in (None, page.title)}
    filled = [name for name, rows in sheets.items() if any(type(c) in (int, float) for row in rows for c in row)]
    if len(filled) > 1:
        raise InputError(f"{path} has numbers on the sheets {listing(filled)}. Name one, as in {path}:{filled[0]}.")
    text, rows = io.StringIO(), sheets[filled[0]] if filled else next(iter(sheets.values()), [])
    width = max(map(len, rows), default=0)
    for row in rows:
        cells = [" ".join(cell.split()) if isinstance(cell, str) else cell for cell in row]
        csv.writer(text, delimiter="\t").writerow(cells + [None] * (width - len(cells)))
    return text.getvalue().splitlines()


def _skip_repeated_headers(layout: TableLayout) -> None:
    """Files that were joined end to end, or printed in pages, repeat their header and its rules."""
    if layout.names and layout.names[-1]:
        last, lines = layout.names[-1], layout.lines
        is_header = [k for k in layout.body if last in lines[k] and layout.cells(k) == layout.names]
        skipped = {*is_header, *(k for k in layout.body if lines[k].startswith("---") and not lines[k].strip("-+| "))}
        layout.body = [k for k in layout.body if k not in skipped] if skipped else layout.body


def _has_counting_header(layout: TableLayout, values: Array, series: bool) -> bool:
    """Whether the first row is 0, 1, 2, …, as pandas names the columns of an array, and cannot be a run."""
    cells = layout.cells(layout.body[0])
    has_index = cells[:1] == [""]
    if len(values) < 2 or layout.width < 2 or cells[has_index:] != [str(j) for j in range(layout.width - has_index)]:
        return False
    if has_index:
        return bool(np.isfinite(values[1:, 0]).all())
    header, rest = values[0], np.nan_to_num(values[1:])
    fractional = (rest != np.round(rest)).all(axis=0)
    if series:
        return bool(layout.width > 3 and fractional.all())
    outside = np.abs(header - np.clip(header, rest.min(axis=0), rest.max(axis=0))) > 0.5 * np.ptp(rest, axis=0)
    if fractional.sum() > 2 or (fractional & outside).any():
        return True
    raise InputError(
        f"{layout.source}, line {layout.body[0] + 1}: {layout.lines[layout.body[0]]!r} could be a header or a run. "
        "Give the columns names, in place of that line or above it."
    )


def _cells(layout: TableLayout) -> tuple[Array, dict[int, Array]]:
    """The numbers, which are NaN in a column of text, and the cells of those columns."""
    if not layout.text:
        # If a cell is empty, spelled another way or wrong, reading cell by cell will say which.
        with suppress(ValueError):
            rows, delimiter = [layout.lines[k] for k in layout.body], layout.delimiter.strip(" ") or None
            if (values := np.loadtxt(rows, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)).shape[
                1
            ] == layout.width:
                return values, {}
    rows_of_cells = [_padded(layout, k) for k in layout.body]
    for j, name in enumerate(layout.names or ()):
        if is_run_label(name) and any(is_text(cells[j]) for cells in rows_of_cells):
            layout.text.add(j)
    values, numeric = np.full((len(layout.body), layout.width), np.nan), layout.numeric
    for row, k, cells in zip(values, layout.body, rows_of_cells, strict=True):
        row[numeric] = _numbers(layout, k, [cells[j] for j in numeric], numeric)
    _check_decimal_marks(layout, rows_of_cells)
    return values, {
        j: np.array([as_written(cells[j]) for cells in rows_of_cells], dtype=object) for j in sorted(layout.text)
    }


def _padded(layout: TableLayout, k: int) -> list[str]:
    cells, width = layout.cells(k), layout.width
    only_a_label = len(cells) == 1 and 0 in layout.text and layout.delimiter != " " and k != layout.body[-1]
    lacks_empty_last = len(cells) == width - 1 and layout.names is not None and not layout.names[-1]
    if any(cells[width:]) or (len(cells) < width and not only_a_label and not lacks_empty_last):
        raise InputError(f"{layout.source}, line {k + 1}: {len(cells)} cells, where the other rows have {width}.")
    return cells + [""] * (width - len(cells))


def _numbers(layout: TableLayout, k: int, cells: list[str], columns: list[int]) -> Any:
    with suppress(ValueError):
        return np.array("\n".join(cells).translate(SPELLINGS).replace(",", ".").split("\n"), dtype=float)
    for j, cell in zip(columns, cells, strict=True):
        if is_text(cell):
            column = repr(layout.names[j]) if layout.names else j + 1
            raise InputError(f"{layout.source}, line {k + 1}, column {column}: {cell!r} is not a number.")
    return [np.nan if (value := number(cell)) is None else value for cell in cells]


def _check_decimal_marks(layout: TableLayout, rows: list[list[str]]) -> None:
    """Commas in numbers must be decimal ones: there are no points, and not all could be thousands separators."""
    numeric = layout.numeric

    def cells_with(mark: str) -> Iterator[tuple[int, str]]:
        lines = ((k, cells) for k, cells in zip(layout.body, rows, strict=True) if mark in "".join(cells))
        return ((k + 1, cells[j]) for k, cells in lines for j in numeric if mark in cells[j])

    if (comma := next(cells_with(","), None)) is None:
        return
    point = next(cells_with("."), None)
    if point or (layout.delimiter != ";" and all(_GROUPED.fullmatch(cell) for _, cell in cells_with(","))):
        other = f", and line {point[0]} has {point[1]!r}" if point else ""
        raise InputError(
            f"{layout.source}, line {comma[0]}: the comma in {comma[1]!r} could mark decimals or thousands"
            f"{other}. Save the numbers without thousands separators, and with one decimal mark."
        )
