"""Pairs each label with an output, and reads both for a window of rows."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import fields, id_source, is_column, is_dense, numeric_column, own
from tfext._core import ABSENT_ID, Field, fold, in_memory, show, some
from tfext._evaluation.keys import single_values
from tfext._evaluation.outputs import ModelOutputs, Output
from tfext._reading import CARRIED, Notation, Problems, Selection, TargetSource, convert_cells
from tfext._training import Classes, ScoredSource, scorer_of

Label: TypeAlias = TargetSource | Mapping[str, TargetSource] | Sequence[str]

_WEIGHT = "\0weight"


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
        if is_column(self.label):
            [column] = own(self.label)
            if len(words := id_source(column).statistics().words) == count:
                return tuple(words)
        return (head and head.classes) or tuple(range(count))

    def order_in(self, output: Output, role: str) -> list[int]:
        """An output's id for each of the label's classes."""
        theirs = (output.head and output.head.classes) or tuple(range(output.num_classes))
        wanted, found = (
            [fold(each) if isinstance(each, str) else each for each in classes]
            for classes in (self.classes, theirs)
        )
        if len(set(wanted)) < len(wanted):  # They differ in letter case alone.
            wanted, found = list(self.classes), list(theirs)
        if set(wanted) == set(found):
            return [found.index(each) for each in wanted]
        # A column may spell the classes otherwise, as "yes." does "yes". A known one must not move.
        pairs = zip(wanted, found, strict=False)
        is_respelled = all(ours == other or ours not in found for ours, other in pairs)
        if is_column(self.label) and len(wanted) == len(found) and is_respelled:
            return list(range(len(found)))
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


class Candidate:
    """A model that is judged on a source.

    Attributes:
        tasks: One for each label.
        outputs: Its output for each.
        scoring: The model on the source, with the labels and the weight.
    """

    def __init__(
        self,
        model: Any,
        source: object,
        label: Label | list[JudgedLabel],
        weight: TargetSource | None,
        keep: Iterable[str],
        reading: Mapping[str, Any],
        role: str = "model",
    ) -> None:
        self._source, self._weight, self._reading, self._role = source, weight, reading, role
        scorer = scorer_of(model, reading["columns"])
        model = model if isinstance(model, keras.Model) else None
        found = ModelOutputs(model, ScoredSource(scorer, source, **reading), role)
        self.tasks, self.outputs = _paired(label, found)
        self._orders = [
            task.order_in(output, role)
            for task, output in zip(self.tasks, self.outputs, strict=True)
        ]
        labels = {task.name: task.source for task in self.tasks if task.output.kind != "retrieval"}
        keep = [*keep, *(key for t in self.tasks if t.name not in labels for key in t.keys)]
        if weight is not None:  # As a label, it may be absent where the label is.
            labels[_WEIGHT] = weight
        self.scoring = ScoredSource(
            scorer,
            source,
            label=labels or None,
            optional_labels=labels,
            keep=list(dict.fromkeys(keep)),
            **reading,
        )

    @classmethod
    def open(
        cls,
        function: str,
        model: Any,
        source: object,
        label: Label,
        weight: TargetSource | None,
        keep: Iterable[str],
        options: dict[str, Any],
    ) -> Self:
        """From the arguments of a public function, with `format` and `columns` in `options`."""
        if "sample" in options:
            raise TypeError(f"{function}() has no argument 'sample'. Take fewer rows with `split`.")
        reading = {name: options.pop(name) for name in ("format", "columns")}
        reading["selection"] = Selection.of(function, options)
        return cls(model, in_memory(source), label, weight, keep, reading)

    def rival(self, model: Any) -> "Candidate":
        """Another model for the same rows and labels, with its classes in the same order."""
        return Candidate(
            model, self._source, self.tasks, self._weight, (), self._reading, "baseline"
        )

    def labels(self, rows: pa.RecordBatch) -> list[np.ndarray]:
        """Each task's `[rows, num_labels]`, with NaN for no label."""
        read = self.scoring.labels_of(rows)
        return [
            task.ids(read[task.name]) if task.name in read else _has_item(task, rows)
            for task in self.tasks
        ]

    def weights(self, rows: pa.RecordBatch, labels: list[np.ndarray]) -> np.ndarray:
        """Each row's weight, which is 0 if it has no label at all."""
        has_label = ~np.isnan(np.concatenate(labels, 1)).all(1)
        if self._weight is None:
            return has_label.astype(np.float32)
        weights = self.scoring.labels_of(rows)[_WEIGHT]
        subject = f"The weight {self._weight if isinstance(self._weight, str) else 'column'!r}"
        if weights.size != len(rows):
            raise ValueError(f"{subject} must be one number for a row.")
        weights = np.where(has_label, weights.ravel(), 0).astype(np.float32)
        if len(wrong := weights[~(weights >= 0) | np.isinf(weights)]):
            raise ValueError(
                f"{subject} is {'missing' if np.isnan(wrong[0]) else wrong[0]} in a row that has a "
                "label. Give each a finite weight of at least 0, or leave some out with `where`."
            )
        return weights

    def scores(self, rows: pa.RecordBatch, outputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Each task's scores, as its output's `predictions` take them."""
        return [
            _places(task, rows, outputs[output.key])
            if output.kind == "retrieval"
            else output.scores(outputs[output.key], order)
            for task, output, order in zip(self.tasks, self.outputs, self._orders, strict=True)
        ]

    def notes(self) -> Iterable[str]:
        """What was concluded about the model, where it did not say so itself."""
        for task, output in zip(self.tasks, self.outputs, strict=True):
            if output.head is None and output.kind != "retrieval":
                meaning = "logits" if output.are_logits else "probabilities"
                meaning = "predicted values" if output.kind == "regression" else meaning
                yield f"The {self._role}'s output {output.key!r} is taken as {meaning}."
            if leaked := self.scoring.features.keys() & task.keys:
                yield f"The {self._role} reads the label's field {min(leaked)!r} as a feature."


def _paired(
    label: Label | list[JudgedLabel], found: ModelOutputs
) -> tuple[list[JudgedLabel], list[Output]]:
    """The tasks, unless those of another model are given, and this model's output for each."""
    if isinstance(label, list) and label and isinstance(label[0], JudgedLabel):
        return _paired_with_tasks(label, found)
    if isinstance(label, str) or is_column(label):
        label = {label if isinstance(label, str) else min(fields([label])): label}
    elif isinstance(label, list | tuple) and all(isinstance(name, str) for name in label):
        label = dict(zip(label, label, strict=True))
    is_labels = isinstance(label, Mapping) and label
    if not (is_labels and all(isinstance(x, str) or is_column(x) for x in label.values())):
        raise ValueError(
            "`label` is a field's name, a column, or a dict of those by task. Add labels that are "
            f"an array to the table, as a field. Received: label={label!r:.100}"
        )
    tasks = [JudgedLabel(name, x, found.find([name], len(label) == 1)) for name, x in label.items()]
    return tasks, [task.output for task in tasks]


def _paired_with_tasks(
    tasks: list[JudgedLabel], found: ModelOutputs
) -> tuple[list[JudgedLabel], list[Output]]:
    outputs = [found.find([task.name, task.output.key], len(tasks) == 1) for task in tasks]
    for task, output in zip(tasks, outputs, strict=True):
        ours, theirs = (
            (each.predictions.loss, each.num_classes, each.num_labels)
            for each in (task.output, output)
        )
        if ours != theirs:
            raise ValueError(
                f"For the label {task.name!r}, the model has a {task.output.kind} output of "
                f"{task.output.width}, and the baseline a {output.kind} one of {output.width}. "
                "Compare models of the same task."
            )
    return tasks, outputs


def _items(task: JudgedLabel, rows: pa.RecordBatch, dtype: tf.DType) -> pa.Array:
    """Each row's item, or null."""
    [key], problems = task.keys, Problems()
    cells = single_values("label", key, pa.chunked_array([rows[CARRIED + key]])).combine_chunks()
    items = convert_cells(cells, Field(key, dtype, ()), Notation(), problems)
    for problem in problems.values():
        raise ValueError(f"The label {problem} It must be an item's id.")
    return items


def _has_item(task: JudgedLabel, rows: pa.RecordBatch) -> np.ndarray:
    is_there = _items(task, rows, tf.string).is_valid().to_numpy(zero_copy_only=False)
    return np.where(is_there, 1, np.nan).astype(np.float32)[:, None]


def _places(task: JudgedLabel, rows: pa.RecordBatch, ids: np.ndarray) -> np.ndarray:
    """Where each row's item is among the retrieved `ids`: from 1, or else infinity."""
    dtype, none = (tf.string, b"") if ids.dtype.kind == "O" else (tf.int64, ABSENT_ID)
    items = _items(task, rows, dtype).fill_null(none).to_numpy(zero_copy_only=False)[:, None]
    hits = (ids == items) & (items != none)
    return np.where(hits.any(1), hits.argmax(1) + 1, np.inf).astype(np.float32)[:, None]
