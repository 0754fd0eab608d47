"""A label as `evaluate` takes it: how it is read, and what its classes are to each model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._columns import fields, id_source, is_column, is_dense, numeric_column, own
from tfext._core import ABSENT_ID, fold, show, some
from tfext._evaluation.outputs import Output
from tfext._reading import TargetSource
from tfext._training import Classes

Label: TypeAlias = TargetSource | Mapping[str, TargetSource] | Sequence[str]


def by_name(label: Any) -> dict[str, TargetSource]:
    """The argument `label` as a dict, in which one that has no name has its field's."""
    if isinstance(label, str):
        return {label: label}
    if is_column(label):
        return {min(fields([label])): label}
    if isinstance(label, list | tuple) and all(isinstance(name, str) for name in label):
        label = dict(zip(label, label, strict=True))
    is_dict = isinstance(label, Mapping) and label
    if not (is_dict and all(isinstance(x, str) or is_column(x) for x in label.values())):
        raise ValueError(
            f"`label` is a field's name, a column, or a dict of those by task, and not this "
            f"{type(label).__name__}. Add an array of labels to the table, and name it."
        )
    return dict(label)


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
        return (head and head.classes) or tuple(range(count))

    def order_in(self, output: Output, role: str) -> list[int]:
        """An output's id for each of the label's classes."""
        ids, named = list(range(output.num_classes)), output.head and output.head.classes
        if is_column(self.label) and not named:  # It has learned the ids that the column gives.
            return ids
        theirs = named or ids
        wanted, found = (
            [fold(each) if isinstance(each, str) else each for each in classes]
            for classes in (self.classes, theirs)
        )
        if len(set(wanted)) < len(wanted):  # They differ in letter case alone.
            wanted, found = list(self.classes), list(theirs)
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
