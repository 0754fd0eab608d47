"""Splitting rows of CSV into cells, with Arrow's parser."""

import codecs
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext._core.spelling import SPACES, show
from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.format import DataError
from tfext._reading.formats.texts import respelled_instants


@dataclasses.dataclass(frozen=True)
class Splitter:
    names: Sequence[str]
    separator: str
    quote: str | None
    trim: bool
    pad_short_rows: bool

    def split(self, text: bytearray, positions: Sequence[int]) -> tuple[list[pa.Array], list[Any]]:
        """Returns the cells at `positions`, and the rows that have too many or too few cells.

        Blank rows and repeats of the header are left out.
        """
        if not text.isascii():
            text.decode()  # Raises if the file is in another encoding.
        cells, misfits = self._cells(text, positions)
        if _fillers(cells, [self.names[position] for position in positions]).any():
            # A row is real if any cell says so, also one that is not being read.
            cells, _ = self._cells(text, range(len(self.names)))
            fillers = _fillers(cells, self.names)
            if len(cells) == 1:
                # A lone `""` is how a missing value is written where there is one field.
                fillers = pc.equal(cells[0], "").fill_null(False).to_numpy(zero_copy_only=False)
            cells = [cells[position].filter(~fillers) for position in positions]
        return cells, misfits

    def _cells(self, text: bytearray, positions: Sequence[int]) -> tuple[list[pa.Array], list[Any]]:
        cells, misfits = self._parse(text, positions)
        short = [row for row in misfits if row.actual_columns < row.expected_columns]
        if self.pad_short_rows and short:
            padded = "".join(
                f"{row.text}{self.separator * (row.expected_columns - row.actual_columns)}\n"
                for row in short
            )
            more, _ = self._parse(padded.encode(), positions)
            numbers = np.arange(1, len(cells[0]) + len(misfits) + 1)
            whole = np.setdiff1d(numbers, [row.number for row in misfits])
            order = np.argsort([*whole, *(row.number for row in short)])
            cells = [pa.concat_arrays(both).take(order) for both in zip(cells, more, strict=True)]
            misfits = [row for row in misfits if row.actual_columns > row.expected_columns]
        # A single byte is searched for far faster than a sequence.
        spaces = SPACES.replace(self.separator, "").encode("latin-1")
        if self.trim and any(space in text for space in spaces):
            cells = [pc.utf8_trim(column, SPACES) for column in cells]
        blank = f"{SPACES}{self.separator}{self.quote or ''}"
        return cells, [row for row in misfits if row.text.strip(blank)]

    def _parse(
        self, text: bytes | bytearray, positions: Sequence[int]
    ) -> tuple[list[pa.Array], list[Any]]:
        misfits = []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        if text.startswith(codecs.BOM_UTF8):
            text = b"\n" + text  # Arrow would drop the mark, but here it is part of a cell.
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
                delimiter=self.separator,
                quote_char=self.quote or False,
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


def _fillers(cells: Sequence[pa.Array], names: Sequence[str]) -> np.ndarray:
    """Marks the rows in which every cell is blank, or every cell repeats its field's name."""
    blank, repeat = np.ones((2, len(cells[0])), bool)
    for column, name in zip(cells, names, strict=True):
        text = pc.ascii_lower(pc.ascii_trim_whitespace(column.fill_null("")))
        blank &= pc.equal(text, "").to_numpy(zero_copy_only=False)
        repeat &= pc.equal(text, name.encode().lower().decode()).to_numpy(zero_copy_only=False)
        if not (blank.any() or repeat.any()):
            break
    return blank | repeat
