"""Writes the graph of a `model_fn` as a SavedModel."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext.estimator._graph.saver import mark_as_ours
from tfext.estimator._graph.spec import EstimatorSpec
from tfext.estimator.export import ExportOutput, ServingInputReceiver
from tfext.export import check_servable

_V1 = tf.compat.v1


def write_saved_model(
    folder: str,
    session: _V1.Session,
    spec: EstimatorSpec,
    receiver: ServingInputReceiver,
    saver: _V1.train.Saver,
    as_text: bool,
) -> None:
    """Saves the session's graph and weights, with a signature for each output and receiver."""
    signatures = _signatures(receiver.receiver_tensors, spec.export_outputs)
    for group, inputs in (receiver.receiver_tensors_alternatives or {}).items():
        for name, signature in _signatures(inputs, spec.export_outputs).items():
            signatures[f"{group}:{name}"] = signature
    if not signatures:
        raise ValueError(
            f"None of the export_outputs {list(spec.export_outputs)} can be served from the inputs "
            f"{list(receiver.receiver_tensors)}. Classify and Regress need one input of strings, "
            "and every placeholder that an output reads must be among the receiver's tensors."
        )
    check_servable(session.graph.as_graph_def())
    initialize = spec.scaffold.local_init_op
    builder = _V1.saved_model.Builder(folder)
    builder.add_meta_graph_and_variables(
        session,
        [tf.saved_model.SERVING],
        signatures,
        assets_collection=_V1.get_collection(_V1.GraphKeys.ASSET_FILEPATHS),
        main_op=_V1.train.Scaffold.default_local_init_op() if initialize is None else initialize,
        strip_default_attrs=True,
        saver=saver,
    )
    builder.save(as_text)
    mark_as_ours(os.path.join(folder, "variables", "variables"))


def _signatures(
    inputs: Mapping[str, tf.Tensor], outputs: Mapping[str, ExportOutput]
) -> dict[str, Any]:
    """The signatures that a server could answer. The others are logged and left out."""
    found = {}
    for name, output in outputs.items():
        try:
            signature = output.as_signature_def(inputs)
            _check_servable(signature, inputs)
        except ValueError as error:
            tf.get_logger().info("The signature %r is left out: %s", name, error)
        else:
            found[str(name)] = signature
    return found


def _check_servable(signature: Any, inputs: Mapping[str, tf.Tensor]) -> None:
    if not _V1.saved_model.is_valid_signature(signature):
        raise ValueError("Its outputs have types that its method does not allow.")
    graph = _V1.get_default_graph()
    seen = {each.op for each in tf.nest.flatten(dict(inputs), expand_composites=True)}
    waiting = [graph.get_tensor_by_name(each.name).op for each in signature.outputs.values()]
    while waiting:
        op = waiting.pop()
        if op not in seen:
            if op.type == "Placeholder":
                raise ValueError(f"It needs the placeholder {op.name!r}, which is no input.")
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
