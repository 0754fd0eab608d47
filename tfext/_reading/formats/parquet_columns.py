"""The columns of a Parquet file that some fields need: their values, bounds and sizes."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

from tfext._reading.formats.arrays import is_list, lists_like
from tfext._reading.formats.decoder import Bounds
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.nested import Projection


class ColumnReader:
    """Reads `keys` from `file`. `reopen` opens it once more, with the options that it is given."""

    def __init__(
        self, file: ParquetFile, keys: Sequence[str], reopen: Callable[..., ParquetFile]
    ) -> None:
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


def bounds(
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
            if (found := _bounds(group.column(leaf), schema.field(key).type))
        }
        for group in map(file.metadata.row_group, groups)
    ]


def memory(file: ParquetFile, keys: Sequence[str], number: int) -> int:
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
