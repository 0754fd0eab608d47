"""The one place where a table's variables are created, looked up and pooled."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._compat import TableLayout, compiling_with_xla, copies, note_layout, shard_of
from tfext._core import Ids, declare_distinct, sum_rows

_COMBINERS = ("mean", "sqrtn", "sum")
WEIGHTS = "embedding_weights"  # The old stack's name for a column's own table.
NUMBERS_AT_ONCE = 2**21  # How much of a table is made, moved or read at a time.
Gather: TypeAlias = Callable[[tf.Tensor], tf.Tensor]  # From ids to their rows.


@dataclasses.dataclass(frozen=True)
class Pooling:
    """How a list's rows become one vector. A table's columns that pool alike share a lookup."""

    combiner: str
    max_norm: float | None = None
    safe: bool = True  # Whether a combiner that divides skips weights of zero or less.

    @property
    def skips_weights(self) -> bool:
        return self.safe and self.combiner != "sum"

    def clipped(self, rows: tf.Tensor) -> tf.Tensor:
        return rows if self.max_norm is None else tf.clip_by_norm(rows, self.max_norm, axes=[-1])

    def without_skipped(self, ids: Ids) -> Ids:
        if ids.weights is None or not self.skips_weights:
            return ids
        return ids.only(ids.weights > 0)

    def divisors(self, ids: Ids) -> tf.Tensor:
        """What the sum of each cell is divided by."""
        if self.combiner == "sum":
            return tf.ones([ids.num_cells])
        if ids.weights is None:
            none = tf.zeros([0])
            sums = tf.raw_ops.DenseBincount(input=ids.cells, size=ids.num_cells, weights=none)
        else:
            weights = ids.weights if self.combiner == "mean" else tf.square(ids.weights)
            sums = tf.math.unsorted_segment_sum(weights, ids.cells, ids.num_cells)
        return sums if self.combiner == "mean" else tf.sqrt(sums)

    def divided(self, sums: tf.Tensor, ids: Ids) -> tf.Tensor:
        if self.combiner == "sum":
            return sums
        return tf.math.divide_no_nan(sums, self.divisors(ids)[:, None])

    def pool_distinct(self, gather: Gather, ids: Ids, parts: set[int]) -> tf.Tensor:
        """The vector of each list, from one read of each row. `parts` is `declare_distinct`'s."""
        ids = self.without_skipped(ids)
        distinct, places = tf.unique(ids.values, tf.int64)
        declare_distinct(distinct, parts)
        rows = self.clipped(gather(distinct))
        sums = sum_rows(rows, places, ids.cells, ids.num_cells, ids.weights_or_ones)
        return self.divided(sums, ids)


def checked_combiner(owner: str, combiner: str | None) -> str:
    if combiner is not None and combiner not in _COMBINERS:
        raise ValueError(f"{owner} must be one of {_COMBINERS}, but got {combiner!r}.")
    return combiner or "mean"


class Store(Protocol):
    """What holds the variables: a state manager, ours or TensorFlow's, or a shared table."""

    def create_variable(
        self, owner: Hashable, name: str, /, shape: Sequence[int], **options: Any
    ) -> tf.Variable: ...

    def get_variable(self, owner: Hashable, name: str, /) -> tf.Variable: ...


class TableSpec(NamedTuple):
    """The rows that one column brings to a table."""

    name: str
    size: int
    dimension: int
    kind: type["Table"]
    initializer: Callable[[tuple[int, int]], tf.Tensor] = tf.zeros
    trainable: bool = True

    @property
    def layout(self) -> tuple[type["Table"], int, bool]:
        """Specs that agree on this can lie in one table."""
        return self.kind, self.dimension, self.trainable


