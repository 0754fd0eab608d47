"""`fit` and `evaluate` of `tfext.distribute`."""

import functools
import math
import os
from collections.abc import Sequence
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import all_layers, build_for, refuse_files, without_copy
from tfext._core import whole_number
from tfext._reading import labels_of
from tfext._tables import has_shards
from tfext._training.labels.learning import (
    check_and_take_classes,
    lacks_label_scale,
    learn_label_scale,
)
from tfext._training.loop import Loop
from tfext._training.many_steps import TRAIN_HOOKS, needs_each_batch
from tfext._training.model import HeadModel
from tfext._training.workers.cluster import (
    InputFn,
    WorkerInput,
    check_workers_agree,
    count_replicas,
    is_chief,
    sum_over_replicas,
)
from tfext._training.workers.resuming import RunCheckpoints
from tfext._training.workers.steps import test_step_of, train_step_of
from tfext.optimizers import parts_of

Results: TypeAlias = dict[str, float | np.ndarray]  # The loss and the metrics, by name.

_STEPS_TO_EVALUATE = 64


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
    _check_callbacks(model, callbacks, checkpoint_dir is not None)
    saving = None if checkpoint_dir is None else checkpoint_steps
    check_workers_agree(
        model,
        f"fit with epochs={epochs}, steps_per_epoch={steps_per_epoch}, checkpoint_steps={saving} "
        f"and {'no' if validation_input_fn is None else 'a'} validation",
    )
    data = _prepare(model, input_fn, must_end=steps_per_epoch is None)
    _check_batch_normalization(model, data)
    checkpoints = None if checkpoint_dir is None else RunCheckpoints(checkpoint_dir, model, data)
    first_epoch, step = checkpoints.restore() if checkpoints else (0, 0)
    _learn_labels(model, data)
    validate = None if validation_input_fn is None else _Validation(model, validation_input_fn)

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
    loop = Loop(train_step_of(model), model.distribute_strategy)
    is_step_by_step = needs_each_batch(list(callbacks), TRAIN_HOOKS)
    if steps_per_epoch:
        batches = data.batches(first_epoch * steps_per_epoch + step)
    else:
        data.skip_passes(first_epoch)

    model.stop_training, logs = False, {}
    hooks.on_train_begin()
    for epoch in range(first_epoch, epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        if not steps_per_epoch:
            batches = data.batches(step)
        first_step = step
        while step != steps_per_epoch and not model.stop_training:
            until_saved = checkpoint_steps - step % checkpoint_steps
            until_end = (steps_per_epoch or math.inf) - step
            limit = 1 if is_step_by_step else int(min(loop.pace(batches), until_saved, until_end))
            hooks.on_train_batch_begin(step)
            taken, last = loop.run(batches, limit)
            if not taken:
                break
            step += taken
            hooks.on_train_batch_end(step - 1, {name: float(each) for name, each in last.items()})
            if checkpoints and step % checkpoint_steps == 0:
                checkpoints.save(epoch, step)
        if step == 0 and epoch == 0 and not model.stop_training:
            raise ValueError("input_fn gave no batches on any worker.")
        if step == 0:
            break

        finished = step == steps_per_epoch if steps_per_epoch else not model.stop_training
        logs = _results(model) if step > first_step else {}
        if validate:
            hooks.on_test_begin()  # Where SwapEMAWeights brings in the moving averages.
            hooks.on_test_end(results := validate())
            logs |= {f"val_{name}": value for name, value in results.items()}
        hooks.on_epoch_end(epoch, logs)
        model.stop_training = count_replicas(model.distribute_strategy, model.stop_training) > 0
        if checkpoints:
            checkpoints.save(*((epoch + 1, 0) if finished else (epoch, step)))
        if model.stop_training or not finished:
            break
        step = 0

    if not (checkpoints and checkpoints.is_final):
        _take_moving_averages(model)
    if _end_training(model, hooks, logs, bool(callbacks)) and checkpoints:
        checkpoints.save(*checkpoints.position, is_final=True)
    count_replicas(model.distribute_strategy, True)  # No worker leaves while the chief writes.
    return model.history


def evaluate(model: keras.Model, input_fn: InputFn) -> Results:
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
    check_workers_agree(model, "evaluate")
    return _Validation(model, input_fn)()


class _Validation:
    """Evaluates a model on the same data, again and again."""

    def __init__(self, model: keras.Model, input_fn: InputFn) -> None:
        self._model, self._data = model, _prepare(model, input_fn, must_end=True)
        self._loop = Loop(test_step_of(model), model.distribute_strategy)
        if isinstance(model, HeadModel):
            check_and_take_classes(model, labels_of(self._data.dataset), training=False)

    def __call__(self) -> Results:
        self._model.reset_metrics()
        batches, steps, taken = self._data.batches(), 0, _STEPS_TO_EVALUATE
        while taken == _STEPS_TO_EVALUATE:
            taken = self._loop.run(batches, _STEPS_TO_EVALUATE).taken
            steps += taken
        if not steps:
            raise ValueError("The input_fn to evaluate on gave no batches on any worker.")
        return _results(self._model)


def _prepare(model: keras.Model, input_fn: InputFn, *, must_end: bool) -> WorkerInput:
    """Opens the input, and builds the model and its optimizer for it."""
    if not model.compiled:
        raise ValueError("Call model.compile(...) first, inside the strategy's scope.")
    strategy = model.distribute_strategy
    data = WorkerInput(strategy, input_fn)
    if must_end and data.is_endless:
        raise ValueError(
            "The dataset of input_fn never ends. Give fit steps_per_epoch to train on it, and "
            "evaluate on one that ends."
        )
    build_for(model, data.dataset.element_spec)
    for variable in [*model.weights, *(model.optimizer.variables if model.optimizer else [])]:
        if not strategy.extended.variable_created_in_scope(variable.value):
            raise ValueError(
                f"{variable.path!r} was not made under the model's strategy. Create the model, its "
                "layers and its optimizer inside one `with strategy.scope():`."
            )
    return data


def _learn_labels(model: keras.Model, data: WorkerInput) -> None:
    """Lets a ready model learn its classes and its labels' scales, alike on all workers."""
    if not isinstance(model, HeadModel):
        return
    strategy = model.distribute_strategy
    check_and_take_classes(model, labels_of(data.dataset), training=True)
    # Each worker sees only its own shards of the weights.
    if not count_replicas(strategy, not lacks_label_scale(model)):
        total = functools.partial(sum_over_replicas, strategy)
        learn_label_scale(model, data.first_targets(), data.further_targets, total)


def _take_moving_averages(model: keras.Model) -> None:
    """Ends with the averaged weights, as Keras does. Before the first step there are none."""
    if all(part.iterations.numpy() for part in parts_of(model.optimizer) if part.use_ema):
        model.optimizer.finalize_variable_values(model.trainable_weights)


def _end_training(
    model: keras.Model, hooks: keras.callbacks.CallbackList, logs: Results, watch: bool
) -> bool:
    """Tells the callbacks, and returns whether they changed the weights, if it is to `watch`."""
    strategy, watched = model.distribute_strategy, model.trainable_weights if watch else []
    trained = _checksums(watched)
    hooks.on_train_end(logs)  # Where EarlyStopping brings back its best weights.
    is_same = np.array_equal(trained, _checksums(watched), equal_nan=True)
    changed = count_replicas(strategy, not is_same)
    if 0 < changed < strategy.num_replicas_in_sync and has_shards(model):
        raise ValueError(
            "A callback changed the weights on only some workers as training ended, so their "
            "shards no longer fit together. Give it to every worker."
        )
    return changed > 0


def _check_callbacks(
    model: keras.Model, callbacks: Sequence[keras.callbacks.Callback], saves: bool
) -> None:
    """Refuses now what would fail only at the end of an epoch."""
    saving = keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore
    for each in callbacks:
        if isinstance(each, saving) and has_shards(model):
            refuse_files()
        if isinstance(each, keras.callbacks.SwapEMAWeights) and each.swap_on_epoch and saves:
            raise ValueError(
                "With swap_on_epoch=True, a checkpoint would hold the weights and their averages "
                "in each other's place. Leave it out: tfext.distribute.load gives the averages."
            )


def _check_batch_normalization(model: keras.Model, data: WorkerInput) -> None:
    if model.distribute_strategy.num_replicas_in_sync == 1 or data.is_endless:
        return
    for layer in all_layers(model):
        is_local = isinstance(layer, keras.layers.BatchNormalization) and not layer.synchronized
        if is_local and layer.trainable:
            raise ValueError(
                f"Layer {layer.name!r} would learn NaN from the empty batches of a shard that ends "
                "early. Give it synchronized=True."
            )


def _checksums(weights: Sequence[keras.Variable]) -> list[float]:
    return [float(tf.reduce_sum(without_copy(each.value))) for each in weights]


def _results(model: keras.Model) -> Results:
    with model.distribute_strategy.scope():
        results = model.get_metrics_result()
    arrays = {name: np.asarray(value) for name, value in results.items()}
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}
