"""A stored column as the type that `where` compares it as."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.spelling import show
from tfext._reading.formats.arrays import as_list, is_list, is_text, lengths_of
from tfext._reading.formats.format import Format
from tfext._reading.formats.table import Table
from tfext._reading.formats.texts import respelled_instants
from tfext._reading.pipeline.convert import Problems, convert


def comparable(
    column: pa.Array, key: str, kind: pa.DataType, format: Format, bad: Problems
) -> pa.Array:
    """A stored column as `kind`, with null for the rows that are entered in `bad`."""
    if is_list(kind):
        return as_list(column)
    if is_list(column.type):
        lengths = lengths_of(column)
        for row in np.flatnonzero(lengths > 1).tolist():
            bad.setdefault(row, f"{key!r} has {lengths[row]} values, but `where` needs one.")
        column = column.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not is_text(column.type):
        return column.cast(kind)
    if is_text(kind):
        words = [*format._words_for_missing(), *[""] * format._is_text]
        absent = pc.is_in(column.cast(pa.binary()), pa.array(words, pa.binary()))
        column = pc.if_else(absent, None, column)
        return column if column.type == kind else column.cast(pa.binary()).view(pa.string())
    if pa.types.is_timestamp(kind):
        return _instants(column, key, format, bad).view(kind)
    if pa.types.is_integer(kind):  # So that long ids keep every digit.
        found: Problems = {}
        whole = convert(column, Field(key, tf.as_dtype(str(kind)), None), kind, format, found)
        if not found:
            return whole
    dtype, kind = (tf.bool, kind) if kind == pa.bool_() else (tf.float64, pa.float64())
    return convert(column, Field(key, dtype, None), kind, format, bad)


def _instants(column: pa.Array, key: str, format: Format, bad: Problems) -> pa.Array:
    text = convert(column, Field(key, tf.string, None), pa.binary(), format, bad).view(pa.string())
    try:
        instants = respelled_instants(text).cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        if len(text) == 1:
            instants = pa.nulls(1, pa.timestamp("us"))
        else:
            halves = text[: len(text) // 2], text[len(text) // 2 :]
            instants = pa.concat_arrays([_instants(half, key, Table(), {}) for half in halves])
    for row in pc.indices_nonzero(pc.and_(text.is_valid(), instants.is_null())).to_pylist():
        value = show(text[row].as_py())
        bad.setdefault(row, f"{key!r} has the value {value}, which is no time in ISO 8601.")
    return instants
