"""From a source to its `Fragment`s with `discover`, and from each to `Chunk`s with `decode`."""

import dataclasses
import enum
import functools
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import (
    Entry,
    columns_of,
    file_system,
    fold,
    forget_connections,
    is_table,
    show,
    some,
)
from tfext._reading.formats.avro import Avro
from tfext._reading.formats.csv import Csv
from tfext._reading.formats.errors import DataError, NoSuchField, Problems, error_context, reason
from tfext._reading.formats.files import File, compression_of, while_unchanged
from tfext._reading.formats.folders import Folders, Match
from tfext._reading.formats.format import (
    Bounds,
    Decoder,
    Format,
    Piece,
    Pruning,
    RowBlock,
    decoder_of,
)
from tfext._reading.formats.notation import Notation
from tfext._reading.formats.parquet import Parquet
from tfext._reading.formats.table import TableDecoder
from tfext._reading.formats.table_logs import TableLogs
from tfext._reading.formats.tfrecord import TFRecord

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv", "txt"], Csv()),
    **dict.fromkeys(["parquet", "parq", "pq"], Parquet()),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec", "tfr"], TFRecord()),
    "avro": Avro(),
}
_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True, eq=False)
class Fragment:
    """A file, a piece of one, or a table in memory. Its methods raise ValueError with its name.

    Attributes:
        name: What errors call it: a file's path, or the kind of a table.
        format: None for a table in memory.
        size: In bytes.
        keys: All fields that are read from it, or from its folders.
        decoder: Reads the file as its format says. The pieces of a file share one.
        piece: Which part of the file it is; None for all of it.
        previous: The piece before it.
        when_cut: The file as it was when the piece was cut, and as it must still be.
    """

    name: str
    format: Format | None
    size: int
    keys: Sequence[str]
    decoder: Decoder
    piece: Piece | None = None
    previous: "Fragment | None" = dataclasses.field(default=None, repr=False)
    when_cut: Entry | None = None

    @property
    def is_file(self) -> bool:
        return self.format is not None

    @property
    def folder_keys(self) -> list[str]:
        return [urllib.parse.unquote(key) for key, _ in _FOLDER.findall(self.name)]

    def folder_values(self, keys: Iterable[str]) -> dict[str, str | None]:
        return folder_values(self.name, keys)

    @functools.cached_property
    def supplied(self) -> dict[str, str | None]:
        """The fields that come from its folders, since the file itself lacks them."""
        values = self.folder_values(self.keys)
        with error_context(self.name):
            stored = self.decoder.stores(values) if values else []
        return {key: text for key, text in values.items() if key not in stored}

    @property
    def own_keys(self) -> list[str]:
        """The fields that are read from the file itself."""
        return [key for key in self.keys if key not in self.supplied]

    @functools.cached_property
    def folder_notation(self) -> Notation:
        return Notation(is_text=True, in_folder=True, missing=self.decoder.stated_notation.missing)

    def notation(self, key: str) -> Notation:
        """How the values of a field are written as text."""
        return self.folder_notation if key in self.supplied else self._own_notation

    @functools.cached_property
    def _own_notation(self) -> Notation:
        with error_context(self.name):
            return self.decoder.notation()

    def schema(self) -> pa.Schema | None:
        """The stored type of each key, or None if the file is empty."""
        with error_context(self.name):
            try:
                stored = self.decoder.schema(self.own_keys)
            except NoSuchField as error:
                if not self.folder_keys:
                    raise
                given = some(map(show, self.folder_keys), 12)
                raise DataError(f"{error} Its folders give {given}.") from None
        supplied = [(key, pa.string()) for key in self.supplied]
        return None if stored is None else pa.schema([*stored, *supplied])

    def num_rows(self) -> int | None:
        """The number of rows, if that is known without reading them."""
        if self.piece:
            return self.piece.rows if self.piece.is_exact else None
        with error_context(self.name):
            return self.decoder.num_rows()

    def estimate_rows(self) -> float | None:
        """About the number of rows, from a small part of the file."""
        with error_context(self.name):
            return self.piece.rows if self.piece else self.decoder.estimate_rows()

    def footprint(self) -> tuple[int, dict[str, Bounds]]:
        """About the memory that reading takes, and the bounds of its first rows' values."""
        with error_context(self.name):
            return self.decoder.footprint(self.own_keys, self.piece)

    def split(self, count: int) -> list["Fragment"]:
        """At most `count` pieces in the file's order, or itself if it can only be read whole."""
        if self.piece or not self.is_file or count < 2:
            return [self]
        entry = file_system(self.name).entry(self.name)
        with error_context(self.name):
            pieces = self.decoder.pieces(self.own_keys, count)
        fragments: list[Fragment] = []
        previous = None
        for piece in pieces:
            previous = dataclasses.replace(
                self, size=piece.size, piece=piece, previous=previous, when_cut=entry
            )
            fragments.append(previous)
        return fragments if len(fragments) > 1 else [self]

    @functools.cached_property
    def first_row(self) -> int:
        """The number of its first row in the file. The pieces before it may have to be read."""
        total, earlier = 0, self.previous
        while earlier:
            total, earlier = total + earlier.counted_rows, earlier.previous
        return total

    @functools.cached_property
    def counted_rows(self) -> int:
        """The number of rows, for which they are read if need be."""
        if (known := self.num_rows()) is not None:
            return known
        with error_context(self.name):
            blocks = self.decoder.blocks({}, self.piece)
            return sum(len(block.batch) for block in blocks)


