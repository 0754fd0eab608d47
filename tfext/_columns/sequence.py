"""Columns whose values keep their order, one step each."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.categorical import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
)
from tfext._columns.normalizers import check_normalizer, if_open
from tfext._columns.numeric import as_numbers, checked_shape
from tfext._columns.placeholders import Vocabulary
from tfext._columns.protocol import (
    Cache,
    CategoricalColumn,
    SequenceDenseColumn,
    Spec,
    State,
    built_in,
)
from tfext._columns.vocabulary import (
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)
from tfext._core.tensors import ABSENT_ID, sparse_where


@built_in
class SequenceCategoricalColumn(CategoricalColumn):
    categorical_column: Any

    @property
    def name(self) -> str:
        return self.categorical_column.name

    @property
    def parse_example_spec(self) -> Spec:
        return self.categorical_column.parse_example_spec

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        return self.IdWeightPair(as_steps(transformation_cache.get(self, state_manager)), None)


@built_in
class SequenceNumericColumn(SequenceDenseColumn):
    key: str
    shape: tuple[int, ...] = (1,)
    default_value: float = 0.0
    dtype: tf.DType = tf.float32
    normalizer_fn: Callable[[tf.SparseTensor], tf.SparseTensor] | None = None

    @property
    def name(self) -> str:
        return self.key

    @property
    def parse_example_spec(self) -> Spec:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape)

    @property
    def _open_part(self) -> Any:
        return if_open(self.normalizer_fn)

    def create_state(self, state_manager: State) -> None:
        self._check_adapted()

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        self._check_adapted()
        values = as_numbers(self.key, self.dtype, transformation_cache.get(self.key, state_manager))
        if not isinstance(values, tf.SparseTensor):
            values = sparse_where(values, tf.equal(values, values))  # Only NaN is padding.
        return values if self.normalizer_fn is None else self.normalizer_fn(values)

    def get_sequence_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> Any:
        values = tf.cast(transformation_cache.get(self, state_manager), tf.float32)
        dense = tf.sparse.to_dense(tf.sparse.reorder(values), float(self.default_value))
        width, shape = math.prod(self.shape), tf.shape(dense)
        # Rank 2 input holds each row's steps end to end.
        per_step = width if values.shape.rank == 2 else 1
        steps = tf.reshape(dense, [shape[0], shape[1] // per_step, *self.shape])
        return self.TensorSequenceLengthPair(steps, -(-lengths_of(values) // per_step))


def is_sequence(column: Any) -> bool:
    """Whether the column is, or wraps, one of the sequence columns."""
    if isinstance(column, SequenceCategoricalColumn | SequenceNumericColumn):
        return True
    return hasattr(column, "categorical_column") and is_sequence(column.categorical_column)


def check_layer(column: Any, sequence: bool) -> None:
    """Refuses a sequence where a row is wanted, and the other way round."""
    if sequence and not is_sequence(column):
        raise ValueError(
            f"Column {column.name!r} is not a sequence. Make it from a sequence_categorical_"
            "column_with_* function, or give it to DenseFeatures."
        )
    if is_sequence(column) and not sequence:
        raise ValueError(
            f"Column {column.name!r} is a sequence. Give it to SequenceFeatures, or make it "
            "from a categorical_column_with_* function."
        )


def as_steps(values: tf.SparseTensor) -> tf.SparseTensor:
    """`values` as `[B, T, values per step]`."""
    shape = values.dense_shape
    steps = tf.stack([shape[0], shape[1], tf.reduce_prod(shape[2:])])
    if values.shape.rank == 2:  # sparse.reshape refuses a batch without steps.
        return tf.SparseTensor(tf.pad(values.indices, [[0, 0], [0, 1]]), values.values, steps)
    return values if values.shape.rank == 3 else tf.sparse.reshape(values, steps)


def lengths_of(values: tf.SparseTensor) -> tf.Tensor:
    """Each row's length: up to its last step that has a value."""
    rows, steps = values.indices[:, 0], values.indices[:, 1]
    return tf.maximum(tf.math.unsorted_segment_max(steps + 1, rows, values.dense_shape[0]), 0)


def sequence_numeric_column(
    key: str,
    shape: int | Sequence[int] = (1,),
    default_value: float = 0.0,
    dtype: tf.DType = tf.float32,
    normalizer_fn: Callable[[tf.SparseTensor], tf.SparseTensor] | None = None,
) -> SequenceNumericColumn:
    """A sequence of numbers, `shape` of them per step, padded with `default_value`.

    In dense input zeros are real values and NaN is padding; beside other columns, a dense
    feature takes its lengths from them. `normalizer_fn` maps a `tf.SparseTensor` to another.
    """
    shape = checked_shape(checks.key(key), shape)
    check_normalizer(key, normalizer_fn, shape)
    dtype = checks.number_dtype(key, dtype)
    return SequenceNumericColumn(key, shape, default_value, dtype, normalizer_fn)


def sequence_categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: tf.DType = tf.string
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_hash_bucket` gives."""
    return SequenceCategoricalColumn(
        categorical_column_with_hash_bucket(key, hash_bucket_size, dtype)
    )


def sequence_categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_identity` gives."""
    return SequenceCategoricalColumn(
        categorical_column_with_identity(key, num_buckets, default_value)
    )


def sequence_categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Iterable[Any] | Vocabulary,
    dtype: tf.DType | None = None,
    default_value: int = ABSENT_ID,
    num_oov_buckets: int = 0,
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_vocabulary_list` gives."""
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_list(
            key, vocabulary_list, dtype, default_value, num_oov_buckets
        )
    )


def sequence_categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: tf.DType = tf.string,
) -> SequenceCategoricalColumn:
    """A sequence of the ids that `categorical_column_with_vocabulary_file` gives."""
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_file(
            key, vocabulary_file, vocabulary_size, dtype, default_value, num_oov_buckets
        )
    )
