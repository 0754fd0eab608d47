"""What a model is judged on: the meaning of each output, and the label that it is to predict.

An output's meaning follows from its head, or else from its loss and its last activation.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import losses

from tfext._columns import fields, id_source, is_column, is_dense, numeric_column, own
from tfext._core import ABSENT_ID, fold, show, some, suggest
from tfext._evaluation.metrics import (
    Binary,
    BinaryLogits,
    Multiclass,
    Predictions,
    Regression,
    Retrieval,
)
from tfext._reading import TargetSource
from tfext._training import Classes, HeadModel, Loss, ScoredSource, TaskHead, task_for

_ITEMS = "id"  # The output of a top-k model.
_LOSSES = {
    "binary": (
        *(losses.BinaryCrossentropy, losses.binary_crossentropy),
        *(losses.BinaryFocalCrossentropy, losses.binary_focal_crossentropy),
    ),
    "multiclass": (
        *(losses.CategoricalCrossentropy, losses.categorical_crossentropy),
        *(losses.CategoricalFocalCrossentropy, losses.categorical_focal_crossentropy),
        *(losses.SparseCategoricalCrossentropy, losses.sparse_categorical_crossentropy),
    ),
    "regression": (
        *(losses.MeanSquaredError, losses.mean_squared_error),
        *(losses.MeanAbsoluteError, losses.mean_absolute_error),
        *(losses.MeanAbsolutePercentageError, losses.mean_absolute_percentage_error),
        *(losses.MeanSquaredLogarithmicError, losses.mean_squared_logarithmic_error),
        *(losses.Huber, losses.huber, losses.Poisson, losses.poisson),
        *(losses.LogCosh, losses.get("log_cosh")),
    ),
}


@dataclasses.dataclass(frozen=True)
class Output:
    """One output of a model.

    Attributes:
        key: Its name among the scored outputs.
        kind: "binary", "multiclass", "regression" or "retrieval".
        width: How many values it has for a row.
        head: That of a ready model.
        are_logits: Whether it still needs a sigmoid or a softmax.
        item_dtype: That of the ids that an index gives.
    """

    key: str
    kind: str
    width: int
    head: TaskHead | None = None
    are_logits: bool = False
    item_dtype: tf.DType = tf.int64

    @property
    def num_classes(self) -> int:
        """0 unless its label is one class."""
        if self.kind == "binary" and self.width == 1:
            return 2
        return self.width if self.kind == "multiclass" else 0

    @property
    def num_labels(self) -> int:
        """How many values a row's label has, each of which is judged alone."""
        return self.width if self.kind in ("binary", "regression") else 1

    @property
    def task(self) -> str:
        """In words, which are the same for all outputs that can be compared."""
        if self.num_classes:
            return f"one of {self.num_classes} classes"
        return self.kind if self.num_labels == 1 else f"{self.kind} with {self.width} labels"

    @property
    def predictions(self) -> type[Predictions]:
        """What judges its `scores`."""
        if self.kind == "binary" or self.num_classes == 2:
            return BinaryLogits if self.are_logits else Binary
        kinds = {"multiclass": Multiclass, "regression": Regression, "retrieval": Retrieval}
        return kinds[self.kind]

    def scores(self, values: np.ndarray, order: Sequence[int]) -> list[np.ndarray]:
        """For each number of the label, a score a row, or the probabilities of over two classes.

        Args:
            values: As the model gives them.
            order: The model's id of each of the label's classes.
        """
        values = values.astype(np.float32, copy=False)
        self._check(values)
        if self.kind != "multiclass":
            if list(order) == [1, 0]:
                values = -values if self.are_logits else 1 - values
            return list(values.T)
        values = values[:, order]
        if self.width == 2:
            return [values[:, 1] - values[:, 0] if self.are_logits else values[:, 1].copy()]
        if self.are_logits:
            values = np.exp(values - values.max(1, keepdims=True))
            values /= values.sum(1, keepdims=True)
        return [values]

    def _check(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ValueError(
                f"The output {self.key!r} is {values[~np.isfinite(values)][0]} for some rows. "
                "Find them with tfext.predict: a feature may be infinite, or training has diverged."
            )
        if self.are_logits or self.kind == "regression":
            return
        sums = values.sum(1) if self.kind == "multiclass" else 1
        # Half precision rounds each probability by up to 0.4%.
        if values.min() < 0 or values.max() > 1 or np.abs(sums - 1).max() > 0.02:
            raise ValueError(
                f"The loss of the output {self.key!r} takes probabilities, but its values, from "
                f"{values.min():.3g} to {values.max():.3g}, are none. End the model in a sigmoid "
                "or a softmax, or compile it with from_logits=True."
            )


def find_output(
    model: keras.Model | None,
    scoring: ScoredSource,
    role: str,
    names: Sequence[str],
    is_alone: bool,
) -> Output:
    """The output that a label belongs to.

    Args:
        model: None for an export.
        scoring: The model on any source.
        role: "model" or "baseline".
        names: What the output may be called, the likeliest first.
        is_alone: Whether there is no other label, so that a lone output needs no name.
    """
    heads = scoring.tasks
    kinds = {head.kind for head in heads.values()}
    if "retrieval" in kinds or (isinstance(model, HeadModel) and not heads):
        raise ValueError(
            f"The {role} retrieves, so it is judged by what it finds among all items. "
            "Evaluate its index, as in evaluate(model.index(items, id='item', k=100), data, "
            "label='item', k=100)."
        )
    empty = scoring.no_rows().outputs
    widths = {key: values.shape[1] for key, values in empty.items()}
    compiled = _losses_of(model, list(widths)) if model else {}
    if is_alone and widths.keys() == {_ITEMS, "score"} and not compiled:
        dtype = tf.string if empty[_ITEMS].dtype == object else tf.int64
        return Output(_ITEMS, "retrieval", widths[_ITEMS], item_dtype=dtype)

    key_of = {key: key for key in widths}
    if isinstance(model, keras.Function) and isinstance(model.output, list | tuple):
        key_of |= dict(zip(model.output_names, widths, strict=False))
    names = [task_for(name, heads) for name in names]
    named = [key_of[name] for name in names if name in key_of]
    trained = list(compiled or widths)
    if not named and not (is_alone and len(trained) == 1):
        raise ValueError(
            f"The {role} has no output {names[0]!r}. {suggest(names[0], key_of, 'outputs')} "
            f"Give each label the name of its output, as in label={{{trained[0]!r}: 'my_field'}}."
        )
    key = named[0] if named else trained[0]
    if head := heads.get(key) or heads.get(None):
        return Output(key, head.kind, widths[key], head)
    return _without_head(key, widths[key], compiled.get(key), scoring.activations[key], role)


def _without_head(key: str, width: int, loss: Loss, activation: str | None, role: str) -> Output:
    kind, takes_logits = _meaning_of(loss)
    if activation == "Softmax":
        kind = "multiclass"
    elif activation == "Sigmoid" and kind is None:
        kind = "binary"
    is_contradictory = kind == "multiclass" and (width == 1 or activation == "Sigmoid")
    if kind is None or is_contradictory:
        raise ValueError(
            f"Neither the loss nor the last activation of the {role} tells what its "
            f"output {key!r} means. Compile it with a loss of Keras that does, such as "
            'keras.losses.BinaryCrossentropy(from_logits=True) for a logit, or "mse" for a '
            "value, which changes no weight. An export has no loss, so give the model itself."
        )
    return Output(key, kind, width, are_logits=takes_logits and activation is None)


def _losses_of(model: keras.Model, keys: list[str]) -> dict[str, Loss]:
    """The compiled loss of each output that has one."""
    given = model.loss if model.compiled else None
    if isinstance(given, Mapping):
        names = keys
        if isinstance(model, keras.Function) and not isinstance(model.output, Mapping):
            names = model.output_names
        given = [given.get(name) for name in names]
    elif not isinstance(given, list | tuple):
        given = [given] * len(keys)
    elif isinstance(model, keras.Function) and isinstance(model.output, Mapping):
        keys = sorted(keys)
    return {key: loss for key, loss in zip(keys, given, strict=False) if loss is not None}


def _meaning_of(loss: Loss) -> tuple[str | None, bool]:
    """The kind of task that a loss of Keras is for, and whether it takes logits."""
    loss = losses.get(loss) if isinstance(loss, str) else loss
    for kind, members in _LOSSES.items():
        if loss in members:
            return kind, False
        if type(loss) in members:
            return kind, bool(loss.get_config().get("from_logits"))
    return None, False


@dataclasses.dataclass(frozen=True)
class JudgedLabel:
    """A label, and the output that is to predict it.

    Attributes:
        name: Its name in a dict of labels, or else its field's.
        label: As the user gave it.
        output: The output of the model that decides how the label is read.
    """

    name: str
    label: TargetSource
    output: Output

    @property
    def keys(self) -> list[str]:
        """The fields that the label is made from."""
        return [self.label] if isinstance(self.label, str) else list(fields([self.label]))

    @property
    def task_names(self) -> list[str]:
        """A task's name for each number of the label."""
        count = self.output.num_labels
        return [self.name] if count == 1 else [f"{self.name}_{place}" for place in range(count)]

    @property
    def source(self) -> TargetSource:
        """The label as `read` takes it."""
        if not isinstance(self.label, str):
            return self.label
        if self.output.num_labels > 1:
            return numeric_column(self.label, self.output.num_labels)
        return self.output.head.label_for(self.label) if self.output.head else self.label

    @property
    def classes(self) -> Classes:
        """What each id of the label stands for."""
        count, head = self.output.num_classes, self.output.head
        if not isinstance(self.label, str):
            [column] = own(self.label)
            if len(words := id_source(column).statistics().words) == count:
                return tuple(words)
        return head.classes if head and head.classes else tuple(range(count))

    def order_in(self, output: Output, role: str) -> list[int]:
        """An output's id for each of the label's classes. It raises for another task's output."""
        if output.task != self.output.task:
            raise ValueError(
                f"For the label {self.name!r}, the model's task is {self.output.task}, and the "
                f"{role}'s {output.task}. Compare models of the same task."
            )
        ids = list(range(output.num_classes))
        named = output.head.classes if output.head else None
        if is_column(self.label) and not named:  # It has learned the ids that the column gives.
            return ids
        theirs = named or tuple(ids)
        wanted, found = _folded(self.classes), _folded(theirs)
        if len(set(wanted)) < len(wanted):  # They differ in letter case alone.
            wanted, found = self.classes, theirs
        if set(wanted) == set(found):
            return [found.index(each) for each in wanted]
        # A column may spell the classes otherwise, as "yes." does "yes". A known one must not move.
        pairs = zip(wanted, found, strict=True)
        is_respelled = all(ours == other or ours not in found for ours, other in pairs)
        if is_column(self.label) and is_respelled:
            return ids
        raise ValueError(
            f"The label {self.name!r} has the classes {some(map(show, self.classes), 6)}, but the "
            f"{role} has {some(map(show, theirs), 6)}. If they are the same under other names, "
            f"give a vocabulary column as the label, which lists them in the {role}'s order."
        )

    def ids(self, labels: np.ndarray) -> np.ndarray:
        """From what `read` gives to float32 `[rows, num_labels]`, with NaN for no label."""
        output = self.output
        if labels.ndim == 2 and output.num_classes == labels.shape[1]:
            labels = self._from_one_hot(labels)
        elif output.head and (isinstance(self.label, str) or is_dense(self.label)):
            try:
                labels = np.asarray(output.head.targets(labels))
            except tf.errors.InvalidArgumentError:
                raise self._refusal(labels[~np.isin(labels, [*self.classes])]) from None
        labels = labels.astype(np.float32).reshape(len(labels), -1)
        if labels.shape[1] != output.num_labels:
            raise ValueError(
                f"The label {self.name!r} has {labels.shape[1]} values for a row, but the output "
                f"{output.key!r} is for {output.num_labels}."
            )
        is_wrong = np.isinf(labels)
        if output.kind == "multiclass":
            labels[labels == ABSENT_ID] = np.nan
            is_wrong = (labels < 0) | (labels >= output.width) | (labels > np.floor(labels))
        if is_wrong.any():
            raise self._refusal(labels[is_wrong])
        return labels

    def has_grades(self, labels: np.ndarray, may_have: bool) -> bool:
        """Whether a binary task's labels are grades, such as stars. Any others beyond 1 raise."""
        if self.output.kind != "binary" or not ((labels < 0) | (labels > 1)).any():
            return False
        values = np.unique(labels[~np.isnan(labels)])
        if may_have and len(values) > 2 and values[0] >= 0:
            return True
        shown = some((f"{value:g}" for value in values[:100]), 6)
        fix = "Recode it, or give `group` to judge the order of grades."
        if len(values) <= 2:
            column = f"fc.categorical_column_with_vocabulary_list({self.keys[0]!r}, [{shown}])"
            fix = f"List its two classes with the positive one last, as in label={column}."
        raise ValueError(
            f"The label {self.name!r} has the values {shown}, but the model gives the probability "
            f"of a label from 0 to 1. {fix}"
        )

    def _from_one_hot(self, labels: np.ndarray) -> np.ndarray:
        is_absent = np.isnan(labels).any(1)
        if not (is_absent | ((labels.max(1) == 1) & (np.abs(labels).sum(1) == 1))).all():
            raise ValueError(f"The label {self.name!r} must be one class for a row, or one-hot.")
        return np.where(is_absent, np.nan, labels.argmax(1))

    def _refusal(self, wrong: np.ndarray) -> ValueError:
        rule = f"one of {some(map(show, self.classes), 6)}" if self.classes else "finite"
        value = wrong[~np.isnan(wrong)][0]
        return ValueError(f"The label {self.name!r} has the value {value:g}. It must be {rule}.")


def _folded(classes: Classes) -> Classes:
    return tuple(fold(each) if isinstance(each, str) else each for each in classes)
