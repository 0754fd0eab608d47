"""Adagrad with one accumulator for each weight, or one for each row."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfext.optimizers._base import Kernel, RowOptimizer, Slot


@keras.saving.register_keras_serializable(package="tfext")
class Adagrad(RowOptimizer, keras.optimizers.Adagrad):
    """Adagrad that reads and writes only the rows that a sparse gradient names.

    It gives the results of `keras.optimizers.Adagrad` on the same gradient made dense, except that
    untouched rows have no weight decay. Repeated rows are summed before clipping or squaring.

    Args:
        learning_rate: A number or a schedule. Try 0.05; the default of 0.001 is Keras's.
        **kwargs: The other arguments of `keras.optimizers.Adagrad`.

    >>> model = keras.Sequential([keras.layers.Embedding(1000, 8)])
    >>> model.compile(tfext.optimizers.Adagrad(0.05), "mse")
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        return [Slot("accumulator", shape, self.initial_accumulator_value)]

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        accumulator = slots[0] + tf.square(gradient)
        return tf.math.rsqrt(accumulator + self.epsilon) * gradient * -rate, accumulator

    def _kernel(self, rate: tf.Tensor) -> Kernel:
        return Kernel("Adagrad", [rate, self.epsilon])

    def _update_whole(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Variable, *slots: tf.Variable
    ) -> None:
        # The kernel adds epsilon after taking the root and Keras before, so it serves only where
        # epsilon vanishes in rounding either way, as it does with the default arguments.
        start = self.initial_accumulator_value
        if weights.dtype != tf.float32 or self.epsilon >= 2e-6 * min(start, 1):
            super()._update_whole(gradient, rate, weights, *slots)
            return
        tf.raw_ops.ResourceApplyAdagradV2(
            var=weights.handle, accum=slots[0].handle, lr=rate, epsilon=self.epsilon, grad=gradient
        )


@keras.saving.register_keras_serializable(package="tfext")
class RowwiseAdagrad(RowOptimizer, keras.optimizers.Adagrad):
    """Adagrad with one accumulator for each row, which grows by the row's mean squared gradient.

    A table of width 16 needs a sixteenth of Adagrad's state. Every variable is treated alike: a
    row is an entry of its first axis, so a dense kernel has one accumulator for each input, and
    vectors and scalars get plain Adagrad. Rows that a sparse gradient does not name are left
    alone, also by weight decay.

    Args:
        learning_rate: A number or a schedule. Try 0.05; the default of 0.001 is Keras's.
        **kwargs: The other arguments of `keras.optimizers.Adagrad`.

    >>> optimizer = tfext.optimizers.RowwiseAdagrad(0.05)
    >>> optimizer.build([keras.Variable(tf.zeros([1000, 16]))])
    >>> tuple(optimizer.variables[-1].shape)
    (1000, 1)
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        one_per_row = [*shape[:1], *[1] * len(shape[1:])]
        return [Slot("accumulator", one_per_row, self.initial_accumulator_value)]

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        row_axes = list(range(1, weights.shape.rank))
        accumulator = slots[0] + tf.reduce_mean(tf.square(gradient), row_axes, keepdims=True)
        return gradient * (-rate * tf.math.rsqrt(accumulator + self.epsilon)), accumulator

    def _kernel(self, rate: tf.Tensor) -> Kernel:
        return Kernel("RowwiseAdagrad", [rate, self.epsilon])
