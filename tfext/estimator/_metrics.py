"""The metrics of the built-in heads: for each, a kind of Keras metric and what it is fed."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tfext._training import Terms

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


def at_thresholds(thresholds: Iterable[float] | None) -> dict[str, Measure]:
    """The `decisions` for each probability above which the answer is yes."""
    found: dict[str, Measure] = {}
    for threshold in thresholds or ():
        if not 0 < threshold < 1:
            raise ValueError(f"thresholds must lie between 0 and 1, but one is {threshold!r}.")
        says_yes = functools.partial(_is_above, threshold)
        found |= decisions(says_yes, f"/positive_threshold_{threshold:g}")
    return found


def _is_above(threshold: float, terms: Terms) -> tf.Tensor:
    return chances_of(terms) > threshold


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
