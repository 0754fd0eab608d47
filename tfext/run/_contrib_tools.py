"""`tf.contrib.training.HParams` and `tf.contrib.predictor.from_saved_model`."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._core import one_of

_V1 = tf.compat.v1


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
        config: _V1.ConfigProto | None = None,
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
