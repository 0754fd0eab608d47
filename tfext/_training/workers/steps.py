"""A Keras model's steps, made exact however a batch's rows are divided among the replicas."""

import keras
import tensorflow as tf

from tfext._training.loop import Batch, Logs, Step, count_rows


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
