"""Features that a `tf.Example` stores in another type than their column's."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.schema import Field
from tfext.export._feeds import Feed


def example_dtype(dtype: tf.DType) -> tf.DType:
    """The one of a `tf.Example`'s three types that holds values of `dtype`."""
    return tf.string if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def checked_dtypes(feeds: dict[str, Feed], dtypes: Mapping[str, Any]) -> dict[str, tf.DType]:
    stored = {key: example_dtype(tf.as_dtype(dtype)) for key, dtype in dtypes.items()}
    for key, dtype in stored.items():
        if key not in feeds:
            raise ValueError(f"example_dtypes names {key!r}, but the model reads {list(feeds)}.")
        if dtype == tf.string and feeds[key].field.dtype != tf.string:
            raise ValueError(
                f"example_dtypes says that {key!r} is stored as text, but its column takes "
                "numbers. Store it as int64 or float."
            )
    return stored


def converted(field: Field, stored: tf.SparseTensor) -> Any:
    """The values in the field's type, converted as `tfext.data.read` converts them."""
    dtype = example_dtype(field.dtype)
    if stored.dtype.is_floating:
        stored = tf.sparse.retain(stored, ~tf.math.is_nan(stored.values))
    values = stored.values
    if values.dtype.is_floating and not dtype.is_floating:
        inexact = (values != tf.floor(values)) | (tf.abs(values) >= 2.0**24)
        message = f"Feature {field.key!r} is stored as a float, and is not an exact integer: "
        whole = checks.guard(
            values, tf.reduce_any(inexact), lambda: [message, stored.values[inexact][0]]
        )
        values = tf.cast(whole, tf.int64)
    if values.dtype != dtype:
        values = tf.as_string(values) if dtype == tf.string else tf.cast(values, dtype)
    value = stored.with_values(values)
    return value if field.shape is None or field.sequence else _filled(field, value)


def _filled(field: Field, value: tf.SparseTensor) -> tf.Tensor:
    """`[B, *shape]`, with the default in rows without values."""
    shape, has_default = field.shape or (), field.default_value is not None
    size, rows, batch = math.prod(shape), value.indices[:, 0], value.dense_shape[0]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, batch)
    fits = (counts == size) | (counts == 0) if has_default else counts == size
    message = f"Feature {field.key!r} needs {size} values in each example, but one has "
    values = checks.guard(value.values, ~tf.reduce_all(fits), lambda: [message, counts[~fits][0]])
    default = tf.constant(field.default_value if has_default else 0, value.dtype, shape)
    filled = tf.broadcast_to(default, [batch, *shape])
    return tf.tensor_scatter_nd_update(
        filled, tf.where(counts > 0), tf.reshape(values, [-1, *shape])
    )
