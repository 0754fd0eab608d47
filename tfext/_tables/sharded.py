"""Tables of which each worker holds a shard of the rows, and fetches the others from their owners.

Gradients return the same way. W is the number of workers, and L the length to which each one's
request to another is padded.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence

import tensorflow as tf

from tfext._compat import Shard, copies, shard_of, shard_scope
from tfext._core import Ids, declare_distinct, is_distinct, sum_rows
from tfext._tables.dynamic import DynamicTable
from tfext._tables.initializer import initial_pieces
from tfext._tables.pooling import Pooling
from tfext._tables.table import Store, Table, TableFactory, TableSpec
from tfext._tables.workers import Workers, collective_scope, require_collective, workers_of

SMALLEST_BYTES = 2**20


class ShardedTable(Table):
    """Reading it takes all workers. Writing takes none of the others: each keeps its own rows."""

    def create(self) -> None:
        workers = workers_of(tf.distribute.get_strategy())
        assert workers
        sizes = [spec.size for spec in self.specs]
        rank = workers.barrier(f"make a table of {sizes} rows and {self.dimension} dimensions")
        shard = Shard(rank, workers.count, self.height)
        self._add_shard("", shard, (shard.size, self.dimension), tf.float32)
        for spec in self.specs:
            for ids, rows in initial_pieces(spec, self.starts[spec.name], shard):
                self.write(ids, rows)

    def _add_shard(self, suffix: str, shard: Shard, shape: Sequence[int], dtype: tf.DType) -> None:
        with shard_scope(tf.distribute.get_strategy(), shard):
            self.add_variable(suffix, shape, lambda: tf.zeros(shape, dtype), dtype, not suffix)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        require_collective(f"The table of column {self.specs[0].name!r}")
        return fetch(self.variable(), ids)

    def lookup_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        """One exchange serves all blocks."""
        if len(blocks) == 1:
            return super().lookup_all(blocks, pooling)
        blocks = [pooling.without_skipped(block) for block in blocks]
        distinct, places = tf.unique(tf.concat([block.values for block in blocks], 0))
        fetched = functools.partial(_take, self.gather(distinct))
        by_block = tf.split(places, tf.stack([tf.size(block.values) for block in blocks]))
        blocks = [block._replace(values=own) for block, own in zip(blocks, by_block, strict=True)]
        return [self._pool(fetched, block, pooling, dedupe=True) for block in blocks]


class ShardedDynamicTable(DynamicTable, ShardedTable):
    """All workers hold the vocabulary and so evict the same rows, which their owners reset."""

    def create(self) -> None:
        with collective_scope():
            super().create()

    def _add_flags(self) -> None:
        shard = shard_of(self.variable())
        assert shard
        longer = shard._replace(height=self.height + 1)
        self._add_shard("_reset", longer, (shard.size + 1,), tf.bool)


_SHARDED: dict[type[Table], type[Table]] = {Table: ShardedTable, DynamicTable: ShardedDynamicTable}


def is_worth_sharding(specs: Sequence[TableSpec]) -> bool:
    """Whether the table of these specs is large, and of a kind that can be sharded."""
    kind, dimension, _ = specs[0].layout
    return kind in _SHARDED and 4 * dimension * sum(spec.size for spec in specs) >= SMALLEST_BYTES


def sharded_tables(whole: Collection[str] = ()) -> TableFactory:
    """A factory that shards each large table, but for those of the columns named in `whole`."""

    def make(store: Store, owner: Hashable, name: str, specs: Sequence[TableSpec]) -> Table:
        is_sharded = specs[0].name not in whole and is_worth_sharding(specs)
        kind = _SHARDED[specs[0].kind] if is_sharded else specs[0].kind
        return kind(store, owner, name, specs)

    return make


def fetch(variable: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    """The rows of a sharded variable. Every worker must call it, with any ids of its own."""
    workers = workers_of(variable.distribute_strategy)
    shard = shard_of(variable)
    assert workers and shard
    distinct, places = (ids, None) if is_distinct(ids) else tf.unique(ids)
    owners, rows = shard.place(distinct)
    slots, length = _slots(workers, tf.cast(owners, tf.int32))
    rows = tf.cast(rows, tf.int32 if variable.shape[0] < tf.int32.max else tf.int64)
    requests = tf.scatter_nd(slots[:, None], rows + 1, [workers.count * length]) - 1
    answers = _answers(variable, workers.exchange(requests, length))

    @tf.custom_gradient
    def exchange(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return workers.exchange(rows, length), lambda gradient: workers.exchange(gradient, length)

    return _take(exchange(answers), slots if places is None else tf.gather(slots, places))


def _slots(workers: Workers, owners: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each id's place among the `[W * L]` requests, and L."""
    positions = tf.range(tf.size(owners))
    order = tf.concat(tf.dynamic_partition(positions, owners, workers.count), 0)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(owners), owners, workers.count)
    length = workers.common_length(tf.reduce_max(counts))
    shifts = tf.range(workers.count) * length - tf.cumsum(counts, exclusive=True)
    return tf.math.invert_permutation(order) + tf.gather(shifts, owners), length


def _answers(variable: tf.Variable, requests: tf.Tensor) -> tf.Tensor:
    """The row for each request. Padding reads none, or the optimizer would count it as used."""
    asked = tf.where(requests >= 0)
    distinct, places = tf.unique(tf.gather_nd(requests, asked))
    declare_distinct(distinct, parts={0})
    [own] = copies(variable)  # A gather from the mirrored one would read all rows.
    rows = tf.concat([tf.zeros([1, *variable.shape[1:]]), tf.gather(own, distinct)], 0)
    return _take(rows, tf.scatter_nd(asked, places + 1, tf.shape(requests, tf.int64)))


def _take(rows: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient, in which repeated rows are summed."""

    @tf.custom_gradient
    def gather(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def summed(gradient: tf.Tensor) -> tf.Tensor:
            sources, ones = tf.range(tf.size(places)), tf.ones_like(places, tf.float32)
            sums = sum_rows(gradient, sources, places, tf.shape(rows)[0], ones)
            return tf.ensure_shape(sums, rows.shape)

        return tf.gather(rows, places), summed

    return gather(rows)
