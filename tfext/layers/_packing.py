"""A group's ids as dense tensors of few shapes, and their lookup in ops that XLA compiles."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext.layers._ids import Bags, Grid, join_bags, weights_or_ones
from tfext.layers._lookup import Piece, fill_gaps
from tfext.layers._plan import Group


def pack(blocks: Sequence[Grid | Bags], group: Group) -> dict[str, tf.Tensor]:
    """`[B, C]` ids if every column has one per row; else `[B, W]` ids, weights and columns.

    Gaps hold -1. Weights are already divided as the combiner asks. W is a power of two,
    because XLA compiles once for each shape.
    """
    place = {source.name: number for number, source in enumerate(group.sources)}
    if len(blocks) == 1 and isinstance(blocks[0], Grid):
        places = [place[source.name] for source in blocks[0].sources]
        return {"ids": tf.gather(blocks[0].ids, tf.math.invert_permutation(places), axis=1)}
    bags = group.pooling.without_skipped(join_bags(blocks))
    columns = tf.gather(tf.constant([place[s.name] for s in bags.sources], tf.int64), bags.columns)
    cells, weights = bags.rows * len(place) + columns, weights_or_ones(bags)
    divisors = group.pooling.divisors(weights, cells, bags.batch * len(place))
    weights = tf.math.divide_no_nan(weights, tf.gather(divisors, cells))

    order = tf.argsort(bags.rows, stable=True)
    rows = tf.gather(bags.rows, order)
    slots = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
    powers = 2 ** tf.range(31, dtype=tf.int64)
    shape = tf.stack([bags.batch, tf.reduce_min(powers[powers > tf.reduce_max(slots)])])

    def by_row(values: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(tf.stack([rows, slots], 1), tf.gather(values, order), shape)

    return {"ids": by_row(bags.ids + 1) - 1, "weights": by_row(weights), "columns": by_row(columns)}


def embed(packed: Mapping[str, tf.Tensor], group: Group) -> Piece:
    """The pooled vectors for what `pack` gave."""
    ids, count = packed["ids"], len(group.sources)
    vectors = group.pooling.gather(group.table.value, fill_gaps(ids))
    vectors = tf.where(ids[..., None] >= 0, vectors, 0.0)
    if "columns" in packed:
        batch = tf.shape(ids, tf.int64)[0]
        cells = tf.range(batch)[:, None] * count + packed["columns"]
        vectors = vectors * packed["weights"][..., None]
        vectors = tf.math.unsorted_segment_sum(vectors, cells, batch * count)
    names = [source.name for source in group.sources]
    return Piece(names, tf.reshape(vectors, [-1, count * group.table.shape[1]]))
