"""Hands batches from Arrow to TensorFlow as a few byte strings each.

Fields of one dtype and shape travel together, as the bytes of one array. Strings travel as their
lengths, and their starts within a joined text. So Python never touches a single value, and
TensorFlow needs about ten ops however many fields of fixed shapes there are.

A saved TFRecord iterator holds packed batches, so their layout is saved format.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Feature, Field, as_sparse, is_present
from tfext._reading.formats.arrays import byte_offsets, is_list, is_nested, lengths_of, offsets_of
from tfext._reading.pipeline.values import numpy_type, value_type

Packed = list[bytes]
"""One batch, as `Packer.width` byte strings."""


class Packer:
    """Packs record batches of `schema` in Python, and unpacks them in a graph.

    Fields of a fixed shape must hold no nulls.
    """

    def __init__(self, fields: Mapping[str, Field], schema: pa.Schema) -> None:
        self._fields = fields
        alike: dict[tuple[tf.DType, tuple[int, ...] | None], list[_BatchSlot]]
        alike = collections.defaultdict(list)
        for name, field in fields.items():
            shape, has_steps = field.shape, False
            if shape is None:
                kind = schema.field(name).type
                shape = None if is_list(kind) else (1,)
                has_steps = is_nested(kind)
            alike[_travelling_dtype(field), shape].append(_BatchSlot(name, False, has_steps))
            if field.sparse:
                alike[tf.bool, shape].append(_BatchSlot(name, True, has_steps))
        self._groups = [_SlotGroup(dtype, shape, slots) for (dtype, shape), slots in alike.items()]
        self.width = sum(group.width for group in self._groups)

    def pack(self, rows: pa.RecordBatch, batch_size: int) -> Iterator[Packed]:
        """Yields each batch of `rows`."""
        for parts in zip(*(group.pack(rows, batch_size) for group in self._groups), strict=True):
            yield [part for own in parts for part in own]

    def unpack(self, packed: Sequence[tf.Tensor]) -> dict[str, Feature]:
        """Returns the tensors of one batch, by name."""
        tensors, masks, parts = {}, {}, iter(packed)
        for group in self._groups:
            for slot, piece in zip(group.slots, group.unpack(parts), strict=True):
                if slot.is_mask:
                    masks[slot.name] = piece
                else:
                    dtype = self._fields[slot.name].dtype
                    tensors[slot.name] = piece if dtype == group.dtype else tf.cast(piece, dtype)
        for name, mask in masks.items():
            if self._fields[name].skips_absent_id and tensors[name].dtype.is_integer:
                mask &= is_present(tensors[name])
            tensors[name] = as_sparse(tensors[name], mask)
        return {name: tensors[name] for name in self._fields}


def _travelling_dtype(field: Field) -> tf.DType:
    return tf.string if field.dtype == tf.string else tf.as_dtype(numpy_type(value_type(field)))


class _BatchSlot(NamedTuple):
    """One dense tensor of a batch: a field's values or, for a sparse field, also its mask."""

    name: str
    is_mask: bool
    has_steps: bool  # Each row is a list of lists.


