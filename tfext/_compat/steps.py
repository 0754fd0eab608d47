"""Makes each step of Keras's loops stand for one batch, and counts them."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._compat.names import private, wrap

_fetching_first: weakref.WeakSet[keras.Model] = weakref.WeakSet()
_counting: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()


def fetch_before_stepping(model: keras.Model) -> None:
    """Makes this one model take a step only if there is a batch for it.

    Keras learns that a dataset has ended from a step whose fetch fails. The ops that need no batch
    may have run by then, and so counted a step, decayed the weights or drawn random numbers.
    """
    if model not in _fetching_first:
        _fetching_first.add(model)
        wrap(model, "_make_function", functools.partial(_fetching_function, model))


def _fetching_function(
    model: keras.Model, make: Callable[..., Any], step: Callable[..., Any]
) -> Callable[[Any], Any]:
    on_batches = make(step)  # Takes an iterator of tf.data's, or any other batches.
    if model.run_eagerly:
        return on_batches

    @tf.function(reduce_retracing=True)
    @tf.autograph.experimental.do_not_convert
    def on_next(batches: tf.data.Iterator) -> tuple[tf.Tensor, Any]:
        batch, traced = batches.get_next_as_optional(), []

        def take_step() -> Any:
            traced.append(on_batches([batch.get_value()]))
            return traced[0]

        def zeros_as_logs() -> Any:
            return tf.nest.map_structure(_zeros_as, traced[0], expand_composites=True)

        return batch.has_value(), tf.cond(batch.has_value(), take_step, zeros_as_logs)

    def run(batches: Any) -> Any:
        is_of_dataset = isinstance(batches, tf.data.Iterator | tf.distribute.DistributedIterator)
        # With more steps in a call, Keras itself asks whether there is a batch.
        if not is_of_dataset or model.steps_per_execution != 1:
            return on_batches(batches)
        has_stepped, logs = on_next(batches)
        if not has_stepped:
            raise StopIteration
        return logs

    return run


def _zeros_as(log: tf.Tensor | None) -> tf.Tensor | None:
    return log if log is None else tf.zeros([size or 0 for size in log.shape or ()], log.dtype)


def count_skipped_steps(optimizer: object) -> None:
    """Has a `LossScaleOptimizer` count the steps that it skips, in its unused step counter."""

    def skip(original: Callable[[], None]) -> None:
        original()
        private(optimizer, "_iterations").assign_add(1)

    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) and optimizer not in _counting:
        _counting.add(optimizer)
        wrap(optimizer, "_stateful_handle_non_finite_grads", skip)


def steps_taken(optimizer: keras.Optimizer) -> int:
    """How many batches the optimizer has been given, which is the `start_step` to resume at.

    Its `iterations` counts only the updates: not the steps whose gradients it accumulated, nor
    those that loss scaling skipped. The count is saved and loaded with the optimizer's state.

    Args:
        optimizer: A compiled model's `optimizer`, of Keras's or of tfext's.

    >>> optimizer = keras.optimizers.SGD(gradient_accumulation_steps=4)
    >>> optimizer.apply([tf.ones(1)], [keras.Variable([0.0])])
    >>> tfext.optimizers.steps_taken(optimizer)
    1
    """
    if not isinstance(optimizer, keras.Optimizer):
        raise TypeError(f"Expected model.optimizer, but got a {type(optimizer).__name__}.")
    count_skipped_steps(optimizer)  # For a model without feature layers, from its first run on.
    own = int(private(optimizer, "_iterations").numpy())
    is_scaling = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return own + steps_taken(optimizer.inner_optimizer) if is_scaling else own
