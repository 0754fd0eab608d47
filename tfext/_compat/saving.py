"""What layers and models keep in Keras's files and in checkpoints, beside their variables."""

import contextlib
import inspect
import json
import math
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfext._compat.names import overriding, private
from tfext._compat.variables import refuse_files, shard_of, without_copy

Store: TypeAlias = Any  # One of Keras's stores of arrays, whose classes are private.

_FILES = "keras.src.saving.saving_lib"
OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # The tensor that describes a checkpoint's objects.
_Trackable: Any = tf.__internal__.tracking.Trackable


class ResumingModel(keras.Model):
    """A model whose `load_weights` builds its optimizer, if the file has the state for that."""


class LaterLayer(keras.Layer):
    """A layer that files of earlier format versions lack. Loading one of those resets it."""

    def reset(self) -> None:
        """Makes the model compute as it did without this layer."""
        raise NotImplementedError


def save_text(store: Store, key: str, text: str) -> None:
    """Adds a note to a store. A user chooses `max_shard_size` for the weights, and not for this."""
    is_sharded = isinstance(store, private(_FILES, "ShardedH5IOStore"))
    with overriding(store, "max_shard_size", math.inf) if is_sharded else contextlib.nullcontext():
        store[key] = np.frombuffer(text.encode(), np.uint8)


def save_without_copies(variables: Sequence[keras.Variable], store: Store) -> None:
    """Does what `save_own_variables` does, which holds two copies of each table as it writes."""
    is_one_file = type(store) is private(_FILES, "H5IOStore")
    for position, variable in enumerate(variables):
        key = str(position)
        if shard_of(variable):
            refuse_files()
        if is_one_file and variable.dtype == "float32" and variable.ndim:
            store[key] = np.zeros(0)  # The store makes its HDF5 group on the first write.
            del store[key]
            view = memoryview(without_copy(variable.value))
            private(store, "_h5_entry_group")[key] = np.asarray(view)
        else:
            store[key] = variable.numpy()


def load_variables(layer: keras.layers.Layer, store: Store) -> None:
    """Keras's `load_own_variables`, which would count our other entries as variables."""
    numbered = {key: store[key] for key in list(store.keys()) if key.isdigit()}
    keras.layers.Layer.load_own_variables(layer, numbered)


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

    def _trackable_children(
        self, save_type: str = "checkpoint", **unused: object
    ) -> dict[str, object]:
        if save_type != "checkpoint":
            return {}
        self._now = self._write()  # A restore asks for the children before it looks them up.
        return {json.dumps(self._now): self._child}

    def _lookup_dependency(self, name: str, cached_dependencies: object = None) -> None:
        """Finds nothing, or TensorFlow would pass over other names of the same child."""
        self._read(json.loads(name), self._now or self._write())


class UnsavedVariables(_Trackable):
    """Small float variables on the CPU that neither Keras, a checkpoint nor a strategy knows of.

    Only a SavedModel takes them along, since its functions may read them. A TensorFlow 1 graph
    gets none, because nothing there would initialize them.
    """

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        private(_Trackable, "_trackable_children")
        self._shapes, self._made = shapes, dict[str, tf.Variable]()
        # tf.Variable itself would ask the strategy, which would keep one for each replica.
        plain = private("tensorflow.python.ops.resource_variable_ops", "ResourceVariable")
        with tf.init_scope(), tf.device("CPU:0"):
            self.exist = tf.executing_eagerly()
            for name, shape in shapes.items():
                if self.exist and all(shape):
                    self._made[name] = plain(np.zeros(shape, np.float32), False, name=name)

    def __getitem__(self, name: str) -> tf.Variable:
        return self._made[name]

    def read(self, name: str) -> np.ndarray:
        """A variable's present value, even while a function is traced."""
        if name not in self._made:
            return np.zeros(self._shapes[name])
        with tf.init_scope():
            return self._made[name].numpy()

    def write(self, name: str, values: npt.ArrayLike) -> None:
        if name in self._made:
            with tf.init_scope():
                self._made[name].assign(np.asarray(values, np.float32))

    def _trackable_children(
        self, save_type: str = "checkpoint", **unused: object
    ) -> dict[str, object]:
        return {} if save_type == "checkpoint" else dict(self._made)


def restored_objects() -> dict[Any, Any]:
    """A dict that lives as long as the load, clone or `from_config` in progress.

    Keras rebuilds a model layer by layer, and only `load_model` remembers what the layers
    shared. A load may begin before any code of ours runs, so there is no call to wrap. The
    outermost rebuilding call on the stack is the one thing that every route has, and the dict is
    kept among its locals. If Keras ever drops one of those functions, this fails.
    """
    whole = [_code(_FILES, "load_model"), _code(keras.saving, "load_model")]
    whole.append(_code(keras.models, "clone_model"))
    part = _code(keras.saving, "deserialize_keras_object")
    outermost = None
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code in whole or frame.f_code is part or _rebuilds_a_layer(frame):
            outermost = frame
        if frame.f_code in whole and not _in_keras(frame.f_back):
            break
        frame = frame.f_back
    return {} if outermost is None else outermost.f_locals.setdefault("tfext restored", {})


def _code(owner: object, function: str) -> CodeType:
    return inspect.unwrap(private(owner, function)).__code__


def _in_keras(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith("keras.")


def _rebuilds_a_layer(frame: FrameType) -> bool:
    owner = frame.f_locals.get("cls") if frame.f_code.co_name == "from_config" else None
    return isinstance(owner, type) and issubclass(owner, keras.layers.Layer)
