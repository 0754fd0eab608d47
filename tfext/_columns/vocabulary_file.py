"""Ids from a file of known values."""

import os
import pathlib
import re
import tempfile
import warnings
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.keys import Key
from tfext._columns.registry import built_in
from tfext._columns.vocabulary import (
    KEEP_BYTES,
    VocabularyListCategoricalColumn,
    checked_oov_buckets,
    checked_words,
)
from tfext._compat import eager_mode
from tfext._core import ABSENT_ID, file_system, read_bytes, show


@built_in
class VocabularyFileCategoricalColumn(VocabularyListCategoricalColumn):
    """Holds the file's words, so the path is only a record of where they came from."""

    vocabulary_file: str = ""

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary_list)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "VocabularyFileCategoricalColumn":
        if fields["default_value"] == ABSENT_ID:
            fields["default_value"] = None
        return categorical_column_with_vocabulary_file(**fields)


def _read_words(key: str, path: str, file_format: str | None, dtype: tf.DType) -> list[Any]:
    if file_format not in (None, "text", "tfrecord_gzip"):
        raise ValueError(
            f"Column {key!r}: file_format must be 'text' or 'tfrecord_gzip', not {file_format!r}."
        )
    if not path or file_system(path).entry(path) is None:
        raise ValueError(f"Column {key!r}: vocabulary_file {path!r} does not exist.")
    words: list[Any]
    try:
        if file_format == "tfrecord_gzip":
            words = _records(read_bytes(path))
        else:
            lines = _text(key, path, read_bytes(path)).replace("\r", "\n").split("\n")
            words = [line for line in lines if line]
            if not dtype.is_integer:
                _warn_of_spaces(key, path, words)
        return [int(word) for word in words if word.strip()] if dtype.is_integer else words
    except (ValueError, OSError, tf.errors.OpError) as error:
        layout = "gzip TFRecord" if file_format == "tfrecord_gzip" else "UTF-8 text"
        raise ValueError(
            f"Column {key!r}: cannot read vocabulary_file {path!r}: {error}. Save it as {layout} "
            f"with one {'integer' if dtype.is_integer else 'word'} per entry."
        ) from None


def _records(content: bytes) -> list[bytes]:
    """TensorFlow reads a local copy, since it knows fewer file systems than tfext does."""
    with tempfile.TemporaryDirectory() as folder, eager_mode():
        (copy := pathlib.Path(folder, "words")).write_bytes(content)
        batches = tf.data.TFRecordDataset(str(copy), "GZIP").batch(1 << 16)
        return [word for batch in batches.as_numpy_iterator() for word in batch]


def _text(key: str, path: str, content: bytes) -> str:
    """Words match as bytes, as they do in TensorFlow, so any encoding will do that the data has."""
    if b"\0" in content:
        raise ValueError("it has zero bytes, as UTF-16 does")
    text = content.decode("utf-8-sig", KEEP_BYTES)
    if re.search("[\udc80-\udcff]", text):
        warnings.warn(
            f"Column {key!r}: vocabulary_file {path!r} is not UTF-8, so its words match only "
            "features in the same encoding. If your data is UTF-8, or is read with Csv(encoding=), "
            "save the file as UTF-8.",
            stacklevel=4,
        )
    return text


def _warn_of_spaces(key: str, path: str, words: list[str]) -> None:
    """They stay, since data may be padded too, and leaving a line out would move the later ids."""
    padded = next((word for word in words if word.endswith((" ", "\t"))), None)
    if padded and max(map(len, words)) > 1:  # Among characters, a space is meant.
        warnings.warn(
            f"Column {key!r}: vocabulary_file {path!r} has the line {show(padded)}, whose white "
            "space counts as part of a word. If the data has none, remove it from the file.",
            stacklevel=4,
        )


def categorical_column_with_vocabulary_file(
    key: Key,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    dtype: tf.DType = tf.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
    *,
    dropout: float = 0.0,
    name: str | None = None,
) -> VocabularyFileCategoricalColumn:
    """Ids by position in a file, which is read now. A saved model does not need it.

    >>> tf.io.write_file("sizes.txt", "S\\nM\\n")
    >>> fc.categorical_column_with_vocabulary_file("size", "sizes.txt").vocabulary_list
    ('S', 'M')

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        vocabulary_file: A text file with one value per line, at any path or URI that
            `tfext.data.read` takes. Empty lines are skipped.
        vocabulary_size: How many of its first values to take; by default all.
        dtype: `tf.string` or an integer type.
        default_value: The id of an unknown value. By default it has none.
        num_oov_buckets: How many further ids unknown values are hashed into instead.
        file_format: "text", or "tfrecord_gzip", which a name ending in `tfrecord.gz` implies.
        dropout: The share of values that count as unknown in training, to train their row.
        name: The column's name; by default the key's.
    """
    column, dtype = checks.key(key), checks.category_dtype(key, dtype)
    buckets = checked_oov_buckets(column, num_oov_buckets, default_value is not None)
    given: Any = getattr(vocabulary_file, "asset_path", vocabulary_file)
    path = os.fsdecode((given.numpy() if tf.is_tensor(given) else given) or "")
    if file_format is None and path.endswith("tfrecord.gz"):
        file_format = "tfrecord_gzip"
    listed = _read_words(column, path, file_format, dtype)
    if vocabulary_size is not None:
        size = checks.count(column, "vocabulary_size", vocabulary_size)
        if size > len(listed):
            raise ValueError(
                f"Column {column!r}: vocabulary_size is {size}, but {path!r} has {len(listed)} "
                "values. Lower it, or leave it out."
            )
        listed = listed[:size]
    words = checked_words(column, f"vocabulary_file {path!r}", listed)
    default = ABSENT_ID if default_value is None else int(default_value)
    return VocabularyFileCategoricalColumn(
        key, words, dtype, default, buckets, path, dropout=dropout, given_name=name
    )
