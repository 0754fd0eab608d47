"""Keras's `x`, `y` and `sample_weight` as a source for `read`, with its labels and weights."""

import math
import numbers
import os
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, fields, is_column, numeric_column
from tfext._core import (
    ArrowColumn,
    columns_of,
    fold,
    in_memory,
    is_pandas,
    is_table,
    some,
    to_arrow,
)
from tfext._reading import (
    Projection,
    TargetSource,
    count_totals,
    error_context,
    is_list,
    lengths_of,
    read,
    scan,
    select_columns,
    table_of_columns,
)
from tfext._training import (
    Batch,
    ByTask,
    LabelCounts,
    LabelSources,
    count_labels,
    label_among_features,
    task_for,
)

# From so many rows on, a label that varies and equals a feature does not do so by chance.
_ROWS_OF_A_COPY = 32


@dataclass(frozen=True)
class LabelledRows:
    """A table or files, and the fields or the columns that give each task's labels and weights."""

    source: object
    columns: Sequence[FeatureColumn]
    labels: LabelSources
    weights: LabelSources
    split: tuple[float, float] | None = None

    def count(self, key: str, enough: int) -> LabelCounts:
        """The values of a field, from as many rows as it takes to find `enough` different ones."""
        return count_labels(scan(self.source, [key]), key, enough)

    def hold_out(self, share: object) -> tuple[Self, Self]:
        """The rows to train on, and a `share` of the rows to validate on.

        Of a table those are the last, as in Keras. Files do not tell their length, so theirs are
        those of `read`'s `split`.
        """
        if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
            raise ValueError(
                "`validation_split` is the share of the rows to hold out, such as 0.2. "
                f"Received: validation_split={share!r}"
            )
        rest = 1 - float(share)
        if not isinstance(table := self.source, pa.Table):
            return replace(self, split=(0, rest)), replace(self, split=(rest, 1))
        if not 0 < (count := math.floor(len(table) * rest)) < len(table):
            raise ValueError(
                f"validation_split={share} leaves {count:,} of {len(table):,} rows to train on. "
                "Both sides need some."
            )
        return replace(self, source=table[:count]), replace(self, source=table[count:])

    def labels_alone(self) -> tf.data.Dataset:
        """A dataset from `read` with no features and no weights."""
        return replace(self, columns=[], weights={}).dataset()

    def dataset(self, **options: Any) -> tf.data.Dataset:
        """The rows as batches for Keras. The `options` are `read`'s."""
        options["split"] = self.split
        weights = self.weights
        if isinstance(self.source, pa.Table):
            options["shuffle_buffer"] = len(self.source)
        if None in self.labels or not (self.labels or weights):
            label, weight = self.labels.get(None), weights.get(None)
            return read(self.source, self.columns, label=label, weight=weight, **options)
        labels = {task: label for task, label in self.labels.items() if task}
        options["optional_labels"] = list(labels)
        if labels and weights.keys() <= {None}:
            return read(
                self.source, self.columns, label=labels, weight=weights.get(None), **options
            )
        # `read` has one weight and only beside a label, so any others travel as labels.
        extra = {f"\0{task}": weight for task, weight in weights.items()}

        @tf.autograph.experimental.do_not_convert
        def split_off_weights(features: Batch, both: dict[str, tf.Tensor]) -> Batch:
            found = {task: both[f"\0{task}"] for task in weights}
            if not labels:
                return features, tf.ones_like(found[None]), found[None]
            return features, {task: both[task] for task in labels}, found

        dataset = read(self.source, self.columns, label=labels | extra, **options)
        return dataset.map(split_off_weights)


def is_files(x: object) -> bool:
    """Whether `x` is a path, a glob or a list of those."""
    paths = x if isinstance(x, list | tuple) else [x]
    return bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)


def file_rows(
    x: object, y: ByTask, weights: ByTask, columns: Sequence[FeatureColumn], tasks: list[str | None]
) -> LabelledRows:
    """The rows of files, whose labels and weights can only be fields of theirs."""
    found = (
        _values_by_task("y", y, tasks),
        _values_by_task("sample_weight", weights, tasks, may_be_one=True),
    )
    for argument, sources in zip(["y", "sample_weight"], found, strict=True):
        if not names_fields(sources):
            raise ValueError(
                f"With files as `x`, `{argument}` is the name of one of their fields.\n"
                "To give its values, load the files into a frame."
            )
    return LabelledRows(x, columns, *found)


def names_fields(given: ByTask) -> bool:
    """Whether labels or weights are given by names or columns, which serve other rows too."""
    if isinstance(given, Mapping):
        return all(map(names_fields, given.values()))
    return isinstance(given, str) or is_column(given)


