"""The form in which the model takes each feature, and how what a client sends gets that form."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Self, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import fields
from tfext._core import (
    ABSENT_ID,
    AnyFeature,
    Feature,
    Field,
    absent,
    as_mask,
    as_ragged,
    as_sparse,
    densify,
    guard,
    guard_values,
    is_present,
    missing_feature,
)
from tfext._examples import stored_dtype
from tfext._training import columns_of_model, declared_inputs
from tfext.layers import InputSpec, feature_layers, with_blank_rows

Shape: TypeAlias = tuple[int | None, ...]  # With None for an open size.


def served_features(
    model: keras.Model, like: Mapping[str, InputSpec] | None
) -> tuple[dict[str, "ServedFeature"], set[str]]:
    """The features to offer the model, by key, and the keys of those that it may ignore.

    A feature's form is that in `like`, or else that of the model's calls, inputs or columns. The
    layers' `InputMemory` has that of the calls, and says why it matters.
    """
    layers, read = feature_layers(model), fields(columns_of_model(model))
    seen = {key: spec for layer in layers for key, spec in layer.plan.inputs.specs.items()}
    for key, spec in (like or {}).items():
        seen[key] = _in_form(seen.get(key, spec), spec.layout, spec.dtype, spec.row)
    specs = {key: _default_spec(field) for key, field in read.items()} | seen
    # A cross takes the padding of a dense key for values, so its width matters.
    exact = {key for key, field in read.items() if field.crossed}
    if isinstance(model, keras.Function):
        # It takes its inputs, and in the place of a split layer's ids that layer's features.
        split = [c for layer in layers if layer.calls.takes_ids for c in layer.feature_columns]
        specs = {key: specs[key] for key in fields(split)}
        for key, declared in declared_inputs(model).items():
            specs[key] = _input_spec(declared, seen.get(key))
            exact.add(key)
    elif like is not None and (missing := read.keys() - like.keys()):
        raise missing_feature(min(missing), like)
    if not specs:
        raise ValueError(
            f"Model {model.name!r} has no feature layer and no inputs. Give `like`, a dataset or "
            "a batch of its features."
        )
    features = {k: ServedFeature.of(k, specs[k], read.get(k), k in exact) for k in sorted(specs)}
    unread = features.keys() - read.keys()
    for key in unread:
        if features[key].dtype.is_floating:
            features[key] = dataclasses.replace(features[key], pads_with_zero=True)
    return features, unread - exact


def _in_form(spec: InputSpec, layout: str, dtype: str, row: list[int | None]) -> InputSpec:
    """Another form of a feature, with what training has shown of its values."""
    return spec._replace(layout=layout, dtype=dtype, row=row)


def _input_spec(declared: keras.KerasTensor, seen: InputSpec | None) -> InputSpec:
    """A declared input's form. Keras makes a batch dense for a dense one, and lets others be."""
    layout = "sparse" if declared.sparse else "ragged" if declared.ragged else "dense"
    row = list(declared.shape[1:])
    if seen is None:
        return InputSpec(layout, declared.dtype, row)
    return _in_form(seen, "dense" if layout == "dense" else seen.layout, declared.dtype, row)


def _default_spec(field: Field) -> InputSpec:
    row: list[int | None] = [None] if field.shape is None else list(field.shape)
    return InputSpec("sparse" if field.sparse else "dense", field.dtype.name, row)


