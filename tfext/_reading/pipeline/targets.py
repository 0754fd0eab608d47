"""The label and the weight, each given as a field's name or as a column."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import (
    FeatureTransformationCache,
    StateManager,
    fields,
    id_source,
    inner_column,
    is_column,
    is_dense,
    own,
)
from tfext._core.fields import Feature, Field, as_sparse
from tfext._core.guards import guard
from tfext._core.spelling import show
from tfext._reading.pipeline.convert import Problems, offsets_of
from tfext._reading.pipeline.filling import needs_one
from tfext._reading.pipeline.optional import MayBeAbsent, take_gaps, with_gaps
from tfext._reading.pipeline.packing import Packer


class Target:
    """A label or a weight.

    A column is applied while its rows' file is still known, so that a bad label is reported, or
    skipped, like any other bad cell.

    Attributes:
        given: The field's name or the column.
        name: Its name in a batch, which no feature's key can be.
        inputs: The fields that it is computed from, by their names in a batch.
        output: What it is, once built.
    """

    def __init__(self, role: str, given: Any, name: object = None) -> None:
        self._is_optional = isinstance(given, MayBeAbsent)
        given = given.label if self._is_optional else given
        self._role, self.given = role, given
        self.name = f"\0{role}" if name is None else f"\0{role}\0{name}"
        if isinstance(given, str):
            self._column = None
            self.output = Field(given, tf.float32, (), math.nan if self._is_optional else None)
            self.inputs = {self.name: self.output}
            return
        if not is_column(given):
            raise ValueError(
                f"`{role}` must be a field's name or a column. Received: {role}={given!r}"
            )
        [self._column] = own(given)
        if id_source(self._column).statistics().ids_may_swap:
            warnings.warn(
                f"The {role} {given.name!r} numbers its classes by how common they were when it "
                "was adapted, so they may swap the next time. List them, or adapt it with "
                'Vocabulary(order="sorted").',
                stacklevel=4,
            )
        self._fields = fields([given])
        self.inputs = {
            f"{self.name}\0{key}": with_gaps(field) if self._is_optional else field
            for key, field in self._fields.items()
        }

    def build(self, schema: pa.Schema) -> None:
        if self._column is None:
            return
        self._packer = Packer(self.inputs, schema)
        self._state = StateManager()
        self._column.create_state(self._state)
        function = tf.function(
            lambda packed: self._apply(self._packer.unpack(tf.unstack(packed, self._packer.width))),
            autograph=False,
        )
        self._function = function.get_concrete_function(tf.TensorSpec([None], tf.string))
        values = self._function.structured_outputs[0]
        self.output = Field(self.name, values.dtype, tuple(values.shape[1:]))

    def has(self, value: float | str) -> bool:
        """Whether a row may have this number or text, as far as its column tells."""
        if self._column is None:
            return True
        column: Any = id_source(self._column)
        if isinstance(value, str):
            words = getattr(column, "vocabulary_list", None)
            if not isinstance(words, tuple) or column.num_oov_buckets:
                return True
            return value in words or column.default_value >= 0
        return is_dense(self._column) or value in range(column.num_buckets)

    def in_graph(self, tensors: Mapping[str, Feature]) -> tf.Tensor:
        """Its values for the tensors of its inputs, or an error that shows those of a lone row."""
        if self._column is None:
            return tensors[self.name]
        values, proper = self._apply(tensors)

        def message() -> list[Any]:
            cells = as_sparse(tensors[next(iter(self.inputs))]).values
            quote = "'" if cells.dtype == tf.string else ""
            cells = cells if quote else tf.as_string(cells)
            shown = tf.strings.reduce_join(quote + cells[:10] + quote, separator=", ")
            wording = tf.gather(self._wordings(), tf.minimum(tf.size(cells), 2))
            return [wording[0], shown, wording[1]]

        return guard(values, ~tf.reduce_all(proper), message)

    def _apply(self, tensors: Mapping[str, Feature]) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each row's value, and whether the row has a proper one."""
        features = {field.key: tensors[name] for name, field in self.inputs.items()}
        if not self._is_optional:
            return self._values(features)
        features, is_absent = take_gaps(features, self._fields)
        values, proper = self._values(features)
        rows = tf.reshape(is_absent, [-1] + [1] * (values.shape.rank - 1))
        return tf.where(rows, math.nan, tf.cast(values, tf.float32)), proper | is_absent

    def _values(self, features: Mapping[str, Feature]) -> tuple[tf.Tensor, tf.Tensor]:
        column: Any = self._column
        cache = FeatureTransformationCache(features)
        if is_dense(column):
            values = tf.cast(column.get_dense_tensor(cache, self._state), tf.float32)
            shape = [size for size in tf.TensorShape(column.variable_shape) if size != 1]
            values = tf.reshape(values, [-1, *shape])
        categorical = inner_column(column) if is_dense(column) else column
        if categorical is None:
            return values, tf.ones(tf.shape(values)[:1], tf.bool)

        ids = categorical.get_sparse_tensors(cache, self._state).id_tensor

        def per_row(numbers: tf.Tensor) -> tf.Tensor:
            numbers = tf.cast(numbers, tf.int64)
            return tf.math.unsorted_segment_sum(numbers, ids.indices[:, 0], ids.dense_shape[0])

        count = per_row(tf.ones_like(ids.values))
        known = per_row(ids.values < 0) == 0
        if is_dense(column):
            return values, known & (count > 0)
        dtype = tf.int64 if self._role == "label" else tf.float32
        return tf.cast(per_row(ids.values), dtype), known & (count == 1)

    def compute(self, columns: Mapping[str, pa.Array], problems: Problems) -> pa.Array:
        if self._column is None:
            return columns[self.name]
        rows = pa.record_batch({name: columns[name] for name in self.inputs})
        [packed] = self._packer.pack(rows, len(rows))
        values, proper = (tensor.numpy() for tensor in self._function(tf.constant(packed)))
        for row in np.flatnonzero(~proper).tolist():
            problems.setdefault(row, self._describe(rows.slice(row, 1).to_pylist()[0]))
        flat = pa.array(values.ravel())
        if values[0].size == 1:
            return flat
        return pa.ListArray.from_arrays(offsets_of(np.full(len(rows), values[0].size)), flat)

    def _describe(self, row: Mapping[str, Any]) -> str:
        cells = [cell if isinstance(cell, list) else [cell] for cell in row.values()]
        values = [show(value) for cell in cells for value in cell if value is not None]
        return ", ".join(values[:10]).join(self._wordings()[min(len(values), 2)])

    def _wordings(self) -> list[tuple[str, str]]:
        """What stands before and after a bad row's values, where it has none, one or several."""
        subject = f"the {self._role} {', '.join(repr(f.key) for f in self.inputs.values())}"
        several = "vocabulary, and several in one row need an indicator_column."
        return [
            (f"{subject} is missing. {needs_one(self._role)}", ""),
            (f"{subject} has the value ", ", which is not in its column's vocabulary."),
            (f"{subject} has the values ", f". Each must be in its column's {several}"),
        ]
