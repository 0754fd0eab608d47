"""The canned Estimators: a `FeatureModel` with the old update rules and the old variable names."""

from tfext.estimator._canned.classes import (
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
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.rules import ClippingOptimizer
