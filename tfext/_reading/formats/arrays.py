"""Small helpers for Arrow arrays."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_TEXT_IDS = {kind.id for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_IDS or pa.types.is_fixed_size_binary(kind)


def element_type(kind: pa.DataType) -> pa.DataType:
    while is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind


def lengths_of(lists: pa.Array) -> np.ndarray:
    """The length of each list, and 0 for null."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def only_values(lists: pa.Array) -> pa.Array:
    """The value of each list that has one, and null for an empty one."""
    lengths = lengths_of(lists)
    return lists.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def lists_like(lists: pa.Array, values: pa.Array) -> pa.Array:
    """`lists`, with `values` in the place of its flattened ones."""
    return pa.ListArray.from_arrays(offsets_of(lengths_of(lists)), values, mask=lists.is_null())


def as_list(column: pa.Array) -> pa.Array:
    """Makes lists of one out of single values. A null stays null."""
    if is_list(column.type):
        return column
    null = column.is_null()
    offsets = offsets_of(~null.to_numpy(zero_copy_only=False))
    return pa.ListArray.from_arrays(offsets, column.drop_null(), mask=null)


def binary_array(data: bytes | np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The pieces of `data` between int32 `offsets`, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def byte_offsets(text: pa.Array) -> np.ndarray:
    """Where each value of a binary array starts in its buffer, and where the last ends."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def with_lists(batch: pa.RecordBatch, lists: Sequence[bool]) -> pa.RecordBatch:
    """Applies `as_list` to the columns that `lists` marks."""
    columns = [as_list(c) if marked else c for c, marked in zip(batch.columns, lists, strict=True)]
    return pa.record_batch(columns, names=batch.schema.names)


def is_nested(kind: pa.DataType) -> bool:
    return is_list(kind) and is_list(kind.value_type)
