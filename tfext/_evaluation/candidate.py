"""A model on a source: its labels, weights and scores for a window of rows."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list
from tfext._core import ABSENT_ID, Field, in_memory
from tfext._evaluation.keys import single_values
from tfext._evaluation.labels import JudgedLabel, Label, by_name
from tfext._evaluation.outputs import ModelOutputs, Output
from tfext._reading import (
    CARRIED,
    Format,
    Notation,
    Problems,
    Selection,
    TargetSource,
    convert_cells,
)
from tfext._training import ModelOrPath, ScoredSource, scorer_of

_WEIGHT = "\0weight"


@dataclasses.dataclass(frozen=True)
class JudgedRows:
    """A source, and how every model is to read it."""

    source: object
    weight: TargetSource | None
    columns: list[FeatureColumn]
    format: Format | None
    selection: Selection

    @classmethod
    def of(
        cls,
        function: str,
        source: object,
        weight: TargetSource | None,
        columns: Iterable[FeatureColumn],
        format: Format | None,
        options: Mapping[str, Any],
    ) -> Self:
        """From the arguments of the public `function`."""
        if "sample" in options:
            raise TypeError(f"{function}() has no argument 'sample'. Take fewer rows with `split`.")
        selection = Selection.of(function, options)
        return cls(in_memory(source), weight, as_list(columns), format, selection)

    def outputs_of(self, model: ModelOrPath, role: str) -> ModelOutputs:
        scorer = scorer_of(model, self.columns)
        return ModelOutputs(
            scorer,
            ScoredSource(scorer, self.source, format=self.format, selection=self.selection),
            role,
        )


class Candidate:
    """A model that is judged.

    Attributes:
        tasks: One for each label.
        outputs: The model's output for each.
        scoring: The model on the source, with the labels, the weight and the kept fields.
    """

    def __init__(
        self,
        data: JudgedRows,
        model: ModelOutputs,
        tasks: list[JudgedLabel],
        outputs: list[Output],
        keep: Sequence[str] = (),
    ) -> None:
        self._data, self._weight, self._role = data, data.weight, model.role
        self.tasks, self.outputs = tasks, outputs
        self._orders = [t.order_in(x, model.role) for t, x in zip(tasks, outputs, strict=True)]
        labels = {task.name: task.source for task in tasks if task.output.kind != "retrieval"}
        items = [key for task in tasks if task.name not in labels for key in task.keys]
        if data.weight is not None:  # As a label, it may be absent where the label is.
            labels[_WEIGHT] = data.weight
        self.scoring = ScoredSource(
            model.scorer,
            data.source,
            label=labels or None,
            optional_labels=labels,
            keep=[*keep, *items],
            format=data.format,
            selection=data.selection,
        )

    @classmethod
    def of(
        cls, model: ModelOrPath, data: JudgedRows, label: Label, keep: Sequence[str] = ()
    ) -> Self:
        """The model that decides how the labels are read."""
        labels, found = by_name(label), data.outputs_of(model, "model")
        tasks = [
            JudgedLabel(name, x, found.find([name], len(labels) == 1)) for name, x in labels.items()
        ]
        return cls(data, found, tasks, [task.output for task in tasks], keep)

    def rival(self, baseline: ModelOrPath) -> "Candidate":
        """Another model for the same rows and labels, with its classes put in the same order."""
        tasks, found = self.tasks, self._data.outputs_of(baseline, "baseline")
        outputs = [found.find([task.name, task.output.key], len(tasks) == 1) for task in tasks]
        for task, output in zip(tasks, outputs, strict=True):
            if task.output.task != output.task:
                raise ValueError(
                    f"For the label {task.name!r}, the model's task is {task.output.task}, and the "
                    f"baseline's {output.task}. Compare models of the same task."
                )
        return Candidate(self._data, found, tasks, outputs)

    def labels(self, rows: pa.RecordBatch) -> list[np.ndarray]:
        """Each task's `[rows, num_labels]`, with NaN for no label."""
        read = self.scoring.reader.labels_of(rows)
        return [
            task.ids(read[task.name]) if task.name in read else _has_item(task, rows)
            for task in self.tasks
        ]

    def weights(self, rows: pa.RecordBatch, labels: list[np.ndarray]) -> np.ndarray:
        """Each row's weight, which is 0 if it has no label at all."""
        has_label = ~np.isnan(np.concatenate(labels, 1)).all(1)
        if self._weight is None:
            return has_label.astype(np.float32)
        weights = self.scoring.reader.labels_of(rows)[_WEIGHT]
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
