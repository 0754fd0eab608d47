"""Ids from a list or a file of known values."""

import collections
import dataclasses
import functools
import numbers
import os
import pathlib
import re
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, State, StateManager
from tfext._columns.built_in import Key, built_in, raw_key
from tfext._columns.categorical import KeyedColumn
from tfext._columns.protocol import (
    Column,
    Encoder,
    Fingerprint,
    Statistics,
    Unmovable,
    check_adapted,
    check_alike,
)
from tfext._columns.running import Joined, LayerState, as_text
from tfext._columns.serialization import OPTIONAL, Value
from tfext._columns.texts import Cleaned
from tfext._compat import eager_mode
from tfext._core import ABSENT_ID, Feature, Field, file_system, one_of, read_bytes, show

# Words are kept as text, which JSON can hold, and bytes that are not UTF-8 survive the trip.
KEEP_BYTES = "surrogateescape"


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary(Value):
    """A `vocabulary_list` for `adapt` to learn.

    The values are strings unless the column has an integer `dtype`. "" and -1 are never listed.

    >>> paid = fc.categorical_column_with_vocabulary_list("paid", fc.Vocabulary(order="sorted"))
    >>> fc.adapt(paid, {"paid": ["yes", "no", "yes"]}).vocabulary_list
    ('no', 'yes')

    Args:
        top_k: How many of the commonest values to keep at most.
        min_count: How often a value must occur to be kept.
        order: "count" lists the commonest first, and ties in sorted order. Use "sorted" for a
            label, so that its classes do not swap when their counts do.
    """

    top_k: int | None = None
    min_count: int = 1
    order: str = "count"

    def __post_init__(self) -> None:
        if self.top_k is not None:
            self._check_count("top_k")
        self._check_count("min_count")
        one_of("order", self.order, ["count", "sorted"])


def _positions(column: CategoricalColumn, values: tf.Tensor, state: State | None) -> tf.Tensor:
    """Each value's place in the column's vocabulary, or its `default_value`."""
    state = state or StateManager()
    column.create_state(state)  # tf_keras creates no state for a column's parents.
    table = state.get_resource(column, "vocabulary")
    return table.lookup(tf.cast(values, tf.int64) if column.dtype.is_integer else values)


def _listed(joined: Joined, state: State) -> tf.Tensor:
    if isinstance(state, LayerState) and (found := state.joint_positions(joined)) is not None:
        return found
    pairs = zip(joined.columns, joined.parts, strict=True)
    return joined.join([_positions(column, part, state) for column, part in pairs])


def _listed_or_bucket(joined: Joined, state: State) -> tf.Tensor:
    ids = _listed(joined, state)
    first = joined.spread([len(column.vocabulary_list) for column in joined.columns])
    buckets = joined.hash([column.num_oov_buckets for column in joined.columns])
    return tf.where(ids < 0, first + buckets, ids)


