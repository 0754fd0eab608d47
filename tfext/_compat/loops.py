"""Opens the loops of Keras's `fit`, `evaluate` and `predict`."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfext._compat.layers import creating_state
from tfext._compat.names import Original, overriding, private, wrap

Batches: TypeAlias = tf.data.Iterator | tf.distribute.DistributedIterator
# For each call of a model's step function: the numbers of its first and last step, and its input.
EpochCalls: TypeAlias = Iterator[tuple[int, int, object]]
# Joins the outputs of batches, as `predict` does within a call.
concat_outputs = private("keras.src.backend.tensorflow.trainer", "concat")


class IteratorFunction:
    """A `tf.function` of a dataset's iterator, and then of scalar tensors.

    TensorFlow's own hashes the spec of each feature several times in every call, which for 40
    features takes 2 ms. This one looks up its trace once for each iterator.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(tf.autograph.experimental.do_not_convert(function))
        self._bound = weakref.WeakKeyDictionary[Batches, tuple[Any, list[tf.Tensor]]]()

    def traced(self, batches: Batches, *scalars: tf.Tensor) -> Any:
        """The concrete function for such arguments."""
        return self._function.get_concrete_function(batches, *scalars)

    def __call__(self, batches: Batches, *scalars: tf.Tensor) -> Any:
        if tf.config.functions_run_eagerly() or tf.inside_function():
            return self._function(batches, *scalars)
        if batches not in self._bound:
            traced = self.traced(batches, *scalars)
            signature = traced.function_type
            inputs = private(signature, "unpack_inputs")(signature.bind(batches, *scalars))
            self._bound[batches] = traced, inputs[: len(inputs) - len(scalars)]
        traced, handles = self._bound[batches]
        return private(traced, "_call_flat")([*handles, *scalars], traced.captured_inputs)


def changing_calls(
    model: keras.Model, change: Callable[[EpochCalls, float], EpochCalls]
) -> AbstractContextManager[None]:
    """Meanwhile `fit` and `evaluate` loop over `change(calls, most steps)` in each epoch.

    They show their iterator over the calls only to the method that builds a model.
    """
    build = private(model, "_maybe_symbolic_build")

    def build_and_change(iterator: Any = None, data_batch: object = None) -> None:
        build(iterator=iterator, data_batch=data_batch)
        if iterator is not None:
            calls, epochs = private(type(iterator), "_enumerate_iterator"), weakref.proxy(iterator)
            iterator._enumerate_iterator = lambda: change(
                calls(epochs), epochs.num_batches or math.inf
            )

    return overriding(model, "_maybe_symbolic_build", build_and_change)


def build_metrics_at_once(model: keras.Model) -> None:
    """Keras makes some of a compiled model's metrics in the first step. See `creating_state`."""

    def build(original: Original, *args: object) -> None:
        with creating_state():
            original(*args)

    for name in "_compile_loss", "_compile_metrics":
        if (compiled := private(model, name)) is not None:
            wrap(compiled, "build", build)
