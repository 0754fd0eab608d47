"""The layers inside a model, which Keras lists in public only one level deep."""

from typing import Any


def all_layers(model: Any) -> list[Any]:
    """The model and every layer within it, once each, parents first. Also for tf_keras."""
    return list(model._flatten_layers())
