"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import data, distribute, feature_column, layers, migrate, models, optimizers
from tfext.config import Config
from tfext.export import export_saved_model

__all__ = [
    "Config",
    "data",
    "distribute",
    "export_saved_model",
    "feature_column",
    "layers",
    "migrate",
    "models",
    "optimizers",
]
