"""What a ready model learns from its labels, which is classes and scales, and which it refuses.

A scale is the mean and the deviation of a regression's label. Labels in a table or in files are
counted ahead, by `prepare_labels`. Those in batches, such as a dataset's, show themselves in a
`LabelSample`, which also gives the scales of all data.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, fields, id_source, is_dense, own
from tfext._core import RefusedData, fold, show, some, to_arrow
from tfext._reading import Notation, labels_of, reader_of
from tfext._training.heads.base import ByTask, Targets
from tfext._training.heads.classes import ClassHead, name_of_loss
from tfext._training.heads.multi import by_task
from tfext._training.heads.regression import NumericHead
from tfext._training.labels.counts import LabelCounts, count_cells, count_labels
from tfext._training.labels.first_batches import SAMPLE_ROWS, first_targets, further_targets
from tfext._training.model import HeadModel, label_scales_of, take_classes

# The field or the column that gives each task's labels. A lone task goes by None.
LabelSources: TypeAlias = Mapping[str | None, str | FeatureColumn]


def prepare_labels(
    model: HeadModel,
    labels: LabelSources,
    count: Callable[[str, int], LabelCounts],
    *,
    training: bool,
    is_new: bool = False,
) -> LabelSources:
    """Checks the labels, and gives what `read` needs to turn them into what the model takes.

    Args:
        model: A ready model. If it is new, it gets its classes here.
        labels: The labels as the user named them.
        count: Counts the values of a field, until it has found so many different ones.
        training: Whether the model will train on them.
        is_new: Whether it has never trained, and so takes its classes from them.
    """
    if training:
        _refuse_leaks(model, labels)
    to_read = dict(labels)
    for task, key in labels.items():
        head = model.head.tasks[task]
        if isinstance(key, str) and isinstance(head, NumericHead):
            _refuse_classes(count(key, 0))
        elif isinstance(key, str) and isinstance(head, ClassHead):
            found = count(key, head.n_classes if is_new and not head.classes else 0)
            head = _find_classes(model, task, found, is_new)
            if not _are_ids(found, head):
                _refuse_unknown(found, head)
                to_read[task] = head.label_for(key)
    check_and_take_classes(model, to_read, training)
    return to_read


def _refuse_leaks(model: HeadModel, labels: LabelSources) -> None:
    keys = {
        key for task, label in labels.items() if task in model.head.tasks for key in _keys_of(label)
    }
    if leaked := fields(model.feature_columns).keys() & keys:
        raise label_among_features(min(leaked))


def _keys_of(label: str | FeatureColumn) -> list[str]:
    return [label] if isinstance(label, str) else list(fields([label]))


def label_among_features(key: str) -> ValueError:
    """The error for a model that would learn to copy its label."""
    return ValueError(
        f"The label is also the feature {key!r}, so the model would only learn to copy it. Leave "
        f"out the columns that read it, as in fc.infer(data, exclude=[{key!r}])."
    )


def _refuse_classes(found: LabelCounts) -> None:
    """Raises for words as a regression's label. `read` explains text such as "12 kg" itself."""
    if found.has_words and not any(map(str.isdigit, "".join(map(str, found.counts)))):
        raise found.misfit("regression", 1)


def _find_classes(
    model: HeadModel, task: str | None, found: LabelCounts, is_new: bool
) -> ClassHead:
    """The head of a task, which takes the classes that these labels call for, or raises."""
    head = model.head.tasks[task]
    assert isinstance(head, ClassHead)
    loss = model.loss if task is None else by_task("loss", model.loss, model.head.tasks)[task]
    # Another loss may take other numbers, as the hinge loss takes -1 and 1.
    takes_ids = "crossentropy" in name_of_loss(loss)
    if isinstance(loss, keras.losses.SparseCategoricalCrossentropy):
        takes_ids = loss.get_config().get("ignore_class") is None
    if head.classes or not (found.has_words or takes_ids):
        return head
    classes = found.classes_for(head.kind, head.n_classes, among_tasks=task is not None)
    if classes and is_new:
        classes = head.checked_classes(classes)
        take_classes(model, {**model.head.classes_by_task, task: classes})
        return head.with_classes({None: classes})
    if classes and not found.are_ids(head.kind, head.n_classes):
        raise ValueError(
            f"{found.name} has the classes {some(map(show, classes), 6)}, but the model was not "
            "trained on those, so their order is unknown.\nList them in the order of their ids, "
            "in model.classes or in a vocabulary column as the label."
        )
    return head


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


def check_and_take_classes(model: HeadModel, labels: LabelSources, training: bool) -> None:
    """Checks each task's label as `read` was given it and, in training, takes its classes."""
    if training:
        _refuse_leaks(model, labels)
    known = model.head.classes_by_task
    for task, head in model.head.tasks.items():
        if (label := labels.get(task)) is None or not isinstance(head, ClassHead):
            continue
        key, words = min(_keys_of(label)), _words_of(label)
        _check_form(label, key, head)
        if len(words) != head.n_classes:
            continue
        # New words are another spelling, as "yes." is of "yes". A known one must keep its id.
        ids = {word: number for number, word in enumerate(known.setdefault(task, words))}
        folded = {fold(str(word)): number for word, number in ids.items()}
        if any(ids.get(word, folded.get(fold(word), n)) != n for n, word in enumerate(words)):
            raise ValueError(
                f"The label {key!r} has the classes {some(map(show, words), 6)}, but the "
                f"model was trained on {some(map(show, known[task]), 6)}. Give the label's column "
                "that vocabulary, in that order."
            )
    if training:
        take_classes(model, known)


