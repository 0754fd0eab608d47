"""The structure of models and checkpoints, which is public only in part."""

import functools
from typing import Any

import keras
from keras.src.models.functional import Functional
from tensorflow.core.protobuf import trackable_object_graph_pb2


def all_layers(model: Any) -> list[Any]:
    """The model and every layer within it, once each, parents first."""
    return list(model._flatten_layers())


def inner_layers(layer: Any) -> list[Any]:
    """The layers directly within a layer. A functional model's come after those they read."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def reads_from(later: Any, earlier: Any) -> bool:
    """Whether, in a functional model, a layer's input derives from another's output."""
    pending = list(later._inbound_nodes)
    seen: set[int] = set()
    while pending:
        parents = [node for node in pending.pop().parent_nodes if id(node) not in seen]
        if any(node.operation is earlier for node in parents):
            return True
        seen.update(map(id, parents))
        pending += parents
    return False


def object_graph(serialized: bytes) -> Any:
    """The nodes of a TF2 checkpoint's graph of objects, the root first."""
    return trackable_object_graph_pb2.TrackableObjectGraph.FromString(serialized).nodes


@functools.cache
def ignore_extra_keys(layer_class: type) -> None:
    """Makes functional models that hold such a layer drop the keys that they have no input for.

    Keras does so itself from 3.16. Before, it paired a dict's values with the inputs by position,
    so that one extra key fed every later feature to its neighbour (keras-team/keras 23258).
    """
    if tuple(map(int, keras.version().split(".")[:2])) >= (3, 16):
        return
    standardize = Functional._standardize_inputs

    @functools.wraps(standardize)
    def by_key(model: Any, inputs: Any) -> Any:
        declared = model._inputs_struct
        are_dicts = isinstance(inputs, dict) and isinstance(declared, dict)
        has_extras = are_dicts and inputs.keys() > declared.keys()
        if has_extras and any(isinstance(layer, layer_class) for layer in all_layers(model)):
            inputs = {key: inputs[key] for key in declared}
        return standardize(model, inputs)

    Functional._standardize_inputs = by_key
