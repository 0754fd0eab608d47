"""The interface of a head, and what the heads of one task have in common.

A task is one thing to predict, such as a class or a number. Its head is all that comes after the
logits. A head is no Keras layer, and a change of its classes makes a new one.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._core import guard, one_of

# A tensor or, with several tasks, a dict of them by name.
ByTask: TypeAlias = Any
Targets: TypeAlias = tuple[ByTask, ByTask]  # The labels and the sample weights of one batch.
Loss: TypeAlias = Any  # Whatever `compile` takes as one.
CompileOptions: TypeAlias = dict[str, Any]  # The arguments of `compile`, by name.
Class: TypeAlias = str | int | float | bool  # A value of a label, in the label's own type.
Classes: TypeAlias = tuple[Class, ...]  # In the order of their ids.
# The classes of each task. A lone task goes by None.
ClassesByTask: TypeAlias = Mapping[str | None, Sequence[Class]]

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


class Terms(NamedTuple):
    """A batch's losses, with what they came from. The weights have the shape of the losses."""

    losses: tf.Tensor
    labels: tf.Tensor
    logits: tf.Tensor
    weights: tf.Tensor


class ModelHead(abc.ABC):
    """The end of a model, for one task or several: from logits to outputs, losses and metrics.

    A Keras model leaves its loss and its metrics to `compile`, which the last three methods serve.
    """

    needs_labels = True

    @property
    @abc.abstractmethod
    def tasks(self) -> Mapping[str | None, "TaskHead"]:
        """The head of each task. A lone task goes by None."""

    @property
    def classes_by_task(self) -> dict[str | None, Classes]:
        """The classes of each task whose labels are not just the class ids."""
        return {task: head.classes for task, head in self.tasks.items() if head.classes}

    @abc.abstractmethod
    def with_classes(self, classes: ClassesByTask) -> Self:
        """A copy whose tasks have these classes, and no others."""

    def targets(self, labels: ByTask) -> ByTask:
        """The labels as losses and metrics take them: with its id in the place of each class."""
        return labels

    @abc.abstractmethod
    def output(self, logits: tf.Tensor) -> ByTask:
        """The one prediction that a Keras model returns."""

    @abc.abstractmethod
    def compile_options(self, options: CompileOptions) -> CompileOptions:
        """The arguments of `compile`, with the head's loss and metrics where they are left out."""

    @abc.abstractmethod
    def for_loss(
        self, labels: ByTask, outputs: ByTask, weights: ByTask, loss: Loss
    ) -> tuple[ByTask, ByTask, ByTask]:
        """The labels, outputs and weights to give the compiled `loss`."""

    @abc.abstractmethod
    def for_metrics(
        self, labels: ByTask, outputs: ByTask, weights: ByTask
    ) -> tuple[ByTask, ByTask, ByTask]:
        """The labels, outputs and weights to give the compiled metrics."""


