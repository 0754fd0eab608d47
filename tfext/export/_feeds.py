"""The form in which a model takes each of its features."""

import dataclasses
import itertools
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import fields
from tfext._core.fields import ABSENT_ID, Field, absent
from tfext._core.tensors import missing_feature
from tfext.layers import FeatureLayer, feature_layers


@dataclasses.dataclass(frozen=True)
class Feed:
    """One feature: as a `tf.Example` holds it, which `field` says, and as the model takes it."""

    field: Field
    layout: str  # "dense", "sparse" or "ragged".
    dtype: tf.DType
    row: tuple[Any, ...]  # One row's shape, with None for an open size.
    is_exact: bool  # The model takes no other form.
    was_single: bool  # Its rows may be of any width, but held one value in training.

    @property
    def keeps_padding(self) -> bool:
        """Whether the model tells the padding from the values by itself."""
        return self.layout == "dense" or self.field.keeps_padding or self.field.shape is not None

    @property
    def hides_padding(self) -> bool:
        """Whether padding would count as steps, as it does among integers, and can be spared."""
        return self.field.keeps_padding and self.dtype.is_integer and not self.is_exact

    def padding(self, dtype: tf.DType) -> tf.Tensor:
        """What fills the short rows of a request."""
        if self.keeps_padding or ABSENT_ID not in self.field.listed:
            return absent(dtype)
        unlisted = (n for n in itertools.count(ABSENT_ID, -1) if n not in self.field.listed)
        return tf.constant(next(unlisted), dtype)


def input_names(model: keras.Model) -> Any:
    """A functional model's inputs, each replaced by its key or else its name."""
    inputs = model.input
    if isinstance(inputs, dict) and not any(map(keras.tree.is_nested, inputs.values())):
        return {key: key for key in inputs}
    return keras.tree.map_structure(lambda each: each.name, inputs)


def second_stages(model: keras.Model) -> list[FeatureLayer]:
    """The layers that take ids from the input pipeline, where a server gets features."""
    return [layer for layer in feature_layers(model) if layer.calls.takes_ids]


def feeds_of(model: keras.Model, like: dict[str, Any] | None) -> tuple[dict[str, Feed], set[str]]:
    """What the model takes, by key, and the keys for which only `like` speaks.

    The forms are those in `like`, or else of its calls, its inputs or its columns.
    """
    layers, split = feature_layers(model), second_stages(model)
    wanted = fields([column for layer in layers for column in layer.feature_columns])
    noted = {key: spec for layer in layers for key, spec in layer.plan.inputs.specs.items()}
    shown = like or {}
    # A cross takes the padding of a dense key for values, so its width matters.
    exact = {key for key, field in wanted.items() if field.crossed}
    forms = {key: _default_form(field) for key, field in wanted.items()} | noted | shown
    if isinstance(model, keras.Function):
        pairs = zip(*map(keras.tree.flatten, (input_names(model), model.input)), strict=True)
        ids = tuple(layer.calls.id_prefix for layer in split)
        declared = {
            key: _input_form(each, (noted | shown).get(key))
            for key, each in pairs
            if not key.startswith(ids)
        }
        staged = fields([column for layer in split for column in layer.feature_columns])
        forms, exact = {key: forms[key] for key in staged} | declared, exact | set(declared)
    elif like is not None and (missing := wanted.keys() - shown.keys()):
        raise missing_feature(min(missing), shown)
    if not forms:
        raise ValueError(
            f"Model {model.name!r} has no feature layer and no inputs. Give `like`, a dataset or "
            "a batch of its features."
        )
    feeds = {key: feed_of(key, forms[key], wanted.get(key), key in exact) for key in sorted(forms)}
    return feeds, feeds.keys() - wanted.keys() - exact


def _input_form(declared: keras.KerasTensor, seen: Any) -> list[Any]:
    """Keras makes a batch dense for a dense input, and lets any batch through the others."""
    layout = "sparse" if declared.sparse else "ragged" if declared.ragged else "dense"
    if seen is not None and layout != "dense":
        layout = seen[0]
    return [layout, declared.dtype, declared.shape[1:]]


def _default_form(field: Field) -> list[Any]:
    row = (None,) if field.shape is None else field.shape
    return ["sparse" if field.sparse else "dense", field.dtype.name, row]


def feed_of(key: str, form: Any, field: Field | None = None, exact: bool = False) -> Feed:
    layout, dtype, row = form[0], tf.as_dtype(form[1]), tuple(form[2])
    if field is None:
        field = Field(key, dtype, row if layout == "dense" and None not in row else None)
    elif (field.dtype == tf.string) != (dtype == tf.string):  # Such as integers in a cross.
        # A record's floats would round a time.
        stored = tf.int64 if field.is_time and dtype.is_floating else dtype
        field = dataclasses.replace(field, dtype=stored)
    if field.shape is not None and (layout != "dense" or None in row):
        row = field.shape
    elif field.shape is None and (layout != "dense" or not exact):
        row = (None,) * min(len(row), 2) + row[2:]  # The next batch may be wider.
    was_single = layout == "dense" and row == (None,) and tuple(form[2]) == (1,)
    return Feed(field, layout, dtype, row, exact, was_single)
