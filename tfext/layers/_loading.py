"""What makes a load into a whole model right, or else leaves the model as it was."""

import collections
import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import Column, Settings, adopt, changed_settings, decode, settings_of
from tfext._compat import all_layers
from tfext._tables import copies, shard_of
from tfext._tables import fingerprints as digests
from tfext.layers._base import FeatureLayer, feature_layers, plan_of
from tfext.layers._saving import Fingerprints
from tfext.optimizers import optimizers_in, parts_of


@contextlib.contextmanager
def all_or_nothing(model: keras.Layer) -> Iterator[None]:
    """A block that loads weights, and then `finish_load`. If either raises, all is put back.

    It holds a copy of the variables meanwhile. Sharded tables have no room for one and are left
    out, so whoever loads them checks them first, and writes them last.
    """
    layers = _built_layers(model)
    attributes = [(layer, dict(vars(layer))) for layer in all_layers(model)]
    values = [(variable, variable.read_value()) for variable in _local_variables(model)]
    states = [(x, x.plan.inputs.get_state(), x.saved_state.held_files()) for x in layers]
    for layer in layers:
        layer.saved_state.unchecked = None
    try:
        yield
        finish_load(model)
    except BaseException:
        for variable, value in values:
            variable.assign(value)
        for layer, before in attributes:
            vars(layer).update(before)
        for layer, inputs, files in states:
            layer.saved_state.unchecked = None
            layer.plan.inputs.set_state(inputs)
            layer.saved_state.restore_held(files)
        raise


def finish_load(model: keras.Layer) -> None:
    """Follows the assignment of weights, and refuses those that were saved for other settings."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with copies of its weights.
    for layer in _built_layers(model):
        layer.saved_state.check_settings()


def fingerprints(model: keras.Layer) -> dict[str, Any]:
    """What a model's columns mean, as JSON values that do not depend on how tables are stored."""
    found: dict[str, Any] = {"rows": {}, "settings": {}, "samples": {}}
    for number, layer in enumerate(_built_layers(model)):
        rows = {column.name: digests.digest(column.fingerprint()) for column in layer.plan.columns}
        for kind, by_column in layer.saved_state.described(rows).to_json().items():
            found[kind] |= {f"{name} (layer {number})": x for name, x in by_column.items()}
    return found


def check_fingerprints(saved: Mapping[str, Any], model: keras.Layer) -> None:
    """Refuses a model whose weights, which are loaded by now, had other `fingerprints`."""
    before, now = Fingerprints.from_json(saved), Fingerprints.from_json(fingerprints(model))
    rows_now = _by_layer(now.rows)
    for layer, rows in _by_layer(before.rows).items():
        digests.check(rows, rows_now[layer])
    before.check_settings(now)


def _by_layer(rows: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The digests of each layer under its columns' own names, which an error is to give."""
    found = collections.defaultdict[str, dict[str, str]](dict)
    for key, digest in rows.items():
        name, _, layer = key.rpartition(" (layer ")
        found[layer][name] = digest
    return found


def check_earlier_columns(config: bytes, model: keras.Layer) -> None:
    """Compares a model's columns with those in the config of a `.keras` file before version 3.

    The weights of such a file do not say what settings they were trained with.
    """
    earlier: dict[str, list[tuple[Column, Settings]]] = collections.defaultdict(list)

    def note_layer(entry: dict[str, Any]) -> dict[str, Any]:
        if "feature_columns" in entry and entry.get("format_version", 1) < 3:
            for each in entry["feature_columns"]:
                with contextlib.suppress(TypeError, ValueError):  # For an unknown function.
                    column = adopt(decode(each))
                    earlier[column.name].append((column, entry))
        return entry

    json.loads(config, object_hook=note_layer)
    for layer in _built_layers(model):
        for column in layer.plan.columns:
            # Several layers may have had a column of this name.
            twins = [_settings(old, layer, entry) for old, entry in earlier[column.name]]
            now = _settings(column, layer, {}) if twins else {}
            if twins and all(changed_settings(twin, now) for twin in twins):
                before = Fingerprints({}, {column.name: twins[0]})
                before.check_settings(Fingerprints({}, {column.name: now}))


def _settings(column: Column, layer: FeatureLayer, config: Settings) -> Settings:
    """A column's settings in the layer, or in one whose arguments were those in `config`."""
    shared = {key: config.get(key, value) for key, value in layer.saved_state.settings.items()}
    return settings_of(column) | shared | {"fingerprint": digests.digest(column.fingerprint())}


def _built_layers(model: keras.Layer) -> list[FeatureLayer]:
    """The feature layers. Those of a model are built if they are not yet."""
    layers = feature_layers(model)
    if isinstance(model, keras.Model) and not all(layer.built for layer in layers):
        with model.distribute_strategy.scope():
            for layer in layers:
                plan_of(layer)
    return layers


def _local_variables(model: keras.Layer) -> list[tf.Variable]:
    """The model's and its optimizers', as this worker holds them: reading asks no other worker."""
    optimizers = [each for layer in all_layers(model) for each in optimizers_in(layer).values()]
    parts = [part for optimizer in optimizers for part in parts_of(optimizer)]
    held = {id(v): v.value for owner in (model, *parts) for v in owner.variables}
    return [copy for each in held.values() if not shard_of(each) for copy in copies(each)]
