"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import data, feature_column, layers, optimizers
from tfext.config import Config

__all__ = ["Config", "data", "feature_column", "layers", "optimizers"]
