"""Tables of which each worker holds a shard of the rows, and fetches the others from their owners.

Gradients return the same way. W is the number of workers, and L the length to which each one's
request to another is padded.
"""

import contextlib
import functools
import math
import threading
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import (
    Shard,
    compiling_with_xla,
    copies,
    enclosing_graphs,
    is_control_flow,
    shard_of,
    shard_scope,
    timeout_of,
)
from tfext._core import Ids, declare_distinct, is_distinct, sum_rows
from tfext._tables.dynamic import DynamicTable
from tfext._tables.table import (
    NUMBERS_AT_ONCE,
    Gather,
    Pooling,
    Store,
    Table,
    TableFactory,
    TableSpec,
    rows_at_once,
)

SMALLEST_BYTES = 2**20
# By name, since Keras and TensorFlow each have several classes for every one of them.
_RANDOM = {"RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling"}
_CONSTANTS = {"Zeros", "Ones", "Constant"}

_GROUP_KEY = 0x74666578  # A strategy counts its own groups up from 1.
_BARRIER_KEY = 1
_PATIENCE_SECONDS = 300
# An instance key is tied to one shape, so lengths are rounded up to these: by a 16th at most.
_LENGTHS = [steps << shift for shift in range(26) for steps in range(16, 32)]
# The thread and graph of each open `collective_scope`. Eager code has one graph for all threads.
_open_scopes: list[tuple[int, tf.Graph]] = []


class ShardedTable(Table):
    """A table whose rows are spread over workers. Reading takes them all, and writing just one."""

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
        _require_collective(f"The table of column {self.specs[0].name!r}")
        return fetch(self.variable(), ids)

    def lookup_all(self, blocks: Sequence[Ids], pooling: Pooling) -> list[tf.Tensor]:
        """The vectors of all blocks, from one exchange between the workers."""
        if len(blocks) == 1:
            return super().lookup_all(blocks, pooling)
        blocks = [pooling.without_skipped(block) for block in blocks]
        distinct, places = tf.unique(tf.concat([block.values for block in blocks], 0))
        fetched = functools.partial(_take, self.gather(distinct))
        by_block = tf.split(places, tf.stack([tf.size(block.values) for block in blocks]))
        return [
            pooling.pool_distinct(fetched, block._replace(values=own), parts={0})
            for block, own in zip(blocks, by_block, strict=True)
        ]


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


# The workers, and the one collective through which they talk.


