"""From the types that a file holds to the types that the columns ask for."""

import contextlib
import decimal
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.spelling import show
from tfext._reading.formats.format import Fault, Format

Problems = dict[int, str]
"""What is wrong with each bad row, by its position in a batch."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?|[-+]?inf(inity)?", re.ASCII)
_TEXT_IDS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view())}
_TEXT_IDS |= {kind.id for kind in (pa.binary(), pa.large_binary(), pa.binary_view())}
_WORDS = {"true": 1, "false": 0, "": None, "nan": None}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_IDS or pa.types.is_fixed_size_binary(kind)


def element_type(kind: pa.DataType) -> pa.DataType:
    while is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind


def value_type(field: Field) -> pa.DataType:
    """The Arrow type of a field's values. Floats narrower than 32 bits travel as float32."""
    if field.dtype == tf.string:
        return pa.binary()
    if field.dtype.is_floating and field.dtype.size < 4:
        return pa.float32()
    return pa.from_numpy_dtype(field.dtype.as_numpy_dtype)


@functools.cache
def numpy_type(kind: pa.DataType) -> np.dtype:
    """Arrow's `to_pandas_dtype`, which on older releases needs pandas."""
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def arrow_type(field: Field, stored: pa.DataType) -> pa.DataType:
    """Returns the type that `convert` gives a field, or raises if what is stored cannot be one."""
    allowed = 2 if field.sequence and field.dtype.is_floating else max(len(field.shape or ()), 1)
    depth, inner = 0, stored
    while is_list(inner):
        depth, inner = depth + 1, inner.value_type
    if depth > allowed:
        raise Fault(
            f"{field.key!r} holds lists nested {depth} deep, and its column takes at most "
            f"{allowed}. Flatten it first."
        )
    inner = element_type(inner)
    kinds = [pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean]
    kinds += [pa.types.is_null, is_text, *[pa.types.is_temporal] * (field.dtype == tf.string)]
    if not any(is_kind(inner) for is_kind in kinds):
        raise Fault(
            f"{field.key!r} has the type {str(stored):.100}, which cannot be read as "
            f"{field.dtype.name}. Convert it to numbers, text or a list of those first."
        )
    several = depth > 0 if field.shape is None else math.prod(field.shape) > 1
    return pa.list_(value_type(field)) if several else value_type(field)


def convert(
    column: pa.Array, field: Field, kind: pa.DataType, format: Format, problems: Problems
) -> pa.Array:
    """Returns `column` as `kind`, with null for what is absent: null, NaN and empty text.

    Where any number of values is allowed and `column` holds single ones, they stay single, which
    is much faster to shuffle and pack. A row that does not fit is entered in `problems`,
    and what it holds here means nothing.
    """
    values, offsets = column, None
    while is_list(values.type):
        inner = offsets_of(pc.list_value_length(values).fill_null(0).to_numpy())
        if offsets is not None:
            for row in _uneven_rows(offsets, np.diff(inner)):
                problems.setdefault(row, f"{field.key!r} holds lists of different lengths.")
        values, offsets = values.flatten(), inner if offsets is None else inner[offsets]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if (missing := list(format._words_for_missing())) and is_text(values.type):
        values = values.cast(pa.binary())
        values = pc.if_else(pc.is_in(values, pa.array(missing, pa.binary())), None, values)
    bad: Problems = {}
    if field.dtype == tf.string:
        values = _to_text(values, bad)
    else:
        values = _to_numbers(values, value_type(field), format, bad)
    for position, problem in bad.items():
        row = position if offsets is None else int(np.searchsorted(offsets, position, "right")) - 1
        problems.setdefault(row, f"{field.key!r} {problem}")

    if offsets is None:
        if field.shape is None or not is_list(kind):
            return values
        lists = as_list(values)
        values, offsets = lists.values, lists.offsets.to_numpy()
    lengths = np.diff(offsets)
    if field.shape is not None or not is_list(kind):
        size = math.prod(field.shape or ())
        cause = "the first file has" if field.shape is None else f"its shape {field.shape} needs"
        for row in np.flatnonzero((lengths != size) & (lengths != 0)).tolist():
            problems.setdefault(
                row, f"{field.key!r} has {lengths[row]} values, but {cause} {size}."
            )
    if is_list(kind):
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))
    if (lengths == 1).all():
        return values
    return values.take(pa.array(offsets[:-1], mask=lengths == 0))


def as_list(column: pa.Array) -> pa.Array:
    """Makes lists of one out of single values. A null stays null."""
    if is_list(column.type):
        return column
    null = column.is_null()
    offsets = offsets_of(~null.to_numpy(zero_copy_only=False))
    return pa.ListArray.from_arrays(offsets, column.drop_null(), mask=null)


def with_lists(batch: pa.RecordBatch, lists: Sequence[bool]) -> pa.RecordBatch:
    """Applies `as_list` to the columns that `lists` marks."""
    columns = [as_list(c) if marked else c for c, marked in zip(batch.columns, lists, strict=True)]
    return pa.record_batch(columns, names=batch.schema.names)


