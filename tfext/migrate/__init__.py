"""Moves trained weights into a Keras 3 model: from tf_keras, an Estimator or an earlier one."""

from tfext.migrate._load import Report, load_weights
from tfext.migrate._warm_start import warm_start as warm_start

__all__ = ["Report", "load_weights"]
