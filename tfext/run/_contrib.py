"""`tf.contrib`: the names that have a successor, and for the others the way forward."""

import functools
import re
import types
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext import estimator
from tfext._compat import private
from tfext.estimator import v1
from tfext.estimator.v1 import contrib as contrib_estimator
from tfext.run import _contrib_layers
from tfext.run._contrib_tools import HParams, Predictor
from tfext.run._modules import LookUpModule

_V1 = tf.compat.v1
_INSTEAD = {
    "slim.*": "Use tf.layers, or the package tf_slim.",
    "learn.*": "Use tf.estimator, which succeeded it.",
    "layers.*(column|columns).*": "Use the function of tf.feature_column that succeeded it.",
    "layers.*": "Use tf.layers or tf.keras.layers.",
    "opt.*": "Use an optimizer of tf.train, or in a Keras model those of tfext.optimizers.",
    "metrics.*": "Use tf.metrics, which takes the labels first.",
    "(boosted_trees|tensor_forest).*": "For trees, use a library such as YDF or XGBoost.",
    "tpu.*": "Use Estimator, EstimatorSpec and RunConfig in place of those for TPUs.",
    ".*": "Use its successor in tf.compat.v1 or tf.keras, or copy it into the program.",
}


def contrib_module() -> types.ModuleType:
    lookup = private("tensorflow.python.ops", "lookup_ops")
    from_lookup = (
        "HashTable KeyValueTensorInitializer TextFileInitializer MutableHashTable "
        "index_table_from_file index_to_string_table_from_file index_to_string_table_from_tensor"
    )

    def index_table_from_tensor(mapping: Any, *args: Any, **kwargs: Any) -> Any:
        return lookup.index_table_from_tensor(mapping, *args, **kwargs)

    def index_to_string_table_from_tensor(mapping: Any, *args: Any, **kwargs: Any) -> Any:
        return lookup.index_to_string_table_from_tensor(mapping, *args, **kwargs)

    rooms = {
        "data": _module("data", _V1.data.experimental, _V1.data),
        "distribute": _module("distribute", _V1.distribute, _V1.distribute.experimental),
        "estimator": _module("estimator", contrib_estimator, v1, v1.experimental),
        "feature_column": _module("feature_column", _V1.feature_column),
        "framework": _module("framework", _V1.train, names={"nest": tf.nest, "sort": tf.sort}),
        "layers": _module("layers", names=_public(_contrib_layers)),
        "learn": _module("learn", names={"RunConfig": estimator.RunConfig}),
        "lookup": _module(
            "lookup",
            names={name: private(lookup, name) for name in from_lookup.split()}
            | {
                "index_table_from_tensor": index_table_from_tensor,
                "index_to_string_table_from_tensor": index_to_string_table_from_tensor,
            },
        ),
        "metrics": _module("metrics"),
        "opt": _module("opt"),
        "predictor": _module("predictor", names={"from_saved_model": Predictor}),
        "rnn": _module("rnn", _V1.nn.rnn_cell),
        "training": _module("training", names={"HParams": HParams}),
    }
    return _module("", names=rooms)


def _public(module: types.ModuleType) -> dict[str, Any]:
    return {name: vars(module)[name] for name in module.__all__}


def _module(
    room: str, *successors: types.ModuleType, names: Mapping[str, Any] = {}
) -> types.ModuleType:
    path = f"tensorflow.contrib.{room}".rstrip(".")
    return LookUpModule(path, functools.partial(_find, room, successors), names)


def _find(room: str, successors: tuple[types.ModuleType, ...], name: str) -> Any:
    for module in successors:
        if (found := getattr(module, name, None)) is not None:
            return found
    path = f"{room}.{name}".lstrip(".")
    advice = next(text for pattern, text in _INSTEAD.items() if re.fullmatch(pattern, path))
    raise AttributeError(f"tf.contrib.{path} is gone, and tfext does not have it. {advice}")
