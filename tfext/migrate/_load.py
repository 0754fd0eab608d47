"""`load_weights`: pairs the weights of an old model with a new one's, checks, and moves them.

Columns' names decide the order of their outputs, so a new name may move the next layer's weights.
"""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import Column, FeatureColumn, Fingerprint, changed_settings, own, settings_of
from tfext._core import suggest
from tfext._tables import fingerprints
from tfext._training import reset_head
from tfext.layers import FeatureLayer, all_or_nothing, feature_layers
from tfext.migrate._match import Matches, match
from tfext.migrate._moves import OutputMap, moves_after_columns
from tfext.migrate._weights import NewWeight, OldWeight, columns_of, new_weights, old_weights
from tfext.optimizers import follow_weights

_Weight = TypeVar("_Weight", NewWeight, OldWeight)
OldNames = dict[tuple[FeatureLayer, str], str]  # By layer and new name, for renamed columns.
_OTHER_ROWS = "the old column has another vocabulary, size, boundaries or hash_key"


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `load_weights` found. Print it to read it.

    >>> tfext.migrate.Report({"dense/kernel": "logits/kernel"}, {}, {})
    1 matched, 0 missing, 0 unused
    matched  dense/kernel <- logits/kernel

    Args:
        matched: The old weight's name, by the new one's.
        missing: Why a new weight has no old one, by its name.
        unused: The shape of each old weight that went nowhere, by its name. Optimizer state and
            scalars, such as the global step, are not listed.
    """

    matched: dict[str, str]
    missing: dict[str, str]
    unused: dict[str, tuple[int, ...]]

    def __repr__(self) -> str:
        counts = len(self.matched), len(self.missing), len(self.unused)
        return "\n".join(
            [
                "{} matched, {} missing, {} unused".format(*counts),
                *(f"missing  {name}: {reason}" for name, reason in self.missing.items()),
                *(f"unused   {name} {shape}" for name, shape in self.unused.items()),
                *(f"matched  {name} <- {old}" for name, old in self.matched.items()),
            ]
        )


def load_weights(
    model: keras.layers.Layer,
    source: tf.Module | str | os.PathLike[str],
    *,
    names: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Report:
    """Fills a Keras 3 model, or one layer, with the weights of an old model.

    Tables are found by column name. Other layers are found by the shapes of their weights, and
    between equals by the names or attributes that you gave them, or by the order in which they
    run. Optimizer state stays behind.

    In a functional model, the columns that feed two like layers also tell them apart; from a file,
    that needs an embedding in each tower, and the towers in their old order. A live model's columns
    must equal the new ones. Open an old `.h5` or `.keras` file with tf_keras first; checkpoints and
    SavedModels need neither tf_keras nor Estimator.

    >>> old = tf.Variable([[3.0], [5.0]], name="day_embedding/embedding_weights")
    >>> path = tf.train.Checkpoint(table=old).write("old")
    >>> day = fc.embedding_column(fc.categorical_column_with_identity("day", 2), 1)
    >>> layer = tfext.layers.DenseFeatures([day])
    >>> report = tfext.migrate.load_weights(layer, path)
    >>> layer({"day": [1]}).numpy()
    array([[5.]], dtype=float32)

    Args:
        model: A model that has been built or called, or a layer.
        source: A tf_keras model or layer, or the path of a SavedModel, of a TF2 or Estimator
            checkpoint, or of a folder whose latest checkpoint is meant.
        names: Pairs that cannot be worked out, new name to old. Each is a weight's name in the
            report, or any part of it between slashes, such as a layer's or a column's name.
            If a column's new name moves it among the outputs, the next layer's weights follow,
            so list a renamed column even if it has no weights.
        partial: Whether to move what matches even though other weights do not.

    Raises:
        ValueError: Unless `partial`, a new weight has no old one of its shape, or `model` is a
            model and an old weight has no place in it. Nothing has changed then, and the
            message holds the report.
    """
    if not isinstance(model, keras.layers.Layer):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"The first argument is the new Keras 3 model or layer, but got a {kind}.")
    if not model.built and not isinstance(model, FeatureLayer):
        raise ValueError(f"{model.name!r} has no weights yet. Call it on one batch first.")
    new, old = new_weights(model), old_weights(source)
    found = _with_names(new, old, _of_weights(names or {}, model, new, old))
    pairs, missing = {}, {}
    for weight in new:
        other = found[weight]
        if isinstance(other, str):
            missing[weight.name] = other
        elif other.shape != weight.shape:
            missing[weight.name] = f"has shape {weight.shape}, but {other.name} has {other.shape}"
        else:
            pairs[weight] = other
    renamed = _old_column_names(model, names or {}, pairs)
    for layer, column, reason in _differing_columns(model, columns_of(source), renamed):
        missing.setdefault(f"{layer.name}/{column}", reason)
        if reason == _OTHER_ROWS:
            pairs = {w: x for w, x in pairs.items() if (w.layers[-1], w.column) != (layer, column)}
    used = set(pairs.values())
    unused = {each.name: each.shape for each in old if each not in used and each.shape}
    report = Report({ours.name: theirs.name for ours, theirs in pairs.items()}, missing, unused)
    if not partial and (missing or (unused and isinstance(model, keras.Model))):
        raise ValueError(
            "The models differ, so nothing was changed. Correct the new model, pair weights with "
            f"names={{new: old}}, or pass partial=True to move what matches.\n{report}"
        )
    values = _in_new_order(model, renamed, {ours: theirs.read() for ours, theirs in pairs.items()})
    with all_or_nothing(model):
        for weight, value in values.items():
            weight.assign(value)
        if any(weight.column is None for weight in values):
            reset_head(model)
        follow_weights([weight.variable for weight in values])
    return report


def _of_weights(
    names: Mapping[str, str], model: keras.Layer, new: list[NewWeight], old: list[OldWeight]
) -> dict[str, str]:
    """The pairs of names, without those that only rename a column with no table of its own."""
    columns = {column.name for layer in feature_layers(model) for column in layer.feature_columns}
    with_tables = {weight.column for weight in new if len(weight.endings) == 1}

    def names_weights(ours: str, theirs: str) -> bool:
        if ours not in columns or ours in with_tables:
            return True
        return bool(_within(new, ours)) and bool(_within(old, theirs))

    return {ours: theirs for ours, theirs in names.items() if names_weights(ours, theirs)}


def _with_names(new: list[NewWeight], old: list[OldWeight], names: Mapping[str, str]) -> Matches:
    """Matches within each pair of names, and then the rest."""
    found: Matches = {}
    claimed = set()
    for new_name, old_name in names.items():
        ours, theirs = _named(new, new_name, "new"), _named(old, old_name, "old")
        found |= {ours[0]: theirs[0]} if len(ours) == len(theirs) == 1 else match(ours, theirs)
        claimed.update(theirs)
    rest = match([w for w in new if w not in found], [w for w in old if w not in claimed])
    return found | rest


def _within(weights: Sequence[_Weight], part: str) -> list[_Weight]:
    """The weights whose names have this part between slashes."""
    return [each for each in weights if f"/{part}/" in f"/{each.name}/" or part in each.scopes]


def _named(weights: Sequence[_Weight], part: str, side: str) -> list[_Weight]:
    exact = [weight for weight in weights if weight.name == part]
    if not (within := _within(weights, part)):
        names = {weight.name for weight in weights}
        steps = sorted(names | {step for name in names for step in name.split("/")})
        hint = suggest(part, steps, "names")
        raise ValueError(f"names has {part!r}, which is in no {side} weight's name. {hint}")
    return exact or within


# How the new model's columns relate to the old one's.


def _old_column_names(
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


def _differing_columns(
    model: keras.Layer, old_columns: list[FeatureColumn], renamed: OldNames
) -> Iterator[tuple[FeatureLayer, str, str]]:
    """Each column that a live old model lacks or has otherwise, with its layer and the reason."""
    earlier: dict[str, list[Column]] = {}
    for column in own(old_columns):
        earlier.setdefault(column.name, []).append(column)
    if not earlier:
        return
    for layer in feature_layers(model):
        for column in layer.plan.columns:
            twins = earlier.get(renamed.get((layer, column.name), column.name), [])
            reasons = [_difference(column, twin) for twin in twins]
            if all(reasons):
                yield layer, column.name, reasons[0] if reasons else "no old column has this name"


def _difference(column: Column, old: Column) -> str:
    """Keys may be renamed, and normalizers be written anew, so neither is compared."""
    ours, theirs = (fingerprints.digest(_without_keys(x.fingerprint())) for x in (column, old))
    if ours != theirs:
        return _OTHER_ROWS
    now, then = settings_of(column), settings_of(old)
    for name in changed_settings(then, now):
        if not re.search(r"(key|keys\.\d+)$|normalizer_fn", name):
            return f"has {name}={now[name]!r}, but {old.name} has {then[name]!r}"
    return ""


def _without_keys(fingerprint: Fingerprint) -> list[object]:
    parents = [None if isinstance(p, str) else _without_keys(p) for p in fingerprint.parents]
    return [fingerprint.sizes, fingerprint.rule, parents]


def _in_new_order(
    model: keras.Layer, renamed: OldNames, values: dict[NewWeight, np.ndarray]
) -> dict[NewWeight, np.ndarray]:
    """The old values, with those that meet the columns' outputs in the order of the new names."""
    maps = [OutputMap(layer, layer, _old_places(layer, renamed)) for layer in feature_layers(model)]
    if isinstance(model, FeatureLayer) or not any(each.has_changed for each in maps):
        return values
    moves = {id(move.new.value): move for move in moves_after_columns(model, model, maps)}
    values = dict(values)
    for weight in values:
        if (move := moves.get(id(weight.variable))) and move.sources is not None:
            for axis in move.axes:
                values[weight] = np.take(values[weight], move.sources, axis)
    return values


def _old_places(layer: FeatureLayer, renamed: OldNames) -> np.ndarray:
    """The place of each of the layer's outputs when the columns were sorted by their old names."""
    slices = layer.plan.slices
    if not layer.plan.concatenates:
        return np.arange(sum(layer.plan.widths.values()))
    in_old_order = sorted(slices, key=lambda name: renamed.get((layer, name), name))
    return np.argsort(np.r_[tuple(slices[name] for name in in_old_order)])
