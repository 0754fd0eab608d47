"""The head for numbers."""

from typing import Any

import keras
import tensorflow as tf

from tfext._core import whole_number
from tfext._training.heads.base import TaskHead, as_floats, as_rows
from tfext._training.heads.label_scale import LabelScale


class NumericHead(TaskHead):
    """One logit for each number of the label.

    Args:
        label_dimension: How many numbers a row's label has.
        label_scale: Takes the logits to the label's units. Without one they are the predictions.
        **options: Those of `TaskHead`.
    """

    kind, keras_loss = "regression", "mean_squared_error"

    def __init__(
        self, label_dimension: int = 1, *, label_scale: LabelScale | None = None, **options: Any
    ) -> None:
        super().__init__(whole_number("label_dimension", label_dimension), **options)
        self.label_scale = label_scale

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"predictions": self.output(logits)}

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return logits if self.label_scale is None else self.label_scale.to_units(logits)

    def metrics(self) -> dict[str, keras.Metric]:
        return {"mae": keras.metrics.MeanAbsoluteError("mae")}

    def for_loss(
        self, labels: tf.Tensor, outputs: tf.Tensor, weights: tf.Tensor | None, loss: Any
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        if self.label_scale is not None and self._is_as_wide(labels):
            outputs = self.label_scale.with_unit_gradient(outputs, loss)
        return super().for_loss(labels, outputs, weights, loss)

    def _is_as_wide(self, labels: object) -> bool:
        """Whether the labels pair with the outputs. A loss of the user's may take any."""
        widths = None, self.logits_dimension
        return isinstance(labels, tf.Tensor) and labels.shape[1:].num_elements() in widths

    def _labels(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        rows = as_rows("The labels", labels, logits, self.logits_dimension)
        return as_floats("The labels", rows)

    def _losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.math.squared_difference(self.output(logits), labels)
