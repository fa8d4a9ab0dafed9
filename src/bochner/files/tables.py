"""Tables of numbers as people save them.

The table is the rectangular block of numbers, and its header is the line above.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.files.atomic import PathLike, replacing
from bochner.files.container import existing, reading

LARGEST_FILE = 4_000_000_000
# The layout is judged from this many lines, or fewer where they are very long.
LOOKED_AT, CHARACTERS_LOOKED_AT = 120, 100_000
# " " stands for any run of blanks.
DELIMITERS = ("\t", ";", ",", "|", " ")
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "#div/0!", "#num!", "#value!"}
SUMMARY_ROWS = {"total", "totals", "sum", "mean", "average", "min", "max", "std"}
# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA = ("=", "+", "-", "@", "\t", "\r")

_SPELLINGS = str.maketrans({"D": "e", "d": "e", "−": "-", "_": "?"})
_WORD = re.compile(r"\"([^\"]*)\"|(\S+)")
# Such as (3.7), 3.7- and 37%. A column of these is refused, since to leave it out as text would lose it.
_DRESSED = re.compile(r"\([\d.,]+\)|-?[\d.,]+ ?[-%]")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    source: str
    names: tuple[str, ...] | None  # None where there is no header
    values: Array
    text_columns: tuple[str, ...] = ()  # the names of the columns that hold no numbers, which are left out


def read_text(path: PathLike) -> str:
    from charset_normalizer import from_bytes

    if (size := existing(path).stat().st_size) > LARGEST_FILE:
        raise InputError(f"{path} has {size / 1e9:.1f} GB, past the limit of {LARGEST_FILE / 1e9:g} GB. Use .npy.")
    readings = from_bytes(Path(path).read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    decoded = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # which fits any bytes
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252.")
    return str(decoded)


def read_table(path: PathLike, sheet: str | None = None) -> Table:
    if Path(path).suffix.lower() in (".xlsx", ".xlsm"):
        return _parse(str(path), _sheet_lines(path, sheet), ("\t",))
    return _parse(str(path), read_text(path).splitlines(), DELIMITERS)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [quoted or bare for quoted, bare in _WORD.findall(line)] if '"' in line else line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma or a Fortran exponent. None if it is text."""
    try:
        return float(cell.translate(_SPELLINGS).replace(",", "."))
    except ValueError:
        return None


