"""CSV and TSV files."""

import codecs
import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import InvalidRow

from tfext._core import fold, if_else, one_of, respelled_instants, show, whole_number, words
from tfext._reading.formats import csv_header, csv_rows, files
from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.csv_header import Header
from tfext._reading.formats.csv_lists import ListSplitter
from tfext._reading.formats.csv_rows import Dialect, Run, Splitter, escape_advice
from tfext._reading.formats.errors import DataError, find_fields
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat, Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.notation import Notation
from tfext._reading.formats.totals import FOOTER_ROWS, Totals, text_may_end_in_totals

_MIN_PIECE_BYTES = 32 << 10
_QUOTED_NOTHING = re.compile(rb'(?m)^""\r*$')


@dataclasses.dataclass(frozen=True, kw_only=True)
class Csv(BuiltInFormat):
    """Text with one row per line, such as CSV or TSV.

    The header is the first line that names the fields being read, in any case and order, below
    at most 100 lines of title. Blank lines and repeats of the header are not rows, and a row of
    only separators is one whose fields are all absent. A row may be 16 MiB long.

    Such an empty row is left out of training and statistics, and keeps its place in `predict`.

    A cell's text may hide its type, as `7.0` in every row, a timestamp or a printed list does. A
    vocabulary column takes the spelling that it lists. For a column that hashes, such a cell is an
    error that names the option to pass.

    Args:
        separator: The character between cells. By default, whichever of comma, tab, `;` and `|`
            splits the header into the fields being read.
        names: The name of every cell of a row, for files that have no header.
        skip_lines: How many lines to pass over at the top of each file.
        lists: Maps each multi-valued field to the text between its values: `{"genres": "|"}`.
            Lists in brackets, as pandas, NumPy, JSON, DuckDB and Postgres write them, work too.
        times: Fields of ISO 8601 timestamps, to be read as the text that a stored timestamp gives.
        missing: Words that mean the same as an empty cell, in every field: `["NA", "?"]`.
        verbatim: Fields whose text is a category just as it is written, though a cell such as
            `7.0` or `['a']` may have been a number or a list.
        decimal: The decimal mark. By default a point, or a comma in a file of `;` that shows one.
        thousands: The mark between groups of three digits, if any.
        totals: Whether each file ends in a row of totals, which is left out. By default a last row
            is one if it is named like `Total` or `All` and the rows above add up to it.
        pad_short_rows: Whether a row may leave out empty cells at its end.
        trim: Whether to remove white space around cells and around the values of lists. By
            default it goes where it follows every separator, as in `39, Male`.
        quote: The character that encloses cells, or None if there is none.
        escape: The character before a quote within a quoted cell, such as Spark's backslash. By
            default such a quote is doubled.
        encoding: Any of Python's text encodings.
        compression: `"none"`, `"gzip"`, `"zlib"`, `"bz2"`, `"zstd"`, `"lz4"`, `"xz"` or `"zip"`.
            By default it follows from the file's name.

    >>> _ = open("films.csv", "w").write("genres;rating\\nwar|drama;4,5\\n")
    >>> csv = tfext.data.Csv(lists={"genres": "|"})
    >>> [batch] = tfext.data.read("films.csv", [fc.numeric_column("rating")], format=csv)
    >>> batch["rating"].numpy().tolist()
    [[4.5]]
    """

    separator: str | None = None
    names: Sequence[str] | None = None
    skip_lines: int = 0
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    times: Sequence[str] | None = None
    missing: Sequence[str] = ()
    verbatim: Sequence[str] = ()
    decimal: str | None = None
    thousands: str | None = None
    totals: bool | None = None
    pad_short_rows: bool = False
    trim: bool | None = None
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
        for name in "names", "times", "missing", "verbatim":
            if name in ("missing", "verbatim") or getattr(self, name) is not None:
                words(name, getattr(self, name))
        if not isinstance(self.lists, Mapping) or not all(self.lists.values()):
            raise ValueError(
                "`lists` must map each field to the text between its values, as in "
                f"{{'genres': '|'}}. Received: {self.lists!r}"
            )
        one_of("decimal", self.decimal, [None, ".", ","])
        if self.thousands == (self.decimal or "."):
            raise ValueError(f"`thousands` and `decimal` are both {self.thousands!r}.")
        one_of("compression", self.compression, [None, *files.COMPRESSIONS])
        whole_number("skip_lines", self.skip_lines, minimum=0)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Python knows no `encoding` named {self.encoding!r}.") from None

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return CsvDecoder(file, self, keys)


