"""From the types that a file holds to the types that the columns ask for."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.spelling import show, some
from tfext._core.texts import boolean_text, decimal_text, time_text
from tfext._reading.formats import UNIT, DataError, Format
from tfext._reading.formats.arrays import (
    as_list,
    byte_offsets,
    element_type,
    is_list,
    is_text,
    lengths_of,
    offsets_of,
)
from tfext._reading.pipeline.numbers import Problems, number_type, to_numbers

_NUMBERS = [pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean]


def value_type(field: Field) -> pa.DataType:
    """The Arrow type of a field's values."""
    return pa.binary() if field.dtype == tf.string else number_type(field.dtype)


@functools.cache
def numpy_type(kind: pa.DataType) -> np.dtype:
    """Arrow's `to_pandas_dtype`, which on older releases needs pandas."""
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def arrow_type(field: Field, stored: pa.DataType) -> pa.DataType:
    """Returns the type that `convert` gives a field, or raises if what is stored cannot be one."""
    if not (field.dtype == tf.string or field.dtype.is_integer or field.dtype.is_floating):
        raise DataError(f"{field.key!r} cannot be read as {field.dtype.name}. Read it as a number.")
    allowed = 2 if field.sequence and field.dtype.is_floating else max(len(field.shape or ()), 1)
    depth, inner = 0, stored
    while is_list(inner):
        depth, inner = depth + 1, inner.value_type
    if pa.types.is_struct(inner) and inner.num_fields:
        names = some((repr(f"{field.key}.{member.name}") for member in inner), 5)
        raise DataError(
            f"{field.key!r} is a struct or a map. Read its fields by their names: {names}."
        )
    if depth > allowed:
        raise DataError(
            f"{field.key!r} holds lists nested {depth} deep, and its column takes at most "
            f"{allowed}. Flatten it first."
        )
    if not _is_readable(element_type(inner), field.dtype):
        raise DataError(
            f"{field.key!r} has the type {str(stored):.100}, which cannot be read as "
            f"{field.dtype.name}. Convert it to numbers, text or a list of those first."
        )
    several = depth > 0 if field.shape is None else math.prod(field.shape) > 1
    return pa.list_(value_type(field)) if several else value_type(field)


def check_unit(stored: pa.Field, first: pa.Field) -> None:
    """Raises if a file counts in another unit than the `first` one does."""
    unit, expected = ((field.metadata or {}).get(UNIT) for field in (stored, first))
    if unit and expected and unit != expected:
        raise DataError(
            f"{stored.name!r} is a {unit.decode()}, but a {expected.decode()} in the first file, "
            "so their numbers cannot be compared. Store all in one unit."
        )


def _is_readable(stored: pa.DataType, dtype: tf.DType) -> bool:
    if isinstance(stored, pa.DenseUnionType):
        return all(_is_readable(branch.type, dtype) for branch in stored)
    if pa.types.is_temporal(stored):
        return dtype == tf.string and not pa.types.is_interval(stored)
    return any(is_kind(stored) for is_kind in [is_text, pa.types.is_null, *_NUMBERS])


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
        inner = offsets_of(lengths_of(values))
        if offsets is not None:
            for row in _uneven_rows(offsets, np.diff(inner)):
                problems.setdefault(row, f"{field.key!r} holds lists of different lengths.")
            if field.sequence and field.step_size > 1:
                _check_steps(offsets, np.diff(inner), field, problems)
        values, offsets = values.flatten(), inner if offsets is None else inner[offsets]
    bad: Problems = {}
    values = _convert_values(values, field, format, bad)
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


def with_lists(batch: pa.RecordBatch, lists: Sequence[bool]) -> pa.RecordBatch:
    """Applies `as_list` to the columns that `lists` marks."""
    columns = [as_list(c) if marked else c for c, marked in zip(batch.columns, lists, strict=True)]
    return pa.record_batch(columns, names=batch.schema.names)


