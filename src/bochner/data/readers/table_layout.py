"""Finding the table in a text: its separator, its width, its header and its rows.

The table is the rectangular block of numbers, and its header is the line above.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from bochner.data.readers.cells import MISSING, as_written, is_text, number, split
from bochner.errors import InputError

# The layout is judged from this many lines, or fewer where they are very long.
LOOKED_AT, CHARACTERS_LOOKED_AT = 120, 100_000
# " " stands for any run of blanks.
DELIMITERS: tuple[str, ...] = ("\t", ";", ",", "|", " ")

# Such as (3.7), 3.7- and 37%. A column of these is refused, since to leave it out as text would lose it.
_DRESSED = re.compile(r"\([\d.,]+\)|-?[\d.,]+ ?[-%]")
# A line that starts as a comment does, and goes on as a row of numbers.
_MARKED_ROW = re.compile(r"\s*#([^,;\t]*)([,;\t][-+\d.,;\teE \"]*)")
_UNIT = re.compile(r"[\[(].*[\])]|-?")
# Units that are no likely name of a column, unlike m or K.
_BARE_UNIT = re.compile(
    r"[kMGm]?(Pa|Hz|bar|psi)|[mcµuk]m|ft|kg|ms|k[NWJ]|deg[CF]?|°[CF]?|%|(k?g|k?m|mm|[NWJ])/[msKhk]\S*"
)


class TableLayout:
    """`names` and `units` are None where there are none. `body` has the indices of the rows' lines."""

    def __init__(
        self, source: str, lines: list[str], delimiters: Sequence[str], is_label: Callable[[str], bool]
    ) -> None:
        """`is_label` says whether the column of a name holds labels, whatever its cells look like."""
        self.source, self.lines = source, lines
        filled = [k for k, line in enumerate(lines) if line.lstrip(' \t,;|"\xa0')]
        self.remarks = self._remarks(filled)
        longest = max((len(lines[k]) for k in filled[:LOOKED_AT]), default=1)
        csv.field_size_limit(max(csv.field_size_limit(), longest + 1))
        content = (k for k in filled if k not in self.remarks)
        head = list(islice(content, max(8, min(LOOKED_AT, CHARACTERS_LOOKED_AT // longest))))
        with_digits = [k for k in head if re.search(r"\d", lines[k])]
        if not (typical := with_digits[len(with_digits) // 2 :]):
            raise InputError(f"{source} holds no table of numbers.")
        self.delimiter = self._delimiter(delimiters, typical, filled)
        self.width = Counter(len(self.cells(k)) for k in typical[::-1]).most_common(1)[0][0]
        self.sample = [cells for k in typical if len(cells := self.cells(k)) == self.width]
        self.text = {
            j for j in range(self.width) if 2 * sum(_is_word(row[j]) for row in self.sample) > len(self.sample)
        }
        first = next((k for k in head if self._is_row(self.cells(k))), None)
        if first is None:
            raise InputError(f"{source} holds no table of numbers.")
        self.names: list[str] | None = None
        self.units: list[str] | None = None
        first = self._read_header(filled[: filled.index(first)], first)
        self.text |= {j for j, name in enumerate(self.names or list[str]()) if is_label(name)}
        self.body = [k for k in filled[filled.index(first) :] if k not in self.remarks]
        self.commented_out = [k for k in sorted(self.remarks) if k > first and self._is_commented_row(k)]

    def cells(self, k: int) -> list[str]:
        return split(self.lines[k], self.delimiter)

    @property
    def numeric(self) -> list[int]:
        return [j for j in range(self.width) if j not in self.text]

    def _remarks(self, filled: list[int]) -> set[int]:
        """The lines that start with # or %, less those that are rows with such a label."""
        marked = [k for k in filled if self.lines[k].lstrip()[:1] in ("#", "%")]
        if not marked:
            return set()
        unmarked = [line for k in filled[-LOOKED_AT:] if (line := self.lines[k]).lstrip()[:1] not in ("#", "%")]
        starts_with_number = bool(unmarked) and number(re.split(r"[,;\t]", unmarked[-1])[0]) is not None
        separators = {len(re.findall(r"[,;\t]", line)) for line in unmarked}

        def is_row(line: str) -> bool:
            if re.match(r"(?i)\s*#(N/A|[A-Z/0]+[!?])([\s,;|]|$)", line):  # a spreadsheet's error value
                return True
            if (match := _MARKED_ROW.fullmatch(line)) is None:
                return False
            if separators and len(re.findall(r"[,;\t]", line)) not in separators:
                return False
            return not (starts_with_number and number(match[1]) is not None)

        return {k for k in marked if not is_row(self.lines[k])}

    def _is_commented_row(self, k: int) -> bool:
        cells = split(self.lines[k].lstrip().lstrip("#%"), self.delimiter)
        return len(cells) == self.width and self._is_row(cells)

    def _delimiter(self, delimiters: Sequence[str], typical: list[int], filled: list[int]) -> str:
        lines = [self.lines[k] for k in typical]

        def numbers_found(delimiter: str) -> tuple[float, int]:
            cells = [cell for line in lines for cell in split(line, delimiter) if cell]
            count = sum(number(cell) is not None for cell in cells)
            return count / max(len(cells), 1), count

        scores = {delimiter: numbers_found(delimiter) for delimiter in delimiters}
        # A tab or a semicolon between numbers is never an accident, while a comma may be a decimal one.
        certain = [
            d for d in delimiters if d in "\t;" and scores[d][0] >= 0.5 and all(d in line.strip() for line in lines)
        ]
        delimiter = max(certain or delimiters, key=lambda d: scores[d])
        tabs_align = len({line.count("\t") for line in lines}) > 1 and len({len(line.split()) for line in lines}) == 1
        if delimiter == "\t" and len(delimiters) > 1 and scores[" "] >= scores["\t"] and tabs_align:
            return " "
        if delimiter == "," and all(re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", line) for line in lines):
            titles = [self.lines[k] for k in filled[:LOOKED_AT] if not re.fullmatch(r"[-+\d,eE\s]+", self.lines[k])]
            if not titles:
                raise InputError(
                    f"{self.source}, line {typical[0] + 1}: {lines[0]!r} could be two whole numbers or one with a "
                    "decimal comma. Add a header, or use decimal points."
                )
            return "," if "," in titles[-1] else ";"
        return delimiter

    def _is_row(self, cells: list[str]) -> bool:
        """It needs half the numbers of the emptiest usual row, so a title with a year is no row but one with gaps
        is."""
        found = [cells[j] for j in self.numeric if j < len(cells)]
        count = sum(number(cell) is not None for cell in found)
        fewest = min(sum(number(cell) is not None for cell in row) for row in self.sample[:8])
        return count > 0 and not any(map(_is_word, found)) and 2 * count >= fewest

    def _as_header(self, k: int, first: int) -> list[str] | None:
        """The cells of a line above the rows, if they could name the columns."""
        is_remark, row = k in self.remarks, self.cells(first)
        line = re.sub(r"^\s*(# |%|#(?=[^\W\d]))", "", self.lines[k]) if is_remark else self.lines[k]
        cells = split(line, self.delimiter)
        if len(cells) == 1 < self.width:
            cells = split(line, " ")
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) == self.width - 1:
            # R leaves the row names' column unnamed; other programs end rows with a separator.
            cells = [*cells, ""] if row[-1:] == [""] else ["", *cells]
            if is_remark or (not cells[0] and 0 not in self.text and not row[0].isdigit()):
                return None
        words = [cells[j] for j in self.numeric] if len(cells) == self.width else []
        named = sum(map(bool, words))
        half_are_named = bool(words) and 2 * named >= len(words)
        is_title = named == 1 < len(words) and bool(cells[0])
        return cells if half_are_named and not is_title and any(re.search(r"\w", word) for word in words) else None

    def _read_header(self, above: list[int], first: int) -> int:
        """Set the names and units, and give the line of the first row. Everything under the header is a row."""
        candidates = [(k, cells) for k in above if (cells := self._as_header(k, first)) is not None]
        content = [k for k in above if k not in self.remarks]
        if not candidates:
            broken = (k for k in content if len(c := self.cells(k)) == self.width > 2 and not all(map(is_text, c)))
            return next(broken, first)
        k, cells = candidates[-1]
        below = k
        for earlier, earlier_cells in candidates[-2::-1]:
            words = [cells[j] for j in self.numeric]
            if not all(earlier_cells[j] for j in self.numeric[1:]):
                break
            if any(number(word) is not None for word in words) and k not in self.remarks:
                first = k  # a run with a bad cell, right under the header
            elif (
                len(set(words)) < len(words)
                or all(map(_UNIT.fullmatch, words))
                or any(map(_BARE_UNIT.fullmatch, words))
            ):
                self.units = [cell.strip("[]()").removeprefix("-") for cell in cells]
            else:
                break
            k, cells = earlier, earlier_cells
        self.names, below = list(map(as_written, cells)), k if self.units is None else below
        skipped = (j for j in content if j > below and (re.search(r"\d\.\d", self.lines[j]) or self._is_empty_row(j)))
        return min([first, *skipped])

    def _is_empty_row(self, k: int) -> bool:
        """Whether it has a label and no numbers."""
        cells = self.cells(k)
        has_label = any(cells[j] not in ("", "-") for j in self.text if j < len(cells))
        return has_label and len(cells) == self.width and all(cells[j].lower() in MISSING for j in self.numeric)


def _is_word(cell: str) -> bool:
    return is_text(cell) and not _DRESSED.fullmatch(cell)
