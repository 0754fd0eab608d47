"""From logits to predictions and losses, for two classes, more classes and numbers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext._core.arguments import one_of, whole_number
from tfext._core.spelling import suggest
from tfext.estimator._metrics import BinaryMetrics, ClassMetrics, Metrics, RegressionMetrics, Terms

# What the sum of a batch's weighted losses is divided by. The long names are TensorFlow 1's.
_DIVISORS = {
    "sum": None,
    "weighted_sum": None,
    "auto": tf.size,
    "sum_over_batch_size": tf.size,
    "weighted_sum_over_batch_size": tf.size,
    "weighted_mean": tf.reduce_sum,
    "weighted_sum_by_nonzero_weights": tf.math.count_nonzero,
}


class Head:
    """What an Estimator is trained to tell."""

    units: int
    metrics: type[Metrics]

    def __init__(self, weight_column: Any, loss_reduction: str) -> None:
        one_of("loss_reduction", loss_reduction, list(_DIVISORS))
        if not isinstance(weight_column, str | None) and not hasattr(
            weight_column, "normalizer_fn"
        ):
            raise TypeError(
                f"weight_column must be a feature's key or a numeric_column, not {weight_column!r}."
            )
        self._weight_column, self._divisor = weight_column, _DIVISORS[loss_reduction]

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def chosen_keys(self, keys: str | Iterable[str] | None) -> list[str]:
        """The keys of the predictions that `predict_keys` asks for."""
        known = list(self.predictions(tf.zeros([0, self.units])))
        wanted = [keys] if isinstance(keys, str) else list(keys or known)
        for key in wanted:
            one_of("predict_keys", key, known)
        return [key for key in known if key in wanted]

    def _compare(self, labels: Any, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The unweighted losses, the labels as numbers, and what the metrics compare them with."""
        raise NotImplementedError

    def terms(self, features: Mapping[str, Any], labels: Any, logits: tf.Tensor) -> Terms:
        losses, labels, outputs = self._compare(labels, logits)
        return Terms(losses, labels, outputs, self._weights(features, losses))

    def loss(self, terms: Terms) -> tf.Tensor:
        """This replica's share of the loss of the whole batch."""
        total = tf.reduce_sum(terms.losses * terms.weights)
        if self._divisor is None:
            return total
        divisor = tf.cast(self._divisor(terms.weights), tf.float32)
        if tf.distribute.has_strategy():
            divisor = tf.distribute.get_replica_context().all_reduce("sum", divisor)
        return tf.math.divide_no_nan(total, divisor)

    def _weights(self, features: Mapping[str, Any], losses: tf.Tensor) -> tf.Tensor:
        if self._weight_column is None:
            return tf.ones_like(losses)
        key = getattr(self._weight_column, "key", self._weight_column)
        if key not in features:
            hint = suggest(key, features, "features")
            raise ValueError(f"The weight_column {key!r} is not among the features. {hint}")
        weights = features[key]
        if normalize := getattr(self._weight_column, "normalizer_fn", None):
            weights = normalize(weights)
        is_for_each_output = weights.shape.rank == 2 and weights.shape[1] == losses.shape[1]
        width = losses.shape[1] if is_for_each_output else 1
        weights = _rows(f"The weights {key!r}", weights, losses, width)
        return tf.broadcast_to(_floats(f"The weights {key!r}", weights), tf.shape(losses))


