"""Fills or refuses missing numbers, in a few ops for all features of one shape."""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.guards import guard


def densify(field: Field, values: tf.SparseTensor) -> tf.Tensor:
    """Numbers of a fixed shape, with the default, or else zero, in each gap."""
    shape, size = field.shape or (), math.prod(field.shape or ())
    row = shape if values.shape.rank == len(shape) + 1 else [size]
    default = tf.cast(0 if field.default_value is None else field.default_value, values.dtype)
    defaults = tf.reshape(tf.broadcast_to(default, shape), row)
    fix = f"Give each row {size} values, or change the shape."
    message = f"Column {field.key!r}: a row has more values than shape {shape} holds. {fix}"
    indices = guard(values.indices, tf.reduce_any(values.indices[:, 1:] >= row), lambda: [message])
    filled = tf.broadcast_to(defaults, [tf.shape(values)[0], *row])
    return tf.tensor_scatter_nd_update(filled, indices, values.values)


def fill_nan(fields: Sequence[Field], given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Each field's values, with its default, if it has one, in place of NaN."""
    defaults, filled = {}, dict(enumerate(given))
    for at, field in enumerate(fields):
        default = np.ravel(np.array(field.default_value, float))  # None becomes NaN.
        if given[at].dtype.is_floating and not np.isnan(default).all():
            defaults[at] = default[:1] if (default == default[0]).all() else default
    for group in _groups({at: (_layout(given[at]), len(each)) for at, each in defaults.items()}):
        stacked = tf.stack([given[at] for at in group])
        fill = tf.constant(np.stack([defaults[at] for at in group])[:, None], stacked.dtype)
        rows = tf.reshape(stacked, [len(group), -1, fill.shape[-1]])
        whole = tf.reshape(tf.where(tf.math.is_nan(rows), fill, rows), tf.shape(stacked))
        parts = tf.unstack(tf.ensure_shape(whole, stacked.shape), len(group))
        filled.update(zip(group, parts, strict=True))
    return list(filled.values())


def refuse_nan(
    fields: Sequence[Field], given: Sequence[tf.Tensor], results: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """The `results`, unless a field without a default was given NaN that is still in them."""
    layouts = {
        at: (_layout(given[at]), _layout(results[at]))
        for at, field in enumerate(fields)
        if given[at].dtype.is_floating and field.default_value is None
    }
    checked = dict(enumerate(results))
    for group in _groups(layouts):
        alike = ([each[at] for at in group] for each in (fields, given, results))
        checked.update(zip(group, _checked(*alike), strict=True))
    return list(checked.values())


def _checked(fields: list[Field], given: list[tf.Tensor], results: list[tf.Tensor]) -> Any:
    def has_nan(tensors: list[tf.Tensor]) -> tf.Tensor:
        return tf.reduce_any(tf.math.is_nan(tf.reshape(tf.stack(tensors), [len(fields), -1])), 1)

    def message() -> list[Any]:
        key = tf.gather([field.key for field in fields], tf.where(lacking)[0, 0])
        fix = "Give it a default_value or a FillMissing step, or default_value=math.nan to keep it."
        return ["Column '", key, f"' got NaN, a missing value. {fix}"]

    lacking = has_nan(given)
    if any(before is not after for before, after in zip(given, results, strict=True)):
        lacking &= has_nan(results)  # The user's own normalizer may fill it.
    with tf.control_dependencies([guard(lacking, tf.reduce_any(lacking), message)]):
        return tf.identity_n(results)


def _layout(values: tf.Tensor) -> Hashable:
    """Equal for tensors that can be stacked."""
    row = values.shape[1:]
    return (values.dtype, *row) if row.is_fully_defined() else id(values)


def _groups(kinds: Mapping[int, Hashable]) -> list[list[int]]:
    groups = collections.defaultdict(list)
    for at, kind in kinds.items():
        groups[kind].append(at)
    return list(groups.values())
