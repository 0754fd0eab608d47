"""The decode stage: from a `Fragment`, such as a file or a piece of one, to `Chunk`s of rows."""

import dataclasses
import enum
import functools
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Entry, file_system, fold, show, some
from tfext._reading.formats.errors import DataError, NoSuchField, Problems, error_context
from tfext._reading.formats.files import while_unchanged
from tfext._reading.formats.format import Bounds, Decoder, Format, Piece, Pruning, RowBlock
from tfext._reading.formats.notation import Notation

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True, eq=False)
class Fragment:
    """Rows that can be read without any others. Its methods raise ValueError with its name.

    Attributes:
        name: What errors call it: a file's path, or the kind of a table.
        format: None for a table in memory.
        size: In bytes.
        keys: All fields that are read from it, or from its folders.
        decoder: That of the whole file, which its pieces share.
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
