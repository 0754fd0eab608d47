"""Keras's `fit` and `evaluate` with many steps in a call, while no callback needs each batch.

A call from Python costs as much as a small batch. Keras's own `steps_per_execution` is fixed in
advance, overshoots `steps_per_epoch` and hides batches from callbacks. Here Keras still counts the
steps and ends the epochs, so that no number changes.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._compat import (
    EpochCalls,
    IteratorFunction,
    ResumingModel,
    changing_calls,
    optimizing_once,
)
from tfext._training.loop import Batch, Logs

_SECONDS_A_CALL = 0.1  # For so long the progress bar stands still, and Ctrl-C waits.
_GROWTH = 8  # A call has at most this many times the steps of the call before.
_TRAIN_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_TEST_HOOKS = ("on_test_batch_begin", "on_test_batch_end")


class ManyStepsModel(ResumingModel):
    """The base of the ready models, whose `fit` and `evaluate` pass their arguments on by name."""

    train_function: Any
    test_function: Any

    @functools.wraps(keras.Model.fit)
    def fit(self, **arguments: Any) -> keras.callbacks.History:
        with self._in_groups(lambda: self.train_function, arguments.get("callbacks"), _TRAIN_HOOKS):
            return super().fit(**arguments)

    @functools.wraps(keras.Model.evaluate)
    def evaluate(self, **arguments: Any) -> Any:
        with self._in_groups(lambda: self.test_function, arguments.get("callbacks"), _TEST_HOOKS):
            return super().evaluate(**arguments)

    def make_train_function(self, force: bool = False) -> object:
        before = self.train_function
        super().make_train_function(force)
        if self.train_function is not before:
            self.train_function = _StepFunction(self.train_function)
        return self.train_function

    def make_test_function(self, force: bool = False) -> object:
        before = self.test_function
        super().make_test_function(force)
        if self.test_function is not before:
            self.test_function = _StepFunction(self.test_function)
        return self.test_function

    def _in_groups(
        self, function: Callable[[], object], callbacks: object, hooks: Sequence[str]
    ) -> AbstractContextManager[None]:
        is_heard = any(_listens(each, hook) for each in _listed(callbacks) for hook in hooks)
        if is_heard or self.run_eagerly or self.steps_per_execution != 1:
            return changing_calls(self, lambda calls, _: calls)
        return changing_calls(self, functools.partial(_grouped, function))


class _Taken(NamedTuple):
    """Steps that have run already, and the logs of the last."""

    steps: int
    logs: Logs


class _StepFunction:
    """Keras's function of one step, which can also take many."""

    def __init__(self, one_step: Callable[[Iterable[Batch]], Logs]) -> None:
        self._one_step = one_step
        self._repeat = IteratorFunction(lambda batches, limit: _repeat(one_step, batches, limit))

    def __call__(self, batches: Iterable[Batch] | _Taken) -> Logs:
        if not isinstance(batches, _Taken):
            return self._one_step(batches)
        if not batches.steps:
            raise StopIteration  # Which tells Keras that the data has ended.
        return batches.logs

    def take(self, batches: tf.data.Iterator, limit: int) -> _Taken:
        """Takes `limit` steps, or as many as are left."""
        with optimizing_once():
            steps, logs = self._repeat(batches, tf.constant(limit))
        return _Taken(int(steps), logs.get_value() if steps else {})


def _grouped(function: Callable[[], object], calls: EpochCalls, total: float) -> EpochCalls:
    """Takes the steps of many of Keras's calls, and leaves it one call that just reports them."""
    limit = 1
    for first, last, batches in calls:
        steps = function()
        if not (isinstance(steps, _StepFunction) and isinstance(batches, tf.data.Iterator)):
            yield first, last, batches  # The user has replaced the function, or has a strategy.
            continue
        start = time.perf_counter()
        taken = steps.take(batches, int(min(limit, total - first)))
        fitting = taken.steps * _SECONDS_A_CALL / max(time.perf_counter() - start, 1e-6)
        limit = max(1, min(int(fitting), limit * _GROWTH))
        skipped = list(itertools.islice(calls, max(taken.steps - 1, 0)))
        yield first, first + len(skipped), taken


def _repeat(
    one_step: Callable[[Iterable[Batch]], Logs], batches: tf.data.Iterator, limit: tf.Tensor
) -> tuple[tf.Tensor, tf.experimental.Optional]:
    """The number of steps that it took, and the logs of the last.

    The structure of the logs is known only once the step is traced, so the loop holds them as the
    one opaque tensor of an `Optional`.
    """
    traced = []

    def advance(count: tf.Tensor, batch: tf.experimental.Optional, _: tf.Tensor) -> list[object]:
        logs = one_step([batch.get_value()])
        traced.append(tf.experimental.Optional.from_value(logs))
        [opaque] = tf.nest.flatten(traced[-1], expand_composites=True)
        nothing = functools.partial(tf.experimental.Optional.empty, batch.element_spec)
        # A batch that cannot be read must not cut off the step before it.
        with tf.control_dependencies([x for x in tf.nest.flatten(logs) if tf.is_tensor(x)]):
            count += 1
        return [count, tf.cond(count < limit, batches.get_next_as_optional, nothing), opaque]

    count, _, opaque = tf.while_loop(
        lambda count, batch, _: batch.has_value(),
        advance,
        [0, batches.get_next_as_optional(), tf.raw_ops.OptionalNone()],
        parallel_iterations=1,
    )
    return count, tf.nest.pack_sequence_as(traced[-1], [opaque], expand_composites=True)


def _listed(callbacks: Any) -> list[keras.callbacks.Callback]:
    if type(callbacks) is keras.callbacks.CallbackList:  # As `fit` hands them to `evaluate`.
        return callbacks.callbacks
    return keras.tree.flatten(callbacks or [])


def _listens(callback: keras.callbacks.Callback, hook: str) -> bool:
    """Whether the callback has a use for each call of this method. A progress bar has none."""
    deaf = [keras.callbacks.Callback, keras.callbacks.ProgbarLogger]
    for saver in keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore:
        if isinstance(callback, saver) and callback.save_freq == "epoch":
            deaf.append(saver)
    return all(getattr(callback, hook) != MethodType(getattr(x, hook), callback) for x in deaf)
