"""The one training loop. It takes many steps in a call, since a call costs as much as a small step.

Ready models, `tfext.fit`, workers and the canned Estimators each give it their own step.
"""

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfext._compat import Batches, IteratorFunction, eager_mode
from tfext._core import Feature
from tfext._tables import collective_scope

Batch: TypeAlias = Any  # What a dataset yields: features, perhaps with labels and weights.
Outputs: TypeAlias = Any  # What a model returns: a tensor, or a dict or list of them.
Logs: TypeAlias = Any  # What a step returns: any nest of tensors, mostly a dict of metrics.
Step: TypeAlias = Callable[[Batch], Logs]

_SECONDS_A_CALL = 0.1  # For so long a progress bar stands still, and Ctrl-C waits.
_GROWTH = 8  # A call has at most this many times the steps of the call before.


class Steps(NamedTuple):
    """How many steps a `Loop` took, and their logs. Without a step those are None."""

    taken: int
    logs: Logs


class Loop:
    """Runs a step on batch after batch.

    Args:
        step: Takes a batch, and returns its logs.
        strategy: With one, `step` runs on each replica and must return a dict. Each of its values
            is then the mean over the replicas.
        keeps_all_logs: Whether to return the logs of all steps, as float32 and joined along their
            first axis, so that a scalar gives a value for each. Otherwise it is the last step's.
    """

    def __init__(
        self,
        step: Step,
        strategy: tf.distribute.Strategy | None = None,
        *,
        keeps_all_logs: bool = False,
    ) -> None:
        self._step = step if strategy is None else functools.partial(_on_replicas, strategy, step)
        self._has_replicas = strategy is not None and strategy.num_replicas_in_sync > 1
        self._recorder = _AllLogs if keeps_all_logs else _LastLogs
        self._function = IteratorFunction(functools.partial(_repeat, self._step, self._recorder))
        self._paces = weakref.WeakKeyDictionary[Batches, int]()
        self._ended = weakref.WeakSet[Batches]()

    def run(self, batches: Batches, limit: int) -> Steps:
        """Takes `limit` steps, or as many as are left."""
        started = time.perf_counter()
        if self._has_replicas:
            calls = self._one_by_one(batches, limit)
        else:
            calls = [self._function(batches, tf.constant(limit))]
        taken = sum(int(count) for count, _ in calls)
        steps_in_time = taken * _SECONDS_A_CALL / max(time.perf_counter() - started, 1e-6)
        self._paces[batches] = max(1, min(int(steps_in_time), _GROWTH * self.pace(batches)))
        if not taken:
            return Steps(0, None)
        return Steps(taken, self._recorder.join([logs for count, logs in calls if int(count)]))

    def pace(self, batches: Batches) -> int:
        """How many steps to ask for, so that a call ends soon enough for whoever watches it."""
        return self._paces.get(batches, 1)

    def graph(self, batches: Batches) -> tf.Graph:
        """The graph that `run` uses. One serves all datasets of one structure."""
        return self._function.traced(batches, tf.constant(1)).graph

    def _one_by_one(self, batches: Batches, limit: int) -> list[tuple[tf.Tensor, Logs]]:
        """Runs replicas one step a call, and asks for the end only once, whatever their limits.

        TensorFlow numbers its collectives by the call, and ties each number to one shape.
        """
        calls: list[tuple[tf.Tensor, Logs]] = []
        while len(calls) < limit and batches not in self._ended:
            count, logs = self._function(batches, tf.constant(1))
            calls.append((count, logs))
            if not int(count):
                self._ended.add(batches)
        return calls


def _repeat(
    step: Step, recorder_type: "type[_LastLogs | _AllLogs]", batches: Batches, limit: tf.Tensor
) -> tuple[tf.Tensor, Logs]:
    """The loop as a graph: the number of steps that it took, and what it recorded of them."""
    recorder = recorder_type()

    def advance(count: tf.Tensor, batch: tf.experimental.Optional, carried: Logs) -> list[object]:
        logs = step(batch.get_value())
        carried = recorder.add(carried, count, logs)
        # A batch that cannot be read must not cut off the step before it.
        with tf.control_dependencies(list(filter(tf.is_tensor, tf.nest.flatten(logs)))):
            count += 1
        nothing = functools.partial(tf.experimental.Optional.empty, batch.element_spec)
        return [count, tf.cond(count < limit, batches.get_next_as_optional, nothing), carried]

    count, _, carried = tf.while_loop(
        lambda count, batch, carried: batch.has_value(),
        advance,
        [0, batches.get_next_as_optional(), recorder.start()],
        parallel_iterations=1,
    )
    return count, recorder.end(carried)


