"""One step on all replicas, exact however the rows are divided among them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfext._tables import collective_scope


class Steps:
    """Trains or evaluates a model on the batches of a distributed iterator."""

    def __init__(self, model: keras.Model, *, training: bool) -> None:
        self._strategy = model.distribute_strategy
        name = "train_step" if training else "test_step"
        self._step: Callable[[Any], Any] = getattr(model, name)
        if getattr(type(model), name) is getattr(keras.Model, name):
            self._step = functools.partial(_train if training else _test, model)
        self._advance = tf.function(self._step_unless_ended, autograph=False)

    def run(self, batches: tf.distribute.DistributedIterator) -> Iterator[dict[str, float]]:
        """Takes a step for each log that is asked for, until every worker has run out."""
        while True:
            stepped, values = self._advance(batches)
            if not stepped:
                return
            yield dict(zip(self._names, values.numpy().tolist(), strict=True))

    def _step_unless_ended(self, batches: Any) -> tuple[tf.Tensor, tf.Tensor]:
        batch = batches.get_next_as_optional()

        def step() -> tf.Tensor:
            # The mean of the replicas' own metrics takes one exchange, where exact ones take many.
            values = self._strategy.run(self._on_replica, args=(batch.get_value(),))
            return self._strategy.reduce("mean", values, axis=None)

        return batch.has_value(), tf.cond(batch.has_value(), step, lambda: tf.zeros([0]))

    @tf.autograph.experimental.do_not_convert
    def _on_replica(self, batch: Any) -> tf.Tensor:
        with collective_scope():
            logs = self._step(tf.nest.map_structure(widened, batch))
        self._names = [name for name, value in logs.items() if tf.is_tensor(value)]
        return tf.stack([tf.reduce_mean(tf.cast(logs[name], tf.float32)) for name in self._names])


def widened(value: Any) -> Any:
    """Gives a batch of no rows one step where it has none, which recurrent layers refuse."""
    if not isinstance(value, tf.Tensor | tf.SparseTensor) or value.shape[1:].is_fully_defined():
        return value
    shape = tf.shape(value, tf.int64)
    shape = tf.where(shape[0] == 0, tf.concat([shape[:1], tf.maximum(shape[1:], 1)], 0), shape)
    if isinstance(value, tf.Tensor):
        return tf.ensure_shape(tf.reshape(value, shape), value.shape)
    widened = tf.SparseTensor(value.indices, value.values, shape)
    widened.set_shape(value.shape)
    return widened


def _train(model: keras.Model, batch: Any) -> dict[str, Any]:
    with tf.GradientTape() as tape:
        loss, logs = _forward(model, batch, training=True)
        if _averages(model):
            loss *= _relative_size(batch)
        loss = model.optimizer.scale_loss(loss)
    weights = model.trainable_weights
    model.optimizer.apply(tape.gradient(loss, weights), weights)
    return logs


def _test(model: keras.Model, batch: Any) -> dict[str, Any]:
    return _forward(model, batch, training=False)[1]


def _forward(model: keras.Model, batch: Any, training: bool) -> tuple[tf.Tensor, dict[str, Any]]:
    features, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
    outputs = model(features, training=training)
    loss = model.compute_loss(features, labels, outputs, weights, training=training)
    # Keras has divided the loss among the replicas.
    whole = loss * tf.distribute.get_strategy().num_replicas_in_sync
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(whole, sample_weight=_rows(batch))
    return loss, model.compute_metrics(features, labels, outputs, weights)


def _averages(model: keras.Model) -> bool:
    return getattr(model.loss, "reduction", None) != "sum"


def _relative_size(batch: Any) -> tf.Tensor:
    """This replica's rows over the average replica's. Keras takes it to be 1."""
    rows = _rows(batch)
    return tf.math.divide_no_nan(rows, tf.distribute.get_replica_context().all_reduce("mean", rows))


def _rows(batch: Any) -> tf.Tensor:
    first = tf.nest.flatten(batch)[0]
    count = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
    return tf.cast(count, tf.float32)
