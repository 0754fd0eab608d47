"""`tf.contrib`: the names that have a successor, and for the others the way forward."""

import functools
import json
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import tensorflow as tf

from tfext import estimator
from tfext._compat import private
from tfext._core import one_of
from tfext.estimator import v1
from tfext.estimator.v1 import contrib as contrib_estimator
from tfext.run import _contrib_layers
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
    """A new `tf.contrib`."""
    successors = {
        "data": [_V1.data.experimental, _V1.data],
        "distribute": [_V1.distribute, _V1.distribute.experimental],
        "estimator": [contrib_estimator, v1, v1.experimental],
        "feature_column": [_V1.feature_column],
        "framework": [_V1.train],
        "keras": [_V1.keras],
        "rnn": [_V1.nn.rnn_cell, _V1.nn],
    }
    names = {
        "feature_column": {"sequence_input_layer": _sequence_input_layer},
        "framework": {"nest": tf.nest, "sort": tf.sort, "argsort": tf.argsort},
        "layers": {name: vars(_contrib_layers)[name] for name in _contrib_layers.__all__},
        "learn": {"RunConfig": estimator.RunConfig, "ModeKeys": estimator.ModeKeys},
        "lookup": _lookups(),
        "metrics": _streaming_metrics(),
        "predictor": {"from_saved_model": Predictor},
        "training": {"HParams": HParams},
    }

    def find(path: str, name: str) -> object:
        """Programs name a package's inner modules too, so a name is found at any depth."""
        path = f"{path}.{name}"
        package, *inner = path.split(".")[2:]
        if inner and name in names.get(package, {}):
            return names[package][name]
        for module in successors.get(package, []) if inner else []:
            if (found := getattr(module, name, None)) is not None:
                return found
        if name[0].islower():
            return _Unknown(path, functools.partial(find, path))
        raise AttributeError(_advice(path))

    return LookUpModule("tensorflow.contrib", functools.partial(find, "tensorflow.contrib"))


class _Unknown(LookUpModule):
    """A module of `tf.contrib`, or a function that is gone. An unused import does no harm."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(_advice(self.__name__))


def _advice(path: str) -> str:
    path = path.removeprefix("tensorflow.contrib.")
    advice = next(text for pattern, text in _INSTEAD.items() if re.fullmatch(pattern, path))
    return f"tf.contrib.{path} is gone, and tfext does not have it. {advice}"


def _sequence_input_layer(
    features: Mapping[str, tf.Tensor], feature_columns: Sequence[object], *, trainable: bool = True
) -> tuple[tf.Tensor, tf.Tensor]:
    kind = _V1.keras.experimental.SequenceFeatures
    return kind(feature_columns, trainable, "sequence_input_layer")(features)


def _lookups() -> dict[str, object]:
    lookup = private("tensorflow.python.ops", "lookup_ops")
    kept = (
        "HashTable KeyValueTensorInitializer TextFileInitializer MutableHashTable "
        "index_table_from_file index_to_string_table_from_file"
    )

    def to_ids(mapping: Sequence[str], *args: Any, **kwargs: Any) -> object:
        return lookup.index_table_from_tensor(mapping, *args, **kwargs)

    def to_words(mapping: Sequence[str], *args: Any, **kwargs: Any) -> object:
        return lookup.index_to_string_table_from_tensor(mapping, *args, **kwargs)

    return {name: private(lookup, name) for name in kept.split()} | {
        "index_table_from_tensor": to_ids,
        "string_to_index_table_from_tensor": to_ids,
        "index_to_string_table_from_tensor": to_words,
    }


def _streaming_metrics() -> dict[str, object]:
    """The metrics of `tf.compat.v1.metrics`, but with the predictions before the labels."""

    def measure(
        metric: Callable[..., object],
        predictions: tf.Tensor,
        labels: tf.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> object:
        return metric(labels, predictions, *args, **kwargs)

    found: dict[str, object] = {"streaming_mean": _V1.metrics.mean}
    errors = ["mean_absolute_error", "mean_squared_error", "root_mean_squared_error"]
    for name in ["accuracy", "auc", "precision", "recall", *errors]:
        found[f"streaming_{name}"] = functools.partial(measure, getattr(_V1.metrics, name))
    return found


class HParams:
    """Settings as attributes."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def add_hparam(self, name: str, value: Any) -> None:
        if name in self:
            raise ValueError(f"The hyperparameter {name!r} exists. Change it with set_hparam.")
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        one_of("name", name, list(vars(self)))
        setattr(self, name, value)

    def del_hparam(self, name: str) -> None:
        vars(self).pop(name, None)

    def override_from_dict(self, values: Mapping[str, Any]) -> Self:
        for name, value in values.items():
            self.set_hparam(name, value)
        return self

    def parse(self, text: str) -> Self:
        """Reads text such as "rate=0.1,units=[64,32]". Each value gets its present type."""
        for assignment in filter(str.strip, re.split(r",(?![^\[]*\])", text)):
            name, _, value = map(str.strip, assignment.partition("="))
            one_of("name", name, list(vars(self)))
            if isinstance(present := self.get(name), list | tuple):
                items = filter(None, re.split("[ ,]", value.strip("[]")))
                self.set_hparam(name, [_like(present[0], item) for item in items])
            else:
                self.set_hparam(name, _like(present, value))
        return self

    def parse_json(self, text: str) -> Self:
        return self.override_from_dict(json.loads(text))

    def to_json(self, **options: Any) -> str:
        return json.dumps({k: v for k, v in vars(self).items() if not callable(v)}, **options)

    def values(self) -> dict[str, Any]:
        return dict(vars(self))

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __repr__(self) -> str:
        return f"HParams({sorted(vars(self).items())})"


def _like(present: Any, text: str) -> Any:
    if isinstance(present, bool):
        one_of("A boolean hyperparameter", text.lower(), ["true", "false", "1", "0"])
        return text.lower() in ("true", "1")
    return text if present is None else type(present)(text)


class Predictor:
    """One signature of a SavedModel, as a function from a dict of arrays to another."""

    def __init__(
        self,
        export_dir: str | bytes,
        signature_def_key: str | None = None,
        *,
        tags: str | None = None,
        config: tf.compat.v1.ConfigProto | None = None,
    ) -> None:
        self.graph = tf.Graph()
        self.session = _V1.Session(graph=self.graph, config=config)
        with self.graph.as_default():
            loaded = _V1.saved_model.load(self.session, (tags or "serve").split(","), export_dir)
        key = signature_def_key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        one_of("signature_def_key", key, sorted(loaded.signature_def))
        self.feed_tensors = self._tensors(loaded.signature_def[key].inputs)
        self.fetch_tensors = self._tensors(loaded.signature_def[key].outputs)

    def __call__(self, input_dict: Mapping[str, Any]) -> dict[str, np.ndarray]:
        for name in input_dict:
            one_of("An input", name, sorted(self.feed_tensors))
        feeds = {self.feed_tensors[name]: value for name, value in input_dict.items()}
        return self.session.run(self.fetch_tensors, feeds)

    def _tensors(self, infos: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {name: self.graph.get_tensor_by_name(info.name) for name, info in infos.items()}
