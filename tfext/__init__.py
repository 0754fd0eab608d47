"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import feature_column, optimizers

__all__ = ["feature_column", "optimizers"]