def folder_values(path: str, keys: Iterable[str]) -> dict[str, str | None]:
    """The text that the innermost folder named `key=value` gives each key, if there is one."""
    if "=" not in path:
        return {}
    texts = {fold(urllib.parse.unquote(key)): text for key, text in _FOLDER.findall(path)}
    found = {key: texts[fold(key)] for key in keys if fold(key) in texts}
    return {k: None if v == _NULL_FOLDER else urllib.parse.unquote(v) for k, v in found.items()}


def discover(source: object, keys: Sequence[str], format: Format | None = None) -> list[Fragment]:
    """A fragment for each file of `source`, or one for a table, from which `keys` will be read."""
    if not isinstance(format, Format | None):
        raise ValueError(
            "`format` must be tfext.data.Csv(...), Parquet(), TFRecord(...), Avro() or an instance "
            f"of your own tfext.data.Format. Received: format={format!r}"
        )
    keys = list(dict.fromkeys(keys))
    if not is_table(source):
        return [_file_fragment(path, size, keys, format) for path, size in list_files(source)]
    if format is not None:
        raise ValueError("`format` describes files, and `source` is a table in memory.")
    name = f"the {type(source).__name__}"
    with error_context(name):
        decoder = TableDecoder(source, keys)
    return [Fragment(name, None, 1, keys, decoder)]


def _file_fragment(path: str, size: int, keys: list[str], format: Format | None) -> Fragment:
    format = format or _format_of(path)
    in_folders = folder_values(path, keys)
    stored = [key for key in keys if key not in in_folders]
    decoder = decoder_of(format, File(path, compression_of(path)), stored)
    return Fragment(path, format, size, keys, decoder)


def _format_of(path: str) -> Format:
    # The last telling word, so that train.csv.gz and train.tfrecord-00000-of-00002 both work.
    for word in reversed(re.findall("[a-z]+", os.path.basename(path).lower())):
        if word in _FORMATS:
            return _FORMATS[word]
    raise ValueError(
        f"The name of {path} does not tell its format. Pass format=tfext.data.Csv(), Parquet(), "
        "TFRecord() or Avro(), or a glob that leaves this file out."
    )


