"""CSV and TSV files."""

import codecs
import contextlib
import dataclasses
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext.data import _csv_text, _files
from tfext.data._arguments import one_of, whole_number
from tfext.data._csv_text import Header
from tfext.data._format import Fault, Format, Keys, Reject, find_fields, fold, show


@dataclasses.dataclass(frozen=True, kw_only=True)
class Csv(Format):
    """Text with one row per line, such as CSV or TSV.

    The header is the first line that names the fields being read, in any case and order, below
    at most 100 lines of title. Blank lines, rows of only separators and repeats of the header
    are not rows. A row may be 16 Mi characters long.

    Attributes:
        separator: The character between cells. By default, whichever of comma, tab, `;` and `|`
            splits the header into the fields being read.
        names: The name of every cell of a row, for files that have no header.
        skip_lines: How many lines to pass over at the top of each file.
        lists: Maps each multi-valued field to the text between its values: `{"genres": "|"}`.
        missing: Words that mean the same as an empty cell, in every field: `["NA", "?"]`.
        decimal: The decimal mark.
        thousands: The mark between groups of three digits, if any.
        trim: Whether to remove white space around cells and around the values of lists.
        quote: The character that encloses cells, or None if there is none.
        encoding: Any of Python's text encodings.
        compression: `"none"`, `"gzip"`, `"zlib"`, `"bz2"`, `"zstd"`, `"lz4"`, `"xz"` or `"zip"`.
            By default the file's name tells.
    """

    separator: str | None = None
    names: Sequence[str] | None = None
    skip_lines: int = 0
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    missing: Sequence[str] = ()
    decimal: str = "."
    thousands: str | None = None
    trim: bool = True
    quote: str | None = '"'
    encoding: str = "utf-8"
    compression: str | None = None

    def __post_init__(self) -> None:
        for name in "separator", "quote":
            mark = getattr(self, name)
            if mark is not None and not re.fullmatch(r"[\x01-\t\x0e-\x7f]", str(mark)):
                raise ValueError(f"`{name}` must be one ASCII character. Received: {mark!r}")
        for name in "names", "missing":
            words = getattr(self, name)
            if words is not None and (
                isinstance(words, str) or not all(isinstance(word, str) for word in words)
            ):
                raise ValueError(f"`{name}` must be a list of strings. Received: {words!r}")
        if not isinstance(self.lists, Mapping) or not all(self.lists.values()):
            raise ValueError(
                "`lists` must map each field to the text between its values, as in "
                f"{{'genres': '|'}}. Received: {self.lists!r}"
            )
        one_of("decimal", self.decimal, [".", ","])
        if self.thousands == self.decimal:
            raise ValueError(f"`thousands` and `decimal` are both {self.decimal!r}.")
        one_of("compression", self.compression, [None, *_files.COMPRESSIONS])
        whole_number("skip_lines", self.skip_lines, minimum=0)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Python knows no `encoding` named {self.encoding!r}.") from None

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema:
        with self._open(path) as file:
            header = self._header(file, keys)
        self._positions(header, keys)
        lists = self._list_separators(header, keys)
        return pa.schema(
            (key, pa.list_(pa.string()) if key in lists else pa.string()) for key in keys
        )

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with self._open(path) as file:
            header = self._header(file, keys)
            positions = self._positions(header, keys)
            lists = self._list_separators(header, keys)
            rows = 0

            def decode(text: str) -> pa.RecordBatch:
                nonlocal rows
                cells, misfits = self._parse(text, header, positions)
                for misfit in misfits:
                    reject(self._describe(misfit, header, is_first=not rows and misfit.number == 1))
                if _fillers(cells, [header.names[position] for position in positions]).any():
                    cells = self._without_fillers(text, header, positions)
                rows += len(cells[0])
                columns = [
                    self._split(column, lists[key]) if key in lists else self._unmask(column)
                    for key, column in zip(keys, cells, strict=True)
                ]
                return pa.record_batch(columns, names=list(keys))

            yield from map(decode, _csv_text.chunks(file, header, self.quote, self.trim))

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[TextIO]:
        with _files.open_file(path, self.compression or _files.compression_of(path)) as file:
            try:
                yield io.TextIOWrapper(file, self.encoding, newline="")
            except UnicodeError as error:
                raise Fault(
                    f"is not {self.encoding} text ({error}). Name its encoding, as in "
                    "format=Csv(encoding='cp1252') or Csv(encoding='utf-16')."
                ) from None

    def _header(self, file: TextIO, keys: Collection[str]) -> Header:
        lines = _csv_text.read_start(file, self.skip_lines)
        separators = [self.separator] if self.separator else _csv_text.SEPARATORS
        if self.names is not None:
            return _csv_text.assume_header(lines, list(self.names), separators, self.quote)
        if not any(line.strip() for line in lines):
            # Spark writes such a file for a partition with no rows.
            return Header([*dict.fromkeys([*keys, *self.lists])], separators[0], "")
        return _csv_text.find_header(lines, keys, separators, self.quote)

    def _positions(self, header: Header, keys: Collection[str]) -> list[int]:
        advice = ""
        if self.names is None and not set(map(fold, keys)) & set(map(fold, header.names)):
            advice = (
                "If the file has no header, pass format=Csv(names=[...]). Csv also has the options "
                "`separator`, `encoding` and `skip_lines`."
            )
        return find_fields(keys, header.names, advice)

    def _list_separators(self, header: Header, keys: Collection[str]) -> dict[str, str]:
        find_fields(list(self.lists), header.names, "Csv(lists=...) names it.")
        separators = {fold(name): separator for name, separator in self.lists.items()}
        return {key: separators[fold(key)] for key in keys if fold(key) in separators}

    def _parse(
        self, text: str, header: Header, positions: Sequence[int]
    ) -> tuple[list[pa.Array], list[Any]]:
        """Returns the cells at `positions`, and the rows that have too many or too few cells."""
        misfits = []

        def set_aside(row: Any) -> str:
            if row.text.strip(f" \t{header.separator}{self.quote or ''}"):
                misfits.append(row)
            return "skip"

        # Arrow would drop a byte order mark at the start, where it is part of a cell.
        data = (f"\n{text}" if text.startswith("\ufeff") else text).encode()
        names = [str(position) for position in range(len(header.names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                quote_char=self.quote or False,
                newlines_in_values=True,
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
        spaces = " \t\xa0".replace(header.separator, "")
        if self.trim and any(space in text for space in spaces):
            cells = [pc.utf8_trim(column, " \t\xa0") for column in cells]
        return cells, misfits

    def _without_fillers(
        self, text: str, header: Header, positions: Sequence[int]
    ) -> list[pa.Array]:
        """Parses every cell, since a row is real if any of them says so."""
        cells, _ = self._parse(text, header, range(len(header.names)))
        fillers = _fillers(cells, header.names)
        if len(cells) == 1:
            # A lone `""` is how a missing value is written where there is one field.
            fillers = pc.equal(cells[0], "").fill_null(False).to_numpy(zero_copy_only=False)
        return [cells[position].filter(~fillers) for position in positions]

    def _describe(self, row: Any, header: Header, is_first: bool) -> str:
        advice = ""
        if is_first and self.names is not None:
            advice = " Check Csv(names=...), or pass over a title with Csv(skip_lines=1)."
        elif row.actual_columns > row.expected_columns:
            advice = f" A cell that holds {header.separator!r} must be quoted."
        return (
            f"the row {show(row.text)} has {row.actual_columns} cells instead of "
            f"{row.expected_columns}.{advice}"
        )

    def _unmask(self, text: pa.Array) -> pa.Array:
        """Turns the words for missing into nulls."""
        if not self.missing:
            return text
        return pc.if_else(pc.is_in(text, pa.array(list(self.missing))), None, text)

    def _split(self, text: pa.Array, separator: str) -> pa.Array:
        text = self._unmask(text)
        lists = pc.split_pattern(pc.if_else(pc.equal(text, ""), None, text), separator)
        values = pc.utf8_trim_whitespace(lists.values) if self.trim else lists.values
        return pa.ListArray.from_arrays(lists.offsets, self._unmask(values))

    def _as_numbers(self, text: pa.Array) -> pa.Array:
        if self.thousands:
            mark, point = re.escape(self.thousands), re.escape(self.decimal)
            grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+({point}|$)")
            text = pc.if_else(grouped, pc.replace_substring(text, self.thousands, ""), text)
        if self.decimal == ",":
            # A point must not pass for a decimal mark here: 1.234 may be a thousand times that.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text

    def _advice(self, text: str) -> str:
        if re.fullmatch(r"[-+]?[\d.,' \xa0\u202f]*\d", text):
            return (
                " Say how numbers are written, as in format=Csv(decimal=',') or "
                "Csv(thousands=','), or how lists are, with Csv(lists=...)."
            )
        if re.search(r"\d\s*[|;,]\s*-?\d", text):
            return " If it is a list, name its separator with format=Csv(lists=...)."
        return f" If it means missing, pass format=Csv(missing=[{show(text)}])."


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
