"""Runs a function of features on Arrow rows, and traces it once for each form of those rows."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Feature, Field, plain_errors
from tfext._reading import Packer, is_list, lengths_of
from tfext._training.heads.base import TaskHead
from tfext._training.scoring import activation_of

# Lists are padded to the longest of their batch. Up to so many cells of a field, that is no matter.
_PADDED_CELLS = 1 << 18
_KEPT_TRACES = 4
Arrays: TypeAlias = dict[str, np.ndarray]
Score: TypeAlias = Callable[[dict[str, Feature]], dict[str, tf.Tensor]]


class Scorer:
    """A model or an export: what to read for it, and how to score that.

    Attributes:
        fields: The features that its columns read, by key.
        inputs: The dtypes of other features, which it takes as they are stored.
        tasks: The head of each task of a ready model. A lone task goes by None.
        model: The Keras model, which an export lacks.
        activations: Those of an export's outputs, which no trace of it shows.
    """

    def __init__(
        self,
        fields: dict[str, Field],
        inputs: dict[str, tf.DType],
        score: Score,
        tasks: Mapping[str | None, TaskHead],
        *,
        model: keras.Model | None = None,
        activations: dict[str, str | None] | None = None,
    ) -> None:
        self.fields, self.inputs, self.tasks = fields, inputs, tasks
        self._score, self.model, self.activations = score, model, activations
        self.runs_eagerly = model is not None and model.run_eagerly
        self._made: dict[tuple[pa.DataType, ...], RowScorer] = {}

    def for_rows(self, features: Mapping[str, Field], schema: pa.Schema) -> "RowScorer":
        """The scorer of rows that hold its features in these types, which say which are lists."""
        types = tuple(schema.field(key).type for key in features)
        if (found := self._made.get(types)) is None:
            found = self._new(features, schema)
            self._made = dict([*self._made.items(), (types, found)][-_KEPT_TRACES:])
        return found

    def _new(self, features: Mapping[str, Field], schema: pa.Schema) -> "RowScorer":
        return RowScorer(self._score, features, schema, self.runs_eagerly)


class Packed(NamedTuple):
    """Rows that are ready for the model."""

    batches: list[tf.Tensor]
    rows: int
    order: np.ndarray | None  # Which row each place in the batches holds, if they have moved.


class RowScorer:
    """Scores rows of one schema.

    Attributes:
        width: How many numbers it gives a row, or 0 if it runs eagerly.
    """

    def __init__(
        self, score: Score, features: Mapping[str, Field], schema: pa.Schema, eagerly: bool
    ) -> None:
        self._score, self._packer = score, Packer(features, schema)
        self._padded = [key for key, field in features.items() if field.shape is None]
        self._run = self._outputs if eagerly else self._traced
        self.width = 0 if eagerly else sum(each.shape[1] for each in self.empty().values())

    def _outputs(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self._score(self._packer.unpack(tf.unstack(packed)))
        return {name: _as_rows(name, value) for name, value in outputs.items()}

    @functools.cached_property
    def _traced(self) -> tf.types.experimental.ConcreteFunction:
        spec = tf.TensorSpec([self._packer.width], tf.string)
        return tf.function(self._outputs, autograph=False).get_concrete_function(spec)

    @property
    def activations(self) -> dict[str, str | None]:
        """The `activation_of` each output, by name."""
        return {name: activation_of(x) for name, x in self._traced.structured_outputs.items()}

    def pack(self, rows: pa.RecordBatch, batch_size: int) -> Packed:
        """Cuts rows into batches. Where padding would cost much, long rows go with long ones."""
        sizes = np.max([np.ones(len(rows), int), *(_sizes(rows[key]) for key in self._padded)], 0)
        if sizes.max() * min(batch_size, len(rows)) <= _PADDED_CELLS:
            return Packed(
                list(map(tf.constant, self._packer.pack(rows, batch_size))), len(rows), None
            )
        order = np.argsort(-sizes, kind="stable")
        rows, batches, start = rows.take(order), list[tf.Tensor](), 0
        while start < len(rows):
            count = min(batch_size, max(1, _PADDED_CELLS // sizes[order[start]]))
            batches += map(tf.constant, self._packer.pack(rows.slice(start, count), count))
            start += count
        return Packed(batches, len(rows), order)

    def outputs(self, packed: Packed) -> Arrays:
        """`[rows, width]` by name, in the order in which the rows came."""
        with plain_errors():
            results = list(map(self._run, packed.batches))
        found = {}
        for name in results[0]:
            values = np.concatenate([each[name].numpy() for each in results])
            if len(values) != packed.rows:
                raise ValueError(
                    f"The output {name!r} has {len(values):,} rows for {packed.rows:,}. "
                    "Scoring needs a model that gives one for each."
                )
            found[name] = values if packed.order is None else values[np.argsort(packed.order)]
        return found

    def empty(self) -> Arrays:
        """The outputs of no rows."""
        return {
            name: np.empty((0, each.shape[1]), each.dtype.as_numpy_dtype)
            for name, each in self._traced.structured_outputs.items()
        }


def _sizes(column: pa.Array) -> np.ndarray:
    """For each row, the cells that its list fills once it is padded: a list of lists to a block."""
    if not is_list(column.type):
        return np.ones(len(column), int)
    lengths, widest = lengths_of(column).astype(int), np.ones(len(column), int)
    if is_list(column.type.value_type):
        owners = np.repeat(np.arange(len(column)), lengths)
        np.maximum.at(widest, owners, _sizes(column.flatten()))
    return lengths * widest


def _as_rows(name: str, value: object) -> tf.Tensor:
    if not isinstance(value, tf.Tensor) or not value.shape.rank or None in value.shape[1:]:
        raise ValueError(
            f"The output {name!r} is {value!r:.100}. `predict` needs dense outputs with the same "
            "number of values for every row."
        )
    return value if value.shape.rank == 2 else tf.reshape(value, [-1, math.prod(value.shape[1:])])
