"""Hands batches from Arrow to TensorFlow as a few byte strings each.

A batch travels as the bytes of one vector per dtype, and the size of each field within those.
Strings travel as their lengths, and their text joined. So Python never touches a single value, and
TensorFlow needs about ten ops however many single-valued fields there are.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Feature, Field, as_sparse, is_present
from tfext._reading.formats.arrays import byte_offsets, is_list, is_nested, lengths_of, offsets_of
from tfext._reading.pipeline.values import numpy_type, value_type


@dataclasses.dataclass(frozen=True)
class _PackedTensor:
    """One dense tensor of a batch: a field's values or, for a sparse field, also its mask."""

    name: str
    field: Field
    shape: tuple[int, ...] | None  # Of one row. None: as wide as the batch's longest.
    is_mask: bool = False
    has_steps: bool = False  # Each row is a list of lists.

    @property
    def dtype(self) -> tf.DType:
        if self.is_mask:
            return tf.bool
        if self.field.dtype == tf.string:
            return tf.string
        return tf.as_dtype(numpy_type(value_type(self.field)))


class Packer:
    """Packs record batches of `schema` in Python, and unpacks them in a graph.

    Fields of a fixed shape must hold no nulls.
    """

    def __init__(self, fields: Mapping[str, Field], schema: pa.Schema) -> None:
        self._fields = fields
        self._groups: dict[tf.DType, list[_PackedTensor]] = {}
        for name, field in fields.items():
            shape = field.shape
            has_steps = shape is None and is_nested(schema.field(name).type)
            if shape is None and not is_list(schema.field(name).type):
                shape = (1,)
            for is_mask in (False, True) if field.sparse else (False,):
                slot = _PackedTensor(name, field, shape, is_mask, has_steps)
                self._groups.setdefault(slot.dtype, []).append(slot)
        self.width = 2 + len(self._groups)

    def pack(self, rows: pa.RecordBatch, batch_size: int) -> Iterator[list[bytes]]:
        """Yields `width` byte strings for each batch of `rows`."""
        groups = {
            dtype: [_SlotValues(rows[slot.name], slot) for slot in slots]
            for dtype, slots in self._groups.items()
        }
        for start in range(0, len(rows), batch_size):
            stop = min(start + batch_size, len(rows))
            parts: list[Any] = [
                [each.values(start, stop) for each in group] for group in groups.values()
            ]
            sizes = [stop - start, *(part.size for group in parts for part in group)]
            sizes += [part.shape[2] for group in parts for part in group if part.ndim == 3]
            text = b"".join(each.bytes(start, stop) for each in groups.get(tf.string, ()))
            yield [np.array(sizes, np.int32).tobytes(), text, *map(b"".join, parts)]

    def unpack(self, packed: Sequence[tf.Tensor]) -> dict[str, Feature]:
        """Returns the tensors of one batch, by name."""
        sizes, text, *runs = packed
        counts = [len(slots) for slots in self._groups.values()]
        nested = sum(slot.has_steps for slots in self._groups.values() for slot in slots)
        rows, *sizes, widths = tf.split(tf.io.decode_raw(sizes, tf.int32), [1, *counts, nested])
        widths = tf.unstack(widths, nested)
        padded_shape = tf.concat([rows, [-1]], 0)
        tensors, masks = {}, {}
        for (dtype, slots), run, size in zip(self._groups.items(), runs, sizes, strict=True):
            values = _decode(run, tf.int32 if dtype == tf.string else dtype)
            if dtype == tf.string:
                values = tf.strings.substr(text, tf.cumsum(values, exclusive=True), values)
            # In just these two forms TensorFlow hands out views, and copies nothing.
            if all(slot.shape in [(), (1,)] for slot in slots):
                pieces = tf.unstack(tf.reshape(values, [len(slots), -1, 1]))
            else:
                pieces = tf.split(tf.ensure_shape(values, [None]), size, num=len(slots))
            for slot, piece in zip(slots, pieces, strict=True):
                if slot.has_steps:
                    piece = tf.reshape(piece, [rows[0], -1, widths.pop(0)])
                elif slot.shape is None:
                    piece = tf.reshape(piece, padded_shape)
                elif piece.shape[1:] != slot.shape:
                    piece = tf.reshape(piece, [-1, *slot.shape])
                if slot.is_mask:
                    masks[slot.name] = piece
                else:
                    tensors[slot.name] = tf.cast(piece, slot.field.dtype)
        for name, mask in masks.items():
            if self._fields[name].skips_absent_id and tensors[name].dtype.is_integer:
                mask &= is_present(tensors[name])
            tensors[name] = as_sparse(tensors[name], mask)
        return {name: tensors[name] for name in self._fields}


def _decode(run: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    decodable = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype, dtype)
    values = tf.io.decode_raw(run, decodable)
    return values if decodable == dtype else tf.bitcast(values, dtype)


class _SlotValues:
    """A slot's numbers for many batches. Those of strings are their lengths, 0 for padding."""

    def __init__(self, column: pa.Array, slot: _PackedTensor) -> None:
        self._size = math.prod(slot.shape or ())
        self._starts: list[np.ndarray] = []  # Of each row's list, and then of each step's.
        while is_list(column.type):
            lengths = lengths_of(column)
            if slot.shape is None and (slot.has_steps or (lengths != 1).any()):
                self._starts.append(offsets_of(lengths))
            column = column.flatten()
        self._padding: float = 0
        if slot.is_mask:
            self._values = column.is_valid().to_numpy(zero_copy_only=False)
        elif slot.dtype == tf.string:
            self._text = memoryview(column.buffers()[2] or b"")
            self._offsets = byte_offsets(column)
            self._values = np.diff(self._offsets)
        else:
            padding = np.array(0 if slot.dtype.is_floating else -1)
            self._padding = padding.astype(slot.dtype.as_numpy_dtype).item()
            filled = column.fill_null(self._padding) if column.null_count else column
            self._values = filled.to_numpy()

    def values(self, start: int, stop: int) -> np.ndarray:
        if not self._starts:
            return self._values[start * self._size : stop * self._size]
        present = np.ones(stop - start, bool)
        for starts in self._starts:
            lengths = np.zeros(present.shape, np.int32)
            lengths[present] = np.diff(starts[start : stop + 1])
            present = np.arange(max(lengths.max(), 1)) < lengths[..., None]
            start, stop = starts[start], starts[stop]
        padded = np.full(present.shape, self._padding, self._values.dtype)
        padded[present] = self._values[start:stop]
        return padded

    def bytes(self, start: int, stop: int) -> memoryview:
        for starts in self._starts:
            start, stop = starts[start], starts[stop]
        return self._text[self._offsets[start * self._size] : self._offsets[stop * self._size]]
