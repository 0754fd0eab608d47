"""Tells parallel layers that look alike apart, by the columns that feed them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfext._compat.models import all_layers, layers_before
from tfext.migrate._new import New
from tfext.migrate._old import Old


def columns_before(layer: Any) -> frozenset[str]:
    """The names of the columns whose output reaches a layer, in either Keras."""
    inner = [each for outer in [layer, *layers_before(layer)] for each in all_layers(outer)]
    lists = [getattr(x, "feature_columns", getattr(x, "_feature_columns", ())) for x in inner]
    return frozenset(column.name for columns in lists for column in columns)


def feeders(
    new: Sequence[New], old: Sequence[Old], found: Mapping[New, Old | str]
) -> dict[Any, Any]:
    """The columns that feed each weight's layer, as far as the models show them."""
    if not (new and isinstance(model := new[0].layers[0], keras.Function)):
        return {}
    weighted = [layer for layer in model.layers if layer.weights]
    fed = {id(layer): columns_before(layer) for layer in weighted}
    ours = {weight: fed[id(weight.layers[1])] for weight in new if weight.layers[1:]}
    if live := {weight: columns_before(weight.layer) for weight in old if weight.layer}:
        return ours | live

    # A checkpoint has no graph, but numbers its layers in the order that the graph gives them. If
    # the tables and all other pairs stand in the same places in both, so do the layers between.
    def twin(weight: Old) -> Any:
        number = re.fullmatch(r"layer_with_weights-(\d+)", weight.steps[0])
        return weighted[int(number[1])] if number and int(number[1]) < len(weighted) else None

    pairs = {weight: other for weight, other in found.items() if isinstance(other, Old)}
    if any(weight.layers[1:2] != (twin(other),) for weight, other in pairs.items()):
        return {}
    paired = {weight.role for weight in pairs if weight.endings}
    theirs = {weight: fed[id(twin(weight))] for weight in old if twin(weight)}
    return {weight: columns & paired for weight, columns in (ours | theirs).items()}
