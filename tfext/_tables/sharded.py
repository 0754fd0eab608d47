"""Tables of which each worker holds a share of the rows."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._compat.shares import holding, share_of
from tfext._core.ids import Ids
from tfext._tables.dynamic import DynamicTable
from tfext._tables.fetching import fetch, take
from tfext._tables.first_rows import first_rows
from tfext._tables.kinds import reading_from
from tfext._tables.pooling import Pooling
from tfext._tables.share import Share, write_rows
from tfext._tables.table import Part, Store, Table, TableFactory
from tfext._tables.workers import require_together, together, workers_of

SMALLEST_BYTES = 2**20


class ShardedTable(Table):
    """Reading it takes all workers. Writing takes none of the others: each keeps its own rows."""

    def create(self) -> None:
        workers = workers_of(tf.distribute.get_strategy())
        assert workers
        sizes = [part.size for part in self.parts]
        rank = workers.meet(f"make a table of {sizes} rows and {self.dimension} dimensions")
        share = Share(rank, workers.count, self.height)
        self._add_share("", share, (share.size, self.dimension), tf.float32)
        for part in self.parts:
            for ids, rows in first_rows(part, self.starts[part.name], share):
                self.write(ids, rows)

    def _add_share(self, suffix: str, share: Share, shape: Sequence[int], dtype: tf.DType) -> None:
        with holding(tf.distribute.get_strategy(), share):
            self.add_variable(suffix, shape, lambda: tf.zeros(shape, dtype), dtype, not suffix)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        self._require_together()
        return fetch(self.variable(), ids)

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        write_rows(self.variable(), ids, rows)

    def pool_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        """One exchange serves all blocks."""
        self._require_together()  # Before an export makes a copy.
        if len(blocks) == 1:
            return super().pool_all(blocks, pooling)
        blocks = [pooling.without_skipped(block) for block in blocks]
        distinct, places = tf.unique(tf.concat([block.values for block in blocks], 0))
        fetched: Any = _Fetched(self.gather(distinct))
        by_block = tf.split(places, tf.stack([tf.size(block.values) for block in blocks]))
        blocks = [block._replace(values=own) for block, own in zip(blocks, by_block, strict=True)]
        with reading_from(lambda _: fetched):
            return super().pool_all(blocks, pooling)

    def _require_together(self) -> None:
        require_together(f"The table of column {self.parts[0].name!r}")


class _Fetched(NamedTuple):
    rows: tf.Tensor

    def gather(self, places: tf.Tensor) -> tf.Tensor:
        return take(self.rows, places)


class ShardedDynamicTable(DynamicTable, ShardedTable):
    """All workers hold the vocabulary and so evict the same rows, which their owners reset."""

    def create(self) -> None:
        with together():
            super().create()

    def _add_flags(self) -> None:
        share = share_of(self.variable())
        longer = share._replace(height=self.height + 1)
        self._add_share("_reset", longer, (share.size + 1,), tf.bool)


_SHARDED: dict[type[Table], type[Table]] = {Table: ShardedTable, DynamicTable: ShardedDynamicTable}


def sharded_if_large(parts: Sequence[Part]) -> type[Table]:
    kind, dimension, _ = parts[0].layout
    is_large = 4 * dimension * sum(part.size for part in parts) >= SMALLEST_BYTES
    return _SHARDED.get(kind, kind) if is_large else kind


def is_worth_sharding(specs: Sequence[Part]) -> bool:
    return sharded_if_large(specs) is not specs[0].kind


def sharded_tables(whole: Collection[str] = ()) -> TableFactory:
    """A factory that shards each large table, but for those of the columns named in `whole`."""

    def make(store: Store, owner: Any, name: str, specs: Sequence[Part]) -> Table:
        kind = specs[0].kind if specs[0].name in whole else sharded_if_large(specs)
        return kind(store, owner, name, specs)

    return make
