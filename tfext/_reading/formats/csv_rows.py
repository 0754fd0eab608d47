"""Cutting the text of a CSV file into runs of whole rows, and those into cells."""

import codecs
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow.csv import InvalidRow

from tfext._core import SPACES, show
from tfext._reading.formats.errors import DataError

MAX_ROW_BYTES = 16 << 20
_WHOLE_BREAK = re.compile(rb"\r*\n|\r(?=\r*[^\r])")
_CHUNK_BYTES = 2 << 20
_FIELDS_PER_CHUNK = 400  # Each field of each piece takes time, so more fields get larger pieces.


@dataclasses.dataclass(frozen=True)
class Dialect:
    """The marks that part the cells of one file."""

    separator: str
    quote: str | None
    escape: str | None
    trim: bool

    @functools.cached_property
    def quoting(self) -> "Quoting | None":
        return Quoting(self.separator, self.quote, self.escape, self.trim) if self.quote else None


def chunk_bytes(fields: int) -> int:
    """How much to read at a time."""
    return _CHUNK_BYTES * (1 + fields // _FIELDS_PER_CHUNK)


def chunks(start: bytes, file: pa.NativeFile, size: int, dialect: Dialect) -> Iterator[bytearray]:
    """Yields `start` and the rest of `file` in runs of whole rows, each good until the next.

    Each ends with the line break of a line that is not blank, so blank lines at the very end are
    left out. Arrow could stream the file itself, but it reads far ahead, and it lets an unclosed
    quote swallow the rows that follow.
    """
    pending, text, at_end = start, bytearray(), False
    while not at_end:
        more = file.read_buffer(size)
        at_end = not more.size
        # One buffer for the whole file, since fresh memory costs as much as parsing does.
        text[: len(pending)] = pending
        text[len(pending) :] = b"\n\n" if at_end else memoryview(more)
        del more
        end = _after_last_line(text)
        if dialect.quoting and dialect.quoting.mark in text:
            end = dialect.quoting.end_of_rows(text, end)
        end = _before_blank_lines(text, end)
        pending = bytes(text[end:])
        check_length(pending)
        del text[end:]
        if text:
            yield text
    if row := pending.strip(b"\r\n"):
        raise DataError(
            f"a quote is never closed in the row {show(row)}. If quotes are ordinary "
            f"characters in this file, pass format=Csv(quote=None).{escape_advice(row)}"
        )


def escape_advice(text: bytes) -> str:
    if b'\\"' not in text:
        return ""
    return r" If a backslash escapes a quote, as Spark writes it, pass format=Csv(escape='\\')."


def check_length(row: bytes) -> None:
    if len(row) > MAX_ROW_BYTES:
        raise DataError(
            f"the row {show(row[:100])} is longer than the limit of {MAX_ROW_BYTES:,} bytes. "
            f"Look for a quote that is never closed.{escape_advice(row)}"
        )


def _after_last_line(text: bytes | bytearray) -> int:
    newline = text.rfind(b"\n")
    return max(newline, text.rfind(b"\r", newline + 1)) + 1


def _before_blank_lines(text: bytearray, end: int) -> int:
    """Moves `end` back to just after the line break of the last line that is not blank."""
    while end and text[end - 1] in b"\r\n":
        end -= 1
    # Where the text stops within the break, all of it waits for more.
    line_break = _WHOLE_BREAK.match(text, end) if end else None
    return line_break.end() if line_break else 0


class Quoting:
    """A quote opens a cell only as its first character; elsewhere it is an ordinary one."""

    def __init__(self, separator: str, quote: str, escape: str | None, trim: bool) -> None:
        self.mark = quote.encode()
        self._trim = trim and separator != " "
        s, q = re.escape(separator), re.escape(quote)
        cell = rf"{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*{q}(?!{q})"
        self._escape = None if escape in (None, quote) else str(escape).encode()
        if self._escape:
            e = re.escape(str(escape))
            cell = rf"{q}[^{q}{e}]*+(?:(?:{q}{q}|{e}(?s:.))[^{q}{e}]*+)*{q}(?!{q})"
            self._escaped = re.compile(rf"{e}([{q}{e}])".encode())
        start = rf"(?<![^{s}\r\n])"
        space = " *+" if self._trim else ""
        closed = rf" *[{s}\r\n]"
        self._cell = re.compile(rf"{start}{space}({cell})".encode())
        self._opening = re.compile(rf"{start}{space}{q}".encode())
        self._closed = re.compile(closed.encode())
        self._ordinary = re.compile(rf"(?:[^{q}]*+{start}{cell}(?={closed}))*".encode())

    def end_of_rows(self, text: bytearray, end: int) -> int:
        """Returns `end`, which follows a line break, or the start of the row that it would cut."""
        ordinary = self._ordinary.match(text, 0, end)
        position = ordinary.end() if ordinary else 0
        while opening := self._opening.search(text, position, end):
            cell = self._cell.match(text, opening.start(), end)
            if cell is None:
                before = bytes(text[: opening.start()])
                return _after_last_line(self._cell.sub(lambda cell: bytes(len(cell[0])), before))
            if not self._closed.match(text, cell.end()):
                raise DataError(
                    f"text follows the closing quote of the cell {show(bytes(cell[1]))}. Double "
                    "each quote inside a quoted cell, or pass format=Csv(quote=None) if quotes "
                    f"are ordinary characters in this file.{escape_advice(cell[1])}"
                )
            position = cell.end()
        return end

    def tighten(self, text: bytearray) -> bytearray:
        """Rewrites quoted cells as Arrow knows them: with no space before, and no escapes."""
        if self.mark not in text:
            return text
        if self._escape and self._escape in text:
            return bytearray(self._cell.sub(self._unescaped, text))
        if self._trim and b" " + self.mark in text:
            return bytearray(self._cell.sub(rb"\1", text))
        return text

    def _unescaped(self, cell: re.Match[bytes]) -> bytes:
        # Not by Arrow's own option, which would also drop the backslashes of unquoted cells.
        return self._escaped.sub(lambda pair: pair[1] * (1 + (pair[1] == self.mark)), cell[1])


class Cells(NamedTuple):
    """Some rows of a file.

    Attributes:
        columns: The text of the cells that were asked for.
        misfits: The rows that have too many or too few cells, by position. Their cells are null.
        is_empty: Marks the rows in which all cells of the file are blank, if there are any.
    """

    columns: list[pa.Array]
    misfits: dict[int, InvalidRow]
    is_empty: np.ndarray | None = None

    def has_data(self) -> np.ndarray:
        """Marks the rows that are neither empty nor misfits."""
        marks = np.ones(len(self.columns[0]), bool) if self.is_empty is None else ~self.is_empty
        marks[list(self.misfits)] = False
        return marks

    def first(self, count: int) -> "Cells":
        """The first `count` rows."""
        misfits = {at: row for at, row in self.misfits.items() if at < count}
        is_empty = None if self.is_empty is None else self.is_empty[:count]
        return Cells([column[:count] for column in self.columns], misfits, is_empty)


class Run(NamedTuple):
    """Some rows as they are written, and split. `is_first` if they follow the header."""

    text: bytearray
    cells: Cells
    is_first: bool


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Splits the rows of one file.

    Attributes:
        trim: Whether to remove the spaces around cells.
        blank_is_row: Whether a blank line is a row, as where it is the only field's missing value.
    """

    names: Sequence[str]
    dialect: Dialect
    pad_short_rows: bool
    trim: bool
    blank_is_row: bool

    @functools.cached_property
    def _header_may_be_data(self) -> bool:
        """Whether a row may well equal it: one name, or numbers, as pandas's `0,1`."""
        return len(self.names) == 1 or not any(map(str.isalpha, "".join(self.names)))

    def split(self, text: bytearray, positions: Sequence[int]) -> Cells:
        """The cells at `positions`. Repeats of the header are left out."""
        if not text.isascii():
            text.decode()  # Raises if the file is in another encoding.
        if self.dialect.quoting:
            text = self.dialect.quoting.tighten(text)
        if self.blank_is_row:
            text = text.replace(b"\r\r\n", b"\n")  # As Python's csv module writes on Windows.
        columns, misfits = self._cells(text, positions)
        is_empty, is_repeat = _blank_and_repeated(columns, [self.names[at] for at in positions])
        if len(set(positions)) < len(self.names) and (is_empty | is_repeat).any():
            # A row is real if any cell says so, also one that is not being read.
            everything, _ = self._cells(text, range(len(self.names)))
            is_empty, is_repeat = _blank_and_repeated(everything, self.names)
        is_row = ~is_repeat | is_empty | self._header_may_be_data
        if not misfits and is_row.all():
            return Cells(columns, {}, is_empty if is_empty.any() else None)
        return self._in_order(columns, misfits, is_row, is_empty)

    def table(self, text: bytearray) -> pa.Table:
        """All cells of the rows that have data."""
        cells = self.split(text, range(len(self.names)))
        return pa.table(cells.columns, list(self.names)).filter(pa.array(cells.has_data()))

    def _in_order(
        self,
        columns: list[pa.Array],
        misfits: list[InvalidRow],
        is_row: np.ndarray,
        is_empty: np.ndarray,
    ) -> Cells:
        """Puts each misfit that is not blank in its place among the parsed rows that are rows."""
        blank = f"{SPACES}{self.dialect.separator}{self.dialect.quote or ''}"
        places = [row.number - 1 for row in misfits]
        parsed = np.delete(np.arange(len(is_row) + len(misfits)), places)
        real = [row for row in misfits if row.text.strip(blank)]
        lines = np.union1d(parsed[is_row], [row.number - 1 for row in real])
        is_misfit = np.isin(lines, places)
        sources = pa.array(np.searchsorted(parsed, lines), mask=is_misfit)
        is_empty = np.isin(lines, parsed[is_empty])
        return Cells(
            [column.take(sources) for column in columns],
            dict(zip(np.flatnonzero(is_misfit).tolist(), real, strict=True)),
            is_empty if is_empty.any() else None,
        )

    def _cells(
        self, text: bytearray, positions: Sequence[int]
    ) -> tuple[list[pa.Array], list[InvalidRow]]:
        separator = self.dialect.separator
        cells, misfits = self._parse(text, positions)
        short = [
            row for row in misfits if row.actual_columns < row.expected_columns and row.text.strip()
        ]
        if self.pad_short_rows and short:
            padded = "".join(
                f"{row.text}{separator * (row.expected_columns - row.actual_columns)}\n"
                for row in short
            )
            more, _ = self._parse(padded.encode(), positions)
            numbers = np.arange(1, len(cells[0]) + len(misfits) + 1)
            whole = np.setdiff1d(numbers, [row.number for row in misfits])
            order = np.argsort([*whole, *(row.number for row in short)])
            cells = [pa.concat_arrays(both).take(order) for both in zip(cells, more, strict=True)]
            misfits = sorted(set(misfits) - set(short), key=lambda row: row.number)
        # A single byte is searched for far faster than a sequence.
        spaces = SPACES.replace(separator, "").encode("latin-1")
        if self.trim and any(space in text for space in spaces):
            cells = [pc.utf8_trim(column, SPACES) for column in cells]
        return cells, misfits

    def _parse(
        self, text: bytes | bytearray, positions: Sequence[int]
    ) -> tuple[list[pa.Array], list[InvalidRow]]:
        misfits = []

        def set_aside(row: InvalidRow) -> str:
            misfits.append(row)
            return "skip"

        if text.startswith(codecs.BOM_UTF8):
            text = codecs.BOM_UTF8 + text  # Arrow drops one, but here it is part of a cell.
        # In Arrow's own memory, which its threads can let go of without the GIL.
        data = pa.allocate_buffer(len(text))
        memoryview(data).cast("B")[:] = text
        names = [str(position) for position in range(len(self.names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quote or False,
                ignore_empty_lines=not self.blank_is_row,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[position] for position in positions],
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        cells = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.columns
        ]
        return cells, misfits


def _blank_and_repeated(
    cells: Sequence[pa.Array], names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the rows in which every cell is blank, and those in which each is its field's name."""
    blank, repeat = np.ones((2, len(cells[0])), bool)
    for column, name in zip(cells, names, strict=True):
        text = pc.ascii_lower(pc.ascii_trim_whitespace(column.fill_null("")))
        blank &= pc.equal(text, "").to_numpy(zero_copy_only=False)
        repeat &= pc.equal(text, name.encode().lower().decode()).to_numpy(zero_copy_only=False)
        if not (blank.any() or repeat.any()):
            break
    return blank, repeat
