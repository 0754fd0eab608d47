"""Adam that moves all rows of a table in place, and Adam that leaves untouched rows alone."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import Gradient, Variable, compiling_with_xla, wrap
from tfext._core import require_tensorflow
from tfext.optimizers._base import Kernel, RowOptimizer, Slot, TableOptimizer
from tfext.optimizers._state import state_of

# Smaller tables save too little to repay the compilation.
WEIGHTS_WORTH_COMPILING = 1 << 20


@keras.saving.register_keras_serializable(package="tfext")
class Adam(TableOptimizer, keras.optimizers.Adam):
    """Keras's Adam, with the same numbers and state, which updates large tables in place.

    Keras's computes several arrays of a table's size in each step. This one needs none for a table
    of a million weights or more on a CPU. It still moves every row; `LazyAdam` does not.

    Args:
        learning_rate: A number or a schedule.
        **kwargs: The other arguments of `keras.optimizers.Adam`.

    >>> model = keras.Sequential([keras.layers.Embedding(100_000, 16)])
    >>> model.compile(tfext.optimizers.Adam(0.001), "mse")
    """

    def build(self, variables: Sequence[Variable]) -> None:
        """Creates the state for these variables."""
        require_tensorflow(type(self).__name__)
        super().build(variables)
        update_in_place(self)


def update_in_place(adam: keras.optimizers.Adam) -> None:
    """Makes one Adam or AdamW update large tables in place, unless it has a step of its own.

    Keras's step would take six times as long on a fused table as on a table for each column.
    """

    def update_step(
        original: Callable[..., None], gradient: Gradient, variable: Variable, rate: tf.Tensor
    ) -> None:
        if isinstance(gradient, tf.IndexedSlices) and _is_worth_compiling(variable):
            _update_in_place(adam, gradient, variable, tf.cast(rate, variable.dtype))
        else:
            original(gradient, variable, rate)

    has_keras_step = type(adam).update_step is keras.optimizers.Adam.update_step
    if has_keras_step and "update_step" not in vars(adam):
        wrap(adam, "update_step", update_step)


def _is_worth_compiling(table: Variable) -> bool:
    return (
        isinstance(table, tf.Variable)
        and math.prod(table.shape) >= WEIGHTS_WORTH_COMPILING
        and tf.DeviceSpec.from_string(table.device).device_type == "CPU"
        and tf.inside_function()
        and not compiling_with_xla()
    )


def _update_in_place(
    adam: keras.optimizers.Adam, gradient: tf.IndexedSlices, table: tf.Variable, rate: tf.Tensor
) -> None:
    state = {name: each.variable.value for name, each in state_of(adam, table).items()}
    momentum, velocity = state["_momentums"], state["_velocities"]
    scale = state["_velocity_hats"] if adam.amsgrad else velocity

    @tf.function(jit_compile=True, autograph=False)
    def decay() -> None:
        momentum.assign_sub(momentum * (1 - adam.beta_1))
        velocity.assign_sub(velocity * (1 - adam.beta_2))

    @tf.function(jit_compile=True, autograph=False)
    def move(rate: tf.Tensor) -> None:
        if adam.amsgrad:
            scale.assign(tf.maximum(scale, velocity))
        table.assign_sub(momentum * rate / (tf.sqrt(scale) + adam.epsilon))

    rows, ids = tf.cast(gradient.values, table.dtype), gradient.indices
    with tf.control_dependencies([rows]):  # A step that fails must change nothing.
        decay()
    # As in Keras, a row that is still named twice adds two squares, not the square of its sum.
    additions = rows * (1 - adam.beta_1), tf.square(rows) * (1 - adam.beta_2)
    for moment, added in zip((momentum, velocity), additions, strict=True):
        tf.raw_ops.ResourceScatterAdd(resource=moment.handle, indices=ids, updates=added)
    move(_unbiased(adam, rate))


@keras.saving.register_keras_serializable(package="tfext")
class LazyAdam(RowOptimizer, keras.optimizers.Adam):
    """Adam that updates only the rows that a sparse gradient names.

    It follows `keras.optimizers.Adam` on dense gradients. On sparse ones, Adam decays the moments
    of every row and keeps moving rows that the batch did not use; here such a row keeps its
    weights and moments exactly, and has no weight decay. Bias correction uses the optimizer's step
    count, not the row's. Repeated rows are summed before clipping.

    Args:
        learning_rate: A number or a schedule.
        **kwargs: The other arguments of `keras.optimizers.Adam`.

    >>> table = keras.Variable(tf.zeros([3, 1]))
    >>> gradient = tf.IndexedSlices(tf.ones([2, 1]), tf.constant([2, 2]))
    >>> tfext.optimizers.LazyAdam(0.5).apply([gradient], [table])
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
        return momentum * -_unbiased(self, rate) / (tf.sqrt(moments[-1]) + self.epsilon), *moments

    def _kernel(self, rate: tf.Tensor) -> Kernel:
        settings = [_unbiased(self, rate), 1 - self.beta_1, 1 - self.beta_2, self.epsilon]
        return Kernel("Amsgrad" if self.amsgrad else "Adam", settings)

    def _update_whole(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Variable, *slots: tf.Variable
    ) -> None:
        if self.amsgrad or weights.dtype != tf.float32 or not isinstance(self.beta_2, float):
            super()._update_whole(gradient, rate, weights, *slots)
            return
        power_1, power_2 = _beta_powers(self, weights.dtype)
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


def _unbiased(adam: keras.optimizers.Adam, rate: tf.Tensor) -> tf.Tensor:
    """The learning rate, corrected for the moments' start at zero."""
    power_1, power_2 = _beta_powers(adam, rate.dtype)
    return rate * tf.sqrt(1 - power_2) / (1 - power_1)


def _beta_powers(adam: keras.optimizers.Adam, dtype: tf.DType) -> list[tf.Tensor]:
    step = tf.cast(adam.iterations + 1, dtype)
    return [tf.pow(tf.convert_to_tensor(beta, dtype), step) for beta in (adam.beta_1, adam.beta_2)]
