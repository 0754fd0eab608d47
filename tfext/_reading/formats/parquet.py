"""Parquet files."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, ParquetFile

from tfext._core import fold, words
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
from tfext._reading.formats.notation import Notation
from tfext._reading.formats.totals import count_stored_totals

# Arrow 17 garbles values behind a buffer, in silence. Without one it holds a column's whole chunk.
_BUFFER_BYTES = 1 << 16 if pa.cpp_version_info.major >= 18 else 0
_BATCH_ROWS = 8192
_BATCH_BYTES = 8 << 20
_SHEET_BYTES = 32 << 20
_FIELD_BYTES = 16 << 10  # Each field of each batch takes time, so more fields get larger batches.
# Arrow gives these logical types as mere bytes: an interval always, and a UUID in older releases.
_MEANINGS = {"UUID": "arrow.uuid", "Interval": "interval"}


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
        self._file, self._optional = file, options.optional
        self._footer_of_pieces: FileMetaData | None = None  # Kept once the file is cut.
        self._totals: int | None = 0  # How many last rows to leave out. None until it is known.
        self.stated_notation = Notation(missing=options.missing)

    def leave_out_totals(self) -> None:
        self._totals = None

    def field_names(self) -> list[str]:
        with self._open() as file:
            schema = file.schema_arrow
        index = _index_of(schema)
        return [name for name in names_of(schema) if name not in index]

    def stores(self, keys: Collection[str]) -> list[str]:
        with self._open() as file:
            lacking = _lacking(file, keys)
        return [key for key in keys if key not in lacking]

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        with self._columns(keys) as columns:
            return columns.schema

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        with self._columns(list(keys), piece) as columns:
            file = columns.file
            groups = range(piece.start, piece.stop) if piece else range(file.num_row_groups)
            wanted = [True] * len(groups)
            if pruning:
                bounds = [columns.bounds(pruning.keys, group) for group in groups]
                wanted = pruning.may_match(columns.schema, bounds)
            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for group, is_wanted in zip(groups, wanted, strict=True):
                rows = file.metadata.row_group(group).num_rows - self._count_totals(file)
                if is_wanted:
                    yield from map(RowBlock, columns.batches(group, rows))
                else:
                    yield RowBlock(pa.RecordBatch.from_pylist([], columns.schema), pruned=rows)

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        with self._open() as file:
            footer = file.metadata
        if footer.num_row_groups < 2:
            return []
        self._footer_of_pieces = footer
        size, pieces = self._file.size(), []
        edges = sorted({footer.num_row_groups * at // count for at in range(count + 1)})
        for start, stop in itertools.pairwise(edges):
            rows = sum(footer.row_group(group).num_rows for group in range(start, stop))
            share = size * rows // max(footer.num_rows, 1)
            pieces.append(Piece(start, stop, max(share, 1), rows))
        return pieces

    def num_rows(self) -> int:
        with self._open() as file:
            return file.metadata.num_rows - self._count_totals(file)

    def footprint(self, keys: Sequence[str], piece: Piece | None) -> tuple[int, dict[str, Bounds]]:
        with self._columns(keys, piece) as columns:
            if not columns.file.num_row_groups:
                return 0, {}
            group = piece.start if piece else 0
            return columns.memory(group), columns.bounds(keys, group)

    def _count_totals(self, file: ParquetFile) -> int:
        if self._totals is None:
            self._totals = _count_totals(file)
        return self._totals

    @contextlib.contextmanager
    def _open(self) -> Iterator[ParquetFile]:
        with self._file.open_stored() as data:
            yield _parquet_file(data)

    @contextlib.contextmanager
    def _columns(self, keys: Sequence[str], piece: Piece | None = None) -> Iterator["_Columns"]:
        with self._file.open_stored() as data:
            yield _Columns(data, self._footer_of_pieces if piece else None, keys, self._optional)


_parquet_file = functools.partial(
    ParquetFile, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
)


class _Columns:
    """The fields `keys` of an open file. An `optional` one that it lacks is null in every row."""

    def __init__(
        self,
        data: pa.NativeFile,
        footer: FileMetaData | None,
        keys: Sequence[str],
        optional: Sequence[str],
    ) -> None:
        self.file = file = _parquet_file(data, metadata=footer)
        prefixes = tuple(f"{fold(name)}." for name in optional)
        may_lack = [key for key in keys if f"{fold(key)}.".startswith(prefixes)]
        self._lacking = _lacking(file, may_lack) if may_lack else []
        needed = [key for key in keys if key not in self._lacking]
        leaves = list(file.schema)
        meanings = {
            number: _MEANINGS.get(str(leaf.logical_type), "")
            for number, leaf in enumerate(leaves)
            if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY"
        }
        try:
            self._project = Projection(file.schema_arrow, needed, meanings)
        except NoSuchField as error:
            names = [*optional, *_lacking(file, needed)]
            raise NoSuchField(
                f"{error} If only some files have it, pass format=Parquet(optional={names})."
            ) from None
        self._members = dict(zip(needed, self._project.members, strict=True))
        self.schema = pa.schema(
            [*self._project.schema, *((key, pa.null()) for key in self._lacking)]
        )
        self._int96_keys = [
            key
            for key, member in self._members.items()
            if member.leaves and leaves[member.leaves[0]].physical_type == "INT96"
        ]
        self._data = data

    def batches(self, group: int, rows: int) -> Iterator[pa.RecordBatch]:
        """Yields the first `rows` of a row group."""
        stored = self.file.metadata.row_group(group)
        size = max(_BATCH_BYTES, _FIELD_BYTES * len(self.schema))
        fitting = size * stored.num_rows // max(stored.total_byte_size, 1)
        batch_rows = max(1, min(_BATCH_ROWS, fitting))
        batches = _read(self.file, self._project, group, batch_rows)
        if self._int96_keys:
            batches = self._with_exact_times(batches, group, batch_rows)
        count = 0
        for batch in batches:
            for key in self._lacking:
                batch = batch.append_column(key, pa.nulls(len(batch)))
            yield batch if count + len(batch) <= rows else batch[: max(rows - count, 0)]
            count += len(batch)
        if count != stored.num_rows:
            raise OSError(f"a row group ends {stored.num_rows - count:,} rows early")

    def bounds(self, keys: Sequence[str], group: int) -> dict[str, Bounds]:
        """The bounds that the file tells of `keys` in a row group."""
        stored, found = self.file.metadata.row_group(group), {}
        for key in keys:
            member = self._members.get(key)
            # A part of a vector has the leaves of all parts, so the first may not be its own.
            if member and len(member.leaves) == 1 and not member.meaning:
                kind = self.schema.field(key).type
                if not kind.num_fields and (told := _bounds(stored.column(member.leaves[0]), kind)):
                    found[key] = told
        return found

    def memory(self, group: int) -> int:
        """About what Arrow holds while it reads a row group: a page and a dictionary a column.

        It has a dictionary as it was read, unpacked and decoded, and with an index.
        """
        stored, total = self.file.metadata.row_group(group), 0
        for member in self._members.values():
            for chunk in map(stored.column, member.leaves):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                total += 4 * (chunk.data_page_offset - start)
                total += min(chunk.total_uncompressed_size, 1 << 20) // 2
        return total

    def _with_exact_times(
        self, batches: Iterator[pa.RecordBatch], group: int, batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """INT96 has more range than nanoseconds and more digits than microseconds: read both."""
        footer = self.file.metadata
        file = _parquet_file(self._data, metadata=footer, coerce_int96_timestamp_unit="us")
        in_micros = _read(file, Projection(file.schema_arrow, self._int96_keys), group, batch_rows)
        # Older Arrow wrote times before 1970 in a way that, in microseconds, is 2**64 ns too late.
        latest = (2**64 if footer.created_by.startswith("parquet-cpp") else 2**63) // 1000
        ahead = pa.record_batch({})
        for batch in batches:
            ahead = ahead if len(ahead) else next(in_micros)
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for key in self._int96_keys:
                columns[key] = _exact(key, columns[key], ahead[key][: len(batch)], latest)
            ahead = ahead[len(batch) :]
            yield pa.record_batch(columns)


def _read(
    file: ParquetFile, project: Projection, group: int, rows: int
) -> Iterator[pa.RecordBatch]:
    """Yields some fields of a row group, in batches of at most `rows`."""
    # By number, since a column's dotted path may also be another's name.
    leaves = sorted({leaf for member in project.members for leaf in member.leaves})
    for batch in file.reader.iter_batches(rows, [group], leaves, use_threads=False):
        yield from project(batch)


def _lacking(file: ParquetFile, keys: Collection[str]) -> list[str]:
    names = {fold(member.name) for member in members_of(file.schema_arrow)}
    return [key for key in keys if fold(key) not in names]


def _index_of(schema: pa.Schema) -> list[object]:
    """The fields that were the index of a pandas DataFrame."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _count_totals(file: ParquetFile) -> int:
    """How many last rows are totals. Only a small file is looked at, as a spreadsheet's copy is."""
    if file.num_row_groups != 1 or file.metadata.row_group(0).total_byte_size > _SHEET_BYTES:
        return 0
    schema = file.schema_arrow
    types, names, index = schema.types, schema.names, _index_of(schema)
    places = [at for at, kind in enumerate(types) if not kind.num_fields]
    places.sort(key=lambda at: names[at] not in index)  # pandas stores it last; CSV has it first.
    return count_stored_totals(
        places, (types[at] for at in places), lambda at, rows: file.reader.read_column(at)[rows]
    )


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


def _bounds(chunk: ColumnChunkMetaData, kind: pa.DataType) -> Bounds | None:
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