class TaskHead(ModelHead):
    """The head of one task. An Estimator calls its `predictions`, `compare` and `reduce`.

    Args:
        logits_dimension: The number of logits for each row.
        name: The task's name, which it needs among others.
        reduction: How `reduce` joins the losses of a batch.
    """

    kind: str  # As a ready model's `task` names it.
    keras_loss: str
    classes: Classes | None = None
    _remedy = "Recode them or change `task`."

    def __init__(
        self,
        logits_dimension: int,
        *,
        name: str | None = None,
        reduction: str = "sum_over_batch_size",
    ) -> None:
        one_of("loss_reduction", reduction, list(_DIVISORS))
        self.logits_dimension, self.name, self.reduction = logits_dimension, name, reduction

    @abc.abstractmethod
    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """All that follows from the logits, under the keys that Estimators use."""

    @abc.abstractmethod
    def metrics(self) -> dict[str, keras.Metric]:
        """New metrics that compare labels with `output`, by name."""

    @abc.abstractmethod
    def _labels(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The labels as checked float32 rows."""

    @abc.abstractmethod
    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The unweighted losses of checked labels: one for each row, or one for each logit."""

    def _accepts(self, labels: tf.Tensor) -> tuple[tf.Tensor, str]:
        """Which of the float32 labels the head's own loss can take, and that rule as text."""
        return tf.math.is_finite(labels), "finite labels"

    @property
    def tasks(self) -> Mapping[str | None, "TaskHead"]:
        return {None: self}

    def with_classes(self, classes: ClassesByTask) -> Self:
        return self

    def label_for(self, key: str) -> str | FeatureColumn:
        """What to give `read` as the label, for a field that holds this task's values."""
        return key

    @property
    def subject(self) -> str:
        """The task, as a message names it."""
        return f"{self.kind} task {self.name!r}" if self.name else f"{self.kind} task"

    def compare(
        self, labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor | None = None
    ) -> Terms:
        """Each label's loss and weight. There is a weight for each row, or for each loss."""
        labels = self._labels(labels, logits)
        losses = self.losses(labels, logits)
        if weights is None:
            return Terms(losses, labels, logits, tf.ones_like(losses))
        is_for_each_loss = weights.shape.rank == 2 and weights.shape[1] == losses.shape[1]
        width = losses.shape[1] if is_for_each_loss else 1
        weights = as_floats("The weights", as_rows("The weights", weights, losses, width))
        return Terms(losses, labels, logits, tf.broadcast_to(weights, tf.shape(losses)))

    def reduce(self, terms: Terms) -> tf.Tensor:
        """This replica's share of the loss of the whole batch."""
        total = tf.reduce_sum(terms.losses * terms.weights)
        if (count := _DIVISORS[self.reduction]) is None:
            return total
        divisor = tf.cast(count(terms.weights), tf.float32)
        if tf.distribute.has_strategy():
            divisor = tf.distribute.get_replica_context().all_reduce("sum", divisor)
        return tf.math.divide_no_nan(total, divisor)

    def has_label(self, labels: tf.Tensor) -> tf.Tensor:
        """For each row, whether its label is there. NaN is no label."""
        is_absent = tf.math.is_nan(tf.cast(labels, tf.float32))
        return ~tf.reduce_any(is_absent, tf.range(1, tf.rank(is_absent)))

    def compile_options(self, options: CompileOptions) -> CompileOptions:
        found = dict(options)
        if found.get("loss") is None:
            found["loss"] = self.keras_loss
        if found.get("metrics") is None and found.get("weighted_metrics") is None:
            found["weighted_metrics"] = list(self.metrics().values())
        return found

    def check_label(self, dtype: tf.DType, shape: tf.TensorShape) -> None:
        """Raises for batches of labels that the head's own loss would fail on, or broadcast."""
        if dtype == tf.string:
            raise ValueError(f"The labels of a {self.subject} are text. {self._remedy}")
        width = shape[1:].num_elements()
        if width is not None and width != self._label_width:
            raise ValueError(
                f"This {self.subject} takes {self._label_width} number(s) a row as its label, but "
                f"gets {width}.\n{self._fix_for_width(width)}"
            )

    @property
    def _label_width(self) -> int:
        return self.logits_dimension

    def _fix_for_width(self, width: int) -> str:
        return f"Make the model with num_outputs={width}."

    def for_loss(
        self, labels: tf.Tensor, outputs: tf.Tensor, weights: tf.Tensor | None, loss: Loss
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """Keras would train on any labels in silence, so those for our own loss are checked."""
        if loss == self.keras_loss and isinstance(labels, tf.Tensor):
            self.check_label(labels.dtype, labels.shape)
            numbers = tf.cast(labels, tf.float32)
            is_accepted, rule = self._accepts(numbers)
            message = f"A {self.subject} needs {rule}. {self._remedy} Got: "
            labels = refuse_others(labels, is_accepted, message, numbers)
        return labels, outputs, weights

    def for_metrics(
        self, labels: tf.Tensor, outputs: tf.Tensor, weights: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        return labels, outputs, weights


def refuse_others(
    values: tf.Tensor, is_accepted: tf.Tensor, message: str, shown: tf.Tensor
) -> tf.Tensor:
    """`values`, or an error that ends in the first of `shown` that is not accepted."""

    def parts() -> list[object]:
        first = tf.gather_nd(shown, tf.where(~is_accepted)[0])
        return [message, tf.as_string(first, shortest=True) if first.dtype.is_floating else first]

    return guard(values, ~tf.reduce_all(is_accepted), parts)


def as_rows(subject: str, values: object, like: tf.Tensor, width: int) -> tf.Tensor:
    """`values` as `[batch, width]`, for a batch with the rows of `like`."""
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
    values = checked(values, tf.equal(tf.size(values), rows * width), f"{rule}. Rows:", rows)
    return tf.reshape(values, [rows, width])


def as_floats(subject: str, values: tf.Tensor) -> tf.Tensor:
    """`values` as float32, unless they are text."""
    if values.dtype == tf.string:
        raise ValueError(f"{subject} are strings. Convert them with tf.strings.to_number.")
    return tf.cast(values, tf.float32)


def checked(values: tf.Tensor, holds: tf.Tensor, message: str, shown: tf.Tensor) -> tf.Tensor:
    """`values`, which fail with the message unless `holds`. It works in a TensorFlow 1 graph."""
    check = tf.raw_ops.Assert(condition=holds, data=[message, shown])
    with tf.control_dependencies([check]):
        return tf.identity(values)
