"""Stored columns as `where` sees them: null for all that is absent, and text as what it spells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field, canonical_instants, if_else, show
from tfext._reading.formats import Bounds, Notation, Problems
from tfext._reading.formats.arrays import (
    as_list,
    element_type,
    is_list,
    is_text,
    lengths_of,
    offsets_of,
)
from tfext._reading.pipeline.values import convert_values

# Integers come late, since Arrow would take a set of times for one of those.
_FROM_TEXT = [
    pa.string(),
    pa.float64(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.bool_(),
    pa.int64(),
    pa.uint64(),
]
ANY_TYPES = [
    *_FROM_TEXT,
    pa.list_(pa.string()),
    pa.list_(pa.int64()),
    pa.time64("us"),
    pa.duration("us"),
]
"""A type of each kind that a condition can ask of a field."""


def types_for(stored: pa.DataType) -> list[pa.DataType]:
    """The types that a column can be compared as, the likeliest first."""
    kind = stored.value_type if pa.types.is_dictionary(stored) else stored
    if is_list(kind):  # As every feature of a TFRecord may be.
        return [kind, *types_for(element_type(kind))]
    if kind == pa.null():
        return ANY_TYPES
    if is_text(kind) or pa.types.is_union(kind):
        return [*_FROM_TEXT, pa.list_(kind)]
    if pa.types.is_floating(kind):
        return [pa.float64(), pa.list_(kind)]
    return [kind, pa.list_(kind)]


def values(
    column: pa.Array, key: str, kind: pa.DataType, notation: Notation, bad: Problems
) -> pa.Array:
    """A stored column as one of its `types_for`, with null for the rows that enter `bad`."""
    if column.type == pa.null():
        return pa.nulls(len(column), kind)
    if is_list(kind):  # Few formats tell an empty list from none, so both are null.
        lists = as_list(column)
        return lists.take(pa.array(np.arange(len(lists)), mask=lengths_of(lists) == 0))
    if is_list(column.type):
        lengths = lengths_of(column)
        for row in np.flatnonzero(lengths > 1).tolist():
            bad.setdefault(row, f"{key!r} has {lengths[row]} values, but `where` needs one.")
        column = column.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        wide = _widened(column)
        return if_else(pc.is_nan(wide), None, wide)
    if not (is_text(column.type) or pa.types.is_union(column.type)):
        return column.cast(kind)
    found: Problems = {}
    column = _spelled(column, kind, notation, found)
    for row, problem in found.items():
        bad.setdefault(row, f"{key!r} {problem}")
    return column


def bounds(stored: Bounds, kind: pa.DataType, notation: Notation) -> Bounds | None:
    """The bounds of what `values` gives, where the stored ones tell them."""
    least, greatest, has_nulls = stored
    edges = pa.array([least, greatest], least.type)
    if not least.is_valid:
        return None if is_list(kind) else Bounds(pa.scalar(None, kind), pa.scalar(None, kind), True)
    if pa.types.is_floating(least.type):  # Any value may be NaN, which bounds leave out.
        edges, has_nulls = _widened(edges), True
    elif is_text(least.type):
        edges = edges.cast(pa.binary()).view(pa.string())
        has_nulls = has_nulls or not least.as_py() or bool(notation.missing)
    # The bounds of text say nothing of the numbers that it spells.
    return Bounds(edges[0], edges[1], has_nulls) if edges.type == kind else None


def without_missing_numbers(text: pa.Array, key: str, bad: Problems) -> pa.Array:
    """Null for words such as `NA` where they stand among numbers, as in a numeric column."""
    cells = text.unique().drop_null()
    # The first few words spare a field of text the search through all of them.
    for sample in cells[:16], cells:
        not_numbers: Problems = {}
        numbers = convert_values(sample, Field(key, tf.float64, None), Notation(), not_numbers)
        if not_numbers:
            return text
    words = cells.filter(numbers.is_null())
    is_word = pc.is_in(text, words)
    if len(words) == len(cells):
        for row in pc.indices_nonzero(is_word).to_pylist():
            bad[row] = (
                f"{key!r} has only {show(words[0].as_py())} here. If that means missing, pass "
                f"format=Csv(missing={words.to_pylist()}); if not, ask with field({key!r}) != ''."
            )
    return if_else(is_word, None, text)


def with_empty_lists(lists: pa.Array) -> pa.Array:
    """An empty list for each null, which then has a length."""
    return pa.ListArray.from_arrays(offsets_of(lengths_of(lists)), lists.flatten())


def spelled_instants(text: pa.Array) -> pa.Array:
    """The `canonical_instants`, with null also for a date or a time that does not exist."""
    try:
        return canonical_instants(text)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, pa.string())
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        return pa.concat_arrays(list(map(spelled_instants, halves)))


def _widened(floats: pa.Array) -> pa.Array:
    """Floats as the numbers that they are printed as, so that a float32 0.1 equals 0.1."""
    if floats.type == pa.float64():
        return floats
    return floats.cast(pa.float32()).cast(pa.string()).cast(pa.float64())


def _spelled(column: pa.Array, kind: pa.DataType, notation: Notation, bad: Problems) -> pa.Array:
    """Text as `kind`. Numbers are floats, unless `kind` asks for integers and all of them are."""
    if is_text(kind) or pa.types.is_timestamp(kind):
        text = convert_values(notation.unpadded(column), Field("", tf.string, None), notation, bad)
        text = text.view(pa.string())
        return text if is_text(kind) else _instants(text, bad).view(kind)
    if pa.types.is_integer(kind) and (whole := _integers(column, notation)) is not None:
        return whole
    dtype = tf.bool if kind == pa.bool_() else tf.float64
    return convert_values(column, Field("", dtype, None), notation, bad)


def _integers(column: pa.Array, notation: Notation) -> pa.Array | None:
    """The cells as integers, if all are such."""
    # Looked at first, since each value that does not fit takes long to describe.
    floats = convert_values(column, Field("", tf.float64, None), notation, {})
    if pc.any(pc.not_equal(floats, pc.floor(floats))).as_py():
        return None
    is_large = (pc.max(floats).as_py() or 0) >= 2**63
    bad: Problems = {}
    whole = convert_values(
        column, Field("", tf.uint64 if is_large else tf.int64, None), notation, bad
    )
    return None if bad else whole


def _instants(text: pa.Array, bad: Problems) -> pa.Array:
    # To the microsecond.
    instants = pc.utf8_slice_codeunits(spelled_instants(text), 0, 26).cast(pa.timestamp("us"))
    for row in pc.indices_nonzero(pc.and_(text.is_valid(), instants.is_null())).to_pylist():
        bad.setdefault(
            row, f"has the value {show(text[row].as_py())}, which is no time in ISO 8601."
        )
    return instants
