"""Between the plain tensors of a request and the layouts that a model is fed."""

from typing import Any

import tensorflow as tf

from tfext._core import densify
from tfext._core.fields import as_sparse
from tfext.export._feeds import Feed


def from_padded(feed: Feed, tensor: tf.Tensor, real: tf.Tensor | None = None) -> Any:
    """A plain tensor in the layout that the model was fed. What is not `real` is padding too."""
    if real is not None and feed.hides_padding:
        return in_layout(feed, as_sparse(tensor, real))
    padding = feed.padding(tensor.dtype)
    tensor = tensor if real is None else tf.where(real, tensor, padding)
    if feed.keeps_padding:
        return tensor
    present = tf.not_equal(tensor, padding) if feed.field.listed else None
    return in_layout(feed, as_sparse(tensor, present))


def padded(feed: Feed, value: Any) -> tf.Tensor:
    """A feature of any layout as a plain tensor."""
    if isinstance(value, tf.RaggedTensor):
        value = value.to_sparse()
    if not isinstance(value, tf.SparseTensor):
        return value
    if feed.field.shape is not None:
        return densify(feed.field, value)
    return tf.sparse.to_dense(tf.sparse.reorder(value), feed.padding(value.dtype))


def in_layout(feed: Feed, value: tf.SparseTensor) -> Any:
    if feed.layout != "ragged" or value.shape.rank != 2:
        return value
    rows = value.indices[:, 0]
    return tf.RaggedTensor.from_value_rowids(
        value.values, rows, value.dense_shape[0], validate=False
    )
