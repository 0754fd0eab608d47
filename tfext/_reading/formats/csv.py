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

from tfext._core import canonical_instants, fold, if_else, one_of, show, whole_number, words
from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.csv_header import FirstLines, Header
from tfext._reading.formats.csv_lists import ListSplitter
from tfext._reading.formats.csv_rows import Quoting, Splitter, chunk_bytes
from tfext._reading.formats.errors import DataError, find_fields
from tfext._reading.formats.files import COMPRESSIONS, SAMPLE_BYTES, File
from tfext._reading.formats.format import BuiltInFormat, Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.notation import Notation
from tfext._reading.formats.totals import FOOTER_ROWS, Totals, text_may_end_in_totals

_MIN_PIECE_BYTES = 32 << 10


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
        marks = {"separator": self.separator, "quote": self.quote, "escape": self.escape}
        for name, mark in marks.items():
            if mark is not None and not re.fullmatch(r"[\x01-\t\x0e-\x7f]", str(mark)):
                raise ValueError(f"`{name}` must be one ASCII character. Received: {mark!r}")
        if self.escape and self.quote is None:
            raise ValueError("`escape` applies within quoted cells, so it needs a `quote`.")
        words("names", () if self.names is None else self.names)
        words("times", () if self.times is None else self.times)
        words("missing", self.missing)
        words("verbatim", self.verbatim)
        if not isinstance(self.lists, Mapping) or not all(self.lists.values()):
            raise ValueError(
                "`lists` must map each field to the text between its values, as in "
                f"{{'genres': '|'}}. Received: {self.lists!r}"
            )
        one_of("decimal", self.decimal, [None, ".", ","])
        if self.thousands == (self.decimal or "."):
            raise ValueError(f"`thousands` and `decimal` are both {self.thousands!r}.")
        one_of("compression", self.compression, [None, *COMPRESSIONS])
        whole_number("skip_lines", self.skip_lines, minimum=0)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Python knows no `encoding` named {self.encoding!r}.") from None

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return CsvDecoder(File(file.path, self.compression or file.compression), self, keys)


