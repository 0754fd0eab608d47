"""The patch of `tf.train.Checkpoint.read`, for checkpoints of models that hold a feature layer.

TensorFlow assigns variable after variable until one does not fit, and gives an optimizer whatever
state was saved in the same positions.
"""

import collections
import contextlib
import json
import os
import posixpath
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._compat.models import all_layers, holds, inner_layers, overriding
from tfext._compat.names import private
from tfext._compat.saving import (
    Hooks,
    optimizer_tree,
    optimizers_in,
    reset_later_layers,
    warn_of_other_state,
)

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # The tensor that describes a checkpoint's objects.
_Trackable: Any = tf.__internal__.tracking.Trackable


class SavedObject:
    """A node of the graph of objects in a TF2 checkpoint."""

    def __init__(self, node: Any, objects: list["SavedObject"]) -> None:
        self._node, self._objects = node, objects

    @classmethod
    def root(cls, serialized: bytes) -> "SavedObject":
        """The object that was saved, given the tensor `OBJECT_GRAPH`."""
        module = "tensorflow.core.protobuf.trackable_object_graph_pb2"
        objects: list[SavedObject] = []
        for node in private(module, "TrackableObjectGraph").FromString(serialized).nodes:
            objects.append(cls(node, objects))
        return objects[0]

    def children(self) -> dict[str, "SavedObject"]:
        return {child.local_name: self._objects[child.node_id] for child in self._node.children}

    def variables(self) -> list[tuple[str, str]]:
        """If the object is a variable, its name and the key of its value."""
        attributes = self._node.attributes
        return [(a.full_name, a.checkpoint_key) for a in attributes if a.name == "VARIABLE_VALUE"]

    def at(self, path: str) -> "SavedObject | None":
        """The object that these attributes, joined by slashes, lead to."""
        found: SavedObject | None = self
        for name in filter(None, path.split("/")):
            found = found and found.children().get(name)
        return found


class NoteInCheckpoints(_Trackable):
    """Takes a JSON value into a `tf.train.Checkpoint`, and reads it before any variable.

    The value is the name of a child that holds nothing. A tensor would be missed in checkpoints
    of earlier format versions, and be read only together with the weights.

    Args:
        write: Gives the value.
        read: Gets each saved value, and the one that `write` gives now.
    """

    def __init__(self, write: Callable[[], Any], read: Callable[[Any, Any], None]) -> None:
        for hook in "_trackable_children", "_lookup_dependency":
            private(_Trackable, hook)
        self._write, self._read = write, read
        self._child, self._now = _Trackable(), None

    def _trackable_children(self, save_type: Any = "checkpoint", **unused: Any) -> dict[str, Any]:
        if save_type != "checkpoint":
            return {}
        self._now = self._write()  # A restore asks for the children before it looks them up.
        return {json.dumps(self._now): self._child}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> None:
        """Finds nothing, or TensorFlow would pass over other names of the same child."""
        self._read(json.loads(name), self._now or self._write())


def read_whole(
    hooks: Hooks, read: Callable[..., Any], checkpoint: Any, save_path: Any, options: Any = None
) -> Any:
    found = _keras_objects(checkpoint) if save_path and tf.executing_eagerly() else {}
    models = {path: each for path, each in found.items() if holds(each, hooks.layer)}
    reader = tf.compat.v1.train.NewCheckpointReader(os.fspath(save_path)) if models else None
    if reader is None or not reader.has_tensor(OBJECT_GRAPH):
        return read(checkpoint, save_path, options)
    root = SavedObject.root(reader.get_tensor(OBJECT_GRAPH))
    models = {path: model for path, model in models.items() if root.at(path)}
    has_state = False
    with contextlib.ExitStack() as stack:
        for model in models.values():
            stack.enter_context(hooks.all_or_nothing(model))
            _check_can_wait(model)
            reset_later_layers(model)
        for path, optimizer in found.items():
            if isinstance(optimizer, keras.Optimizer) and (state := _saved_state(root.at(path))):
                if state == _state_of(optimizer):
                    has_state = True
                else:
                    warn_of_other_state(optimizer)
                    stack.enter_context(overriding(optimizer, "_lookup_dependency", _nothing))
        try:
            status = read(checkpoint, save_path, options)
            for model in models.values():
                hooks.finish_load(model)
        except BaseException:
            _forget_deferred(list(found.values()))
            raise
    if not has_state:
        hooks.follow_weights([weight for model in models.values() for weight in model.weights])
    return status


def _keras_objects(checkpoint: tf.train.Checkpoint) -> dict[str, Any]:
    """The outermost layers and optimizers in a checkpoint, by the attributes that lead to them."""
    view = private(private(checkpoint, "_saver"), "_graph_view")
    attached = [(each.name, each.ref) for each in view.attached_dependencies or ()]
    pending, seen, found = collections.deque([("", view.root), *attached]), {}, {}
    while pending:
        path, each = pending.popleft()
        if id(each) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, keras.Layer | keras.Optimizer):
            found[path] = each
            children = optimizers_in(each) if isinstance(each, keras.Layer) else {}
        else:
            children = tf.train.TrackableView.children(each)
        pending += [(posixpath.join(path, name), child) for name, child in children.items()]
    return found


def _check_can_wait(model: keras.Layer) -> None:
    """TensorFlow fills weights that are made later, but not those that Keras makes by tracing."""
    is_default = private("keras.src.utils.python_utils", "is_default")
    for layer in all_layers(model):
        is_traced = not layer.built and is_default(layer.build)
        if is_traced and not all(inner.built for inner in inner_layers(layer)):
            raise ValueError(
                f"{layer.name!r} has no weights yet, and Keras would not fill them from the "
                "checkpoint when it makes them. Call the model on one batch before you restore."
            )


def _saved_state(optimizer: SavedObject | None, path: str = "") -> set[tuple[str, str]]:
    """The paths of the parts that were built, each with the last words of its variables' names."""
    children = optimizer.children() if optimizer else {}
    parts = {name: each for name, each in children.items() if "_iterations" in each.children()}
    if parts:
        return {x for name, part in parts.items() for x in _saved_state(part, f"{path}/{name}")}
    if "_trainable_variables" not in children or not children["_trainable_variables"].children():
        return set()
    variables = children["_variables"].children().values()
    return _last_words(path, [name for each in variables for name, _ in each.variables()])


def _state_of(optimizer: keras.Optimizer) -> set[tuple[str, str]]:
    """As `_saved_state`. A copy of a part that is not built shows what the part will make."""
    found = set()
    for path, part in optimizer_tree(optimizer, ""):
        if optimizers_in(part):
            continue
        if not part.built:
            part = type(part).from_config(part.get_config())
            part.build([keras.Variable("zeros", (2, 2), name="sample")])
        found |= _last_words(path, [variable.name for variable in part.variables])
    return found


def _last_words(path: str, names: list[str]) -> set[tuple[str, str]]:
    """Such as "iteration" and "momentum". A schedule has no variable for the learning rate."""
    words = {name.replace("/", "_").rstrip("_0123456789").rpartition("_")[2] for name in names}
    return {(path, word) for word in words - {"rate"}}


def _nothing(name: str, *cached: object) -> Any:
    """Stands in for each child of an object that is not to be restored."""
    return _Trackable()


def _forget_deferred(objects: list[Any]) -> None:
    """Keeps variables that are made later from being filled by a checkpoint that was refused."""
    for each in objects:
        for inner in tf.train.TrackableView(each).descendants():
            private(inner, "_deferred_dependencies").clear()
