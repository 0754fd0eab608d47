"""The parts of a ready model, made from its arguments and from a Config."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import EmbeddingColumn, FeatureColumn, as_list, convert
from tfext._core import fold, one_of, whole_number
from tfext.config import Config, ScopedSettings
from tfext.layers import DenseFeatures, LinearFeatures
from tfext.models._model import FeatureModel, Sizes, Tasks, sizes_of
from tfext.models._optimizer import DEFAULT_KINDS, SETTINGS, default_optimizer

HIDDEN_UNITS = (128, 64)
Activation: TypeAlias = str | Callable[[tf.Tensor], tf.Tensor] | None


class Assembly:
    """Reads settings in the scopes `wide`, `deep`, `deep/<column>` and `<task>` below `name`."""

    def __init__(
        self, name: str, task: Tasks, num_outputs: Sizes, config: Config | None, shard_tables: bool
    ) -> None:
        self._name, self._task, self._sizes = name, task, sizes_of(task, num_outputs)
        self._settings, self._shards = ScopedSettings(config, name), shard_tables

    def wide(self, columns: Iterable[FeatureColumn]) -> LinearFeatures:
        combiner = self._settings.get(("wide",), "sparse_combiner", "sum")
        units = sum(keras.tree.flatten(self._sizes))
        return LinearFeatures(columns, units, combiner, name="wide", shard_tables=self._shards)

    def dense(self, name: str, columns: Iterable[FeatureColumn], **options: Any) -> DenseFeatures:
        return DenseFeatures(columns, name=name, shard_tables=self._shards, **options)

    def resized(self, columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
        """The columns, with the dimensions that overrides give their embeddings."""

        def resize(given: FeatureColumn) -> FeatureColumn:
            if type(column := convert(given)) is not EmbeddingColumn:
                return given
            scopes = "deep", column.given_name or column.categorical_column.name
            old = column.dimension
            new = self._settings.get(scopes, "dimension", old, whole_number, is_default=False)
            return given if new == old else dataclasses.replace(column, dimension=new)

        return list(map(resize, as_list(columns)))

    def hidden(
        self, hidden_units: Sequence[int], activation: Activation, dropout: float
    ) -> keras.Model | None:
        def get(key: str, value: Any, default: Any, *check: Any) -> Any:
            is_default = type(value) is type(default) and value == default
            return self._settings.get(("deep",), key, value, *check, is_default=is_default)

        widths = get("hidden_units", hidden_units, HIDDEN_UNITS, _widths)
        activation = get("activation", activation, "relu")
        dropout = get("dropout", dropout or 0.0, 0.0, _amount)
        stack = []
        for units in widths:
            stack.append(keras.layers.Dense(units, activation))
            if dropout:
                stack.append(keras.layers.Dropout(dropout))
        return keras.Sequential(stack, name="hidden") if stack else None

    def model(self, **parts: keras.Layer | None) -> FeatureModel:
        """A compiled model of these parts, which are `FeatureModel`'s arguments."""
        model = FeatureModel(**parts, task=self._task, num_outputs=self._sizes, name=self._name)
        options = {}
        if isinstance(self._task, Mapping):
            options["loss_weights"] = {
                name: self._settings.get((name,), "loss_weight", 1.0, _amount)
                for name in self._task
            }
        model.compile({side: self._optimizer(side) for side in model.sides}, **options)
        self._settings.report_slips(stacklevel=3)
        return model

    def _optimizer(self, part: str) -> keras.Optimizer:
        kind = self._settings.get((part,), "optimizer", DEFAULT_KINDS[part], _optimizer_kind)
        default = SETTINGS[kind]["learning_rate"]
        rate = self._settings.get((part,), "learning_rate", default, _amount)
        return default_optimizer(part, kind, learning_rate=rate)


def _widths(name: str, value: object) -> list[int]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(
            f"`{name}` is a list with each layer's width, such as [128, 64]. "
            f"Received: {name}={value!r}"
        )
    return [whole_number(name, units) for units in value]


def _amount(name: str, value: object) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"`{name}` must be a number of at least 0. Received: {name}={value!r}")
    return float(value)


def _optimizer_kind(name: str, value: object) -> str:
    kind = {fold(kind): kind for kind in SETTINGS}.get(fold(str(value)), str(value))
    one_of(name, kind, list(SETTINGS))
    return kind
