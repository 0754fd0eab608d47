"""The function through which `tfext.predict` scores an export, and its description."""

import dataclasses

import keras
import tensorflow as tf

from tfext._columns import fields
from tfext._core import Batch, Feature, Field, mark_for_serving
from tfext._training import ExportedFields, tasks_of
from tfext.export._examples import as_fed
from tfext.export._interface import ServedFeature
from tfext.export._model import TracedModel
from tfext.layers import feature_layers


def rows_function(
    model: keras.Model, traced: TracedModel
) -> tuple[tf.types.experimental.ConcreteFunction | None, ExportedFields]:
    """It gives the model a batch just as `predict` would, and so has the model's own numbers.

    It shares the signatures' trace, unless the model was fed in types that `read` does not give.
    """
    read = fields([column for layer in feature_layers(model) for column in layer.feature_columns])
    features = traced.features
    own = {key: read.get(key) or _plain_field(each) for key, each in features.items()}
    rows = {key: _row(own[key], each) for key, each in features.items()}
    described = ExportedFields(own, rows, tasks_of(model))
    specs = described.specs

    def score_rows(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        mark_for_serving()
        given = tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)
        pairs = zip(features.items(), given, strict=True)
        outputs = traced(
            {k: (_in_layout if k in read else as_fed)(each, x) for (k, each), x in pairs}
        )
        return [outputs[name] for name in traced.output_names]

    try:
        components = tf.nest.flatten(specs, expand_composites=True)
        function = tf.function(score_rows, autograph=False).get_concrete_function(components)
    except Exception as error:  # A model of the user's may insist on its forms in any way.
        return None, dataclasses.replace(described, refusal=f"{type(error).__name__}: {error}")
    return function, dataclasses.replace(described, activations=traced.activations)


def _in_layout(feature: ServedFeature, value: Feature) -> Batch:
    is_sparse = isinstance(value, tf.SparseTensor)
    return feature.in_layout(value) if is_sparse else feature.from_padded(value)


def _plain_field(feature: ServedFeature) -> Field:
    """How to read a feature that no column reads."""
    field = feature.field
    dtype = tf.int64 if field.dtype.is_bool else field.dtype
    if field.shape is None or dtype == tf.string:
        return Field(field.key, dtype, None, sparse=feature.layout != "dense")
    return Field(field.key, dtype, field.shape or (1,))


def _row(field: Field, feature: ServedFeature) -> tuple[int | None, ...]:
    if field.shape is not None:
        return field.shape
    if field.sequence and field.categorical and len(feature.row) > 1:
        return None, None
    return (1,) if feature.row in [(), (1,)] and not field.sparse else (None,)
