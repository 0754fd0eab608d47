"""The workers that share tables, and the one collective through which they talk."""

import contextlib
import functools
import zlib
from collections.abc import Iterator

import tensorflow as tf

from tfext._compat import compiling_with_xla, enclosing_graphs, is_control_flow, timeout_of

_GROUP_KEY = 0x74666578  # A strategy counts its own groups up from 1.
_BARRIER_KEY = 1
_PATIENCE_SECONDS = 300
# An instance key is tied to one shape, so lengths are rounded up to these: by a 16th at most.
_LENGTHS = [steps << shift for shift in range(26) for steps in range(16, 32)]
_common_graphs: list[tf.Graph] = []  # Those that are in a `collective_scope`.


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
    """Says that every worker runs what is done in the present graph meanwhile."""
    graph = tf.compat.v1.get_default_graph()
    _common_graphs.append(graph)
    try:
        yield
    finally:
        _common_graphs.remove(graph)


def require_collective(subject: str) -> None:
    """Refuses a lookup that the others may not take part in, since it would wait for ever."""
    may_be_skipped = False
    for graph, _ in enclosing_graphs():
        if graph in _common_graphs:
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