class Table:
    """The rows of several columns, end to end. Its variables are in the store.

    Another kind of table overrides `create`, `gather` and `write`. A categorical column asks for
    it in its encoder, or a `TableFactory` chooses it.
    """

    kinds: ClassVar[dict[str, type["Table"]]] = {}  # By the name under which they are saved.
    suffixes: ClassVar[tuple[str, ...]] = ("",)  # Of all its variables.

    def __init_subclass__(cls) -> None:
        Table.kinds[cls.__name__] = cls

    def __init__(
        self, store: Store, owner: Hashable, name: str, specs: Sequence[TableSpec]
    ) -> None:
        self.store, self.owner, self.name, self.specs = store, owner, name, specs
        _, self.dimension, self.trainable = specs[0].layout
        *starts, self.height = itertools.accumulate((spec.size for spec in specs), initial=0)
        self.starts = dict(zip((spec.name for spec in specs), starts, strict=True))

    # What a kind of table defines.

    def create(self) -> None:
        """Adds the variables, of which the main one has no suffix."""
        self.add_variable("", (self.height, self.dimension), self.initial_rows)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        """The row of each id. The gradient must name only those."""
        return tf.gather(self.variable(), ids)

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        """Replaces the rows of these ids."""
        write_rows(self.variable(), ids, rows)

    @property
    def row_bytes(self) -> int:
        return 4 * self.dimension

    def check_savable(self) -> None:
        """Raises if a Keras file could not bring the table back."""

    # Its variables.

    def add_variable(
        self,
        suffix: str,
        shape: Sequence[int],
        fill: Callable[[], tf.Tensor],
        dtype: tf.DType = tf.float32,
        trainable: bool = True,
    ) -> None:
        """Adds a variable to the store. One that trains has a row for each id that it holds."""
        self.store.create_variable(
            self.owner,
            self.name + suffix,
            shape=tuple(shape),
            dtype=dtype,
            trainable=trainable and self.trainable,
            initializer=lambda *unused, **also_unused: fill(),
        )
        if trainable:
            note_layout(self.variable(suffix), TableLayout(list(self.starts.values())))

    def variable(self, suffix: str = "") -> tf.Variable:
        return self.store.get_variable(self.owner, self.name + suffix)

    def initial_rows(self) -> tf.Tensor:
        """Filled a column at a time, since oneDNN's allocator never returns what it once held."""

        def of(spec: TableSpec) -> tf.Tensor:
            return spec.initializer((spec.size, spec.dimension))

        if len(self.specs) == 1 or self.height > tf.int32.max:  # InplaceUpdate takes int32 only.
            return tf.concat(list(map(of, self.specs)), 0)
        table = tf.raw_ops.Empty(shape=[self.height, self.dimension], dtype=tf.float32)
        for spec in self.specs:
            ids = tf.range(spec.size) + self.starts[spec.name]
            table = tf.raw_ops.InplaceUpdate(x=table, i=ids, v=of(spec))
        return table

    def rows(self) -> dict[str, "Rows"]:
        """Each column's place, by its name."""
        return {spec.name: Rows(self, self.starts[spec.name], spec.size) for spec in self.specs}

    # Lookups.

    def lookup_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        """The vectors of all ids that a fused layer has for this table. Lists read a row once."""
        vectors = []
        for ids in blocks:
            if ids.cells is None:
                vectors.append(self.lookup(ids, pooling))
            else:
                # The columns of a shared table have no rows of their own.
                parts = {self.starts.get(name, 0) for name in ids.names}
                vectors.append(pooling.pool_distinct(self.gather, ids, parts))
        return vectors

    def lookup(self, ids: Ids, pooling: Pooling) -> tf.Tensor:
        """One vector for each cell, of zeros if it has no ids."""

        def read(values: tf.Tensor) -> tf.Tensor:
            return pooling.clipped(self.gather(values))

        if ids.cells is None:
            return self._with_padding(read, tf.reshape(ids.values, [-1]))
        ids = pooling.without_skipped(ids)
        rows = self._with_padding(read, ids.values) if ids.is_padded else read(ids.values)
        weighted = rows * ids.weights_or_ones[:, None]
        sums = tf.math.unsorted_segment_sum(weighted, ids.cells, ids.num_cells)
        return pooling.divided(sums, ids)

    def _with_padding(self, read: Gather, ids: tf.Tensor) -> tf.Tensor:
        """Zeros for negative ids, which read a row that the batch touches anyway, or none."""
        if compiling_with_xla():  # Shapes are fixed, but a row past the end is never written.
            largest = tf.reduce_max(ids)
            filler = tf.where(largest < 0, tf.constant(self.height, ids.dtype), largest)
            return tf.where(ids[:, None] < 0, 0.0, read(tf.where(ids < 0, filler, ids)))
        filled, count = ids_to_read(ids)
        rows = read(filled)

        def zero_padding() -> tf.Tensor:
            padding, padded = tf.where(ids < 0), tf.pad(rows, [[0, tf.size(ids) - count], [0, 0]])
            zeros = tf.zeros([tf.shape(padding)[0], self.dimension])
            return tf.tensor_scatter_nd_update(padded, padding, zeros)

        # A batch without padding is spared a pass over all its vectors, forwards and backwards.
        return tf.cond(tf.reduce_min(ids) < 0, zero_padding, lambda: rows)


def ids_to_read(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids with the largest for each negative one, or none if all are; and their number."""
    largest = tf.reduce_max(ids)
    count = tf.where(largest < 0, 0, tf.size(ids))
    return tf.slice(tf.where(ids < 0, largest, ids), [0], [count]), count


# Makes the table for these specs, and chooses its kind. A layer is given one.
TableFactory: TypeAlias = Callable[[Store, Hashable, str, Sequence[TableSpec]], Table]


def make_table(store: Store, owner: Hashable, name: str, specs: Sequence[TableSpec]) -> Table:
    """The default factory: a table of the kind that its columns ask for."""
    return specs[0].kind(store, owner, name, specs)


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


def whole_shape(variable: tf.Variable) -> list[int]:
    """The variable's shape if one worker held all of it."""
    shard, shape = shard_of(variable), list(variable.shape)
    return shape if shard is None else [shard.height, *shape[1:]]


def rows_at_once(shape: Sequence[int]) -> int:
    return max(1, NUMBERS_AT_ONCE // max(1, math.prod(shape[1:])))


def write_rows(variable: tf.Variable, ids: tf.Tensor, rows: tf.Tensor) -> None:
    """Replaces those of the rows that this worker holds, in each of its replicas."""
    if shard := shard_of(variable):
        owners, places = shard.place(ids)
        own = tf.where(tf.equal(owners, shard.rank))[:, 0]
        ids, rows = tf.gather(places, own), tf.gather(rows, own)
    if variable.dtype == tf.bool:  # A GPU scatters those by int32 indices only.
        ids = tf.cast(ids, tf.int32)
    for copy in copies(variable):
        tf.raw_ops.ResourceScatterUpdate(resource=copy.handle, indices=ids, updates=rows)
