"""`score`, the one way to call a model for its outputs, with what goes in and what comes out."""

from collections.abc import Mapping
from typing import Protocol

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._core import Feature
from tfext._training.heads.base import TaskHead
from tfext._training.loop import Batch, Outputs
from tfext._training.model import HeadModel
from tfext.layers import FeatureLayer, feature_layers


class Scorable(Protocol):
    """What `score` calls. A Keras model is one."""

    def predict_step(self, data: Batch) -> Outputs: ...


def score(model: Scorable, features: Batch) -> Outputs:
    """The outputs of the model's `predict_step`, with no float narrower than float32.

    A dict of raw features serves every model: also one that takes ids from its input pipeline, and
    a functional one with a list of inputs.
    """
    if isinstance(model, keras.Model) and isinstance(features, Mapping):
        features = _as_inputs(model, dict(features))
    outputs = model.predict_step(keras.utils.pack_x_y_sample_weight(features))
    return keras.tree.map_structure(_at_least_float32, outputs)


def _as_inputs(model: keras.Model, features: dict[str, Feature]) -> Batch:
    """The features as the model's inputs, with the ids that an input pipeline would have added."""
    for layer in _layers_taking_ids(model):
        if not any(key.startswith(layer.calls.id_prefix) for key in features):
            features |= layer.split()[0](features, training=False)
    inputs = _named_inputs(model)
    if inputs and all(name in features for name, _ in inputs):
        return keras.tree.pack_sequence_as(model.input, [features[name] for name, _ in inputs])
    return features


def _layers_taking_ids(model: keras.Model) -> list[FeatureLayer]:
    """The layers that take ids from the input pipeline, where a server gets features."""
    return [layer for layer in feature_layers(model) if layer.calls.takes_ids]


def _named_inputs(model: keras.Model) -> list[tuple[str, keras.KerasTensor]]:
    """A functional model's inputs in Keras's order, each with its key or else its name."""
    if not isinstance(model, keras.Function):
        return []
    found = keras.tree.flatten_with_path(model.input)
    is_flat_dict = isinstance(model.input, dict) and all(len(path) == 1 for path, _ in found)
    return [(path[0] if is_flat_dict else each.name, each) for path, each in found]


def _at_least_float32(value: tf.Tensor) -> tf.Tensor:
    """Neither NumPy and Arrow nor a server's JSON have all the narrower types."""
    is_half = tf.is_tensor(value) and value.dtype in (tf.float16, tf.bfloat16)
    return tf.cast(value, tf.float32) if is_half else value


def columns_of_model(model: keras.Model) -> list[FeatureColumn]:
    """The columns of all the model's feature layers."""
    return [column for layer in feature_layers(model) for column in layer.feature_columns]


def declared_inputs(model: keras.Model) -> dict[str, keras.KerasTensor]:
    """A functional model's inputs by name, without the ids, which `score` makes of features."""
    ids = tuple(layer.calls.id_prefix for layer in _layers_taking_ids(model))
    return {name: each for name, each in _named_inputs(model) if not name.startswith(ids)}


def tasks_of(model: keras.Model) -> Mapping[str | None, TaskHead]:
    """The head of each task of a ready model. A lone task goes by None."""
    return model.head.tasks if isinstance(model, HeadModel) else {}


def named_outputs(outputs: Outputs, separator: str = "/") -> dict[str, tf.Tensor]:
    """A dict's outputs by their keys, and any others as "output_0" and so on."""
    pairs = keras.tree.flatten_with_path(outputs)
    if isinstance(outputs, Mapping):
        return {separator.join(map(str, path)): value for path, value in pairs}
    return {f"output_{number}": value for number, (_, value) in enumerate(pairs)}


def table_outputs(outputs: Outputs) -> dict[str, tf.Tensor]:
    """The outputs as `tfext.predict` names them, with "score" for a lone one."""
    return named_outputs(outputs, "_") if keras.tree.is_nested(outputs) else {"score": outputs}


def activation_of(output: tf.Tensor) -> str | None:
    """The op that makes a traced output probabilities, "Sigmoid" or "Softmax"; or else None."""
    if not tf.is_symbolic_tensor(output):
        return None
    op, found = output.op, ["Sigmoid", "Softmax"]
    while op.type in ("Identity", "Cast", "Reshape", "Squeeze", "StridedSlice"):
        if op.type == "StridedSlice":
            found = ["Sigmoid"]  # A part of a softmax is none.
        op = op.inputs[0].op
    return op.type if op.type in found else None
