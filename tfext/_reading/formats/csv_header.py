"""What the first lines of a CSV file tell: its header, its separator and its habits."""

import codecs
import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from tfext._core import MISSING_WORDS, SPACES, fold, show, some
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.notation import MAY_BE_MISSING, shows_decimal_mark

MAX_TITLE_LINES = 100
MAX_ROW_BYTES = 16 << 20
_START_BYTES = 1 << 16
_UNIT_SIGNS = set("%‰°$€£¥₹")  # Other signs, such as `-`, stand for no value.
_NUMBER = re.compile(r" *[-+]?[\d.,]*\d *")
_LINE = re.compile(rb"[^\r\n]*+(?:\r*\n|\r)|[^\r\n]+")


@dataclasses.dataclass(frozen=True)
class Header:
    """The names of a file's fields, and the first rows below them.

    Attributes:
        text: The line that has the names, as it is written. Empty if the file has none.
        rest: What was read from the file beyond the header.
        lines: How many lines of the file come before `rest`.
        size: How many bytes do, in UTF-8.
    """

    names: list[str]
    separator: str
    text: str
    rest: bytes
    lines: int
    size: int

    def as_format(self, before: str = "", after: str = "", more_lines: int = 0) -> str:
        """The argument that names the cells in this header's place, to be pasted."""
        # Written out only if short, since code that is cut off cannot be pasted.
        names = repr(self.names)[1:-1] if len(self.names) <= 50 else "*the_header"
        return f"format=Csv(names=[{before}{names}{after}], skip_lines={self.lines + more_lines})"

    def is_padded(self) -> bool:
        """Whether the spaces around cells belong to the separator, as in `39, Male`."""
        rows = _first_rows(self.rest, self.separator, 1 << 12)
        if not (rows and all(map(_is_padded_row, rows))):
            return False
        # pandas writes such rows for text that starts with a space, but pads no name and no number.
        has_padded_number = any(re.fullmatch(r" +-?[\d.]+ *", cell) for row in rows for cell in row)
        names = self.text.rstrip("\r\n").split(self.separator)
        return not self.text or has_padded_number or (all(names) and _is_padded_row(names))

    def has_decimal_commas(self) -> bool:
        """Whether `;` parts the cells since commas are taken, as in Europe's spreadsheets."""
        if self.separator != ";":
            return False
        rows = _first_rows(self.rest.replace(b'"', b""), ";", _START_BYTES)
        numbers = {cell.strip() for row in rows for cell in row if "," in cell or "." in cell}
        has_commas = any(shows_decimal_mark(",", number) for number in numbers)
        return has_commas and not any(shows_decimal_mark(".", number) for number in numbers)

    def units(self) -> list[str]:
        """The cells of the first row if it has no number, and a unit where the next row has one."""
        text = re.sub('["\r]', "", self.rest[:_START_BYTES].decode(errors="replace"))
        rows = [line.split(self.separator) for line in text.split("\n", 2)[:2]]
        if len(rows) < 2 or any(map(_NUMBER.fullmatch, rows[0])):
            return []
        cells = [cell.strip() for cell in rows[0]]
        pairs = zip(cells, rows[1], strict=False)
        has_unit = any(_NUMBER.fullmatch(below) and _may_be_unit(cell) for cell, below in pairs)
        return cells if has_unit else []


