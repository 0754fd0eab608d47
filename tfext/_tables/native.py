"""A table whose rows the compiled kernels pool, for the length of a training step.

The gradient of the compiled lookup is that of the plain one, traced for the purpose. So a tape, and
any optimizer, gets the same slices on both paths, and can differentiate them again. The optimizers
start from the noted summands instead, and these ops are then pruned.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext import _native
from tfext._compat import Gradient, is_differentiated, is_watched, needs_gradient
from tfext._core import Ids, is_serving
from tfext._tables.table import Pooling, Table, TableSpec, ids_to_read

_READERS = ("gather", "lookup", "lookup_all")


class NativeTable(Table):
    """Stands in for a table of plain rows, whose variables it shares. So files do not change."""

    @staticmethod
    def obstacle(table: Table, pooling: Pooling) -> str | None:
        """Why this lookup never takes the kernels, or None."""
        if any(getattr(type(table), name) is not getattr(Table, name) for name in _READERS):
            return f"a {type(table).__name__} reads its rows in its own way"
        if pooling.max_norm is not None:
            return "the kernels have no max_norm"
        return _native.obstacle(table.variable())

    @classmethod
    def standing_in(cls, table: Table, pooling: Pooling) -> "NativeTable | None":
        """None unless a gradient is being traced, so scores and exports never hold a kernel."""
        if not tf.inside_function() or is_serving() or cls.obstacle(table, pooling):
            return None
        if _native.may_use(table.variable()) and is_differentiated(table.variable()):
            return cls(table.store, table.owner, table.name, table.specs)
        return None

    @staticmethod
    def can_pool(ids: Ids) -> bool:
        """The gradient of weights needs the rows as they were read, which no kernel keeps."""
        return ids.weights is None or not is_watched(ids.weights)

    def pending(self, ids: Ids, pooling: Pooling, offsets: Mapping[str, int]) -> "PendingLookup":
        """What `lookup` would do, put off for `side_by_side`. `offsets` places each column."""
        skips = ids.weights is not None and pooling.skips_weights
        places = [offsets[name] for name in ids.names]
        block = _native.Block(ids.values, ids.cells, ids.weights, pooling.combiner, skips, places)
        return PendingLookup(self.variable(), block, ids.rows)

    @staticmethod
    def side_by_side(
        lookups: Sequence["PendingLookup"], pieces: Mapping[int, tf.Tensor], width: int
    ) -> tf.Tensor:
        """`[B, width]`: each vector is written once, to its place among the finished `pieces`."""
        output = _native.look_up(
            [(each.table, each.block) for each in lookups], pieces, lookups[0].rows
        )
        return tf.ensure_shape(output, [None, width])


class PendingLookup(NamedTuple):
    """One block's part in the op that `side_by_side` makes."""

    table: tf.Variable
    block: _native.Block
    rows: tf.Tensor


class _Replay(Table):
    """Pools one block under a tape. The rows' values matter only to the gradient of weights."""

    def __init__(self, source: tf.Tensor | None, shape: Sequence[int]) -> None:
        super().__init__(None, None, "", [TableSpec("", shape[0], shape[1], Table)])  # type: ignore[arg-type]
        self._source, self._tape = source, tf.GradientTape()

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        if self._source is None:
            rows = tf.zeros([tf.size(ids), self.dimension])
        elif self._source.dtype == tf.resource:
            rows = tf.raw_ops.ResourceGather(resource=self._source, indices=ids, dtype=tf.float32)
        else:
            rows = tf.gather(self._source, ids)
        self._ids, self._rows = ids, tf.ensure_shape(rows, [None, self.dimension])
        self._tape.watch(self._rows)
        return self._rows

    def gradients(
        self, block: _native.Block, rows: tf.Tensor, gradient: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The ids that the block reads, the gradient of their rows, and that of its weights."""
        own = tf.reshape(_columns(gradient, block.offsets, self.dimension), [-1, self.dimension])
        if block.cells is None:  # Nothing is pooled, and tracing the lookup again takes long.
            filled, count = ids_to_read(tf.reshape(block.ids, [-1]))
            zeroed = tf.where(tf.reshape(block.ids, [-1, 1]) < 0, 0.0, own)
            return filled, tf.slice(zeroed, [0, 0], [count, self.dimension]), None
        ids = Ids([""] * len(block.offsets), rows, block.ids, block.cells, block.weights)
        weights = [] if self._source is None else [block.weights]
        with self._tape:
            self._tape.watch(weights)
            [pooled] = self.lookup_all([ids], Pooling(block.combiner, safe=block.skips))
        of_rows, *of_weights = self._tape.gradient(pooled, [self._rows, *weights], own)
        return self._ids, tf.convert_to_tensor(of_rows), next(iter(of_weights), None)


def _columns(values: tf.Tensor, offsets: Sequence[int], width: int) -> tf.Tensor:
    """The columns at these offsets side by side, cut only where they do not adjoin."""
    runs: list[list[int]] = []
    for offset in offsets:
        if runs and runs[-1][1] == offset:
            runs[-1][1] += width
        else:
            runs.append([offset, offset + width])
    return tf.concat([tf.slice(values, [0, start], [-1, end - start]) for start, end in runs], 1)


@tf.RegisterGradient(_native.LOOKUP)
def _lookup_gradient(op: tf.Operation, gradient: tf.Tensor) -> list[Gradient | None]:
    given, gradient = _native.LookupInputs.of(op), tf.convert_to_tensor(gradient)
    results: list[Gradient | None] = [None] * len(op.inputs)
    for number, (source, shape) in enumerate(zip(given.tables, given.shapes, strict=True)):
        blocks = {k: block for k, block in enumerate(given.blocks) if given.table_of[k] == number}
        slices = []
        for k, block in blocks.items():
            place = given.place_of_weights(k)
            is_asked = block.weights is not None and needs_gradient(op, place)
            replay = _Replay(source if is_asked else None, shape)
            *own, results[place] = replay.gradients(block, given.rows, gradient)
            slices.append(own)
        ids, values = (tf.concat(parts, 0) for parts in zip(*slices, strict=True))
        summands = _native.Summands(gradient, list(blocks.values()), shape)
        results[number] = _native.note_summands(
            tf.IndexedSlices(values, ids, tf.constant(shape)), summands
        )
    first = len(results) - len(given.pieces)
    for place, (offset, piece) in enumerate(given.pieces.items(), first):
        if needs_gradient(op, place):
            results[place] = _columns(gradient, [offset], piece.shape[1])
    return results
