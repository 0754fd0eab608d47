"""Features, labels and weights in memory, as one table for `read`."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import fields, is_column, numeric_column
from tfext._core.spelling import fold
from tfext._reading import error_context
from tfext._reading.formats import table
from tfext._reading.formats.arrays import is_list, lengths_of
from tfext._reading.formats.nested import Projection
from tfext._reading.pipeline.read import read
from tfext.models._classes import Classes


class Rows:
    """What Keras takes as `x`, `y` and `sample_weight`. Rows match by position."""

    def __init__(
        self, x: Any, y: Any, weights: Any, columns: list[Any], classes: Classes, learns: bool
    ) -> None:
        self._x, self._columns, self._own = x, columns, dict[str, pa.Array]()
        self._keys = list(fields(columns))
        with error_context(f"the {type(x).__name__}"):
            self._labels = _by_task("y", y, classes.tasks)
            self._keys += fields(filter(is_column, self._labels.values()))
            for task, given in self._labels.items():
                if not is_column(given):
                    name = self._add(task or "y", given)
                    words = classes.column(task, name, self._own[name], learns)
                    self._labels[task] = self._numbers(name) if words is None else words
            self._weights = {
                task: self._add(f"sample_weight of {task}" if task else "sample_weight", given)
                for task, given in _by_task("sample_weight", weights, classes.tasks, True).items()
            }
            features = table.select(x, self._keys)
            named = dict(zip(features.column_names, features.columns, strict=True))
            self._table = table.of_columns(named | self._own)
        if not len(self._table):
            raise ValueError(f"The {type(x).__name__} has no rows.")

    def _add(self, name: str, given: Any) -> str:
        """Adds values, or the field that `given` names, under a name that no feature has."""
        if isinstance(given, str):
            stored = table.select(self._x, [given])
            project = Projection(stored.schema, [given])
            parts = [batch[0] for each in stored.to_batches() for batch in project(each)]
            name, given = given, pa.chunked_array(parts, project.schema.types[0])
        elif table.is_table(given) and not isinstance(given, Mapping):
            given = given.to_numpy() if hasattr(given, "iloc") else _stacked(given)
        taken = {fold(key).partition(".")[0] for key in self._keys} | {*map(fold, self._keys)}
        while fold(name) in taken or name in self._own:
            name += "_"
        self._own[name] = table.to_arrow(name, given)
        return name

    def _numbers(self, name: str) -> Any:
        values = self._own[name]
        if not is_list(values.type):
            return name
        return numeric_column(name, int(lengths_of(values).max(initial=1)))

    def __len__(self) -> int:
        return len(self._table)

    def part(self, start: int, stop: int) -> Self:
        part = copy.copy(self)
        part._table = self._table.slice(start, stop - start)
        return part

    def dataset(self, batch_size: int, shuffle: bool = False) -> tf.data.Dataset:
        labels, weights = self._labels, self._weights
        options: dict[str, Any] = {"batch_size": batch_size, "weight": weights.get(None)}
        options |= {"shuffle": shuffle, "shuffle_buffer": len(self)}
        if None in labels or not labels:
            return read(self._table, self._columns, label=labels.get(None), **options)
        options["optional_labels"] = list(labels)
        # `read` has one weight, so those of single tasks travel as labels.
        extra = {f"\0{task}": name for task, name in weights.items() if task}
        dataset = read(self._table, self._columns, label=labels | extra, **options)

        @tf.autograph.experimental.do_not_convert
        def apart(features: Any, both: dict[str, Any]) -> Any:
            return features, {t: both[t] for t in labels}, {t: both[f"\0{t}"] for t in weights}

        return dataset.map(apart) if extra else dataset


def _stacked(given: Any) -> Any:
    return np.stack([column.to_numpy(zero_copy_only=False) for column in given.columns], 1)


def _by_task(
    argument: str, given: Any, tasks: list[Any], may_be_one: bool = False
) -> dict[Any, Any]:
    """The values of each task, or under None those of the only one or of all."""
    if given is None:
        return {}
    if None in tasks or (may_be_one and not table.is_table(given)):
        if isinstance(given, Mapping):
            raise ValueError(f"`{argument}` is a dict, but the model has one task. Give one array.")
        return {None: given}
    names = table.column_names(given) if table.is_table(given) else []
    if not (set(names) <= set(tasks) if may_be_one else set(tasks) <= set(names)):
        raise ValueError(
            f"The model has the tasks {tasks}, so `{argument}` is a dict or a frame with those "
            f"names. It has {names or 'none'}."
        )
    return {task: given[task] for task in tasks if task in names}
