"""Turns the ids of a group of columns into their vectors."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._core.rows import declare_distinct, sum_rows
from tfext.layers._ids import Bags, Grid, Source, as_bags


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
        return bags.only(bags.weights > 0)

    def divisors(self, bags: Bags) -> tf.Tensor:
        """What the sum of each cell is divided by."""
        count = bags.batch * len(bags.sources)
        if self.combiner == "sum":
            return tf.ones([count])
        if bags.weights is None:
            sums = tf.raw_ops.DenseBincount(input=bags.cells, size=count, weights=tf.zeros([0]))
        else:
            weights = bags.weights if self.combiner == "mean" else tf.square(bags.weights)
            sums = tf.math.unsorted_segment_sum(weights, bags.cells, count)
        return sums if self.combiner == "mean" else tf.sqrt(sums)


def embed(blocks: Sequence[Grid | Bags], table: tf.Variable, pooling: Pooling) -> list[Piece]:
    """The pooled vectors of each block. The gradient names only rows that the batch holds."""
    if len(blocks) == 1 and isinstance(blocks[0], Grid):
        vectors = [_embed_grid(blocks[0].ids, table, pooling)]
    else:
        vectors = [_embed_bags(pooling.without_skipped(as_bags(b)), table, pooling) for b in blocks]
    return [
        Piece(
            [source.name for source in sources],
            tf.reshape(each, [-1, len(sources) * table.shape[1]]),
        )
        for (sources, *_), each in zip(blocks, vectors, strict=True)
    ]


def fill_gaps(ids: tf.Tensor) -> tf.Tensor:
    """`ids` with each negative one replaced by a row that the batch touches anyway."""
    return tf.where(ids < 0, tf.maximum(tf.reduce_max(ids), 0), ids)


def _embed_grid(ids: tf.Tensor, table: tf.Variable, pooling: Pooling) -> tf.Tensor:
    ids = tf.reshape(ids, [-1])
    vectors = pooling.gather(table, fill_gaps(ids))

    def zero_gaps() -> tf.Tensor:
        gaps = tf.where(ids < 0)
        zeros = tf.zeros([tf.shape(gaps)[0], table.shape[1]])
        return tf.tensor_scatter_nd_update(vectors, gaps, zeros)

    # A batch without gaps is spared a pass over all its vectors, forwards and backwards.
    return tf.cond(tf.reduce_min(ids) < 0, zero_gaps, lambda: vectors)


def _embed_bags(bags: Bags, table: tf.Variable, pooling: Pooling) -> tf.Tensor:
    distinct, places = tf.unique(bags.ids, tf.int64)
    declare_distinct(distinct, parts={source.offset for source in bags.sources})
    rows, count = pooling.gather(table, distinct), bags.batch * len(bags.sources)
    sums = sum_rows(rows, places, bags.cells, count, bags.weights_or_ones())
    if pooling.combiner == "sum":
        return sums
    return tf.math.divide_no_nan(sums, pooling.divisors(bags)[:, None])


def count_ids(blocks: Sequence[Grid | Bags], sources: Sequence[Source]) -> Piece:
    """The multi-hot vectors of `sources`, whose offsets lay them end to end."""
    parts = [as_bags(block) for block in blocks]
    rows = tf.concat([part.cells // len(part.sources) for part in parts], 0)
    places = tf.stack([rows, tf.concat([part.ids for part in parts], 0)], 1)
    weights = tf.concat([part.weights_or_ones() for part in parts], 0)
    width = sources[-1].offset + sources[-1].column.num_buckets
    counts = tf.scatter_nd(places, weights, [parts[0].batch, width])
    return Piece([source.name for source in sources], tf.ensure_shape(counts, [None, width]))
