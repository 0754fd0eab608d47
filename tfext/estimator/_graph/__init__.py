"""Estimators with a `model_fn`, which run on a TensorFlow 1 graph and Session."""

from tfext.estimator._graph.estimator import Estimator, add_metrics, call_logit_fn
from tfext.estimator._graph.evaluator import InMemoryEvaluatorHook
from tfext.estimator._graph.keras_state import layer_updates
from tfext.estimator._graph.spec import EstimatorSpec

__all__ = [
    "Estimator",
    "EstimatorSpec",
    "InMemoryEvaluatorHook",
    "add_metrics",
    "call_logit_fn",
    "layer_updates",
]
