"""A table whose rows the compiled kernels pool, for the length of a training step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._compat.tapes import is_differentiated, is_watched
from tfext._core.ids import Ids
from tfext._core.serving import is_serving
from tfext._native import library, ops
from tfext._tables import native_gradient  # noqa: F401 (registers the lookup's gradient)
from tfext._tables.pooling import Pooling
from tfext._tables.table import Table

_READERS = ("gather", "pool", "pool_all")


class NativeTable(Table):
    """Stands in for a table of plain rows, whose variables it shares. So files do not change."""

    @staticmethod
    def obstacle(table: Table, pooling: Pooling) -> str | None:
        """Why this lookup always takes stock ops, or None."""
        if any(getattr(type(table), name) is not getattr(Table, name) for name in _READERS):
            return f"a {type(table).__name__} reads its rows in its own way"
        if pooling.max_norm is not None:
            return "the kernels have no max_norm"
        return library.obstacle(table.variable())

    @classmethod
    def standing_in(cls, table: Table, pooling: Pooling) -> "NativeTable | None":
        """None unless a gradient is being traced, so that scores and exports keep to stock ops."""
        if not tf.inside_function() or is_serving() or cls.obstacle(table, pooling):
            return None
        if library.may_use(table.variable()) and is_differentiated(table.variable()):
            return cls(table.store, table.owner, table.name, table.parts)
        return None

    @staticmethod
    def can_pool(ids: Ids) -> bool:
        """The gradient of weights needs the rows as they were read, which only stock ops keep."""
        return ids.weights is None or not is_watched(ids.weights)

    def pending(self, ids: Ids, pooling: Pooling, offsets: Mapping[str, int]) -> "Lookup":
        """What `pool` would do, put off for `side_by_side`. `offsets` places each column."""
        skips = ids.weights is not None and pooling.skips_weights
        places = [offsets[name] for name in ids.names]
        block = ops.Block(ids.values, ids.cells, ids.weights, pooling.combiner, skips, places)
        return Lookup(self.variable(), block, ids.rows)

    lookup = pending  # type: ignore[assignment]

    @staticmethod
    def side_by_side(
        lookups: Sequence["Lookup"], pieces: Mapping[int, tf.Tensor], width: int
    ) -> tf.Tensor:
        """`[B, width]`: each vector is written once, to its place among the finished `pieces`."""
        output = ops.look_up(
            [(each.table, each.block) for each in lookups], pieces, lookups[0].rows
        )
        return tf.ensure_shape(output, [None, width])


class Lookup(NamedTuple):
    table: tf.Variable
    block: ops.Block
    rows: tf.Tensor