class CsvDecoder(Decoder):
    """Reads one CSV file, whose header names `keys`. Its pieces are ranges of bytes."""

    def __init__(self, file: File, options: Csv, keys: Sequence[str]) -> None:
        self._path, self._options, self._keys = file.path, options, keys
        self._compression = options.compression or files.compression_of(file.path)
        self._shared: _Parser | None = None  # Kept once the file is cut, for all its pieces.
        self._notation: Notation | None = None  # Known once the file has been opened.
        self.missing = options.missing

    def notation(self) -> Notation:
        if self._notation is None:
            with self._open() as (_, header):
                self._notation = _notation_of(self._options, header)
        return self._notation

    def field_names(self) -> list[str]:
        with self._open() as (_, header):
            return header.names if header else []

    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        with self._open() as (_, header):
            return self._parser(header, keys).schema if header else None

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        if piece and self._shared:
            parser = self._shared.for_keys(list(keys))
            with self._bytes() as file:
                runs = parser.runs(b"", file.get_stream(piece.start, piece.size))
                if piece.stop == file.size():
                    runs = self._without_totals(runs, parser)
                yield from map(parser.block, runs)
            return
        with self._open() as (file, header):
            if header:
                parser = self._parser(header, list(keys))
                runs = self._without_totals(parser.runs(header.rest, file), parser)
                yield from map(parser.block, runs)

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        is_utf8 = codecs.lookup(self._options.encoding).name in ("utf-8", "utf-8-sig")
        if self._compression != "none" or not is_utf8:
            return []
        total = files.size_of(self._path)
        goal = max(total // count + 1, _MIN_PIECE_BYTES)
        if total < 2 * _MIN_PIECE_BYTES:
            return []
        with self._open() as (file, header):
            if header is None:
                return []
            self._shared = parser = self._parser(header, keys)
            parser.settle_lists(file)
        with self._bytes() as file:
            return _cut(file, header.size, goal, parser.dialect)

    def estimate_rows(self) -> float:
        return files.count_lines(self._path, self._compression)

    def _without_totals(self, runs: Iterator[Run], parser: "_Parser") -> Iterator[Run]:
        def everything() -> Iterator[pa.Table]:
            with self._open() as (file, header):
                texts = parser.texts(header.rest if header else b"", file)
                yield from map(parser.splitter.table, texts)

        if self._options.totals is False:
            return runs
        totals = Totals(everything, self.notation(), bool(self._options.totals))
        return _before_totals(runs, parser.splitter, totals)

    def _parser(self, header: Header, keys: Sequence[str]) -> "_Parser":
        self._notation = self._notation or _notation_of(self._options, header)
        return _Parser(self._options, header, keys, self._notation, {})

    @contextlib.contextmanager
    def _bytes(self) -> Iterator[pa.NativeFile]:
        with files.open_file(self._path, self._compression) as file:
            try:
                yield file
            except UnicodeError as error:
                raise DataError(
                    f"is not {self._options.encoding} text ({error}). Name its encoding, as in "
                    "format=Csv(encoding='cp1252') or Csv(encoding='utf-16')."
                ) from None

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, Header | None]]:
        """Gives the file's text in UTF-8, and its header. An empty file has none."""
        options = self._options
        # A byte order mark is dropped with the header, so that positions in the file stay true.
        encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")
        with self._bytes() as data:
            file = pa.transcoding_input_stream(data, encoding, "utf-8")
            start = csv_header.FirstLines(file, options.skip_lines, options.quote, options.escape)
            # A comma comes last if it is the decimal mark, for the sake of a file with one field.
            usual = sorted(csv_header.SEPARATORS, key=lambda mark: mark == options.decimal)
            separators = [options.separator] if options.separator else usual
            if options.names is not None:
                yield file, csv_header.assume_header(start, options.names, separators)
            elif start.is_empty:
                yield file, None  # Spark writes such a file for a partition with no rows.
            elif self._keys:
                yield file, csv_header.find_header(start, self._keys, separators)
            else:
                yield file, csv_header.guess_header(start, separators)


