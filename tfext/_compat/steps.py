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
    """Lets nothing of this one model's step run until its batch has come.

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
    def on_next(batches: tf.data.Iterator) -> Any:
        batch = batches.get_next()
        parts = [
            part for part in tf.nest.flatten(batch, expand_composites=True) if part is not None
        ]
        # Through an op of its own, since a call ignores a dependency on one of its inputs.
        with tf.control_dependencies([tf.group(parts[:1])]):
            return on_batches([batch])

    def run(batches: Any) -> Any:
        is_of_dataset = isinstance(batches, tf.data.Iterator | tf.distribute.DistributedIterator)
        # With more steps in a call, Keras itself asks whether there is a batch.
        is_one_step = is_of_dataset and model.steps_per_execution == 1
        return on_next(batches) if is_one_step else on_batches(batches)

    return run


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
