"""A group's ids as dense tensors of few shapes, and their lookup in ops that XLA compiles."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext.layers._ids import Bags, Grid, as_bags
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
    parts = []
    for bags in [group.pooling.without_skipped(as_bags(block)) for block in blocks]:
        divisors = tf.gather(group.pooling.divisors(bags), bags.cells)
        weights = tf.math.divide_no_nan(bags.weights_or_ones(), divisors)
        columns = tf.gather([place[s.name] for s in bags.sources], bags.cells % len(bags.sources))
        parts.append((bags.cells // len(bags.sources), bags.ids, weights, columns))
    rows, ids, weights, columns = (tf.concat(each, 0) for each in zip(*parts, strict=True))

    order = tf.argsort(rows, stable=True)
    rows = tf.gather(rows, order)
    slots = tf.range(tf.size(rows)) - tf.searchsorted(rows, rows)
    powers = 2 ** tf.range(31)
    shape = tf.stack([bags.batch, tf.reduce_min(powers[powers > tf.reduce_max(slots)])])

    def by_row(values: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(tf.stack([rows, slots], 1), tf.gather(values, order), shape)

    return {"ids": by_row(ids + 1) - 1, "weights": by_row(weights), "columns": by_row(columns)}


def embed(packed: Mapping[str, tf.Tensor], group: Group) -> Piece:
    """The pooled vectors for what `pack` gave."""
    ids, count = packed["ids"], len(group.sources)
    vectors = group.pooling.gather(group.table.value, fill_gaps(ids))
    vectors = tf.where(ids[..., None] >= 0, vectors, 0.0)
    if "columns" in packed:
        batch = tf.shape(ids)[0]
        cells = tf.range(batch)[:, None] * count + packed["columns"]
        vectors = vectors * packed["weights"][..., None]
        vectors = tf.math.unsorted_segment_sum(vectors, cells, batch * count)
    names = [source.name for source in group.sources]
    return Piece(names, tf.reshape(vectors, [-1, count * group.table.shape[1]]))