def lists_fields(given: object, x: object) -> bool:
    """Whether `given` lists some fields of `x`. Labels that are words would not all differ."""
    if not (isinstance(given, list | tuple) and given and all(map(names_fields, given))):
        return False
    names = {name for name, _ in columns_of(x)} if is_table(x) else set(given)
    return len(set(given)) == len(given) and set(given) <= names


def _values_by_task(
    argument: str, given: ByTask, tasks: list[str | None], may_be_one: bool = False
) -> dict[str | None, ByTask]:
    """The values of each task, or under None those of the only one or of all."""
    if given is None:
        return {}
    given = in_memory(given)
    if None in tasks or (may_be_one and not is_table(given)):
        if isinstance(given, Mapping):
            raise ValueError(
                f"`{argument}` is a dict, but the model has one task.\nGive one array or field, "
                'or make the model with a dict, as in task={"sold": "binary", "age": "regression"}.'
            )
        return {None: given}
    if isinstance(given, np.ndarray) and given.shape[1:] == (len(tasks),):
        given = list(given.T)
    is_list = isinstance(given, list | tuple) and len(given) == len(tasks)
    if is_list and all(names_fields(each) or np.ndim(each) for each in given):
        return _paired(tasks, given)
    names = [name for name, _ in columns_of(given)] if is_table(given) else []
    keys = {task_for(name, tasks): name for name in names}
    keys |= {name: name for name in names if name in tasks}
    if not (keys.keys() <= set(tasks) if may_be_one else set(tasks) <= keys.keys()):
        raise ValueError(
            f"The model has the tasks {tasks}, so `{argument}` is a dict or a frame with those "
            f"names. It has {names or 'none'}."
        )
    return {task: given[keys[task]] for task in tasks if task in keys}


def _paired(tasks: list[str | None], given: Sequence[Any]) -> dict[str | None, ByTask]:
    """Pairs a list's values with the tasks: by a field's or a Series's name, or else by place."""
    names = [task_for(_name_of(each), tasks) for each in given]
    places = {task: names.index(task) for task in tasks if task in names}
    others = (at for at in range(len(given)) if at not in places.values())
    return {task: given[places[task] if task in places else next(others)] for task in tasks}


def _name_of(values: Any) -> Any:
    """A field's name, or that of a Series or of a table's first column."""
    if is_table(values):
        return columns_of(values)[0][0]
    return values if isinstance(values, str) else values.name if is_pandas(values) else None


def as_table(x: Any, columns: Sequence[FeatureColumn]) -> object:
    """`x` with names, if it is an array, a Series or a list of rows. Anything else as it is."""
    if is_table(x):
        return x
    if isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x):
        names = dict.fromkeys(name for row in x for name in row)
        return {name: [row.get(name) for row in x] for name in names}
    if isinstance(x, np.ndarray) and x.dtype.names:
        return {name: x[name] for name in x.dtype.names}
    if isinstance(x, types.FunctionType):
        raise ValueError("`x` is a function. If it makes a dataset, call it.")
    if is_scipy(x):
        raise ValueError(
            f"`x` is a {type(x).__name__}, and the model reads its fields by name.\n"
            "Give a frame of the fields before they were encoded, or x.toarray()."
        )
    if not (isinstance(x, np.ndarray | list | tuple | tf.Tensor) or is_pandas(x)):
        return x
    keys, x = list(fields(columns)), x.numpy() if isinstance(x, tf.Tensor) else x
    if len(keys) == 1:
        return {keys[0]: x}
    rows = np.asarray(x, object) if isinstance(x, list | tuple) else np.asarray(x)
    if rows.ndim == 2 and all(key.isdigit() and int(key) < rows.shape[1] for key in keys):
        return {key: rows[:, int(key)] for key in keys}  # As pd.DataFrame(x) names them.
    # Their order in the model need not be the array's, and a guess would give wrong numbers.
    raise ValueError(
        f"`x` has the shape {rows.shape} and no names of fields, but the model reads these by "
        f"name: {some(map(repr, keys), 4)}.\nGive a frame or a dict, as in "
        "pd.DataFrame(x, columns=names)."
    )


def is_scipy(values: object) -> bool:
    """Whether the values are one of SciPy's sparse matrices."""
    return type(values).__module__.startswith("scipy.")


class LabelledTable:
    """Joins a table in memory with its labels and weights. Rows match by position.

    Args:
        x: A table.
        y: The labels, a field's name or a column; with several tasks, a dict or a frame of them.
        weights: The same, or one for all tasks.
        columns: The model's feature columns.
        tasks: The names of the model's tasks. A lone task goes by None.

    Attributes:
        rows: One table, which has a field for each label and weight.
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
            labels = _values_by_task("y", y, tasks)
            weights = _values_by_task("sample_weight", weights, tasks, may_be_one=True)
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
            suspects = keys if is_telling else keys & {_name_of(given)}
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