def _words_of(label: str | FeatureColumn) -> tuple[str, ...]:
    """The text that each id of a label stands for, if it has a vocabulary of text."""
    if isinstance(label, str):
        return ()
    [column] = own(label)
    words = id_source(column).statistics().words
    return tuple(word for word in words if isinstance(word, str))


def _check_form(label: str | FeatureColumn, key: str, head: ClassHead) -> None:
    """Raises where the model would take ids for its classes, or its classes for ids."""
    classes = some(map(show, head.classes or ()), 6)
    if head.renumbers and not (isinstance(label, str) or is_dense(label)):
        raise ValueError(
            f"The model takes the labels {classes} as they are, and a categorical column would "
            f"give it their ids.\nGive the name {key!r} instead."
        )
    if head.has_numerals and isinstance(label, str):
        raise ValueError(
            f"The model's classes are the texts {classes}, and `read` makes numbers of a label "
            f"that is given by name.\nGive fc.categorical_column_with_vocabulary_list({key!r}, "
            "model.classes) instead."
        )


class LabelSample:
    """A look at the labels of data that goes to Keras as it is. It costs no row.

    Args:
        x: Batches, in any form that Keras's `fit` takes, or the features that `y` belongs to.
        y: The labels, if `x` does not hold them.
        sample_weight: Their weights.
        steps: How many batches the training will take.

    Attributes:
        data: What to train on in the place of `x`.
    """

    def __init__(
        self, x: object, y: ByTask = None, sample_weight: ByTask = None, steps: float = math.inf
    ) -> None:
        self._x, self.data, self._steps = x, x, steps
        self._seen: list[Targets] = []
        self._rows_seen: float = 0
        if y is not None or isinstance(x, Mapping | None):
            self._seen, self._rows_seen = [(y, sample_weight)], math.inf

    def _first_targets(self, rows: int = SAMPLE_ROWS) -> list[Targets]:
        """The labels and the weights of about so many first rows, or of all that arrays hold."""
        if rows > self._rows_seen:
            self._seen, self.data = first_targets(self.data, rows, self._steps)
            self._rows_seen = rows
        return self._seen

    def teach_classes(self, model: HeadModel) -> None:
        """Gives a new model the classes of the tasks that lack them."""
        reader, sources = reader_of(self._x), labels_of(self._x)
        for task, head in model.head.tasks.items():
            if not isinstance(head, ClassHead) or head.classes:
                continue
            if reader is None:
                # Mostly one batch shows all classes.
                found = _counted((y for y, _ in self._first_targets(1)), task)
                if len(found.counts) < head.n_classes or found.has_words:
                    found = _counted((y for y, _ in self._first_targets()), task)
            elif not isinstance(key := sources.get(task), str):
                continue
            elif reader.scan.selection.skip_bad_rows:  # A row that is skipped has no say.
                found = _counted(self.labels(), task, head.n_classes)
            else:
                found = count_labels(reader.scan, key, head.n_classes).as_numbers()
            _find_classes(model, task, found, is_new=True)

    def teach_scale(self, model: HeadModel) -> None:
        """Gives the model the scale of each regression task's label, if it lacks them."""
        if lacks_label_scale(model):
            learn_label_scale(model, self._first_targets(), lambda: further_targets(self._x))

    def labels(self) -> Iterator[ByTask]:
        """Batches of all labels of a dataset from `read`, and otherwise of the first rows."""
        if (reader := reader_of(self._x)) is None:
            yield from (labels for labels, _ in self._first_targets())
            return
        for chunk in reader.chunks():
            found = reader.labels_of(chunk.batch)
            yield found.get(None, found)


def _counted(batches: Iterable[ByTask], task: str | None, enough: int | None = None) -> LabelCounts:
    """Counts a task's labels. Those of another form, such as one-hot, are left to the loss."""
    labels = (y.get(task) if isinstance(y, Mapping) else y for y in batches)
    arrays = (np.asarray(each) for each in labels if each is not None)
    cells = (to_arrow("y", each.ravel()) for each in arrays if each.shape[1:] in ((), (1,)))
    return count_cells(f"The label {task or 'y'!r}", cells, Notation(), enough)


def lacks_label_scale(model: HeadModel) -> bool:
    """Whether a scale is yet to be learned. Weights that mean something keep the one they have."""
    scales = label_scales_of(model.head).values()
    if any(each.is_learned for each in scales):
        return any(each.is_constant for each in scales)
    return bool(scales) and model.is_untrained


def learn_label_scale(
    model: HeadModel,
    targets: Sequence[Targets],
    further: Callable[[], Sequence[Targets]] = list,
    total: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Learns the scale of each regression task that lacks one.

    Args:
        model: A model that `lacks_label_scale`.
        targets: The labels and weights of the first batches.
        further: Gives more, for a label that is constant in those, as zeros in a sorted file are.
        total: Sums an array over all workers.
    """
    scales, tasks = label_scales_of(model.head), dict.fromkeys(model.head.tasks)

    def of_task(task: str | None, argument: str, values: ByTask) -> ByTask:
        return by_task(argument, values, tasks)[task] if task else values

    def learn(batches: Sequence[Targets]) -> None:
        for task, scale in scales.items():
            pairs = [(of_task(task, "y", y), of_task(task, "sample_weight", w)) for y, w in batches]
            scale.learn(pairs, total)

    learn(targets)
    if any(each.is_constant for each in scales.values()):
        learn(further())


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
