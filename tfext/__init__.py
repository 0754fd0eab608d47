"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import optimizers

__all__ = ["optimizers"]
