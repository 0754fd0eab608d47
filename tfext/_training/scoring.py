"""`score`, the one way to call a model for its outputs, and `predict` of `tfext.distribute`."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._core import Feature, suggest, words
from tfext._tables import collective_scope
from tfext._training.loop import Batch, Outputs, Trainable, widened
from tfext._training.workers import InputFn, WorkerInput, check_workers_agree
from tfext.layers import FeatureLayer, feature_layers


def score(model: Trainable, features: Batch) -> Outputs:
    """The outputs of the model's `predict_step`, with no float narrower than float32.

    A dict of raw features serves every model: also one that takes ids from its input pipeline, and
    a functional one with a list of inputs.
    """
    if isinstance(model, keras.Model) and isinstance(features, Mapping):
        features = _as_inputs(model, dict(features))
    outputs = model.predict_step(keras.utils.pack_x_y_sample_weight(features))
    return keras.tree.map_structure(_at_least_float32, outputs)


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
    """For a traced output of probabilities "Sigmoid" or "Softmax", and for any other None."""
    if not tf.is_symbolic_tensor(output):
        return None
    op, found = output.op, ["Sigmoid", "Softmax"]
    while op.type in ("Identity", "Cast", "Reshape", "Squeeze", "StridedSlice"):
        if op.type == "StridedSlice":
            found = ["Sigmoid"]  # A part of a softmax is none.
        op = op.inputs[0].op
    return op.type if op.type in found else None


def input_names(model: keras.Model) -> Any:
    """A functional model's inputs, each replaced by its key or else its name."""
    inputs = model.input
    if isinstance(inputs, dict) and not any(map(keras.tree.is_nested, inputs.values())):
        return {key: key for key in inputs}
    return keras.tree.map_structure(lambda each: each.name, inputs)


def second_stages(model: keras.Model) -> list[FeatureLayer]:
    """The layers that take ids from the input pipeline, where a server gets features."""
    return [layer for layer in feature_layers(model) if layer.calls.takes_ids]


def _as_inputs(model: keras.Model, features: dict[str, Feature]) -> Batch:
    for layer in second_stages(model):
        if not any(key.startswith(layer.calls.id_prefix) for key in features):
            features |= layer.split()[0](features, training=False)
    if isinstance(model, keras.Function):
        names = input_names(model)
        if features.keys() >= set(keras.tree.flatten(names)):
            return keras.tree.map_structure(features.get, names)
    return features


def _at_least_float32(value: tf.Tensor) -> tf.Tensor:
    """Neither NumPy and Arrow nor a server's JSON have all the narrower types."""
    is_half = tf.is_tensor(value) and value.dtype in (tf.float16, tf.bfloat16)
    return tf.cast(value, tf.float32) if is_half else value


def predict(model: keras.Model, input_fn: InputFn, *, keep: Sequence[str] = ()) -> Outputs:
    """What the model's `predict_step` gives for the rows of this worker's dataset, in order.

    Every worker makes the same call, and gets arrays for its own rows, which may be none.

    Args:
        model: A model that was created inside `strategy.scope()`.
        input_fn: As for `fit`. Its dataset must end, and needs no labels.
        keep: Features of a fixed shape, such as an id. With any, the result is a pair: the
            outputs, and a dict of these features.

    >>> columns = [fc.numeric_column("x")]
    >>> input_fn = tfext.data.make_input_fn(pa.table({"x": [1.0, 2.0]}), columns)
    >>> scores, kept = tfext.distribute.predict(tfext.models.linear(columns), input_fn, keep=["x"])
    >>> scores.tolist(), kept["x"].tolist()
    ([[0.5], [0.5]], [[1.0], [2.0]])
    """
    words("keep", keep)
    check_workers_agree(model, "predict")
    strategy = model.distribute_strategy
    data = WorkerInput(strategy, input_fn)
    if data.is_endless:
        raise ValueError("The dataset of input_fn never ends. Predict on one that does.")
    if not model.built:
        raise ValueError(f"Model {model.name!r} has no weights yet. Train or load it first.")
    _check_kept(keep, keras.utils.unpack_x_y_sample_weight(data.dataset.element_spec)[0])

    @tf.autograph.experimental.do_not_convert
    def on_replica(batch: Batch) -> Outputs:
        features = keras.utils.unpack_x_y_sample_weight(widened(batch))[0]
        with collective_scope():
            return score(model, features), {key: features[key] for key in keep}

    batches = data.batches()

    @tf.function(input_signature=[batches.element_spec], autograph=False)
    def step(batch: Batch) -> Outputs:
        return strategy.experimental_local_results(strategy.run(on_replica, args=(batch,)))

    results = [tf.nest.map_structure(np.asarray, own) for batch in batches for own in step(batch)]
    if not results:
        raise ValueError("input_fn gave no batches on any worker.")
    outputs, kept = tf.nest.map_structure(_joined, *results)
    return (outputs, kept) if keep else outputs


def _check_kept(keep: Sequence[str], specs: Batch) -> None:
    specs = specs if isinstance(specs, Mapping) else {}
    for key in keep:
        if key not in specs:
            raise ValueError(
                f"`keep` names {key!r}, which the dataset lacks. Give it to make_input_fn's own "
                f"`keep`. {suggest(key, specs, 'features')}"
            )
        if not isinstance(specs[key], tf.TensorSpec):
            raise ValueError(f"`keep` takes only dense features, and {key!r} is {specs[key]}.")


def _joined(*arrays: np.ndarray) -> np.ndarray:
    filled = [each for each in arrays if len(each)] or arrays[:1]
    if len(shapes := {each.shape[1:] for each in filled}) > 1:
        raise ValueError(
            f"Rows of the shapes {sorted(shapes)} cannot be joined. Give every output and kept "
            "feature one shape in all batches."
        )
    return np.concatenate(filled)
