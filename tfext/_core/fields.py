"""What a raw feature is, and what counts as no value in it.

The absence rule: null, NaN, "" and, among categories, -1 all mean that there is no value.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

Feature: TypeAlias = tf.Tensor | tf.SparseTensor
AnyFeature: TypeAlias = Feature | tf.RaggedTensor  # A feature in any layout.
ABSENT_ID = -1


@dataclasses.dataclass(frozen=True)
class Field:
    """One raw feature, as the layers, the readers and the export all take it.

    Exports save it by the names of these attributes.
    """

    key: str
    dtype: tf.DType
    shape: tuple[int, ...] | None  # None: any number of values per row.
    default_value: Any = None
    sequence: bool = False
    sparse: bool = False  # Padding would be mistaken for a value.
    categorical: bool = False  # Its integers name categories.
    crossed: bool = False  # A cross reads it, which takes strings and integers alike.
    keeps_padding: bool = False  # Its column tells padding from values by their positions.
    step_size: int = 1  # How many values make one step of a sequence.
    listed: frozenset[int] = frozenset()  # The negative integers that a vocabulary lists.
    weighs: frozenset[str] = frozenset()  # The keys of the ids that it holds the weights of.
    is_time: bool = False  # It is read as times, which text and integers can hold alike.
    parsed: bool = False  # Only derived features read it, which take any type and spelling.
    hashed: bool = False  # A text that no vocabulary lists has an effect of its own.
    # The texts that its vocabularies list.
    words: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def default_numbers(self) -> np.ndarray:
        """The default of a field of numbers, as a flat array. It holds NaN if there is none."""
        return np.ravel(np.array(self.default_value, float))

    @property
    def skips_absent_id(self) -> bool:
        return self.categorical and not self.keeps_padding and ABSENT_ID not in self.listed

    def without_absent(self, feature: tf.SparseTensor) -> tf.SparseTensor:
        """The values that count, each in its place."""
        if feature.dtype.is_integer and not self.skips_absent_id:
            return feature
        return tf.sparse.retain(feature, is_present(feature.values))


def absent(dtype: tf.DType) -> tf.Tensor:
    """What stands for no value in a dense tensor, and so pads its short rows."""
    if dtype == tf.string or dtype.is_floating:
        return tf.constant(math.nan if dtype.is_floating else "", dtype)
    return tf.constant(np.array(ABSENT_ID).astype(dtype.as_numpy_dtype))


def is_present(values: tf.Tensor) -> tf.Tensor:
    if values.dtype.is_floating:
        return ~tf.math.is_nan(values)
    return tf.not_equal(values, absent(values.dtype))


def as_mask(values: tf.Tensor) -> tf.Tensor:
    """Numbers as booleans, with False for their padding."""
    return tf.cast(values, tf.bool) & is_present(values)


def as_sparse(feature: Feature, present: tf.Tensor | None = None) -> tf.SparseTensor:
    """A dense feature without its padding, or with just what is `present`. A sparse one stays."""
    if isinstance(feature, tf.SparseTensor):
        return feature
    indices = tf.where(is_present(feature) if present is None else present)
    return tf.SparseTensor(indices, tf.gather_nd(feature, indices), tf.shape(feature, tf.int64))


def as_ragged(lists: tf.SparseTensor) -> tf.RaggedTensor:
    """The values of each row of a `[B, N]` tensor, without the gaps between them."""
    rows, count = lists.indices[:, 0], lists.dense_shape[0]
    return tf.RaggedTensor.from_value_rowids(lists.values, rows, count, validate=False)


def as_steps(values: tf.SparseTensor) -> tf.SparseTensor:
    """`values` as `[B, T, values per step]`."""
    shape = values.dense_shape
    steps = tf.stack([shape[0], shape[1], tf.reduce_prod(shape[2:])])
    if values.shape.rank == 2:  # sparse.reshape refuses a batch without steps.
        return tf.SparseTensor(tf.pad(values.indices, [[0, 0], [0, 1]]), values.values, steps)
    return values if values.shape.rank == 3 else tf.sparse.reshape(values, steps)


def flat_places(indices: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """The place of each of `[N, rank]` indices in a tensor of that shape, once it is flattened."""
    return tf.reduce_sum(indices * tf.math.cumprod(shape, exclusive=True, reverse=True), 1)


def merge(fields: Iterable[Field], *, strict: bool = True) -> dict[str, Field]:
    """One field per key that suits all who read it. If `strict`, they must agree."""
    found: dict[str, Field] = {}
    for field in sorted(fields, key=_precedence):
        known = found.setdefault(field.key, field)
        if field.crossed:  # Other columns decide its type.
            found[field.key] = _as_crossed(known)
        elif field.is_time:
            found[field.key] = _as_time(known, strict)
        elif known is not field:
            if strict:
                _check_agreement(known, field)
            found[field.key] = _merged(known, field)
    return found


def _precedence(field: Field) -> tuple[str, bool, bool, bool]:
    """Times and crosses take any type, so they come after the fields that decide it."""
    return field.key, field.crossed, field.is_time, field.is_time and field.dtype == tf.string


def _as_crossed(known: Field) -> Field:
    """A cross hashes each value as it is spelled, and would take padding for values."""
    return dataclasses.replace(
        known, sparse=known.shape is None, categorical=True, crossed=True, parsed=False, hashed=True
    )


def _as_time(known: Field, strict: bool) -> Field:
    """Beside a column of numbers a time is seconds since 1970, which float32 would round."""
    dtype = tf.string if known.dtype == tf.string else tf.int64
    # A numeric column's default stands in for the time too. Without one, a missing time stays NaN.
    has_default = dtype.is_integer and known.default_value is not None
    is_filled = has_default and (known.default_numbers % 1 == 0).all()
    if strict and has_default and not is_filled:
        raise ValueError(
            f"Feature {known.key!r} is read as a time, in whole seconds, which cannot hold its "
            f"default {known.default_value}. Give its numeric column a whole default_value."
        )
    categorical = known.categorical or bool(is_filled)
    return dataclasses.replace(known, dtype=dtype, categorical=categorical, is_time=True)


def _merged(a: Field, b: Field) -> Field:
    # Integers serve a numeric column too, but floats do not serve a categorical one.
    dtype = max(a, b, key=lambda f: (f.dtype.is_integer == (f.shape is None), f.dtype.size)).dtype
    shape = b.shape if a.shape is None else a.shape
    return Field(
        a.key,
        dtype,
        shape,
        b.default_value if a.default_value is None else a.default_value,
        sequence=a.sequence or b.sequence,
        sparse=shape is None and (a.sparse or b.sparse),
        categorical=a.categorical or b.categorical,
        keeps_padding=a.keeps_padding or b.keeps_padding,
        step_size=max(a.step_size, b.step_size),
        listed=a.listed | b.listed,
        weighs=a.weighs | b.weighs,
        parsed=a.parsed and b.parsed,
        hashed=a.hashed or b.hashed,
        words=a.words + b.words,
    )


def _check_agreement(a: Field, b: Field) -> None:
    if (a.dtype == tf.string) != (b.dtype == tf.string) or len({a.shape, b.shape} - {None}) > 1:
        first, second = (
            f"{f.dtype.name} of shape {f.shape}" if f.shape else f.dtype.name for f in (a, b)
        )
        raise ValueError(
            f"Feature {a.key!r} is read both as {first} and as {second}. Give its columns one "
            "type and shape."
        )
    defaults = [field.default_value for field in (a, b) if field.default_value is not None]
    if len({repr(np.array(each, a.dtype.as_numpy_dtype).tolist()) for each in defaults}) > 1:
        raise ValueError(f"Feature {a.key!r} has two default values, {defaults}. Keep one.")
