"""Finding the header of a CSV file, and the separator with it."""

import codecs
import collections
import csv
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tfext._core.spelling import fold, show
from tfext._reading.formats import csv_chunks
from tfext._reading.formats.format import DataError

SEPARATORS = [",", "\t", ";", "|"]
MAX_TITLE_LINES = 100
_START_BYTES = 1 << 16


class Header(NamedTuple):
    names: list[str]
    separator: str
    rest: bytes  # What was read from the file beyond the header.
    lines: int  # How many lines of the file come before `rest`.
    row_above: str = ""  # The line above the header, if it looks like a row of the table.


class _Row(NamedTuple):
    cells: list[str]
    separator: str
    start: int
    end: int  # The line after its last.

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Start:
    """The first lines of a file, among which the header must be."""

    def __init__(self, file: Any, skip_lines: int, quote: str | None, escape: str | None) -> None:
        self.skipped = skip_lines
        self._lines = _read_start(file, skip_lines)
        self.is_empty = not any(map(bytes.strip, self._lines))
        self._quote, self._escape = quote, None if escape == quote else escape
        decoder = codecs.getincrementaldecoder("utf-8")()
        self.text = [decoder.decode(line) for line in self._lines[: MAX_TITLE_LINES + 2]]

    def row(self, line: int, separator: str) -> _Row:
        reader = csv.reader(
            self.text[line:],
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

    def rows(self, line: int, separator: str) -> list[_Row]:
        """The rows from `line` on that are not blank."""
        rows = []
        while line < len(self.text):
            rows.append(self.row(line, separator))
            line = rows[-1].end
        return [row for row in rows if row.filled]

    def header(self, names: list[str], separator: str, end: int) -> Header:
        return Header(names, separator, b"".join(self._lines[end:]), self.skipped + end)


def _read_start(file: Any, skip_lines: int) -> list[bytes]:
    """Returns the first lines of a UTF-8 file. The last may be unfinished."""
    start, size = b"", _START_BYTES
    while more := file.read(size):
        start += more
        size *= 2
        if len(start.splitlines()) > skip_lines + MAX_TITLE_LINES + 1:
            break
        if len(start) > csv_chunks.MAX_ROW_BYTES:
            csv_chunks.check_length(max(start.splitlines(), key=len))
            if len(start.splitlines()) > skip_lines + 1:
                break
    return start.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)[skip_lines:]


def find_header(start: Start, keys: Collection[str], separators: Sequence[str]) -> Header:
    """Returns the first line that names all keys or, failing that, the one that names most."""
    wanted = {fold(key) for key in keys}

    def found(row: _Row) -> int:
        return len(wanted & set(map(fold, row.cells)))

    best = _Row([], separators[0], 0, 0)
    for line in range(min(len(start.text), MAX_TITLE_LINES + 1)):
        options = (start.row(line, separator) for separator in separators)
        row = max(options, key=lambda row: (found(row), len(row.cells)))
        if found(best) == found(row) == len(wanted):
            is_better = row.filled > 1 and _follows_title(start, row, best)
        else:
            is_better = not line or (found(row), row.filled > 1) > (found(best), best.filled > 1)
            is_better &= found(row) < len(wanted) or not _ends_table(start, row)
        best = row if is_better else best
        if found(best) == len(wanted) and best.filled > 1:
            break
    above = start.text[best.start - 1].strip() if _has_row_above(start, best) else ""
    return start.header(best.cells, best.separator, best.end)._replace(row_above=above)


def guess_header(start: Start, separators: Sequence[str]) -> Header:
    """With no key to look for: the first line that is as wide as most, and mostly filled."""

    def shape(rows: list[_Row]) -> tuple[bool, int, int]:
        widths = collections.Counter(len(row.cells) for row in rows)
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return width > 1 and count > 1, count, width

    rows = max((start.rows(0, separator) for separator in separators), key=shape)
    width = shape(rows)[2]
    # Rows may leave out their last cells, or end with a spare separator.
    headers = [r for r in rows if len(r.cells) >= width - (width > 3) and 2 * r.filled > width]
    best = next(iter(headers or rows), None)
    return start.header(best.cells, best.separator, best.end) if best else start.header([], ",", 0)


def assume_header(start: Start, names: Sequence[str], separators: Sequence[str]) -> Header:
    """Returns `names`, with the separator that first gives a line as many cells."""
    fitting = (
        separator
        for line, separator in itertools.product(range(len(start.text)), separators)
        if len(start.row(line, separator).cells) == len(names)
    )
    commonest = max(separators, key="".join(start.text).count)
    return start.header(list(names), next(fitting, commonest), 0)


def _follows_title(start: Start, row: _Row, first: _Row) -> bool:
    """Whether `row` is the header and `first`, which spells the only key, is a title."""
    below = start.rows(row.end, row.separator)
    fitting = sum(len(each.cells) > 1 for each in below)
    if 2 * fitting <= len(below):
        return False
    if fitting <= sum(map(bool, map(str.strip, start.text[first.end : row.start]))):
        raise DataError(
            f"its header may be {show(first.cells[0])} or {show(start.text[row.start].strip())}. "
            f"Pass format=Csv(skip_lines={start.skipped + row.start}) for the second or, for the "
            "first, a `separator` that the file does not hold."
        )
    return True


def _ends_table(start: Start, row: _Row) -> bool:
    return _has_row_above(start, row) and not start.rows(row.end, row.separator)


def _has_row_above(start: Start, row: _Row) -> bool:
    """Whether the line above `row` is as full as it is, and so more like data than a title."""
    if not row.start:
        return False
    above = start.row(row.start - 1, row.separator)
    return len(above.cells) == len(row.cells) and above.filled >= row.filled