@dataclasses.dataclass(frozen=True)
class _SlotGroup:
    """Tensors that are packed together: numbers, then strings' starts and text, then lists' sizes.

    Attributes:
        shape: Of one row. None for lists, which are padded to the longest of their batch.
    """

    dtype: tf.DType
    shape: tuple[int, ...] | None
    slots: Sequence[_BatchSlot]

    @property
    def width(self) -> int:
        """How many byte strings a batch takes."""
        for_values = 3 if self.dtype == tf.string else 1
        return for_values + 1 if self.shape is None else for_values

    def pack(self, rows: pa.RecordBatch, batch_size: int) -> Iterator[Packed]:
        columns = [_PackedValues(rows.column(slot.name), slot, self) for slot in self.slots]
        size, has_text = math.prod(self.shape or ()), self.dtype == tf.string
        for start in range(0, len(rows), batch_size):
            stop = min(start + batch_size, len(rows))
            if self.shape is None:
                padded = [each.padded(start, stop) for each in columns]
                sizes = [stop - start, *(each.size for each in padded)]
                sizes += [each.shape[2] for each in padded if each.ndim == 3]
                numbers = b"".join([each.data for each in padded])
                list_parts = [np.array(sizes, np.int32).tobytes()]
            else:
                start, stop = start * size, stop * size
                numbers = b"".join([each.numbers[start:stop] for each in columns])
                list_parts = []
            text_parts = []
            if has_text:
                # Here, since TensorFlow takes as long to add them up as to make the strings.
                starts = offsets_of(np.frombuffer(numbers, np.int32))[:-1].tobytes()
                text_parts = [starts, b"".join([each.text(start, stop) for each in columns])]
            yield [numbers, *text_parts, *list_parts]

    def unpack(self, parts: Iterator[tf.Tensor]) -> list[tf.Tensor]:
        """The tensor of each slot, from the next `width` of `parts`."""
        values = _decode(next(parts), tf.int32 if self.dtype == tf.string else self.dtype)
        if self.dtype == tf.string:
            starts = _decode(next(parts), tf.int32)
            values = tf.strings.substr(next(parts), starts, values)
        # In just these two forms TensorFlow hands out views, and copies nothing.
        if self.shape is not None:
            return tf.unstack(tf.reshape(values, [len(self.slots), -1, *self.shape]))
        count, nested = len(self.slots), sum(slot.has_steps for slot in self.slots)
        rows, sizes, widths = tf.split(_decode(next(parts), tf.int32), [1, count, nested])
        pieces = tf.split(tf.ensure_shape(values, [None]), sizes, num=count)
        widths, flat = tf.unstack(widths, nested), tf.concat([rows, [-1]], 0)
        return [
            tf.reshape(piece, [rows[0], -1, widths.pop(0)] if slot.has_steps else flat)
            for slot, piece in zip(self.slots, pieces, strict=True)
        ]


def _decode(part: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    decodable = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype, dtype)
    values = tf.io.decode_raw(part, decodable)
    return values if decodable == dtype else tf.bitcast(values, dtype)


class _PackedValues:
    """A slot's values for many batches.

    Attributes:
        numbers: Of all rows end to end. Those of strings are their lengths.
    """

    def __init__(self, column: pa.Array, slot: _BatchSlot, group: _SlotGroup) -> None:
        self._starts: list[np.ndarray] = []  # Of each row's list, and then of each step's.
        while is_list(column.type):
            lengths = lengths_of(column)
            if group.shape is None and (slot.has_steps or (lengths != 1).any()):
                self._starts.append(offsets_of(lengths))
            column = column.flatten()
        self._padding = 0
        if slot.is_mask:
            numbers = column.is_valid().to_numpy(zero_copy_only=False)
        elif group.dtype == tf.string:
            offsets = byte_offsets(column)
            self._text, self._offsets = memoryview(column.buffers()[2] or b""), offsets.data
            numbers = offsets[1:] - offsets[:-1]
        else:
            if group.dtype.is_integer:
                self._padding = np.array(-1).astype(group.dtype.as_numpy_dtype).item()
            numbers = (column.fill_null(self._padding) if column.null_count else column).to_numpy()
        self.numbers = numbers.data  # Quicker to slice than an array.

    def padded(self, start: int, stop: int) -> np.ndarray:
        """The numbers of some rows of lists, padded to the longest."""
        numbers = np.asarray(self.numbers)
        if not self._starts:
            return numbers[start:stop]
        present = np.ones(stop - start, bool)
        for starts in self._starts:
            lengths = np.zeros(present.shape, np.int32)
            lengths[present] = np.diff(starts[start : stop + 1])
            present = np.arange(max(lengths.max(), 1)) < lengths[..., None]
            start, stop = starts[start], starts[stop]
        padded = np.full(present.shape, self._padding, numbers.dtype)
        padded[present] = numbers[start:stop]
        return padded

    def text(self, start: int, stop: int) -> memoryview:
        """The joined text of some rows of lists, or of some values of a fixed shape."""
        for starts in self._starts:
            start, stop = starts[start], starts[stop]
        return self._text[self._offsets[start] : self._offsets[stop]]
