"""Ready models, in place of the canned Estimators: columns in, a compiled Keras model out."""

from tfext.models._dcn import dcn
from tfext.models._deep_fm import deep_fm
from tfext.models._din import din
from tfext.models._dnn import dnn
from tfext.models._index import Index
from tfext.models._linear import linear
from tfext.models._model import FeatureModel
from tfext.models._two_tower import TwoTower, two_tower
from tfext.models._wide_and_deep import wide_and_deep

__all__ = [
    "FeatureModel",
    "Index",
    "TwoTower",
    "dcn",
    "deep_fm",
    "din",
    "dnn",
    "linear",
    "two_tower",
    "wide_and_deep",
]
