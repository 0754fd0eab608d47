"""Columns that pool a categorical column's ids into one vector per row, or per step."""

import abc
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.protocol import (
    Cache,
    DenseColumn,
    SequenceDenseColumn,
    Spec,
    State,
    built_in,
)
from tfext._columns.sequence import check_layer, is_sequence, lengths_of

COMBINERS = ("mean", "sqrtn", "sum")


class PooledColumn(DenseColumn, SequenceDenseColumn):
    """Pools by row, or by step if `categorical_column` is a sequence."""

    categorical_column: Any

    @property
    def parse_example_spec(self) -> Spec:
        return self.categorical_column.parse_example_spec

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column]

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        check_layer(self, sequence=False)
        return self._dense(transformation_cache, state_manager, axes=1)

    def get_sequence_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> Any:
        check_layer(self, sequence=True)
        ids, _ = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        dense = self._dense(transformation_cache, state_manager, axes=2)
        return self.TensorSequenceLengthPair(dense, lengths_of(ids))

    @abc.abstractmethod
    def _dense(self, transformation_cache: Cache, state_manager: State, axes: int) -> tf.Tensor:
        """One vector for each position along the first `axes` axes of the ids."""


def weights_of(ids: tf.SparseTensor, weights: tf.SparseTensor | None) -> tf.Tensor:
    """`[N]` weights, which are ones for a column without any."""
    if weights is None:
        return tf.ones_like(ids.values, tf.float32)
    return tf.cast(weights.values, tf.float32)


def checked_combiner(owner: str, combiner: str | None) -> str:
    if combiner is not None and combiner not in COMBINERS:
        raise ValueError(f"{owner} must be one of {COMBINERS}, but got {combiner!r}.")
    return combiner or "mean"


def pool(
    column: Any,
    pair: Any,
    table: tf.Variable,
    combiner: str,
    *,
    offset: int = 0,
    axes: int = 1,
    max_norm: float | None = None,
    safe: bool = True,
) -> tf.Tensor:
    """Combines the rows of `table`, counted from `offset`, that `column` named in `pair`.

    A position without ids gets zeros. Negative ids are skipped, and if `safe`, so are weights of
    zero or less under a combiner that divides by them.
    """
    sparse, weights = pair[0], weights_of(*pair)
    ids = tf.cast(sparse.values, tf.int64)
    ids = checks.ids_in_range(ids, None, column.num_buckets, [column.name])
    keep = (ids >= 0) & (weights > 0) if safe and combiner != "sum" else ids >= 0
    ids, positions = ids[keep], sparse.indices[:, :axes][keep]
    weights = weights[keep][:, None]

    def total(values: tf.Tensor) -> tf.Tensor:
        shape = [*tf.unstack(sparse.dense_shape[:axes], axes), values.shape[1]]
        return tf.scatter_nd(positions, values, tf.stack(shape))

    rows = tf.gather(table, ids + offset)
    if max_norm is not None:
        rows = tf.clip_by_norm(rows, max_norm, axes=[1])
    if combiner == "sum":
        return total(rows * weights)
    size = total(weights) if combiner == "mean" else tf.sqrt(total(tf.square(weights)))
    return tf.math.divide_no_nan(total(rows * weights), size)


@built_in
class IndicatorColumn(PooledColumn):
    categorical_column: Any

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([1, self.categorical_column.num_buckets])

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        column, axes = self.categorical_column, 2 if is_sequence(self) else 1
        sparse, weights = column.get_sparse_tensors(transformation_cache, state_manager)
        ids = tf.cast(sparse.values, tf.int64)
        keep = (ids >= 0) & (ids < column.num_buckets)
        positions = tf.concat([sparse.indices[:, :axes], ids[:, None]], axis=1)
        shape = tf.stack([*tf.unstack(sparse.dense_shape[:axes], axes), column.num_buckets])
        return tf.scatter_nd(positions[keep], weights_of(sparse, weights)[keep], shape)

    def _dense(self, transformation_cache: Cache, state_manager: State, axes: int) -> tf.Tensor:
        return transformation_cache.get(self, state_manager)


def indicator_column(categorical_column: Any) -> IndicatorColumn:
    """A multi-hot vector: how often each id occurs, or the sum of its weights."""
    return IndicatorColumn(checks.categorical("indicator_column", categorical_column))
