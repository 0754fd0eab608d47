"""The targets: labels and weights, each given as a field's name or as a column."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    FeatureTransformationCache,
    StateManager,
    VocabularyListCategoricalColumn,
    fields,
    id_source,
    inner_column,
    is_column,
    is_dense,
    own,
)
from tfext._core import Feature, Field, as_sparse, is_present, show, some
from tfext._reading.formats import Problems
from tfext._reading.formats.arrays import offsets_of
from tfext._reading.pipeline.convert import needs_one
from tfext._reading.pipeline.packing import Packer

TargetSource = str | FeatureColumn
Labels = TargetSource | Mapping[str, TargetSource] | None
WEIGHT = "\0weight"


def make_target(
    role: str, given: TargetSource, task: object = None, is_optional: bool = False
) -> "Target":
    """The `role`, "label" or "weight", of the `task`. An optional one is NaN where it is absent."""
    name = f"\0{role}" if task is None else f"\0{role}\0{task}"
    if isinstance(given, str):
        field = Field(given, tf.float32, (), math.nan if is_optional else None)
        return Target(role, given, name, {name: field})
    if not is_column(given):
        raise ValueError(f"`{role}` must be a field's name or a column. Received: {role}={given!r}")
    return ColumnTarget(role, given, name, is_optional)


class Target:
    """A label or a weight that is a field's number.

    Attributes:
        given: The field's name or the column.
        name: Its name in a batch, which no feature's key can be.
        inputs: The fields that it is computed from, by their names in a batch.
    """

    def __init__(
        self, role: str, given: TargetSource, name: str, inputs: Mapping[str, Field]
    ) -> None:
        self.role, self.given, self.name, self.inputs = role, given, name, inputs

    def build(self, schema: pa.Schema) -> Field:
        """Prepares for inputs of these types, and returns what the target then is."""
        return self.inputs[self.name]

    def compute(self, columns: Mapping[str, pa.Array], problems: Problems) -> pa.Array:
        """Each row's value. The rows that have no proper one are entered in `problems`."""
        return columns[self.name]

    def may_be(self, value: float | str) -> bool:
        """Whether a row may have this number or text."""
        return True


