"""What the footer of a Parquet file tells of the values in each row group, and of their size."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

from tfext._reading.formats.decoder import Bounds
from tfext._reading.formats.nested import Projection


def bounds(
    file: ParquetFile, schema: pa.Schema, keys: Sequence[str], groups: Sequence[int]
) -> list[dict[str, Bounds]]:
    """For each of the row `groups`, the bounds of the `keys` that have some, as in `schema`."""
    keys = [key for key in keys if key in schema.names]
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