def write_table(path: PathLike, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        print_table(file, names, rows)


def print_table(file: io.TextIOBase, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV at full precision. A name that a spreadsheet would run gets a leading apostrophe, which reading removes."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows(rows)


def inert(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA) and number(text) is None else text


def _sheet_lines(path: PathLike, sheet: str | None) -> list[str]:
    from openpyxl import load_workbook

    with existing(path).open("rb") as file, reading(path, "an Excel workbook"):
        book = load_workbook(file, read_only=True, data_only=True)
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are {listing(book.sheetnames)}.")
        sheets = {page.title: list(page.values) for page in book.worksheets if sheet in (None, page.title)}
    filled = [name for name, rows in sheets.items() if any(type(c) in (int, float) for row in rows for c in row)]
    if len(filled) > 1:
        raise InputError(f"{path} has numbers on the sheets {listing(filled)}. Name one, as in {path}:{filled[0]}.")
    text = io.StringIO()
    for row in sheets[filled[0]] if filled else next(iter(sheets.values()), []):
        csv.writer(text, delimiter="\t").writerow(" ".join(c.split()) if isinstance(c, str) else c for c in row)
    return text.getvalue().splitlines()


def _is_remark(line: str) -> bool:
    return line.lstrip()[:1] in ("#", "%") and not line.lstrip().lower().startswith(tuple(MISSING - {"", "-"}))


def _parse(source: str, lines: list[str], delimiters: Sequence[str]) -> Table:
    places = [k for k, line in enumerate(lines) if line.lstrip(' \t,;|"\xa0')]
    content = (k for k in places if not _is_remark(lines[k]))
    longest = max((len(lines[k]) for k in places[:LOOKED_AT]), default=1)
    head = list(islice(content, max(8, min(LOOKED_AT, CHARACTERS_LOOKED_AT // longest))))
    csv.field_size_limit(max(csv.field_size_limit(), longest + 1))
    digits = [k for k in head if re.search(r"\d", lines[k])]
    typical = digits[len(digits) // 2 :]
    if not typical:
        raise InputError(f"{source} holds no table of numbers.")

    def numbers_found(delimiter: str) -> tuple[float, int]:
        cells = [cell for k in typical for cell in split(lines[k], delimiter) if cell]
        count = sum(number(cell) is not None for cell in cells)
        return count / max(len(cells), 1), count

    scores = {delimiter: numbers_found(delimiter) for delimiter in delimiters}
    # A tab or a semicolon between numbers is never an accident, while a comma may be a decimal one.
    present = [
        d for d in delimiters if d in "\t;" and scores[d][0] >= 0.5 and all(d in lines[k].strip() for k in typical)
    ]
    delimiter = max(present or delimiters, key=lambda d: scores[d])
    if delimiter == "\t" and len(delimiters) > 1 and scores[" "] >= scores["\t"] and _ragged(lines, typical):
        delimiter = " "
    if delimiter == "," and all(re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", lines[k]) for k in typical):
        titles = [lines[k] for k in places[:LOOKED_AT] if not re.fullmatch(r"[-+\d,eE\s]+", lines[k])]
        if not titles:
            raise InputError(
                f"{source}, line {typical[0] + 1}: {lines[typical[0]]!r} could be two whole numbers or one with a "
                "decimal comma. Add a header, or use decimal points."
            )
        delimiter = "," if "," in titles[-1] else ";"

    rows = {k: split(lines[k], delimiter) for k in head}
    width = Counter(len(rows[k]) for k in typical[::-1]).most_common(1)[0][0]
    full = [rows[k] for k in typical if len(rows[k]) == width]
    is_text = [
        sum(_is_text(row[j]) and not _DRESSED.fullmatch(row[j]) for row in full) * 2 > len(full) for j in range(width)
    ]
    numeric = [j for j in range(width) if not is_text[j]]

    def is_data(cells: list[str]) -> bool:
        found = [cells[j] for j in numeric if j < len(cells)]
        count = sum(number(cell) is not None for cell in found)
        return (
            count > 0
            and not any(_is_text(cell) and not _DRESSED.fullmatch(cell) for cell in found)
            and 2 * count >= _most_numbers(full)
        )

    first = next((k for k in head if is_data(rows[k])), None)
    if first is None:
        raise InputError(f"{source} holds no table of numbers.")
    names, first = _header(lines, [k for k in places[: places.index(first)]], first, delimiter, width, numeric)
    body = [k for k in places if k >= first and not _is_remark(lines[k])]
    if any(is_text) and SUMMARY_ROWS & {cell.lower().rstrip(":") for cell in split(lines[body[-1]], delimiter)}:
        raise InputError(f"{source}, line {body[-1] + 1}: this is a summary of the rows above, not a run. Remove it.")
    values = _numbers(source, lines, body, delimiter, width, numeric, names)

    written = [any(row[j] for row in full) or bool(names and names[j]) for j in numeric]
    filled = [i for i in range(len(numeric)) if written[i] or not np.isnan(values[:, i]).all()]
    values = values if len(filled) == len(numeric) else values[:, filled]
    if names is None:
        return Table(source, None, values, tuple(f"column {j + 1}" for j in range(width) if is_text[j]))
    text_columns = tuple(names[j] or f"column {j + 1}" for j in range(width) if is_text[j])
    return Table(source, tuple(names[numeric[i]] for i in filled), values, text_columns)


def _ragged(lines: list[str], typical: list[int]) -> bool:
    """Whether tabs were typed for alignment, so that their number differs from line to line."""
    return len({lines[k].count("\t") for k in typical}) > 1 and len({len(lines[k].split()) for k in typical}) == 1


def _is_text(cell: str) -> bool:
    return number(cell) is None and cell.lower() not in MISSING


def _most_numbers(rows: list[list[str]]) -> int:
    """Of the row with the fewest, so that a title with a year in it is no run but a row with gaps is."""
    return min(sum(number(cell) is not None for cell in row) for row in rows[:8])


def _header(
    lines: list[str], above: list[int], first: int, delimiter: str, width: int, numeric: list[int]
) -> tuple[list[str] | None, int]:
    """The names, and the first line of the data: everything under the header is data, and must be numbers."""
    candidates = []
    for k in above:
        line = re.sub(r"^\s*(# |%|#(?=[^\W\d]))", "", lines[k]) if _is_remark(lines[k]) else lines[k]
        cells = split(line, delimiter)
        cells = split(line, " ") if len(cells) == 1 < width else cells
        while len(cells) > width and not cells[-1]:
            cells.pop()
        if len(cells) == width - 1:  # R leaves the row names' column unnamed; other programs end rows with a separator
            cells = [*cells, ""] if split(lines[first], delimiter)[-1:] == [""] else ["", *cells]
            if _is_remark(lines[k]) or (
                not cells[0] and 0 in numeric and not split(lines[first], delimiter)[0].isdigit()
            ):
                continue
        words = [cells[j] for j in numeric] if len(cells) == width else []
        if 2 * sum(map(bool, words)) > len(words) - 1 > -1 and any(re.search(r"\w", word) for word in words):
            if words and sum(map(bool, words)) == 1 < len(words) and cells[0]:
                continue
            candidates.append((k, cells, words))
    if not candidates:
        loose = [k for k in above if not _is_remark(lines[k]) and not all(map(_is_text, split(lines[k], delimiter)))]
        return None, next((k for k in loose if len(split(lines[k], delimiter)) == width and width > 2), first)
    k, cells, words = candidates[-1]
    for earlier, earlier_cells, earlier_words in candidates[-2::-1]:
        if not all(earlier_words[1:]):
            break
        if any(number(word) is not None for word in words) and not _is_remark(lines[k]):
            first = k  # a run with a bad cell, right under the header
        elif not (len(set(words)) < len(words) or all(re.fullmatch(r"[\[(].*[\])]|-?", word) for word in words)):
            break  # and not a row of units
        k, cells, words = earlier, earlier_cells, earlier_words
    strays = [j for j in above if j > k and not _is_remark(lines[j]) and re.search(r"\d\.\d", lines[j])]
    names = [cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(FORMULA) else cell for cell in cells]
    return names, min([first, *strays])


def _numbers(
    source: str,
    lines: list[str],
    body: list[int],
    delimiter: str,
    width: int,
    numeric: list[int],
    names: list[str] | None,
) -> Array:
    if len(numeric) == width:
        try:
            plain = [lines[k] for k in body]
            return np.loadtxt(plain, delimiter=delimiter.strip(" ") or None, comments=None, quotechar='"', ndmin=2)
        except ValueError:
            pass  # a cell is empty, spelled another way or wrong, and reading cell by cell will say which
    values = np.empty((len(body), len(numeric)))
    commas: list[tuple[int, str]] = []
    sure, point = delimiter == ";", None
    for row, k in zip(values, body, strict=True):
        cells = split(lines[k], delimiter)
        if len(cells) != width and (
            len(cells) < width - 1 or any(cells[width:]) or (len(cells) < width and (names is None or names[-1]))
        ):
            raise InputError(f"{source}, line {k + 1}: {len(cells)} cells, where the other rows have {width}.")
        cells = [cells[j] if j < len(cells) else "" for j in numeric]
        try:
            row[:] = np.array("\n".join(cells).translate(_SPELLINGS).replace(",", ".").split("\n"), dtype=float)
        except ValueError:
            if (bad := next((i for i, cell in enumerate(cells) if _is_text(cell)), None)) is not None:
                column = repr(names[numeric[bad]]) if names else numeric[bad] + 1
                raise InputError(f"{source}, line {k + 1}, column {column}: {cells[bad]!r} is not a number.") from None
            row[:] = [np.nan if (value := number(cell)) is None else value for cell in cells]
        if not commas or not sure:
            found = [cell for cell in cells if "," in cell]
            commas = commas or [(k, cell) for cell in found[:1]]
            sure = sure or not all(map(_GROUPED.fullmatch, found))
        point = point or next(((k, cell) for cell in cells if "." in cell), None) if "." in lines[k] else point
    if commas and (point or not sure):
        other = f", and line {point[0] + 1} has {point[1]!r}" if point else ""
        raise InputError(
            f"{source}, line {commas[0][0] + 1}: the comma in {commas[0][1]!r} could mark decimals or thousands"
            f"{other}. Save the numbers without thousands separators, and with one decimal mark."
        )
    return values