class _LastLogs:
    """Carries the latest logs through the loop, as the one opaque tensor of an `Optional`.

    A loop must know the types of what it carries before its step is traced, and so before anyone
    knows the structure of the logs.
    """

    _structure: tf.experimental.Optional | None = None

    def start(self) -> tf.Tensor:
        return tf.raw_ops.OptionalNone()

    def add(self, carried: tf.Tensor, count: tf.Tensor, logs: Logs) -> tf.Tensor:
        self._structure = tf.experimental.Optional.from_value((count, logs))  # It cannot be empty.
        [opaque] = tf.nest.flatten(self._structure, expand_composites=True)
        return opaque

    def end(self, carried: tf.Tensor) -> tf.experimental.Optional | None:
        if self._structure is None:  # An eager run may never have seen a step.
            return None
        return tf.nest.pack_sequence_as(self._structure, [carried], expand_composites=True)

    @staticmethod
    def join(calls: Sequence[tf.experimental.Optional]) -> Logs:
        return calls[-1].get_value()[1]


class _AllLogs:
    """Carries all logs through the loop: each step's values as one vector, and their sizes."""

    _structure: Logs = ()

    def start(self) -> list[tf.TensorArray]:
        return [
            tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
            for dtype in (tf.float32, tf.int32)
        ]

    def add(
        self, carried: list[tf.TensorArray], count: tf.Tensor, logs: Logs
    ) -> list[tf.TensorArray]:
        self._structure = logs
        vectors = [tf.reshape(tf.cast(each, tf.float32), [-1]) for each in tf.nest.flatten(logs)]
        values, sizes = carried
        return [
            values.write(count, tf.concat(vectors, 0)),
            sizes.write(count, tf.stack([tf.size(vector) for vector in vectors])),
        ]

    def end(self, carried: list[tf.TensorArray]) -> Logs:
        leaves = tf.nest.flatten(self._structure)
        if not leaves:  # An eager run may never have seen a step.
            return None
        values, sizes = (array.concat() for array in carried)
        owners = tf.repeat(tf.range(tf.size(sizes)) % len(leaves), sizes)
        vectors = tf.dynamic_partition(values, owners, len(leaves))
        pairs = zip(vectors, leaves, strict=True)
        joined = [tf.reshape(vector, [-1, *leaf.shape[1:]]) for vector, leaf in pairs]
        return tf.nest.pack_sequence_as(self._structure, joined)

    @staticmethod
    def join(calls: Sequence[Logs]) -> Logs:
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *calls)


def _on_replicas(strategy: tf.distribute.Strategy, step: Step, batch: Batch) -> Logs:
    """The means of the replicas' own logs, which take one exchange where exact ones take many."""
    names: list[str] = []

    @tf.autograph.experimental.do_not_convert
    def on_replica(own: Batch) -> tf.Tensor:
        with collective_scope():
            logs = {name: each for name, each in step(widened(own)).items() if tf.is_tensor(each)}
        names[:] = logs
        means = [tf.reduce_mean(tf.cast(value, tf.float32)) for value in logs.values()]
        return tf.stack(means or [0.0])

    means = strategy.reduce("mean", strategy.run(on_replica, (batch,)), axis=None)
    return {name: means[number] for number, name in enumerate(names)}


def widened(batch: Batch) -> Batch:
    """Gives a batch of no rows one step where it has none, which recurrent layers refuse."""

    def widen(value: Feature) -> Feature:
        is_padded = isinstance(value, tf.Tensor | tf.SparseTensor)
        if not is_padded or value.shape[1:].is_fully_defined():
            return value
        shape = tf.shape(value, tf.int64)
        shape = tf.where(shape[0] == 0, tf.concat([shape[:1], tf.maximum(shape[1:], 1)], 0), shape)
        if isinstance(value, tf.Tensor):
            return tf.ensure_shape(tf.reshape(value, shape), value.shape)
        wide = tf.SparseTensor(value.indices, value.values, shape)
        wide.set_shape(value.shape)
        return wide

    return tf.nest.map_structure(widen, batch)


def count_rows(batch: Batch) -> tf.Tensor:
    """The number of rows in a batch, as float32."""
    first = next(each for each in tf.nest.flatten(batch) if each is not None)
    count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
    return tf.cast(count, tf.float32)


@contextlib.contextmanager
def opened(dataset: tf.data.Dataset) -> Iterator[tf.data.Iterator]:
    """An iterator over the dataset that another thread closes.

    tf.data's tuner often sleeps through the signal to stop, for as long again as it has run.
    Dropping the iterator would wait for that, and keep all of Python waiting too.
    """

    def close() -> None:
        with eager_mode():
            options = tf.data.Options()
            options.autotune.enabled = False
            nothing = tf.data.experimental.to_variant(dataset.take(0).with_options(options))
            [handle] = tf.nest.flatten(batches, expand_composites=True)
            tf.raw_ops.MakeIterator(dataset=nothing, iterator=handle)

    batches = iter(dataset)
    yield batches
    threading.Thread(target=close).start()
