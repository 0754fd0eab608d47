"""Sums gradients over repeated rows and over replicas, and clips them.

The gradient of a sharded table arrives summed over the workers, and names only this one's rows.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfext import _native
from tfext._compat import (
    Gradient,
    Original,
    Variable,
    compiling_with_xla,
    layout_of,
    shard_of,
    wrap,
)
from tfext._core import declare_distinct, is_distinct, sum_rows

# Gives the gradients with which a step goes on, for those that it was given and their variables.
Preparation: TypeAlias = Callable[[Sequence[Gradient], Sequence[Variable]], Sequence[Gradient]]


def prepare_and_clip(optimizer: keras.Optimizer, prepare: Preparation) -> None:
    """Makes one optimizer start each step with `prepare`, and clip each column of a table alone.

    Keras does not say whose gradients it clips, so ours are clipped just after, where it does.
    """

    def apply(original: Original, grads: Sequence[Gradient], variables: list[Variable]) -> None:
        original(prepare(grads, variables), variables)

    def update(
        original: Original, grads: Sequence[Gradient], variables: list[Variable], rate: tf.Tensor
    ) -> None:
        original(_clip(optimizer, grads, variables), variables, rate)

    wrap(optimizer, "_backend_apply_gradients", apply)
    wrap(optimizer, "_clip_gradients", lambda original, grads: grads)
    wrap(optimizer, "_backend_update_step", update)


def sum_repeated_rows(gradient: tf.IndexedSlices, table: tf.Variable) -> tf.IndexedSlices:
    """An equal gradient that names each row at most once."""
    if _native.may_use(table):
        summands = _native.summands_of(gradient, table.shape.as_list())
        ids, rows = summands.summed()
        declare_distinct(ids, parts={0})
        # Unless it is changed, an update kernel starts from the summands, and these ops are pruned.
        return _native.note_summands(tf.IndexedSlices(rows, ids, gradient.dense_shape), summands)
    ids = tf.reshape(gradient.indices, [-1])
    if table.shape[0] <= tf.int32.max:
        ids = tf.cast(ids, tf.int32)
    row_shape = table.shape[1:]
    rows = tf.reshape(gradient.values, [tf.size(ids), row_shape.num_elements()])
    if compiling_with_xla():
        ids, rows = _sum_by_sorting(ids, rows, table.shape[0])
    elif not is_distinct(gradient.indices):
        ids, rows = _sum_by_hashing(ids, rows)
    return tf.IndexedSlices(tf.reshape(rows, [tf.size(ids), *row_shape]), ids, gradient.dense_shape)


def _sum_by_hashing(ids: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, targets = tf.unique(ids, tf.int64)
    sources, ones = tf.range(tf.size(ids, tf.int64)), tf.ones_like(ids, rows.dtype)
    return distinct, sum_rows(rows, sources, targets, tf.size(distinct), ones)


def _sum_by_sorting(ids: tf.Tensor, rows: tf.Tensor, height: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Keeps the gradient's length, since no shape in an XLA program may depend on values.

    The padding holds zeros and names the row past the table's end, which XLA does not write.
    """
    order = tf.argsort(ids)
    ids = tf.gather(ids, order)
    is_first = tf.not_equal(ids, tf.pad(ids, [[1, 0]], constant_values=-1)[:-1])
    targets = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    sums = tf.math.unsorted_segment_sum(tf.gather(rows, order), targets, tf.size(ids))
    padding = tf.fill(tf.shape(ids), tf.constant(height, ids.dtype))
    return tf.tensor_scatter_nd_update(padding, targets[:, None], ids), sums


def sum_over_replicas(
    gradients: Sequence[Gradient], variables: Sequence[Variable]
) -> list[Gradient]:
    """Turns this replica's gradients into those of the whole batch."""
    whole = {at: gradients[at] for at, variable in enumerate(variables) if not shard_of(variable)}
    replica = tf.distribute.get_replica_context()
    if not whole or replica is None or replica.num_replicas_in_sync == 1:
        return list(gradients)
    sums = dict(zip(whole, replica.all_reduce("sum", list(whole.values())), strict=True))
    return [sums.get(at, gradient) for at, gradient in enumerate(gradients)]


def _clip(
    optimizer: keras.Optimizer, gradients: Sequence[Gradient], variables: Sequence[Variable]
) -> list[Gradient]:
    """Clips as the optimizer's options ask. Sparse gradients stay sparse."""
    pairs = list(zip(gradients, variables, strict=True))
    if optimizer.clipnorm and optimizer.clipnorm > 0:
        return [_clip_by_norm(*pair, optimizer.clipnorm) for pair in pairs]
    if optimizer.global_clipnorm and optimizer.global_clipnorm > 0:
        return _clip_by_global_norm(pairs, optimizer.global_clipnorm)
    if optimizer.clipvalue and (limit := optimizer.clipvalue) > 0:
        return [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
    return list(gradients)


def _clip_by_norm(gradient: Gradient, variable: Variable, limit: float) -> Gradient:
    """Clips each column of a table as the variable of its own that it would be if not fused."""
    layout = layout_of(variable)
    if layout is None or (layout.num_columns == 1 and not shard_of(variable)):
        return tf.clip_by_norm(gradient, limit)
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    rows = gradient.values if is_sparse else gradient
    ids = gradient.indices if is_sparse else tf.range(variable.shape[0])
    columns = column_numbers(variable, ids)
    squares = squares_by_column(rows, columns, layout.num_columns)
    if shard_of(variable):
        squares = _sum_over_workers(squares)
    rows *= tf.gather(limit / tf.maximum(tf.sqrt(squares), limit), columns)[:, None]
    return tf.IndexedSlices(rows, gradient.indices, gradient.dense_shape) if is_sparse else rows


def column_numbers(table: Variable, rows: tf.Tensor) -> tf.Tensor:
    """The number of the column that each of these rows of this worker's variable belongs to."""
    layout, shard = layout_of(table), shard_of(table)
    assert layout
    ids = shard.ids_of(rows) if shard else tf.cast(rows, tf.int64)
    return tf.searchsorted(tf.constant(layout.starts, tf.int64), ids, "right") - 1


def squares_by_column(rows: tf.Tensor, columns: tf.Tensor, count: int) -> tf.Tensor:
    """The sum of the squares of each column's rows, given the column of each row."""
    return tf.math.unsorted_segment_sum(tf.reduce_sum(tf.square(rows), 1), columns, count)


def _clip_by_global_norm(pairs: list[tuple[Gradient, Variable]], limit: float) -> list[Gradient]:
    norm = None
    if shards := [gradient for gradient, variable in pairs if shard_of(variable)]:
        whole = [gradient for gradient, variable in pairs if not shard_of(variable)]
        squares = _sum_over_workers(tf.square(tf.linalg.global_norm(shards)))
        norm = tf.linalg.global_norm([*whole, tf.sqrt(squares)])
    return tf.clip_by_global_norm([gradient for gradient, _ in pairs], limit, norm)[0]


def _sum_over_workers(values: tf.Tensor) -> tf.Tensor:
    return tf.distribute.get_replica_context().all_reduce("sum", values)
