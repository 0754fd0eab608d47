"""Many steps in one call of TensorFlow, since a call costs as much as a small batch."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.estimator._eager import eagerly


@contextlib.contextmanager
def opened(dataset: tf.data.Dataset) -> Iterator[tf.data.Iterator]:
    """An iterator that another thread closes.

    tf.data's tuner often sleeps through the signal to stop, for as long again as it has run.
    Dropping the iterator would wait for that, and keep all of Python waiting too.
    """

    @eagerly
    def close() -> None:
        options = tf.data.Options()
        options.autotune.enabled = False
        nothing = tf.data.experimental.to_variant(dataset.take(0).with_options(options))
        [handle] = tf.nest.flatten(batches, expand_composites=True)
        tf.raw_ops.MakeIterator(dataset=nothing, iterator=handle)

    batches = iter(dataset)
    yield batches
    threading.Thread(target=close).start()


class Loop:
    """Runs `step` on batches. It returns vectors, which are joined end to end."""

    def __init__(self, step: Callable[[Any], Sequence[tf.Tensor]], outputs: int = 1) -> None:
        self._step, self._outputs = step, outputs
        self._run = tf.function(self._repeat, autograph=False)

    def run(self, batches: tf.data.Iterator, limit: int) -> list[np.ndarray]:
        """The outputs for the next `limit` batches, or for as many as are left."""
        return [each.numpy() for each in self.traced(batches)(batches, tf.constant(limit))]

    def traced(self, batches: tf.data.Iterator) -> tf.types.experimental.ConcreteFunction:
        """One graph serves all datasets of one structure."""
        return self._run.get_concrete_function(batches, tf.TensorSpec([], tf.int32))

    def _repeat(self, batches: tf.data.Iterator, limit: tf.Tensor) -> list[tf.Tensor]:
        def advance(count: tf.Tensor, batch: Any, arrays: list[Any]) -> list[Any]:
            values = self._step(batch.get_value())
            arrays = [array.write(count, each) for array, each in zip(arrays, values, strict=True)]
            empty = tf.experimental.Optional.empty(batches.element_spec)
            return [count + 1, tf.cond(count + 1 < limit, take, lambda: empty), arrays]

        take = batches.get_next_as_optional
        arrays = [
            tf.TensorArray(
                tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None]
            )
            for _ in range(self._outputs)
        ]
        *_, arrays = tf.while_loop(
            lambda count, batch, arrays: batch.has_value(),
            advance,
            [0, take(), arrays],
            parallel_iterations=1,
        )
        return [array.concat() for array in arrays]
