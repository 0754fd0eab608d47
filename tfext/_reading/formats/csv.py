"""CSV and TSV files."""

import codecs
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core.arguments import one_of, whole_number, words
from tfext._core.spelling import fold, show
from tfext._reading.formats import csv_chunks, csv_header, files
from tfext._reading.formats.csv_cells import Splitter
from tfext._reading.formats.csv_header import Header
from tfext._reading.formats.format import Fault, Format, Keys, Reject, find_fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class Csv(Format):
    """Text with one row per line, such as CSV or TSV.

    The header is the first line that names the fields being read, in any case and order, below
    at most 100 lines of title. Blank lines, rows of only separators and repeats of the header
    are not rows. A row may be 16 MiB long.

    Args:
        separator: The character between cells. By default, whichever of comma, tab, `;` and `|`
            splits the header into the fields being read.
        names: The name of every cell of a row, for files that have no header.
        skip_lines: How many lines to pass over at the top of each file.
        lists: Maps each multi-valued field to the text between its values: `{"genres": "|"}`.
        missing: Words that mean the same as an empty cell, in every field: `["NA", "?"]`.
        decimal: The decimal mark.
        thousands: The mark between groups of three digits, if any.
        pad_short_rows: Whether a row may leave out empty cells at its end.
        trim: Whether to remove white space around cells and around the values of lists.
        quote: The character that encloses cells, or None if there is none.
        encoding: Any of Python's text encodings.
        compression: `"none"`, `"gzip"`, `"zlib"`, `"bz2"`, `"zstd"`, `"lz4"`, `"xz"` or `"zip"`.
            By default the file's name tells.

    >>> _ = open("films.csv", "w").write("genres;rating\\nwar|drama;4,5\\n")
    >>> csv = tfext.data.Csv(lists={"genres": "|"}, decimal=",")
    >>> [batch] = tfext.data.read("films.csv", [fc.numeric_column("rating")], format=csv)
    >>> batch["rating"].numpy().tolist()
    [[4.5]]
    """

    _suffixes = ("csv", "tsv", "tab", "psv", "txt")

    separator: str | None = None
    names: Sequence[str] | None = None
    skip_lines: int = 0
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    missing: Sequence[str] = ()
    decimal: str = "."
    thousands: str | None = None
    pad_short_rows: bool = False
    trim: bool = True
    quote: str | None = '"'
    encoding: str = "utf-8"
    compression: str | None = None

    def __post_init__(self) -> None:
        for name in "separator", "quote":
            mark = getattr(self, name)
            if mark is not None and not re.fullmatch(r"[\x01-\t\x0e-\x7f]", str(mark)):
                raise ValueError(f"`{name}` must be one ASCII character. Received: {mark!r}")
        if self.names is not None:
            words("names", self.names)
        words("missing", self.missing)
        if not isinstance(self.lists, Mapping) or not all(self.lists.values()):
            raise ValueError(
                "`lists` must map each field to the text between its values, as in "
                f"{{'genres': '|'}}. Received: {self.lists!r}"
            )
        one_of("decimal", self.decimal, [".", ","])
        if self.thousands == self.decimal:
            raise ValueError(f"`thousands` and `decimal` are both {self.decimal!r}.")
        one_of("compression", self.compression, [None, *files.COMPRESSIONS])
        whole_number("skip_lines", self.skip_lines, minimum=0)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Python knows no `encoding` named {self.encoding!r}.") from None

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema | None:
        with self._open(path) as file:
            header = self._header(file, keys)
        if header is None:
            return None
        self._positions(header, keys)
        lists = self._list_separators(header, keys)
        return pa.schema(
            (key, pa.list_(pa.string()) if key in lists else pa.string()) for key in keys
        )

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with self._open(path) as file:
            header = self._header(file, keys)
            if header is None:
                return
            positions = self._positions(header, keys)
            lists = self._list_separators(header, keys)
            splitter = Splitter(
                header.names, header.separator, self.quote, self.trim, self.pad_short_rows
            )
            texts = csv_chunks.chunks(header.rest, file, header.separator, self.quote, self.trim)

            def decode(text: bytearray, chunk: int) -> pa.RecordBatch:
                cells, misfits = splitter.split(text, positions)
                for misfit in misfits:
                    reject(self._describe(misfit, header, is_first=misfit.number + chunk == 1))
                columns = [
                    self._split(column, lists[key]) if key in lists else column
                    for key, column in zip(keys, cells, strict=True)
                ]
                return pa.record_batch(columns, names=list(keys))

            yield from map(decode, texts, itertools.count())

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[pa.NativeFile]:
        with files.open_file(path, self.compression or files.compression_of(path)) as file:
            try:
                yield pa.transcoding_input_stream(file, self.encoding, "utf-8")
            except UnicodeError as error:
                raise Fault(
                    f"is not {self.encoding} text ({error}). Name its encoding, as in "
                    "format=Csv(encoding='cp1252') or Csv(encoding='utf-16')."
                ) from None

    def _header(self, file: pa.NativeFile, keys: Collection[str]) -> Header | None:
        lines = csv_header.read_start(file, self.skip_lines)
        separators = [self.separator] if self.separator else csv_header.SEPARATORS
        if self.names is not None:
            return csv_header.assume_header(lines, list(self.names), separators, self.quote)
        if not any(line.strip() for line in lines):
            return None  # Spark writes such a file for a partition with no rows.
        return csv_header.find_header(lines, keys, separators, self.quote)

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

    def _describe(self, row: Any, header: Header, is_first: bool) -> str:
        advice = " If rows leave out empty cells at their end, pass Csv(pad_short_rows=True)."
        if row.actual_columns > row.expected_columns:
            advice = f" A cell that holds {header.separator!r} must be quoted."
        if is_first and self.names is not None:
            advice += " Check Csv(names=...), or pass over a title with Csv(skip_lines=1)."
        return (
            f"the row {show(row.text)} has {row.actual_columns} cells instead of "
            f"{row.expected_columns}.{advice}"
        )

    def _split(self, text: pa.Array, separator: str) -> pa.Array:
        absent = pc.is_in(text, pa.array(["", *self.missing]))
        lists = pc.split_pattern(pc.if_else(absent, "", text), separator)
        values = pc.utf8_trim_whitespace(lists.values) if self.trim else lists.values
        return pa.ListArray.from_arrays(lists.offsets, values, mask=absent)

    def _words_for_missing(self) -> Sequence[str]:
        return self.missing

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
        if re.search(r"[1-9]", text):
            return " Write it as a plain number, such as -1234.5."
        return f" If it means missing, pass format=Csv(missing=[{show(text)}])."