class EmptyRows(enum.Enum):
    """What becomes of the rows of a text file that have nothing in any field.

    Spreadsheets leave such rows, and pandas writes one for a row of nulls. Either way they count
    in the numbers of the rows that follow.
    """

    DROP = enum.auto()
    KEEP = enum.auto()
    KEEP_INNER = enum.auto()  # Drops those at the end of a file, which moves none of its others.


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some rows of one fragment, on their way through the stages.

    Attributes:
        positions: The number of each row in the fragment, from 0.
        span: How many stored rows the chunk stands for, with those that were left out.
        problems: What is wrong with each bad row, by its place in `batch`.
    """

    batch: pa.RecordBatch
    fragment: Fragment
    positions: np.ndarray
    span: int
    problems: Problems = dataclasses.field(default_factory=dict)

    @property
    def rows(self) -> np.ndarray:
        """The number of each row in its file, from 0. See `Fragment.first_row` for the cost."""
        return self.positions + self.fragment.first_row

    def filter(self, mask: np.ndarray) -> Self:
        """The rows that `mask` marks, with their problems."""
        if mask.all():
            return self
        places = np.cumsum(mask) - 1
        problems = {int(places[at]): text for at, text in self.problems.items() if mask[at]}
        batch, positions = self.batch.filter(pa.array(mask)), self.positions[mask]
        return dataclasses.replace(self, batch=batch, positions=positions, problems=problems)


def decode(
    fragment: Fragment,
    dtypes: Mapping[str, tf.DType],
    *,
    pruning: Pruning | None = None,
    empty_rows: EmptyRows = EmptyRows.DROP,
) -> Iterator[Chunk]:
    """Yields a fragment's rows in order, with a column for each of its keys.

    Args:
        fragment: What to read.
        dtypes: What some keys are meant to become, for formats whose types depend on that.
        pruning: Tells which runs of rows need not be read. Each gives a chunk with no rows.
        empty_rows: Whether rows with nothing in them are wanted.

    Raises:
        ValueError: The file cannot be read, or is written to meanwhile.
    """
    keys = {key: dtypes.get(key, tf.string) for key in fragment.own_keys}
    chunks = _chunks(fragment, fragment.decoder.blocks(keys, fragment.piece, pruning), empty_rows)
    if fragment.is_file:
        chunks = while_unchanged(chunks, fragment.name, fragment.when_cut)
    with error_context(fragment.name):
        yield from chunks


def _chunks(
    fragment: Fragment, blocks: Iterable[RowBlock], empty_rows: EmptyRows
) -> Iterator[Chunk]:
    position = 0
    waiting: list[Chunk] = []  # Empty rows, until a row with data shows that they are inner ones.
    for block in blocks:
        batch = _with_folder_values(block.batch, fragment.supplied)
        positions = np.arange(position, position + len(batch))
        chunk = Chunk(batch, fragment, positions, len(batch) + block.pruned, block.problems)
        position += chunk.span
        if not chunk.span:
            continue
        if block.is_empty is None or empty_rows is EmptyRows.KEEP:
            yield from [*waiting, chunk]
            waiting = []
        elif empty_rows is EmptyRows.DROP:
            yield chunk.filter(~block.is_empty)
        elif block.is_empty.all():
            waiting.append(chunk)
        else:
            is_last = positions > positions[~block.is_empty][-1]
            yield from [*waiting, chunk.filter(~is_last)]
            waiting = [dataclasses.replace(chunk.filter(is_last), span=0)] if is_last.any() else []


def _with_folder_values(batch: pa.RecordBatch, values: Mapping[str, str | None]) -> pa.RecordBatch:
    for key, text in values.items():
        batch = batch.append_column(key, pa.repeat(pa.scalar(text, pa.string()), len(batch)))
    return batch


def field_names(source: object, format: Format | None, unwanted: Sequence[str]) -> list[str]:
    """The keys of the first file that has any, and of its folders, or those of a table.

    Columns of a table that are `unwanted` are named but not looked into, so they may hold anything.
    """
    if is_table(source):
        passed = set(map(fold, unwanted))
        names = [str(name) for name, _ in columns_of(source)]
        [fragment] = discover(source, [name for name in names if fold(name) not in passed], format)
        return fragment.decoder.field_names() + [name for name in names if fold(name) in passed]
    fragments = discover(source, [], format)
    for fragment in fragments:
        with error_context(fragment.name):
            names = fragment.decoder.field_names() if fragment.size else []
        if names:
            known = set(map(fold, names))
            return names + [k for k in dict.fromkeys(fragment.folder_keys) if fold(k) not in known]
    raise all_empty(fragments)


def all_empty(fragments: Sequence[Fragment]) -> ValueError:
    others = ", and so is every other file" if len(fragments) > 1 else ""
    return ValueError(f"{fragments[0].name} is empty{others}.")


def list_files(source: object) -> list[tuple[str, int]]:
    """The files of `source` with their sizes: a list's entries in order, and each one's sorted.

    A file comes once, where it is first found, unless it is itself named several times.
    """
    given = source if isinstance(source, list | tuple) else [source]
    patterns = [os.fsdecode(each) for each in given if isinstance(each, str | bytes | os.PathLike)]
    if not patterns or len(patterns) < len(given):
        raise ValueError(
            "`source` must be a path, glob or folder, a non-empty list of those, a DataFrame, "
            "an Arrow table or a dict of arrays. Make a table of records with "
            f"pyarrow.Table.from_pylist([{{...}}]). Received: {source!r:.200}"
        )
    forget_connections()
    folders = Folders()
    logs = TableLogs(folders)
    matches = [_current_files(pattern, folders, logs) for pattern in patterns]
    # A file that is named keeps its place, whatever folders or globs also lead to it.
    taken = {folders.real(match.path) for match in matches if match.is_file}
    files = []
    for match in matches:
        ways: dict[str, str] = {}  # To each real file. Of several, the one without a link wins.
        for path in sorted(match.sizes):
            real = folders.real(path)
            if ways.get(real) != real:
                ways[real] = path
        paths = [path for real, path in ways.items() if match.is_file or real not in taken]
        files += [(path, match.sizes[path]) for path in sorted(paths)]
        taken.update(ways)
    return files


def _current_files(pattern: str, folders: Folders, logs: TableLogs) -> Match:
    """What `pattern` leads to, less the files that the log of their table has dropped."""
    try:
        match = folders.match(pattern)
        current = logs.current(match)
    except (OSError, tf.errors.OpError) as error:
        raise ValueError(f"{pattern} cannot be listed ({reason(error)}).") from None
    if not current:
        raise ValueError(
            f"{pattern} has only rows that are not in its table any more, or not yet. Name the "
            "table's folder, or a folder or glob within it, to read the current files."
        )
    return match._replace(sizes={path: match.sizes[path] for path in current})
