"""What the checkpoint of a model with `shard_tables=True` says about itself, as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import shard_of
from tfext._compat.models import all_layers
from tfext._tables import Table, whole_shape
from tfext._tables.fingerprints import digest
from tfext.layers import FeatureLayer, plan_of

KEY = "notes/.ATTRIBUTES/py_state"


def feature_layers(model: keras.Model) -> list[FeatureLayer]:
    return [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]


def asks_for_shards(model: keras.Model) -> bool:
    return any(layer.shard_tables for layer in feature_layers(model))


def tables_of(model: keras.Model) -> list[Table]:
    tables = [
        rows.table for layer in feature_layers(model) for rows in plan_of(layer).tables.values()
    ]
    return list({id(table.variable()): table for table in tables}.values())


def meanings(model: keras.Model) -> dict[str, str]:
    """Unlike a layer's own fingerprints, these do not depend on how tables are stored."""
    return {
        f"{column.name} (layer {number})": digest(column.fingerprint())
        for number, layer in enumerate(feature_layers(model))
        for column in layer.plan.columns
    }


class Notes(tf.train.experimental.PythonState):
    def __init__(
        self, model: keras.Model, variables: Mapping[str, tf.Variable], batch: Any
    ) -> None:
        self._model, self._variables = model, variables
        self._inputs = tf.nest.map_structure(
            lambda spec: keras.KerasTensor(spec.shape, spec.dtype.name),
            keras.utils.unpack_x_y_sample_weight(batch)[0],
        )

    def serialize(self) -> str:
        keys = {id(variable): key for key, variable in self._variables.items()}
        shares = {key: each for key, each in self._variables.items() if shard_of(each)}
        tables = [
            {
                "columns": [part.name for part in table.specs],
                "keys": [keys[id(table.variable(suffix))] for suffix in table.suffixes],
            }
            for table in tables_of(self._model)
        ]
        notes = {
            "workers": self._model.distribute_strategy.num_replicas_in_sync if shares else 0,
            "shapes": {key: whole_shape(variable) for key, variable in shares.items()},
            "tables": tables,
            "meanings": meanings(self._model),
            "inputs": keras.saving.serialize_keras_object(self._inputs),
            "forms": [layer.plan.inputs.get_state() for layer in feature_layers(self._model)],
        }
        return json.dumps(notes)

    def deserialize(self, string_value: Any) -> None:
        """`Saved` reads them before anything is restored."""
