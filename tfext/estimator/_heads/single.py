"""What the heads of one task share: metrics, weights from a feature, and a `loss_fn`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn, NumericColumn, convert
from tfext._core import suggest
from tfext._training import TaskHead, Terms, as_rows
from tfext.estimator._base import chosen_predictions
from tfext.estimator._heads.base import BuiltInHead, Metrics, Penalties, penalized
from tfext.estimator._input import Features, Labels, call_with_accepted

Reader: TypeAlias = Callable[[Terms], tf.Tensor]


class Measure(NamedTuple):
    """A kind of metric, and what it is fed: values to average, or labels and probabilities."""

    kind: Callable[..., keras.Metric]
    readers: Sequence[Reader]
    among: Reader | None = None  # Which values count; by default all.

    def new(self) -> keras.Metric:
        return self.kind(dtype="float32")

    def update(self, metric: keras.Metric, terms: Terms) -> None:
        values = [tf.cast(read(terms), tf.float32) for read in self.readers]
        weights = tf.broadcast_to(terms.weights, tf.shape(values[0]))
        if self.among:
            weights *= tf.cast(self.among(terms), tf.float32)
        metric.update_state(*(tf.reshape(each, [-1, 1]) for each in [*values, weights]))


def mean(values: Reader, among: Reader | None = None) -> Measure:
    return Measure(keras.metrics.Mean, [values], among)


def labels_of(terms: Terms) -> tf.Tensor:
    return terms.labels


def chances_of(terms: Terms) -> tf.Tensor:
    return tf.sigmoid(terms.logits)


def _is_positive(terms: Terms) -> tf.Tensor:
    return terms.labels > 0


def decisions(says_yes: Reader, ending: str = "") -> dict[str, Measure]:
    """Accuracy, precision and recall. For the last two, any label above 0 is positive."""
    return {
        f"accuracy{ending}": mean(
            lambda terms: tf.equal(terms.labels, tf.cast(says_yes(terms), tf.float32))
        ),
        f"precision{ending}": mean(_is_positive, among=says_yes),
        f"recall{ending}": mean(says_yes, among=_is_positive),
    }


def at_threshold(threshold: float) -> dict[str, Measure]:
    return decisions(
        lambda terms: chances_of(terms) > threshold, f"/positive_threshold_{threshold:g}"
    )


def areas(
    kind: Callable[..., keras.Metric], labels: Reader, chances: Reader, ending: str = ""
) -> dict[str, Measure]:
    """The areas under the two curves. Any label above 0 is positive."""
    readers = [lambda terms: labels(terms) > 0, chances]
    return {
        f"auc{ending}": Measure(kind, readers),
        f"auc_precision_recall{ending}": Measure(functools.partial(kind, curve="PR"), readers),
    }


class MajorityShare(keras.metrics.Mean):
    """The accuracy of always answering with the commoner of two classes."""

    def result(self) -> tf.Tensor:
        share = super().result()
        return tf.maximum(share, 1 - share)


class TrapezoidArea(keras.metrics.AUC):
    """TensorFlow 1's area, which joins the points of either curve by straight lines."""

    def result(self) -> tf.Tensor:
        tiny = 1e-6  # Makes the precision of no answers 1.
        hits, false_alarms = self.true_positives.value, self.false_positives.value
        recall = (hits + tiny) / (hits + self.false_negatives.value + tiny)
        if self.get_config()["curve"] == "PR":
            x, y = recall, (hits + tiny) / (hits + false_alarms + tiny)
        else:
            x, y = false_alarms / (false_alarms + self.true_negatives.value + tiny), recall
        return tf.reduce_sum((x[:-1] - x[1:]) * (y[:-1] + y[1:]) / 2)


WeightColumn: TypeAlias = str | FeatureColumn | None
LossFn: TypeAlias = Callable[..., tf.Tensor]


