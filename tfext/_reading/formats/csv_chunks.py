"""Cutting a CSV file into pieces of whole rows."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import pyarrow as pa

from tfext._core import show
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
        """Respells quoted cells as Arrow knows them: with no space before, and no escapes."""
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
