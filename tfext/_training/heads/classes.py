"""The heads for two classes and for more, and Keras's metrics for labels between 0 and 1."""

import contextlib
import copy
import re
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn, categorical_column_with_vocabulary_list, cleaned
from tfext._core import ABSENT_ID, fold, show, some, whole_number
from tfext._training.heads.base import (
    Class,
    Classes,
    ClassesByTask,
    CompileOptions,
    TaskHead,
    as_rows,
    checked,
    refuse_others,
)

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)", re.ASCII)
_TRUTHS = {"f": "0", "false": "0", "t": "1", "true": "1"}
# These take every label but 0 for a 1, or every label but 0 and 1 for a mistake.
_FOR_WHOLE_LABELS = (
    keras.metrics.AUC,
    keras.metrics.BinaryAccuracy,
    keras.metrics.BinaryIoU,
    keras.metrics.FalseNegatives,
    keras.metrics.FalsePositives,
    keras.metrics.Precision,
    keras.metrics.PrecisionAtRecall,
    keras.metrics.Recall,
    keras.metrics.RecallAtPrecision,
    keras.metrics.SensitivityAtSpecificity,
    keras.metrics.SpecificityAtSensitivity,
    keras.metrics.TrueNegatives,
    keras.metrics.TruePositives,
)


