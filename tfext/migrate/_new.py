"""The weights of the new model, with what is known about each that the old one may share."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from tfext._columns import Column, SharedTable, shared_table_of
from tfext._compat.models import inner_layers, layers_before
from tfext._tables import WEIGHTS
from tfext.layers import FeatureLayer, LinearFeatures, plan_of


@dataclasses.dataclass(eq=False)
class New:
    """A variable of the new model, or one column's rows of it."""

    layers: tuple[Any, ...]  # From the model down to the layer that owns it.
    steps: tuple[str, ...]  # The attributes and chosen names that lead to that layer.
    role: str
    shape: tuple[int, ...]
    assign: Callable[[np.ndarray], Any]
    endings: tuple[str, ...] = ()  # How the old stack's name for a column's variable ends.

    @property
    def name(self) -> str:
        return "/".join([*(layer.name for layer in self.layers[1:] or self.layers), self.role])

    def precedes(self, other: "New") -> bool:
        """Whether the model must run this weight's layer before the other's."""
        pairs = zip(self.layers, self.layers[1:], other.layers[1:], strict=False)
        for parent, ours, theirs in pairs:
            if ours is not theirs:
                is_chained = isinstance(parent, keras.Function) and ours in layers_before(theirs)
                return is_chained or isinstance(parent, keras.Sequential)
        return False


def new_weights(model: keras.layers.Layer) -> list[New]:
    """Every weight once, layer by layer."""
    found: dict[Any, New] = {}
    for layers, steps in _walk((model,), ()):
        layer = layers[-1]
        if isinstance(layer, FeatureLayer):
            for place, *details in _of_columns(layer):
                found.setdefault(place, New(layers, steps, *details))
        elif not isinstance(layer, SharedTable):
            inner = {id(weight) for each in inner_layers(layer) for weight in each.weights}
            for weight in layer.weights:
                if id(weight) not in inner:
                    new = New(layers, steps, weight.name, tuple(weight.shape), weight.assign)
                    found.setdefault((id(weight), 0), new)
    return list(found.values())


def _walk(layers: tuple[Any, ...], steps: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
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


def _old_table_names(column: Column) -> tuple[str, ...]:
    own = f"{column.name}/{WEIGHTS}"
    if shared := shared_table_of(column):
        return shared.table_name, f"{shared.table_name}/{WEIGHTS}", own
    return (own,)


def _of_columns(layer: FeatureLayer) -> Iterator[tuple[Any, ...]]:
    """Each weight's place in memory, followed by the last fields of `New`."""
    columns = {column.name: column for column in layer.plan.columns}
    for role, rows in plan_of(layer).tables.items():
        is_linear = isinstance(layer, LinearFeatures) and role in columns
        column = columns.get(role) or columns[role.removesuffix(f"/{WEIGHTS}")]
        endings = (f"{role}/weights",) if is_linear else _old_table_names(column)
        yield (id(rows.table.variable()), rows.start), role, rows.shape, rows.write, endings
    others = [
        (f"{column.name}/{name}", variable)
        for column, variables in layer.plan.state.variables.items()
        for name, variable in variables.items()
        if column is not None
    ]
    if isinstance(layer, LinearFeatures):
        others.append(("bias_weights", layer.bias))
    for role, variable in others:
        yield (id(variable.value), 0), role, tuple(variable.shape), variable.assign, (role,)
