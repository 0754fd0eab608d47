"""Keras 3 layers over a dict of features."""

from tfext.layers._base import FeatureLayer as FeatureLayer
from tfext.layers._dense import DenseFeatures
from tfext.layers._functions import input_layer as input_layer
from tfext.layers._functions import linear_model as linear_model
from tfext.layers._linear import LinearFeatures
from tfext.layers._sequence import SequenceFeatures

# The other names are for the packages above.
__all__ = ["DenseFeatures", "LinearFeatures", "SequenceFeatures"]
