"""The results of `evaluate`, gathered from many batches at a time."""

import collections
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf


class Terms(NamedTuple):
    """What a head says of each label. All four have one shape."""

    losses: tf.Tensor
    labels: tf.Tensor
    outputs: tf.Tensor
    weights: tf.Tensor


class Metrics:
    """Weighted means by name. A mean of nothing is 0."""

    def __init__(self) -> None:
        self._sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))

    def add(self, batch_losses: np.ndarray, terms: Terms) -> None:
        self._add_mean("loss", batch_losses, np.ones_like(batch_losses))
        self._add_mean("average_loss", terms.losses, terms.weights)
        self._add_own(terms.labels, terms.outputs, terms.weights)

    def _add_own(self, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> None:
        raise NotImplementedError

    def _add_mean(self, name: str, values: np.ndarray, weights: np.ndarray) -> None:
        weights = weights.astype(np.float64)
        self._sums[name] += [np.sum(values * weights), np.sum(weights)]

    def result(self) -> dict[str, float]:
        return {name: total / count if count else 0 for name, (total, count) in self._sums.items()}


class RegressionMetrics(Metrics):
    def _add_own(self, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> None:
        self._add_mean("label/mean", labels, weights)
        self._add_mean("prediction/mean", outputs, weights)


class ClassMetrics(Metrics):
    """Its outputs are the ids of the likeliest classes."""

    def _add_own(self, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> None:
        self._add_mean("accuracy", labels == outputs, weights)


class BinaryMetrics(Metrics):
    """Its outputs are logits. A label between 0 and 1 counts as positive."""

    def __init__(self) -> None:
        super().__init__()
        self._curves = {
            "auc": keras.metrics.AUC(dtype="float32"),
            "auc_precision_recall": keras.metrics.AUC(curve="PR", dtype="float32"),
        }

    def _add_own(self, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> None:
        chances, says_yes, is_yes = tf.sigmoid(outputs).numpy(), outputs > 0, labels > 0
        self._add_mean("accuracy", labels == says_yes, weights)
        self._add_mean("precision", is_yes, weights * says_yes)
        self._add_mean("recall", says_yes, weights * is_yes)
        self._add_mean("label/mean", labels, weights)
        self._add_mean("prediction/mean", chances, weights)
        for curve in self._curves.values():
            curve.update_state(is_yes, chances, weights)

    def result(self) -> dict[str, float]:
        means = super().result()
        baseline = max(means["label/mean"], 1 - means["label/mean"])
        areas = {name: float(curve.result()) for name, curve in self._curves.items()}
        return means | areas | {"accuracy_baseline": baseline}
