"""Computes each column once per batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfext._columns.bases import Cache, FeatureColumn, State, call_with_training, is_column
from tfext._core import Feature, as_tensor, guard, missing_feature

Features: TypeAlias = Mapping[Any, Any]  # By name, or by a column whose value it supplies.


class FeatureTransformationCache:
    """One batch of raw features, and the columns computed from it so far.

    >>> fc.FeatureTransformationCache({"age": [31, 58]}).get("age", None).numpy().tolist()
    [[31], [58]]

    Args:
        features: Dense, sparse or ragged tensors, arrays, Series or lists, by name. A column may
            be a key too, and then supplies its own transformed value. The mapping is copied.
    """

    def __init__(self, features: Features) -> None:
        self._features = dict(features)
        self._computed: dict[Any, Any] = {}

    def get(
        self, key: str | FeatureColumn, state_manager: State | None, training: bool | None = None
    ) -> Any:
        """A raw feature, or the transformed value of a column.

        Args:
            key: A column, or a feature's name. That gives a `tf.Tensor` or `tf.SparseTensor` of
                rank 2 or more: ragged input becomes sparse, and rank 1 becomes `[batch, 1]`.
            state_manager: Holds the columns' state.
            training: Goes to a column whose `transform_feature` takes it.
        """
        if not (isinstance(key, str) or is_column(key)):
            raise TypeError(f"key must be a feature's name or a FeatureColumn, but got {key!r}.")
        if key not in self._computed:
            self._computed[key] = self._compute(key, state_manager, training)
        return self._computed[key]

    def _compute(
        self, key: str | FeatureColumn, state_manager: State | None, training: bool | None
    ) -> Any:
        if key in self._features:
            return _batched(key, as_tensor(key, self._features[key]))
        if isinstance(key, str):
            raise missing_feature(key, self._features)
        value = call_with_training(key.transform_feature, self, state_manager, training=training)
        if value is None:
            raise ValueError(
                f"Column {key.name!r} is not supported: {type(key).__name__}.transform_feature "
                "returned None. Return the transformed tensor."
            )
        return value


class CrossInput(NamedTuple):
    """A raw key's values as a cross is to hash them."""

    feature: Feature
    as_dense: bool  # TensorFlow hashes dense inputs after sparse ones.


class LayerCache(FeatureTransformationCache):
    """The cache of a layer's call, which knows whether the batch trains."""

    def __init__(self, features: Features, training: bool | tf.Tensor | None) -> None:
        super().__init__(features)
        self.training = training
        self.for_crosses: dict[str, CrossInput] = {}  # Keys that came otherwise than in training.

    def put(self, key: str | FeatureColumn, value: Feature) -> None:
        """Takes what `get` is to give for a key."""
        self._computed[key] = value


def training_of(cache: Cache) -> bool | tf.Tensor:
    """Whether the batch trains. Outside our layers none does."""
    return cache.training if isinstance(cache, LayerCache) and cache.training is not None else False


def _batched(key: Any, value: Any) -> Feature:
    if isinstance(value, tf.RaggedTensor):
        return value.to_sparse()
    is_sparse = isinstance(value, tf.SparseTensor)
    feature = value if is_sparse else tf.convert_to_tensor(value)
    message = f"Feature {key!r} cannot have rank 0. Give one value per row: batch the dataset."
    match feature.shape.rank:
        case 0:
            raise ValueError(message)
        case 1 if not is_sparse:
            return tf.expand_dims(feature, -1)
        case 1 | None:
            shape = tf.shape(feature, tf.int64)
            shape = guard(shape, tf.equal(tf.size(shape), 0), lambda: [message])
            shape = tf.concat([shape, tf.ones([tf.maximum(2 - tf.size(shape), 0)], tf.int64)], 0)
            if not is_sparse:
                return tf.reshape(feature, shape)
            indices = tf.pad(feature.indices, [[0, 0], [0, tf.size(shape) - tf.rank(feature)]])
            if feature.shape.rank:
                shape = tf.ensure_shape(shape, [2])
            return tf.SparseTensor(indices, feature.values, shape)
    return feature
