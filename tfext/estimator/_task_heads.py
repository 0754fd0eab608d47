"""The heads of one task. Each gives a head of `_training` TensorFlow 2.15's arguments and keys."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfext import _training
from tfext._columns import FeatureColumn, NumericColumn, convert
from tfext._core import one_of, suggest, whole_number
from tfext._training import TaskHead, Terms, as_floats, as_rows, checked
from tfext.estimator import _metrics
from tfext.estimator._conventions import DEFAULT_SIGNATURE, Features, Labels, call_with_accepted
from tfext.estimator._heads import BuiltInHead, Metrics, Outcome, Predicted
from tfext.estimator._metrics import Measure, areas, chances_of, labels_of, mean
from tfext.estimator._spec import chosen_predictions
from tfext.estimator.export import (
    ClassificationOutput,
    ExportOutput,
    PredictOutput,
    RegressionOutput,
)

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
        return dict(chosen_predictions(named, keys or ()))

    def _predict(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The predictions for `[rows, logits_dimension]` logits."""
        return self._task.predictions(logits)

    def _measures(self) -> dict[str, Measure]:
        """The metrics beside the loss, by their keys without the head's name."""
        raise NotImplementedError

    def _signatures(self, predictions: Predicted) -> dict[str, ExportOutput]:
        """The signatures beside "predict". The first is also the default."""
        raise NotImplementedError

    def _for_loss_fn(self, labels: tf.Tensor) -> tf.Tensor:
        """The checked float32 labels, in the type that a `loss_fn` expects."""
        return labels

    def _terms(self, features: Features, labels: Labels, logits: tf.Tensor) -> Terms:
        """Each row's checked label, loss and weight."""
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

    def _reduce(self, terms: Terms) -> tf.Tensor:
        return self._task.reduce(terms)

    def _compare(
        self, features: Features | None, labels: Labels, logits: tf.Tensor, mode: str | None = None
    ) -> Outcome:
        terms = self._terms({} if features is None else features, labels, logits)
        return Outcome(self._reduce(terms), terms)

    def _new_metrics(self) -> Metrics:
        return {key: measure.new() for key, measure in self._named_measures().items()}

    def _measure(self, metrics: Metrics, compared: Outcome) -> None:
        for key, measure in self._named_measures().items():
            measure.update(metrics[key], compared.details)

    def _export_outputs(
        self, features: Features, logits: tf.Tensor, predictions: Predicted
    ) -> dict[str, ExportOutput]:
        own = self._signatures(predictions)
        default = next(iter(own.values()))
        return {DEFAULT_SIGNATURE: default, **own, "predict": PredictOutput(predictions)}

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


class BinaryClassHead(SingleHead):
    """One logit for the second of two classes. `Head` has its methods.

    Args:
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        thresholds: Probabilities at which to report accuracy, precision and recall too.
        label_vocabulary: The two classes' names, if labels are strings and not from 0 to 1.
        loss_reduction: "sum_over_batch_size" or "sum".
        loss_fn: Takes `labels`, `logits` and perhaps `features`, and gives each row's loss.
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

    >>> head = tfext.estimator.BinaryClassHead(label_vocabulary=["stay", "churn"])
    >>> head.predictions([[2.0]])["classes"].numpy().tolist()
    [[b'churn']]
    """

    def __init__(
        self,
        weight_column: WeightColumn = None,
        thresholds: Iterable[float] | None = None,
        label_vocabulary: Sequence[str] | None = None,
        loss_reduction: str = "sum_over_batch_size",
        loss_fn: LossFn | None = None,
        name: str | None = None,
    ) -> None:
        task = _training.BinaryHead(classes=label_vocabulary, name=name, reduction=loss_reduction)
        super().__init__(task, weight_column, loss_fn)
        self._at_thresholds = _metrics.at_thresholds(thresholds)

    def _measures(self) -> dict[str, Measure]:
        return {
            "label/mean": mean(labels_of),
            "prediction/mean": mean(chances_of),
            "accuracy_baseline": Measure(_metrics.MajorityShare, [labels_of]),
            **_metrics.decisions(lambda terms: terms.logits > 0),
            **areas(self._area, labels_of, chances_of),
            **self._at_thresholds,
        }

    def _signatures(self, predictions: Predicted) -> dict[str, ExportOutput]:
        classes = ClassificationOutput(predictions["probabilities"], predictions["all_classes"])
        return {"classification": classes, "regression": RegressionOutput(predictions["logistic"])}


