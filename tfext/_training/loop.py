"""The training loop: many steps in one call of TensorFlow, on one device or on all replicas."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import Batches, eager_mode
from tfext._core import Feature
from tfext._tables import collective_scope

Batch: TypeAlias = Any  # What a dataset yields: features, perhaps with labels and weights.
Outputs: TypeAlias = Any  # What a model returns: a tensor, or a dict or list of them.
Logs: TypeAlias = Mapping[str, tf.Tensor]
Step: TypeAlias = Callable[[Batch], Logs]


class Trainable(Protocol):
    """What the loop and `score` step through data. A Keras model is one."""

    def train_step(self, data: Batch) -> Logs: ...

    def test_step(self, data: Batch) -> Logs: ...

    def predict_step(self, data: Batch) -> Outputs: ...


class Loop:
    """Runs `step` on batch after batch, since a call of TensorFlow costs as much as a small batch.

    Args:
        step: Takes a batch, and returns tensors by name.
        strategy: With one, `step` runs on each replica, and each value is the replicas' mean.
    """

    def __init__(self, step: Step, strategy: tf.distribute.Strategy | None = None) -> None:
        self._step, self._strategy = step, strategy
        self._names: list[str] = []  # Known once it has been traced.
        self._ended: weakref.WeakSet[Batches] = weakref.WeakSet()
        self._run = tf.function(self._repeat, autograph=False)

    def run(self, batches: Batches, limit: int) -> dict[str, np.ndarray]:
        """Takes `limit` steps, or as many as are left.

        Returns:
            The float32 values of all steps, joined end to end: so a scalar gives one for each step.
        """
        if self._strategy is None or self._strategy.num_replicas_in_sync == 1:
            calls = [self._run(batches, tf.constant(limit))]
        else:
            calls = self._one_by_one(batches, limit)
        values = np.concatenate([np.zeros(0, np.float32), *(found for found, _ in calls)])
        sizes = np.concatenate([np.zeros(0, int), *(found for _, found in calls)])
        owners = np.repeat(np.arange(len(sizes)) % max(len(self._names), 1), sizes)
        return {name: values[owners == number] for number, name in enumerate(self._names)}

    def traced(self, batches: Batches) -> tf.types.experimental.ConcreteFunction:
        """The graph that `run` uses. One serves all datasets of one structure."""
        return self._run.get_concrete_function(batches, tf.TensorSpec([], tf.int32))

    def _one_by_one(self, batches: Batches, limit: int) -> list[list[tf.Tensor]]:
        """Replicas take one step a call, and ask for the end only once, whatever their limits.

        TensorFlow numbers its collectives by the call, and ties each number to one shape.
        """
        calls: list[list[tf.Tensor]] = []
        while len(calls) < limit and batches not in self._ended:
            calls.append(self._run(batches, tf.constant(1)))
            if not len(calls[-1][1]):
                self._ended.add(batches)
        return calls

    def _repeat(self, batches: Batches, limit: tf.Tensor) -> list[tf.Tensor]:
        def advance(
            count: tf.Tensor, batch: tf.experimental.Optional, arrays: list[tf.TensorArray]
        ) -> list[object]:
            found = self._on_all_replicas(batch.get_value())
            arrays = [array.write(count, each) for array, each in zip(arrays, found, strict=True)]
            nothing = functools.partial(tf.experimental.Optional.empty, batch.element_spec)
            return [count + 1, tf.cond(count + 1 < limit, take, nothing), arrays]

        take = batches.get_next_as_optional
        arrays = [
            tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
            for dtype in (tf.float32, tf.int32)
        ]
        *_, arrays = tf.while_loop(
            lambda count, batch, arrays: batch.has_value(),
            advance,
            [0, take(), arrays],
            parallel_iterations=1,
        )
        return [array.concat() for array in arrays]

    def _on_all_replicas(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of one step in one vector, and how many of them each name has."""
        if self._strategy is None:
            values = [tf.reshape(each, [-1]) for each in self._values(batch)]
            return tf.concat(values, 0), tf.stack([tf.size(each) for each in values])

        @tf.autograph.experimental.do_not_convert
        def on_replica(own: Batch) -> tf.Tensor:
            with collective_scope():
                return tf.stack([tf.reduce_mean(each) for each in self._values(widened(own))])

        # The mean of the replicas' own metrics takes one exchange, where exact ones take many.
        means = self._strategy.reduce("mean", self._strategy.run(on_replica, (batch,)), axis=None)
        return means, tf.ones(len(self._names), tf.int32)

    def _values(self, batch: Batch) -> list[tf.Tensor]:
        logs = {name: value for name, value in self._step(batch).items() if tf.is_tensor(value)}
        logs = logs or {"": tf.zeros([])}  # So that the steps can still be counted.
        self._names = list(logs)
        return [tf.cast(value, tf.float32) for value in logs.values()]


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


def train_step_of(model: keras.Model) -> Step:
    """The model's own `train_step`, or else one that is exact however the rows are divided."""
    if type(model).train_step is not keras.Model.train_step:
        return model.train_step

    def train_step(batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            loss, logs = _forward(model, batch, training=True)
            if _averages(model):
                loss *= _relative_size(batch)
            loss = model.optimizer.scale_loss(loss)
        weights = model.trainable_weights
        model.optimizer.apply(tape.gradient(loss, weights), weights)
        return logs

    return train_step


def test_step_of(model: keras.Model) -> Step:
    """The model's own `test_step`, or else one that is exact however the rows are divided."""
    if type(model).test_step is not keras.Model.test_step:
        return model.test_step
    return lambda batch: _forward(model, batch, training=False)[1]


def _forward(model: keras.Model, batch: Batch, training: bool) -> tuple[tf.Tensor, Logs]:
    features, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
    outputs = model(features, training=training)
    loss = model.compute_loss(features, labels, outputs, weights, training=training)
    # Keras has divided the loss among the replicas.
    whole = loss * tf.distribute.get_strategy().num_replicas_in_sync
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(whole, sample_weight=count_rows(batch))
    return loss, model.compute_metrics(features, labels, outputs, weights)


def _averages(model: keras.Model) -> bool:
    """Whether the model's loss is a mean over the batch, and not a sum."""
    losses = keras.tree.flatten(model.loss)
    return not all(isinstance(each, keras.Loss) and each.reduction == "sum" for each in losses)


def _relative_size(batch: Batch) -> tf.Tensor:
    """This replica's rows over the average replica's. Keras takes it to be 1."""
    rows = count_rows(batch)
    return tf.math.divide_no_nan(rows, tf.distribute.get_replica_context().all_reduce("mean", rows))


def count_rows(batch: Batch) -> tf.Tensor:
    """The number of rows in a batch, as float32."""
    first = next(each for each in tf.nest.flatten(batch) if each is not None)
    count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
    return tf.cast(count, tf.float32)
