"""TensorFlow 2.15's heads, for a `model_fn` and the canned Estimators, on those of `_training`."""

from tfext.estimator._heads.base import BuiltInHead, Head
from tfext.estimator._heads.multi import MultiHead
from tfext.estimator._heads.single import LossFn, SingleHead, TrapezoidArea, WeightColumn
from tfext.estimator._heads.tasks import (
    BinaryClassHead,
    LogisticRegressionHead,
    MultiClassHead,
    MultiLabelHead,
    PoissonRegressionHead,
    RegressionHead,
)
