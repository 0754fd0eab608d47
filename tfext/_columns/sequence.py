"""Columns whose values keep their order, one step each."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    IdsAndWeights,
    SequenceDenseColumn,
    State,
    StepsAndLengths,
)
from tfext._columns.built_in import Key, ReadsIds, built_in
from tfext._columns.categorical import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
)
from tfext._columns.dynamic import categorical_column_with_dynamic_vocabulary
from tfext._columns.normalizers import check_normalizer, if_unlearned
from tfext._columns.numeric import NormalizedColumn
from tfext._columns.protocol import Encoder, Statistics, check_adapted
from tfext._columns.vocabulary import (
    Vocabulary,
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)
from tfext._core import ABSENT_ID, Feature, Field, as_sparse, as_steps


@built_in
class SequenceCategoricalColumn(ReadsIds, CategoricalColumn):
    categorical_column: CategoricalColumn

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def encoder(self) -> Encoder:
        return dataclasses.replace(super().encoder(), is_sequence=True)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        return transformation_cache.get(self.categorical_column, state_manager)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: State
    ) -> IdsAndWeights:
        return self.IdWeightPair(as_steps(transformation_cache.get(self, state_manager)), None)


@built_in
class SequenceNumericColumn(NormalizedColumn, SequenceDenseColumn):
    key: Key
    shape: tuple[int, ...] = (1,)
    default_value: float = 0.0
    dtype: tf.DType = tf.float32
    normalizer_fn: Callable[[tf.SparseTensor], tf.SparseTensor] | None = None

    @property
    def _field(self) -> Field:
        return Field(self.name, self.dtype, None, keeps_padding=True)

    def encoder(self) -> Encoder:
        return Encoder(is_sequence=True, padding=float(self.default_value))

    def statistics(self) -> Statistics:
        unlearned = if_unlearned(self.normalizer_fn)
        return Statistics("numbers", unlearned, self._if_derived(self._field))

    def fields(self) -> list[Field]:
        size = math.prod(self.shape)
        return [
            dataclasses.replace(f, keeps_padding=True, step_size=size) for f in super().fields()
        ]

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        check_adapted(self)
        feature = transformation_cache.get(self.key, state_manager)
        if not isinstance(self.key, str):
            feature = as_sparse(feature)
        values = checks.as_numbers(self.name, self.dtype, feature)
        if isinstance(values, tf.SparseTensor):
            values = self._field.without_absent(values)
        else:
            values = as_sparse(values, tf.equal(values, values))  # Only NaN is padding.
        return values if self.normalizer_fn is None else self.normalizer_fn(values)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: State
    ) -> StepsAndLengths:
        values = tf.cast(transformation_cache.get(self, state_manager), tf.float32)
        dense = tf.sparse.to_dense(tf.sparse.reorder(values), float(self.default_value))
        width, shape = math.prod(self.shape), tf.shape(dense)
        steps = tf.reshape(dense, [shape[0], tf.reduce_prod(shape[1:]) // width, *self.shape])
        # Rank 2 input holds each row's steps end to end. Otherwise its second axis counts them.
        per_step = width if values.shape.rank == 2 else 1
        return self.TensorSequenceLengthPair(steps, (lengths_of(values) + per_step - 1) // per_step)


def lengths_of(values: tf.SparseTensor) -> tf.Tensor:
    """Each row's length: up to its last step that has a value."""
    rows, steps = values.indices[:, 0], values.indices[:, 1]
    return tf.maximum(tf.math.unsorted_segment_max(steps + 1, rows, values.dense_shape[0]), 0)


def sequence_numeric_column(
    key: Key,
    shape: int | Sequence[int] = (1,),
    default_value: float = 0.0,
    dtype: tf.DType = tf.float32,
    normalizer_fn: Callable[[tf.SparseTensor], tf.SparseTensor] | None = None,
    *,
    name: str | None = None,
) -> SequenceNumericColumn:
    """A sequence of numbers, for `SequenceFeatures`.

    Zero is a value, and NaN is missing. A dense feature takes its lengths from the layer's other
    columns; alone, it ends where NaN begins.

    As in TensorFlow, steps that hold more numbers than `shape` are laid end to end, but count once
    in the length.

    >>> layer = tfext.layers.SequenceFeatures([fc.sequence_numeric_column("paid")])
    >>> layer({"paid": [[3, 0], [5]]})[0].numpy().tolist()
    [[[3.0], [0.0]], [[5.0], [0.0]]]

    Args:
        key: The feature's name, or a `time_part` of one.
        shape: How many numbers each step has.
        default_value: Fills missing steps, and those past a row's end.
        dtype: The feature's integer or float type.
        normalizer_fn: Maps a `tf.SparseTensor` to another.
        name: The column's name; by default the key's.
    """
    column = checks.number_key(key)
    shape, dtype = checks.shape(column, shape), checks.number_dtype(column, dtype)
    check_normalizer(column, normalizer_fn, shape)
    return SequenceNumericColumn(key, shape, default_value, dtype, normalizer_fn, given_name=name)


