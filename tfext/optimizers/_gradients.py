"""Sums of gradients, over replicas and over repeated rows, that keep sparse ones sparse."""

from collections.abc import Sequence

import tensorflow as tf

from tfext._compat.optimizers import Gradient, compiling_with_xla


def sum_replicas(gradients: Sequence[Gradient]) -> list[Gradient]:
    """Adds up the gradients of all replicas. Sparse ones are joined end to end."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return list(gradients)
    return context.all_reduce(tf.distribute.ReduceOp.SUM, list(gradients))


def sum_duplicates(gradient: tf.IndexedSlices, table_shape: tf.TensorShape) -> tf.IndexedSlices:
    """Returns an equal gradient that names each row of the table at most once."""
    ids = tf.reshape(gradient.indices, [-1])
    row_shape = table_shape[1:]
    rows = tf.reshape(gradient.values, [tf.size(ids), row_shape.num_elements()])
    if compiling_with_xla():
        ids, rows = _sum_by_sorting(ids, rows, past_the_end=table_shape[0])
    else:
        ids, rows = _sum_by_hashing(ids, rows)
    rows = tf.reshape(rows, [tf.size(ids), *row_shape])
    return tf.IndexedSlices(rows, ids, gradient.dense_shape)


def _sum_by_hashing(ids: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, targets = tf.unique(ids)
    count = tf.size(ids)
    # A product with a matrix of ones is TensorFlow's fastest segment sum of narrow rows.
    sums = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.stack([targets, tf.range(count)], axis=1),
        a_values=tf.ones([count], rows.dtype),
        a_shape=tf.cast([tf.size(distinct), count], tf.int64),
        b=rows,
    )
    return distinct, sums


def _sum_by_sorting(
    ids: tf.Tensor, rows: tf.Tensor, past_the_end: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Keeps the shapes, as XLA needs: spare places hold zeros for a row that it will not write."""
    order = tf.argsort(ids)
    ids = tf.gather(ids, order)
    is_first = ids != tf.pad(ids, [[1, 0]], constant_values=-1)[:-1]
    targets = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    sums = tf.math.unsorted_segment_sum(tf.gather(rows, order), targets, tf.size(ids))
    spare = tf.fill(tf.shape(ids), tf.constant(past_the_end, ids.dtype))
    return tf.tensor_scatter_nd_update(spare, targets[:, None], ids), sums
