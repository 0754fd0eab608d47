"""Runs a model on Arrow rows, and names its outputs."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import as_list, fields, numeric_column
from tfext._reading import Reader
from tfext._training.labels import class_names
from tfext._training.scoring import input_names, named_outputs, score, second_stages
from tfext.layers import feature_layers


def needs_of(model: keras.Model, more: Iterable[Any]) -> tuple[list[Any], dict[str, tf.DType]]:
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


class Scorer:
    """Gives a column for each number that the model has for a row."""

    def __init__(self, model: keras.Model, reader: Reader, taken: Collection[str]) -> None:
        self._model, self._taken = model, taken
        self._packer = reader.packer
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
    def _unpack(self, packed: tf.Tensor) -> dict[str, Any]:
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

    def pack(self, rows: pa.RecordBatch, batch_size: int) -> list[tf.Tensor]:
        return [tf.constant(each) for each in self._packer.pack(rows, batch_size)]

    def columns(self, packed: list[tf.Tensor], rows: int) -> dict[str, pa.Array]:
        results = list(map(self._run, packed))
        found = {}
        for names, parts in zip(self._names, zip(*results, strict=True), strict=True):
            values = np.concatenate([part.numpy() for part in parts])
            if len(values) != rows:
                raise ValueError(
                    f"The output {names[0]!r} has {len(values):,} rows for {rows:,}. "
                    "`predict` needs a model that gives one for each."
                )
            for name, column in zip(names, values.T, strict=True):
                if name in found:
                    raise ValueError(f"Two outputs would be named {name!r}. Rename one.")
                found[name] = pa.array(column)
        return found

    def empty(self) -> dict[str, pa.Array]:
        traced = tf.function(self._scores).get_concrete_function(self._spec)
        return {
            name: pa.array(np.empty(0, "S" if each.dtype == tf.string else each.dtype.name))
            for names, each in zip(self._names, traced.structured_outputs, strict=True)
            for name in names
        }


def _as_rows(name: str, value: Any) -> tf.Tensor:
    if not isinstance(value, tf.Tensor) or not value.shape.rank or None in value.shape[1:]:
        raise ValueError(
            f"The output {name!r} has the shape {getattr(value, 'shape', None)}. `predict` needs "
            "dense outputs with the same number of values for every row."
        )
    return tf.reshape(value, [-1, math.prod(value.shape[1:])])
