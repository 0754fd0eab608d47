"""Runs Keras's own Adam on a fused table in place.

Keras computes five arrays of a table's size in each step. For the tables of single columns they
stay in the cache, but for a fused one they would take most of the step.
"""

import functools
from typing import Any

import keras
import tensorflow as tf

from tfext._compat.optimizers import compiling_with_xla

# Smaller tables save too little to repay the compilation.
WEIGHTS_WORTH_COMPILING = 1 << 20


def adam_in_place(table: tf.Variable) -> None:
    """Makes `keras.optimizers.Adam` and its subclasses update this table without copies."""
    is_on_cpu = tf.DeviceSpec.from_string(table.device).device_type == "CPU"
    if is_on_cpu and table.shape.num_elements() >= WEIGHTS_WORTH_COMPILING:
        table.tfext_adam_in_place = True
        _wrap_update_step()


@functools.cache
def _wrap_update_step() -> None:
    stock = keras.optimizers.Adam.update_step

    @functools.wraps(stock)
    def update_step(self: Any, gradient: Any, variable: Any, learning_rate: Any) -> None:
        is_ours = hasattr(variable, "tfext_adam_in_place") and not self.amsgrad
        is_traced = tf.inside_function() and not compiling_with_xla()
        update = _update if is_ours and is_traced and type(gradient) is tf.IndexedSlices else stock
        update(self, gradient, variable, learning_rate)

    keras.optimizers.Adam.update_step = update_step


def _update(adam: Any, gradient: tf.IndexedSlices, table: tf.Variable, learning_rate: Any) -> None:
    position = adam._get_variable_index(table)
    momentum, velocity = adam._momentums[position].value, adam._velocities[position].value
    step = tf.cast(adam.iterations + 1, tf.float32)
    correction = tf.sqrt(1 - tf.pow(adam.beta_2, step)) / (1 - tf.pow(adam.beta_1, step))

    @tf.function(jit_compile=True, autograph=False)
    def decay() -> None:
        momentum.assign_sub(momentum * (1 - adam.beta_1))
        velocity.assign_sub(velocity * (1 - adam.beta_2))

    @tf.function(jit_compile=True, autograph=False)
    def move(rate: tf.Tensor) -> None:
        table.assign_sub(momentum * rate / (tf.sqrt(velocity) + adam.epsilon))

    rows, ids = gradient.values, gradient.indices
    with tf.control_dependencies([rows]):  # A step that fails must change nothing.
        decay()
    # As in Keras, a row that is named twice adds two squares, not the square of its sum.
    additions = rows * (1 - adam.beta_1), tf.square(rows) * (1 - adam.beta_2)
    for moment, added in zip((momentum, velocity), additions, strict=True):
        tf.raw_ops.ResourceScatterAdd(resource=moment.handle, indices=ids, updates=added)
    move(tf.cast(learning_rate, tf.float32) * correction)