@built_in
class VocabularyListCategoricalColumn(KeyedColumn):
    key: Key
    vocabulary_list: Any  # A tuple, or a Vocabulary until it is adapted.
    dtype: tf.DType = tf.string
    default_value: int = ABSENT_ID
    num_oov_buckets: int = 0
    learned_by: Vocabulary | None = dataclasses.field(
        default=None, kw_only=True, compare=False, repr=False, metadata=OPTIONAL
    )
    # How many values it listed before `adapt` first extended it. A new cross starts from this.
    extended_after: int | None = dataclasses.field(
        default=None, kw_only=True, compare=False, repr=False, metadata=OPTIONAL
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.key, Cleaned) and self._words and self.learned_by is None:
            self.key.check_vocabulary([str(word) for word in self._words])
        is_row = self.default_value >= 0 and (
            self._unlearned or self.default_value < len(self._words)
        )
        if self.dropout and not (self.num_oov_buckets or is_row):
            raise ValueError(
                f"Column {self.name!r}: dropout trains the row of unknown values, and there is "
                "none. Set num_oov_buckets=1, or a default_value that is one of its ids."
            )

    @property
    def num_buckets(self) -> int:
        if self._unlearned:
            check_adapted(self)
        return len(self.vocabulary_list) + self.num_oov_buckets

    @property
    def _unlearned(self) -> Vocabulary | None:
        return self.vocabulary_list if isinstance(self.vocabulary_list, Vocabulary) else None

    @property
    def _words(self) -> tuple[str | int, ...]:
        return () if self._unlearned else self.vocabulary_list

    @functools.cached_property
    def _negative_words(self) -> frozenset[int]:
        integers = self._words if self.dtype.is_integer else ()
        return frozenset(word for word in integers if not isinstance(word, str) and word < 0)

    def fields(self) -> list[Field]:
        fields = [dataclasses.replace(f, listed=self._negative_words) for f in super().fields()]
        if ABSENT_ID in self._negative_words:
            return [dataclasses.replace(field, sparse=True) for field in fields]
        if self.dtype == tf.string and self._words:
            words, hashed = self.vocabulary_list, self.num_oov_buckets > 1
            return [dataclasses.replace(field, words=words, hashed=hashed) for field in fields]
        return fields

    def encoder(self) -> Encoder:
        awaited = self._unlearned
        size = f"{awaited} of {self.dtype.name} + {self.num_oov_buckets}" if awaited else None
        if self.num_oov_buckets:
            return self._encoder(_listed_or_bucket, never_negative=True, shared_size=size)
        return self._encoder(_listed, shared_size=size)

    def _values_to_encode(self, cache: Cache, state: State) -> Feature | None:
        is_checked = self.default_value >= self.num_buckets  # As the ids of a column alone are.
        return None if is_checked else super()._values_to_encode(cache, state)

    def statistics(self) -> Statistics:
        if self._unlearned:
            return self._statistics("vocabulary, not adapted", unlearned=self._unlearned)
        return self._statistics(
            f"vocabulary of {len(self._words):,}",
            words=self._words,
            knows=self._knows,
            ids_may_swap=bool(self.learned_by and self.learned_by.order == "count"),
        )

    def _knows(self, values: tf.Tensor, state: State) -> tf.Tensor:
        strict = dataclasses.replace(self, default_value=ABSENT_ID, dropout=0.0)
        return _positions(strict, values, state) >= 0

    def _id_rule(self) -> object:
        return ["vocabulary", self.vocabulary_list]

    def fingerprint(self) -> Fingerprint:
        return Column.fingerprint(_on_raw_key(self))

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        old_words = old.statistics().words
        check_alike(_on_raw_key(self), _on_raw_key(old), state, old_state, same_class=not old_words)
        if old.dtype.is_integer != self.dtype.is_integer:
            raise Unmovable(f"its values were {old.dtype.name}")
        buckets = np.arange(self.num_oov_buckets) + len(old_words)
        has_same_buckets = old.num_oov_buckets == self.num_oov_buckets
        return np.append(word_map(self._words, old_words), np.where(has_same_buckets, buckets, -1))

    def _unknown_ids(self, values: tf.Tensor, state: State) -> tf.Tensor:
        if not self.num_oov_buckets:
            return tf.constant(self.default_value, tf.int64)
        buckets = tf.strings.to_hash_bucket_fast(as_text(values), self.num_oov_buckets)
        return len(self.vocabulary_list) + buckets

    def create_state(self, state_manager: State) -> None:
        check_adapted(self)
        if state_manager.has_resource(self, "vocabulary"):
            return
        with tf.init_scope():
            if self.dtype.is_integer:
                words = tf.constant(self.vocabulary_list, tf.int64)
            else:
                words = tf.constant([w.encode(errors=KEEP_BYTES) for w in self.vocabulary_list])
            positions = tf.range(len(self.vocabulary_list), dtype=tf.int64)
            table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(words, positions), self.default_value
            )
        state_manager.add_resource(self, "vocabulary", table)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "VocabularyListCategoricalColumn":
        return categorical_column_with_vocabulary_list(**fields)


def _on_raw_key(column: Column) -> Column:
    """A listed word means the same whether or not values are cleaned to match it."""
    if not isinstance(column, VocabularyListCategoricalColumn) or column.num_oov_buckets:
        return column
    is_cleaned = isinstance(column.key, Cleaned)
    return dataclasses.replace(column, key=raw_key(column.key)) if is_cleaned else column


def word_map(words: Iterable[object], old_words: Sequence[object]) -> np.ndarray:
    """The place of each word among the old ones, or -1."""
    places = {word: at for at, word in enumerate(old_words)}
    return np.array([places.get(word, -1) for word in words], np.int64)


def as_words(values: Iterable[Any]) -> tuple[Any, ...]:
    """The values as a vocabulary lists them: bytes become text."""
    return tuple(v.decode(errors=KEEP_BYTES) if isinstance(v, bytes) else v for v in values)


def _checked_words(
    key: str, source: str, vocabulary: Iterable[Any] | None
) -> tuple[str | int, ...]:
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


def _oov_buckets(key: str, num_oov_buckets: int | None, has_default: bool) -> int:
    if num_oov_buckets and has_default:
        raise ValueError(f"Column {key!r}: give num_oov_buckets or default_value, not both.")
    return checks.count(key, "num_oov_buckets", num_oov_buckets or 0, least=0)


