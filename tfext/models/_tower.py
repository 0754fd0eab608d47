"""One half of a retrieval model."""

from typing import Any, Self

import keras
import tensorflow as tf

from tfext._training import Batch
from tfext.layers import DenseFeatures


@keras.saving.register_keras_serializable("tfext")
class FeatureTower(keras.Model):
    """From a dict of features to a float32 vector for each row, of the given `length` or any."""

    def __init__(
        self, features: DenseFeatures, stack: keras.Sequential, length: float | None, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.features, self.stack, self.length = features, stack, length
        if not features.built:
            features.build(None)
        if not stack.built:
            stack.build(features.compute_output_shape(None))
        self.built = True

    def call(self, features: Batch, training: bool | None = None) -> tf.Tensor:
        vectors = self.stack(self.features(features, training=training), training=training)
        vectors = tf.cast(vectors, tf.float32)
        return vectors if self.length is None else self.length * tf.math.l2_normalize(vectors, 1)

    def copy(self) -> Self:
        """A tower that gives today's vectors, whatever becomes of this one."""
        features = DenseFeatures.from_config(self.features.get_config() | {"shard_tables": False})
        dense = [
            keras.layers.Dense(each.units, each.activation, dtype=each.dtype_policy)
            for each in self.stack.layers
            if isinstance(each, keras.layers.Dense)
        ]
        tower = type(self)(features, keras.Sequential(dense), self.length, name=self.name)
        tower.set_weights(self.get_weights())
        features.saved_state.copy_held(self.features.saved_state)
        features.plan.inputs.set_state(self.features.plan.inputs.get_state())
        return tower

    def get_config(self) -> dict[str, Any]:
        parts = {"features": self.features, "stack": self.stack}
        return {
            "name": self.name,
            "length": self.length,
            **keras.saving.serialize_keras_object(parts),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))
