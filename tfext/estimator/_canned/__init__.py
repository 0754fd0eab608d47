"""The canned Estimators: a `FeatureModel` with the old update rules and the old variable names."""

from tfext.estimator._canned.baseline import (
    BaselineClassifier,
    BaselineEstimator,
    BaselineRegressor,
)
from tfext.estimator._canned.combined import (
    DNNLinearCombinedClassifier,
    DNNLinearCombinedEstimator,
    DNNLinearCombinedRegressor,
)
from tfext.estimator._canned.dnn import DNNClassifier, DNNEstimator, DNNRegressor
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.linear import LinearClassifier, LinearEstimator, LinearRegressor
from tfext.estimator._canned.settings import ClippingOptimizer

__all__ = [
    "BaselineClassifier",
    "BaselineEstimator",
    "BaselineRegressor",
    "CannedEstimator",
    "ClippingOptimizer",
    "DNNClassifier",
    "DNNEstimator",
    "DNNLinearCombinedClassifier",
    "DNNLinearCombinedEstimator",
    "DNNLinearCombinedRegressor",
    "DNNRegressor",
    "LinearClassifier",
    "LinearEstimator",
    "LinearRegressor",
]
