"""The one place where a table's variables are created, looked up and pooled."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._compat.optimizers import compiling_with_xla
from tfext._core.ids import Ids
from tfext._core.rows import declare_distinct, sum_rows
from tfext._tables.kinds import stand_in
from tfext._tables.pooling import Pooling

WEIGHTS = "embedding_weights"  # The old stack's name for a column's own table.


class Store(Protocol):
    """What holds the variables: a state manager, ours or TensorFlow's, or a shared table."""

    def create_variable(
        self, owner: Any, name: str, /, shape: Sequence[int], **options: Any
    ) -> tf.Variable: ...

    def get_variable(self, owner: Any, name: str, /) -> tf.Variable: ...


class Part(NamedTuple):
    """The rows that one column brings to a table."""

    name: str
    size: int
    dimension: int
    kind: type["Table"]
    first_values: Callable[[tuple[int, int]], tf.Tensor] = tf.zeros
    trainable: bool = True

    @property
    def layout(self) -> tuple[type["Table"], int, bool]:
        """Parts that agree on this can lie in one table."""
        return self.kind, self.dimension, self.trainable


class Table:
    """The rows of its parts, end to end. It keeps no state: its variables are in the store.

    Another kind of table overrides `create`, `gather` and `write`, and a categorical column
    chooses it with `_table_kind`.
    """

    kinds: ClassVar[dict[str, type["Table"]]] = {}  # By the name under which they are saved.
    suffixes: ClassVar[tuple[str, ...]] = ("",)  # Of all its variables.

    def __init_subclass__(cls) -> None:
        Table.kinds[cls.__name__] = cls

    def __init__(self, store: Store, owner: Any, name: str, parts: Sequence[Part]) -> None:
        self.store, self.owner, self.name, self.parts = store, owner, name, parts
        _, self.dimension, self.trainable = parts[0].layout
        *starts, self.height = itertools.accumulate((part.size for part in parts), initial=0)
        self.starts = dict(zip((part.name for part in parts), starts, strict=True))

    row_bytes = property(lambda self: 4 * self.dimension)

    def create(self) -> None:
        """Adds the variables, of which the main one has no suffix."""
        self.add_variable("", (self.height, self.dimension), self.first_values)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        """The row of each id. The gradient must name only those."""
        return tf.gather(self.variable(), ids)

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        self.variable().scatter_update(tf.IndexedSlices(rows, ids))

    def add_variable(
        self,
        suffix: str,
        shape: Sequence[int],
        fill: Callable[[], Any],
        dtype: tf.DType = tf.float32,
        trainable: bool = True,
    ) -> None:
        self.store.create_variable(
            self.owner,
            self.name + suffix,
            shape=tuple(shape),
            dtype=dtype,
            trainable=trainable and self.trainable,
            initializer=lambda *unused, **also_unused: fill(),
        )

    def variable(self, suffix: str = "") -> tf.Variable:
        return self.store.get_variable(self.owner, self.name + suffix)

    def check_savable(self) -> None:
        """Raises if a Keras file could not bring it back."""

    def first_values(self) -> tf.Tensor:
        """Filled in a part at a time, since oneDNN's allocator never returns what it once held."""

        def of(part: Part) -> tf.Tensor:
            return part.first_values((part.size, part.dimension))

        if len(self.parts) == 1 or self.height > tf.int32.max:  # InplaceUpdate takes int32 only.
            return tf.concat(list(map(of, self.parts)), 0)
        table = tf.raw_ops.Empty(shape=[self.height, self.dimension], dtype=tf.float32)
        for part in self.parts:
            ids = tf.range(part.size) + self.starts[part.name]
            table = tf.raw_ops.InplaceUpdate(x=table, i=ids, v=of(part))
        return table

    def rows(self) -> dict[str, "Rows"]:
        return {part.name: Rows(self, self.starts[part.name], part.size) for part in self.parts}

    def pool(self, ids: Ids, pooling: Pooling, *, dedupe: bool = False) -> tf.Tensor:
        """One vector for each cell, of zeros if it has no ids. `dedupe` reads each row once."""
        if ids.cells is None:
            return self._with_gaps(tf.reshape(ids.values, [-1]), pooling)
        ids = pooling.without_skipped(ids)
        if dedupe:
            distinct, places = tf.unique(ids.values, tf.int64)
            # The columns of a shared table have no parts of their own.
            declare_distinct(distinct, parts={self.starts.get(name, 0) for name in ids.names})
            rows = pooling.clipped(self._read(distinct))
            sums = sum_rows(rows, places, ids.cells, ids.num_cells, ids.weights_or_ones)
        else:
            if ids.is_padded:
                rows = self._with_gaps(ids.values, pooling)
            else:
                rows = pooling.clipped(self._read(ids.values))
            weighted = rows * ids.weights_or_ones[:, None]
            sums = tf.math.unsorted_segment_sum(weighted, ids.cells, ids.num_cells)
        if pooling.combiner == "sum":
            return sums
        return tf.math.divide_no_nan(sums, pooling.divisors(ids)[:, None])

    def pool_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        """The vectors of all the ids that a fused layer has for this table."""
        return [self.pool(block, pooling, dedupe=True) for block in blocks]

    lookup = pool
    specs = property(lambda self: self.parts)

    def lookup_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        return self.pool_all(blocks, pooling)

    def _read(self, ids: tf.Tensor) -> tf.Tensor:
        return stand_in.get()(self).gather(ids)

    def _with_gaps(self, ids: tf.Tensor, pooling: Pooling) -> tf.Tensor:
        """Zeros for negative ids, which read a row that the batch touches anyway, or none."""
        largest = tf.reduce_max(ids)
        if compiling_with_xla():  # Shapes are fixed, but a row past the end is never written.
            filler = tf.where(largest < 0, tf.constant(self.height, ids.dtype), largest)
            rows = pooling.clipped(self._read(tf.where(ids < 0, filler, ids)))
            return tf.where(ids[:, None] < 0, 0.0, rows)
        count = tf.where(largest < 0, 0, tf.size(ids))
        rows = pooling.clipped(self._read(tf.where(ids < 0, largest, ids)[:count]))

        def zero_gaps() -> tf.Tensor:
            gaps, padded = tf.where(ids < 0), tf.pad(rows, [[0, tf.size(ids) - count], [0, 0]])
            zeros = tf.zeros([tf.shape(gaps)[0], self.dimension])
            return tf.tensor_scatter_nd_update(padded, gaps, zeros)

        # A batch without gaps is spared a pass over all its vectors, forwards and backwards.
        return tf.cond(tf.reduce_min(ids) < 0, zero_gaps, lambda: rows)


TableSpec = Part
# Makes the table for these specs, of the kind that it chooses: `make_table` or one like it.
TableFactory: TypeAlias = Callable[[Store, Any, str, Sequence[TableSpec]], Table]


def copies(value: Any) -> Sequence[Any]:
    """A variable or tensor as each of this worker's replicas has it."""
    return value.values if isinstance(value, tf.distribute.DistributedValues) else [value]


def make_table(store: Store, owner: Any, name: str, parts: Sequence[Part]) -> Table:
    """A table of the kind that the store chooses, or else of that which its columns ask for."""
    choose = getattr(store, "_choose_kind", None)
    return (choose(parts) if choose else parts[0].kind)(store, owner, name, parts)


class Rows(NamedTuple):
    """One column's place in a table."""

    table: Table
    start: int
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.table.dimension

    @property
    def ids(self) -> tf.Tensor:
        return tf.range(self.start, self.start + self.size, dtype=tf.int64)

    def read(self) -> np.ndarray:
        return self.table.gather(self.ids).numpy()

    def write(self, values: np.ndarray) -> None:
        self.table.write(self.ids, tf.convert_to_tensor(np.asarray(values, np.float32)))
