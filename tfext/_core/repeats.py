"""One row repeated for a whole batch, in a way that lets a layer compute with the one row."""

from typing import Any, NamedTuple

import tensorflow as tf


class Repeat(NamedTuple):
    row: Any  # A batch of one.
    times: tf.Tensor


class Repeats:
    """Makes repeated batches, and knows them again. What is computed from one is ordinary."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Repeat]] = {}  # With the batch, so that its id is its own.

    def repeat(self, row: Any, times: tf.Tensor) -> Any:
        """`repeated(row, times)`. A graph never computes it if only feature layers read it."""
        batch = repeated(row, times)
        self._made[id(batch)] = batch, Repeat(row, times)
        return batch

    def find(self, batch: Any) -> Repeat | None:
        return self._made[id(batch)][1] if id(batch) in self._made else None


def repeated(row: Any, times: tf.Tensor) -> Any:
    """A dense, sparse or ragged batch of one row, `times` over."""
    if isinstance(row, tf.SparseTensor):
        count, rows = tf.size(row.values), tf.range(tf.cast(times, tf.int64))
        places = tf.tile(row.indices[:, 1:], [times, 1])
        indices = tf.concat([tf.repeat(rows, count)[:, None], places], 1)
        shape = tf.concat([tf.shape(rows, tf.int64), row.dense_shape[1:]], 0)
        batch = tf.SparseTensor(indices, tf.tile(row.values, [times]), shape)
        batch.set_shape([None, *row.shape[1:]])
    else:
        batch = tf.gather(row, tf.zeros([times], tf.int32))
    return batch