def _uneven_rows(offsets: np.ndarray, lengths: np.ndarray) -> list[int]:
    """The rows whose inner lists differ in length, and so would shift when flattened."""
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return rows[lengths != lengths[offsets[rows]]].tolist()


def _check_steps(offsets: np.ndarray, sizes: np.ndarray, field: Field, problems: Problems) -> None:
    """Enters the rows whose steps would be cut anew, at other places, once they are flattened."""
    for step in np.flatnonzero((sizes != field.step_size) & (sizes != 0)).tolist():
        problems.setdefault(
            int(np.searchsorted(offsets, step, "right")) - 1,
            f"{field.key!r} has a step of {sizes[step]} values, but its shape needs "
            f"{field.step_size}.",
        )


def _convert_values(values: pa.Array, field: Field, format: Format, bad: Problems) -> pa.Array:
    if pa.types.is_union(values.type):
        return _convert_branches(values, field, format, bad)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if (missing := list(format._words_for_missing())) and is_text(values.type):
        values = values.cast(pa.binary())
        values = pc.if_else(pc.is_in(values, pa.array(missing, pa.binary())), None, values)
    if field.dtype != tf.string:
        return to_numbers(values, field, format, bad)
    return _without_empty(values if is_text(values.type) else _to_text(values, field, format, bad))


def _convert_branches(union: pa.Array, field: Field, format: Format, bad: Problems) -> pa.Array:
    """Converts each value of a dense union by the rules for its own type."""
    union = pa.concat_arrays([union])  # Of a slice, Arrow gives the codes of the whole.
    codes, offsets = union.type_codes.to_numpy(), union.offsets.to_numpy()
    parts, places = [], []
    for branch, code in enumerate(union.type.type_codes):
        places.append(np.flatnonzero(codes == code))
        found: Problems = {}
        values = union.field(branch).take(offsets[places[-1]])
        parts.append(_convert_values(values, field, format, found))
        bad.update({int(places[-1][position]): problem for position, problem in found.items()})
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))


def _to_text(values: pa.Array, field: Field, format: Format, bad: Problems) -> pa.Array:
    if pa.types.is_boolean(values.type):
        return boolean_text(values)
    if pa.types.is_decimal(values.type):
        return decimal_text(values)
    if pa.types.is_temporal(values.type):
        text = time_text(values)
        for position in pc.indices_nonzero(pc.starts_with(text, "<")).to_pylist():
            value = show(values[position].value)
            bad[position] = f"has the value {value}, which is out of range for {values.type}."
        return text
    if pa.types.is_floating(values.type):
        return _float_text(values, field, format, bad)
    return values.cast(pa.string())


def _float_text(values: pa.Array, field: Field, format: Format, bad: Problems) -> pa.Array:
    """A whole float is its integer, since pandas makes floats of integers that have a gap.

    Only a derived feature takes others. It gets them with an exponent, as in `1.234e0`, so that
    it cannot take the point for a thousands mark.
    """
    others = None
    if field.parsed:
        wide = values.cast(pa.float32()) if values.type == pa.float16() else values
        text = pc.replace_substring_regex(wide.cast(pa.string()), r"^(-?[\d.]+)$", r"\1e0")
        # An id that has lost digits stays an error.
        is_long = pc.greater_equal(pc.abs(wide), math.inf if field.hashed else 2.0**24)
        is_other = pc.or_(pc.greater(wide, pc.floor(wide)), is_long)
        others, values = pc.if_else(is_other, text, None), pc.if_else(is_other, None, wide)
    whole = to_numbers(values, Field("", tf.int64, None), format, bad).cast(pa.string())
    bad.update({at: f"{problem} Store it as text." for at, problem in bad.items()})
    return whole if others is None else pc.coalesce(whole, others)


def _without_empty(values: pa.Array) -> pa.Array:
    """Returns text as `binary`, with null for what is empty."""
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
