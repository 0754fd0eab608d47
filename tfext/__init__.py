"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import feature_column, layers, optimizers
from tfext.config import Config

__all__ = ["Config", "feature_column", "layers", "optimizers"]