class Workers:
    """The processes of a strategy. All of them make the same calls in the same order."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.count, self._timeout = strategy.num_replicas_in_sync, timeout_of(strategy)
        with tf.device("CPU:0"):
            # Ops that take one resource run in the order of the program, so they can share keys.
            self._token = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=__name__)

    def barrier(self, purpose: str) -> int:
        """Waits for the others, which must have come for the same. Returns this one's rank."""
        code, patience = zlib.crc32(purpose.encode()), self._timeout or _PATIENCE_SECONDS
        sent = tf.constant([[rank, code] for rank in range(self.count)], tf.int64)
        try:
            ranks, codes = self._exchange(sent, _BARRIER_KEY, patience).numpy().T
        except tf.errors.OpError as error:
            raise RuntimeError(
                f"This worker came to {purpose}, and the others have ended or did not come within "
                f"{patience:g} seconds. With sharded tables, every worker must make that call. If "
                "they only need longer, give the strategy CommunicationOptions(timeout_seconds=)."
            ) from error
        if (codes != code).any():
            raise RuntimeError(
                f"This worker came to {purpose}, and worker {(codes != code).argmax()} for "
                "something else. Every worker must build the same model and make the same calls."
            )
        return int(ranks[0])

    def common_length(self, needed: tf.Tensor) -> tf.Tensor:
        """A length for `exchange` that is enough for every worker."""
        told = self._exchange(tf.fill([self.count, 1], needed), _BARRIER_KEY + 1, self._timeout)
        return tf.gather(_LENGTHS, tf.searchsorted(_LENGTHS, [tf.reduce_max(told)])[0])

    def exchange(self, values: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        """Sends the n-th `length` rows to worker n, and puts in their place what that one sent."""
        row = values.shape[1:]
        shape_key = tf.searchsorted(_LENGTHS, [length])[0] + row.num_elements() * len(_LENGTHS)
        key = shape_key * 4 + [tf.int32, tf.int64, tf.float32].index(values.dtype)
        received = self._exchange(tf.reshape(values, [self.count, -1]), key, self._timeout)
        return tf.reshape(received, [-1, *row])

    def _exchange(self, values: tf.Tensor, key: tf.Tensor | int, timeout: float) -> tf.Tensor:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveAllToAllV2(
                input=values,
                group_size=self.count,
                group_key=_GROUP_KEY,
                instance_key=key,
                ordering_token=[self._token],
                timeout_seconds=timeout,
            )


@functools.cache
def workers_of(strategy: tf.distribute.Strategy) -> Workers | None:
    """None unless the strategy spans several processes."""
    devices = len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1
    if strategy.num_replicas_in_sync == devices:
        return None
    if devices > 1:
        raise ValueError(
            f"shard_tables=True needs one device for each worker, but this one has {devices}. "
            "Start a worker for each device, or leave shard_tables out."
        )
    with tf.init_scope():
        return Workers(strategy)


@contextlib.contextmanager
def collective_scope() -> Iterator[None]:
    """Says that every worker runs what this thread does in the present graph meanwhile."""
    scope = threading.get_ident(), tf.compat.v1.get_default_graph()
    _open_scopes.append(scope)
    try:
        yield
    finally:
        _open_scopes.remove(scope)


def _require_collective(subject: str) -> None:
    """Refuses a lookup that the others may not take part in, since it would wait for ever."""
    may_be_skipped = False
    for graph, _ in enclosing_graphs():
        if (threading.get_ident(), graph) in _open_scopes:
            break
        may_be_skipped |= is_control_flow(graph) or compiling_with_xla()
    else:
        raise ValueError(
            f"{subject} is sharded, so one worker cannot read it alone. Call tfext.distribute.fit, "
            "evaluate or predict on every worker, or make an ordinary model from a checkpoint "
            "with tfext.distribute.load."
        )
    if may_be_skipped:
        raise ValueError(
            f"{subject} is sharded, so every worker must read it once in each step. Call its "
            "layer outside any tf.cond, tf.while_loop and jit_compile=True."
        )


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


# The initial values of a column's rows, a piece at a time, since no worker can hold them all.


def initial_pieces(
    spec: TableSpec, start: int, shard: Shard
) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
    """Ids and their rows, among which are all that `shard` has of a column that lies at `start`."""
    if spec.initializer is tf.zeros:
        return
    stop = start + spec.size
    if spec.size * spec.dimension <= NUMBERS_AT_ONCE:
        yield tf.range(start, stop, dtype=tf.int64), spec.initializer((spec.size, spec.dimension))
        return
    make, step = _maker(spec), rows_at_once([spec.size, spec.dimension])
    end = math.ceil(stop / shard.workers)
    for row in range(start // shard.workers, end, step):
        ids = shard.ids(row, min(row + step, end))
        ids = ids[(ids >= start) & (ids < stop)]
        if len(ids):
            yield ids, make(ids - start)


def _maker(spec: TableSpec) -> Gather:
    """What makes the rows for any of a column's ids, if its initializer allows that."""
    values: Any = spec.initializer  # An embedding's, which knows what the user gave.
    initializer = values.initializer(spec.dimension)
    classes = type(initializer).__mro__
    kinds = {kind.__name__ for kind in classes}
    # A user's subclass may give each row values that depend on its place.
    drawing = next((kind for kind in classes if "__call__" in vars(kind)), object)
    is_built_in = drawing.__module__.partition(".")[0] in ("keras", "tensorflow", "tf_keras")
    if is_built_in and kinds & _RANDOM:
        return _random(initializer, spec, scales_variance="VarianceScaling" in kinds)
    if is_built_in and kinds & _CONSTANTS:
        given = initializer.value if "Constant" in kinds else initializer([], tf.float32)
        value, shape = np.asarray(given, np.float32), (spec.size, spec.dimension)
        if value.size in (1, math.prod(shape)):
            whole = np.broadcast_to(value, shape) if value.size == 1 else value.reshape(shape)
            return lambda ids: tf.constant(whole[ids.numpy()])
    cause = "ckpt_to_load_from" if initializer is None else f"initializer {initializer!r}"
    raise ValueError(
        f"Column {spec.name!r} cannot be sharded with its {cause}, which would make all "
        f"{spec.size:,} rows on every worker. Use one of Keras's normal, uniform or constant "
        "initializers, and give other values afterwards with set_table or warm_start."
    )


def _random(initializer: keras.Initializer, spec: TableSpec, scales_variance: bool) -> Gather:
    seed = initializer.seed
    seed = seed if isinstance(seed, int) else int(tf.random.uniform([], 0, 2**30, tf.int32))

    def fan(rows: int) -> float:
        """What variance scaling divides by. It must be that of the whole column."""
        fans = {"fan_in": rows, "fan_out": spec.dimension, "fan_avg": (rows + spec.dimension) / 2}
        return fans[initializer.mode] if scales_variance else 1

    def make(ids: tf.Tensor) -> tf.Tensor:
        # With its own seed, it would give every piece the same values.
        own = {"seed": zlib.crc32(f"{seed} {int(ids[0])}".encode()) >> 1}
        reseeded = type(initializer).from_config(initializer.get_config() | own)
        rows = reseeded((len(ids), spec.dimension), dtype=tf.float32)
        return rows * math.sqrt(fan(len(ids)) / fan(spec.size))

    return make
