"""Ids from a list of known values."""

import collections
import numbers
import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.categorical import KeyedColumn, as_text
from tfext._columns.placeholders import Vocabulary
from tfext._columns.protocol import State, built_in
from tfext._core.tensors import ABSENT_ID


@built_in
class VocabularyListCategoricalColumn(KeyedColumn):
    key: str
    vocabulary_list: Any  # A tuple, or a Vocabulary until it is adapted.
    dtype: tf.DType = tf.string
    default_value: int = ABSENT_ID
    num_oov_buckets: int = 0

    @property
    def num_buckets(self) -> int:
        self._check_adapted()
        return len(self.vocabulary_list) + self.num_oov_buckets

    @property
    def _open_part(self) -> Any:
        return self.vocabulary_list if isinstance(self.vocabulary_list, Vocabulary) else None

    def create_state(self, state_manager: State) -> None:
        self._check_adapted()
        if state_manager.has_resource(self, "vocabulary"):
            return
        with tf.init_scope():
            if self.dtype.is_integer:
                words = tf.constant(self.vocabulary_list, tf.int64)
            else:
                words = tf.constant([w.encode(errors=_KEEP_BYTES) for w in self.vocabulary_list])
            positions = tf.range(len(self.vocabulary_list), dtype=tf.int64)
            table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(words, positions), self.default_value
            )
        state_manager.add_resource(self, "vocabulary", table)

    def _ids(self, values: tf.Tensor, state_manager: State) -> tf.Tensor:
        ids = self._positions(values, state_manager)
        if not self.num_oov_buckets:
            return ids
        buckets = tf.strings.to_hash_bucket_fast(as_text(values), self.num_oov_buckets)
        return tf.where(ids < 0, len(self.vocabulary_list) + buckets, ids)

    def _positions(self, values: tf.Tensor, state_manager: State) -> tf.Tensor:
        """Each value's place in the vocabulary, or `default_value`."""
        self.create_state(state_manager)  # tf_keras creates no state for a column's parents.
        table = state_manager.get_resource(self, "vocabulary")
        return table.lookup(tf.cast(values, tf.int64) if self.dtype.is_integer else values)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "VocabularyListCategoricalColumn":
        return categorical_column_with_vocabulary_list(**fields)


@built_in
class VocabularyFileCategoricalColumn(VocabularyListCategoricalColumn):
    """Holds the file's words, so the path is only a record of where they came from."""

    vocabulary_file: str = ""

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary_list)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "VocabularyFileCategoricalColumn":
        if fields["default_value"] == ABSENT_ID:
            fields["default_value"] = None
        return categorical_column_with_vocabulary_file(**fields)


# Words are kept as text, which JSON can hold, and bytes that are not UTF-8 survive the trip.
_KEEP_BYTES = "surrogateescape"


