"""The one way to call a model for its scores: in `predict`, on workers and in an export."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._training.loop import Batch, Trainable
from tfext.layers import FeatureLayer, feature_layers


def score(model: Trainable, features: Batch) -> Any:
    """The outputs of the model's `predict_step`, with no float narrower than float32.

    A dict of raw features serves every model: also one that takes ids from its input pipeline, and
    a functional one with a list of inputs.
    """
    if isinstance(model, keras.Model) and isinstance(features, Mapping):
        features = _as_inputs(model, dict(features))
    outputs = model.predict_step(keras.utils.pack_x_y_sample_weight(features))
    return keras.tree.map_structure(_at_least_float32, outputs)


def named_outputs(outputs: Any, separator: str = "/") -> dict[str, Any]:
    """A dict's outputs by their keys, and any others as "output_0" and so on."""
    pairs = keras.tree.flatten_with_path(outputs)
    if isinstance(outputs, Mapping):
        return {separator.join(map(str, path)): value for path, value in pairs}
    return {f"output_{number}": value for number, (_, value) in enumerate(pairs)}


def input_names(model: keras.Model) -> Any:
    """A functional model's inputs, each replaced by its key or else its name."""
    inputs = model.input
    if isinstance(inputs, dict) and not any(map(keras.tree.is_nested, inputs.values())):
        return {key: key for key in inputs}
    return keras.tree.map_structure(lambda each: each.name, inputs)


def second_stages(model: keras.Model) -> list[FeatureLayer]:
    """The layers that take ids from the input pipeline, where a server gets features."""
    return [layer for layer in feature_layers(model) if layer.calls.takes_ids]


def _as_inputs(model: keras.Model, features: dict[str, Any]) -> Any:
    for layer in second_stages(model):
        if not any(key.startswith(layer.calls.id_prefix) for key in features):
            features |= layer.split()[0](features, training=False)
    if isinstance(model, keras.Function):
        names = input_names(model)
        if features.keys() >= set(keras.tree.flatten(names)):
            return keras.tree.map_structure(features.get, names)
    return features


def _at_least_float32(value: Any) -> Any:
    """Neither NumPy and Arrow nor a server's JSON have all the narrower types."""
    is_half = tf.is_tensor(value) and value.dtype in (tf.float16, tf.bfloat16)
    return tf.cast(value, tf.float32) if is_half else value
