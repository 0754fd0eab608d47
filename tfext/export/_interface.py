"""What a request holds: each feature's form and name, and which of them are sent only once."""

import dataclasses
import functools
import itertools
import keyword
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext._columns import fields
from tfext._core import (
    ABSENT_ID,
    Batch,
    Field,
    absent,
    as_sparse,
    densify,
    escape,
    missing_feature,
    suggest,
)
from tfext._examples import Dtypes, stored_dtype
from tfext._training import input_names, second_stages
from tfext.layers import InputSpec, feature_layers, with_blank_rows


@dataclasses.dataclass(frozen=True)
class ServedFeature:
    """One feature: as a `tf.Example` holds it, which `field` says, and as the model takes it."""

    field: Field
    layout: str  # "dense", "sparse" or "ragged".
    dtype: tf.DType
    row: tuple[int | None, ...]  # One row's shape, with None for an open size.
    is_exact: bool  # The model takes no other form.
    was_single: bool  # Its rows may be of any width, but held one value in training.
    has_blanks: bool  # In training, "" or -1 were among its values.
    blank_is_value: bool  # And every row had a value.

    @classmethod
    def of(
        cls, key: str, spec: InputSpec, field: Field | None = None, exact: bool = False
    ) -> "ServedFeature":
        """A feature that arrives as `spec` says. `field` is None if no column reads it."""
        layout, dtype, row = spec.layout, tf.as_dtype(spec.dtype), tuple(spec.row)
        if field is None:
            sizes = tuple(size for size in row if size is not None)
            field = Field(key, dtype, sizes if layout == "dense" and sizes == row else None)
        elif (field.dtype == tf.string) != (dtype == tf.string):  # Such as integers in a cross.
            # A record's floats would round a time.
            stored = tf.int64 if field.is_time and dtype.is_floating else dtype
            field = dataclasses.replace(field, dtype=stored)
        if field.shape is not None and (layout != "dense" or None in row):
            row = field.shape
        elif field.shape is None and (layout != "dense" or not exact):
            row = (None,) * min(len(row), 2) + row[2:]  # The next batch may be wider.
        was_single = layout == "dense" and row == (None,) and tuple(spec.row) == (1,)
        return cls(
            field, layout, dtype, row, exact, was_single, spec.has_blanks, spec.blank_is_value
        )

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

    def from_padded(self, tensor: tf.Tensor, real: tf.Tensor | None = None) -> Batch:
        """A plain tensor in the model's layout. If given, `real` says which entries are values."""
        counts_blanks = self.has_blanks and not self.keeps_padding
        if real is not None and (self.hides_padding or counts_blanks):
            return self.in_layout(as_sparse(tensor, real))
        if real is not None:
            tensor = tf.where(real, tensor, self.padding(tensor.dtype))
        if self.keeps_padding:
            return tensor
        if ABSENT_ID in self.field.listed:
            return self.in_layout(
                as_sparse(tensor, tf.not_equal(tensor, self.padding(tensor.dtype)))
            )
        is_blank_row = self.blank_is_value and len(self.row) == 1
        return self.in_layout(with_blank_rows(tensor) if is_blank_row else as_sparse(tensor))

    def to_padded(self, value: Batch) -> tf.Tensor:
        """A value of any layout as a plain tensor."""
        if isinstance(value, tf.RaggedTensor):
            value = value.to_sparse()
        if not isinstance(value, tf.SparseTensor):
            return value
        if self.field.shape is not None:
            return densify(self.field, value)
        return tf.sparse.to_dense(tf.sparse.reorder(value), self.padding(value.dtype))

    def in_layout(self, value: tf.SparseTensor) -> Batch:
        if self.layout != "ragged" or value.shape.rank != 2:
            return value
        rows, count = value.indices[:, 0], value.dense_shape[0]
        return tf.RaggedTensor.from_value_rowids(value.values, rows, count, validate=False)


def served_features(
    model: keras.Model, like: Mapping[str, InputSpec] | None
) -> tuple[dict[str, ServedFeature], set[str]]:
    """What the model takes, by key, and the keys for which only `like` speaks.

    A feature's form is that in `like`, or else that of the model's calls, inputs or columns.
    """
    layers, split = feature_layers(model), second_stages(model)
    read = fields([column for layer in layers for column in layer.feature_columns])
    seen = {key: spec for layer in layers for key, spec in layer.plan.inputs.specs.items()}
    for key, spec in (like or {}).items():
        seen[key] = _in_form(seen.get(key, spec), spec.layout, spec.dtype, spec.row)
    specs = {key: _default_spec(field) for key, field in read.items()} | seen
    # A cross takes the padding of a dense key for values, so its width matters.
    exact = {key for key, field in read.items() if field.crossed}
    if isinstance(model, keras.Function):
        pairs = zip(*map(keras.tree.flatten, (input_names(model), model.input)), strict=True)
        ids = tuple(layer.calls.id_prefix for layer in split)
        declared = {k: _input_spec(x, seen.get(k)) for k, x in pairs if not k.startswith(ids)}
        staged = fields([column for layer in split for column in layer.feature_columns])
        specs, exact = {key: specs[key] for key in staged} | declared, exact | set(declared)
    elif like is not None and (missing := read.keys() - like.keys()):
        raise missing_feature(min(missing), like)
    if not specs:
        raise ValueError(
            f"Model {model.name!r} has no feature layer and no inputs. Give `like`, a dataset or "
            "a batch of its features."
        )
    features = {k: ServedFeature.of(k, specs[k], read.get(k), k in exact) for k in sorted(specs)}
    return features, features.keys() - read.keys() - exact