class CsvDecoder(Decoder):
    """Reads one CSV file, whose header names `keys`. Its pieces are ranges of bytes."""

    def __init__(self, file: File, options: Csv, keys: Sequence[str]) -> None:
        if options.escape and options.escape == options.quote:  # Quotes are doubled, as by default.
            options = dataclasses.replace(options, escape=None)
        self._file, self._options, self._keys = file, options, keys
        # A byte order mark is dropped with the header, so that positions in the file stay true.
        self._encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")
        self._notation: Notation | None = None  # Known once the file has been opened.
        self._parser_of_pieces: _Parser | None = None  # Kept once the file is cut.
        self.stated_notation = Notation(
            missing=options.missing, decimal=options.decimal or ".", thousands=options.thousands
        )

    def notation(self) -> Notation:
        if self._notation is None:
            with self._open() as (_, header):
                return self._notation_below(header)
        return self._notation

    def field_names(self) -> list[str]:
        with self._open() as (_, header):
            return header.names if header else []

    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        with self._open() as (_, header):
            return self._parser(header).schema(keys) if header else None

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        if piece and (parser := self._parser_of_pieces):
            with self._bytes() as file:
                totals = self._totals() if piece.stop == file.size() else None
                text = file.get_stream(piece.start, piece.size)
                yield from parser.blocks(b"", text, keys, totals)
        else:
            with self._open() as (file, header):
                if header:
                    yield from self._parser(header).blocks(header.rest, file, keys, self._totals())

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        if self._file.compression != "none" or self._encoding != "utf-8":
            return []
        if (size := self._file.size()) < 2 * _MIN_PIECE_BYTES:
            return []
        with self._open() as (file, header):
            if header is None:
                return []
            self._parser_of_pieces = parser = self._parser(header)
            parser.settle_lists(file, keys)
        with self._bytes() as file:
            goal = max(size // count + 1, _MIN_PIECE_BYTES)
            return _cut(file, header.size, goal, parser.splitter)

    def estimate_rows(self) -> float:
        with self._file.open_stored() as file:
            if self._file.compression != "none" or file.size() <= SAMPLE_BYTES:
                return self._file.extrapolate(_count_lines)
            # From several places, since lines grow longer as their ids do.
            lines = 0
            for eighth in 1, 3, 5, 7:
                file.seek(file.size() * eighth // 8)
                lines += _count_lines(file.read(SAMPLE_BYTES // 8))
            return lines * file.size() / (SAMPLE_BYTES // 2)

    @contextlib.contextmanager
    def _bytes(self) -> Iterator[pa.NativeFile]:
        with self._file.open() as file:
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
        with self._bytes() as data:
            file = pa.transcoding_input_stream(data, self._encoding, "utf-8")
            yield file, self._read_header(file)

    def _read_header(self, file: pa.NativeFile) -> Header | None:
        options = self._options
        # A comma comes last if it is the decimal mark, for the sake of a file with one field.
        separators = options.separator or ("\t;|," if options.decimal == "," else ",\t;|")
        lines = FirstLines(file, options.skip_lines, separators, options.quote, options.escape)
        if options.names is not None:
            return lines.assume_header(options.names)
        if lines.is_empty:
            return None  # Spark writes such a file for a partition with no rows.
        return lines.find_header(self._keys) if self._keys else lines.guess_header()

    def _notation_below(self, header: Header | None) -> Notation:
        """What the options say and, where they are silent, what the first rows show."""
        if self._notation:
            return self._notation
        options = self._options
        notation = dataclasses.replace(
            self.stated_notation,
            is_text=True,
            may_be_padded=options.trim is None and not (header and header.is_padded()),
            keeps_times=options.times is not None,
            verbatim=frozenset(map(fold, options.verbatim)),
        )
        states_marks = options.decimal is not None or options.thousands is not None
        if header and not states_marks and header.has_decimal_commas():
            notation = dataclasses.replace(
                notation, decimal=",", thousands=".", marks_are_guessed=True
            )
        if header and (units := header.units()):
            without = header.as_format(more_lines=1)
            notation = dataclasses.replace(notation, units=tuple(units), without_units=without)
        self._notation = notation
        return notation

    def _parser(self, header: Header) -> "_Parser":
        return _Parser(header, self._options, self._notation_below(header))

    def _totals(self) -> Totals | None:
        def everything() -> Iterator[pa.Table]:
            with self._open() as (file, header):
                if header:
                    splitter = self._parser(header).splitter
                    yield from map(splitter.table, splitter.runs(header.rest, file, chunk_bytes(0)))

        if self._options.totals is False:
            return None
        return Totals(everything, self.notation(), is_sure=bool(self._options.totals))


class _Parser:
    """Turns the text below one file's header into blocks, with their lists and times."""

    def __init__(self, header: Header, options: Csv, notation: Notation) -> None:
        self._header, self._options, self._notation = header, options, notation
        may_trim = options.trim is None or options.trim
        quoting = None
        if options.quote:
            quoting = Quoting(header.separator, options.quote, options.escape, may_trim)
        trim = may_trim and not notation.may_be_padded
        self.splitter = Splitter(header, quoting, pad_short_rows=options.pad_short_rows, trim=trim)
        self._times = set(map(fold, options.times or ()))
        self._lists = {
            fold(name): ListSplitter(name, separator, options.missing, options.trim)
            for name, separator in options.lists.items()
        }

    def schema(self, keys: Collection[str]) -> pa.Schema:
        return pa.schema(
            (key, pa.list_(pa.string()) if fold(key) in self._lists else pa.string())
            for key in self._positions(keys)
        )

    def blocks(
        self, start: bytes, file: pa.NativeFile, keys: Collection[str], totals: Totals | None
    ) -> Iterator[RowBlock]:
        """Yields the rows in `start` and in the rest of `file`, but for any that `totals` finds."""
        # Where folders give all the fields, the first cell still counts the rows.
        fields = self._positions(keys) or {"": 0}
        runs = self.splitter.runs(start, file, chunk_bytes(len(keys)))
        split = (
            (run, self.splitter.block(run, fields, is_first=bool(start) and number == 0))
            for number, run in enumerate(runs)
        )
        blocks = self._before_totals(split, totals) if totals else (block for _, block in split)
        special = [key for key in keys if fold(key) in self._lists or fold(key) in self._times]
        for block in blocks:
            batch = block.batch
            for key in special:
                position = batch.schema.get_field_index(key)
                batch = batch.set_column(position, key, self._converted(key, batch[key]))
            yield dataclasses.replace(block, batch=batch)

    def settle_lists(self, file: pa.NativeFile, keys: Collection[str]) -> None:
        """Reads on until it is known how each list is written, so that all pieces agree on it."""
        lists = [self._lists[fold(key)] for key in keys if fold(key) in self._lists]
        blocks = self.blocks(self._header.rest, file, keys, totals=None)
        while any(each.is_printed is None for each in lists):
            if next(blocks, None) is None:
                return

    def _positions(self, keys: Collection[str]) -> dict[str, int]:
        """Where each key is in a row. Raises for one that is not, or for such in an option."""
        options, names = self._options, self._header.names
        advice = ""
        if options.names is None and set(map(fold, names)).isdisjoint(map(fold, keys)):
            advice = (
                "If the file has no header, pass format=Csv(names=[...]). Csv also has the options "
                "`separator`, `encoding` and `skip_lines`."
            )
        positions = find_fields(keys, names, advice)
        find_fields(options.verbatim, names, "Csv(verbatim=...) names it.")
        find_fields(options.times or (), names, "Csv(times=...) names it.")
        find_fields(options.lists, names, "Csv(lists=...) names it.")
        return dict(zip(keys, positions, strict=True))

    def _converted(self, key: str, text: pa.Array) -> pa.Array:
        cells = self._notation.unpadded(text)
        if split := self._lists.get(fold(key)):
            cells = split(cells)
        return _instants(key, cells, self._options.missing) if fold(key) in self._times else cells

    def _before_totals(
        self, split: Iterator[tuple[bytearray, RowBlock]], totals: Totals
    ) -> Iterator[RowBlock]:
        """Yields each run's block up to the end of the file, less the totals and all below them."""
        runs: list[bytearray] = []  # One that may end in totals, and the few rows after it.
        blocks: list[RowBlock] = []
        for run, block in split:
            runs.append(run)
            blocks.append(block)
            while runs and (
                _rows_with_data(blocks[1:]) >= FOOTER_ROWS
                or not (totals.is_sure or text_may_end_in_totals(runs[0]))
            ):
                del runs[0]
                yield blocks.pop(0)
            if runs:
                runs[-1] = run.copy()  # Its buffer is about to be used again.
        count = totals.count(pa.concat_tables(map(self.splitter.table, runs))) if runs else 0
        left = _rows_with_data(blocks) - count
        for block in blocks:
            rows = np.flatnonzero(block.has_data())
            if len(rows) > left:
                yield block.first(rows[left])
                return
            left -= len(rows)
            yield block


def _rows_with_data(blocks: Sequence[RowBlock]) -> int:
    return sum(int(block.has_data().sum()) for block in blocks)


def _cut(file: pa.NativeFile, start: int, goal: int, splitter: Splitter) -> list[Piece]:
    """Cuts the rows from the byte `start` on into pieces of about `goal` bytes.

    Only a pass from the start tells a line break between rows from one within quotes.
    """
    edges = [(start, 0)]  # Each a byte, and about how many rows lie before it.
    stop, lines = start, 0
    last_data = collections.deque([start], maxlen=2)
    file.seek(start)
    for run in splitter.runs(b"", file, min(goal // 4, chunk_bytes(0))):
        if stop >= len(edges) * goal:
            edges.append((stop, lines))
        if re.search(rb'[^\s,;|"]', run):
            last_data.append(stop)
        stop += len(run)
        lines += _count_lines(run)
    # The last rows with data stay together, since they may be totals.
    edges = [edge for edge in edges if edge[0] <= last_data[0]] + [(file.size(), lines)]
    return [
        Piece(first, last, last - first, rows - before, is_exact=False)
        for (first, before), (last, rows) in itertools.pairwise(edges)
    ]


def _count_lines(text: bytes | bytearray) -> int:
    """How many line breaks it has. NumPy counts them many times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def _instants(key: str, cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Rewrites timestamps as the text that stored ones give."""
    if is_list(cells.type):
        return lists_like(cells, _instants(key, cells.flatten(), missing))
    cells = if_else(pc.is_in(cells, pa.array(["", *missing])), None, cells)
    try:
        respelled = canonical_instants(cells)
    except pa.ArrowInvalid as error:
        raise DataError(f"{key!r} has a time that does not exist ({error}).") from None
    others = cells.filter(respelled.is_null()).drop_null()
    if len(others):
        raise DataError(
            f"{key!r} has the value {show(others[0].as_py())}, and Csv(times=...) needs one such "
            "as '2024-01-31 09:30:00'."
        )
    return respelled
