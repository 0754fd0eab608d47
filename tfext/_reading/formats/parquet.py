"""Parquet files."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
from pyarrow.parquet import FileMetaData, ParquetFile

from tfext._core import fold, words
from tfext._reading.formats import files
from tfext._reading.formats.decoder import (
    Bounds,
    Decoder,
    Keys,
    Piece,
    Pruning,
    RowBlock,
    even_ranges,
)
from tfext._reading.formats.errors import NoSuchField
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat
from tfext._reading.formats.nested import members_of, names_of
from tfext._reading.formats.parquet_columns import ColumnReader, bounds, memory

Reopen = Callable[..., ParquetFile]
# Arrow 17 garbles values behind a buffer, in silence. Without one it holds a column's whole chunk.
_BUFFER_BYTES = 1 << 16 if pa.cpp_version_info.major >= 18 else 0
_BATCH_ROWS = 8192
_BATCH_BYTES = 8 << 20
_FIELD_BYTES = 16 << 10  # Each field of each batch takes time, so more fields get larger batches.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parquet(BuiltInFormat):
    """Parquet files, read a few pages at a time; with Arrow 17, a row group at a time.

    A list is a multi-valued field, and a struct's fields are named with a dot, as in `user.age`.

    Args:
        missing: Text that means the same as null, such as the `"nan"` that `astype(str)` leaves.
        optional: Fields that some files lack, such as those written before the field existed.
            They are absent in the rows of those files.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pa.table({"city": ["Ulm", "nan"]}), "trips.parquet")
    >>> parquet = tfext.data.Parquet(missing=["nan"])
    >>> [batch] = tfext.data.read("trips.parquet", [], keep=["city"], format=parquet)
    >>> batch["city"].numpy().tolist()
    [[b'Ulm'], [b'']]
    """

    missing: Sequence[str] = ()
    optional: Sequence[str] = ()

    def __post_init__(self) -> None:
        words("missing", self.missing)
        words("optional", self.optional)

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return ParquetDecoder(file, self)


class ParquetDecoder(Decoder):
    """Reads one Parquet file. Its pieces are ranges of row groups."""

    def __init__(self, file: File, options: Parquet) -> None:
        self._path, self._optional, self.missing = file.path, options.optional, options.missing
        self._footer: FileMetaData | None = None  # Kept once the file is cut, for all its pieces.

    def field_names(self) -> list[str]:
        with self._open() as (file, _):
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            return [name for name in names_of(file.schema_arrow) if name not in index]

    def stores(self, keys: Collection[str]) -> list[str]:
        with self._open() as (file, _):
            return _stored(file, keys)

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        with self._open() as (file, reopen):
            stored = {field.name: field for field in self._columns(file, keys, reopen).schema}
        return pa.schema(stored.get(key, (key, pa.null())) for key in keys)

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        with self._open(piece) as (file, reopen):
            stored = self._columns(file, keys, reopen)
            lacking = [key for key in keys if stored.schema.get_field_index(key) < 0]
            numbers = range(piece.start, piece.stop) if piece else range(file.num_row_groups)
            wanted = [True] * len(numbers)
            if pruning:
                runs = bounds(file, stored.schema, pruning.keys, numbers)
                wanted = pruning.may_match(stored.schema, runs)

            def block(batch: pa.RecordBatch, pruned: int = 0) -> RowBlock:
                for key in lacking:
                    batch = batch.append_column(key, pa.nulls(len(batch)))
                return RowBlock(batch, pruned=pruned)

            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for number, is_wanted in zip(numbers, wanted, strict=True):
                group = file.metadata.row_group(number)
                if not is_wanted:
                    yield block(pa.RecordBatch.from_pylist([], stored.schema), group.num_rows)
                    continue
                size = max(_BATCH_BYTES, _FIELD_BYTES * len(keys))
                fitting = size * group.num_rows // max(group.total_byte_size, 1)
                left = group.num_rows
                for batch in stored.batches(max(1, min(_BATCH_ROWS, fitting)), number):
                    left -= len(batch)
                    yield block(batch)
                if left:
                    raise OSError(f"a row group ends {left:,} rows early")

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        with self._open() as (file, _):
            footer = file.metadata
        if footer.num_row_groups < 2:
            return []
        self._footer = footer
        size = files.size_of(self._path)
        pieces = []
        for numbers in even_ranges(footer.num_row_groups, count):
            rows = sum(footer.row_group(number).num_rows for number in numbers)
            share = size * rows // max(footer.num_rows, 1)
            pieces.append(Piece(numbers.start, numbers.stop, max(share, 1), rows))
        return pieces

    def num_rows(self) -> int:
        with self._open() as (file, _):
            return file.metadata.num_rows

    def footprint(self, keys: Sequence[str], piece: Piece | None) -> tuple[int, dict[str, Bounds]]:
        with self._open(piece) as (file, reopen):
            if not file.num_row_groups:
                return 0, {}
            first = piece.start if piece else 0
            schema = self._columns(file, keys, reopen).schema
            return memory(file, schema.names, first), bounds(file, schema, keys, [first])[0]

    def _columns(self, file: ParquetFile, keys: Collection[str], reopen: Reopen) -> ColumnReader:
        """The reader of the keys, but for the optional ones that the file lacks."""
        stored = set(_stored(file, keys))
        optional = tuple(f"{fold(name)}." for name in self._optional)
        needed = [k for k in keys if k not in stored and not f"{fold(k)}.".startswith(optional)]
        try:
            return ColumnReader(
                file, [key for key in keys if key in stored or key in needed], reopen
            )
        except NoSuchField as error:
            raise NoSuchField(
                f"{error} If only some files have it, pass "
                f"format=Parquet(optional={[*self._optional, *needed]})."
            ) from None

    @contextlib.contextmanager
    def _open(self, piece: Piece | None = None) -> Iterator[tuple[ParquetFile, Reopen]]:
        with files.open_file(self._path) as file:
            options = {"pre_buffer": False, "page_checksum_verification": True}
            reopen = functools.partial(ParquetFile, file, buffer_size=_BUFFER_BYTES, **options)
            yield reopen(metadata=self._footer if piece else None), reopen


def _stored(file: ParquetFile, keys: Collection[str]) -> list[str]:
    names = {fold(".".join(member.path)) for member in members_of(file.schema_arrow)}
    return [key for key in keys if fold(key) in names]
