"""`fit` and `evaluate`."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import has_shards, refuse_files, without_copy
from tfext._compat.models import all_layers, build_for
from tfext._core.arguments import whole_number
from tfext.distribute._checkpoints import Checkpoints
from tfext.distribute._steps import Steps
from tfext.distribute._workers import InputFn, Shard, is_chief, meet, sum_over_replicas


def fit(
    model: keras.Model,
    input_fn: InputFn,
    *,
    epochs: int = 1,
    steps_per_epoch: int | None = None,
    validation_input_fn: InputFn | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_steps: int = 1000,
    verbose: int | str = "auto",
) -> keras.callbacks.History:
    """Trains a compiled model under the strategy that it was made in, or under none.

    Every worker makes the same call. An epoch ends when all shards have ended, and each step is
    the one that a single device would take on the rows of all replicas together. A model's own
    `train_step` is used as it is, and then has to allow for short and empty batches itself.

    Args:
        model: A model that was created and compiled inside `strategy.scope()`.
        input_fn: Takes a `tf.distribute.InputContext` and returns that worker's dataset, batched
            for one replica. `tfext.data.make_input_fn` makes one.
        epochs: The epoch to stop after, counting those in the checkpoint.
        steps_per_epoch: Cuts one pass over the dataset into epochs of this many steps; training
            ends early if the dataset does. By default each epoch is a pass.
        validation_input_fn: Data to evaluate on after each epoch.
        callbacks: Keras callbacks. They run on every worker, with the same logs.
        checkpoint_dir: A folder that all workers share. Training continues from the newest
            checkpoint in it, at the same batch if the input's order is reproducible.
        checkpoint_steps: How many steps lie between checkpoints. Each epoch also ends with one.
        verbose: As in Keras. Only the chief prints.

    Returns:
        The metrics of the epochs that this call ran, over the rows of all workers.

    >>> columns = [fc.numeric_column("x")]
    >>> model = tfext.models.linear(columns)
    >>> input_fn = tfext.data.make_input_fn(pa.table({"x": [1.0], "y": [1]}), columns, label="y")
    >>> tfext.distribute.fit(model, input_fn, epochs=2, verbose=0).epoch
    [0, 1]
    """
    epochs = whole_number("epochs", epochs, minimum=0)
    checkpoint_steps = whole_number("checkpoint_steps", checkpoint_steps)
    if steps_per_epoch is not None:
        steps_per_epoch = whole_number("steps_per_epoch", steps_per_epoch)
    _check_callbacks(model, callbacks)
    saving = None if checkpoint_dir is None else checkpoint_steps
    meet(
        model,
        f"fit with epochs={epochs}, steps_per_epoch={steps_per_epoch}, checkpoint_steps={saving} "
        f"and {'no ' * (validation_input_fn is None)}validation",
    )
    shard = _prepare(model, input_fn, must_end=steps_per_epoch is None)
    _check_batch_normalization(model, shard)
    validate = None if validation_input_fn is None else _Evaluation(model, validation_input_fn)
    checkpoints = None if checkpoint_dir is None else Checkpoints(checkpoint_dir, model, shard)
    first_epoch, step = checkpoints.restore() if checkpoints else (0, 0)

    verbose = verbose if is_chief(model) else 0
    hooks = keras.callbacks.CallbackList(
        list(callbacks),
        add_history=True,
        add_progbar=verbose != 0,
        model=model,
        verbose=verbose,
        epochs=epochs,
        steps=steps_per_epoch,
    )
    steps = Steps(model, training=True)
    if steps_per_epoch:
        stream = steps.run(shard.batches(first_epoch * steps_per_epoch + step))
    else:
        shard.skip_passes(first_epoch)

    model.stop_training, logs = False, {}
    hooks.on_train_begin()
    for epoch in range(first_epoch, epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        if not steps_per_epoch:
            stream = steps.run(shard.batches(step))
        first_step = step
        while step != steps_per_epoch and not model.stop_training:
            hooks.on_train_batch_begin(step)
            if (batch_logs := next(stream, None)) is None:
                break
            hooks.on_train_batch_end(step, batch_logs)
            step += 1
            if checkpoints and step % checkpoint_steps == 0:
                checkpoints.save(epoch, step)
        if step == 0 and epoch == 0 and not model.stop_training:
            raise ValueError("input_fn gave no batches on any worker.")
        if step == 0:
            break

        finished = step == steps_per_epoch if steps_per_epoch else not model.stop_training
        logs = _results(model) if step > first_step else {}
        if validate:
            logs |= {f"val_{name}": value for name, value in validate().items()}
        hooks.on_epoch_end(epoch, logs)
        model.stop_training = _count(model, model.stop_training) > 0
        if checkpoints:
            checkpoints.save(*((epoch + 1, 0) if finished else (epoch, step)))
        if model.stop_training or not finished:
            break
        step = 0

    model.optimizer.finalize_variable_values(model.trainable_weights)
    watched = model.trainable_weights if callbacks else []
    trained = _checksums(watched)
    hooks.on_train_end(logs)  # Where EarlyStopping brings back its best weights.
    changed = _count(model, not np.array_equal(trained, _checksums(watched), equal_nan=True))
    is_uneven = 0 < changed < model.distribute_strategy.num_replicas_in_sync
    if is_uneven and has_shards(model):
        raise ValueError(
            "A callback changed the weights on only some workers as training ended, so their "
            "shares no longer fit together. Give it to every worker."
        )
    if changed and checkpoints:
        checkpoints.save_again()
    _count(model, True)  # No worker leaves while the chief writes.
    return model.history


def evaluate(model: keras.Model, input_fn: InputFn) -> dict[str, Any]:
    """The loss and metrics of a compiled model, by name, over the rows of all workers.

    Every worker makes the same call and gets the same result. Each row counts once, however
    uneven the shards are.

    Args:
        model: A model that was created and compiled inside `strategy.scope()`.
        input_fn: As for `fit`. Its dataset must end.

    >>> columns = [fc.numeric_column("x")]
    >>> model = tfext.models.linear(columns)
    >>> input_fn = tfext.data.make_input_fn(pa.table({"x": [1.0], "y": [1]}), columns, label="y")
    >>> sorted(tfext.distribute.evaluate(model, input_fn))
    ['accuracy', 'auc', 'loss']
    """
    meet(model, "evaluate")
    return _Evaluation(model, input_fn)()


class _Evaluation:
    def __init__(self, model: keras.Model, input_fn: InputFn) -> None:
        self._model, self._shard = model, _prepare(model, input_fn, must_end=True)
        self._steps = Steps(model, training=False)

    def __call__(self) -> dict[str, Any]:
        self._model.reset_metrics()
        if not sum(1 for _ in self._steps.run(self._shard.batches())):
            raise ValueError("The input_fn to evaluate on gave no batches on any worker.")
        return _results(self._model)


def _prepare(model: keras.Model, input_fn: InputFn, *, must_end: bool) -> Shard:
    if not model.compiled:
        raise ValueError("Call model.compile(...) first, inside the strategy's scope.")
    strategy = model.distribute_strategy
    shard = Shard(strategy, input_fn)
    if must_end and shard.is_endless:
        raise ValueError(
            "The dataset of input_fn never ends. Give fit steps_per_epoch to train on it, and "
            "evaluate on one that ends."
        )
    build_for(model, shard.dataset.element_spec)
    for variable in [*model.weights, *(model.optimizer.variables if model.optimizer else [])]:
        if not strategy.extended.variable_created_in_scope(variable.value):
            raise ValueError(
                f"{variable.path!r} was not made under the model's strategy. Create the model, its "
                "layers and its optimizer inside one `with strategy.scope():`."
            )
    return shard


def _check_callbacks(model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Refuses now what would fail only at the end of an epoch."""
    saving = keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore
    if has_shards(model) and any(isinstance(each, saving) for each in callbacks):
        refuse_files()


def _check_batch_normalization(model: keras.Model, shard: Shard) -> None:
    if model.distribute_strategy.num_replicas_in_sync == 1 or shard.is_endless:
        return
    for layer in all_layers(model):
        is_local = isinstance(layer, keras.layers.BatchNormalization) and not layer.synchronized
        if is_local and layer.trainable:
            raise ValueError(
                f"Layer {layer.name!r} would learn NaN from the empty batches of a shard that ends "
                "early. Give it synchronized=True."
            )


def _count(model: keras.Model, holds: bool) -> int:
    """On how many replicas it holds."""
    return sum_over_replicas(model.distribute_strategy, [int(holds)])[0]


def _checksums(weights: Sequence[keras.Variable]) -> list[float]:
    return [float(tf.reduce_sum(without_copy(each.value))) for each in weights]


def _results(model: keras.Model) -> dict[str, Any]:
    with model.distribute_strategy.scope():
        results = model.get_metrics_result()
    arrays = {name: np.asarray(value) for name, value in results.items()}
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}
