"""What a ready model shows of itself: its tasks, its columns and its layers."""

import math
from collections.abc import Iterator

import keras

from tfext._compat import inner_layers
from tfext._core import TextTable, show, some
from tfext._training import HeadModel, LabelScale, TaskHead
from tfext.layers import feature_layers


def overview(model: HeadModel) -> TextTable:
    """A line for each task."""
    rows = [
        [task or "", head.kind, head.logits_dimension, _classes(head)]
        for task, head in model.head.tasks.items()
    ]
    skipped = int(None in model.head.tasks)  # A lone task has no name.
    headers = ["Name", "Task", "Outputs", "Classes"][skipped:]
    return TextTable(f"Model {model.name!r}", headers, [row[skipped:] for row in rows])


def column_tables(model: HeadModel) -> list[TextTable]:
    """A line for each column of each feature layer."""
    return [layer.describe() for layer in feature_layers(model)]


def layer_table(model: HeadModel) -> TextTable:
    """A line for each layer, below the one that holds it."""
    total, trainable = _count(model.weights), _count(model.trainable_weights)
    notes = [f"{total:,} weights, of which {trainable:,} train."]
    return TextTable("Layers", ["Layer", "Kind", "Weights"], list(_layers_in(model, "")), notes)


def _layers_in(parent: keras.Layer, indent: str) -> Iterator[list[str]]:
    for layer in inner_layers(parent):
        if not isinstance(layer, keras.layers.InputLayer | LabelScale):
            yield [indent + layer.name, _kind(layer), f"{_count(layer.weights):,}"]
            yield from _layers_in(layer, indent + "  ")


def _kind(layer: keras.Layer) -> str:
    name = type(layer).__name__
    if isinstance(layer, keras.layers.Dense):
        is_linear = layer.activation is keras.activations.linear
        activation = keras.activations.serialize(layer.activation)
        shown = f", {activation}" if isinstance(activation, str) and not is_linear else ""
        return f"{name}({layer.units}{shown})"
    return f"{name}({layer.rate})" if isinstance(layer, keras.layers.Dropout) else name


def _classes(head: TaskHead) -> str:
    return some(map(show, head.classes), 10) if head.classes else ""


def _count(weights: list[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)
