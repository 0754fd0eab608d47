"""Keras's `class_weight` for any classes and any task, as the weights of the rows."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._core import fold, is_pandas, show, some, suggest
from tfext._training import Batch, ByTask, ClassHead, ModelHead, by_task


class ClassWeights:
    """The weight of each class of some tasks.

    Args:
        given: "balanced", a dict by class or a list by id; a dict of those by task; or None.
        head: The model's, which has its classes already.
        labels: Gives the batches of labels that "balanced" counts.
    """

    def __init__(self, given: Any, head: ModelHead, labels: Callable[[], Iterable[ByTask]]) -> None:
        self._head = head
        self._heads = {t: each for t, each in head.tasks.items() if isinstance(each, ClassHead)}
        self._tables: dict[str | None, np.ndarray] = {}
        balanced = []
        for task, weights in self._of_tasks(given).items():
            if isinstance(weights, str) and fold(weights) == "balanced":
                balanced.append(task)
            else:
                self._tables[task] = _table(weights, self._heads[task])
        if balanced:
            self._balance(balanced, labels())

    def _of_tasks(self, given: Any) -> dict[str | None, Any]:
        tasks = self._head.tasks
        found: dict[str | None, Any]
        if given is None or (isinstance(given, Mapping) and not given):
            found = {}
        elif None in tasks:
            found = {None: given}
        elif isinstance(given, Mapping) and any(key in tasks for key in given):
            found = by_task("class_weight", given, dict.fromkeys(tasks))
        elif isinstance(given, str) or len(self._heads) < 2:
            found = dict.fromkeys(self._heads or tasks, given)
        else:
            raise ValueError(
                "With several tasks, `class_weight` names the task that it is for.\nGive "
                f"class_weight={ {next(iter(self._heads)): given} }."
            )
        found = {task: weights for task, weights in found.items() if weights is not None}
        if others := [tasks[task] for task in found if task not in self._heads]:
            raise ValueError(
                f"A {others[0].subject} has no classes for `class_weight` to weigh.\n"
                "Give `sample_weight` instead."
            )
        return found

    def _balance(self, tasks: list[str | None], batches: Iterable[ByTask]) -> None:
        """Weighs the classes that occur the same, and a row 1 on average, as scikit-learn does."""
        counts = {task: np.zeros(self._heads[task].n_classes) for task in tasks}
        for labels in batches:
            for task, total in counts.items():
                total += np.bincount(self._ids(labels, task), minlength=len(total) + 1)[:-1]
        for task, total in counts.items():
            mean = total.sum() / max(np.count_nonzero(total), 1)
            self._tables[task] = np.where(total > 0, mean / np.maximum(total, 1), 1)

    def _ids(self, labels: ByTask, task: str | None) -> tf.Tensor:
        """Each row's class, or one more than the last for a row that has none."""
        head = self._heads[task]
        ids = tf.cast(head.targets(labels if task is None else labels[task]), tf.float32)
        if ids.shape.rank == 2 and ids.shape[1] == head.n_classes:  # One-hot.
            return tf.argmax(ids, 1, tf.int32)
        ids = tf.round(tf.reshape(ids, [-1]))
        return tf.cast(tf.where((ids >= 0) & (ids < head.n_classes), ids, head.n_classes), tf.int32)

    @tf.autograph.experimental.do_not_convert
    def _weigh(self, *batch: Batch) -> Batch:
        """The batch, with each row's sample weight multiplied by that of its class."""
        features, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
        tasks = dict.fromkeys(self._head.tasks)
        found = {None: weights} if None in tasks else by_task("sample_weight", weights, tasks)
        for task, table in self._tables.items():
            by_row = tf.gather(np.append(table, 1).astype("float32"), self._ids(labels, task))
            if found[task] is not None:
                by_row *= tf.reshape(tf.cast(found[task], tf.float32), [-1])
            found[task] = by_row
        found = {task: each for task, each in found.items() if each is not None}
        return features, labels, found.get(None, found)

    def arguments_for(self, data: object) -> dict[str, object]:
        """`x` and `class_weight` for Keras, which is left to weigh only what it alone can read."""
        if not self._tables:
            return {"x": data, "class_weight": None}
        if isinstance(data, tf.data.Dataset):
            return {"x": data.map(self._weigh), "class_weight": None}
        if isinstance(data, Iterator):
            return {"x": (self._weigh(*batch) for batch in data), "class_weight": None}
        if None not in self._tables or self._heads[None].renumbers:
            raise ValueError(
                "With several tasks, or classes such as 1 and 2, `class_weight` needs a frame, "
                "files or a tf.data.Dataset.\nGive one of those, or give `sample_weight` instead."
            )
        return {"x": data, "class_weight": dict(enumerate(self._tables[None].tolist()))}


def _table(given: Any, head: ClassHead) -> np.ndarray:
    """The weights by class id, from a dict in which classes may be left out, or from a list."""
    size, given = head.n_classes, given.to_dict() if is_pandas(given) else given
    if isinstance(given, list | tuple | np.ndarray) and len(given) == size:
        weights = list(given)
    elif isinstance(given, Mapping):
        ids: dict[object, int] = {} if head.renumbers else {n: n for n in range(size)}
        ids |= {value: number for number, value in enumerate(head.classes or ())}
        weights = [1.0] * size
        for value, weight in given.items():
            if value not in ids:
                classes = head.classes or range(size)
                hint = f"The classes are {some(map(show, classes), 6)}."
                hint = suggest(value, classes, "classes") if head.has_words else hint
                raise ValueError(f"`class_weight` names {value!r}, which is no class. {hint}")
            weights[ids[value]] = weight
    else:
        raise ValueError(
            f'`class_weight` is "balanced", a dict from class to weight, or a list of {size} '
            f"weights. Received: class_weight={given!r}"
        )
    if not all(isinstance(each, numbers.Real) and 0 <= float(each) < np.inf for each in weights):
        raise ValueError(f"A class's weight is a number of at least 0. Received: {given!r}")
    return np.array(weights, float)
