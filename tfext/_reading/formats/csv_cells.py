"""Splitting rows of CSV into cells, with Arrow's parser."""

import codecs
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow.csv import InvalidRow

from tfext._core import SPACES, respelled_instants, show
from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.csv_chunks import Dialect, escape_advice
from tfext._reading.formats.csv_header import Header
from tfext._reading.formats.errors import DataError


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


def instants(key: str, cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Respells timestamps as the text that stored ones give."""
    if is_list(cells.type):
        return lists_like(cells, instants(key, cells.flatten(), missing))
    cells = pc.if_else(pc.is_in(cells, pa.array(["", *missing])), None, cells)
    try:
        respelled = respelled_instants(cells)
    except pa.ArrowInvalid as error:
        raise DataError(f"{key!r} has a time that does not exist ({error}).") from None
    if others := cells.filter(respelled.is_null()).drop_null()[:1].to_pylist():
        raise DataError(
            f"{key!r} has the value {show(others[0])}, and Csv(times=...) needs one such as "
            "'2024-01-31 09:30:00'."
        )
    return respelled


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


def describe_misfit(row: InvalidRow, header: Header, is_first: bool, is_named: bool) -> str:
    """Describes a row with too many or too few cells."""
    extra = row.actual_columns - row.expected_columns
    advice = f"A cell that holds {header.separator!r} must be quoted."
    if extra < 0:
        advice = "If rows leave out empty cells at their end, pass Csv(pad_short_rows=True)."
    if row.actual_columns == 1:
        advice += " If it is a note and no row, delete it, or pass skip_bad_rows=True."
    if is_first and is_named:
        advice += " Check Csv(names=...), or pass over a title with Csv(skip_lines=1)."
    elif is_first and extra == 1:
        # Written out only if short, since code that is cut off cannot be pasted.
        names = repr(header.names)[1:-1] if len(header.names) <= 50 else "*the_header"

        def with_names(listed: str) -> str:
            return f"pass format=Csv(names=[{listed}], skip_lines={header.lines})."

        index = with_names(f"'index', {names}")
        advice = f"If rows start with an index that the header does not name, {index} {advice}"
        if row.text.rstrip().endswith(header.separator):
            spare = with_names(f"{names}, ''")
            advice = f"If rows end with a spare separator, {spare} {advice}"
    return (
        f"the row {show(row.text)} has {row.actual_columns} cells instead of "
        f"{row.expected_columns}. {advice}{escape_advice(row.text.encode())}"
    )
