"""What the first lines of a CSV file tell: its header, its separator and its habits."""

import codecs
import collections
import csv
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from tfext._core import MISSING_WORDS, SPACES, fold, show, some
from tfext._reading.formats import csv_rows
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.notation import MAY_BE_MISSING, shows_decimal_mark

SEPARATORS = [",", "\t", ";", "|"]
MAX_TITLE_LINES = 100
_START_BYTES = 1 << 16
_NUMBER = re.compile(r" *[-+]?[\d.,]*\d *")
_LINE = re.compile(rb"[^\r\n]*+(?:\r*\n|\r)|[^\r\n]+")


class Header(NamedTuple):
    """The names of a file's fields, and where its rows start.

    Attributes:
        rest: What was read from the file beyond the header.
        lines: How many lines of the file come before `rest`.
        size: How many bytes do, in UTF-8.
        text: The line that has the names, as it is written. Empty if the file has none.
    """

    names: list[str]
    separator: str
    rest: bytes
    lines: int
    size: int
    text: str

    def as_options(self, before: str = "", after: str = "", more_lines: int = 0) -> str:
        """The options of `Csv` that name the cells in this header's place, to be pasted."""
        # Written out only if short, since code that is cut off cannot be pasted.
        names = repr(self.names)[1:-1] if len(self.names) <= 50 else "*the_header"
        return f"names=[{before}{names}{after}], skip_lines={self.lines + more_lines}"


class _Line(NamedTuple):
    cells: list[str]
    separator: str
    start: int
    end: int  # The line after its last.

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class FirstLines:
    """The first lines of a file, among which the header must be."""

    def __init__(
        self, file: pa.NativeFile, skip_lines: int, quote: str | None, escape: str | None
    ) -> None:
        self.skipped = skip_lines
        self._bytes = _read_start(file, skip_lines)
        self._lines = _lines(self._bytes.removeprefix(codecs.BOM_UTF8), skip_lines)
        self.is_empty = not any(map(bytes.strip, self._lines))
        self._quote, self._escape = quote, None if escape == quote else escape
        decoder = codecs.getincrementaldecoder("utf-8")()
        self.text = [decoder.decode(line) for line in self._lines[: MAX_TITLE_LINES + 2]]

    def row(self, line: int, separator: str) -> _Line:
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
            return _Line([], separator, line, line + 1)
        return _Line(cells, separator, line, line + reader.line_num)

    def rows(self, line: int, separator: str) -> list[_Line]:
        """The rows from `line` on that are not blank."""
        rows = []
        while line < len(self.text):
            rows.append(self.row(line, separator))
            line = rows[-1].end
        return [row for row in rows if row.filled]

    def header(self, names: list[str], separator: str, end: int) -> Header:
        rest, text = b"".join(self._lines[end:]), self.text[end - 1] if end else ""
        size = len(self._bytes) - len(rest)
        return Header(names, separator, rest, self.skipped + end, size, text)


