"""TensorFlow 2.15's heads, for a `model_fn` and the canned Estimators, on those of `_training`."""

from tfext.estimator._heads.base import BuiltInHead, Head
from tfext.estimator._heads.classes import BinaryClassHead, MultiClassHead, MultiLabelHead
from tfext.estimator._heads.metrics import TrapezoidArea
from tfext.estimator._heads.multi import MultiHead
from tfext.estimator._heads.regression import (
    LogisticRegressionHead,
    PoissonRegressionHead,
    RegressionHead,
)
from tfext.estimator._heads.single import LossFn, SingleHead, WeightColumn

__all__ = [
    "BinaryClassHead",
    "BuiltInHead",
    "Head",
    "LogisticRegressionHead",
    "LossFn",
    "MultiClassHead",
    "MultiHead",
    "MultiLabelHead",
    "PoissonRegressionHead",
    "RegressionHead",
    "SingleHead",
    "TrapezoidArea",
    "WeightColumn",
]
