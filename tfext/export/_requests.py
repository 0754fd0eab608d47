"""From what a client sends to the features that the model takes."""

import math
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._core.tensors import sparse_where
from tfext.export._feeds import Feed
from tfext.export._stored import converted, example_dtype


def from_padded(feed: Feed, padded: tf.Tensor) -> Any:
    """A plain tensor in the layout that the model was fed."""
    if feed.layout == "dense" or feed.keeps_padding:
        return padded
    if feed.dtype.is_floating:
        return _in_layout(feed, sparse_where(padded, ~tf.math.is_nan(padded)))
    return _in_layout(feed, sparse_where(padded, tf.not_equal(padded, feed.padding)))


def from_examples(
    feeds: dict[str, Feed], stored: dict[str, tf.DType], examples: tf.Tensor
) -> dict[str, Any]:
    """The features of serialized `tf.Example`s or `tf.SequenceExample`s.

    The parser itself pads and fills in defaults, so that most features need no further op.
    """
    specs = {key: _spec(feed) for key, feed in feeds.items()}
    specs |= {key: tf.io.VarLenFeature(dtype) for key, dtype in stored.items()}
    parsed = tf.io.parse_example(examples, specs)
    if sequences := {key: specs[key] for key, feed in feeds.items() if feed.field.sequence}:
        # parse_example passes over feature lists in silence.
        _, lists, _ = tf.io.parse_sequence_example(examples, sequence_features=sequences)
        parsed |= {key: _steps(feeds[key], parsed[key], lists[key]) for key in sequences}
    parsed |= {key: converted(feeds[key].field, parsed[key]) for key in stored}
    return {key: _as_fed(feed, parsed[key]) for key, feed in feeds.items()}


def _spec(feed: Feed) -> Any:
    field = feed.field
    dtype = example_dtype(field.dtype)
    if field.shape is not None and not field.sequence:
        return tf.io.FixedLenFeature(field.shape, dtype, field.default_value)
    if feed.layout != "dense" or field.sequence:
        return tf.io.VarLenFeature(dtype)
    padding = _padding(feed, dtype)
    if feed.row in ((), (1,)):
        return tf.io.FixedLenFeature(feed.row, dtype, tf.fill(feed.row, padding))
    return tf.io.FixedLenSequenceFeature((), dtype, allow_missing=True, default_value=padding)


def _padding(feed: Feed, dtype: tf.DType) -> tf.Tensor:
    is_nan = feed.padding != feed.padding
    return tf.constant(-1 if is_nan and dtype.is_integer else feed.padding, dtype)


def _steps(feed: Feed, values: tf.SparseTensor, lists: tf.SparseTensor) -> tf.SparseTensor:
    """Each row's `[B, T, V]` feature list, or if it has none, its `[B, N]` plain values."""
    rows, steps, places = tf.unstack(lists.indices, 3, axis=1)
    batch, length, width = tf.unstack(lists.dense_shape, 3)
    listed = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, batch) > 0
    values = tf.sparse.retain(values, ~tf.gather(listed, values.indices[:, 0]))
    if len(feed.row) < 2:  # The steps lie end to end.
        indices = [values.indices, tf.stack([rows, steps * width + places], 1)]
        shapes = [values.dense_shape, tf.stack([batch, length * width])]
    else:
        step = feed.step_size
        place = values.indices[:, 1]
        indices = [tf.stack([values.indices[:, 0], place // step, place % step], 1), lists.indices]
        shapes = [tf.stack([batch, -(-values.dense_shape[1] // step), step]), lists.dense_shape]
    joined = tf.concat([values.values, lists.values], 0)
    shape = tf.maximum(*shapes)
    return tf.sparse.reorder(tf.SparseTensor(tf.concat(indices, 0), joined, shape))


def _as_fed(feed: Feed, value: Any) -> Any:
    # A float column that happened to be fed whole numbers must not lose its fractions.
    if value.dtype != feed.dtype and (feed.dtype.is_floating or not value.dtype.is_floating):
        value = tf.cast(value, feed.dtype)
    is_sparse = isinstance(value, tf.SparseTensor)
    if feed.layout != "dense":
        return _in_layout(feed, value if is_sparse else sparse_where(value, tf.equal(value, value)))
    if is_sparse:
        value = tf.sparse.to_dense(value, _padding(feed, value.dtype))
    if not value.shape[1:].is_fully_defined():
        return _widened(feed, value)
    return value if value.shape[1:] == feed.row else tf.reshape(value, [-1, *feed.row])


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
    gaps = checks.guard(gaps, tf.reduce_any(gaps < 0), lambda: [message])
    padding = _padding(feed, value.dtype)
    value = tf.pad(value, tf.stack([0 * gaps, gaps], 1), constant_values=padding)
    if len(feed.row) == value.shape.rank - 1:
        return tf.ensure_shape(value, [None, *feed.row])
    if not feed.row:
        return value[:, 0]
    inner = [size or 1 for size in feed.row[1:]]
    length = need[1] if value.shape.rank == 3 else need[1] // math.prod(inner)
    return tf.reshape(value, [have[0], feed.row[0] or length, *inner])


def _in_layout(feed: Feed, value: tf.SparseTensor) -> Any:
    if feed.layout == "sparse" or value.shape.rank != 2:
        return value
    rows = value.indices[:, 0]
    return tf.RaggedTensor.from_value_rowids(
        value.values, rows, value.dense_shape[0], validate=False
    )
