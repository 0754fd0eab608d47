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
    """Lets functional models that hold such a layer have features to spare, as Keras 3.16 does.

    Earlier versions pair a dict's values with the inputs by position, so that one extra key feeds
    every later feature to its neighbour (keras-team/keras 23258). Some also refuse an input that
    no column reads.
    """
    if tuple(map(int, keras.version().split(".")[:2])) >= (3, 16):
        return
    standardize, connect = Functional._standardize_inputs, keras.Function.__init__

    def holds_one(model: Any) -> bool:
        layers = [each for each in model.operations if isinstance(each, keras.layers.Layer)]
        return any(isinstance(inner, layer_class) for each in layers for inner in all_layers(each))

    @functools.wraps(standardize)
    def by_key(model: Any, inputs: Any) -> Any:
        declared = model._inputs_struct
        are_dicts = isinstance(inputs, dict) and isinstance(declared, dict)
        if are_dicts and inputs.keys() > declared.keys() and holds_one(model):
            inputs = {key: inputs[key] for key in declared}
        return standardize(model, inputs)

    @functools.wraps(connect)
    def with_unread_inputs(model: Any, *args: Any, **kwargs: Any) -> None:
        try:
            connect(model, *args, **kwargs)
        except ValueError as error:  # This check comes last, so the model is complete.
            if str(error) != "`inputs` not connected to `outputs`" or not holds_one(model):
                raise

    Functional._standardize_inputs, keras.Function.__init__ = by_key, with_unread_inputs
