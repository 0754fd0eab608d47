"""Features, labels and weights in memory, as one table for `read`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn, fields, is_column, numeric_column
from tfext._core import ArrowColumn, columns_of, fold, in_memory, is_table, to_arrow
from tfext._reading import (
    Projection,
    TargetSource,
    count_totals,
    error_context,
    is_list,
    lengths_of,
    select_columns,
    table_of_columns,
)
from tfext._training import ByTask, label_among_features
from tfext.models._rows import LabelledRows, lists_fields, name_of, of_tasks

# From so many rows on, a label that varies and equals a feature does not do so by chance.
_ROWS_OF_A_COPY = 32


class Frame:
    """What Keras takes as `x`, `y` and `sample_weight`. Rows match by position.

    Args:
        x: A table.
        y: The labels, a field's name or a column; with several tasks, a dict or a frame of them.
        weights: The same, or one for all tasks.
        columns: The model's.
        tasks: The names of the model's.

    Attributes:
        rows: The three together.
    """

    def __init__(
        self,
        x: object,
        y: ByTask,
        weights: ByTask,
        columns: Sequence[FeatureColumn],
        tasks: list[str | None],
    ) -> None:
        self._x, self._columns, self._keys = in_memory(x), columns, list(fields(columns))
        self._added: dict[str, ArrowColumn] = {}
        self._labels: dict[str, Any] = {}  # What each added label was given as.
        with error_context(f"the {type(x).__name__}"):
            labels = of_tasks("y", y, tasks)
            weights = of_tasks("sample_weight", weights, tasks, may_be_one=True)
            self._keys += fields(filter(is_column, [*labels.values(), *weights.values()]))
            for task, given in labels.items():
                labels[task] = given if is_column(given) else self._add_label(task or "y", given)
            for task, given in weights.items():
                name = f"sample_weight of {task}" if task else "sample_weight"
                weights[task] = given if is_column(given) else self._add(name, given)
            features = select_columns(self._x, self._keys)
            named = dict(zip(features.column_names, features.columns, strict=True))
            self._table = table_of_columns(named | self._added)
        if y is not None:  # A last row of totals is nothing to learn from.
            self._table = self._table[: len(self._table) - count_totals(self._x)]
        if not len(self._table):
            raise ValueError(f"The {type(x).__name__} has no rows.")
        self.rows = LabelledRows(self._table, columns, labels, weights)

    def _add_label(self, name: str, given: Any) -> TargetSource:
        key = self._add(name, given)
        self._labels[key], values = given, self._added[key]
        if is_list(values.type):
            return numeric_column(key, int(lengths_of(values).max(initial=1)))
        return key

    def _add(self, name: str, given: Any) -> str:
        """Adds values, or the fields that `given` names, under a name that no feature has."""
        if lists_fields(given, self._x):
            given = select_columns(self._x, given).select(list(given))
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
        for name, given in self._labels.items():
            named = given if lists_fields(given, self._x) else [given]
            if leaked := keys & {each for each in named if isinstance(each, str)}:
                raise label_among_features(min(leaked))
            labels = self._table[name]
            is_telling = len(labels) >= _ROWS_OF_A_COPY and not labels[1:].equals(labels[:-1])
            suspects = keys if is_telling else keys & {name_of(given)}
            for key in sorted(suspects & set(self._table.column_names)):
                if _are_equal(self._table[key], labels):
                    raise label_among_features(key)


def _field(stored: pa.Table, key: str) -> pa.ChunkedArray:
    """The values of a field, which may lie within a struct."""
    project = Projection(stored.schema, [key])
    parts = [batch[0] for each in stored.to_batches() for batch in project(each)]
    return pa.chunked_array(parts, project.schema.types[0])


def _are_equal(feature: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    """Whether the two hold the same values, in whichever types."""
    kind = feature.type if pa.types.is_boolean(labels.type) else labels.type
    try:
        return all(feature[:n].cast(kind).equals(labels[:n].cast(kind)) for n in (64, None))
    except pa.ArrowException:
        return False
