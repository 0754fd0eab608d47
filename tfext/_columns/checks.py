"""Checks of a column's arguments, and of the type and shape of its features."""

import numbers
from collections.abc import Sequence

import tensorflow as tf

from tfext._columns.bases import CategoricalColumn
from tfext._columns.built_in import DerivedFeature, Key, name_of
from tfext._columns.protocol import convert
from tfext._compat import columns as tf_columns
from tfext._core import Feature, guard, whole_number


def key(value: object) -> str:
    """The name of a raw or derived feature."""
    return value.name if isinstance(value, DerivedFeature) else text(value)


def number_key(value: object) -> str:
    """The name of a raw feature, or of a derived one that gives numbers."""
    if isinstance(value, DerivedFeature) and value.output_dtype == tf.string:
        raise ValueError(f"{value!r} gives strings, not numbers. Hash it, or use a vocabulary.")
    return key(value)


def text(value: object, argument: str = "key") -> str:
    if not isinstance(value, str):
        raise ValueError(f"{argument} must be a feature's name, a string, but got {value!r}.")
    return value


def count(column: str, argument: str, value: object, least: int = 1) -> int:
    return whole_number(argument, value, minimum=least, owner=f"Column {column!r}")


def shape(column: str, given: int | Sequence[int] | tf.TensorShape) -> tuple[int, ...]:
    listed = given.as_list() if isinstance(given, tf.TensorShape) else given
    sizes = list(listed) if isinstance(listed, Sequence) else [listed]
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise TypeError(f"Column {column!r}: shape must hold integers, but got {given!r}.")
    return tuple(count(column, "each size in shape", size) for size in sizes)


def number_dtype(column: str, dtype: tf.DType | None) -> tf.DType:
    if dtype is None or not (tf.as_dtype(dtype).is_integer or tf.as_dtype(dtype).is_floating):
        raise ValueError(f"Column {column!r}: dtype must be an integer or float type, not {dtype}.")
    return tf.as_dtype(dtype)


def category_dtype(key: Key, dtype: tf.DType) -> tf.DType:
    """The type of a categorical column's values. A derived feature decides it itself."""
    column = name_of(key)
    if type(dtype) is int:  # TensorFlow 1 has num_oov_buckets in its place.
        raise ValueError(f"Column {column!r}: dtype is {dtype}. Pass the arguments by name.")
    dtype = tf.as_dtype(dtype)
    if dtype != tf.string and not dtype.is_integer:
        raise ValueError(
            f"Column {column!r}: dtype must be string or an integer type, not {dtype.name}. "
            "For floats, use bucketized_column."
        )
    if isinstance(key, str):
        return dtype
    if key.output_dtype.is_floating:
        raise ValueError(f"{key!r} gives floats, not categories. Use bucketized_column.")
    return key.output_dtype


def categorical(function: str, column: object) -> CategoricalColumn:
    if not isinstance(column, tf_columns.CategoricalColumn):
        raise ValueError(
            f"{function} takes a categorical column, but got {column!r}. Make one with a "
            "categorical_column_with_* function, bucketized_column or crossed_column."
        )
    return convert(column)


def category_input(column: str, dtype: tf.DType, feature: Feature) -> Feature:
    """A feature that holds integers if `dtype` is an integer type, and else strings."""
    if feature.dtype.is_integer if dtype.is_integer else feature.dtype == tf.string:
        return feature
    raise ValueError(
        f"Column {column!r} takes {'integers' if dtype.is_integer else 'strings'}, but its "
        f"feature is {feature.dtype.name}. Convert the feature, or change the column's dtype."
    )


def as_numbers(column: str, dtype: tf.DType, feature: Feature) -> Feature:
    """A numeric feature, in the column's dtype if that is a float type."""
    if feature.dtype == tf.string:
        raise ValueError(
            f"Column {column!r} takes numbers, but its feature holds strings. Convert the "
            "feature, or use a categorical column."
        )
    return tf.cast(feature, dtype) if dtype.is_floating and feature.dtype != dtype else feature


def as_rows(column: str, values: tf.Tensor, width: int) -> tf.Tensor:
    """`values` as `[B, width]`."""
    if values.shape[1:] == [width]:
        return values
    start = f"Column {column!r} has {width} values per row, but got "
    fix = ". Correct the column's shape, or the feature: ids must be one list per row."
    if values.shape[1:].num_elements() not in (None, width) and values.shape[0] != 0:
        raise ValueError(f"{start}shape {values.shape}{fix}")
    rows = tf.shape(values)[0]
    if not values.shape[1:].is_fully_defined():
        found = tf.reduce_prod(tf.shape(values)[1:])
        rows = guard(rows, tf.not_equal(found, width) & (rows > 0), lambda: [start, found, fix])
    return tf.reshape(values, [rows, width])