class RegressionHead(Head):
    metrics = RegressionMetrics

    def __init__(self, label_dimension: int, weight_column: Any, loss_reduction: str) -> None:
        super().__init__(weight_column, loss_reduction)
        self.units = whole_number("label_dimension", label_dimension)

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"predictions": logits}

    def _compare(self, labels: Any, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        labels = _floats("The labels", _rows("The labels", labels, logits, self.units))
        return tf.math.squared_difference(logits, labels), labels, logits


class ClassHead(Head):
    """Two classes have one logit, and more have one each."""

    def __init__(
        self,
        n_classes: int,
        label_vocabulary: Sequence[str] | None,
        weight_column: Any,
        loss_reduction: str,
    ) -> None:
        super().__init__(weight_column, loss_reduction)
        self._count = whole_number("n_classes", n_classes, minimum=2)
        self.units = 1 if self._count == 2 else self._count
        self.metrics = BinaryMetrics if self._count == 2 else ClassMetrics
        self._has_vocabulary = label_vocabulary is not None
        self._names = list(map(str, range(self._count)))
        if label_vocabulary is not None:
            self._names = list(label_vocabulary)
            is_text = all(isinstance(name, str | bytes) for name in self._names)
            if not is_text or not len(self._names) == len(set(self._names)) == self._count:
                raise ValueError(
                    f"label_vocabulary must hold n_classes={self._count} different strings, but "
                    f"is {label_vocabulary!r}."
                )

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        found = {"logits": logits}
        if self.units == 1:
            found["logistic"] = tf.sigmoid(logits)
            logits = tf.concat([tf.zeros_like(logits), logits], 1)
        best, names = tf.argmax(logits, 1)[:, None], tf.constant(self._names)
        for_each_row = [tf.shape(logits)[0], 1]
        return found | {
            "probabilities": tf.nn.softmax(logits),
            "class_ids": best,
            "classes": tf.gather(names, best),
            "all_class_ids": tf.tile(tf.range(self._count)[None], for_each_row),
            "all_classes": tf.tile(names[None], for_each_row),
        }

    def _compare(self, labels: Any, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        given = _rows("The labels", labels, logits, 1)
        ids = self._ids(given)
        is_known = (ids >= 0) & (ids <= self._count - 1)
        known = "in label_vocabulary" if self._has_vocabulary else f"0 to {self._count - 1}"
        message = f"With n_classes={self._count}, labels must be {known}, but some are"
        ids = _checked(
            ids, tf.reduce_all(is_known), message, tf.gather_nd(given, tf.where(~is_known))
        )
        if self.units == 1:
            return tf.nn.sigmoid_cross_entropy_with_logits(ids, logits), ids, logits
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.cast(ids[:, 0], tf.int64), logits
        )
        return losses[:, None], ids, tf.cast(tf.argmax(logits, 1)[:, None], tf.float32)

    def _ids(self, labels: tf.Tensor) -> tf.Tensor:
        is_text = labels.dtype == tf.string
        is_number = labels.dtype.is_integer or (self.units == 1 and not is_text)
        if not (is_text if self._has_vocabulary else is_number):
            raise ValueError(
                f"The labels are of type {labels.dtype.name}. Give integers and no "
                "label_vocabulary, or strings and a label_vocabulary that lists them."
            )
        if is_text:
            with tf.init_scope():
                pairs = tf.lookup.KeyValueTensorInitializer(self._names, tf.range(self._count))
                table = tf.lookup.StaticHashTable(pairs, -1, experimental_is_anonymous=True)
            labels = table.lookup(labels)
        return tf.cast(labels, tf.float32)


def _rows(subject: str, values: Any, like: tf.Tensor, width: int) -> tf.Tensor:
    """`values` as `[batch, width]`."""
    rule = f"{subject} must be a dense tensor with {width} value(s) for each row of the batch"
    if not isinstance(values, tf.Tensor):
        raise ValueError(f"{rule}, but input_fn gave {type(values).__name__}.")
    shapes = [[None, width], [None]] if width == 1 else [[None, width]]
    if not any(values.shape.is_compatible_with(shape) for shape in shapes):
        raise ValueError(
            f"{rule}, but have shape {values.shape}. Batch the dataset, give classes as ids and "
            "not one-hot, and set label_dimension for several numbers."
        )
    rows = tf.shape(like)[0]
    values = _checked(values, tf.size(values) == rows * width, f"{rule}. Rows:", rows)
    return tf.reshape(values, [rows, width])


def _floats(subject: str, values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        raise ValueError(f"{subject} are strings. Convert them with tf.strings.to_number.")
    return tf.cast(values, tf.float32)


def _checked(values: tf.Tensor, holds: tf.Tensor, message: str, shown: tf.Tensor) -> tf.Tensor:
    check = tf.raw_ops.Assert(condition=holds, data=[message, shown])
    with tf.control_dependencies([check]):
        return tf.identity(values)
