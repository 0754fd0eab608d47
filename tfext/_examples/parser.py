"""Serialized records to tensors: in the types that they store, or as fields describe them."""

import collections
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfext._core import (
    Feature,
    Field,
    absent,
    fill_defaults,
    fill_empty,
    guard,
    guard_values,
    is_present,
)

Dtypes: TypeAlias = Mapping[str, tf.DType]


class Lists(NamedTuple):
    """A feature's `[N]` values, and where each of the records' lists starts and ends."""

    values: tf.Tensor
    splits: tf.Tensor


def stored_dtype(dtype: tf.DType) -> tf.DType:
    """The one of a record's three types that holds values of `dtype`."""
    return tf.string if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def parse(
    records: tf.Tensor,
    lists: Dtypes,
    sparse: Dtypes | None = None,
    padded: Mapping[str, tf.Tensor] | None = None,
) -> dict[str, Any]:
    """Plain or context features: as `Lists`, sparse, or padded with the scalar given for each."""
    sparse, padded = sparse or {}, padded or {}
    if not (lists or sparse or padded):
        return {}
    # The op itself, since tf.io.parse_example adds several more for each feature.
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=records,
        names=[],
        ragged_keys=list(lists),
        ragged_value_types=list(lists.values()),
        ragged_split_types=[tf.int32] * len(lists),
        sparse_keys=list(sparse),
        num_sparse=len(sparse),
        sparse_types=list(sparse.values()),
        dense_keys=list(padded),
        dense_defaults=list(padded.values()),
        dense_shapes=[tf.TensorShape([None])] * len(padded),
    )
    found = [
        *map(Lists, parsed.ragged_values, parsed.ragged_row_splits),
        *map(tf.SparseTensor, parsed.sparse_indices, parsed.sparse_values, parsed.sparse_shapes),
        *parsed.dense_values,
    ]
    return dict(zip([*lists, *sparse, *padded], found, strict=True))


def parse_steps(records: tf.Tensor, dtypes: Dtypes) -> dict[str, tf.RaggedTensor]:
    """Feature lists, as `[records, steps, values]`. `parse` passes over them in silence."""
    specs = {key: tf.io.RaggedFeature(dtype) for key, dtype in dtypes.items()}
    return tf.io.parse_sequence_example(records, None, specs)[1] if specs else {}


def parse_fields(
    records: tf.Tensor, fields: Mapping[str, Field], stored: Dtypes, nested: Collection[str] = ()
) -> dict[str, Feature]:
    """Each field, in the `stored_dtype` of its own dtype.

    One of a fixed shape is `[B, *shape]`, with its default where a record has no values. One that
    is sparse or a sequence is a `tf.SparseTensor`, with "" and -1 left in. The others are padded.

    Args:
        records: `[B]` serialized `tf.Example`s or `tf.SequenceExample`s.
        fields: What to parse, by key.
        stored: The records' type for each key where it may be another.
        nested: The sequences to give as `[B, T, values]`. The others' steps lie end to end.
    """
    dtypes = {key: stored.get(key, stored_dtype(field.dtype)) for key, field in fields.items()}
    steps = {key: dtypes[key] for key, field in fields.items() if field.sequence}
    fixed = {k: dtypes[k] for k, f in fields.items() if f.shape is not None and k not in steps}
    padded = {
        key: absent(dtypes[key])
        for key, field in fields.items()
        if not (key in fixed or key in steps or field.sparse)
        and dtypes[key] == stored_dtype(field.dtype)
    }
    sparse = {key: dtypes[key] for key in fields if key not in fixed and key not in padded}
    found = parse(records, fixed, sparse, padded)
    for key, lists in parse_steps(records, steps).items():
        found[key] = _steps(fields[key], found[key], lists.to_sparse(), key in nested)

    for key in sparse:
        field, value = fields[key], found[key]
        if value.dtype.is_floating and not field.dtype.is_floating:
            value = tf.sparse.retain(value, is_present(value.values))
        found[key] = value = value.with_values(_converted(field, value.values))
        if not (field.sparse or field.sequence):
            found[key] = tf.sparse.to_dense(value, absent(value.dtype))
    alike = collections.defaultdict(list)
    for key in fixed:
        found[key] = found[key]._replace(values=_converted(fields[key], found[key].values))
        alike[found[key].values.dtype, fields[key].shape].append(key)
    for keys in alike.values():
        filled = fill_empty([fields[key] for key in keys], [found[key] for key in keys])
        found |= zip(keys, filled, strict=True)
    return found


def _converted(field: Field, values: tf.Tensor) -> tf.Tensor:
    """The values in the field's type, if nothing is lost."""
    dtype = stored_dtype(field.dtype)
    if values.dtype.is_floating and not dtype.is_floating:
        if dtype.is_integer:  # NaN counts as left out.
            [values] = fill_defaults([field], [values])
        inexact = tf.not_equal(values, tf.floor(values)) | (tf.abs(values) >= 2.0**24)
        message = f"Feature {field.key!r} is stored as a float, and is not an exact integer: "
        values = tf.cast(guard_values(values, inexact, values, message), tf.int64)
    if values.dtype == dtype:
        return values
    return tf.as_string(values) if dtype == tf.string else tf.cast(values, dtype)


def _steps(
    field: Field, values: tf.SparseTensor, lists: tf.SparseTensor, nested: bool
) -> tf.SparseTensor:
    """Each row's `[B, T, V]` feature list or, if it has none, its `[B, N]` plain values."""
    rows, steps, places = tf.unstack(lists.indices, 3, axis=1)
    batch, size = lists.dense_shape[0], field.step_size
    widths = tf.math.unsorted_segment_max(places + 1, rows, batch)
    values = tf.sparse.retain(values, tf.gather(widths, values.indices[:, 0]) <= 0)
    if nested:
        row, place = tf.unstack(values.indices, 2, axis=1)
        indices = tf.concat([tf.stack([row, place // size, place % size], 1), lists.indices], 0)
        plain_shape = tf.stack([batch, -(-values.dense_shape[1] // size), size])
        shape = tf.maximum(plain_shape, lists.dense_shape)
    else:
        if field.categorical:
            fix = "Give export_saved_model a batch with such steps as `like`."
            message = f"Feature {field.key!r} has a step of several values. {fix}"
            places = guard(places, tf.reduce_any(places > 0), lambda: [message])
        places += steps * tf.gather(tf.maximum(widths, size), rows)
        indices = tf.concat([values.indices, tf.stack([rows, places], 1)], 0)
        longest = lists.dense_shape[1] * tf.maximum(lists.dense_shape[2], size)
        shape = tf.maximum(values.dense_shape, tf.stack([batch, longest]))
    joined = tf.concat([values.values, lists.values], 0)
    return tf.sparse.reorder(tf.SparseTensor(indices, joined, shape))
