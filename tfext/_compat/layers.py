"""What tfext needs of Keras's layers and models, and Keras does not offer in public."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import keras
import tensorflow as tf

from tfext._compat.names import overriding, private

_GLOBALS = private("keras.src.backend.common", "global_state")
# Attaches the mask that recurrent and attention layers pick up.
set_mask = private("keras.src.backend.common.masking", "set_keras_mask")
# Whether Keras is calling a model on placeholders, just to build it.
only_shapes_matter = private("keras.src.backend.common.symbolic_scope", "in_symbolic_scope")


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer within it, once each, parents first."""
    return list(private(model, "_flatten_layers")())


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers directly within a layer. A functional model's come after those they read."""
    return list(private(layer, "_flatten_layers")(include_self=False, recursive=False))


def layers_before(layer: keras.Layer | tf.Module) -> list[keras.Layer | tf.Module]:
    """The layers that a layer's input derives from, in a functional model of either Keras."""
    kind = "operation" if isinstance(layer, keras.Operation) else "layer"
    pending = list(private(layer, "_inbound_nodes"))
    seen: dict[int, keras.Operation | tf.Module] = {}
    while pending:
        parents = [node for node in private(pending.pop(), "parent_nodes") if id(node) not in seen]
        seen |= {id(node): private(node, kind) for node in parents}
        pending += parents
    return [each for each in seen.values() if kind == "layer" or isinstance(each, keras.Layer)]


def build_for(model: keras.Model, batch: object) -> None:
    """Builds the model, its loss, metrics and optimizer from the shapes and dtypes in `batch`."""
    with model.distribute_strategy.scope():
        private(model, "_symbolic_build")(data_batch=batch)


def build_on(model: keras.Model, features: object) -> None:
    """Builds the model alone, as `build_for` would, from a nest of `keras.KerasTensor`s."""
    private("keras.src.backend", "compute_output_spec")(model, features, training=False)


@contextlib.contextmanager
def without_gpu_ops(model: keras.Layer) -> Iterator[None]:
    """Meanwhile the model is traced as if Keras saw no GPU, so that any server can run it."""
    convolutions = private("keras.src.backend.tensorflow", "nn")
    with contextlib.ExitStack() as stack:
        stack.enter_context(overriding(convolutions, "_cpu_only", lambda: True))
        for layer in all_layers(model):
            if isinstance(layer, keras.layers.LSTM | keras.layers.GRU):
                stack.enter_context(overriding(layer, "use_cudnn", False))
        yield


def own_variables(layer: keras.layers.Layer) -> list[keras.Variable]:
    """The layer's variables without those of inner layers, in the order that Keras loads them."""
    return [*private(layer, "_trainable_variables"), *private(layer, "_non_trainable_variables")]


@contextlib.contextmanager
def creating_variables() -> Iterator[None]:
    """A scope in which a new variable exists at once, and outside any graph that is being traced.

    While Keras only works out shapes, it would run the initializer for each look at the value.
    """
    with _keras_global("stateless_scope", None), tf.init_scope():
        yield


@contextlib.contextmanager
def creating_state() -> Iterator[None]:
    """A scope that runs at once, and whose variables the function being traced does not hear of.

    A `tf.function` that has created a variable is traced a second time.
    """

    def unheard(create: Callable[..., tf.Variable], **options: object) -> tf.Variable:
        return create(**options | {"experimental_enable_variable_lifting": False})

    with tf.init_scope(), tf.variable_creator_scope(unheard):
        yield


def fresh_layer_names() -> AbstractContextManager[None]:
    """Numbers Keras 3's layers anew for a while, so that each graph has the same variable names."""
    return _keras_global("object_name_uids", collections.defaultdict(int))


@contextlib.contextmanager
def _keras_global(key: str, value: object) -> Iterator[None]:
    earlier = _GLOBALS.get_global_attribute(key)
    _GLOBALS.set_global_attribute(key, value)
    try:
        yield
    finally:
        _GLOBALS.set_global_attribute(key, earlier)
