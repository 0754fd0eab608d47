"""The structure of models and checkpoints, which is public only in part."""

from typing import Any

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
