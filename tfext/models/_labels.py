"""What a ready model learns from the labels that it is given, and which it refuses."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import fields
from tfext._core import RefusedData, fold, show, some, to_arrow
from tfext._reading import Notation, labels_of, reader_of
from tfext._training import (
    SAMPLE_ROWS,
    ByTask,
    ClassHead,
    HeadModel,
    LabelCounts,
    NumericHead,
    Targets,
    by_task,
    count_cells,
    count_labels,
    first_targets,
    further_targets,
    label_among_features,
    lacks_label_scale,
    learn_label_scale,
    name_of_loss,
    note_labels,
    take_classes,
)
from tfext.models._rows import LabelledRows


def labelled(
    model: HeadModel, rows: LabelledRows, *, training: bool, is_new: bool = False
) -> LabelledRows:
    """`rows`, whose labels `read` turns into what the model takes. A new one finds its classes."""
    labels = dict(rows.labels)
    if training and (leaked := fields(rows.columns).keys() & set(labels.values())):
        raise label_among_features(min(leaked))
    for task, key in rows.labels.items():
        head = model.head.tasks[task]
        if isinstance(key, str) and isinstance(head, NumericHead):
            _refuse_classes(rows.count(key, 0))
        elif isinstance(key, str) and isinstance(head, ClassHead):
            found = rows.count(key, head.n_classes if is_new and not head.classes else 0)
            _find_classes(model, task, found, is_new)
            head = model.head.tasks[task]
            if isinstance(head, ClassHead) and not _are_ids(found, head):
                _refuse_unknown(found, head)
                labels[task] = head.label_for(key)
    note_labels(model, labels, training)
    return dataclasses.replace(rows, labels=labels)


class Batches:
    """Training data that goes to Keras as it is, and a look at its labels that costs no row.

    Args:
        given: The arguments of `fit`.

    Attributes:
        data: What to train on in the place of `x`.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given, self.data = given, given.get("x")
        self._seen, self._rows_seen = list[Targets](), 0

    def _first(self, rows: int = SAMPLE_ROWS) -> list[Targets]:
        """The labels and the weights of about so many first rows, or of all that arrays hold."""
        given = self._given
        if given.get("y") is not None or isinstance(self.data, Mapping | None):
            return [(given.get("y"), given.get("sample_weight"))]
        if rows > self._rows_seen:
            steps = (given.get("steps_per_epoch") or math.inf) * max(given.get("epochs", 1), 1)
            self._seen, self.data = first_targets(self.data, rows, steps)
            self._rows_seen = rows
        return self._seen

    def find_classes(self, model: HeadModel) -> None:
        """Gives a new model the classes of the tasks that lack them."""
        reader, sources = reader_of(self._given.get("x")), labels_of(self._given.get("x"))
        for task, head in model.head.tasks.items():
            if not isinstance(head, ClassHead) or head.classes:
                continue
            if reader is None:
                # Mostly one batch shows all classes.
                found = _counted((y for y, _ in self._first(1)), task)
                if len(found.counts) < head.n_classes or found.has_words:
                    found = _counted((y for y, _ in self._first()), task)
            elif not isinstance(key := sources.get(task), str):
                continue
            elif reader.scan.selection.skip_bad_rows:  # A row that is skipped has no say.
                found = _counted(self.labels(), task, head.n_classes)
            else:
                found = count_labels(reader.scan, key, head.n_classes).as_numbers()
            _find_classes(model, task, found, is_new=True)

    def learn_scale(self, model: HeadModel) -> None:
        """Gives the model the scale of each regression task's label, if it lacks them."""
        if lacks_label_scale(model):
            learn_label_scale(model, self._first(), lambda: further_targets(self._given.get("x")))

    def labels(self) -> Iterator[ByTask]:
        """Batches of all labels of a dataset from `read`, and otherwise of the first rows."""
        if (reader := reader_of(self._given.get("x"))) is None:
            yield from (labels for labels, _ in self._first())
            return
        for chunk in reader.chunks():
            found = reader.labels_of(chunk.batch)
            yield found.get(None, found)


def with_ids_for_words(model: HeadModel, y: ByTask) -> ByTask:
    """Labels in arrays, with ids in the place of words, which Keras cannot batch."""

    def ids(task: str | None, labels: Any) -> Any:
        head = model.head.tasks.get(task)
        if not (isinstance(head, ClassHead) and head.has_words):
            return labels
        values = np.asarray(labels)
        is_text = values.dtype.kind in "OSU"
        return head.targets(tf.constant(values)).numpy() if is_text else labels

    if isinstance(y, Mapping):
        return {task: ids(task, labels) for task, labels in y.items()}
    return y if y is None else ids(None, y)


def _counted(batches: Iterable[ByTask], task: str | None, enough: int | None = None) -> LabelCounts:
    """Labels of another form, such as one-hot ones, are for the loss to judge."""
    labels = (y.get(task) if isinstance(y, Mapping) else y for y in batches)
    arrays = (np.asarray(each) for each in labels if each is not None)
    cells = (to_arrow("y", each.ravel()) for each in arrays if each.shape[1:] in ((), (1,)))
    return count_cells(f"The label {task or 'y'!r}", cells, Notation(), enough)


def _find_classes(model: HeadModel, task: str | None, found: LabelCounts, is_new: bool) -> None:
    """Gives a task the classes that these labels call for, or raises if it cannot take them."""
    head = model.head.tasks[task]
    assert isinstance(head, ClassHead)
    loss = model.loss if task is None else by_task("loss", model.loss, model.head.tasks)[task]
    # Another loss may take other numbers, as the hinge loss takes -1 and 1.
    takes_ids = "crossentropy" in name_of_loss(loss)
    if isinstance(loss, keras.losses.SparseCategoricalCrossentropy):
        takes_ids = loss.get_config().get("ignore_class") is None
    if head.classes or not (found.has_words or takes_ids):
        return
    classes = found.classes_for(head.kind, head.n_classes, among_tasks=task is not None)
    if classes and is_new:
        take_classes(model, {**model.head.words, task: head.checked_classes(classes)})
    elif classes and not found.are_ids(head.kind, head.n_classes):
        raise ValueError(
            f"{found.name} has the classes {some(map(show, classes), 6)}, but the model was not "
            "trained on those, so their order is unknown.\nList them in the order of their ids, "
            "in model.classes or in a vocabulary column as the label."
        )


def _are_ids(found: LabelCounts, head: ClassHead) -> bool:
    """Whether the labels are ids. Numbers are, unless the classes are numbers or spell them."""
    is_text = any(isinstance(value, str) for value in found.counts)
    return not (head.classes and (is_text or head.renumbers or head.has_numerals))


def _refuse_unknown(found: LabelCounts, head: ClassHead) -> None:
    """Raises before any step for a value that is no class, in whichever spelling."""
    classes = head.classes or ()
    words = {fold(str(each)) for each in classes}
    own = count_cells("", [pa.array(classes)], Notation()).numbers
    numbers = np.array(list(own.values()), np.float32)
    for value in found.counts:
        is_number = np.float32(found.numbers.get(value, np.nan)) in numbers
        if not (is_number or fold(str(value)) in words):
            raise RefusedData(
                f"{found.name} has the value {show(value)}, but the model's classes are "
                f"{some(map(show, classes), 6)}.\nRecode it, or leave its rows out.",
            )


def _refuse_classes(found: LabelCounts) -> None:
    """Raises for words as a regression's label. `read` explains text such as "12 kg" itself."""
    if found.has_words and not any(map(str.isdigit, "".join(map(str, found.counts)))):
        raise found.misfit("regression", 1)
