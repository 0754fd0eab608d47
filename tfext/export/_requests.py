"""From a client's `tf.Example`s to the features that the model takes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext._core import fill_nan, weights_of
from tfext._core.fields import Feature, Field, absent, as_sparse, is_present
from tfext._core.guards import guard
from tfext._examples.features import parse_fields
from tfext._examples.parser import Dtypes, parse, stored_dtype
from tfext.export._feeds import Feed
from tfext.export._interface import Interface
from tfext.export._padding import in_layout


def in_their_places(interface: Interface, context: tf.Tensor, examples: tf.Tensor) -> tf.Tensor:
    """The context, unless a feature is only where it is not read, by the first candidate."""
    keys, pair = list(interface.feeds), tf.concat([context, examples[:1], [""]], 0)[:2]
    dtypes = {k: stored_dtype(feed.field.dtype) for k, feed in interface.feeds.items()}
    found = parse(pair, {key: interface.stored.get(key, dtypes[key]) for key in keys})
    splits = tf.stack([found[key].splits for key in keys])
    is_context = [key in interface.context for key in keys]
    in_context, in_first = splits[:, 1] > 0, splits[:, 2] > splits[:, 1]
    astray = tf.where(is_context, in_first & ~in_context, in_context & ~in_first)

    def message() -> list[Any]:
        places = ["`context`" if each else "each of the `examples`" for each in is_context]
        key, place = (tf.gather(each, tf.where(astray)[0, 0]) for each in (keys, places))
        return ["Feature '", key, "' was sent in the wrong record. Send it in ", place, "."]

    return guard(context, tf.reduce_any(astray), message)


def from_examples(
    feeds: Mapping[str, Feed], stored: Dtypes, keep_empty: bool, examples: tf.Tensor
) -> dict[str, Any]:
    """The features of serialized `tf.Example`s or `tf.SequenceExample`s."""
    fields = {key: _to_parse(feed, key in stored) for key, feed in feeds.items()}
    nested = [key for key, feed in feeds.items() if len(feed.row) > 1]
    parsed = parse_fields(examples, fields, stored, nested)
    for key, feed in feeds.items():
        # A sparse feature that `read` gives has no absent values, and its other features are dense.
        if feed.field.sparse and feed.layout != "dense" and not keep_empty:
            parsed[key] = feed.field.without_absent(parsed[key])
        if _holds_integer_weights(feed) and feed.layout == "dense":
            for ids in sorted(feed.field.weighs):
                parsed[key] = _one_for_each_id(key, parsed[key], ids, parsed[ids])
    return {key: _as_fed(feed, parsed[key]) for key, feed in feeds.items()}


def with_shared_defaults(feeds: Mapping[str, Feed], features: dict[str, Any]) -> dict[str, Any]:
    """A numeric column's default also serves the other columns of its key, as it does in `read`."""
    fields = [feed.field for feed in feeds.values() if feed.layout == "dense" and feed.field.shape]
    shared = [field for field in fields if field.crossed or field.keeps_padding]
    filled = fill_nan(shared, [features[field.key] for field in shared])
    return features | {field.key: value for field, value in zip(shared, filled, strict=True)}


def _holds_integer_weights(feed: Feed) -> bool:
    return bool(feed.field.weighs) and feed.dtype.is_integer and feed.field.shape is None


def _one_for_each_id(
    key: str, weights: tf.SparseTensor, name: str, ids: Feature
) -> tf.SparseTensor:
    """Integers have no NaN to be padded with, by which the column would find those missing."""
    given = weights.with_values(tf.zeros_like(weights.values, tf.float32))
    with tf.control_dependencies([weights_of(as_sparse(ids), given, name, key)]):
        return weights.with_values(tf.identity(weights.values))


def _to_parse(feed: Feed, is_converted: bool) -> Field:
    """The field in the form that is nearest to the model's."""
    field = feed.field
    if field.shape is not None or field.sequence:
        return field
    if _holds_integer_weights(feed):
        return dataclasses.replace(field, sparse=True)
    if feed.layout == "dense" and feed.row in ((), (1,)) and not is_converted:
        with tf.init_scope():
            padding = absent(stored_dtype(field.dtype)).numpy()
        return dataclasses.replace(field, shape=feed.row, default_value=padding)
    return dataclasses.replace(field, sparse=feed.layout != "dense")


def _as_fed(feed: Feed, value: Feature) -> Any:
    # A float column that happened to be fed whole numbers must not lose its fractions.
    if value.dtype != feed.dtype and (feed.dtype.is_floating or not value.dtype.is_floating):
        value = _cast(feed, value)
    is_sparse = isinstance(value, tf.SparseTensor)
    if is_sparse and (feed.layout != "dense" or feed.hides_padding):
        return in_layout(feed, value)
    if is_sparse:
        value = tf.sparse.to_dense(value, absent(value.dtype))
    if not value.shape[1:].is_fully_defined():
        return _widened(feed, value)
    value = value if value.shape[1:] == feed.row else tf.reshape(value, [-1, *feed.row])
    return (
        value
        if feed.layout == "dense"
        else in_layout(feed, as_sparse(value, tf.ones_like(value, tf.bool)))
    )


def _cast(feed: Feed, value: Feature) -> Feature:
    if isinstance(value, tf.SparseTensor):
        return value.with_values(_cast(feed, value.values))
    cast = tf.cast(value, feed.dtype)
    if not feed.dtype.is_integer or feed.dtype.size == 8:
        return cast
    wraps = tf.not_equal(tf.cast(cast, value.dtype), value) & is_present(value)
    message = f"Feature {feed.field.key!r} was {feed.dtype.name} in training, which cannot hold "
    return guard(cast, tf.reduce_any(wraps), lambda: [message, value[wraps][0]])


def _widened(feed: Feed, value: tf.Tensor) -> tf.Tensor:
    """Rows that are as long as the batch's longest, padded on to the model's shape."""
    if feed.row == (None,) * (value.shape.rank - 1):
        return value
    have = tf.unstack(tf.shape(value))
    if value.shape.rank == 3:
        step = None if None in feed.row[1:] else math.prod(feed.row[1:])
        need = [have[0], feed.row[0] or have[1], step or have[2]]
    elif None in feed.row:
        step = math.prod(filter(None, feed.row))
        need = [have[0], -(-have[1] // step) * step]
    else:
        need = [have[0], math.prod(feed.row)]
    gaps = tf.stack(need) - have
    message = f"Feature {feed.field.key!r} has more values than an input of shape {feed.row}."
    gaps = guard(gaps, tf.reduce_any(gaps < 0), lambda: [message])
    value = tf.pad(value, tf.stack([0 * gaps, gaps], 1), constant_values=absent(value.dtype))
    if len(feed.row) == value.shape.rank - 1:
        return tf.ensure_shape(value, [None, *feed.row])
    if not feed.row:
        return value[:, 0]
    inner = [size or 1 for size in feed.row[1:]]
    length = need[1] if value.shape.rank == 3 else need[1] // math.prod(inner)
    return tf.reshape(value, [have[0], feed.row[0] or length, *inner])
