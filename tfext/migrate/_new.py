"""The weights of the new model, with what is known about each that the old one may share."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import SharedTable
from tfext._compat import inner_layers, layers_before
from tfext._tables import WEIGHTS
from tfext._training import head_variables
from tfext.layers import FeatureLayer, LinearFeatures, plan_of


@dataclasses.dataclass(eq=False)
class NewWeight:
    """A variable of the new model, or one column's rows of it."""

    layers: tuple[keras.Layer, ...]  # From the model down to the layer that owns it.
    steps: tuple[str, ...]  # The attributes and chosen names that lead to that layer.
    role: str
    shape: tuple[int, ...]
    assign: Callable[[np.ndarray], object]
    variable: tf.Variable
    endings: tuple[str, ...] = ()  # How the old stack's name for a column's variable ends.
    column: str | None = None  # The name of that column.

    @property
    def name(self) -> str:
        return "/".join([*(layer.name for layer in self.layers[1:] or self.layers), self.role])

    @property
    def scopes(self) -> tuple[str, ...]:
        """The names of the layers around it."""
        return tuple(layer.name for layer in self.layers[1:])

    def precedes(self, other: "NewWeight") -> bool:
        """Whether the model must run this weight's layer before the other's."""
        pairs = zip(self.layers, self.layers[1:], other.layers[1:], strict=False)
        for parent, ours, theirs in pairs:
            if ours is not theirs:
                is_chained = isinstance(parent, keras.Function) and ours in layers_before(theirs)
                return is_chained or isinstance(parent, keras.Sequential)
        return False


def new_weights(model: keras.layers.Layer) -> list[NewWeight]:
    """Every weight once, layer by layer."""
    found: dict[tuple[int, int], NewWeight] = {}
    of_heads = set(map(id, head_variables(model)))  # The old stack had nothing like them.
    for layers, steps in _walk((model,), ()):
        layer = layers[-1]
        if isinstance(layer, FeatureLayer):
            for place, new in _of_columns(layer, layers, steps):
                found.setdefault(place, new)
        elif not isinstance(layer, SharedTable):
            inner = {id(weight) for each in inner_layers(layer) for weight in each.weights}
            for weight in layer.weights:
                if id(weight) not in inner and id(weight) not in of_heads:
                    new = NewWeight(
                        layers, steps, weight.name, tuple(weight.shape), weight.assign, weight.value
                    )
                    found.setdefault((id(weight.value), 0), new)
    return list(found.values())


def _walk(
    layers: tuple[keras.Layer, ...], steps: tuple[str, ...]
) -> Iterator[tuple[tuple[keras.Layer, ...], tuple[str, ...]]]:
    """Each layer with those above it, and the attributes and chosen names that lead to it."""
    layer = layers[-1]
    yield layers, steps
    attributes: dict[int, tuple[str, ...]] = {}
    if not isinstance(layer, keras.Sequential | keras.Function):
        own = {key: value for key, value in vars(layer).items() if key != "_layers"}
        attributes = dict(_held(own, ()))
    for inner in inner_layers(layer):
        named = () if is_automatic(inner) else (inner.name,)
        yield from _walk((*layers, inner), (*steps, *attributes.get(id(inner), ()), *named))


def _held(value: Any, path: tuple[str, ...]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The identity of each layer within lists and dicts, and the way to it."""
    if isinstance(value, keras.layers.Layer):
        yield id(value), path
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _held(item, (*path, str(key)))


def is_automatic(layer: keras.layers.Layer) -> bool:
    """Names such as "dense_3" count the layers of a process, and so say nothing about a model."""
    return re.sub(r"_\d+$", "", layer.name).replace("_", "") == type(layer).__name__.lower()


def _of_columns(
    layer: FeatureLayer, layers: tuple[keras.Layer, ...], steps: tuple[str, ...]
) -> Iterator[tuple[tuple[int, int], NewWeight]]:
    """The weights of a feature layer, each with its place in memory."""
    plan = plan_of(layer)
    tables = {(id(rows.table.variable()), rows.start): rows for rows in plan.tables.values()}
    for column, name, variable, rows, shared in plan.named_weights():
        place = id(variable), rows.start if rows else 0
        ending = role = name if column is None else f"{column.name}/{name}"
        shape, assign = tuple(variable.shape), variable.assign
        if column is not None and place in tables:
            shape, assign = tables[place].shape, tables[place].write
            is_main = name == "weights" or not isinstance(layer, LinearFeatures)
            role = column.name if is_main else role  # As `get_table` knows it.
        endings = (shared, f"{shared}/{WEIGHTS}", ending) if shared else (ending,)
        owner = None if column is None else column.name
        yield place, NewWeight(layers, steps, role, shape, assign, variable, endings, owner)
