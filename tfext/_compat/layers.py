"""What the feature layers need from Keras and Keras does not offer in public."""

import contextlib
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras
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
    shared. The outermost rebuilding call on the stack is the one thing that every route has,
    so the dict is kept among its locals.
    """
    outermost = None
    frame = inspect.currentframe()
    while frame is not None:
        name = frame.f_code.co_name
        if _in_keras(frame) and name in ("load_model", "clone_model"):
            outermost = frame
            if not _in_keras(frame.f_back):
                break
        elif name == "deserialize_keras_object" or _rebuilds_a_layer(frame):
            outermost = frame
        frame = frame.f_back
    return {} if outermost is None else outermost.f_locals.setdefault("tfext restored", {})


def _in_keras(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith("keras.")


def _rebuilds_a_layer(frame: FrameType) -> bool:
    owner = frame.f_locals.get("cls") if frame.f_code.co_name == "from_config" else None
    return isinstance(owner, type) and issubclass(owner, keras.layers.Layer)