def _notation_of(options: Csv, header: Header | None) -> Notation:
    """What the options say and, where they are silent, what the first rows show."""
    is_open = options.decimal is None and options.thousands is None
    has_commas = is_open and header is not None and csv_header.has_decimal_commas(header)
    units = csv_header.units_below(header) if header else []
    return Notation(
        is_text=True,
        missing=options.missing,
        decimal="," if has_commas else options.decimal or ".",
        thousands="." if has_commas else options.thousands,
        marks_are_guessed=has_commas,
        may_be_padded=options.trim is None and not (header and csv_header.is_padded(header)),
        keeps_times=options.times is not None,
        verbatim=frozenset(map(fold, options.verbatim)),
        units=tuple(units),
        without_units=header.as_options(more_lines=1) if header and units else "",
    )


class _Parser:
    """Turns the text below one file's header into blocks that have `keys`.

    `settled` has the splitters of the lists whose spelling is known already.
    """

    def __init__(
        self,
        options: Csv,
        header: Header,
        keys: Sequence[str],
        notation: Notation,
        settled: Mapping[str, ListSplitter],
    ) -> None:
        self._options, self.header, self._keys, self._notation = options, header, keys, notation
        advice = ""
        if options.names is None and set(map(fold, header.names)).isdisjoint(map(fold, keys)):
            advice = (
                "If the file has no header, pass format=Csv(names=[...]). Csv also has the options "
                "`separator`, `encoding` and `skip_lines`."
            )
        self._positions = find_fields(keys, header.names, advice)
        _among(keys, options.verbatim, header, "verbatim")
        self._times = _among(keys, options.times or (), header, "times")
        self._lists = {
            key: settled.get(key)
            or ListSplitter(key, options.lists[name], options.missing, options.trim)
            for key, name in _among(keys, options.lists, header, "lists").items()
        }
        self.schema = pa.schema(
            (key, pa.list_(pa.string()) if key in self._lists else pa.string()) for key in keys
        )
        may_trim = options.trim is None or options.trim
        self.dialect = Dialect(header.separator, options.quote, options.escape, may_trim)
        # Most programs write a lone field's missing value as a blank line, and pandas as "".
        blank_is_row = len(header.names) == 1 and not _QUOTED_NOTHING.search(header.rest)
        trim = may_trim and not notation.may_be_padded
        self.splitter = Splitter(
            header.names, self.dialect, options.pad_short_rows, trim, blank_is_row
        )

    def for_keys(self, keys: Sequence[str]) -> "_Parser":
        """A parser of the same file that reads lists as this one does."""
        if keys == self._keys:
            return self
        return _Parser(self._options, self.header, keys, self._notation, self._lists)

    def texts(self, start: bytes, file: pa.NativeFile) -> Iterator[bytearray]:
        """Yields `start` and the rest of `file` in runs of whole rows."""
        return csv_rows.chunks(start, file, csv_rows.chunk_bytes(len(self._keys)), self.dialect)

    def runs(self, start: bytes, file: pa.NativeFile) -> Iterator[Run]:
        for number, text in enumerate(self.texts(start, file)):
            # Where folders give all the fields, the first cell still counts the rows.
            cells = self.splitter.split(text, self._positions or [0])
            yield Run(text, cells, is_first=bool(start) and not number)

    def settle_lists(self, file: pa.NativeFile) -> None:
        """Reads on until it is known how each list is written, so that all pieces agree on it."""
        runs = self.runs(self.header.rest, file)
        while any(each.is_printed is None for each in self._lists.values()):
            if (run := next(runs, None)) is None:
                return
            self.block(run)

    def block(self, run: Run) -> RowBlock:
        _, cells, is_first = run
        is_named = self._options.names is not None
        problems = {
            at: _describe_misfit(row, self.header, is_first and not at, is_named)
            for at, row in cells.misfits.items()
        }
        columns = dict(zip(self._keys or [""], cells.columns, strict=True))
        for key, split in self._lists.items():
            columns[key] = split(self._notation.unpadded(columns[key]))
        for key in self._times:
            text = columns[key] if key in self._lists else self._notation.unpadded(columns[key])
            columns[key] = _instants(key, text, self._options.missing)
        return RowBlock(pa.record_batch(columns), problems, cells.is_empty)


