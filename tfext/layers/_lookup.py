"""Turns the ids of a group of columns into their vectors."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext.layers._ids import Bags, Grid, Source, join_bags, weights_or_ones


class Piece(NamedTuple):
    """`[B, total width]` values: the outputs of the named columns, side by side."""

    names: list[str]
    values: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Pooling:
    """How a row's vectors become one. Columns that agree on this share a gather."""

    combiner: str
    max_norm: float | None = None
    safe: bool = True

    def gather(self, table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
        rows = tf.gather(table, ids)
        return rows if self.max_norm is None else tf.clip_by_norm(rows, self.max_norm, axes=[-1])

    def without_skipped(self, bags: Bags) -> Bags:
        if bags.weights is None or self.combiner == "sum" or not self.safe:
            return bags
        kept = tf.where(bags.weights > 0)
        fields = ("ids", "rows", "columns", "weights")
        return bags._replace(**{name: tf.gather_nd(getattr(bags, name), kept) for name in fields})

    def divisors(self, weights: tf.Tensor, cells: tf.Tensor, count: Any) -> tf.Tensor:
        """What the sum of each of `count` cells is divided by."""
        if self.combiner == "sum":
            return tf.ones([count])
        if self.combiner == "mean":
            return tf.math.unsorted_segment_sum(weights, cells, count)
        return tf.sqrt(tf.math.unsorted_segment_sum(tf.square(weights), cells, count))


def embed(block: Grid | Bags, table: tf.Variable, pooling: Pooling) -> Piece:
    """The pooled vectors of a block. The gradient names only rows that the batch holds."""
    if isinstance(block, Grid):
        vectors = _embed_grid(block.ids, table, pooling)
    else:
        vectors = _embed_bags(pooling.without_skipped(block), table, pooling)
    width = len(block.sources) * table.shape[1]
    return Piece([source.name for source in block.sources], tf.reshape(vectors, [-1, width]))


def fill_gaps(ids: tf.Tensor) -> tf.Tensor:
    """`ids` with each negative one replaced by a row that the batch touches anyway."""
    return tf.where(ids < 0, tf.maximum(tf.reduce_max(ids), 0), ids)


def _embed_grid(ids: tf.Tensor, table: tf.Variable, pooling: Pooling) -> tf.Tensor:
    ids = tf.reshape(ids, [-1])
    vectors = pooling.gather(table, fill_gaps(ids))
    # Unlike a mask, this works in place and visits only the gaps, forwards and backwards.
    gaps = tf.where(ids < 0)
    zeros = tf.zeros([tf.shape(gaps)[0], table.shape[1]])
    return tf.tensor_scatter_nd_update(vectors, gaps, zeros)


def _embed_bags(bags: Bags, table: tf.Variable, pooling: Pooling) -> tf.Tensor:
    # Pooling is a sparse matrix product, which never lays out one vector per value.
    distinct, places = tf.unique(bags.ids, tf.int64)
    cells, count = bags.rows * len(bags.sources) + bags.columns, bags.batch * len(bags.sources)
    weights = weights_or_ones(bags)
    shape = tf.stack([count, tf.size(distinct, tf.int64)])
    matrix = tf.SparseTensor(tf.stack([cells, places], 1), weights, shape)
    sums = tf.sparse.sparse_dense_matmul(matrix, pooling.gather(table, distinct))
    if pooling.combiner == "sum":
        return sums
    return tf.math.divide_no_nan(sums, pooling.divisors(weights, cells, count)[:, None])


def count_ids(blocks: Sequence[Grid | Bags], sources: Sequence[Source]) -> Piece:
    """The multi-hot vectors of `sources`, whose offsets lay them end to end."""
    bags = join_bags(blocks)
    width = sources[-1].offset + sources[-1].column.num_buckets
    places = tf.stack([bags.rows, bags.ids], 1)
    counts = tf.scatter_nd(places, weights_or_ones(bags), tf.stack([bags.batch, width]))
    return Piece([source.name for source in sources], tf.ensure_shape(counts, [None, width]))
