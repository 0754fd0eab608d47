"""Finds words of a vocabulary that another route has spelled otherwise, so that they are unknown.

CSV drops the spaces that a frame keeps, pandas turns `007` into `7` and, beside a gap, `7` into
`7.0`, and spreadsheets write `TRUE`.
"""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import KEEP_BYTES
from tfext._core.fields import Field
from tfext._core.spelling import OUTER_SPACES, show
from tfext._reading.formats import DataError, Format
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.convert import convert

_PLAIN_SPELLINGS = {
    OUTER_SPACES: "",
    r"^(-?)0*(\d+)(?:\.0+)?$": r"\1\2",
    "^(?i:true)$": "True",
    "^(?i:false)$": "False",
}


def respelled_words(
    key: str, cells: pa.Array, vocabulary: Sequence[str], format: Format
) -> Iterator[str]:
    """Raises if the cells have several such words and no known one."""
    if not vocabulary:
        return
    values = _distinct_texts(key, cells, format)
    words = pa.array([word.encode(errors=KEEP_BYTES) for word in vocabulary])
    unknown = values.filter(pc.invert(pc.is_in(values, words)))
    if not len(unknown):
        return
    meant = words.take(pc.index_in(_plain(unknown), _plain(words)))
    if pairs := [p for p in zip(unknown.to_pylist(), meant.to_pylist(), strict=True) if p[1]]:
        value, word = map(show, pairs[0])
        doubt = (
            f"{key!r} has the value {value}, which counts as unknown, since its vocabulary "
            f"spells it {word}. Convert the field to the vocabulary's spelling."
        )
        if len(pairs) > 1 and len(unknown) == len(values):
            raise DataError(doubt)
        yield doubt


def _distinct_texts(key: str, cells: pa.Array, format: Format) -> pa.Array:
    """Those that a column would get."""
    while is_list(cells.type):
        cells = cells.flatten()
    with contextlib.suppress(DataError, pa.ArrowException):
        texts = convert(cells, Field(key, tf.string, None), pa.binary(), format, {})
        return texts.drop_null().unique()
    return pa.array([], pa.binary())  # Iterating will tell.


def _plain(words: pa.Array) -> pa.Array:
    for pattern, plain in _PLAIN_SPELLINGS.items():
        words = pc.replace_substring_regex(words, pattern, plain)
    return words
