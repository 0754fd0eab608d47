"""The other items of a batch as each query's wrong answers."""

from typing import Any

import keras
import tensorflow as tf

from tfext._core import whole_number

COUNTERS = 1 << 19
_ROWS_A_COUNTER = 8  # Beyond so many all counts are halved, so that they follow the recent data.
_MASKED = -1e9


@keras.saving.register_keras_serializable("tfext")
class InBatchNegatives(keras.Layer):
    """Scores each query against its own item and against the other items of the batch.

    Each distinct item counts once, so a repeat of a query's own item is no wrong answer. A common
    item is in more batches than a rare one, so each score is lowered by the log of the item's
    chance to be in one: the logQ correction (Yi and others, 2019). That chance follows from counts
    of the ids in training, the present batch included, which are weights of the layer. Under a
    strategy the batch is that of all replicas.

    >>> vectors, ids = tf.eye(3), tf.constant(["a", "b", "a"])
    >>> logits = tfext.layers.InBatchNegatives()(vectors, vectors, ids, training=True)
    >>> tf.nn.softmax(logits)[:, 0].numpy().round(1).tolist()
    [0.6..., 0.8..., 0.6...]

    Args:
        counters: Each id is hashed to one of so many counters in each of two tables, and the lower
            count is taken. Give at least as many as there are items.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, counters: int = COUNTERS, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.counters = whole_number("counters", counters)
        # The two tables end to end, and last the number of rows.
        self.counts = self.add_weight((2 * counters + 1,), "zeros", trainable=False, name="counts")
        self.built = True

    def call(
        self, queries: tf.Tensor, items: tf.Tensor, ids: tf.Tensor, training: bool | None = None
    ) -> tf.Tensor:
        """Logits for a softmax, `[batch, 1 + batch]`, in which the right answer comes first.

        Args:
            queries: `[batch, width]`.
            items: `[batch, width]`, the right answer of each query.
            ids: `[batch]`, the strings or integers that tell the items apart.
            training: Whether to keep the batch's counts.
        """
        text = ids if ids.dtype == tf.string else tf.as_string(ids)
        keys = tf.strings.to_hash_bucket_fast(text, tf.int64.max)
        all_keys, all_items, start = _of_all_replicas(keys, items)
        distinct, groups, repeats = tf.unique_with_counts(all_keys)
        shares = self._shares(distinct, tf.cast(repeats, tf.float32), training and self.trainable)
        places = tf.range(tf.size(all_keys))
        chances = -tf.math.expm1(tf.cast(tf.size(places), tf.float32) * tf.math.log1p(-shares))
        corrections = tf.gather(tf.math.log(chances), groups)

        own = tf.reduce_sum(queries * items, 1) - corrections[start : start + tf.size(keys)]
        others = tf.matmul(queries, all_items, transpose_b=True) - corrections
        firsts = tf.math.unsorted_segment_min(places, groups, tf.size(distinct))
        is_first = tf.equal(places, tf.gather(firsts, groups))
        is_negative = is_first & tf.not_equal(keys[:, None], all_keys)
        return tf.concat([own[:, None], tf.where(is_negative, others, _MASKED)], 1)

    def _shares(self, keys: tf.Tensor, repeats: tf.Tensor, keeps: bool | None) -> tf.Tensor:
        """Each distinct key's share of the rows so far, with its `repeats` in this batch."""
        counts, size = self.counts.value, self.counters
        cells = tf.stack([keys % size, keys // 2**32 % size + size])
        last = tf.constant([2 * size], tf.int64)
        rows = tf.reduce_sum(repeats, keepdims=True)
        total = tf.gather(counts, last) + rows
        shares = tf.minimum((tf.reduce_min(tf.gather(counts, cells), 0) + repeats) / total, 1.0)
        if keeps:
            places = tf.concat([tf.reshape(cells, [-1]), last], 0)
            counts.scatter_add(tf.IndexedSlices(tf.concat([repeats, repeats, rows], 0), places))
            is_full = total[0] > _ROWS_A_COUNTER * size
            tf.cond(is_full, lambda: tf.group(counts.assign(counts / 2)), tf.no_op)
        return shares

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"counters": self.counters}


def _of_all_replicas(keys: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The rows of all replicas end to end, and where this replica's start.

    They are summed with zeros, since the gradient of `all_gather` needs batches of one size.
    """
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return keys, items, tf.constant(0)
    number = replica.replica_id_in_sync_group
    own = tf.one_hot(number, replica.num_replicas_in_sync) * tf.cast(tf.size(keys), tf.float32)
    sizes = tf.cast(replica.all_reduce("sum", own), tf.int32)
    around = [tf.reduce_sum(sizes[:number]), tf.reduce_sum(sizes[number + 1 :])]
    all_keys = replica.all_reduce("sum", tf.pad(keys, [around]))
    return all_keys, replica.all_reduce("sum", tf.pad(items, [around, [0, 0]])), around[0]
