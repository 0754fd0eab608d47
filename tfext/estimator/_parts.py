"""The variables of the old Estimators, as rows of ours.

A feature layer keeps many columns in one variable, and an Estimator kept one for each. Checkpoints
hold the Estimator's, so they do not depend on how a layer lays out its tables.
"""

import collections
import copy
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfext._compat.names import private
from tfext.layers import DenseFeatures, LinearFeatures

_MARK = 2.0**100  # No weight is this large.


class Part(NamedTuple):
    """A named tensor of a checkpoint, and where it lives in memory."""

    name: str
    variable: tf.Variable
    rows: range | None = None  # None for the whole variable.
    alias: str | None = None  # A pattern for the other names that Estimators gave it.
    column: Any = None  # The column whose table it is.
    meanings: Mapping[str, str] = {}  # A fingerprint of each column that its rows stand for.
    optional: bool = False  # Whether an Estimator's checkpoint may lack it.

    @property
    def shape(self) -> list[int]:
        whole = self.variable.shape.as_list()
        return whole if self.rows is None else [len(self.rows), *whole[1:]]

    @property
    def pattern(self) -> str:
        return f"(?:{'|'.join(filter(None, [re.escape(self.name), self.alias]))})"

    def read(self) -> tf.Tensor:
        if self.rows is None:
            return tf.convert_to_tensor(self.variable)
        return tf.gather(self.variable, self.ids())

    def write(self, values: np.ndarray) -> None:
        values = tf.cast(values, self.variable.dtype)
        if self.rows is None:
            self.variable.assign(values)
        else:
            self.variable.scatter_update(tf.IndexedSlices(values, self.ids()))

    def ids(self) -> tf.Tensor:
        rows = self.rows or range(self.shape[0])
        return tf.range(rows.start, rows.stop, dtype=tf.int64)


def shared_name(column: Any) -> str | None:
    """The name of the table that the column shares with others, if it does."""
    if creator := getattr(column, "shared_embedding_column_creator", None):
        return private(creator, "_name")
    in_tf1 = getattr(column, "shared_embedding_collection_name", None)
    return in_tf1 or getattr(getattr(column, "table", None), "table_name", None)


def with_new_tables(columns: list[Sequence[Any]]) -> list[list[Any]]:
    """A shared table belongs to its columns, so each network needs copies of them."""
    copies: dict[int, Any] = {}

    def renewed(column: Any) -> Any:
        if not shared_name(column):
            return column
        if table := getattr(column, "table", None):
            new = copies.setdefault(id(table), table.sized(table.num_buckets))
            return dataclasses.replace(column, table=new)
        # TensorFlow 1's columns know their table by its initializer, and no function is copied.
        if inspect.isfunction(initializer := getattr(column, "initializer", None)):
            copies.setdefault(id(initializer), functools.partial(initializer))
        return copy.deepcopy(column, copies)

    return [list(map(renewed, each)) for each in columns]


def fingerprints(layer: DenseFeatures | LinearFeatures) -> dict[str, str]:
    return layer.saved_state.row_digests()


def parts_of(layer: DenseFeatures | LinearFeatures, scope: str) -> list[Part]:
    """All weights of a built feature layer."""
    tables = layer.get_tables()
    named: dict[str, tuple[str, Part]] = {}
    for key, part in _tables(layer, scope):
        if key in tables and named.setdefault(part.name, (key, part))[0] != key and not part.alias:
            raise ValueError(
                f"Columns {named[part.name][0]!r} and {key!r} would both be saved as "
                f"{part.name!r}. Give one of their features another key."
            )
    # A layer does not tell where it keeps a table. So each is filled with a mark, and sought.
    marks = {name: np.float32(_MARK * number) for number, name in enumerate(named, 1)}
    for name, (key, _) in named.items():
        layer.set_table(key, np.full_like(tables[key], marks[name]))
    parts = []
    for weight in layer.weights:
        first = weight.numpy()[:, 0] if weight.ndim == 2 else np.zeros(0)
        found = {name: np.flatnonzero(first == mark) for name, mark in marks.items()}
        own = [
            named[name][1]._replace(
                variable=weight.value,
                rows=None if len(rows) == len(first) else range(rows[0], rows[-1] + 1),
            )
            for name, rows in found.items()
            if len(rows)
        ]
        parts += own or [Part(f"{scope}/{_own_name(layer, weight)}", weight.value)]
    for key, _ in named.values():
        layer.set_table(key, tables[key])
    return parts


def _tables(layer: DenseFeatures | LinearFeatures, scope: str) -> Iterator[tuple[str, Part]]:
    """The tables that the columns may have, each with the layer's name for it."""
    known, readers = fingerprints(layer), collections.Counter[str | None]()
    for column in layer.feature_columns:
        key, folder, shared = column.name, f"{scope}/{_spelled(layer, column)}", shared_name(column)
        blank = Part("", None, column=column, meanings={key: known.get(key, "")})
        if isinstance(layer, LinearFeatures):
            number = f"_{readers[shared]}" if readers[shared] else ""
            alias = shared and re.escape(f"{scope}/{shared}{number}/weights")  # In TensorFlow 1.
            readers[shared] += 1
            yield key, blank._replace(name=f"{folder}/weights", alias=alias)
            key += "/embedding_weights"
        if shared:
            alias = f"(.*/)?{re.escape(shared)}(/embedding_weights)?"
            yield key, blank._replace(name=shared, alias=alias)
        else:
            yield key, blank._replace(name=f"{folder}/embedding_weights")


def _own_name(layer: DenseFeatures | LinearFeatures, weight: keras.Variable) -> str:
    """The name of the bias, or of a variable of a custom column."""
    if isinstance(layer, LinearFeatures) and weight is layer.bias:
        return "bias_weights"
    for column in reversed(layer.feature_columns):
        if weight.name.startswith(f"{column.name}."):
            return f"{_spelled(layer, column)}/{weight.name.removeprefix(f'{column.name}.')}"
    return f"{weight.name}_{[id(each) for each in layer.weights].index(id(weight))}"


def _spelled(layer: DenseFeatures | LinearFeatures, column: Any) -> str:
    """A column's name as Estimators spelled it in a variable's."""
    return re.sub(r"[^\w.-]", "_", column.name) if type(layer) is LinearFeatures else column.name
