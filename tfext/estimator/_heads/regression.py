"""The heads that predict numbers."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfext import _training
from tfext.estimator._heads.base import DEFAULT_SIGNATURE
from tfext.estimator._heads.metrics import Measure, labels_of, mean
from tfext.estimator._heads.single import LossFn, SingleHead, WeightColumn
from tfext.estimator._input import Features
from tfext.estimator.export import ExportOutput, PredictOutput, RegressionOutput


class RegressionHead(SingleHead):
    """One logit for each number of the label, with a squared loss. `Head` has its methods.

    Args:
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row or number.
        loss_reduction: "sum_over_batch_size" or "sum".
        loss_fn: Takes `labels`, `logits` and perhaps `features`, and gives each number's loss.
        inverse_link_fn: Turns logits into predictions, which then include the "logits".
        name: Ends the keys of the metrics, and names the task in a `MultiHead`.

    >>> float(tfext.estimator.RegressionHead().loss(labels=[3.0], logits=[[1.0]]))
    4.0
    """

    def __init__(
        self,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        loss_reduction: str = "sum_over_batch_size",
        loss_fn: LossFn | None = None,
        inverse_link_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
        name: str | None = None,
    ) -> None:
        task = _training.NumericHead(label_dimension, name=name, reduction=loss_reduction)
        super().__init__(task, weight_column, loss_fn)
        self._inverse_link_fn = inverse_link_fn

    def _predict(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        if self._inverse_link_fn is None:
            return super()._predict(logits)
        return {"predictions": self._inverse_link_fn(logits), "logits": logits}

    def _measures(self) -> dict[str, Measure]:
        return {
            "label/mean": mean(labels_of),
            "prediction/mean": mean(lambda terms: self._predict(terms.logits)["predictions"]),
        }

    def _export_outputs(
        self, features: Features, logits: tf.Tensor, predictions: Mapping[str, tf.Tensor]
    ) -> dict[str, ExportOutput]:
        value = RegressionOutput(predictions["predictions"])
        return {
            DEFAULT_SIGNATURE: value,
            "regression": value,
            "predict": PredictOutput(predictions),
        }


class PoissonRegressionHead(RegressionHead):
    """Predicts counts, as the exponentials of the logits. `Head` has its methods.

    Args:
        label_dimension: How many counts each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row or count.
        loss_reduction: "sum_over_batch_size" or "sum".
        compute_full_loss: Whether the loss includes the term that depends only on the label.
        name: Ends the keys of the metrics, and names the task in a `MultiHead`.

    >>> tfext.estimator.PoissonRegressionHead().predictions([[0.0]])["predictions"].numpy().item()
    1.0
    """

    def __init__(
        self,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        loss_reduction: str = "sum_over_batch_size",
        compute_full_loss: bool = True,
        name: str | None = None,
    ) -> None:
        loss_fn = functools.partial(_poisson_losses, in_full=compute_full_loss)
        super().__init__(label_dimension, weight_column, loss_reduction, loss_fn, tf.exp, name)


class LogisticRegressionHead(RegressionHead):
    """Predicts a number from 0 to 1, as the sigmoid of one logit. `Head` has its methods.

    Args:
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        loss_reduction: "sum_over_batch_size" or "sum".
        name: Ends the keys of the metrics, and names the task in a `MultiHead`.

    >>> tfext.estimator.LogisticRegressionHead().predictions([[0.0]])["predictions"].numpy().item()
    0.5
    """

    def __init__(
        self,
        weight_column: WeightColumn = None,
        loss_reduction: str = "sum_over_batch_size",
        name: str | None = None,
    ) -> None:
        super().__init__(1, weight_column, loss_reduction, _logistic_losses, tf.sigmoid, name)


def _poisson_losses(labels: tf.Tensor, logits: tf.Tensor, in_full: bool) -> tf.Tensor:
    return tf.nn.log_poisson_loss(labels, logits, in_full)


def _logistic_losses(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return _training.BinaryHead().compare(labels, logits).losses
