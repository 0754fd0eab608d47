"""Runs a model on Arrow rows, and names its outputs."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list, fields, numeric_column
from tfext._core import Feature
from tfext._reading import Reader, is_list, lengths_of
from tfext._training.model import class_names
from tfext._training.scoring import input_names, named_outputs, score, second_stages
from tfext.layers import feature_layers

# Lists are padded to the longest of their batch. Up to so many cells of a field, that is no matter.
_PADDED_CELLS = 1 << 18


class Packed(NamedTuple):
    """Rows that are ready for the model."""

    batches: list[tf.Tensor]
    rows: int
    order: np.ndarray | None  # Which row each place in the batches holds, if they have moved.


def needs_of(
    model: keras.Model, more: Iterable[FeatureColumn]
) -> tuple[list[FeatureColumn], dict[str, tf.DType]]:
    """The columns to read, and the dtypes of the other inputs of a functional model."""
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected a Keras 3 model, but got a {kind}.")
    if not model.built:
        raise ValueError(f"Model {model.name!r} is not built. Train, load or call it first.")
    columns = [c for layer in feature_layers(model) for c in layer.feature_columns] + as_list(more)
    if not columns:
        raise ValueError(f"Model {model.name!r} has no feature layer. Give its `columns`.")
    others = {}
    if isinstance(model, keras.Function):
        known, ids = fields(columns), tuple(layer.calls.id_prefix for layer in second_stages(model))
        pairs = zip(*map(keras.tree.flatten, (input_names(model), model.input)), strict=True)
        for key, declared in pairs:
            dtype, shape = tf.as_dtype(declared.dtype), declared.shape[1:]
            if key in known or key.startswith(ids):
                continue
            if dtype == tf.string or None in shape:
                others[key] = dtype
            else:
                dtype = tf.float32 if dtype.is_bool else dtype
                columns.append(numeric_column(key, shape or (1,), dtype=dtype))
    return columns, others


class ScoreColumns:
    """Gives a column for each number that the model has for a row."""

    def __init__(self, model: keras.Model, reader: Reader, taken: Collection[str]) -> None:
        self._model, self._taken = model, taken
        self._packer = reader.packer
        self._padded = [name for name, field in reader.fields.items() if field.shape is None]
        self._spec = tf.TensorSpec([self._packer.width], tf.string)
        self._run, self._names = self._scores, list[list[str]]()
        if not model.run_eagerly:
            self._run = tf.function(self._scores).get_concrete_function(self._spec)

    def _scores(self, packed: tf.Tensor) -> list[tf.Tensor]:
        model = self._model
        try:
            outputs = score(model, self._unpack(packed))
        except KeyError as error:
            raise ValueError(
                f"Model {model.name!r} may read a feature that no column reads. Give `columns` "
                "for those, as in columns=[numeric_column('age')]."
            ) from error
        self._names, scores = [], []
        for key, value in named_outputs(outputs, "_").items():
            name = key if keras.tree.is_nested(outputs) else "score"
            scores.append(_as_rows(name, value))
            self._names.append(self._named(name, scores[-1].shape[1], class_names(model).get(key)))
        return scores

    @tf.autograph.experimental.do_not_convert
    def _unpack(self, packed: tf.Tensor) -> dict[str, Feature]:
        return self._packer.unpack(tf.unstack(packed))

    def _named(self, output: str, width: int, classes: tuple[str, ...] | None) -> list[str]:
        """A ready model's classes name its probabilities. A kept field keeps its own name."""
        parts = classes if classes and len(classes) == width else range(width)
        names = [output] if width == 1 else [f"{output}_{part}" for part in parts]
        if any(name in self._taken for name in names):
            return self._named(f"{output}_score", width, classes)
        return names

    @property
    def width(self) -> int:
        """How many columns it gives, once the model has been traced or run."""
        return sum(map(len, self._names))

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

    def columns(self, packed: Packed) -> dict[str, pa.Array]:
        """The scores by name, in the order in which the rows came."""
        results, rows = list(map(self._run, packed.batches)), packed.rows
        found = {}
        for names, parts in zip(self._names, zip(*results, strict=True), strict=True):
            values = np.concatenate([part.numpy() for part in parts])
            if len(values) != rows:
                raise ValueError(
                    f"The output {names[0]!r} has {len(values):,} rows for {rows:,}. "
                    "`predict` needs a model that gives one for each."
                )
            if packed.order is not None:
                values = values[np.argsort(packed.order)]
            for name, column in zip(names, values.T, strict=True):
                if name in found:
                    raise ValueError(f"Two outputs would be named {name!r}. Rename one.")
                found[name] = pa.array(column)
        return found

    def empty(self) -> dict[str, pa.Array]:
        """The scores of no rows."""
        traced = tf.function(self._scores).get_concrete_function(self._spec)
        return {
            name: pa.array(np.empty(0, "S" if each.dtype == tf.string else each.dtype.name))
            for names, each in zip(self._names, traced.structured_outputs, strict=True)
            for name in names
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
    return tf.reshape(value, [-1, math.prod(value.shape[1:])])