class _Row(NamedTuple):
    """The cells of the lines from `start` to before `end`, as one separator parts them."""

    cells: list[str]
    separator: str
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class FirstLines:
    """The first lines of a UTF-8 file, among which its header must be.

    Args:
        file: Is read on from its start.
        skip_lines: How many lines to pass over.
        separators: Those that the file may have. Of two that fit alike, the first is taken.
    """

    def __init__(
        self,
        file: pa.NativeFile,
        skip_lines: int,
        separators: Sequence[str],
        quote: str | None,
        escape: str | None,
    ) -> None:
        self._skipped, self._separators = skip_lines, separators
        self._quote, self._escape = quote, escape
        count = skip_lines + MAX_TITLE_LINES + 2
        self._bytes = _read_lines(file, count, least=skip_lines + 2)
        text = self._bytes.removeprefix(codecs.BOM_UTF8)
        lines = _split_lines(text, count)
        self._lines, self._more = lines[skip_lines:], text[sum(map(len, lines)) :]
        self.is_empty = not any(map(bytes.strip, [*self._lines, self._more]))
        decoder = codecs.getincrementaldecoder("utf-8")()  # The last line may end in half a letter.
        self._text = [decoder.decode(line) for line in self._lines]

    def find_header(self, keys: Collection[str]) -> Header:
        """The first line that names all keys or, failing that, the one that names most."""
        wanted = set(map(fold, keys))

        def found(row: _Row) -> int:
            return len(wanted.intersection(map(fold, row.cells)))

        def best_row(line: int) -> _Row:
            rows = (self._row(line, separator) for separator in self._separators)
            return max(rows, key=lambda row: (found(row), len(row.cells)))

        lines = range(min(len(self._text), MAX_TITLE_LINES + 1))
        candidates = (row for row in map(best_row, lines) if found(row) == len(wanted))
        row = next(candidates, None)
        if row is None:  # The error for the missing fields will list this line's names.
            row = max(map(best_row, lines), key=lambda row: (found(row), row.filled > 1))
        elif self._continues_table(row, len(wanted)):
            raise DataError(
                f"line {self._skipped + row.start + 1} names the fields, but the lines above it "
                f"look like rows, such as {self._show(row.start - 1)}. If they are a title, pass "
                f"format=Csv(skip_lines={self._skipped + row.start}). If not, the header has no "
                f"field {some(map(repr, keys), 3)}."
            )
        elif row.filled == 1 and (rival := next(filter(self._starts_table, candidates), None)):
            raise DataError(
                f"its header may be {self._show(row.start)} or {self._show(rival.start)}. Pass "
                f"format=Csv(skip_lines={self._skipped + rival.start}) for the second or, for the "
                "first, a `separator` that the file does not hold."
            )
        return self._header(row)

    def guess_header(self) -> Header:
        """The header, with no key to look for: the first line as wide as most, and mostly full."""

        def tidiness(rows: list[_Row]) -> tuple[bool, int, int]:
            count, width = _usual_width(rows)
            return width > 1 and count > 1, count, width

        rows = max((self._rows(0, separator) for separator in self._separators), key=tidiness)
        if not rows:
            return self._header(_Row([], ",", 0, 0))
        _, width = _usual_width(rows)
        # Rows may end with a spare separator, or have an index that the header does not name.
        least = width - 1 if width > 3 else width
        fitting = (row for row in rows if len(row.cells) >= least and 2 * row.filled > width)
        return self._header(next(fitting, rows[0]))

    def assume_header(self, names: Sequence[str]) -> Header:
        """A header of `names`, with the separator that first gives a line as many cells."""
        fitting = (
            separator
            for line, separator in itertools.product(range(len(self._text)), self._separators)
            if len(self._row(line, separator).cells) == len(names)
        )
        commonest = max(self._separators, key="".join(self._text).count)
        return self._header(_Row(list(names), next(fitting, commonest), 0, 0))

    def _header(self, row: _Row) -> Header:
        text = self._text[row.end - 1] if row.end else ""
        rest = b"".join([*self._lines[row.end :], self._more])
        size = len(self._bytes) - len(rest)
        return Header(row.cells, row.separator, text, rest, self._skipped + row.end, size)

    def _row(self, line: int, separator: str) -> _Row:
        reader = csv.reader(
            self._text[line:],
            delimiter=separator,
            quotechar=self._quote,
            escapechar=self._escape,
            quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
            skipinitialspace=separator != " ",
        )
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # A cell too long to be a name.
            return _Row([], separator, line, line + 1)
        return _Row(cells, separator, line, line + reader.line_num)

    def _rows(self, line: int, separator: str) -> list[_Row]:
        """The rows from `line` on that are not blank."""
        rows = []
        while line < len(self._text):
            rows.append(self._row(line, separator))
            line = rows[-1].end
        return [row for row in rows if row.filled]

    def _starts_table(self, row: _Row) -> bool:
        """Whether `row` has several names, and the row below it as many cells."""
        below = self._rows(row.end, row.separator) if row.filled > 1 else []
        return bool(below) and len(below[0].cells) == len(row.cells)

    def _continues_table(self, row: _Row, keys: int) -> bool:
        """Whether the lines right above `row` are as full as it is, and so more like rows.

        One such line passes for a title, unless all that speaks for `row` is one cell of several.
        """
        count = 1 if keys == 1 and row.filled > 1 else 2
        above = (self._row(line, row.separator) for line in range(row.start - count, row.start))
        return row.start >= count and all(
            len(each.cells) == len(row.cells) and each.filled >= row.filled for each in above
        )

    def _show(self, line: int) -> str:
        return show(self._text[line].strip())


def check_length(row: bytes) -> None:
    if len(row) > MAX_ROW_BYTES:
        raise DataError(
            f"the row {show(row[:100])} is longer than the limit of {MAX_ROW_BYTES:,} bytes. "
            f"Look for a quote that is never closed.{escape_advice(row)}"
        )


def escape_advice(text: bytes) -> str:
    if b'\\"' not in text:
        return ""
    return r" If a backslash escapes a quote, as Spark writes it, pass format=Csv(escape='\\')."


def _read_lines(file: pa.NativeFile, count: int, least: int) -> bytes:
    """Reads `count` lines or more, or just `least` if they are long. The last may be unfinished."""
    start, size = b"", _START_BYTES
    while more := file.read(size):
        start += more
        size *= 2
        if max(start.count(b"\n"), start.count(b"\r") // 2) >= count:
            break
        if len(start) > MAX_ROW_BYTES:
            lines = start.splitlines()
            check_length(max(lines, key=len))
            if len(lines) >= least:
                break
    return start


def _split_lines(text: bytes, count: int) -> list[bytes]:
    """The first `count` lines, with their breaks."""
    if b"\r\r" in text:  # Python's csv module ends lines so on Windows, and they count once.
        return [line[0] for line in itertools.islice(_LINE.finditer(text), count)]
    return text.splitlines(keepends=True)[:count]


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """How many of the rows have the commonest number of cells, and that number."""
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(((count, width) for width, count in counts.items()), default=(0, 0))


def _first_rows(text: bytes, separator: str, size: int) -> list[list[str]]:
    """The cells of the whole lines within `size` bytes, or of the first. Quoted text is a mark."""
    size = max(size, text.find(b"\n") + 2)
    lines = re.sub(r'"[^"]*"', '"', text[:size].decode(errors="replace")).splitlines()
    whole = lines[:-1] if len(text) > size else lines
    return [line.split(separator) for line in whole if separator in line]


def _is_padded_row(cells: list[str]) -> bool:
    """Whether each separator has a space or an empty cell on one side, or a quote after it."""
    if not any(cell == "" or cell != cell.strip(SPACES) for cell in cells):
        return False
    pairs = itertools.pairwise(cells)
    return all(left[-1:] in SPACES or right[:1] in f'{SPACES}"' for left, right in pairs)


def _may_be_unit(cell: str) -> bool:
    may_be_missing = cell in ("", *MISSING_WORDS) or re.fullmatch(MAY_BE_MISSING, cell.lower())
    return cell in _UNIT_SIGNS or not may_be_missing
