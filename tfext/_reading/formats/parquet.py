"""Parquet files."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, ParquetFile

from tfext._core import ArrowColumn, fold, words
from tfext._reading.formats import files
from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.errors import DataError, NoSuchField
from tfext._reading.formats.files import File
from tfext._reading.formats.format import (
    Bounds,
    BuiltInFormat,
    Decoder,
    Keys,
    Piece,
    Pruning,
    RowBlock,
)
from tfext._reading.formats.nested import Projection, members_of, names_of
from tfext._reading.formats.totals import count_stored_totals

Reopen = Callable[..., ParquetFile]
# Arrow 17 garbles values behind a buffer, in silence. Without one it holds a column's whole chunk.
_BUFFER_BYTES = 1 << 16 if pa.cpp_version_info.major >= 18 else 0
_BATCH_ROWS = 8192
_BATCH_BYTES = 8 << 20
_SHEET_BYTES = 32 << 20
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
        self._totals: int | None = 0  # How many last rows to leave out. None until it is known.

    def leave_out_totals(self) -> None:
        self._totals = None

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
                runs = _bounds(file, stored.schema, pruning.keys, numbers)
                wanted = pruning.may_match(stored.schema, runs)

            def block(batch: pa.RecordBatch, pruned: int = 0) -> RowBlock:
                for key in lacking:
                    batch = batch.append_column(key, pa.nulls(len(batch)))
                return RowBlock(batch, pruned=pruned)

            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for number, is_wanted in zip(numbers, wanted, strict=True):
                group = file.metadata.row_group(number)
                if not is_wanted:
                    rows = group.num_rows - self._count_totals(file)
                    yield block(pa.RecordBatch.from_pylist([], stored.schema), rows)
                    continue
                size = max(_BATCH_BYTES, _FIELD_BYTES * len(keys))
                fitting = size * group.num_rows // max(group.total_byte_size, 1)
                left, totals = group.num_rows, self._count_totals(file)
                for batch in stored.batches(max(1, min(_BATCH_ROWS, fitting)), number):
                    yield block(batch[: max(left - totals, 0)] if totals else batch)
                    left -= len(batch)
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
        edges = sorted({footer.num_row_groups * at // count for at in range(count + 1)})
        for start, stop in itertools.pairwise(edges):
            rows = sum(footer.row_group(number).num_rows for number in range(start, stop))
            share = size * rows // max(footer.num_rows, 1)
            pieces.append(Piece(start, stop, max(share, 1), rows))
        return pieces

    def num_rows(self) -> int:
        with self._open() as (file, _):
            return file.metadata.num_rows - self._count_totals(file)

    def footprint(self, keys: Sequence[str], piece: Piece | None) -> tuple[int, dict[str, Bounds]]:
        with self._open(piece) as (file, reopen):
            if not file.num_row_groups:
                return 0, {}
            first = piece.start if piece else 0
            schema = self._columns(file, keys, reopen).schema
            return _memory(file, schema.names, first), _bounds(file, schema, keys, [first])[0]

    def _count_totals(self, file: ParquetFile) -> int:
        if self._totals is None:
            self._totals = _count_totals(file)
        return self._totals

    def _columns(self, file: ParquetFile, keys: Collection[str], reopen: Reopen) -> "_ColumnReader":
        """The reader of the keys, but for the optional ones that the file lacks."""
        stored = set(_stored(file, keys))
        optional = tuple(f"{fold(name)}." for name in self._optional)
        needed = [k for k in keys if k not in stored and not f"{fold(k)}.".startswith(optional)]
        try:
            return _ColumnReader(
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


def _count_totals(file: ParquetFile) -> int:
    """How many last rows are totals. Only a small file is looked at, as a spreadsheet's copy is."""
    if file.num_row_groups != 1 or file.metadata.row_group(0).total_byte_size > _SHEET_BYTES:
        return 0
    schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    # pandas stores its index last, and writes it first in CSV.
    fields = sorted(schema, key=lambda field: field.name not in index)
    fields = [field for field in fields if not field.type.num_fields]

    def columns(which: slice, rows: slice) -> list[ArrowColumn]:
        return file.read([field.name for field in fields[which]], use_threads=False)[rows].columns

    return count_stored_totals((field.type for field in fields), columns)


def _stored(file: ParquetFile, keys: Collection[str]) -> list[str]:
    names = {fold(".".join(member.path)) for member in members_of(file.schema_arrow)}
    return [key for key in keys if fold(key) in names]


