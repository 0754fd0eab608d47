"""Keras 3 layers over a dict of features."""

from tfext.layers._base import FeatureLayer as FeatureLayer
from tfext.layers._base import feature_layers as feature_layers
from tfext.layers._dense import DenseFeatures
from tfext.layers._functions import input_layer as input_layer
from tfext.layers._functions import linear_model as linear_model
from tfext.layers._inputs import InputSpec as InputSpec
from tfext.layers._inputs import with_blank_rows as with_blank_rows
from tfext.layers._linear import LinearFeatures
from tfext.layers._loading import all_or_nothing as all_or_nothing
from tfext.layers._loading import check_fingerprints as check_fingerprints
from tfext.layers._loading import fingerprints as fingerprints
from tfext.layers._loading import finish_load as finish_load
from tfext.layers._saving import plan_of as plan_of
from tfext.layers._sequence import SequenceFeatures
from tfext.layers._tables import tables_from as tables_from

# The other names are for the packages above.
__all__ = ["DenseFeatures", "LinearFeatures", "SequenceFeatures"]