def categorical_column_with_vocabulary_list(
    key: Key,
    vocabulary_list: Iterable[str | bytes | int] | Vocabulary,
    dtype: tf.DType | None = None,
    default_value: int = ABSENT_ID,
    num_oov_buckets: int = 0,
    *,
    dropout: float = 0.0,
    name: str | None = None,
) -> VocabularyListCategoricalColumn:
    """Ids by position in a list. In dense input, "" and -1 mean no value.

    `dropout` needs an id for unknown values: `num_oov_buckets`, or a `default_value` that is an id.
    All columns of a layer that read this one lose the same values, and
    `keras.utils.set_random_seed` repeats the draw. `input_layer` and `linear_model` drop nothing.

    >>> size = fc.categorical_column_with_vocabulary_list("size", ["S", "M"], num_oov_buckets=1)
    >>> tfext.layers.DenseFeatures([fc.indicator_column(size)])({"size": ["XL"]}).numpy()
    array([[0., 0., 1.]], dtype=float32)

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        vocabulary_list: Distinct strings or integers, or a `Vocabulary()` for `adapt` to learn.
        dtype: `tf.string` or an integer type; by default that of the list.
        default_value: The id of an unknown value. -1 is none.
        num_oov_buckets: How many further ids unknown values are hashed into instead.
        dropout: The share of values that count as unknown in training, to train their row.
        name: The column's name; by default the key's.
    """
    column = checks.key(key)
    words: Any = vocabulary_list
    if isinstance(vocabulary_list, Vocabulary):
        found = checks.category_dtype(key, dtype or tf.string)
    else:
        words = _checked_words(column, "vocabulary_list", vocabulary_list)
        found = tf.int64 if isinstance(words[0], int) else tf.string
    dtype = checks.category_dtype(key, found if dtype is None else dtype)
    if dtype.is_integer != found.is_integer:
        fix = "Make them agree, or leave dtype out" if isinstance(key, str) else "Make them agree"
        raise ValueError(
            f"Column {column!r}: dtype is {dtype.name}, but the vocabulary holds values such as "
            f"{words[0]!r}. {fix}."
        )
    buckets = _oov_buckets(column, num_oov_buckets, default_value != ABSENT_ID)
    return VocabularyListCategoricalColumn(
        key, words, dtype, int(default_value), buckets, dropout=dropout, given_name=name
    )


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


def _path_of(file: str | os.PathLike[str] | tf.Tensor | tf.saved_model.Asset) -> str:
    given: Any = file.asset_path if isinstance(file, tf.saved_model.Asset) else file
    return os.fsdecode((given.numpy() if tf.is_tensor(given) else given) or "")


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
        copy = pathlib.Path(folder, "words")
        copy.write_bytes(content)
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
    """Warns of a word that ends in white space.

    It stays, since data may be padded too, and leaving a line out would move the later ids.
    """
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

    Values match the file's lines byte for byte, apart from a byte order mark. White space at the
    end of a line is kept, with a warning.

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
    buckets = _oov_buckets(column, num_oov_buckets, default_value is not None)
    path = _path_of(vocabulary_file)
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
    words = _checked_words(column, f"vocabulary_file {path!r}", listed)
    default = ABSENT_ID if default_value is None else int(default_value)
    return VocabularyFileCategoricalColumn(
        key, words, dtype, default, buckets, path, dropout=dropout, given_name=name
    )


class JointVocabulary:
    """The small vocabularies of a wide layer as one lookup table, for an export.

    TensorFlow traces three functions to save each table, and passes it through every signature. A
    request also takes an op for each. The joint table holds each word behind the number of its
    column, as in "3:red".
    """

    _MIN_COLUMNS = 32  # With fewer, joining each value to its prefix costs more than it saves.
    _MAX_WORDS = 10_000

    def __init__(self, columns: list[VocabularyListCategoricalColumn]) -> None:
        self._prefixes: dict[CategoricalColumn, str] = {c: f"{n}:" for n, c in enumerate(columns)}
        words = [f"{self._prefixes[c]}{word}" for c in columns for word in c.vocabulary_list]
        positions = [at for column in columns for at in range(len(column.vocabulary_list))]
        initializer = tf.lookup.KeyValueTensorInitializer(
            [word.encode(errors=KEEP_BYTES) for word in words], positions, tf.string, tf.int64
        )
        self.table = tf.lookup.StaticHashTable(initializer, ABSENT_ID)

    @classmethod
    def of(cls, columns: Iterable[Column]) -> Self | None:
        """One vocabulary for the small ones among these columns, if they are many."""
        listing = [c for c in columns if isinstance(c, VocabularyListCategoricalColumn)]
        small = [column for column in listing if len(column.vocabulary_list) <= cls._MAX_WORDS]
        return cls(small) if len(small) >= cls._MIN_COLUMNS else None

    def positions(self, joined: Joined) -> tf.Tensor | None:
        """Each value's place in its column's vocabulary, or its default. None for other columns."""
        prefixes = [self._prefixes.get(column) for column in joined.columns]
        if None in prefixes:
            return None
        values = joined.values if joined.values.dtype == tf.string else joined.integers
        found = self.table.lookup(tf.add(tf.gather(prefixes, joined.owners), as_text(values)))
        defaults = joined.spread([column.default_value for column in joined.columns])
        return tf.where(found < 0, defaults, found)
