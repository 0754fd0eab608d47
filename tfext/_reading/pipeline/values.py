"""From stored values to the numbers or the text of one dtype, where nothing is lost on the way."""

import contextlib
import decimal
import functools
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import MISSING_WORDS, Field, boolean_text, decimal_text, if_else, show, time_text
from tfext._reading.formats import Notation, Problems
from tfext._reading.formats.arrays import byte_offsets, is_text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?|[-+]?inf(inity)?", re.ASCII)
_WORDS: dict[str, str | None] = {"true": "1", "t": "1", "false": "0", "f": "0", "": None}
_WORDS |= dict.fromkeys(word.lower() for word in MISSING_WORDS)
# The largest integer of each float type that no other integer rounds to.
_LARGEST_EXACT = {"bfloat16": 2**8 - 1, "float16": 2**11 - 1, "float32": 2**24 - 1}
_LARGEST_EXACT["float64"] = 2**53 - 1
# Now, since NumPy warns if it first looks at a type on a thread of TensorFlow's.
_LARGEST = {each: float(each.max) for each in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}
_SPREADSHEET_DIGITS = 11  # A longer integer is saved as 1.23457E+11.


class KeptField(Field):
    """A field that is passed through and may hold ids, so that no whole number may be rounded."""


@functools.cache
def _number_type(dtype: tf.DType) -> pa.DataType:
    """Floats narrower than 32 bits travel as float32."""
    is_narrow = dtype.is_floating and dtype.size < 4
    return pa.float32() if is_narrow else pa.from_numpy_dtype(dtype.as_numpy_dtype)


def value_type(field: Field) -> pa.DataType:
    """The Arrow type of a field's values."""
    return pa.binary() if field.dtype == tf.string else _number_type(field.dtype)


@functools.cache
def numpy_type(kind: pa.DataType) -> np.dtype:
    """Arrow's `to_pandas_dtype`, which on older releases needs pandas."""
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype


def convert_values(values: pa.Array, field: Field, notation: Notation, bad: Problems) -> pa.Array:
    """Single values as `value_type`, with null for what is absent or is entered in `bad`."""
    if pa.types.is_union(values.type):
        return _convert_branches(values, field, notation, bad)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_text(values.type):
        values = notation.without_missing(values)
    if field.dtype != tf.string:
        return _to_numbers(values, field, notation, bad)
    return _without_empty(
        values if is_text(values.type) else _to_text(values, field, notation, bad)
    )


def _convert_branches(union: pa.Array, field: Field, notation: Notation, bad: Problems) -> pa.Array:
    """Converts each value of a dense union by the rules for its own type."""
    union = pa.concat_arrays([union])  # Of a slice, Arrow gives the codes of the whole.
    codes, offsets = union.type_codes.to_numpy(), union.offsets.to_numpy()
    parts, places = [], []
    for branch, code in enumerate(union.type.type_codes):
        places.append(np.flatnonzero(codes == code))
        found: Problems = {}
        values = union.field(branch).take(offsets[places[-1]])
        parts.append(convert_values(values, field, notation, found))
        bad.update({int(places[-1][position]): problem for position, problem in found.items()})
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))


def _to_text(values: pa.Array, field: Field, notation: Notation, bad: Problems) -> pa.Array:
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
        return _float_text(values, field, notation, bad)
    return values.cast(pa.string())


def _float_text(values: pa.Array, field: Field, notation: Notation, bad: Problems) -> pa.Array:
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
        others, values = if_else(is_other, text, None), if_else(is_other, None, wide)
    whole = _to_numbers(values, Field("", tf.int64, None), notation, bad).cast(pa.string())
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


def _to_numbers(values: pa.Array, field: Field, notation: Notation, bad: Problems) -> pa.Array:
    stored = values
    if pa.types.is_decimal(values.type):
        values = decimal_text(values)
    elif is_text(values.type):
        if values.type != pa.string():
            values = values.cast(pa.binary()).view(pa.string())
        values = notation.as_numbers(values)
    with contextlib.suppress(pa.ArrowInvalid):
        return _cast(values, field)
    if values.type == pa.string():
        with contextlib.suppress(pa.ArrowInvalid):
            return _cast(_tidy(values), field)
        values = values.view(pa.binary())

    numbers = []
    for position, value in enumerate(_python_values(values)):
        try:
            numbers.append(_number(value, field, values.type))
        except ValueError as problem:
            numbers.append(None)
            original = stored[position].as_py() if is_text(stored.type) else value
            advice = notation.advice(str(original)) if "a number" in str(problem) else ""
            bad[position] = f"has the value {show(original)}, which {problem}.{advice}"
    return pa.array(numbers, _number_type(field.dtype))


