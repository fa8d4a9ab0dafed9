"""Text files, and the cells of their lines."""

import csv
import re
from pathlib import Path

from bochner.errors import InputError
from bochner.files import PathLike, existing

LARGEST_FILE = 4_000_000_000
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "#div/0!", "#num!", "#value!"}
# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA = ("=", "+", "-", "@", "\t", "\r")
SPELLINGS = str.maketrans({"D": "e", "d": "e", "−": "-", "_": "?"})
# A quoted cell may run over this many lines.
MOST_LINES_A_CELL = 50

_WORD = re.compile(r"\"([^\"]*)\"|(\S+)")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])\s*"(?:[^"]|"")*$')


def read_text(path: PathLike) -> str:
    from charset_normalizer import from_bytes

    if (size := existing(path).stat().st_size) > LARGEST_FILE:
        raise InputError(f"{path} has {size / 1e9:.1f} GB, past the limit of {LARGEST_FILE / 1e9:g} GB. Use .npy.")
    readings = from_bytes(Path(path).read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    decoded = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # which fits any bytes
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252.")
    return str(decoded)


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [quoted or bare for quoted, bare in _WORD.findall(line)] if '"' in line else line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def number(cell: str) -> float | None:
    """The cell's value, with a decimal point or comma or a Fortran exponent. None if it is text."""
    try:
        return float(cell.translate(SPELLINGS).replace(",", "."))
    except ValueError:
        return None


def is_text(cell: str) -> bool:
    return number(cell) is None and cell.lower() not in MISSING


def logical_lines(text: str) -> list[str]:
    """The lines, with a quoted cell of several lines joined into its first. The others are left empty, so that line
    numbers still hold."""
    lines = text.splitlines()
    if '"' not in text:
        return lines
    for k in range(len(lines)):
        if lines[k].count('"') % 2 and _OPEN_QUOTE.search(lines[k]):
            last = next((j for j in range(k + 1, min(k + MOST_LINES_A_CELL, len(lines))) if lines[j].count('"') % 2), k)
            lines[k : last + 1] = [" ".join(lines[k : last + 1]), *[""] * (last - k)]
    return lines


def inert(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it. `as_written` removes that again."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA) and number(text) is None else text


def as_written(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(FORMULA) else cell
