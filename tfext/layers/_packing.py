"""A group's ids as dense tensors of few shapes, which XLA can compile a lookup for."""

import dataclasses
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext._core import Ids
from tfext.layers._plan import Group, Piece


def pack(blocks: Sequence[Ids], group: Group) -> dict[str, tf.Tensor]:
    """`[B, C]` ids if every column has one per row; else `[B, W]` ids, weights and columns.

    Gaps hold -1. Weights are already divided as the combiner asks. W is a power of two,
    because XLA compiles once for each shape.
    """
    place = {source.name: number for number, source in enumerate(group.sources)}
    if len(blocks) == 1 and blocks[0].cells is None:
        order = tf.math.invert_permutation([place[name] for name in blocks[0].names])
        return {"ids": tf.gather(blocks[0].values, order, axis=1)}
    parts = []
    for ids in [group.pooling.without_skipped(block.with_cells()) for block in blocks]:
        divisors = tf.gather(group.pooling.divisors(ids), ids.cells)
        weights = tf.math.divide_no_nan(ids.weights_or_ones, divisors)
        row, column = ids.places
        parts.append((row, ids.values, weights, tf.gather([place[n] for n in ids.names], column)))
    rows, values, weights, columns = (tf.concat(each, 0) for each in zip(*parts, strict=True))

    order = tf.argsort(rows, stable=True)
    rows = tf.gather(rows, order)
    slots = tf.range(tf.size(rows)) - tf.searchsorted(rows, rows)
    powers = 2 ** tf.range(31)
    shape = tf.stack([ids.rows, tf.reduce_min(powers[powers > tf.reduce_max(slots)])])

    def by_row(flat: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(tf.stack([rows, slots], 1), tf.gather(flat, order), shape)

    return {"ids": by_row(values + 1) - 1, "weights": by_row(weights), "columns": by_row(columns)}


def embed(packed: Mapping[str, tf.Tensor], group: Group) -> Piece:
    """The pooled vectors for what `pack` gave."""
    names = [source.name for source in group.sources]
    ids = Ids(names, tf.shape(packed["ids"])[0], packed["ids"])
    if "columns" in packed:
        cells = tf.range(ids.rows)[:, None] * len(names) + packed["columns"]
        flat = (tf.reshape(each, [-1]) for each in (ids.values, cells, packed["weights"]))
        ids = Ids(names, ids.rows, *flat)._replace(is_padded=True)
    summing = dataclasses.replace(group.pooling, combiner="sum")
    return group.piece(names, group.table.pool(ids, summing))