class MultiClassHead(SingleHead):
    """One logit for each of three or more classes, of which a row has one. See `Head` for methods.

    Args:
        n_classes: The number of classes. Labels are 0 to `n_classes - 1`.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        label_vocabulary: The classes' names, if labels are strings.
        loss_reduction: "sum_over_batch_size" or "sum".
        loss_fn: Takes `labels`, `logits` and perhaps `features`, and gives each row's loss.
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

    >>> tfext.estimator.MultiClassHead(3).predictions([[0.0, 2.0, 1.0]])["class_ids"].numpy().item()
    1
    """

    def __init__(
        self,
        n_classes: int,
        weight_column: WeightColumn = None,
        label_vocabulary: Sequence[str] | None = None,
        loss_reduction: str = "sum_over_batch_size",
        loss_fn: LossFn | None = None,
        name: str | None = None,
    ) -> None:
        task = _training.CategoricalHead(
            n_classes, classes=label_vocabulary, name=name, reduction=loss_reduction
        )
        super().__init__(task, weight_column, loss_fn)

    def _measures(self) -> dict[str, Measure]:
        def is_right(terms: Terms) -> tf.Tensor:
            return tf.equal(self._for_loss_fn(terms.labels), tf.argmax(terms.logits, 1)[:, None])

        return {"accuracy": mean(is_right)}

    def _for_loss_fn(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.cast(labels, tf.int64)

    def _signatures(self, predictions: Predicted) -> dict[str, ExportOutput]:
        classes = ClassificationOutput(predictions["probabilities"], predictions["all_classes"])
        return {"classification": classes}


class MultiLabelHead(SingleHead):
    """One logit for each class, of which a row may have any number. `Head` has its methods.

    Labels are `[batch, n_classes]` zeros and ones, or a `SparseTensor` of ids or names.

    Args:
        n_classes: The number of classes.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        thresholds: Probabilities at which to report accuracy, precision and recall.
        label_vocabulary: The classes' names.
        loss_reduction: "sum_over_batch_size" or "sum".
        loss_fn: Takes `labels`, `logits` and perhaps `features`, and gives each row's loss.
        classes_for_class_based_metrics: The ids or names of classes with metrics of their own.
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

    >>> head = tfext.estimator.MultiLabelHead(2)
    >>> head.predictions([[0.0, 0.0]])["probabilities"].numpy().tolist()
    [[0.5, 0.5]]
    """

    def __init__(
        self,
        n_classes: int,
        weight_column: WeightColumn = None,
        thresholds: Iterable[float] | None = None,
        label_vocabulary: Sequence[str] | None = None,
        loss_reduction: str = "sum_over_batch_size",
        loss_fn: LossFn | None = None,
        classes_for_class_based_metrics: Iterable[int | str] | None = None,
        name: str | None = None,
    ) -> None:
        count = whole_number("n_classes", n_classes, minimum=2)
        task = _MultiLabelTask(count, count, label_vocabulary, name=name, reduction=loss_reduction)
        super().__init__(task, weight_column, loss_fn)
        self._at_thresholds = _metrics.at_thresholds(thresholds)
        self._watched: dict[str, int] = {}  # The ids of the classes with metrics, by their names.
        for given in classes_for_class_based_metrics or ():
            known: Sequence[object] = list(range(count))
            if isinstance(given, str):
                known = list(task.classes or ())
            one_of("classes_for_class_based_metrics", given, known)
            place = known.index(given)
            self._watched[str(task.classes[place]) if task.classes else f"class{place}"] = place

    def _measures(self) -> dict[str, Measure]:
        found = areas(self._area, labels_of, chances_of) | self._at_thresholds
        for name, place in self._watched.items():
            found |= self._of_one_class(name, place)
        return found

    def _of_one_class(self, name: str, place: int) -> dict[str, Measure]:
        def chances(terms: Terms) -> tf.Tensor:
            return chances_of(terms)[:, place, None]

        own = areas(self._area, lambda terms: terms.labels[:, place, None], chances, f"/{name}")
        return own | {f"probability_mean/{name}": mean(chances)}

    def _for_loss_fn(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.cast(labels, tf.int64)

    def _signatures(self, predictions: Predicted) -> dict[str, ExportOutput]:
        classes = ClassificationOutput(predictions["probabilities"], predictions["classes"])
        return {"classification": classes}


class _MultiLabelTask(_training.ClassHead):
    """The labels and the loss of a `MultiLabelHead`."""

    kind, keras_loss = "multilabel", "binary_crossentropy"

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        names = self._predicted_classes(logits)["all_classes"]
        return {"logits": logits, "probabilities": self.output(logits), "classes": names}

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def metrics(self) -> dict[str, keras.Metric]:
        return {"auc": keras.metrics.AUC(name="auc")}

    def _accepts(self, labels: tf.Tensor) -> tuple[tf.Tensor, str]:
        return (labels >= 0) & (labels < self.n_classes), "ids of classes"

    def _labels(self, labels: tf.Tensor | tf.SparseTensor, logits: tf.Tensor) -> tf.Tensor:
        if isinstance(labels, tf.SparseTensor):
            return self._marks(labels, tf.shape(logits)[0])
        marks = as_floats("The labels", as_rows("The labels", labels, logits, self.n_classes))
        is_mark = (marks >= 0) & (marks <= 1)
        message = "Dense labels of several classes must be 0 or 1, but some are"
        return checked(marks, tf.reduce_all(is_mark), message, tf.boolean_mask(marks, ~is_mark))

    def _marks(self, labels: tf.SparseTensor, rows: tf.Tensor) -> tf.Tensor:
        if labels.dtype.is_integer and self.classes:  # Ids will do, even where there are names.
            return self.with_classes({})._marks(labels, rows)
        ids = super()._labels(labels.values, labels.values)
        places = tf.concat([labels.indices[:, :1], tf.cast(ids, tf.int64)], 1)
        shape = tf.cast([rows, self.n_classes], tf.int64)
        return tf.minimum(tf.scatter_nd(places, tf.ones_like(ids[:, 0]), shape), 1)

    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
        return tf.reduce_mean(losses, 1, keepdims=True)


class RegressionHead(SingleHead):
    """One logit for each number of the label, with a squared loss. `Head` has its methods.

    Args:
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row or number.
        loss_reduction: "sum_over_batch_size" or "sum".
        loss_fn: Takes `labels`, `logits` and perhaps `features`, and gives each number's loss.
        inverse_link_fn: Turns logits into predictions, which then include the "logits".
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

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

    def _signatures(self, predictions: Predicted) -> dict[str, ExportOutput]:
        return {"regression": RegressionOutput(predictions["predictions"])}


class PoissonRegressionHead(RegressionHead):
    """Predicts counts, as the exponentials of the logits. `Head` has its methods.

    Args:
        label_dimension: How many counts each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row or count.
        loss_reduction: "sum_over_batch_size" or "sum".
        compute_full_loss: Whether the loss includes the term that depends only on the label.
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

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
        name: The suffix of the metrics' keys, and the task's name in a `MultiHead`.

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


def _as_rows(values: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`values` with one row for each vector of logits, where a batch holds sequences of those."""
    if logits.shape.rank == 2:
        return values
    width = values.shape[-1] if values.shape.rank == logits.shape.rank else 1
    return tf.reshape(values, [-1, width or logits.shape[-1]])