class _ColumnReader:
    """Reads `keys` from `file`. `reopen` opens it once more, with the options that it is given."""

    def __init__(self, file: ParquetFile, keys: Sequence[str], reopen: Reopen) -> None:
        self._file = file
        leaves = list(file.schema)
        # Arrow gives these as mere bytes: an interval always, and a UUID in older releases.
        meanings = {
            number: {"UUID": "arrow.uuid", "Interval": "interval"}.get(str(leaf.logical_type), "")
            for number, leaf in enumerate(leaves)
            if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY"
        }
        self._project = Projection(file.schema_arrow, keys, meanings)
        self.schema = self._project.schema
        members = self._project.members
        self._leaves = sorted({leaf for member in members for leaf in member.leaves})
        old = {
            key: member.leaves[0]
            for key, member in zip(keys, members, strict=True)
            if member.leaves and leaves[member.leaves[0]].physical_type == "INT96"
        }
        self._in_micros = None
        if old:
            self._in_micros = reopen(metadata=file.metadata, coerce_int96_timestamp_unit="us")
            self._old_leaves = sorted(set(old.values()))
            self._project_old = Projection(self._in_micros.schema_arrow, list(old))

    def batches(self, rows: int, group: int) -> Iterator[pa.RecordBatch]:
        """Yields a row group in batches of at most `rows`."""
        # By number, since a column's dotted path may also be another's name.
        stored = self._file.reader.iter_batches(rows, [group], self._leaves, use_threads=False)
        batches = (batch for each in stored for batch in self._project(each))
        if self._in_micros is None:
            return batches
        again = self._in_micros.reader.iter_batches(rows, [group], self._old_leaves, False)
        in_micros = (batch for each in again for batch in self._project_old(each))
        # Older Arrow wrote times before 1970 in a way that, in microseconds, is 2**64 ns too late.
        by_arrow = self._file.metadata.created_by.startswith("parquet-cpp")
        return _with_exact_times(batches, in_micros, latest=2 ** (63 + by_arrow) // 1000)


def _with_exact_times(
    batches: Iterator[pa.RecordBatch], in_micros: Iterator[pa.RecordBatch], latest: int
) -> Iterator[pa.RecordBatch]:
    """INT96 has more range than nanoseconds and more digits than microseconds, so both are read."""
    ahead = pa.record_batch({})
    for batch in batches:
        ahead = ahead if len(ahead) else next(in_micros)
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for key in ahead.schema.names:
            columns[key] = _exact(key, columns[key], ahead[key][: len(batch)], latest)
        ahead = ahead[len(batch) :]
        yield pa.record_batch(columns)


def _exact(key: str, nanos: pa.Array, micros: pa.Array, latest: int) -> pa.Array:
    if is_list(nanos.type):
        return lists_like(nanos, _exact(key, nanos.flatten(), micros.flatten(), latest))
    if not pa.types.is_timestamp(nanos.type):
        return nanos
    # The product wraps just as the nanoseconds have.
    rest = pc.subtract(nanos.view(pa.int64()), pc.multiply(micros.view(pa.int64()), 1000))
    if not pc.max(rest).as_py():
        return micros
    least, greatest = pc.min_max(micros.view(pa.int64())).as_py().values()
    if least * 1000 < -(2**63) or greatest >= latest:
        raise DataError(
            f"{key!r} has both nanoseconds and years outside 1678 to 2261, which no timestamp of "
            "Arrow holds together. Store it as text, or in microseconds."
        )
    return nanos


def _bounds(
    file: ParquetFile, schema: pa.Schema, keys: Sequence[str], groups: Sequence[int]
) -> list[dict[str, Bounds]]:
    """For each of the row `groups`, the bounds of the `keys` that have some, as in `schema`."""
    keys = [key for key in keys if schema.get_field_index(key) >= 0]
    members = Projection(file.schema_arrow, keys).members
    leaves = {
        key: member.leaves[0]
        for key, member in zip(keys, members, strict=True)
        if not (member.meaning or schema.field(key).type.num_fields)
    }
    return [
        {
            key: found
            for key, leaf in leaves.items()
            if (found := _chunk_bounds(group.column(leaf), schema.field(key).type))
        }
        for group in map(file.metadata.row_group, groups)
    ]


def _memory(file: ParquetFile, keys: Sequence[str], number: int) -> int:
    """About what Arrow holds while it reads a row group: a page and a dictionary a column.

    It has a dictionary as it was read, unpacked and decoded, and with an index.
    """
    members, group = Projection(file.schema_arrow, keys).members, file.metadata.row_group(number)
    total = 0
    for chunk in (group.column(leaf) for member in members for leaf in member.leaves):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        total += (
            4 * (chunk.data_page_offset - start) + min(chunk.total_uncompressed_size, 1 << 20) // 2
        )
    return total


def _chunk_bounds(chunk: ColumnChunkMetaData, kind: pa.DataType) -> Bounds | None:
    told = chunk.statistics
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if told is None or chunk.physical_type == "INT96" or kind == pa.float16():
        return None
    if told.has_null_count and told.null_count == chunk.num_values:
        return Bounds(pa.scalar(None, kind), pa.scalar(None, kind), True)
    if not told.has_min_max:
        return None
    try:
        # Raw where Python's own times would drop the nanoseconds.
        is_raw = pa.types.is_temporal(kind)
        edges = pa.array([told.min_raw, told.max_raw] if is_raw else [told.min, told.max], kind)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None
    if edges.is_null(nan_is_null=True).true_count:
        return None
    return Bounds(edges[0], edges[1], not told.has_null_count or told.null_count > 0)
