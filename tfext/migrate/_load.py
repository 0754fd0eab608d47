"""Checks the pairs, then moves the weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._compat.models import all_layers
from tfext._core.spelling import suggest
from tfext.layers import FeatureLayer
from tfext.migrate._match import match
from tfext.migrate._new import New, new_weights
from tfext.migrate._old import Old, old_weights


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
    source: Any,
    *,
    names: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Report:
    """Fills a Keras 3 model, or one layer, with the weights of an old model.

    Tables are found by column name. Other layers are found by the shapes of their weights, and
    between equals by the names or attributes that you gave them, or by the order in which they
    run. Optimizer state stays behind.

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
    found = _with_names(new, old, names or {})
    pairs, missing = {}, {}
    for weight in new:
        other = found[weight]
        if isinstance(other, str):
            missing[weight.name] = other
        elif other.shape != weight.shape:
            missing[weight.name] = f"has shape {weight.shape}, but {other.name} has {other.shape}"
        else:
            pairs[weight] = other
    used = set(pairs.values())
    unused = {each.name: each.shape for each in old if each not in used and each.shape}
    report = Report({ours.name: theirs.name for ours, theirs in pairs.items()}, missing, unused)
    if not partial and (missing or (unused and isinstance(model, keras.Model))):
        raise ValueError(
            "The models differ, so nothing was changed. Correct the new model, pair weights with "
            f"names={{new: old}}, or pass partial=True to move what matches.\n{report}"
        )
    try:
        values = [other.read() for other in pairs.values()]
    except (tf.errors.OpError, IndexError, RuntimeError) as error:
        raise ValueError(f"{source} is damaged or incomplete: {error}. Copy it again.") from None
    for weight, value in zip(pairs, values, strict=True):
        weight.assign(value)
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with copies of its weights.
    return report


def _with_names(new: list[New], old: list[Old], names: Mapping[str, str]) -> dict[New, Old | str]:
    """Matches within each pair of names, and then the rest."""
    found: dict[New, Old | str] = {}
    claimed = set()
    for new_name, old_name in names.items():
        ours, theirs = _named(new, new_name, "new"), _named(old, old_name, "old")
        found |= {ours[0]: theirs[0]} if len(ours) == len(theirs) == 1 else match(ours, theirs)
        claimed.update(theirs)
    rest = match([w for w in new if w not in found], [w for w in old if w not in claimed])
    return found | rest


def _named(weights: Sequence[Any], part: str, side: str) -> list[Any]:
    exact = [weight for weight in weights if weight.name == part]
    within = [
        w for w in weights if f"/{part}/" in f"/{w.name}/" or part in getattr(w, "scopes", ())
    ]
    if not within:
        steps = sorted(
            {step for weight in weights for step in [weight.name, *weight.name.split("/")]}
        )
        hint = suggest(part, steps, "names")
        raise ValueError(f"names has {part!r}, which is in no {side} weight's name. {hint}")
    return exact or within
