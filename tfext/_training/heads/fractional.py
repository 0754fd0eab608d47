"""Keras's metrics of two classes, for labels between 0 and 1."""

from typing import Any, Self

import keras
import tensorflow as tf
from keras import metrics

# These take every label but 0 for a 1, or every label but 0 and 1 for a mistake.
_FOR_WHOLE_LABELS = (
    metrics.AUC,
    metrics.BinaryAccuracy,
    metrics.BinaryIoU,
    metrics.FalseNegatives,
    metrics.FalsePositives,
    metrics.Precision,
    metrics.PrecisionAtRecall,
    metrics.Recall,
    metrics.RecallAtPrecision,
    metrics.SensitivityAtSpecificity,
    metrics.SpecificityAtSensitivity,
    metrics.TrueNegatives,
    metrics.TruePositives,
)


@keras.saving.register_keras_serializable("tfext")
class FractionalLabels(keras.Metric):
    """Shows a metric each row twice: a label of 0.3 is 0.3 of a positive and 0.7 of a negative.

    So a row that holds a rate counts as the rows that it sums up.
    """

    def __init__(self, metric: keras.Metric, name: str | None = None) -> None:
        super().__init__(name=name or metric.name)
        self.metric = metric

    def update_state(
        self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None
    ) -> None:
        rates, scores = (
            tf.reshape(tf.cast(each, tf.float32), [-1, 1]) for each in (y_true, y_pred)
        )
        weights = tf.concat([rates, 1 - rates], 0)
        if sample_weight is not None:
            weights *= tf.tile(tf.reshape(tf.cast(sample_weight, tf.float32), [-1, 1]), [2, 1])
        labels = tf.concat([tf.ones_like(rates), tf.zeros_like(rates)], 0)
        self.metric.update_state(labels, tf.tile(scores, [2, 1]), sample_weight=weights)

    def result(self) -> tf.Tensor:
        return self.metric.result()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.saving.serialize_keras_object(self.metric), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["metric"]), config["name"])


def counting_fractions(given: Any) -> Any:
    """What `compile` takes as metrics, with those that need whole labels wrapped."""

    def wrapped(identifier: Any) -> Any:
        name = identifier if isinstance(identifier, str) else None
        if str(name).lower() in ("accuracy", "acc"):
            return FractionalLabels(metrics.BinaryAccuracy(), name)
        metric = metrics.get(identifier)
        if metric is metrics.binary_accuracy:
            metric = metrics.BinaryAccuracy()
        if isinstance(metric, _FOR_WHOLE_LABELS) and not metric.get_config().get("top_k"):
            return FractionalLabels(metric, name)
        return identifier

    return keras.tree.map_structure(wrapped, given)
