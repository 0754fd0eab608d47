"""What the feature layers need from Keras and Keras does not offer in public."""

import contextlib
import inspect
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat.names import private

_GLOBALS = "keras.src.backend.common.global_state"
# Attaches the mask that recurrent and attention layers pick up.
set_mask = private("keras.src.backend.common.masking", "set_keras_mask")
# Whether Keras is calling a model on placeholders, just to build it.
only_shapes_matter = private("keras.src.backend.common.symbolic_scope", "in_symbolic_scope")


@contextlib.contextmanager
def creating_variables() -> Iterator[None]:
    """A scope in which a new variable exists at once, and outside any graph that is being traced.

    While Keras only works out shapes, it would run the initializer for each look at the value.
    """
    get, put = (private(_GLOBALS, f"{verb}_global_attribute") for verb in ("get", "set"))
    before = get("stateless_scope")
    put("stateless_scope", None)
    try:
        with tf.init_scope():
            yield
    finally:
        put("stateless_scope", before)


def enclosing_graphs() -> Iterator[tuple[tf.Graph, bool]]:
    """The graph being traced and those around it, each with whether only branches lie between."""
    graph, is_same_function = tf.compat.v1.get_default_graph(), True
    while isinstance(graph, tf.__internal__.FuncGraph):
        yield graph, is_same_function
        is_same_function &= private(graph, "is_control_flow_graph")
        graph = private(graph, "outer_graph")
    yield graph, is_same_function


def is_recording_gradients() -> bool:
    """Whether a gradient tape is open."""
    return private("tensorflow.python.eager.record", "could_possibly_record")()


class UnsavedVariables(tf.__internal__.tracking.Trackable):  # type: ignore[misc, name-defined]
    """Small float variables on the CPU that neither Keras, a checkpoint nor a strategy knows of.

    Only a SavedModel takes them along, since its functions may read them. A TensorFlow 1 graph
    gets none, because nothing there would initialize them.
    """

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        private(tf.__internal__.tracking.Trackable, "_trackable_children")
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

    def write(self, name: str, values: Any) -> None:
        if name in self._made:
            with tf.init_scope():
                self._made[name].assign(np.asarray(values, np.float32))

    def _trackable_children(self, save_type: Any = "checkpoint", **unused: Any) -> dict[str, Any]:
        return {} if save_type == "checkpoint" else dict(self._made)


def own_variables(layer: keras.layers.Layer) -> list[keras.Variable]:
    """The layer's variables without those of inner layers, in the order that Keras loads them."""
    return [*private(layer, "_trainable_variables"), *private(layer, "_non_trainable_variables")]


def load_variables(layer: keras.layers.Layer, store: Any) -> None:
    """Keras's `load_own_variables`, which would count our other entries as variables."""
    numbered = {key: store[key] for key in list(store.keys()) if key.isdigit()}
    keras.layers.Layer.load_own_variables(layer, numbered)


def restored_objects() -> dict[Any, Any]:
    """A dict that lives as long as the load, clone or `from_config` in progress.

    Keras rebuilds a model layer by layer, and only `load_model` remembers what the layers
    shared. A load may begin before any code of ours runs, so there is no call to wrap. The
    outermost rebuilding call on the stack is the one thing that every route has, and the dict is
    kept among its locals. If Keras ever drops one of those functions, this fails.
    """
    whole = [_code("keras.src.saving.saving_lib", "load_model"), _code(keras.saving, "load_model")]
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


def _code(owner: Any, function: str) -> CodeType:
    return inspect.unwrap(private(owner, function)).__code__


def _in_keras(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith("keras.")


def _rebuilds_a_layer(frame: FrameType) -> bool:
    owner = frame.f_locals.get("cls") if frame.f_code.co_name == "from_config" else None
    return isinstance(owner, type) and issubclass(owner, keras.layers.Layer)
