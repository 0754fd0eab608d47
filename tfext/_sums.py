"""Sums of chosen rows, which both pooling and the optimizers spend their time on."""

import numpy as np
import tensorflow as tf

_FIRST, _SECOND = np.eye(2, dtype=np.int32).view(np.int64).ravel()


def sum_rows(
    rows: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor, count: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """`count` rows, to which each `rows[source] * weight` has been added at its target.

    A sparse matrix product is TensorFlow's fastest way, and never lays out one row per source.
    """
    # The pairs are built as the halves of an int64, which is far faster than `tf.stack`.
    pairs = tf.cast(targets, tf.int64) * _FIRST + tf.cast(sources, tf.int64) * _SECOND
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.bitcast(pairs, tf.int32),
        a_values=weights,
        a_shape=tf.cast([count, tf.shape(rows)[0]], tf.int64),
        b=rows,
    )