def _before_totals(runs: Iterator[Run], splitter: Splitter, totals: Totals) -> Iterator[Run]:
    """Yields the runs up to the end of the file, less the totals and all below them."""

    def rows_in(some: Sequence[Run]) -> int:
        return sum(int(run.cells.has_data().sum()) for run in some)

    held: list[Run] = []  # A run that may end in totals, and the few rows after it.
    for run in runs:
        held.append(run)
        while held and (
            rows_in(held[1:]) >= FOOTER_ROWS
            or not (totals.is_sure or text_may_end_in_totals(held[0].text))
        ):
            yield held.pop(0)
        if held:  # The text's buffer is about to be used again.
            held[-1] = run._replace(text=run.text.copy())
    if not held:
        return
    count = totals.count(pa.concat_tables([splitter.table(run.text) for run in held]))
    left = rows_in(held) - count
    for run in held:
        rows = np.flatnonzero(run.cells.has_data())
        if count and len(rows) > left:
            yield run._replace(cells=run.cells.first(rows[left]))
            return
        left -= len(rows)
        yield run


def _cut(file: pa.NativeFile, start: int, goal: int, dialect: Dialect) -> list[Piece]:
    """Cuts the rows from the byte `start` on into pieces of about `goal` bytes.

    Only a pass from the start tells a line break between rows from one within quotes.
    """
    edges = [(start, 0)]  # Each a byte, and about how many rows lie before it.
    stop, lines = start, 0
    last_data = collections.deque([start], maxlen=2)
    file.seek(start)
    for text in csv_rows.chunks(b"", file, min(goal // 4, csv_rows.chunk_bytes(0)), dialect):
        if stop >= len(edges) * goal:
            edges.append((stop, lines))
        if re.search(rb'[^\s,;|"]', text):
            last_data.append(stop)
        stop, lines = stop + len(text), lines + files.lines_in(text)
    # The last rows with data stay together, since they may be totals.
    edges = [edge for edge in edges if edge[0] <= last_data[0]] + [(file.size(), lines)]
    return [
        Piece(first, last, last - first, rows - before, is_exact=False)
        for (first, before), (last, rows) in itertools.pairwise(edges)
    ]


def _among(
    keys: Collection[str], names: Collection[str], header: Header, option: str
) -> dict[str, str]:
    """The keys that an option names, each with its spelling there."""
    if not names:
        return {}
    find_fields(names, header.names, f"Csv({option}=...) names it.")
    spelling = {fold(name): name for name in names}
    return {key: spelling[fold(key)] for key in keys if fold(key) in spelling}


def _describe_misfit(row: InvalidRow, header: Header, is_first: bool, is_named: bool) -> str:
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
        index = f"pass format=Csv({header.as_options(before=repr('index') + ', ')})."
        advice = f"If rows start with an index that the header does not name, {index} {advice}"
        if row.text.rstrip().endswith(header.separator):
            spare = f"pass format=Csv({header.as_options(after=', ' + repr(''))})."
            advice = f"If rows end with a spare separator, {spare} {advice}"
    return (
        f"the row {show(row.text)} has {row.actual_columns} cells instead of "
        f"{row.expected_columns}. {advice}{escape_advice(row.text.encode())}"
    )


def _instants(key: str, cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Rewrites timestamps as the text that stored ones give."""
    if is_list(cells.type):
        return lists_like(cells, _instants(key, cells.flatten(), missing))
    cells = if_else(pc.is_in(cells, pa.array(["", *missing])), None, cells)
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
