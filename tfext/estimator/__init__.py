"""TensorFlow 2.15's `tf.estimator`: canned Estimators, and those with a `model_fn`."""

from tfext.estimator import experimental, export, inputs
from tfext.estimator._combined import DNNLinearCombinedClassifier, DNNLinearCombinedRegressor
from tfext.estimator._config import RunConfig
from tfext.estimator._dnn import DNNClassifier, DNNRegressor
from tfext.estimator._exporters import BestExporter, Exporter, FinalExporter, LatestExporter
from tfext.estimator._graph import Estimator, EstimatorSpec, add_metrics
from tfext.estimator._input import ModeKeys
from tfext.estimator._linear import LinearClassifier, LinearRegressor
from tfext.estimator._missing import look_up as _look_up
from tfext.estimator._parsing import classifier_parse_example_spec, regressor_parse_example_spec
from tfext.estimator._schedule import EvalSpec, TrainSpec, train_and_evaluate
from tfext.estimator._warm_start import WarmStartSettings

__all__ = [
    "BestExporter",
    "DNNClassifier",
    "DNNLinearCombinedClassifier",
    "DNNLinearCombinedRegressor",
    "DNNRegressor",
    "Estimator",
    "EstimatorSpec",
    "EvalSpec",
    "Exporter",
    "FinalExporter",
    "LatestExporter",
    "LinearClassifier",
    "LinearRegressor",
    "ModeKeys",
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
]

__getattr__ = _look_up(__name__)
