"""Features, labels and weights in memory, as one table for `read`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    as_words,
    categorical_column_with_vocabulary_list,
    fields,
    is_column,
    numeric_column,
)
from tfext._core import (
    ArrowColumn,
    Field,
    columns_of,
    fold,
    in_memory,
    is_pandas,
    is_table,
    show,
    some,
    to_arrow,
)
from tfext._reading import (
    DataError,
    Notation,
    Problems,
    Projection,
    convert_cells,
    count_totals,
    element_type,
    error_context,
    is_list,
    is_text,
    lengths_of,
    read,
    select_columns,
    table_of_columns,
)
from tfext._training import Batch, ByTask, ClassHead, Head, TaskHead, label_among_features

# From so many rows on, a label that varies and equals a feature does not do so by chance.
_ROWS_OF_A_COPY = 32


class Frame:
    """What Keras takes as `x`, `y` and `sample_weight`. Rows match by position.

    Args:
        x: A table.
        y: The labels, a field's name or a column; with several tasks, a dict or a frame of them.
        weights: The same, or one for all tasks.
        columns: The model's.
        head: The model's.
        finds_classes: Whether words become classes, in sorted order, where the head has none yet.

    Attributes:
        labels: Each task's label as `read` takes it.
    """

    def __init__(
        self,
        x: object,
        y: ByTask,
        weights: ByTask,
        columns: Sequence[FeatureColumn],
        head: Head,
        finds_classes: bool,
    ) -> None:
        self._x, self._columns, self._keys = in_memory(x), columns, list(fields(columns))
        self._added: dict[str, ArrowColumn] = {}
        self._given: dict[str, object] = {}  # What each added label was given as.
        with error_context(f"the {type(x).__name__}"):
            self.labels = _by_task("y", y, list(head.tasks))
            self._keys += fields(filter(is_column, self.labels.values()))
            for task, given in self.labels.items():
                if not is_column(given):
                    name = self._add(task or "y", given)
                    self._given[name] = given
                    self.labels[task] = _label(
                        name, self._added[name], head.tasks[task], finds_classes
                    )
            self._weights = {
                task: self._add(f"sample_weight of {task}" if task else "sample_weight", given)
                for task, given in _by_task(
                    "sample_weight", weights, list(head.tasks), True
                ).items()
            }
            features = select_columns(self._x, self._keys)
            named = dict(zip(features.column_names, features.columns, strict=True))
            self._table = table_of_columns(named | self._added)
        if y is not None:  # A last row of totals is nothing to learn from.
            self._table = self._table[: len(self._table) - count_totals(self._x)]
        if not len(self._table):
            raise ValueError(f"The {type(x).__name__} has no rows.")

    def _add(self, name: str, given: Any) -> str:
        """Adds values, or the field that `given` names, under a name that no feature has."""
        if isinstance(given, str):
            name, given = given, _field(select_columns(self._x, [given]), given)
        elif is_table(given) and not isinstance(given, Mapping):
            given = np.stack([np.asarray(values) for _, values in columns_of(given)], 1)
        taken = {fold(key).partition(".")[0] for key in self._keys} | {*map(fold, self._keys)}
        while fold(name) in taken or name in self._added:
            name += "_"
        self._added[name] = to_arrow(name, given)
        return name

    def refuse_label_among_features(self) -> None:
        """Raises if a column reads a label's values, whether `y` named their field or held them."""
        keys = fields(self._columns).keys()
        for name, given in self._given.items():
            if isinstance(given, str) and given in keys:
                raise label_among_features(given)
            labels = self._table[name]
            is_telling = len(labels) >= _ROWS_OF_A_COPY and not labels[1:].equals(labels[:-1])
            suspects = keys if is_telling else keys & {_name_of(given)}
            for key in sorted(suspects & set(self._table.column_names)):
                if _are_equal(self._table[key], labels):
                    raise label_among_features(key)

    def __len__(self) -> int:
        return len(self._table)

    def part(self, start: int, stop: int) -> Self:
        """Those rows."""
        part = copy.copy(self)
        part._table = self._table.slice(start, stop - start)
        return part

    def dataset(self, batch_size: int, shuffle: bool = False) -> tf.data.Dataset:
        """The rows as batches for Keras."""
        labels, weights = self.labels, self._weights
        options: dict[str, Any] = {"batch_size": batch_size, "weight": weights.get(None)}
        options |= {"shuffle": shuffle, "shuffle_buffer": len(self)}
        if None in labels or not labels:
            return read(self._table, self._columns, label=labels.get(None), **options)
        by_task = {task: label for task, label in labels.items() if task}
        options["optional_labels"] = list(by_task)
        # `read` has one weight, so those of single tasks travel as labels.
        extra = {f"\0{task}": name for task, name in weights.items() if task}
        dataset = read(self._table, self._columns, label=by_task | extra, **options)

        @tf.autograph.experimental.do_not_convert
        def apart(features: Batch, both: dict[str, tf.Tensor]) -> Batch:
            return features, {t: both[t] for t in by_task}, {t: both[f"\0{t}"] for t in weights}

        return dataset.map(apart) if extra else dataset