class ClassHead(TaskHead):
    """A head whose label is one of `n_classes`: its id or, with `classes`, its value."""

    _remedy = "Recode them, set `model.classes` or change `task`."
    _label_width = 1

    def __init__(
        self, n_classes: int, logits_dimension: int, classes: Sequence[str] | None, **options: Any
    ) -> None:
        super().__init__(logits_dimension, **options)
        self.n_classes = n_classes
        if classes is not None:
            self.classes = tuple(classes)
            is_text = all(isinstance(word, str | bytes) for word in self.classes)
            if not is_text or not len(self.classes) == len(set(self.classes)) == n_classes:
                raise ValueError(
                    f"label_vocabulary must hold n_classes={n_classes} different strings, but "
                    f"is {classes!r}."
                )

    def with_classes(self, classes: ClassesByTask) -> Self:
        head = copy.copy(self)
        head.classes = tuple(classes[None]) if None in classes else None
        return head

    def checked_classes(self, given: Sequence[Class]) -> Classes:
        """A user's classes as Python's own values, if this task can have them."""
        classes = tuple(each.item() if isinstance(each, np.generic) else each for each in given)
        is_text = all(isinstance(each, str) for each in classes)
        is_numbers = all(isinstance(each, int | float) and np.isfinite(each) for each in classes)
        if not (is_text or is_numbers) or not len(classes) == len(set(classes)) == self.n_classes:
            raise ValueError(
                f"The classes of this {self.subject} are {self.n_classes} different words or "
                f"numbers. Received: {some(map(show, classes), 6)}"
            )
        if is_numbers and len(set(np.array(classes, np.float32))) < len(classes):
            raise ValueError(
                f"Labels are read as float32, which cannot tell {some(map(show, classes), 6)} "
                "apart.\nStore the label as text, or number the classes from 0."
            )
        return classes

    @property
    def has_words(self) -> bool:
        """Whether its classes are text. A number as a label is then a class's id."""
        return any(isinstance(each, str) for each in self.classes or ())

    @property
    def renumbers(self) -> bool:
        """Whether its classes are other numbers than their ids, such as 1 and 2."""
        return not self.has_words and self.classes not in (None, tuple(range(self.n_classes)))

    @property
    def has_numerals(self) -> bool:
        """Whether a class is text that `read` would take for another number than its id."""
        words = [fold(str(each)) for each in self.classes or ()]
        if set(words) <= _TRUTHS.keys():
            words = [_TRUTHS[word] for word in words]
        numerals = {at: word for at, word in enumerate(words) if _NUMERAL.fullmatch(word)}
        return self.has_words and any(float(word) != at for at, word in numerals.items())

    def label_for(self, key: str) -> str | FeatureColumn:
        """The label for `read`: for words a vocabulary, which ignores spaces and case if it can."""
        if not self.has_words:
            return key
        words = [str(each) for each in self.classes or ()]
        with contextlib.suppress(ValueError):
            cleaned(key).check_vocabulary([word.strip() for word in words])
            lower = [word.strip().encode().lower().decode() for word in words]
            return categorical_column_with_vocabulary_list(cleaned(key, lower=True), lower)
        return categorical_column_with_vocabulary_list(key, words)

    def targets(self, labels: tf.Tensor) -> tf.Tensor:
        """The labels, with ids for the classes. An absent one, as NaN or empty text, is NaN."""
        if not self.classes:
            return labels
        labels = tf.convert_to_tensor(labels)
        if labels.dtype == tf.string:
            classes = tf.constant([str(each) for each in self.classes])
            is_absent = tf.equal(labels, "")
        elif self.renumbers:
            classes, labels = tf.constant(self.classes, tf.float32), tf.cast(labels, tf.float32)
            is_absent = tf.math.is_nan(labels)
        else:
            return labels
        matches = tf.equal(labels[..., None], classes)
        is_known = tf.reduce_any(matches, -1)
        ids = tf.where(is_known, tf.cast(tf.argmax(matches, -1), tf.float32), np.nan)
        known = some(map(show, self.classes), 6)
        message = f"The classes of this {self.subject} are {known}, but a label is "
        return refuse_others(ids, is_known | is_absent, message, labels)

    def _fix_for_width(self, width: int) -> str:
        if width == self.logits_dimension:
            return (
                'Give each row\'s class, or compile(loss="categorical_crossentropy") for one-hot.'
            )
        return "Give each row's class, or for several labels make `task` a dict."

    def _predicted_classes(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The predictions that follow from one logit for each class."""
        names = tf.constant(self.classes or [str(number) for number in range(self.n_classes)])
        best, for_each_row = tf.argmax(logits, 1)[:, None], [tf.shape(logits)[0], 1]
        return {
            "probabilities": tf.nn.softmax(logits),
            "class_ids": best,
            "classes": tf.gather(names, best),
            "all_class_ids": tf.tile(tf.range(self.n_classes)[None], for_each_row),
            "all_classes": tf.tile(names[None], for_each_row),
        }

    def _labels(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        given = as_rows("The labels", labels, logits, 1)
        ids = self._ids(given)
        is_known, _ = self._accepts(ids)
        known = "in label_vocabulary" if self.classes else f"0 to {self.n_classes - 1}"
        message = f"With n_classes={self.n_classes}, labels must be {known}, but some are"
        wrong = tf.gather_nd(given, tf.where(~is_known))
        return checked(ids, tf.reduce_all(is_known), message, wrong)

    def _ids(self, labels: tf.Tensor) -> tf.Tensor:
        is_text = labels.dtype == tf.string
        is_number = labels.dtype.is_integer or (self.logits_dimension == 1 and not is_text)
        if not (is_text if self.classes else is_number):
            raise ValueError(
                f"The labels are of type {labels.dtype.name}. Give integers and no "
                "label_vocabulary, or strings and a label_vocabulary that lists them."
            )
        if is_text:
            # A lookup table would need an initializer in a TensorFlow 1 graph.
            words = tf.concat([self.classes, labels[:, 0]], 0)
            places = tf.unique(words).idx[self.n_classes :, None]
            return tf.cast(places, tf.float32)
        return tf.cast(labels, tf.float32)


class BinaryHead(ClassHead):
    """One logit for the second of two classes. A label may be a rate, between 0 and 1."""

    kind, keras_loss = "binary", "binary_crossentropy"

    def __init__(self, *, classes: Sequence[str] | None = None, **options: Any) -> None:
        super().__init__(2, 1, classes, **options)

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        both = tf.concat([tf.zeros_like(logits), logits], 1)
        return {"logits": logits, "logistic": tf.sigmoid(logits)} | self._predicted_classes(both)

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return keras.activations.sigmoid(logits)

    def metrics(self) -> dict[str, keras.Metric]:
        return {
            "accuracy": keras.metrics.BinaryAccuracy("accuracy"),
            # Keras's 200 thresholds cannot rank the small probabilities of a rare event.
            "auc": keras.metrics.AUC(2000, name="auc"),
        }

    def compile_options(self, options: CompileOptions) -> CompileOptions:
        found = super().compile_options(options)
        for key in "metrics", "weighted_metrics":
            if found.get(key) is not None:
                found[key] = _counting_fractions(found[key])
        return found

    def _accepts(self, labels: tf.Tensor) -> tuple[tf.Tensor, str]:
        return (labels >= 0) & (labels <= 1), "labels from 0 to 1"

    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)


class CategoricalHead(ClassHead):
    """One logit for each class."""

    kind, keras_loss = "multiclass", "sparse_categorical_crossentropy"

    def __init__(
        self, n_classes: int, *, classes: Sequence[str] | None = None, **options: Any
    ) -> None:
        n_classes = whole_number("n_classes", n_classes, minimum=2)
        super().__init__(n_classes, n_classes, classes, **options)

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": logits} | self._predicted_classes(logits)

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return keras.activations.softmax(logits)

    def metrics(self) -> dict[str, keras.Metric]:
        return {"accuracy": keras.metrics.SparseCategoricalAccuracy("accuracy")}

    def compile_options(self, options: CompileOptions) -> CompileOptions:
        """The options of `compile`. With a loss for one-hot labels, so is the accuracy."""
        is_default = options.get("metrics") is None and options.get("weighted_metrics") is None
        if is_default and name_of_loss(options.get("loss")).startswith("categorical_"):
            options = options | {
                "weighted_metrics": [keras.metrics.CategoricalAccuracy("accuracy")]
            }
        return super().compile_options(options)

    def has_label(self, labels: tf.Tensor) -> tf.Tensor:
        """The class -1 is no label either."""
        numbers = tf.cast(labels, tf.float32)
        return super().has_label(tf.where(tf.equal(numbers, ABSENT_ID), float("nan"), numbers))

    def _accepts(self, labels: tf.Tensor) -> tuple[tf.Tensor, str]:
        is_id = (labels >= 0) & (labels < self.n_classes) & tf.equal(labels, tf.floor(labels))
        return is_id, f"whole labels from 0 to {self.n_classes - 1}"

    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(labels[:, 0], tf.int64)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids, logits)[:, None]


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


def name_of_loss(loss: object) -> str:
    """The name of one of Keras's losses, as `compile` was given it. A function has none."""
    return loss.name if isinstance(loss, keras.Loss) else loss if isinstance(loss, str) else ""


def _counting_fractions(given: Any) -> Any:
    """What `compile` takes as metrics, with those that need whole labels wrapped."""

    def wrapped(identifier: Any) -> Any:
        name = identifier if isinstance(identifier, str) else None
        if str(name).lower() in ("accuracy", "acc"):
            return FractionalLabels(keras.metrics.BinaryAccuracy(), name)
        metric = keras.metrics.get(identifier)
        if metric is keras.metrics.binary_accuracy:
            metric = keras.metrics.BinaryAccuracy()
        if isinstance(metric, _FOR_WHOLE_LABELS) and not metric.get_config().get("top_k"):
            return FractionalLabels(metric, name)
        return identifier

    return keras.tree.map_structure(wrapped, given)
