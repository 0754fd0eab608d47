"""TensorFlow 2.15's six linear, deep and wide-and-deep Estimators, and what goes with them."""

from tfext.estimator import experimental, export, inputs
from tfext.estimator._combined import DNNLinearCombinedClassifier, DNNLinearCombinedRegressor
from tfext.estimator._config import RunConfig
from tfext.estimator._dnn import DNNClassifier, DNNRegressor
from tfext.estimator._estimator import Estimator
from tfext.estimator._exporters import BestExporter, Exporter, FinalExporter, LatestExporter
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
    "classifier_parse_example_spec",
    "experimental",
    "export",
    "inputs",
    "regressor_parse_example_spec",
    "train_and_evaluate",
]

__getattr__ = _look_up(__name__)
