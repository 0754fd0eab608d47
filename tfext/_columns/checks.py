"""Checks of a column's arguments, and of its data while the graph runs."""

import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext._columns.protocol import Feature, convert
from tfext._compat import columns as stock


def key(value: Any, argument: str = "key") -> str:
    if not isinstance(value, str):
        raise ValueError(f"{argument} must be a feature's name, a string, but got {value!r}.")
    return value


def count(column: str, argument: str, value: Any, least: int = 1) -> int:
    return whole(f"Column {column!r}", argument, value, least)


def whole(owner: str, argument: str, value: Any, least: int = 1) -> int:
    # Sizes such as 1e6 are common in old code.
    if not isinstance(value, numbers.Real) or value % 1 or value < least:
        raise ValueError(
            f"{owner}: {argument} must be a whole number of at least {least}, but got {value!r}."
        )
    return int(value)  # type: ignore[call-overload]


def function(column: str, argument: str, value: Any, error: type[Exception]) -> Any:
    if value is not None and not callable(value):
        raise error(f"Column {column!r}: {argument} must be callable or None, but got {value!r}.")
    return value


def number_dtype(column: str, dtype: Any) -> tf.DType:
    if dtype is None or not (tf.as_dtype(dtype).is_integer or tf.as_dtype(dtype).is_floating):
        raise ValueError(f"Column {column!r}: dtype must be an integer or float type, not {dtype}.")
    return tf.as_dtype(dtype)


def category_dtype(column: str, dtype: Any) -> tf.DType:
    dtype = tf.as_dtype(dtype)
    if dtype != tf.string and not dtype.is_integer:
        raise ValueError(
            f"Column {column!r}: dtype must be string or an integer type, not {dtype.name}. "
            "For floats, use bucketized_column."
        )
    return dtype


def categorical(function: str, column: Any) -> Any:
    if not isinstance(column, stock.CategoricalColumn):
        raise ValueError(
            f"{function} takes a categorical column, but got {column!r}. Make one with a "
            "categorical_column_with_* function, bucketized_column or crossed_column."
        )
    return convert(column)


def category_input(column: str, dtype: tf.DType, feature: Feature) -> None:
    if feature.dtype.is_integer if dtype.is_integer else feature.dtype == tf.string:
        return
    raise ValueError(
        f"Column {column!r} takes {'integers' if dtype.is_integer else 'strings'}, but its "
        f"feature is {feature.dtype.name}. Convert the feature, or change the column's dtype."
    )


def guard(value: tf.Tensor, failed: tf.Tensor, message: Callable[[], list[Any]]) -> tf.Tensor:
    """`value`, or an error if `failed`. The message's parts are computed only then."""

    def fail() -> tf.Tensor:
        parts = [tf.convert_to_tensor(part) for part in message()]
        text = tf.strings.join([p if p.dtype == tf.string else tf.as_string(p) for p in parts])
        text = tf.strings.regex_replace(text, "'", "`")  # A graph would print each as \'.
        with tf.control_dependencies([tf.debugging.Assert(tf.logical_not(failed), [text])]):
            return tf.identity(value)

    return tf.cond(failed, fail, lambda: value)


def ids_in_range(
    ids: tf.Tensor, least: int | None, limits: Any, names: list[str], owners: Any = 0
) -> tf.Tensor:
    """`ids`, or an error naming the first one outside `[least, limit)`.

    `limits` and `owners`, which index `names`, broadcast against `ids`.
    """
    outside = ids >= limits if least is None else (ids >= limits) | (ids < least)

    def message() -> list[Any]:
        def first(values: Any) -> tf.Tensor:
            return tf.gather_nd(tf.broadcast_to(values, tf.shape(ids)), tf.where(outside)[0])

        name = tf.gather(names, first(owners))
        fix = "). Raise num_buckets, or set default_value to an id in that range."
        return ["Column '", name, "': id ", first(ids), " is outside [0, ", first(limits), fix]

    return guard(ids, tf.reduce_any(outside), message)
