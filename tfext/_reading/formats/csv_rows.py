"""The text below a CSV file's header: cutting it into runs of whole rows, and those into cells."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow.csv import InvalidRow

from tfext._core import SPACES, show
from tfext._reading.formats.csv_header import Header, check_length, escape_advice
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.format import RowBlock

Misfits = dict[int, InvalidRow]
"""The rows that have too many or too few cells, by position."""

_CHUNK_BYTES = 2 << 20
_FIELDS_PER_CHUNK = 400  # Each field of each run takes time, so more fields get longer runs.
_WHOLE_BREAK = re.compile(rb"\r*\n|\r(?=\r*[^\r])")
_QUOTED_NOTHING = re.compile(rb'(?m)^""\r*$')


def chunk_bytes(fields: int) -> int:
    """How much to read at a time."""
    return _CHUNK_BYTES * (1 + fields // _FIELDS_PER_CHUNK)


class Splitter:
    """Splits the text below `header`.

    Args:
        quoting: None if no cell is quoted.
        pad_short_rows: Whether a row may leave out empty cells at its end.
        trim: Whether to remove the spaces around cells.
    """

    def __init__(
        self, header: Header, quoting: "Quoting | None", *, pad_short_rows: bool, trim: bool
    ) -> None:
        self._header, self._quoting = header, quoting
        self._pad_short_rows, self._trim = pad_short_rows, trim
        has_one_field = len(header.names) == 1
        # Most programs write a lone field's missing value as a blank line, and pandas as "".
        self._blank_is_row = has_one_field and not _QUOTED_NOTHING.search(header.rest)
        # A row may well equal one name, or names that are numbers, as pandas's `0,1`.
        self._header_may_be_data = has_one_field or not any(map(str.isalpha, "".join(header.names)))

    def runs(self, start: bytes, file: pa.NativeFile, size: int) -> Iterator[bytearray]:
        """Yields `start` and the rest of `file` in runs of whole rows, each good until the next.

        Each ends with the line break of a line that is not blank, so blank lines at the very end
        are left out. Arrow could stream the file itself, but it reads far ahead, and it lets an
        unclosed quote swallow the rows that follow.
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
            if self._quoting:
                end = self._quoting.end_of_rows(text, end)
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

    def block(self, run: bytearray, fields: Mapping[str, int], is_first: bool = False) -> RowBlock:
        """The text of some cells in each row of a run. Repeats of the header are no rows.

        Args:
            run: One of `runs`.
            fields: The position of each cell that is wanted, by the name to give it.
            is_first: Whether the run follows the header.
        """
        text, positions = self._for_arrow(run), list(fields.values())
        columns, misfits = self._cells(text, positions)
        is_empty, is_repeat = self._empty_and_repeated(columns, positions, misfits)
        every = range(len(self._header.names))
        if len(set(positions)) < len(every) and (is_empty | is_repeat).any():
            # A row is real if any cell says so, also one that is not being read.
            all_columns, _ = self._cells(text, every)
            is_empty, is_repeat = self._empty_and_repeated(all_columns, every, misfits)

        is_row = ~is_repeat | is_empty | self._header_may_be_data
        blanks = SPACES + self._header.separator + (self._quoting.quote if self._quoting else "")
        is_row[[at for at, row in misfits.items() if not row.text.strip(blanks)]] = False
        batch = pa.record_batch(columns, names=list(fields))
        if not is_row.all():
            batch, is_empty = batch.filter(is_row), is_empty[is_row]
            places = np.cumsum(is_row) - 1
            misfits = {int(places[at]): row for at, row in misfits.items() if is_row[at]}
        problems = {at: self._describe(row, is_first and at == 0) for at, row in misfits.items()}
        return RowBlock(batch, problems, is_empty if is_empty.any() else None)

    def table(self, run: bytearray) -> pa.Table:
        """All cells of the rows that have data."""
        block = self.block(run, {str(at): at for at in range(len(self._header.names))})
        return pa.table(block.batch.filter(block.has_data()))

    def _for_arrow(self, text: bytearray) -> bytearray:
        if not text.isascii():
            text.decode()  # Raises if the file is in another encoding.
        if self._quoting:
            text = self._quoting.tighten(text)
        if self._blank_is_row:
            text = text.replace(b"\r\r\n", b"\n")  # As Python's csv module writes on Windows.
        return text

    def _cells(self, text: bytearray, positions: Sequence[int]) -> tuple[list[pa.Array], Misfits]:
        """A column for each of `positions`, with null in the place of each misfit."""
        columns, misfits = self._parse(text, positions)
        if misfits:
            count = len(columns[0]) + len(misfits)
            places = np.delete(np.arange(count), list(misfits))
            if padded := self._padded(misfits):
                more, _ = self._parse("".join(padded.values()).encode(), positions)
                columns = [pa.concat_arrays(both) for both in zip(columns, more, strict=True)]
                places = np.append(places, list(padded))
                misfits = {at: row for at, row in misfits.items() if at not in padded}
            sources = np.full(count, -1)
            sources[places] = np.arange(len(places))
            in_order = pa.array(sources, mask=sources < 0)
            columns = [column.take(in_order) for column in columns]
        if self._trim and self._may_have_spaces(text):
            columns = [pc.utf8_trim(column, SPACES) for column in columns]
        return columns, misfits

    def _may_have_spaces(self, text: bytearray) -> bool:
        """A quick look for spaces within cells, which hold a separator only if they are quoted."""
        has_quotes = self._quoting and self._quoting.quote.encode() in text
        spaces = SPACES if has_quotes else SPACES.replace(self._header.separator, "")
        # A single byte is searched for far faster than a sequence.
        return any(space in text for space in spaces.encode("latin-1"))

    def _padded(self, misfits: Misfits) -> dict[int, str]:
        """The line of each short row with the cells that it leaves out, if rows may do that."""
        lines = {}
        for at, row in misfits.items():
            lacking = row.expected_columns - row.actual_columns
            if self._pad_short_rows and lacking > 0 and row.text.strip():
                lines[at] = f"{row.text}{self._header.separator * lacking}\n"
        return lines

    def _parse(
        self, text: bytes | bytearray, positions: Sequence[int]
    ) -> tuple[list[pa.Array], Misfits]:
        """What Arrow makes of `text`. The columns leave out the misfits."""
        misfits = {}

        def set_aside(row: InvalidRow) -> str:
            misfits[row.number - 1] = row
            return "skip"

        if text.startswith(codecs.BOM_UTF8):
            text = codecs.BOM_UTF8 + text  # Arrow drops one, but here it is part of a cell.
        # In Arrow's own memory, which its threads can let go of without the GIL.
        data = pa.allocate_buffer(len(text))
        memoryview(data).cast("B")[:] = text
        names = [str(position) for position in range(len(self._header.names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._header.separator,
                quote_char=self._quoting.quote if self._quoting else False,
                ignore_empty_lines=not self._blank_is_row,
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
        columns = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for column in table.columns
        ]
        return columns, misfits

    def _empty_and_repeated(
        self, columns: Sequence[pa.Array], positions: Sequence[int], misfits: Misfits
    ) -> tuple[np.ndarray, np.ndarray]:
        """Marks the rows in which all cells are blank, and those in which each is its name."""
        is_empty = np.ones(len(columns[0]), bool)
        is_empty[list(misfits)] = False
        is_repeat = is_empty.copy()
        for column, position in zip(columns, positions, strict=True):
            text = pc.ascii_lower(pc.ascii_trim_whitespace(column.fill_null("")))
            name = self._header.names[position].encode().lower().decode()
            is_empty &= pc.equal(text, "").to_numpy(zero_copy_only=False)
            is_repeat &= pc.equal(text, name).to_numpy(zero_copy_only=False)
            if not (is_empty.any() or is_repeat.any()):
                break
        return is_empty, is_repeat

    def _describe(self, row: InvalidRow, is_first: bool) -> str:
        """What is wrong with a misfit. In a file's first row, that may be its header."""
        header, extra = self._header, row.actual_columns - row.expected_columns
        advice = f"A cell that holds {header.separator!r} must be quoted."
        if extra < 0:
            advice = "If rows leave out empty cells at their end, pass Csv(pad_short_rows=True)."
        if row.actual_columns == 1:
            advice += " If it is a note and no row, delete it, or pass skip_bad_rows=True."
        if is_first and not header.text:
            advice += " Check Csv(names=...), or pass over a title with Csv(skip_lines=1)."
        elif is_first and extra == 1:
            index = header.as_format(before="'index', ")
            advice = (
                f"If rows start with an index that the header does not name, pass {index}. {advice}"
            )
            if row.text.rstrip().endswith(header.separator):
                spare = header.as_format(after=", ''")
                advice = f"If rows end with a spare separator, pass {spare}. {advice}"
        return (
            f"the row {show(row.text)} has {row.actual_columns} cells instead of "
            f"{row.expected_columns}. {advice}{escape_advice(row.text.encode())}"
        )


class Quoting:
    """How a file quotes cells. A quote opens one only as its first character, or after spaces.

    Args:
        escape: The character before a quote within a cell, or None if that is doubled.
        skips_spaces: Whether spaces may come before the quote.
    """

    def __init__(self, separator: str, quote: str, escape: str | None, skips_spaces: bool) -> None:
        self.quote, self._mark = quote, quote.encode()
        self._escape = escape.encode() if escape else None
        self._skips_spaces = skips_spaces and separator != " "
        s, q = re.escape(separator), re.escape(quote)
        cell = rf"{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*{q}(?!{q})"
        if escape:
            e = re.escape(escape)
            cell = rf"{q}[^{q}{e}]*+(?:(?:{q}{q}|{e}(?s:.))[^{q}{e}]*+)*{q}(?!{q})"
            self._escaped = re.compile(rf"{e}([{q}{e}])".encode())
        start = rf"(?<![^{s}\r\n])"
        spaces = " *+" if self._skips_spaces else ""
        closed = rf" *[{s}\r\n]"
        self._cell = re.compile(rf"{start}{spaces}({cell})".encode())
        self._opening = re.compile(rf"{start}{spaces}{q}".encode())
        self._closed = re.compile(closed.encode())
        self._ordinary = re.compile(rf"(?:[^{q}]*+{start}{cell}(?={closed}))*".encode())

    def end_of_rows(self, text: bytearray, end: int) -> int:
        """Returns `end`, which follows a line break, or the start of the row that it would cut."""
        if self._mark not in text:
            return end
        ordinary = self._ordinary.match(text, 0, end)
        position = ordinary.end() if ordinary else 0
        while opening := self._opening.search(text, position, end):
            cell = self._cell.match(text, opening.start(), end)
            if cell is None:
                before = bytes(text[: opening.start()])
                without_cells = self._cell.sub(lambda cell: bytes(len(cell[0])), before)
                return _after_last_line(without_cells)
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
        if self._mark not in text:
            return text
        if self._escape and self._escape in text:
            # Not by Arrow's own option, which would also drop the backslashes of unquoted cells.
            return bytearray(self._cell.sub(self._without_escapes, text))
        if self._skips_spaces and b" " + self._mark in text:
            return bytearray(self._cell.sub(rb"\1", text))
        return text

    def _without_escapes(self, cell: re.Match[bytes]) -> bytes:
        doubled = self._mark + self._mark
        return self._escaped.sub(lambda pair: pair[1].replace(self._mark, doubled), cell[1])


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
