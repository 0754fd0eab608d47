"""Relates a new model's columns to an old one's, whose names decided the order of their outputs."""

import re
from collections.abc import Iterator, Mapping

import keras
import numpy as np

from tfext._columns import Column, FeatureColumn, Fingerprint, changed_settings, own, settings_of
from tfext._tables import fingerprints
from tfext.layers import FeatureLayer, feature_layers
from tfext.migrate._new import NewWeight
from tfext.migrate._old import OldWeight
from tfext.migrate._warm_layers import OutputMap, moves_after_columns

OldNames = dict[tuple[FeatureLayer, str], str]  # By layer and new name, for renamed columns.
OTHER_ROWS = "the old column has another vocabulary, size, boundaries or hash_key"


def old_column_names(
    model: keras.Layer, names: Mapping[str, str], pairs: Mapping[NewWeight, OldWeight]
) -> OldNames:
    """What the user's `names` say of columns, directly or by pairing their tables."""
    found = {
        (layer, column.name): names[column.name]
        for layer in feature_layers(model)
        for column in layer.feature_columns
        if column.name in names
    }
    for ours, theirs in pairs.items():
        if ours.column is None or len(ours.endings) > 1:  # A shared table has a name of its own.
            continue
        key = ours.layers[-1], ours.column
        scopes = [f"/{spelling.rpartition('/')[0]}" for spelling in theirs.spellings]
        if key in found or not any(scope.endswith(f"/{ours.column}") for scope in scopes):
            given = found.get(key, "")
            is_column = given and any(scope.endswith(f"/{given}") for scope in scopes)
            found[key] = given if is_column else scopes[0].rpartition("/")[2]
    return found


def differing_columns(
    model: keras.Layer, old_columns: list[FeatureColumn], renamed: OldNames
) -> Iterator[tuple[FeatureLayer, str, str]]:
    """Each column that a live old model lacks or has otherwise, with its layer and the reason."""
    earlier: dict[str, list[Column]] = {}
    for column in own(old_columns):
        earlier.setdefault(column.name, []).append(column)
    for layer in feature_layers(model) if earlier else ():
        for column in layer.plan.columns:
            twins = earlier.get(renamed.get((layer, column.name), column.name), [])
            reasons = [_difference(column, twin) for twin in twins]
            if all(reasons):
                yield layer, column.name, reasons[0] if reasons else "no old column has this name"


def _difference(column: Column, old: Column) -> str:
    """Keys may be renamed, and normalizers be written anew, so neither is compared."""
    ours, theirs = (fingerprints.digest(_without_keys(x.fingerprint())) for x in (column, old))
    if ours != theirs:
        return OTHER_ROWS
    now, then = settings_of(column), settings_of(old)
    for name in changed_settings(then, now):
        if not re.search(r"(key|keys\.\d+)$|normalizer_fn", name):
            return f"has {name}={now[name]!r}, but {old.name} has {then[name]!r}"
    return ""


def _without_keys(fingerprint: Fingerprint) -> list[object]:
    parents = [None if isinstance(p, str) else _without_keys(p) for p in fingerprint.parents]
    return [fingerprint.sizes, fingerprint.rule, parents]


def in_new_order(
    model: keras.Layer, renamed: OldNames, values: dict[NewWeight, np.ndarray]
) -> dict[NewWeight, np.ndarray]:
    """The old values, with those that meet the columns' outputs in the order of the new names."""
    maps = [OutputMap(layer, layer, _old_places(layer, renamed)) for layer in feature_layers(model)]
    if isinstance(model, FeatureLayer) or not any(each.has_changed for each in maps):
        return values
    moves = {id(move.new.value): move for move in moves_after_columns(model, model, maps)}
    values = dict(values)
    for weight, value in values.items():
        if (move := moves.get(id(weight.variable))) and move.sources is not None:
            values[weight] = np.take(value, move.sources, move.axis)
    return values


def _old_places(layer: FeatureLayer, renamed: OldNames) -> np.ndarray:
    """The place of each of the layer's outputs when the columns were sorted by their old names."""
    slices = layer.plan.slices
    if not layer.plan.concatenates:
        return np.arange(sum(layer.plan.widths.values()))
    in_old_order = sorted(slices, key=lambda name: renamed.get((layer, name), name))
    return np.argsort(np.r_[tuple(slices[name] for name in in_old_order)])