class SingleHead(BuiltInHead):
    """An Estimator's head around `task`, which checks the labels and knows their loss."""

    _area = keras.metrics.AUC

    def __init__(self, task: TaskHead, weight_column: WeightColumn, loss_fn: LossFn | None) -> None:
        weight_column = convert(weight_column)
        if not isinstance(weight_column, str | NumericColumn | None):
            raise TypeError(
                f"weight_column must be a feature's key or a numeric_column, not {weight_column!r}."
            )
        if loss_fn and not {"labels", "logits"} <= inspect.signature(loss_fn).parameters.keys():
            raise ValueError("loss_fn must take `labels` and `logits`. It may take `features`.")
        self._task, self._weight_column, self._loss_fn = task, weight_column, loss_fn

    @property
    def name(self) -> str | None:
        return self._task.name

    @property
    def logits_dimension(self) -> int:
        return self._task.logits_dimension

    @property
    def loss_reduction(self) -> str:
        return self._task.reduction

    def loss(
        self,
        labels: Labels,
        logits: tf.Tensor,
        features: Features | None = None,
        mode: str | None = None,
        regularization_losses: Penalties = None,
    ) -> tf.Tensor:
        terms = self._compare(features or {}, labels, logits)
        return penalized(self._reduce(terms), regularization_losses)

    def predictions(
        self, logits: tf.Tensor, keys: Sequence[str] | None = None
    ) -> dict[str, tf.Tensor]:
        logits = self._checked(logits)
        found = self._predict(_as_rows(logits, logits))
        if logits.shape.rank > 2:
            shape = tf.concat([tf.shape(logits)[:-1], [-1]], 0)
            found = {key: tf.reshape(value, shape) for key, value in found.items()}
        with tf.name_scope("predictions"):  # Hooks and clients fetch them by these names.
            named = {key: tf.identity(value, key) for key, value in found.items()}
        return chosen_predictions(named, keys or ())

    def metrics(self, regularization_losses: Penalties = None) -> Metrics:
        found = {key: measure.new() for key, measure in self._named_measures().items()}
        if regularization_losses:
            found[self._summary_key("regularization_loss")] = keras.metrics.Mean(dtype="float32")
        return found

    def update_metrics(
        self,
        eval_metrics: Metrics,
        features: Features,
        logits: tf.Tensor,
        labels: Labels,
        regularization_losses: Penalties = None,
    ) -> Metrics:
        self._measure(eval_metrics, self._compare(features, labels, logits))
        if regularization_losses:
            penalty = tf.add_n(regularization_losses)
            eval_metrics[self._summary_key("regularization_loss")].update_state(penalty)
        return eval_metrics

    def _predict(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The predictions for `[rows, logits_dimension]` logits."""
        return self._task.predictions(logits)

    def _measures(self) -> dict[str, Measure]:
        """The metrics beside the loss, by their keys without the head's name."""
        raise NotImplementedError

    def _for_loss_fn(self, labels: tf.Tensor) -> tf.Tensor:
        """The checked float32 labels, in the type that a `loss_fn` expects."""
        return labels

    def _compare(self, features: Features, labels: Labels, logits: tf.Tensor) -> Terms:
        if labels is None:
            raise ValueError("There are no labels. input_fn must give features and labels.")
        logits = self._checked(logits)
        if not isinstance(labels, tf.SparseTensor | dict):
            labels = _as_rows(tf.convert_to_tensor(labels), logits)
        weights = self._weights(features)
        weights = None if weights is None else _as_rows(weights, logits)
        terms = self._task.compare(labels, _as_rows(logits, logits), weights)
        if self._loss_fn is None:
            return terms
        given = {"labels": self._for_loss_fn(terms.labels), "logits": terms.logits}
        losses = call_with_accepted(self._loss_fn, features=features, **given)
        width = terms.losses.shape[1]
        return terms._replace(losses=as_rows("loss_fn's result", losses, terms.logits, width))

    def _reduce(self, compared: Terms) -> tf.Tensor:
        return self._task.reduce(compared)

    def _measure(self, metrics: Metrics, compared: Terms) -> None:
        for key, measure in self._named_measures().items():
            measure.update(metrics[key], compared)

    def _named_measures(self) -> dict[str, Measure]:
        measures = {"average_loss": mean(lambda terms: terms.losses)} | self._measures()
        return {self._summary_key(key): measure for key, measure in measures.items()}

    def _checked(self, logits: tf.Tensor) -> tf.Tensor:
        logits = tf.cast(logits, tf.float32)
        rank = max(logits.shape.rank or 2, 2)
        shape = [*[None] * (rank - 1), self.logits_dimension]
        if not logits.shape.is_compatible_with(shape):
            raise ValueError(
                f"The logits must have shape [batch, {self.logits_dimension}], which is the head's "
                f"logits_dimension, but have {logits.shape}."
            )
        return tf.ensure_shape(logits, shape)

    def _weights(self, features: Features) -> tf.Tensor | None:
        if (column := self._weight_column) is None:
            return None
        key = column if isinstance(column, str) else column.key
        if key not in features:
            hint = suggest(key, features, "features")
            raise ValueError(f"The weight_column {key!r} is not among the features. {hint}")
        if isinstance(column, str) or column.normalizer_fn is None:
            return tf.convert_to_tensor(features[key])
        return column.normalizer_fn(features[key])


def _as_rows(values: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`values` with one row for each vector of logits, where a batch holds sequences of those."""
    if logits.shape.rank == 2:
        return values
    width = values.shape[-1] if values.shape.rank == logits.shape.rank else 1
    return tf.reshape(values, [-1, width or logits.shape[-1]])
