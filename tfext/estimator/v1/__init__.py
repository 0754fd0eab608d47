"""`tf.compat.v1.estimator`: the canned Estimators with TensorFlow 1's defaults and arguments.

The other names are those of `tfext.estimator`.
"""

from tfext.estimator._conventions import look_up as _look_up
from tfext.estimator.v1 import contrib as contrib
from tfext.estimator.v1 import experimental
from tfext.estimator.v1._classes import (
    BaselineClassifier,
    BaselineEstimator,
    BaselineRegressor,
    DNNClassifier,
    DNNEstimator,
    DNNLinearCombinedClassifier,
    DNNLinearCombinedEstimator,
    DNNLinearCombinedRegressor,
    DNNRegressor,
    LinearClassifier,
    LinearEstimator,
    LinearRegressor,
)

__all__ = [
    "BaselineClassifier",
    "BaselineEstimator",
    "BaselineRegressor",
    "DNNClassifier",
    "DNNEstimator",
    "DNNLinearCombinedClassifier",
    "DNNLinearCombinedEstimator",
    "DNNLinearCombinedRegressor",
    "DNNRegressor",
    "LinearClassifier",
    "LinearEstimator",
    "LinearRegressor",
    "experimental",
]

__getattr__ = _look_up(__name__)
