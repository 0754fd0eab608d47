"""A model on a source: its labels, weights and scores for a window of rows."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list, fields, is_column
from tfext._core import ABSENT_ID, Field, in_memory
from tfext._evaluation.keys import single_values
from tfext._evaluation.tasks import JudgedLabel, Output, find_output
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

Label: TypeAlias = TargetSource | Mapping[str, TargetSource] | Sequence[str]
_WEIGHT = "\0weight"


@dataclasses.dataclass(frozen=True)
class JudgedRows:
    """A source, and how every model is to read it."""

    source: object
    labels: dict[str, TargetSource]
    weight: TargetSource | None
    columns: list[FeatureColumn]
    format: Format | None
    selection: Selection

    @classmethod
    def of(
        cls,
        function: str,
        source: object,
        label: Label,
        weight: TargetSource | None,
        columns: Iterable[FeatureColumn],
        format: Format | None,
        options: Mapping[str, object],
    ) -> Self:
        """From the arguments of the public `function`."""
        if "sample" in options:
            raise TypeError(f"{function}() has no argument 'sample'. Take fewer rows with `split`.")
        selection = Selection.of(function, options)
        return cls(in_memory(source), _by_name(label), weight, as_list(columns), format, selection)


def _by_name(label: Any) -> dict[str, TargetSource]:
    """The argument `label` as a dict, in which one that has no name has its field's."""
    if isinstance(label, str):
        return {label: label}
    if is_column(label):
        return {min(fields([label])): label}
    if isinstance(label, list | tuple) and all(isinstance(name, str) for name in label):
        label = {name: name for name in label}
    labels = dict(label) if isinstance(label, Mapping) else {}
    if not labels or not all(isinstance(x, str) or is_column(x) for x in labels.values()):
        raise ValueError(
            f"`label` is a field's name, a column, or a dict of those by task, and not this "
            f"{type(label).__name__}. Add an array of labels to the table, and name it."
        )
    return labels


class JudgedTask(NamedTuple):
    """One number of a label, and the output that is to predict it."""

    name: str
    label: JudgedLabel
    output: Output


