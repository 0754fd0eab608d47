"""What pooling and the optimizers share: sums of chosen rows, and ids known to be distinct."""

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


def declare_distinct(ids: tf.Tensor, parts: set[int]) -> None:
    """Notes that `ids` are distinct, and lie in the parts of a table that start at these rows.

    An optimizer then need not look for repeated rows in their gradient.
    """
    ids.tfext_distinct_within = frozenset(parts)


def is_distinct(indices: tf.Tensor) -> bool:
    """Whether a gradient's `indices` are declared ids, or several that share no part."""
    return _parts(indices) is not None


def _parts(ids: tf.Tensor) -> frozenset[int] | None:
    if hasattr(ids, "tfext_distinct_within"):
        return ids.tfext_distinct_within
    if not tf.is_symbolic_tensor(ids):
        return None
    # The gradient of a gather reshapes its ids, and that of several gathers joins them.
    if ids.op.type == "Reshape":
        return _parts(ids.op.inputs[0])
    if ids.op.type != "ConcatV2":
        return None
    seen: frozenset[int] = frozenset()
    for parts in map(_parts, ids.op.inputs[:-1]):
        if parts is None or seen & parts:
            return None
        seen |= parts
    return seen
