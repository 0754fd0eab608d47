"""TensorFlow 2.15's `tf.estimator`: canned Estimators, and those with a `model_fn`.

## Canned Estimators

An `input_fn` may take `mode`, `params`, `config` and `input_context`. It returns a dataset, or more
slowly, tensors in TensorFlow 1's way; such a function is called twice.

Adagrad, Adam, Adadelta, Ftrl, RMSProp and SGD train as Keras 2's legacy classes did, whether given
by name or from Keras 3 or tf_keras. Those of `tf.compat.v1.train` train as they did. Any other, or
one with `weight_decay`, trains as in Keras 3; `use_ema` is refused. Columns share variables, so an
optimizer such as Lamb sees several of them as one.

Besides hooks and custom heads, a Session is used for a `device_fn`, for a `session_config` that
asks for more than the process does, and to evaluate and predict after `add_metrics`. A listener
that uses its `session` needs a hook in the same call; `SessionRunHook()` will do. Hooks can fetch
`head/predictions/<key>`, and in `v1` also `head/weighted_loss/Sum` and `head/truediv`.

An export has the signature "predict". If the receiver has one input, of strings, it also has
"classification" or "regression" or both, and the first of those as "serving_default". A `MultiHead`
names them as in "sold/classification".

On several replicas, only the chief saves and calls hooks and listeners. A hook that needs a Session
is refused there, and `session_config` has no effect.

## A `model_fn`

Metrics may come from `tf.compat.v1.metrics`, Keras 3 or tf_keras. The `input_fn` must make its own
dataset. A `CheckpointSaverHook`, if you pass one, does the saving.
"""

from tfext.estimator import experimental, export, inputs, v1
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
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import ModeKeys
from tfext.estimator._conventions import look_up as _look_up
from tfext.estimator._estimator import Estimator, add_metrics
from tfext.estimator._heads import Head, MultiHead
from tfext.estimator._input import classifier_parse_example_spec, regressor_parse_example_spec
from tfext.estimator._schedule import (
    BestExporter,
    EvalSpec,
    Exporter,
    FinalExporter,
    LatestExporter,
    TrainSpec,
    train_and_evaluate,
)
from tfext.estimator._spec import EstimatorSpec
from tfext.estimator._task_heads import (
    BinaryClassHead,
    LogisticRegressionHead,
    MultiClassHead,
    MultiLabelHead,
    PoissonRegressionHead,
    RegressionHead,
)
from tfext.estimator._warm_start import WarmStartSettings

__all__ = [
    "BaselineClassifier",
    "BaselineEstimator",
    "BaselineRegressor",
    "BestExporter",
    "BinaryClassHead",
    "DNNClassifier",
    "DNNEstimator",
    "DNNLinearCombinedClassifier",
    "DNNLinearCombinedEstimator",
    "DNNLinearCombinedRegressor",
    "DNNRegressor",
    "Estimator",
    "EstimatorSpec",
    "EvalSpec",
    "Exporter",
    "FinalExporter",
    "Head",
    "LatestExporter",
    "LinearClassifier",
    "LinearEstimator",
    "LinearRegressor",
    "LogisticRegressionHead",
    "ModeKeys",
    "MultiClassHead",
    "MultiHead",
    "MultiLabelHead",
    "PoissonRegressionHead",
    "RegressionHead",
    "RunConfig",
    "TrainSpec",
    "WarmStartSettings",
    "add_metrics",
    "classifier_parse_example_spec",
    "experimental",
    "export",
    "inputs",
    "regressor_parse_example_spec",
    "train_and_evaluate",
    "v1",
]

__getattr__ = _look_up(__name__)
