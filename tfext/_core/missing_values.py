"""Fills or refuses what is missing in tensors: numbers, and the weights of ids.

Features of one shape are treated together, in a few ops.
"""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.fields import Feature, Field, flat_places, is_present
from tfext._core.guards import Message, guard


def densify(field: Field, values: tf.SparseTensor) -> tf.Tensor:
    """Numbers of a fixed shape, with the default, or else zero, for each missing one."""
    shape, size = field.shape or (), math.prod(field.shape or ())
    row = shape if values.shape.rank == len(shape) + 1 else [size]
    default = tf.cast(0 if field.default_value is None else field.default_value, values.dtype)
    defaults = tf.reshape(tf.broadcast_to(default, shape), row)
    fix = f"Give each row {size} values, or change the shape."
    message = f"Column {field.key!r}: a row has more values than shape {shape} holds. {fix}"
    indices = guard(values.indices, tf.reduce_any(values.indices[:, 1:] >= row), lambda: [message])
    filled = tf.broadcast_to(defaults, [tf.shape(values)[0], *row])
    return tf.tensor_scatter_nd_update(filled, indices, values.values)


def fill_defaults(fields: Sequence[Field], given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Each field's dense values, with its default, if it has one, in place of NaN or of ""."""
    filled = dict(enumerate(given))
    defaults: dict[int, np.ndarray] = {}
    for at, (field, values) in enumerate(zip(fields, given, strict=True)):
        if field.dtype == tf.string:
            if values.dtype == tf.string and field.default_value is not None:
                text = np.resize(field.default_value, field.shape or ()).tolist()
                filled[at] = tf.where(is_present(values), values, text)
        elif values.dtype.is_floating and not np.isnan(default := field.default_numbers).all():
            defaults[at] = default[:1] if (default == default[0]).all() else default
    for group in _groups({at: (_layout(given[at]), len(each)) for at, each in defaults.items()}):
        stacked = tf.stack([given[at] for at in group])
        fill = tf.constant(np.stack([defaults[at] for at in group])[:, None], stacked.dtype)
        rows = tf.reshape(stacked, [len(group), -1, fill.shape[-1]])
        whole = tf.reshape(tf.where(tf.math.is_nan(rows), fill, rows), tf.shape(stacked))
        parts = tf.unstack(tf.ensure_shape(whole, stacked.shape), len(group))
        filled.update(zip(group, parts, strict=True))
    return list(filled.values())


def _parsed_default(field: Field) -> Any:
    """Integers cannot hold the NaN that a `FillMissing` step on the same key asks for."""
    is_nan = field.dtype.is_integer and np.isnan(field.default_numbers).any()
    return None if is_nan else field.default_value


def fill_empty(
    fields: Sequence[Field], parsed: Sequence[tuple[tf.Tensor, tf.Tensor]]
) -> list[tf.Tensor]:
    """Fields of one type and shape, from their values and row splits. An empty row is the default.

    TensorFlow's parser has defaults of its own, but they refuse an empty list.
    """
    shape, dtype = fields[0].shape or (), parsed[0][0].dtype
    size, splits = math.prod(shape), tf.stack([splits for _, splits in parsed])
    counts = splits[:, 1:] - splits[:, :-1]
    defaults = [_parsed_default(field) for field in fields]
    least = [[size if default is None else 0] for default in defaults]
    wrong = tf.not_equal(counts, size) & tf.not_equal(counts, least)

    def message() -> Message:
        place = tf.where(wrong)[0]
        key, count = tf.gather([f.key for f in fields], place[0]), tf.gather_nd(counts, place)
        fix = ". Correct it, or give a numeric_column whose feature may be absent a default_value."
        return ["Feature '", key, f"' needs {size} values per example, but one has ", count, fix]

    present = guard(counts, tf.reduce_any(wrong), message) // size
    unused = "" if dtype == tf.string else 0
    defaults = [unused if default is None else default for default in defaults]
    flat = tf.constant([v for each in defaults for v in np.resize(each, size).tolist()], dtype)
    with tf.control_dependencies([present]):
        rows = tf.reshape(tf.concat([flat, *(values for values, _ in parsed)], 0), [-1, *shape])
    places = tf.reshape(tf.cumsum(tf.reshape(present, [-1])), tf.shape(present)) + (len(fields) - 1)
    own_default = np.arange(len(fields), dtype=np.int32)[:, None]
    return tf.unstack(tf.gather(rows, tf.where(present > 0, places, own_default)), len(fields))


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
        keys = [fields[at].key for at in group]
        alike = _without_nan(keys, [given[at] for at in group], [results[at] for at in group])
        checked.update(zip(group, alike, strict=True))
    return list(checked.values())


def _without_nan(
    keys: list[str], given: list[tf.Tensor], results: list[tf.Tensor]
) -> list[tf.Tensor]:
    def has_nan(tensors: list[tf.Tensor]) -> tf.Tensor:
        return tf.reduce_any(tf.math.is_nan(tf.reshape(tf.stack(tensors), [len(keys), -1])), 1)

    def message() -> Message:
        key = tf.gather(keys, tf.where(lacking)[0, 0])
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
    """The positions that have each kind."""
    groups = collections.defaultdict(list)
    for at, kind in kinds.items():
        groups[kind].append(at)
    return list(groups.values())


def weights_of(ids: tf.SparseTensor, weights: Feature, name: str, key: str) -> tf.Tensor:
    """The weight of each id of `name`, from the floats of the feature `key`, or an error."""
    fix = "Give each id one weight, at the same position."
    start = f"Feature {key!r} lacks a weight for an id of {name!r}"
    if len({ids.shape.rank, weights.shape.rank} - {None}) > 1:
        raise ValueError(f"{start}: their shapes are {weights.shape} and {ids.shape}. {fix}")
    found = _weights_at(ids.indices, weights)
    lacking = tf.math.is_nan(found)

    def message() -> Message:
        return [f"{start}, in row ", ids.indices[lacking][0, 0], f" of the batch. {fix}"]

    return guard(found, tf.reduce_any(lacking), message)


def _weights_at(places: tf.Tensor, weights: Feature) -> tf.Tensor:
    """The weight at each place, or NaN. Those at other places belong to padding."""
    shape = tf.shape(weights, tf.int64)
    if not isinstance(weights, tf.SparseTensor):
        is_inside = tf.reduce_all(places < shape, 1)
        return _gather_or_nan(tf.reshape(weights, [-1]), flat_places(places, shape), is_inside)

    def search() -> tf.Tensor:
        held, wanted = flat_places(weights.indices, shape), flat_places(places, shape)
        order = tf.argsort(held)
        held = tf.concat([tf.gather(held, order), [tf.int64.max]], 0)
        at = tf.searchsorted(held, wanted, out_type=tf.int64)
        is_held = tf.reduce_all(places < shape, 1) & tf.equal(tf.gather(held, at), wanted)
        return _gather_or_nan(tf.gather(weights.values, order), at, is_held)

    # Most often each id has its weight, and nothing has to be searched.
    count, given = tf.shape(places)[0], tf.shape(weights.indices)[0]
    same = tf.equal(places[:given], weights.indices[:count])
    paired = tf.equal(count, given) & tf.reduce_all(same)
    return tf.cond(paired, lambda: weights.values, search)


def _gather_or_nan(values: tf.Tensor, positions: tf.Tensor, is_found: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.concat([[math.nan], values], 0), tf.where(is_found, positions + 1, 0))
