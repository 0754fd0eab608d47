"""Each label's task, and its values as the numbers that training takes."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext._auto.sources import Source
from tfext._columns import FeatureColumn, numeric_column
from tfext._core import escape, one_of, show, some
from tfext._learning import infer
from tfext._reading import TargetSource
from tfext._training import (
    TASK_KINDS,
    ClassHead,
    LabelCounts,
    Task,
    by_task,
    count_labels,
    task_name,
)
from tfext.config import ScopedSettings

LabelNames = str | Sequence[str] | Mapping[str, str]
Kinds = str | Mapping[str, str] | None
_FEW_TEXTS = 20  # So many may be bands, such as `<5` and `10+`.
_FINEST_RANGE = 1e-5  # About a hundred of float32's steps.


class Label(NamedTuple):
    """A field to predict.

    Attributes:
        key: The field's name.
        name: Its task's name in the model.
        written: The column that reads it, if it is an amount that is written like `$1,200`.
    """

    key: str
    name: str
    task: Task
    counts: LabelCounts
    written: FeatureColumn | None = None

    def to_read(self) -> TargetSource:
        """What `read` takes as the label. A word that is no class gets an id beyond the classes."""
        if (head := self._class_head()) is None:
            return self.written or self.key
        label: Any = head.label_for(self.key)
        return label if isinstance(label, str) else dataclasses.replace(label, num_oov_buckets=1)

    def targets(self, labels: tf.Tensor) -> np.ndarray:
        """Class ids or amounts, with NaN for a label that is absent or is none of the classes."""
        values = labels.numpy()
        if np.isinf(values).any():
            raise ValueError(f"The label {self.key!r} is infinite in some rows. Empty those cells.")
        if (head := self._class_head()) is None:
            return values
        known = np.array(head.classes if head.renumbers else range(head.n_classes), np.float32)
        is_rate = (values > 0) & (values < 1) & (head.kind == "binary" and not head.classes)
        values = np.where(np.isin(values, known) | is_rate, values, np.nan)
        return np.asarray(head.targets(values), np.float32)

    def _class_head(self) -> ClassHead | None:
        if self.task.kind == "regression":
            return None
        head = self.task.head()
        assert isinstance(head, ClassHead)
        return head


def find_labels(
    source: Source, label: LabelNames, task: Kinds, settings: ScopedSettings
) -> list[Label]:
    """The classes come from all rows, so that none is first seen among the held-out ones."""
    keys = _keys_by_name(label)
    if isinstance(task, Mapping):
        task = {keys.get(name, name): kind for name, kind in task.items()}
    kinds, labels = by_task("task", task, dict.fromkeys(keys.values())), []
    for name, key in keys.items():
        counts = _count(source, key)
        given = kinds[key] and _kind("task", kinds[key])
        written = _written_amount(key, counts)
        guess = given or ("regression" if written else counts.task().kind)
        kind = settings.get((key,), "task", guess, _kind, is_default=False)
        if kind == "regression" and not written:
            _check_amounts(counts)
        labels.append(Label(key, name, counts.task(kind), counts, written))
    return labels


def _keys_by_name(label: LabelNames) -> dict[str, str]:
    given = label.values() if isinstance(label, Mapping) else label
    keys = list(given) if isinstance(label, list | tuple | Mapping) else [label]
    # pandas numbers the fields of a frame that has no names.
    are_names = all(isinstance(key, str | numbers.Integral) for key in keys)
    if not (keys and are_names and len(set(keys)) == len(keys)):
        raise ValueError(
            "`label` is the name of the field to predict, or a list of different names. Put the "
            f"labels into the table. Received: label={label!r:.100}"
        )
    keys = list(map(str, keys))
    if isinstance(label, Mapping):
        return dict(zip(label, keys, strict=True))
    plain = {task_name(key): key for key in keys}
    return plain if len(plain) == len(keys) else {escape(key): key for key in keys}


def _written_amount(key: str, counts: LabelCounts) -> FeatureColumn | None:
    """The column for a label of many texts, if `infer` would read those as numbers."""
    if not counts.has_words or len(counts.counts) <= _FEW_TEXTS:
        return None
    with contextlib.suppress(ValueError):  # They are words that are of no use as a feature.
        choice = infer({key: list(counts.counts)}, progress=False).choices[key]
        if choice.kind == "number":
            return numeric_column(choice.columns[0].key, default_value=math.nan)
    return None


def _check_amounts(counts: LabelCounts) -> None:
    if not counts.numbers:
        raise counts.misfit("regression", 1)
    low, high = min(counts.numbers.values()), max(counts.numbers.values())
    if 0 < high - low < _FINEST_RANGE * abs(high):
        raise ValueError(
            f"{counts.name} lies between {low} and {high}, which a model's float32 outputs can "
            "hardly tell apart. Subtract a constant from it."
        )


def _kind(name: str, kind: str) -> str:
    one_of(name, kind, TASK_KINDS)
    return kind


def _count(source: Source, key: str) -> LabelCounts:
    return count_labels(source.scan([key]), key)


def other_classes(labels: Sequence[Label], validation: Source) -> ValueError:
    """The error for held-out rows of which many have a label that no training row has."""
    found = []
    for label in labels:
        others = [x for x in _count(validation, label.key).counts if x not in label.counts.counts]
        if others and label.task.kind != "regression":
            ours, theirs = (some(map(show, each), 4) for each in (label.counts.counts, others))
            found.append(
                f"The label {label.key!r} has the classes {ours}, but {theirs} in `validation`."
            )
    return ValueError(" ".join([*found, "Spell them alike in both."]))
