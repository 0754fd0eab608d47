"""A stored column as the type that `where` compares it as."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.spelling import show
from tfext._reading.formats import Notation, Problems
from tfext._reading.formats.arrays import as_list, is_list, is_text, lengths_of
from tfext._reading.formats.texts import respelled_instants
from tfext._reading.pipeline.convert import convert_cells
from tfext._reading.pipeline.values import convert_values


def comparable(
    column: pa.Array, key: str, kind: pa.DataType, notation: Notation, bad: Problems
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
        column = notation.unpadded(notation.without_missing(column))
        if notation.is_text:
            column = pc.if_else(pc.equal(column, ""), None, column)
        return column if column.type == kind else column.cast(pa.binary()).view(pa.string())
    if pa.types.is_timestamp(kind):
        return _instants(column, key, notation, bad).view(kind)
    if pa.types.is_integer(kind):  # So that long ids keep every digit.
        found: Problems = {}
        whole = convert_cells(column, Field(key, tf.as_dtype(str(kind)), None), notation, found)
        if not found:
            return whole
    field = Field(key, tf.bool if kind == pa.bool_() else tf.float64, None)
    found = {}
    values = convert_values(column, field, notation, found)
    bad |= {row: f"{key!r} {problem}" for row, problem in found.items() if row not in bad}
    return values


def spelled_instants(text: pa.Array) -> pa.Array:
    """As `respelled_instants`, with null also for a date or a time that does not exist."""
    try:
        return respelled_instants(text)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, pa.string())
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        return pa.concat_arrays(list(map(spelled_instants, halves)))


def _instants(column: pa.Array, key: str, notation: Notation, bad: Problems) -> pa.Array:
    text = convert_cells(
        notation.unpadded(column), Field(key, tf.string, None), notation, bad
    ).view(pa.string())
    # To the microsecond.
    instants = pc.utf8_slice_codeunits(spelled_instants(text), 0, 26).cast(pa.timestamp("us"))
    for row in pc.indices_nonzero(pc.and_(text.is_valid(), instants.is_null())).to_pylist():
        value = show(text[row].as_py())
        bad.setdefault(row, f"{key!r} has the value {value}, which is no time in ISO 8601.")
    return instants
