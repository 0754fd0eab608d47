"""Keras 3 layers over a dict of features."""

from tfext.layers._base import FeatureLayer as FeatureLayer  # For the packages above.
from tfext.layers._dense import DenseFeatures
from tfext.layers._linear import LinearFeatures
from tfext.layers._sequence import SequenceFeatures

__all__ = ["DenseFeatures", "LinearFeatures", "SequenceFeatures"]
