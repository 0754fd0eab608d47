"""Reads and writes the rows of a variable, be it whole, mirrored or sharded."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfext._compat import copies, shard_of

NUMBERS_AT_ONCE = 2**21  # How much of a table is made, moved or read at a time.


def whole_shape(variable: tf.Variable) -> list[int]:
    """The variable's shape if one worker held all of it."""
    shard, shape = shard_of(variable), list(variable.shape)
    return shape if shard is None else [shard.height, *shape[1:]]


def rows_at_once(shape: Sequence[int]) -> int:
    return max(1, NUMBERS_AT_ONCE // max(1, math.prod(shape[1:])))


def write_rows(variable: tf.Variable, ids: tf.Tensor, rows: tf.Tensor) -> None:
    """Replaces those of the rows that this worker holds, in each of its replicas."""
    if shard := shard_of(variable):
        owners, places = shard.place(ids)
        own = tf.where(tf.equal(owners, shard.rank))[:, 0]
        ids, rows = tf.gather(places, own), tf.gather(rows, own)
    if variable.dtype == tf.bool:  # A GPU scatters those by int32 indices only.
        ids = tf.cast(ids, tf.int32)
    for copy in copies(variable):
        tf.raw_ops.ResourceScatterUpdate(resource=copy.handle, indices=ids, updates=rows)
