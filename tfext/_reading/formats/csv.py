"""CSV and TSV files."""

import codecs
import contextlib
import dataclasses
import itertools
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core.arguments import one_of, whole_number, words
from tfext._core.spelling import fold
from tfext._reading.formats import csv_advice, csv_chunks, csv_header, files
from tfext._reading.formats.csv_cells import Splitter, instants
from tfext._reading.formats.csv_header import Header
from tfext._reading.formats.csv_lists import ListSplitter
from tfext._reading.formats.format import DataError, Format, Keys, Reject, find_fields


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
            Lists in brackets, as pandas, NumPy, JSON, DuckDB and Postgres write them, work too.
        times: Fields of ISO 8601 timestamps, to be read as the text that a stored timestamp gives.
        missing: Words that mean the same as an empty cell, in every field: `["NA", "?"]`.
        decimal: The decimal mark.
        thousands: The mark between groups of three digits, if any.
        pad_short_rows: Whether a row may leave out empty cells at its end.
        trim: Whether to remove white space around cells and around the values of lists.
        quote: The character that encloses cells, or None if there is none.
        escape: The character before a quote within a quoted cell, such as Spark's backslash. By
            default such a quote is doubled.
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
    _is_text = True

    separator: str | None = None
    names: Sequence[str] | None = None
    skip_lines: int = 0
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    times: Sequence[str] | None = None
    missing: Sequence[str] = ()
    decimal: str = "."
    thousands: str | None = None
    pad_short_rows: bool = False
    trim: bool = True
    quote: str | None = '"'
    escape: str | None = None
    encoding: str = "utf-8"
    compression: str | None = None

    def __post_init__(self) -> None:
        for name in "separator", "quote", "escape":
            mark = getattr(self, name)
            if mark is not None and not re.fullmatch(r"[\x01-\t\x0e-\x7f]", str(mark)):
                raise ValueError(f"`{name}` must be one ASCII character. Received: {mark!r}")
        if self.escape and self.quote is None:
            raise ValueError("`escape` applies within quoted cells, so it needs a `quote`.")
        for name in "names", "times", "missing":
            if name == "missing" or getattr(self, name) is not None:
                words(name, getattr(self, name))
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
        lists = self._lists(header, keys)
        return pa.schema(
            (key, pa.list_(pa.string()) if key in lists else pa.string()) for key in keys
        )

    def _names(self, path: str) -> list[str]:
        with self._open(path) as file:
            header = self._header(file, None)
        return header.names if header else []

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with self._open(path) as file:
            header = self._header(file, keys)
            if header is None:
                return
            positions = self._positions(header, keys)
            lists = self._lists(header, keys)
            times = _among(keys, self.times or (), header, "times")
            marks = header.separator, self.quote, self.escape
            splitter = Splitter(header.names, *marks[:2], self.trim, self.pad_short_rows)
            total = None

            def decode(text: bytearray, chunk: int) -> pa.RecordBatch:
                nonlocal total
                cells, misfits = splitter.split(text, positions or [0])
                for row in misfits:
                    is_first = row.number + chunk == 1
                    reject(csv_advice.for_misfit(row, header, is_first, self.names is not None))
                total = csv_advice.total_row(text, header.separator)
                if not keys:  # Folders give all the fields, and only the rows are counted.
                    return pa.record_batch(cells, names=[""])
                columns = dict(zip(keys, cells, strict=True))
                columns |= {key: split(columns[key]) for key, split in lists.items()}
                columns |= {key: instants(key, columns[key], self.missing) for key in times}
                return pa.record_batch(list(columns.values()), names=list(keys))

            texts = csv_chunks.chunks(header.rest, file, len(keys), *marks, self.trim)
            yield from map(decode, texts, itertools.count())
        for doubt in csv_advice.for_edges(header, total):
            warnings.warn(f"{path}: {doubt}", stacklevel=1)

    def _estimate(self, path: str) -> float:
        return files.count_lines(path, self.compression or files.compression_of(path))

    def _doubts(self, key: str, cells: pa.Array, words: Sequence[str]) -> Iterator[str]:
        if self.trim:
            yield from csv_advice.for_spaced_words(key, words)
        yield from csv_advice.for_categories(key, cells, check_times=self.times is None)

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[pa.NativeFile]:
        with files.open_file(path, self.compression or files.compression_of(path)) as file:
            try:
                yield pa.transcoding_input_stream(file, self.encoding, "utf-8")
            except UnicodeError as error:
                raise DataError(
                    f"is not {self.encoding} text ({error}). Name its encoding, as in "
                    "format=Csv(encoding='cp1252') or Csv(encoding='utf-16')."
                ) from None

    def _header(self, file: pa.NativeFile, keys: Collection[str] | None) -> Header | None:
        start = csv_header.Start(file, self.skip_lines, self.quote, self.escape)
        # A comma comes last if it is the decimal mark, for the sake of a file with one field.
        usual = sorted(csv_header.SEPARATORS, key=lambda mark: mark == self.decimal)
        separators = [self.separator] if self.separator else usual
        if self.names is not None:
            return csv_header.assume_header(start, list(self.names), separators)
        if start.is_empty:
            return None  # Spark writes such a file for a partition with no rows.
        if keys is None:
            return csv_header.guess_header(start, separators)
        return csv_header.find_header(start, keys, separators)

    def _positions(self, header: Header, keys: Collection[str]) -> list[int]:
        advice = ""
        if self.names is None and not set(map(fold, keys)) & set(map(fold, header.names)):
            advice = (
                "If the file has no header, pass format=Csv(names=[...]). Csv also has the options "
                "`separator`, `encoding` and `skip_lines`."
            )
        return find_fields(keys, header.names, advice)

    def _lists(self, header: Header, keys: Collection[str]) -> dict[str, ListSplitter]:
        return {
            key: ListSplitter(key, self.lists[name], self.missing, self.trim)
            for key, name in _among(keys, self.lists, header, "lists").items()
        }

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
        return csv_advice.for_number(text)


def _among(
    keys: Collection[str], names: Collection[str], header: Header, option: str
) -> dict[str, str]:
    """The keys that an option names, each with its spelling there."""
    find_fields(names, header.names, f"Csv({option}=...) names it.")
    spelling = {fold(name): name for name in names}
    return {key: spelling[fold(key)] for key in keys if fold(key) in spelling}