@dataclasses.dataclass(frozen=True)
class ServedFeature:
    """One feature: as a `tf.Example` holds it, which `field` says, and as the model takes it."""

    field: Field
    layout: str  # "dense", "sparse" or "ragged".
    dtype: tf.DType
    row: Shape  # The shape of one row.
    is_exact: bool  # The model takes no other form.
    was_single: bool  # Its rows may be of any width, but held one value in training.
    has_blanks: bool  # In training, "" or -1 were among its values.
    blank_is_value: bool  # And every row had a value.
    pads_with_zero: bool = False  # As `read` does for floats that no column reads.

    @classmethod
    def of(cls, key: str, spec: InputSpec, field: Field | None = None, exact: bool = False) -> Self:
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

    def from_padded(self, tensor: tf.Tensor, is_value: tf.Tensor | None = None) -> AnyFeature:
        """A plain tensor in the model's layout. `is_value` tells its values from its padding."""
        if is_value is not None:
            if self._hides_padding or (self.has_blanks and not self._keeps_padding):
                return self.from_sparse(as_sparse(tensor, is_value))
            tensor = tf.where(is_value, tensor, self._padding(tensor.dtype))
        if self._keeps_padding:
            return tensor
        if ABSENT_ID in self.field.listed or self._is_mask:
            sparse = as_sparse(tensor, tf.not_equal(tensor, self._padding(tensor.dtype)))
        elif self.blank_is_value and len(self.row) == 1:
            sparse = with_blank_rows(tensor)
        else:
            sparse = as_sparse(tensor)
        return self.from_sparse(sparse)

    def from_sparse(self, value: tf.SparseTensor) -> AnyFeature:
        """The value as a ragged tensor if the model takes that, and otherwise as it is."""
        return as_ragged(value) if self.layout == "ragged" and value.shape.rank == 2 else value

    def field_to_parse(self, is_converted: bool) -> Field:
        """The field in the form that is nearest to the model's."""
        field = self.field
        if field.shape is not None or field.sequence:
            return field
        if self.holds_integer_weights:
            return dataclasses.replace(field, sparse=True)
        if self.layout == "dense" and self.row in ((), (1,)) and not is_converted:
            with tf.init_scope():
                padding = absent(stored_dtype(field.dtype)).numpy()
            return dataclasses.replace(field, shape=self.row, default_value=padding)
        # The parser's own padding of floats is NaN.
        return dataclasses.replace(field, sparse=self.layout != "dense" or self.pads_with_zero)

    def from_parsed(self, value: Feature) -> AnyFeature:
        """Parsed values in the type, layout and shape that the model takes."""
        if isinstance(value, tf.SparseTensor):
            value = value.with_values(self._cast(value.values))
            if self.layout != "dense" or self._hides_padding:
                return self.from_sparse(value)
            value = tf.sparse.to_dense(value, self._absent(value.dtype))
        else:
            value = self._cast(value)
        if not value.shape[1:].is_fully_defined():
            return self._widened(value)
        if value.shape[1:] != self.row:
            value = tf.reshape(value, [-1, *self.row])
        if self.layout == "dense":
            return value
        return self.from_sparse(as_sparse(value, tf.ones_like(value, tf.bool)))

    def to_padded(self, value: AnyFeature) -> tf.Tensor:
        """A value of any layout as a plain tensor."""
        if isinstance(value, tf.RaggedTensor):
            value = value.to_sparse()
        if not isinstance(value, tf.SparseTensor):
            return value
        if self.field.shape is not None:
            return densify(self.field, value)
        return tf.sparse.to_dense(tf.sparse.reorder(value), self._padding(value.dtype))

    @property
    def holds_integer_weights(self) -> bool:
        return bool(self.field.weighs) and self.dtype.is_integer and self.field.shape is None

    @property
    def _keeps_padding(self) -> bool:
        """Whether the model tells the padding from the values by itself."""
        return self.layout == "dense" or self.field.keeps_padding or self.field.shape is not None

    @property
    def _hides_padding(self) -> bool:
        """Whether padding would count as steps, as it does among integers, and can be spared."""
        return self.field.keeps_padding and self.dtype.is_integer and not self.is_exact

    @property
    def _is_mask(self) -> bool:
        """Whether it is lists of booleans that no column reads."""
        return self.field.dtype.is_bool and self.field.shape is None and not self.field.crossed

    def _absent(self, dtype: tf.DType) -> tf.Tensor:
        """What stands for no value. In a mask that is False, though -1 would become True."""
        if self._is_mask:
            return tf.constant(False)
        return tf.zeros([], dtype) if self.pads_with_zero and dtype.is_floating else absent(dtype)

    def _padding(self, dtype: tf.DType) -> tf.Tensor:
        """What fills the short rows of a request."""
        if self._keeps_padding or ABSENT_ID not in self.field.listed:
            return self._absent(dtype)
        unlisted = (n for n in itertools.count(ABSENT_ID, -1) if n not in self.field.listed)
        return tf.constant(next(unlisted), dtype)

    def _cast(self, values: tf.Tensor) -> tf.Tensor:
        # A float column that happened to be fed whole numbers must not lose its fractions.
        if values.dtype == self.dtype or (values.dtype.is_floating and not self.dtype.is_floating):
            return values
        if self._is_mask:
            return as_mask(values)
        cast = tf.cast(values, self.dtype)
        if not self.dtype.is_integer or self.dtype.size == 8:
            return cast
        wraps = tf.not_equal(tf.cast(cast, values.dtype), values) & is_present(values)
        start = f"Feature {self.field.key!r} was {self.dtype.name} in training, which cannot hold "
        return guard_values(cast, wraps, values, start)

    def _widened(self, value: tf.Tensor) -> tf.Tensor:
        """`[rows, values]` or `[rows, steps, values]`, padded on to the model's shape."""
        row, has_steps = self.row, value.shape.rank == 3
        if row == (None,) * (value.shape.rank - 1):
            return value
        have = tf.unstack(tf.shape(value))
        fixed = math.prod(filter(None, row))
        step_shape = [size or 1 for size in row[1:]]
        if has_steps:
            width = have[2] if None in row[1:] else math.prod(step_shape)
            need = [have[0], row[0] or have[1], width]
        elif None in row:
            need = [have[0], (have[1] + fixed - 1) // fixed * fixed]  # Whole steps.
        else:
            need = [have[0], fixed]
        more = tf.stack(need) - have
        message = f"Feature {self.field.key!r} has more values than an input of shape {row}."
        more = guard(more, tf.reduce_any(more < 0), lambda: [message])
        filler = self._absent(value.dtype)
        value = tf.pad(value, tf.stack([0 * more, more], 1), constant_values=filler)
        if len(row) == value.shape.rank - 1:
            return tf.ensure_shape(value, [None, *row])
        if not row:
            return value[:, 0]
        steps = need[1] if has_steps else need[1] // math.prod(step_shape)
        return tf.reshape(value, [have[0], row[0] or steps, *step_shape])


def shapes_of(tensors: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """The tensors' shapes, in one op for each dtype: an op for each costs as much as a lookup."""
    found: dict[str, tf.Tensor] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
        alike = {key: tensor for key, tensor in tensors.items() if tensor.dtype == dtype}
        found |= zip(alike, tf.shape_n(list(alike.values())), strict=True)
    return {key: found[key] for key in tensors}