def _read_start(file: pa.NativeFile, skip_lines: int) -> bytes:
    """Reads the first lines of a UTF-8 file. The last may be unfinished."""
    start, size = b"", _START_BYTES
    while more := file.read(size):
        start += more
        size *= 2
        if max(start.count(b"\n"), start.count(b"\r") // 2) > skip_lines + MAX_TITLE_LINES + 1:
            break
        if len(start) > csv_rows.MAX_ROW_BYTES:
            csv_rows.check_length(max(start.splitlines(), key=len))
            if len(start.splitlines()) > skip_lines + 1:
                break
    return start


def _lines(text: bytes, skip_lines: int) -> list[bytes]:
    """The lines that may be a title or the header, with their breaks, and then all the rest."""
    count = skip_lines + MAX_TITLE_LINES + 2
    if b"\r\r" in text:  # Python's csv module ends lines so on Windows, and they count once.
        lines = [line[0] for line in itertools.islice(_LINE.finditer(text), count)]
    else:
        lines = text.splitlines(keepends=True)[:count]
    rest = text[sum(map(len, lines)) :]
    return lines[skip_lines:] + ([rest] if rest else [])


def find_header(start: FirstLines, keys: Collection[str], separators: Sequence[str]) -> Header:
    """Returns the first line that names all keys or, failing that, the one that names most."""
    wanted = {fold(key) for key in keys}

    def found(row: _Line) -> int:
        return len(wanted & set(map(fold, row.cells)))

    def split(line: int) -> _Line:
        options = (start.row(line, separator) for separator in separators)
        return max(options, key=lambda row: (found(row), len(row.cells)))

    rows = map(split, range(min(len(start.text), MAX_TITLE_LINES + 1)))
    above = []
    for row in rows:
        if found(row) == len(wanted):
            break
        above.append(row)
    else:  # The error for the missing fields will list this line's names.
        row = max(above, key=lambda row: (found(row), row.filled > 1))
        return start.header(row.cells, row.separator, row.end)

    if _continues_table(start, row, len(wanted)):
        raise DataError(
            f"line {start.skipped + row.start + 1} names the fields, but the lines above it look "
            f"like rows, such as {show(start.text[row.start - 1].strip())}. If they are a title, "
            f"pass format=Csv(skip_lines={start.skipped + row.start}). If not, the header has no "
            f"field {some(map(repr, keys), 3)}."
        )
    for later in rows if row.filled == 1 else ():
        if found(later) == len(wanted) and _starts_table(start, later):
            raise DataError(
                f"its header may be {show(start.text[row.start].strip())} or "
                f"{show(start.text[later.start].strip())}. Pass "
                f"format=Csv(skip_lines={start.skipped + later.start}) for the second or, for the "
                "first, a `separator` that the file does not hold."
            )
    return start.header(row.cells, row.separator, row.end)


def guess_header(start: FirstLines, separators: Sequence[str]) -> Header:
    """With no key to look for: the first line that is as wide as most, and mostly filled."""

    def shape(rows: list[_Line]) -> tuple[bool, int, int]:
        widths = collections.Counter(len(row.cells) for row in rows)
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return width > 1 and count > 1, count, width

    rows = max((start.rows(0, separator) for separator in separators), key=shape)
    width = shape(rows)[2]
    # Rows may leave out their last cells, or end with a spare separator.
    headers = [r for r in rows if len(r.cells) >= width - (width > 3) and 2 * r.filled > width]
    best = next(iter(headers or rows), None)
    return start.header(best.cells, best.separator, best.end) if best else start.header([], ",", 0)


def assume_header(start: FirstLines, names: Sequence[str], separators: Sequence[str]) -> Header:
    """Returns `names`, with the separator that first gives a line as many cells."""
    fitting = (
        separator
        for line, separator in itertools.product(range(len(start.text)), separators)
        if len(start.row(line, separator).cells) == len(names)
    )
    commonest = max(separators, key="".join(start.text).count)
    return start.header(list(names), next(fitting, commonest), 0)


def is_padded(header: Header) -> bool:
    """Whether the spaces around cells belong to the separator, as in `39, Male`."""
    rows = _first_rows(header.rest, header.separator, 1 << 12)
    if not (rows and all(map(_is_padded_row, rows))):
        return False
    # pandas writes such rows for text that starts with a space, but pads no name and no number.
    has_padded_number = any(re.fullmatch(r" +-?[\d.]+ *", cell) for row in rows for cell in row)
    names = header.text.rstrip("\r\n").split(header.separator)
    return not header.text or has_padded_number or (all(names) and _is_padded_row(names))


def has_decimal_commas(header: Header) -> bool:
    """Whether `;` parts the cells because commas are taken, as spreadsheets in Europe have it."""
    if header.separator != ";":
        return False
    rows = _first_rows(header.rest.replace(b'"', b""), ";", _START_BYTES)
    numbers = {cell.strip() for row in rows for cell in row if "," in cell or "." in cell}
    has_commas, has_points = (any(shows_decimal_mark(m, n) for n in numbers) for m in ",.")
    return has_commas and not has_points


def units_below(header: Header) -> list[str]:
    """The cells of the first row if it has no number, and a unit where the next row has one."""
    lines = header.rest[:_START_BYTES].split(b"\n", 2)[:2]
    rows = [
        re.sub('["\r]', "", line.decode(errors="replace")).split(header.separator) for line in lines
    ]
    if len(rows) < 2 or any(map(_NUMBER.fullmatch, rows[0])):
        return []
    above_numbers = (a.strip() for a, b in zip(*rows, strict=False) if _NUMBER.fullmatch(b))
    words = [cell for cell in above_numbers if cell not in ("", *MISSING_WORDS)]
    has_unit = any(word == "%" or not re.fullmatch(MAY_BE_MISSING, word.lower()) for word in words)
    return [cell.strip() for cell in rows[0]] if has_unit else []


def _first_rows(text: bytes, separator: str, size: int) -> list[list[str]]:
    """The cells of the whole lines within `size` bytes, or of the first. Quoted text is a mark."""
    size = max(size, text.find(b"\n") + 2)
    start = re.sub(r'"[^"]*"', '"', text[:size].decode(errors="replace"))
    lines = start.splitlines()[: -1 if len(text) > size else None]
    return [line.split(separator) for line in lines if separator in line]


def _is_padded_row(cells: list[str]) -> bool:
    """Whether each separator has a space or an empty cell on one side, or a quote after it."""
    pairs = itertools.pairwise(cells)
    has_spaces = any(cell != cell.strip(SPACES) for cell in cells)
    return all(a[-1:] in SPACES or b[:1] in f'{SPACES}"' for a, b in pairs) and (
        has_spaces or "" in cells
    )


def _starts_table(start: FirstLines, row: _Line) -> bool:
    """Whether `row` has several names, and the row below it as many cells."""
    if row.filled < 2:
        return False
    return [len(each.cells) for each in start.rows(row.end, row.separator)[:1]] == [len(row.cells)]


def _continues_table(start: FirstLines, row: _Line, keys: int) -> bool:
    """Whether the lines right above `row` are as full as it is, and so more like rows than a title.

    One such line passes for a title, unless all that speaks for `row` is one cell among several.
    """
    count = 1 if keys == 1 and row.filled > 1 else 2
    if row.start < count:
        return False
    above = (start.row(row.start - back, row.separator) for back in range(1, count + 1))
    return all(len(each.cells) == len(row.cells) and each.filled >= row.filled for each in above)
