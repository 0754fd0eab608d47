"""Keras's `fit` and `evaluate` on a `Loop`, while no callback needs each batch.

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

from tfext._compat import EpochCalls, ResumingModel, changing_calls, optimizing_once
from tfext._training.loop import Batch, Logs, Loop, Steps

TRAIN_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_TEST_HOOKS = ("on_test_batch_begin", "on_test_batch_end")


class ManyStepsModel(ResumingModel):
    """The base of the ready models, whose `fit` and `evaluate` pass their arguments on by name."""

    train_function: Any
    test_function: Any

    @functools.wraps(keras.Model.fit)
    def fit(self, **arguments: Any) -> keras.callbacks.History:
        with self._in_groups(lambda: self.train_function, arguments.get("callbacks"), TRAIN_HOOKS):
            return super().fit(**arguments)

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, **arguments: Any) -> Any:
        with self._in_groups(lambda: self.test_function, arguments.get("callbacks"), _TEST_HOOKS):
            return super().evaluate(**arguments)

    def make_train_function(self, force: bool = False) -> object:
        before = self.train_function
        super().make_train_function(force)
        self.train_function = _with_loop(self.train_function, before)
        return self.train_function

    def make_test_function(self, force: bool = False) -> object:
        before = self.test_function
        super().make_test_function(force)
        self.test_function = _with_loop(self.test_function, before)
        return self.test_function

    def _in_groups(
        self, function: Callable[[], object], callbacks: object, hooks: Sequence[str]
    ) -> AbstractContextManager[None]:
        if hears_batches(callbacks, hooks) or self.run_eagerly or self.steps_per_execution != 1:
            return changing_calls(self, lambda calls, _: calls)
        return changing_calls(self, functools.partial(_grouped, function))


class _StepFunction:
    """Keras's function of one step, with a `loop` that takes many."""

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


def _with_loop(function: Callable[[Iterable[Batch]], Logs], before: object) -> object:
    """Wraps a function that Keras has just made. One that the user has put in stays as it is."""
    return function if function is before else _StepFunction(function)


def _grouped(function: Callable[[], object], calls: EpochCalls, total: float) -> EpochCalls:
    """Takes the steps of many of Keras's calls, and leaves it one call that just reports them."""
    for first, last, batches in calls:
        step = function()
        if not (isinstance(step, _StepFunction) and isinstance(batches, tf.data.Iterator)):
            yield first, last, batches  # The user has replaced the function, or has a strategy.
            continue
        with optimizing_once():
            steps = step.loop.run(batches, int(min(step.loop.pace(batches), total - first)))
        skipped = list(itertools.islice(calls, max(steps.taken - 1, 0)))
        yield first, first + len(skipped), steps


def hears_batches(callbacks: Any, hooks: Sequence[str]) -> bool:
    """Whether any callback has a use for each call of these methods. A progress bar has none."""
    if type(callbacks) is keras.callbacks.CallbackList:  # As `fit` hands them to `evaluate`.
        callbacks = callbacks.callbacks
    return any(
        _listens(each, hook) for each in keras.tree.flatten(callbacks or []) for hook in hooks
    )


def _listens(callback: keras.callbacks.Callback, hook: str) -> bool:
    deaf = [keras.callbacks.Callback, keras.callbacks.ProgbarLogger]
    for saver in keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore:
        if isinstance(callback, saver) and callback.save_freq == "epoch":
            deaf.append(saver)
    method = getattr(callback, hook)
    return all(method != MethodType(getattr(kind, hook), callback) for kind in deaf)
