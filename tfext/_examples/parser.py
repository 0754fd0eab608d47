"""Serialized records to tensors, in the types that they store."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

Dtypes = Mapping[str, tf.DType]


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