class Candidate:
    """A model that is judged.

    Args:
        model: Or its path.
        data: The rows to judge it on.
        keep: Fields to pass through.
        baseline_of: The candidate that this one is compared with, which decides how the labels
            are read. The classes of this one are put in that order.

    Attributes:
        labels: One for each that the user has given.
        tasks: One for each number of those. Lists of labels and of scores follow these.
        scoring: The model on the source, with the labels, the weight and the kept fields.
    """

    def __init__(
        self,
        model: ModelOrPath,
        data: JudgedRows,
        keep: Sequence[str] = (),
        baseline_of: "Candidate | None" = None,
    ) -> None:
        self._role = "baseline" if baseline_of else "model"
        self._weight = data.weight
        scorer = scorer_of(model, data.columns)
        # Which outputs the model has decides how the labels are read, so it is opened twice.
        unlabelled = ScoredSource(scorer, data.source, format=data.format, selection=data.selection)

        def output_for(*names: str) -> Output:
            return find_output(scorer.model, unlabelled, self._role, names, len(data.labels) == 1)

        self.labels: list[JudgedLabel]
        if baseline_of:
            self.labels = baseline_of.labels
            self._outputs = [output_for(label.name, label.output.key) for label in self.labels]
        else:
            given = data.labels.items()
            self.labels = [JudgedLabel(name, label, output_for(name)) for name, label in given]
            self._outputs = [label.output for label in self.labels]

        self.tasks: list[JudgedTask] = []
        self._orders = []
        targets, kept = {}, list(keep)
        for label, output in zip(self.labels, self._outputs, strict=True):
            self._orders.append(label.order_in(output, self._role))
            self.tasks += [JudgedTask(name, label, output) for name in label.task_names]
            if output.kind == "retrieval":
                kept += label.keys
            else:
                targets[label.name] = label.source
        if data.weight is not None:  # As a label, it may be absent where the label is.
            targets[_WEIGHT] = data.weight
        self.scoring = ScoredSource(
            scorer,
            data.source,
            label=targets or None,
            optional_labels=targets,
            keep=kept,
            format=data.format,
            selection=data.selection,
        )

    def labels_and_weights(self, rows: pa.RecordBatch) -> tuple[list[np.ndarray], np.ndarray]:
        """Each task's labels, with NaN for none, and the weights, with 0 for a row without any."""
        read = self.scoring.reader.labels_of(rows)
        labels: list[np.ndarray] = []
        for label in self.labels:
            if label.output.kind == "retrieval":
                items, problems = self._items(label, rows, label.output.item_dtype)
                has_item = np.array(items.is_valid())
                has_item[list(problems)] = True  # `scores` refuses these, if their rows count.
                labels.append(np.where(has_item, 1, np.nan).astype(np.float32))
            else:
                labels.extend(label.ids(read[label.name]).T)
        has_label = np.logical_or.reduce(~np.isnan(labels))
        if self._weight is None:
            return labels, has_label.astype(np.float32)
        return labels, self._checked_weights(read[_WEIGHT], has_label)

    def _checked_weights(self, weights: np.ndarray, has_label: np.ndarray) -> np.ndarray:
        subject = f"The weight {self._weight if isinstance(self._weight, str) else 'column'!r}"
        if weights.size != len(has_label):
            raise ValueError(f"{subject} must be one number for a row.")
        weights = np.where(has_label, weights.ravel(), 0).astype(np.float32)
        wrong = weights[~np.isfinite(weights) | (weights < 0)]
        if len(wrong):
            raise ValueError(
                f"{subject} is {'missing' if np.isnan(wrong[0]) else wrong[0]} in a row that has a "
                "label. Give each a finite weight of at least 0, or leave some out with `where`."
            )
        return weights

    def scores(self, rows: pa.RecordBatch, outputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Each task's scores, as its output's `predictions` take them."""
        scores = []
        for label, output, order in zip(self.labels, self._outputs, self._orders, strict=True):
            if output.kind == "retrieval":
                items, problems = self._items(label, rows, output.item_dtype)
                if problems:
                    problem = problems[min(problems)]
                    raise ValueError(f"The label {problem} It must be an item's id.")
                scores.append(_places(items, outputs[output.key]))
            else:
                scores += output.scores(outputs[output.key], order)
        return scores

    def notes(self) -> Iterator[str]:
        """What was concluded about the model, where it did not say so itself."""
        for label, output in zip(self.labels, self._outputs, strict=True):
            if output.head is None and output.kind != "retrieval":
                meaning = "logits" if output.are_logits else "probabilities"
                meaning = "predicted values" if output.kind == "regression" else meaning
                yield f"The {self._role}'s output {output.key!r} is taken as {meaning}."
            if leaked := self.scoring.features.keys() & label.keys:
                yield f"The {self._role} reads the label's field {min(leaked)!r} as a feature."

    def notation(self, key: str) -> Notation:
        """How the source writes a kept field."""
        return self.scoring.reader.scan.first.notation(key)

    def _items(
        self, label: JudgedLabel, rows: pa.RecordBatch, dtype: tf.DType
    ) -> tuple[pa.Array, Problems]:
        """Each row's item, or null, and what is wrong with the rows that hold something else."""
        [key] = label.keys
        cells = single_values("label", key, pa.chunked_array([rows[CARRIED + key]]))
        problems: Problems = {}
        field = Field(key, dtype, ())
        items = convert_cells(cells.combine_chunks(), field, self.notation(key), problems)
        return items, problems


def _places(items: pa.Array, ids: np.ndarray) -> np.ndarray:
    """Where each row's item is among the retrieved `ids`: from 1, or else infinity."""
    none = b"" if ids.dtype == object else ABSENT_ID
    wanted = items.fill_null(none).to_numpy(zero_copy_only=False)[:, None]
    hits = (ids == wanted) & (wanted != none)
    return np.where(hits.any(1), hits.argmax(1) + 1, np.inf).astype(np.float32)