def _label(
    key: str, values: ArrowColumn, head: TaskHead, finds_classes: bool
) -> str | FeatureColumn:
    """What `read` needs to turn these values into the head's labels."""
    if is_list(values.type):
        return numeric_column(key, int(lengths_of(values).max(initial=1)))
    if not isinstance(head, ClassHead) or not is_text(element_type(values.type)):
        return key
    if head.classes:
        return head.label_for(key)
    found = pc.unique(values.cast(element_type(values.type)).cast(pa.binary())).drop_null()
    not_numbers: Problems = {}
    convert_cells(found, Field(key, tf.float32, ()), Notation(), not_numbers)
    if not not_numbers:
        return key
    words = sorted(filter(None, as_words(found.to_pylist())))
    if len(words) != head.n_classes:
        fix = f', or give task="multiclass" and num_outputs={len(words)}' if len(words) > 2 else ""
        raise DataError(
            f"the label {key!r} has the words {some(map(show, words), 6)}, but its task has "
            f"{head.n_classes} classes. Give labels of each and no others{fix}."
        )
    if not finds_classes:
        raise DataError(
            f"the label {key!r} has words such as {show(words[0])}, but the model was not "
            "trained on words, so their order is unknown. Give class ids or, in their place, a "
            "vocabulary column that lists the words in the order of their ids."
        )
    return categorical_column_with_vocabulary_list(key, words)


def _field(stored: pa.Table, key: str) -> pa.ChunkedArray:
    """The values of a field, which may lie within a struct."""
    project = Projection(stored.schema, [key])
    parts = [batch[0] for each in stored.to_batches() for batch in project(each)]
    return pa.chunked_array(parts, project.schema.types[0])


def _name_of(labels: Any) -> object:
    """The name of a Series, or of a table's first column."""
    if is_table(labels):
        return columns_of(labels)[0][0]
    return labels.name if is_pandas(labels) else None


def _are_equal(feature: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    """Whether the two hold the same values, in whichever types."""
    kind = feature.type if pa.types.is_boolean(labels.type) else labels.type
    try:
        return all(feature[:n].cast(kind).equals(labels[:n].cast(kind)) for n in (64, None))
    except pa.ArrowException:
        return False


def _by_task(
    argument: str, given: ByTask, tasks: list[str | None], may_be_one: bool = False
) -> dict[str | None, ByTask]:
    """The values of each task, or under None those of the only one or of all."""
    if given is None:
        return {}
    given = in_memory(given)
    if None in tasks or (may_be_one and not is_table(given)):
        if isinstance(given, Mapping):
            raise ValueError(f"`{argument}` is a dict, but the model has one task. Give one array.")
        return {None: given}
    names = [name for name, _ in columns_of(given)] if is_table(given) else []
    if not (set(names) <= set(tasks) if may_be_one else set(tasks) <= set(names)):
        raise ValueError(
            f"The model has the tasks {tasks}, so `{argument}` is a dict or a frame with those "
            f"names. It has {names or 'none'}."
        )
    return {task: given[task] for task in tasks if task in names}
