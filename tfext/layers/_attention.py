"""The attention of the Deep Interest Network."""

from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfext._core import whole_number

Shape: TypeAlias = tuple[Any, ...]


@keras.saving.register_keras_serializable("tfext")
class CandidateAttention(keras.Layer):
    """The mean of a history's steps, each weighted by how much it bears on a candidate.

    A small network gives each weight, from the step, the candidate and their product. As in the
    Deep Interest Network (Zhou and others, 2018) the weights need not sum to 1, so the result also
    tells how strong the interest is. Padding does not count, nor does a step whose item has a
    vector of zeros, as a missing or unknown one has. An empty history gives zeros.

    >>> candidate, steps = tf.ones([2, 4]), tf.ones([2, 7, 5])
    >>> tfext.layers.CandidateAttention()(candidate, steps, tf.constant([7, 0])).shape
    TensorShape([2, 5])

    Args:
        units: The width of that network's hidden layer.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = whole_number("units", units)
        self.hidden = keras.layers.Dense(units, "relu", dtype=self.dtype_policy, name="hidden")
        self.weigh = keras.layers.Dense(1, dtype=self.dtype_policy, name="weigh")

    def build(self, candidate_shape: Shape, steps_shape: Shape) -> None:
        if steps_shape[-1] < candidate_shape[-1]:
            raise ValueError(
                f"Each step must start with a vector like the candidate's, which has "
                f"{candidate_shape[-1]} numbers, but has only {steps_shape[-1]}."
            )
        self.hidden.build((None, None, steps_shape[-1] + 2 * candidate_shape[-1]))
        self.weigh.build((None, None, self.units))

    def call(self, candidate: tf.Tensor, steps: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """The weighted mean, `[batch, step width]`.

        Args:
            candidate: `[batch, width]`.
            steps: `[batch, steps, step width]`. The first `width` numbers of a step compare with
                the candidate, and any others describe the step.
            lengths: Each row's number of steps, as `SequenceFeatures` gives it.
        """
        width, zero = candidate.shape[-1], tf.zeros([], steps.dtype)
        has_item = tf.reduce_any(tf.not_equal(steps[..., :width], zero), 2)
        is_step = (has_item & tf.sequence_mask(lengths, tf.shape(steps)[1]))[..., None]
        steps = tf.where(is_step, steps, zero)
        seen = steps[..., :width]
        candidate = tf.broadcast_to(candidate[:, None], tf.shape(seen))
        # Around 1, so that training starts from the plain mean.
        weights = 1 + self.weigh(self.hidden(tf.concat([steps, candidate, seen * candidate], -1)))
        counts = tf.reduce_sum(tf.cast(is_step, steps.dtype), 1)
        return tf.reduce_sum(weights * steps, 1) / tf.maximum(counts, 1)

    def compute_mask(self, inputs: object, previous_mask: object) -> None:
        """None, since the steps are gone."""

    def compute_output_shape(self, candidate_shape: Shape, steps_shape: Shape) -> Shape:
        return steps_shape[0], steps_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