def _uneven_rows(offsets: np.ndarray, lengths: np.ndarray) -> list[int]:
    """The rows whose inner lists differ in length, and so would shift when flattened."""
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return rows[lengths != lengths[offsets[rows]]].tolist()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary_array(data: Any, offsets: np.ndarray) -> pa.Array:
    """The pieces of `data` between int32 `offsets`, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def byte_offsets(text: pa.Array) -> np.ndarray:
    """Where each value of a binary array starts in its buffer, and where the last ends."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _to_text(values: pa.Array, bad: Problems) -> pa.Array:
    if pa.types.is_floating(values.type):
        # pandas turns integer ids into floats as soon as one is missing.
        values = _to_numbers(values, pa.int64(), None, bad)
        bad.update({at: f"{problem} Store it as text." for at, problem in bad.items()})
    if pa.types.is_boolean(values.type):
        values = pc.if_else(values, "True", "False")
    if not is_text(values.type):
        values = values.cast(pa.string())
    values = values.view(pa.binary()) if values.type == pa.string() else values.cast(pa.binary())
    offsets = byte_offsets(values)
    empty = offsets[1:] == offsets[:-1]
    if not values.null_count and not empty.any():
        return values
    null = values.is_null().to_numpy(zero_copy_only=False)
    if (null == empty).all():
        return values
    # Taken anew, because a null may still cover bytes, and packing goes by lengths alone.
    return values.take(pa.array(np.arange(len(values)), mask=null | empty))


def _to_numbers(
    values: pa.Array, kind: pa.DataType, format: Format | None, bad: Problems
) -> pa.Array:
    stored = values
    if pa.types.is_decimal(values.type) or is_text(values.type):
        if values.type != pa.string():
            values = values.cast(pa.string())
        values = format._as_numbers(values) if format else values
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast(values, kind)
    if values.type == pa.string():
        # Still in bulk: empty cells, and integers written as 8.0.
        with contextlib.suppress(pa.ArrowInvalid):
            text = pc.replace_substring_regex(values, r"^(-?\d+)\.0*$", r"\1")
            return _cast(pc.if_else(pc.equal(text, ""), None, text), kind)

    numbers = []
    for position, value in enumerate(values.to_pylist()):
        try:
            numbers.append(_number(value, kind, values.type))
        except ValueError as problem:
            numbers.append(None)
            original = stored[position].as_py()
            advice = format._advice(original) if format and "a number" in str(problem) else ""
            bad[position] = f"has the value {show(original)}, which {problem}.{advice}"
    return pa.array(numbers, kind)


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts all values at once, or raises ArrowInvalid if any needs a closer look."""
    if pa.types.is_floating(kind) and values.type == pa.string():
        # Through float64, to round as the same number does from a binary format.
        values = values.cast(pa.float64())
    if not pa.types.is_floating(values.type):
        return values.cast(kind, safe=not pa.types.is_floating(kind))
    is_float = pa.types.is_floating(kind)
    largest = np.finfo(numpy_type(kind)).max if is_float else _largest_exact(values.type)
    width = values.type.byte_width
    raw = np.frombuffer(values.buffers()[1] or b"", f"f{width}", len(values), width * values.offset)
    if not float(np.abs(raw).max(initial=0)) <= float(largest):
        values = pc.if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(values)).as_py() or 0) > float(largest):
            raise pa.ArrowInvalid("out of range")
    return values.cast(kind)


def _largest_exact(stored: pa.DataType) -> int:
    """The largest integer of a float type that no other integer rounds to."""
    return 2 ** (np.finfo(numpy_type(stored)).nmant + 1) - 1


def _number(value: Any, kind: pa.DataType, stored: pa.DataType) -> int | float | None:
    """Converts one value, or raises ValueError with the end of a sentence about it."""
    if isinstance(value, str):
        text = value.strip().lower().replace("\N{MINUS SIGN}", "-")
        if text not in _WORDS and not _NUMBER.fullmatch(text):
            raise ValueError("is not a number")
        value = _WORDS[text] if text in _WORDS else decimal.Decimal(text)
    if value is None or value != value:
        return None
    limits: Any = (np.finfo if pa.types.is_floating(kind) else np.iinfo)(numpy_type(kind))
    if pa.types.is_floating(kind):
        if float(limits.max) * (1 + 1e-8) < abs(value) and abs(value) != math.inf:
            raise ValueError(f"is too large for {limits.dtype}")
        return float(value)
    if not limits.min <= value <= limits.max:
        raise ValueError(f"is out of range for {limits.dtype}")
    if value != int(value):
        raise ValueError("is not an integer")
    if isinstance(value, float) and abs(value) > _largest_exact(stored):
        raise ValueError("is stored as a float, and so has lost the last digits of an integer")
    return int(value)
