"""Writes a SavedModel as Estimators did: one TensorFlow 1 graph, with the old signatures.

The network is first saved as a function, and then loaded into the graph that holds the user's
placeholders. Only such a graph can give a signature the methods Classify and Regress.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.estimator._checkpoints import save_op
from tfext.estimator._heads import Head
from tfext.estimator._network import Network
from tfext.estimator._parts import Part
from tfext.estimator.export import ServingInputReceiver
from tfext.export import answers, check_servable, method_of, resources_of

_V1 = tf.compat.v1


def write(
    network: Network,
    head: Head,
    receiver_fn: Callable[[], ServingInputReceiver],
    folder: str,
    as_text: bool,
) -> None:
    with tf.Graph().as_default() as graph:
        receiver = receiver_fn()
    if not isinstance(receiver, ServingInputReceiver):
        raise TypeError(
            "serving_input_receiver_fn must be a function that returns a "
            f"tfext.estimator.export.ServingInputReceiver, but got {receiver!r}."
        )
    with tempfile.TemporaryDirectory() as scratch:
        _save_function(network, receiver.features, scratch)
        with graph.as_default(), _V1.Session() as session:
            loaded = tf.saved_model.load(scratch)
            logits = loaded.logits(tf.nest.flatten(receiver.features, expand_composites=True))
            predictions = {
                key: tf.identity(value, f"head/predictions/{key}")
                for key, value in head.predictions(logits).items()
            }
            signatures = _signatures(receiver.receiver_tensors, predictions)
            for name, tensors in (receiver.receiver_tensors_alternatives or {}).items():
                signatures |= {
                    f"{name}:{k}": v for k, v in _signatures(tensors, predictions).items()
                }
            check_servable(graph.as_graph_def())
            pairs = zip(network.parts, loaded.weights, strict=True)
            saver = _saver([part._replace(variable=variable) for part, variable in pairs])
            session.run(_V1.global_variables_initializer())
            builder = _V1.saved_model.Builder(folder)
            builder.add_meta_graph_and_variables(
                session,
                [tf.saved_model.SERVING],
                signatures,
                assets_collection=graph.get_collection(_V1.GraphKeys.ASSET_FILEPATHS),
                main_op=_V1.tables_initializer(),
                strip_default_attrs=True,
                saver=saver,
            )
            builder.save(as_text)


def _save_function(network: Network, features: Mapping[str, Any], folder: str) -> None:
    specs = tf.nest.map_structure(tf.type_spec_from_value, features)
    flat = tf.nest.flatten(features, expand_composites=True)
    root = tf.Module()
    root.logits = tf.function(
        lambda tensors: network(tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)),
        input_signature=[[tf.TensorSpec(each.shape, each.dtype) for each in flat]],
        autograph=False,
    )
    root.logits.get_concrete_function()  # Columns may make their lookup tables on first use.
    root.weights = [part.variable for part in network.parts]
    with tempfile.TemporaryDirectory() as scratch:
        root.tables = resources_of([tower.layers[0] for tower in network.towers], scratch)
        tf.saved_model.save(root, folder)


def _signatures(inputs: Mapping[str, Any], predictions: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    """Classify and Regress take serialized examples, and so need a single input of strings."""
    found = {"predict": _V1.saved_model.predict_signature_def(inputs, predictions)}
    examples, *others = inputs.values()
    if others or examples.dtype != tf.string:
        return found
    value = predictions.get("predictions", predictions.get("logistic"))
    classes, scores = predictions.get("all_classes"), predictions.get("probabilities")
    for name, outputs in answers(value, classes, scores).items():
        found[name] = _V1.saved_model.predict_signature_def({"inputs": examples}, outputs)
        found[name].method_name = method_of(name)
    return found | {"serving_default": found.get("classification") or found["regression"]}


def _saver(parts: Sequence[Part]) -> Any:
    """Stores the weights under their old names, so that the export can warm start a model."""
    prefix = _V1.placeholder_with_default("model", [], "save/Const")
    with tf.control_dependencies([save_op(prefix, parts, {})]):
        saved = tf.identity(prefix)
    parts = sorted(parts, key=lambda part: part.rows.start if part.rows else 0)
    values = tf.raw_ops.RestoreV2(
        prefix=prefix,
        tensor_names=[part.name for part in parts],
        shape_and_slices=[""] * len(parts),
        dtypes=[part.variable.dtype for part in parts],
    )
    pieces: dict[Any, list[tf.Tensor]] = {}
    for part, value in zip(parts, values, strict=True):
        pieces.setdefault(part.variable.ref(), []).append(value)
    restore = tf.group(
        [key.deref().assign(tf.concat(each, 0), read_value=False) for key, each in pieces.items()]
    )
    described = _V1.train.SaverDef(
        filename_tensor_name=prefix.name,
        save_tensor_name=saved.name,
        restore_op_name=restore.name,
        version=_V1.train.SaverDef.V2,
    )
    return _V1.train.Saver(saver_def=described)
