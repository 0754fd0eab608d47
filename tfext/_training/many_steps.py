"""Runs the steps of Keras's `fit` and `evaluate` on a `Loop`, while no callback needs each batch.

Keras's own `steps_per_execution` is fixed in advance, overshoots `steps_per_epoch` and hides
batches from callbacks. Here Keras still counts the steps and ends the epochs, so that no number
changes.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import EpochCalls, changing_calls, optimizing_once
from tfext._training.loop import Batch, Logs, Loop, Steps

TRAIN_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_TEST_HOOKS = ("on_test_batch_begin", "on_test_batch_end")


def many_steps_a_call(
    model: keras.Model, callbacks: object, *, training: bool
) -> AbstractContextManager[None]:
    """The context in which to call Keras's `fit` or, if not `training`, its `evaluate`."""
    hooks = TRAIN_HOOKS if training else _TEST_HOOKS
    if needs_each_batch(callbacks, hooks) or model.run_eagerly or model.steps_per_execution != 1:
        # A callback of `fit` may call `evaluate`, which must not inherit the joined calls.
        return changing_calls(model, lambda calls, _: calls)
    return changing_calls(model, functools.partial(_join_calls, model, training))


def _join_calls(model: keras.Model, training: bool, calls: EpochCalls, total: float) -> EpochCalls:
    """Takes the steps of many of Keras's calls, and leaves it one call that just reports them.

    Keras gets `Steps` in the place of its iterator, and hands those to the `StepFunction`.
    """
    for first, last, batches in calls:
        step = model.train_function if training else model.test_function
        if not (isinstance(step, StepFunction) and isinstance(batches, tf.data.Iterator)):
            yield first, last, batches  # The user has replaced the function, or has a strategy.
            continue
        with optimizing_once():
            steps = step.loop.run(batches, int(min(step.loop.pace(batches), total - first)))
        skipped = list(itertools.islice(calls, max(steps.taken - 1, 0)))
        yield first, first + len(skipped), steps


class StepFunction:
    """A ready model's `train_function` or `test_function`: Keras's, with a `loop` around it."""

    def __init__(self, one_step: Callable[[Iterable[Batch]], Logs]) -> None:
        self._one_step = one_step
        self.loop = Loop(lambda batch: one_step([batch]))

    def __call__(self, batches: Iterable[Batch] | Steps) -> Logs:
        """Takes a step, or reports those that the loop has taken already."""
        if not isinstance(batches, Steps):
            return self._one_step(batches)
        if not batches.taken:
            raise StopIteration  # Which tells Keras that the data has ended.
        return batches.logs


def needs_each_batch(callbacks: Any, hooks: Sequence[str]) -> bool:
    """Whether any callback has a use for each call of these hooks. A progress bar has none."""
    if type(callbacks) is keras.callbacks.CallbackList:  # As `fit` hands them to `evaluate`.
        callbacks = callbacks.callbacks
    return any(
        _uses_hook(each, hook) for each in keras.tree.flatten(callbacks or []) for hook in hooks
    )


def _uses_hook(callback: keras.callbacks.Callback, hook: str) -> bool:
    uninterested = [keras.callbacks.Callback, keras.callbacks.ProgbarLogger]
    for saver in keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore:
        if isinstance(callback, saver) and callback.save_freq == "epoch":
            uninterested.append(saver)
    method = getattr(callback, hook)
    return all(method != MethodType(getattr(kind, hook), callback) for kind in uninterested)
