"""Keras 3 layers over a dict of features."""

from tfext._compat.checkpoints import track_sequential_layers as _track_sequential_layers
from tfext.layers._base import FeatureLayer as _FeatureLayer
from tfext.layers._dense import DenseFeatures
from tfext.layers._linear import LinearFeatures
from tfext.layers._sequence import SequenceFeatures

__all__ = ["DenseFeatures", "LinearFeatures", "SequenceFeatures"]

_track_sequential_layers(_FeatureLayer)
