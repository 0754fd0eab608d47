"""Follow the regularized leader, for wide linear models."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfext._compat import Gradient, Variable, backing, wrap
from tfext.optimizers._base import Kernel, RowOptimizer, Slot
from tfext.optimizers._state import state_of


@keras.saving.register_keras_serializable(package="tfext")
class Ftrl(RowOptimizer, keras.optimizers.Ftrl):
    """FTRL-Proximal that updates only the rows that a sparse gradient names.

    Each step starts from the weights as they are, where Keras's recomputes them and so erases
    initial or loaded values. From zeros at a constant rate, the two agree on dense gradients.
    Repeated rows are summed before they are clipped or squared. Where Keras's gives NaN, this one
    does not: a step at learning rate 0 changes nothing, and with `initial_accumulator_value=0`, a
    weight that has had only zero gradients is 0.

    Args:
        learning_rate: A number or a schedule. Try 0.1; the default of 0.001 is Keras's.
        l1_regularization_strength: The larger it is, the more weights are exactly 0.
        **kwargs: The other arguments of `keras.optimizers.Ftrl`.

    >>> model = tfext.models.linear([fc.categorical_column_with_hash_bucket("page", 1000)])
    >>> model.compile(tfext.optimizers.Ftrl(0.1, l1_regularization_strength=0.01))
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        return [Slot("accumulator", shape, self.initial_accumulator_value), Slot("linear", shape)]

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        previous, linear = slots
        accumulator = previous + tf.square(gradient)
        damping = _damping(self, accumulator)
        linear = _linear_term(self, rate, weights, previous, linear)
        if self.l2_shrinkage_regularization_strength:
            gradient += 2 * self.l2_shrinkage_regularization_strength * weights
        linear += gradient - (damping - _damping(self, previous)) / rate * weights
        l1, l2 = self.l1_regularization_strength, self.l2_regularization_strength
        quadratic = damping / rate + (2 * l2 + self.beta / rate)
        solution = tf.math.divide_no_nan(tf.clip_by_value(linear, -l1, l1) - linear, quadratic)
        # At rate 0, where a warm-up starts, the divisions above have no finite result.
        before, after = (tf.zeros_like(rate), *slots), (solution - weights, accumulator, linear)
        return [tf.where(tf.equal(rate, 0), *pair) for pair in zip(before, after, strict=True)]

    def _kernel(self, rate: tf.Tensor) -> Kernel:
        l1, l2 = self.l1_regularization_strength, self.l2_regularization_strength
        shrinkage = self.l2_shrinkage_regularization_strength
        return Kernel("Ftrl", [rate, self.learning_rate_power, l1, l2, shrinkage, self.beta])


def keep_weights(ftrl: keras.optimizers.Ftrl) -> None:
    """Makes one Ftrl of Keras's start each step from the weights as they are, as ours does.

    Ftrl computes a weight from its state and its learning rate alone. So it would forget weights
    that were loaded or trained by another optimizer, and scale them all when the rate changes.
    """

    def update_step(
        original: Callable[..., None], gradient: Gradient, variable: Variable, rate: tf.Tensor
    ) -> None:
        state = {name: each.variable.value for name, each in state_of(ftrl, variable).items()}
        weights, linear = tf.convert_to_tensor(backing(variable)), state["_linears"]
        own_rate = tf.cast(rate, weights.dtype)
        linear.assign(_linear_term(ftrl, own_rate, weights, state["_accumulators"], linear))
        original(gradient, variable, rate)

    wrap(ftrl, "update_step", update_step)


def _linear_term(
    ftrl: keras.optimizers.Ftrl,
    rate: tf.Tensor,
    weights: tf.Tensor,
    accumulator: tf.Tensor,
    linear: tf.Tensor,
) -> tf.Tensor:
    """The linear term, nearest to `linear`, from which Ftrl would compute these weights."""
    l1, l2 = ftrl.l1_regularization_strength, ftrl.l2_regularization_strength
    quadratic = _damping(ftrl, accumulator) / rate + (2 * l2 + ftrl.beta / rate)
    exact = -weights * quadratic - tf.sign(weights) * l1
    return tf.where(tf.equal(weights, 0), tf.clip_by_value(linear, -l1, l1), exact)


def _damping(ftrl: keras.optimizers.Ftrl, accumulator: tf.Tensor) -> tf.Tensor:
    """How many times smaller than the learning rate each weight's own rate has become."""
    if ftrl.learning_rate_power == -0.5:
        return tf.sqrt(accumulator)  # Far cheaper than a general power.
    return tf.pow(accumulator, -ftrl.learning_rate_power)