def sequence_categorical_column_with_hash_bucket(
    key: Key, hash_bucket_size: int, dtype: tf.DType = tf.string, *, name: str | None = None
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_hash_bucket` gives.

    >>> seen = fc.embedding_column(fc.sequence_categorical_column_with_hash_bucket("seen", 99), 8)

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        hash_bucket_size: The number of ids.
        dtype: `tf.string` or an integer type.
        name: The column's name; by default the key's.
    """
    return SequenceCategoricalColumn(
        categorical_column_with_hash_bucket(key, hash_bucket_size, dtype, name=name)
    )


def sequence_categorical_column_with_identity(
    key: Key, num_buckets: int, default_value: int | None = None, *, name: str | None = None
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_identity` gives.

    >>> days = fc.indicator_column(fc.sequence_categorical_column_with_identity("days", 7))

    Args:
        key: The feature's name, or a `time_part` of one.
        num_buckets: The integers lie in `[0, num_buckets)`.
        default_value: The id of any other integer. Without it, such a one is an error.
        name: The column's name; by default the key's.
    """
    return SequenceCategoricalColumn(
        categorical_column_with_identity(key, num_buckets, default_value, name=name)
    )


def sequence_categorical_column_with_vocabulary_list(
    key: Key,
    vocabulary_list: Iterable[str | bytes | int] | Vocabulary,
    dtype: tf.DType | None = None,
    default_value: int = ABSENT_ID,
    num_oov_buckets: int = 0,
    *,
    dropout: float = 0.0,
    name: str | None = None,
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_vocabulary_list` gives.

    >>> moves = fc.sequence_categorical_column_with_vocabulary_list("moves", ["view", "buy"])

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        vocabulary_list: Distinct strings or integers, or a `Vocabulary()` for `adapt` to learn.
        dtype: `tf.string` or an integer type; by default that of the list.
        default_value: The id of an unknown value. -1 is none.
        num_oov_buckets: How many further ids unknown values are hashed into instead.
        dropout: The share of values that count as unknown in training, to train their row.
        name: The column's name; by default the key's.
    """
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_list(
            key, vocabulary_list, dtype, default_value, num_oov_buckets, dropout=dropout, name=name
        )
    )


def sequence_categorical_column_with_vocabulary_file(
    key: Key,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: tf.DType = tf.string,
    *,
    dropout: float = 0.0,
    name: str | None = None,
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_vocabulary_file` gives.

    >>> tf.io.write_file("moves.txt", "view\\nbuy\\n")
    >>> moves = fc.sequence_categorical_column_with_vocabulary_file("moves", "moves.txt")

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        vocabulary_file: A text file with one value per line.
        vocabulary_size: How many of its first values to take; by default all.
        num_oov_buckets: How many further ids unknown values are hashed into.
        default_value: The id of an unknown value instead. By default it has none.
        dtype: `tf.string` or an integer type.
        dropout: The share of values that count as unknown in training, to train their row.
        name: The column's name; by default the key's.
    """
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_file(
            key,
            vocabulary_file,
            vocabulary_size,
            dtype,
            default_value,
            num_oov_buckets,
            dropout=dropout,
            name=name,
        )
    )


def sequence_categorical_column_with_dynamic_vocabulary(
    key: Key, capacity: int, **options: Any
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_dynamic_vocabulary` gives.

    >>> seen = fc.sequence_categorical_column_with_dynamic_vocabulary("seen", 1000, min_count=2)

    Args:
        key: The feature's name.
        capacity: How many values have an id at a time.
        **options: The other arguments of that function.
    """
    return SequenceCategoricalColumn(
        categorical_column_with_dynamic_vocabulary(key, capacity, **options)
    )
