"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""

from tfext import (
    data,
    distribute,
    estimator,
    feature_column,
    layers,
    migrate,
    models,
    optimizers,
    run,
)
from tfext._auto import fit
from tfext._core import keep_freed_memory
from tfext._evaluation import evaluate, importance
from tfext._moved import name_public_modules as _name_public_modules
from tfext._training import predict
from tfext.config import Config
from tfext.export import export_saved_model
from tfext.migrate import warm_start

__all__ = [
    "Config",
    "data",
    "distribute",
    "estimator",
    "evaluate",
    "export_saved_model",
    "feature_column",
    "fit",
    "importance",
    "keep_freed_memory",
    "layers",
    "migrate",
    "models",
    "optimizers",
    "predict",
    "run",
    "warm_start",
]

_name_public_modules()