class ColumnTarget(Target):
    """A label or a weight that a column makes.

    The column is applied while its rows' file is still known, so that a bad label is reported, or
    skipped, like any other bad cell.
    """

    def __init__(self, role: str, given: FeatureColumn, name: str, is_optional: bool) -> None:
        [self._column] = own(given)
        self._fields, self._is_optional = fields([given]), is_optional
        inputs = {
            f"{name}\0{key}": _with_nan_default(field) if is_optional else field
            for key, field in self._fields.items()
        }
        super().__init__(role, given, name, inputs)
        self._check_class_order()

    def build(self, schema: pa.Schema) -> Field:
        self._packer = Packer(self.inputs, schema)
        self._state = StateManager()
        self._column.create_state(self._state)
        function = tf.function(
            lambda packed: self._apply(self._packer.unpack(tf.unstack(packed, self._packer.width))),
            autograph=False,
        )
        self._function = function.get_concrete_function(tf.TensorSpec([None], tf.string))
        values = self._function.structured_outputs[0]
        return Field(self.name, values.dtype, tuple(values.shape[1:]))

    def compute(self, columns: Mapping[str, pa.Array], problems: Problems) -> pa.Array:
        rows = pa.record_batch({name: columns[name] for name in self.inputs})
        [packed] = self._packer.pack(rows, len(rows))
        values, proper = (tensor.numpy() for tensor in self._function(tf.constant(packed)))
        for row in np.flatnonzero(~proper).tolist():
            problems.setdefault(row, self._describe(rows.slice(row, 1).to_pylist()[0]))
        flat = pa.array(values.ravel())
        if values[0].size == 1:
            return flat
        return pa.ListArray.from_arrays(offsets_of(np.full(len(rows), values[0].size)), flat)

    def may_be(self, value: float | str) -> bool:
        ids: Any = id_source(self._column)
        if not isinstance(value, str):
            return is_dense(self._column) or value in range(ids.num_buckets)
        if not isinstance(ids, VocabularyListCategoricalColumn):
            return True
        return value in ids.statistics().words or ids.num_oov_buckets > 0 or ids.default_value >= 0

    def _check_class_order(self) -> None:
        """Classes that `adapt` ordered by their counts are in another order on another day."""
        statistics = id_source(self._column).statistics()
        if statistics.ids_may_swap and list(statistics.words) != sorted(statistics.words):
            raise ValueError(
                f"The {self.role} {self._column.name!r} numbers its classes by how common they "
                f"were when it was adapted ({some(map(show, statistics.words), 5)}), which changes "
                'from day to day. Adapt it with Vocabulary(order="sorted"), or list the classes.'
            )

    def _apply(self, tensors: Mapping[str, Feature]) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each row's value, and whether the row has a proper one."""
        features = {field.key: tensors[name] for name, field in self.inputs.items()}
        if not self._is_optional:
            return self._values(features)[:2]
        features, is_absent = _without_absent(features, self._fields)
        values, proper, is_empty = self._values(features)
        is_absent |= is_empty
        rows = tf.reshape(is_absent, [-1] + [1] * (values.shape.rank - 1))
        return tf.where(rows, math.nan, tf.cast(values, tf.float32)), proper | is_absent

    def _values(self, features: Mapping[str, Feature]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The column's values, and the rows in which it finds none, as `cleaned` does in NA."""
        column: Any = self._column
        cache = FeatureTransformationCache(features)
        if is_dense(column):
            values = tf.cast(column.get_dense_tensor(cache, self._state), tf.float32)
            shape = [size for size in tf.TensorShape(column.variable_shape) if size != 1]
            values = tf.reshape(values, [-1, *shape])
        categorical = inner_column(column) if is_dense(column) else column
        if categorical is None:
            every = tf.ones(tf.shape(values)[:1], tf.bool)
            return values, every, ~every

        ids = categorical.get_sparse_tensors(cache, self._state).id_tensor

        def per_row(numbers: tf.Tensor) -> tf.Tensor:
            numbers = tf.cast(numbers, tf.int64)
            return tf.math.unsorted_segment_sum(numbers, ids.indices[:, 0], ids.dense_shape[0])

        count = per_row(tf.ones_like(ids.values))
        known = tf.equal(per_row(ids.values < 0), 0)
        if is_dense(column):
            return values, known & (count > 0), tf.equal(count, 0)
        dtype = tf.int64 if self.role == "label" else tf.float32
        return tf.cast(per_row(ids.values), dtype), known & tf.equal(count, 1), tf.equal(count, 0)

    def _describe(self, row: Mapping[str, object]) -> str:
        cells = [cell if isinstance(cell, list) else [cell] for cell in row.values()]
        values = [show(value) for cell in cells for value in cell if value is not None]
        keys = ", ".join(repr(field.key) for field in self.inputs.values())
        subject, shown = f"the {self.role} {keys}", ", ".join(values[:10])
        if not values:
            return f"{subject} is missing. {needs_one(self.role)}"
        if len(values) == 1:
            words = id_source(self._column).statistics().words
            known = f" ({some(map(show, words), 6)})" if words else ""
            return (
                f"{subject} has the value {shown}, which is not in its column's vocabulary{known}. "
                f"Correct it, or pass as `{self.role}` a vocabulary column that lists the same "
                "classes, in the same order, as these rows spell them."
            )
        return (
            f"{subject} has the values {shown}. Each must be in its column's vocabulary, and "
            "several in one row need an indicator_column."
        )


def _with_nan_default(field: Field) -> Field:
    """An optional label's field as it is read, so that a number that is absent arrives as NaN."""
    if field.shape is None or field.default_value is not None:
        return field
    dtype = field.dtype if field.dtype.is_floating else tf.float64
    return dataclasses.replace(field, dtype=dtype, default_value=math.nan)


def _without_absent(
    features: Mapping[str, Feature], fields: Mapping[str, Field]
) -> tuple[dict[str, Feature], tf.Tensor]:
    """An optional label's inputs as its column takes them, and which rows have no value at all."""
    filled, counts = dict(features), []
    for key, field in fields.items():
        values = as_sparse(features[key])
        rows = values.indices[:, 0]
        counts.append(tf.math.unsorted_segment_sum(rows * 0 + 1, rows, values.dense_shape[0]))
        if _with_nan_default(field) is not field:
            numbers = tf.where(is_present(features[key]), features[key], 0)
            filled[key] = tf.cast(numbers, field.dtype)
    return filled, tf.equal(tf.reduce_min(counts, 0), 0)