def _tidy(text: pa.Array) -> pa.Array:
    """Normalizes in bulk what is common: spaces, `NA`, booleans, integers written as 8.0."""
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    word = pc.index_in(text, pa.array(_WORDS))
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1")
    return if_else(word.is_valid(), pa.array(_WORDS.values()).take(word), text)


def _cast(values: pa.Array, field: Field) -> pa.Array:
    """Converts all values at once, or raises ArrowInvalid if any needs a closer look."""
    dtype, kind, stored = field.dtype, _number_type(field.dtype), values.type
    is_float = pa.types.is_floating(stored)
    if not dtype.is_floating:
        if is_float:
            values = _within(values, _LARGEST_EXACT[f"float{stored.bit_width}"])
        elif stored == pa.string() and _has_letters(values):
            raise pa.ArrowInvalid("Arrow reads 0xFF as hexadecimal, and lets it wrap")
        return values.cast(kind)
    largest = _LARGEST[dtype]
    if isinstance(field, KeptField) and stored != kind:
        largest = _LARGEST_EXACT[dtype.name]
    if stored == pa.string():
        # Through float64, to round as the same number does from a binary format.
        values = values.cast(pa.float64())
    elif not is_float:
        values = values.cast(kind, safe=False)
        if largest > 2**64:
            return values
    return _within(values, largest).cast(kind)


def _within(values: pa.Array, largest: float) -> pa.Array:
    """Returns floats with null for NaN, or raises ArrowInvalid if one exceeds `largest`."""
    if values.type == pa.float16():
        values = values.cast(pa.float32())
    width = values.type.byte_width
    raw = np.frombuffer(values.buffers()[1] or b"", f"f{width}", len(values), width * values.offset)
    if not float(np.abs(raw).max(initial=0)) <= largest:
        values = if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(values)).as_py() or 0) > largest:
            raise pa.ArrowInvalid("out of range")
    return values


def _has_letters(text: pa.Array) -> bool:
    offsets = byte_offsets(text)
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return characters.max(initial=0) > ord("9")


def _python_values(values: pa.Array) -> list[bytes | float | None]:
    return (values.cast(pa.float32()) if values.type == pa.float16() else values).to_pylist()


def _number(cell: bytes | float | None, field: Field, stored: pa.DataType) -> float | None:
    """Converts one value, or raises ValueError with the end of a sentence about it."""
    value: Any = _parse(cell) if isinstance(cell, bytes) else cell
    if value is None or value != value:
        return None
    dtype = field.dtype
    if dtype.is_floating:
        if _LARGEST[dtype] < abs(value) and abs(value) != math.inf:
            with np.errstate(over="ignore"):
                if np.isinf(dtype.as_numpy_dtype(float(value))):
                    raise ValueError(f"is too large for {dtype.name}")
        is_id = isinstance(field, KeptField) and abs(value) < 2**64 and value == int(value)
        if is_id and int(dtype.as_numpy_dtype(float(value))) != value:
            raise ValueError(f"{dtype.name} would round. Name an integer dtype in `keep`")
        return float(value)
    if not int(dtype.min) <= value <= int(dtype.max):
        raise ValueError(f"is out of range for {dtype.name}")
    if value != int(value):
        raise ValueError("is not an integer")
    if isinstance(value, float) and abs(value) > _LARGEST_EXACT[f"float{stored.bit_width}"]:
        raise ValueError("is stored as a float, and so has lost the last digits of an integer")
    if isinstance(value, decimal.Decimal) and field.shape is None and _is_rounded(value):
        raise ValueError("was written as a float, and so has lost the last digits of an id")
    return int(value)


def _parse(cell: bytes) -> decimal.Decimal | None:
    text = cell.decode(errors="replace").strip().lower().replace("\N{MINUS SIGN}", "-")
    number = _WORDS.get(text, text)
    if number is not None and not _NUMBER.fullmatch(number):
        raise ValueError("is not a number")
    return None if number is None else decimal.Decimal(number)


def _is_rounded(value: decimal.Decimal) -> bool:
    """Whether a long integer has an exponent in the place of its last digits."""
    is_long = value != 0 and value.adjusted() >= _SPREADSHEET_DIGITS
    return is_long and int(value.as_tuple().exponent) > 0
