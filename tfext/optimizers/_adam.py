"""Adam that leaves untouched rows alone."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext.optimizers._base import RowOptimizer, Slot


@keras.saving.register_keras_serializable(package="tfext")
class LazyAdam(RowOptimizer, keras.optimizers.Adam):
    """Adam that updates only the rows that a sparse gradient names.

    It takes the arguments of `keras.optimizers.Adam` and follows it on dense gradients. On sparse
    ones, Adam decays the moments of every row and keeps moving rows that the batch did not use;
    here such a row keeps its weights and moments exactly, and has no weight decay. Bias correction
    uses the optimizer's step count, not the row's. Repeated rows are summed before clipping.

    >>> table = keras.Variable(tf.zeros([3, 1]))
    >>> LazyAdam(0.5).apply([tf.IndexedSlices(tf.ones([2, 1]), tf.constant([2, 2]))], [table])
    >>> table.numpy().round(3).tolist()
    [[0.0], [0.0], [-0.5]]
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        names = ["momentum", "velocity", *(["velocity_hat"] if self.amsgrad else [])]
        return [Slot(name, shape) for name in names]

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        momentum = slots[0] + (gradient - slots[0]) * (1 - self.beta_1)
        velocity = slots[1] + (tf.square(gradient) - slots[1]) * (1 - self.beta_2)
        moments = [momentum, velocity]
        if self.amsgrad:
            moments.append(tf.maximum(slots[2], velocity))
        power_1, power_2 = self._beta_powers(weights.dtype)
        rate *= tf.sqrt(1 - power_2) / (1 - power_1)
        return momentum * -rate / (tf.sqrt(moments[-1]) + self.epsilon), *moments

    def _update_whole(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Variable, *slots: tf.Variable
    ) -> None:
        if self.amsgrad or weights.dtype != tf.float32 or not isinstance(self.beta_2, float):
            super()._update_whole(gradient, rate, weights, *slots)
            return
        power_1, power_2 = self._beta_powers(weights.dtype)
        # The kernel rounds beta_2 before it subtracts it from 1, and Keras rounds after. Until the
        # velocity settles, that would change the sixth digit of each step.
        rounding = math.sqrt((1 - float(np.float32(self.beta_2))) / (1 - self.beta_2)) - 1
        tf.raw_ops.ResourceApplyAdam(
            var=weights.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=power_1,
            beta2_power=power_2,
            lr=rate * (1 + rounding * power_2),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _beta_powers(self, dtype: tf.DType) -> list[tf.Tensor]:
        step = tf.cast(self.iterations + 1, dtype)
        return [
            tf.pow(tf.convert_to_tensor(beta, dtype), step) for beta in (self.beta_1, self.beta_2)
        ]
