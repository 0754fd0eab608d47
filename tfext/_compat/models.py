"""The structure of models, which is public only in part."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from tfext._compat.names import private


def all_layers(model: keras.layers.Layer) -> list[Any]:
    """The model and every layer within it, once each, parents first."""
    return list(private(model, "_flatten_layers")())


def holds(model: object, kind: type) -> bool:
    """Whether an object is a layer of that kind, or a model with one."""
    # A functional model that is still being made knows its layers only as operations.
    parts = [model, *getattr(model, "operations", ())]
    layers = (part for part in parts if isinstance(part, keras.layers.Layer))
    return any(isinstance(inner, kind) for layer in layers for inner in all_layers(layer))


def inner_layers(layer: keras.layers.Layer) -> list[Any]:
    """The layers directly within a layer. A functional model's come after those they read."""
    return list(private(layer, "_flatten_layers")(include_self=False, recursive=False))


def layers_before(layer: Any) -> list[Any]:
    """The layers that a layer's input derives from, in a functional model of either Keras."""
    kind = "operation" if isinstance(layer, keras.Operation) else "layer"
    pending = list(private(layer, "_inbound_nodes"))
    seen: dict[int, Any] = {}
    while pending:
        parents = [node for node in private(pending.pop(), "parent_nodes") if id(node) not in seen]
        seen |= {id(node): private(node, kind) for node in parents}
        pending += parents
    return [each for each in seen.values() if kind == "layer" or isinstance(each, keras.Layer)]


def build_for(model: keras.Model, batch: Any) -> None:
    """Builds the model, its loss, metrics and optimizer from the shapes and dtypes in `batch`."""
    with model.distribute_strategy.scope():
        private(model, "_symbolic_build")(data_batch=batch)


def build_on(model: keras.Model, features: Any) -> None:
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


@contextlib.contextmanager
def overriding(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives one object another attribute or method meanwhile, unseen by Keras's tracking."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
