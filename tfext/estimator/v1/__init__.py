"""`tf.compat.v1.estimator`: the canned Estimators with TensorFlow 1's defaults and arguments.

The other names are those of `tfext.estimator`.
"""

from tfext.estimator._missing import look_up as _look_up
from tfext.estimator.v1 import contrib, experimental
from tfext.estimator.v1._canned import (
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
    "contrib",
    "experimental",
]

__getattr__ = _look_up(__name__)