def as_words(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(v.decode(errors=_KEEP_BYTES) if isinstance(v, bytes) else v for v in values)


def _checked_words(key: str, source: str, vocabulary: Iterable[Any] | None) -> tuple[Any, ...]:
    listed = vocabulary.numpy() if isinstance(vocabulary, tf.Tensor) else vocabulary
    words = [] if listed is None or isinstance(listed, str | type | Vocabulary) else list(listed)
    if not words:
        raise ValueError(f"Column {key!r}: {source} must list some values, but got {vocabulary!r}.")
    kind = numbers.Integral if isinstance(words[0], numbers.Integral) else (str, bytes)
    for word in words:
        if not isinstance(word, kind):
            raise ValueError(
                f"Column {key!r}: {source} must hold only strings or only integers, but has "
                f"{word!r}. Convert or remove it."
            )
    if kind is numbers.Integral:
        words = [int(word) for word in words]
    else:
        words = [str(word) for word in as_words(words)]
    if len(set(words)) < len(words):
        repeated, _ = collections.Counter(words).most_common(1)[0]
        raise ValueError(f"Column {key!r}: {source} has a duplicate, {repeated!r}. Keep only one.")
    return tuple(words)


def _checked_oov_buckets(key: str, num_oov_buckets: int | None, has_default: bool) -> int:
    if num_oov_buckets and has_default:
        raise ValueError(f"Column {key!r}: give num_oov_buckets or default_value, not both.")
    return checks.count(key, "num_oov_buckets", num_oov_buckets or 0, least=0)


def _read_words(key: str, path: str, file_format: str | None, dtype: tf.DType) -> list[Any]:
    if file_format not in (None, "text", "tfrecord_gzip"):
        raise ValueError(
            f"Column {key!r}: file_format must be 'text' or 'tfrecord_gzip', not {file_format!r}."
        )
    if not tf.io.gfile.exists(path):
        raise ValueError(f"Column {key!r}: vocabulary_file {path!r} does not exist.")
    words: list[Any]
    try:
        if file_format == "tfrecord_gzip":
            with tf.init_scope():
                batches = tf.data.TFRecordDataset(path, "GZIP").batch(1 << 16)
                words = [word for batch in batches.as_numpy_iterator() for word in batch]
        else:
            with tf.io.gfile.GFile(path, "rb") as file:
                lines = file.read().decode("utf-8-sig").replace("\r", "\n").split("\n")
            words = [line for line in lines if line]
        return [int(word) for word in words] if dtype.is_integer else words
    except (ValueError, tf.errors.OpError) as error:
        layout = "gzip TFRecord" if file_format == "tfrecord_gzip" else "UTF-8 text"
        raise ValueError(
            f"Column {key!r}: cannot read vocabulary_file {path!r}: {error}. Save it as {layout} "
            f"with one {'integer' if dtype.is_integer else 'word'} per entry."
        ) from None


def categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Iterable[Any] | Vocabulary,
    dtype: tf.DType | None = None,
    default_value: int = ABSENT_ID,
    num_oov_buckets: int = 0,
) -> VocabularyListCategoricalColumn:
    """Ids by position in a list of strings or integers.

    An unknown value is hashed into one of `num_oov_buckets` further ids, or else becomes
    `default_value`, whose -1 means no value. In dense input, "" and -1 mean no value too.
    `Vocabulary()` in place of the list leaves it for `adapt` to learn.
    """
    checks.key(key)
    words: Any = vocabulary_list
    if isinstance(vocabulary_list, Vocabulary):
        found = tf.as_dtype(dtype or tf.string)
    else:
        words = _checked_words(key, "vocabulary_list", vocabulary_list)
        found = tf.int64 if isinstance(words[0], int) else tf.string
    dtype = found if dtype is None else checks.category_dtype(key, dtype)
    if dtype.is_integer != found.is_integer:
        raise ValueError(
            f"Column {key!r}: dtype is {dtype.name}, but the vocabulary holds values such as "
            f"{words[0]!r}. Make them agree, or leave dtype out."
        )
    buckets = _checked_oov_buckets(key, num_oov_buckets, default_value != ABSENT_ID)
    return VocabularyListCategoricalColumn(key, words, dtype, int(default_value), buckets)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    dtype: tf.DType = tf.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
) -> VocabularyFileCategoricalColumn:
    """Like `categorical_column_with_vocabulary_list`, with the list read from a file, now.

    The file is UTF-8 text with one value per line, of which empty ones are skipped, or
    `"tfrecord_gzip"` if `file_format` or a name ending in `tfrecord.gz` says so.
    `vocabulary_size` takes only the first values. A saved model does not need the file.
    """
    dtype = checks.category_dtype(checks.key(key), dtype)
    buckets = _checked_oov_buckets(key, num_oov_buckets, default_value is not None)
    path = os.fsdecode(vocabulary_file or "")
    if file_format is None and path.endswith("tfrecord.gz"):
        file_format = "tfrecord_gzip"
    listed = _read_words(key, path, file_format, dtype)
    if vocabulary_size is not None:
        size = checks.count(key, "vocabulary_size", vocabulary_size)
        if size > len(listed):
            raise ValueError(
                f"Column {key!r}: vocabulary_size is {size}, but {path!r} has {len(listed)} "
                "values. Lower it, or leave it out."
            )
        listed = listed[:size]
    words = _checked_words(key, f"vocabulary_file {path!r}", listed)
    default = ABSENT_ID if default_value is None else int(default_value)
    return VocabularyFileCategoricalColumn(key, words, dtype, default, buckets, path)