def _in_form(spec: InputSpec, layout: str, dtype: str, row: list[int | None]) -> InputSpec:
    """Another form of a feature, with what training has shown of its values."""
    return spec._replace(layout=layout, dtype=dtype, row=row)


def _input_spec(declared: keras.KerasTensor, seen: InputSpec | None) -> InputSpec:
    """Keras makes a batch dense for a dense input, and lets any batch through the others."""
    layout = "sparse" if declared.sparse else "ragged" if declared.ragged else "dense"
    row = list(declared.shape[1:])
    if seen is None:
        return InputSpec(layout, declared.dtype, row)
    return _in_form(seen, "dense" if layout == "dense" else seen.layout, declared.dtype, row)


def _default_spec(field: Field) -> InputSpec:
    row: list[int | None] = [None] if field.shape is None else list(field.shape)
    return InputSpec("sparse" if field.sparse else "dense", field.dtype.name, row)


class Length(NamedTuple):
    """An input that says how far each row of a feature reaches along an axis."""

    key: str
    axis: int


@dataclasses.dataclass(frozen=True)
class Interface:
    """The features of an export's requests, with the arguments that concern them."""

    features: dict[str, ServedFeature]  # Those that the model reads, and those that are only kept.
    context: list[str]
    keep: list[str]
    stored: Dtypes
    keep_empty: bool

    @functools.cached_property
    def per_row(self) -> list[str]:
        once = set(self.context)
        return [key for key in self.features if key not in once]

    @functools.cached_property
    def lengths(self) -> list[Length]:
        return [
            Length(key, axis)
            for key, feature in self.features.items()
            for axis, size in enumerate(feature.row, 1)
            if size is None and not feature.was_single
        ]

    @functools.cached_property
    def names(self) -> dict[str | Length, str]:
        """Names that are valid for ops, and stay apart as Python's, whatever their case."""
        names: dict[str | Length, str] = {}
        taken = {"self"}

        def add(owner: str | Length, name: str) -> None:
            while (plain := re.sub("[.-]", "_", name).lower()) in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(plain)
            names[owner] = name

        for key in sorted(self.features, key=lambda k: (not k.isidentifier(), not k.islower(), k)):
            add(key, escape(key))
        for each in self.lengths:
            add(each, names[each.key] + ("_length" if each.axis == 1 else "_width"))
        return names


def interface_of(
    read: dict[str, ServedFeature],
    shown: Mapping[str, InputSpec] | None,
    context: Iterable[str],
    keep: Iterable[str],
    dtypes: Dtypes,
    keep_empty: bool,
) -> Interface:
    """Checks the arguments of an export. `shown` has the forms of the features in `like`."""
    context, keep = ([*dict.fromkeys([k] if isinstance(k, str) else k)] for k in (context, keep))
    stored = {key: stored_dtype(tf.as_dtype(dtype)) for key, dtype in dtypes.items()}
    features = dict(read)
    for key in [key for key in keep if key not in read]:
        if shown is not None and key not in shown:
            hint = suggest(key, shown, "features")
            raise ValueError(f"keep names {key!r}, which `like` lacks. {hint}")
        one_value = InputSpec("dense", stored.get(key, tf.string).name, [1])
        features[key] = ServedFeature.of(key, shown[key] if shown else one_value)
    for argument, keys in ("context", context), ("example_dtypes", stored.keys() - (shown or {})):
        for key in sorted(set(keys) - features.keys()):
            hint = suggest(key, features, "features that it reads")
            raise ValueError(f"{argument} names {key!r}, which the model lacks. {hint}")
    for key, feature in features.items():
        if stored.get(key) == tf.string and feature.field.dtype != tf.string:
            raise ValueError(
                f"example_dtypes says that {key!r} is stored as text, but its column takes "
                "numbers. Store it as int64 or float."
            )
        for ids in feature.field.weighs:
            if (ids in context) != (key in context):
                raise ValueError(f"{key!r} weighs {ids!r}. Put both in `context`, or neither.")
    if context and len(context) == len(features):
        raise ValueError("context names every feature. Leave out those of the candidates.")
    return Interface(features, context, keep, stored, keep_empty)
