"""Ready models, in place of the canned Estimators: columns in, a compiled Keras model out."""

from tfext.models._model import FeatureModel
from tfext.models._recipes import deep_fm, dnn, linear, wide_and_deep

__all__ = ["FeatureModel", "deep_fm", "dnn", "linear", "wide_and_deep"]
