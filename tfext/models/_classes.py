"""The words that a model's classes stand for, where `fit` was given labels as text."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import as_words, categorical_column_with_vocabulary_list
from tfext._core.fields import Field
from tfext._core.spelling import show, some, suggest
from tfext._reading import DataError
from tfext._reading.formats.arrays import element_type, is_list, is_text
from tfext._reading.formats.table import Table
from tfext._reading.pipeline.numbers import Problems, to_numbers

KEY = "classes"


class Classes:
    """Tasks go by their names, and the only one by None."""

    def __init__(self, task: Any, num_outputs: Any) -> None:
        kinds, sizes = (
            each if isinstance(task, Mapping) else {None: each} for each in (task, num_outputs)
        )
        self.tasks = list(kinds)
        self._counts = {t: max(sizes[t], 2) for t in kinds if kinds[t] != "regression"}
        self.words: dict[Any, tuple[str, ...]] = {}

    def column(self, task: str | None, key: str, labels: pa.Array, learns: bool) -> Any:
        """What turns these labels into ids, if they are words. If it `learns`, it keeps them."""
        if (
            task not in self._counts
            or is_list(labels.type)
            or not is_text(element_type(labels.type))
        ):
            return None
        words = self.words.get(task)
        if words is None:
            found = pc.unique(labels.cast(element_type(labels.type)).cast(pa.binary())).drop_null()
            not_numbers: Problems = {}
            to_numbers(found, Field(key, tf.float32, ()), Table(), not_numbers)
            if not not_numbers:
                return None
            words = tuple(sorted(filter(None, as_words(found.to_pylist()))))
            if len(words) != self._counts[task]:
                fix = f', or give task="multiclass" and num_outputs={len(words)}' * (len(words) > 2)
                raise DataError(
                    f"the label {key!r} has the words {some(map(show, words), 6)}, but its task "
                    f"has {self._counts[task]} classes. Give labels of each and no others{fix}."
                )
            if not learns:
                raise DataError(
                    f"the label {key!r} has words such as {show(words[0])}, but the model was not "
                    "trained on words, so their order is unknown. Give class ids or, in their "
                    "place, the vocabulary column that was the label in training."
                )
            self.words[task] = words
        return categorical_column_with_vocabulary_list(key, words)

    def with_ids(self, class_weight: Any) -> Any:
        """Keras's `class_weight`, whose keys may be words."""
        if not isinstance(class_weight, Mapping) or None not in self.words:
            return class_weight
        ids = {word: number for number, word in enumerate(self.words[None])}
        for word in class_weight:
            if isinstance(word, str) and word not in ids:
                hint = suggest(word, ids, "classes")
                raise ValueError(f"`class_weight` names {word!r}, which is no class. {hint}")
        return {ids.get(key, key): weight for key, weight in class_weight.items()}

    def save(self, store: Any) -> None:
        if self.words:
            store[KEY] = np.frombuffer(json.dumps(list(self.words.items())).encode(), np.uint8)

    def load(self, store: Any) -> None:
        saved = json.loads(bytes(np.asarray(store[KEY]))) if KEY in store else []
        self.words = {task: tuple(words) for task, words in saved if task in self._counts}
