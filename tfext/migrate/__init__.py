"""Moves trained weights from tf_keras and Estimator into a Keras 3 model."""

from tfext.migrate._load import Report, load_weights

__all__ = ["Report", "load_weights"]
