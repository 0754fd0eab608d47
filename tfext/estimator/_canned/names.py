"""The variables of TensorFlow's Estimators, as rows of ours.

A feature layer keeps many columns in one variable, and an Estimator kept one for each. Checkpoints
hold the Estimator's, so they do not depend on how a layer lays out its tables.
"""

import collections
import json
import re
from collections.abc import Mapping

import keras

from tfext._columns import adopt, convert, settings_of, shared_table_of
from tfext._training import NamedTensor
from tfext.layers import FeatureLayer, LinearFeatures, feature_layers


def column_weights(layer: FeatureLayer, scope: str) -> list[NamedTensor]:
    """All weights of a built feature layer. A shared table comes once."""
    found: dict[str, NamedTensor] = {}
    fingerprints, readers = layer.saved_state.row_digests(), collections.Counter[str]()
    for column, name, variable, rows, shared in layer.plan.named_weights():
        if column is None:
            found[name] = NamedTensor(f"{scope}/{name}", variable, rows)
            continue
        is_linear = isinstance(layer, LinearFeatures)
        folder = re.sub(r"[^\w.-]", "_", column.name) if is_linear else column.name
        own = {column.name: fingerprints[column.name]} if column.name in fingerprints else {}
        weight = NamedTensor(f"{scope}/{folder}/{name}", variable, rows, None, column, own)
        if shared:
            alias = f"(.*/)?{re.escape(shared)}(/embedding_weights)?"
            found.setdefault(shared, weight._replace(name=shared, alias=alias))
            continue
        if name == "weights" and (table := shared_table_of(adopt(convert(column)))):
            # TensorFlow 1 numbered the linear weights of a shared table's readers.
            ending = f"_{readers[table.table_name]}" if readers[table.table_name] else ""
            readers[table.table_name] += 1
            weight = weight._replace(alias=re.escape(f"{scope}/{table.table_name}{ending}/weights"))
        if (other := found.setdefault(weight.name, weight)) is not weight:
            raise ValueError(
                f"Columns {other.column.name!r} and {column.name!r} would both be saved as "
                f"{weight.name!r}. Give one of their features another key."
            )
    return list(found.values())


def shared_tables(layer: FeatureLayer) -> set[str]:
    """The names of the tables that the layer's columns share."""
    return {weight.shared for weight in layer.plan.named_weights() if weight.shared}


def column_settings(model: keras.Model) -> dict[str, str]:
    """The arguments, such as a combiner, that decide what the columns make of their rows."""
    return {
        f"{key} of the {layer.name} column {column.name!r}": json.dumps(value)
        for layer in feature_layers(model)
        for column in layer.plan.columns
        for key, value in (settings_of(column) | layer.saved_state.settings).items()
    }


def layer_weights(layer: keras.Layer, scope: str, inputs: Mapping[str, str]) -> list[NamedTensor]:
    """`inputs` has the fingerprints of the columns that the rows of a kernel stand for, if any."""
    return [
        NamedTensor(
            f"{scope}/{weight.name}", weight.value, fingerprints=inputs if weight.ndim == 2 else {}
        )
        for weight in layer.weights
    ]
