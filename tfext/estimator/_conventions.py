"""The conventions that run through all of `tf.estimator`'s names, and what became of the rest."""

import dataclasses
import functools
import importlib
import inspect
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfext._core import whole_number

Path: TypeAlias = str | bytes | os.PathLike[str]
Features: TypeAlias = Mapping[Any, tf.Tensor]  # Tensors of any kind, by key or by column.
Labels: TypeAlias = tf.Tensor | tf.SparseTensor | Mapping[str, tf.Tensor]
Tensors: TypeAlias = tf.Tensor | Features
Params: TypeAlias = Any  # Whatever a program hands to its own functions.
Results: TypeAlias = dict[str, Any]  # What `evaluate` returns: numbers, arrays and summaries.
Predictions: TypeAlias = dict[str, np.ndarray] | np.ndarray
InputFn: TypeAlias = Callable[..., tf.data.Dataset]  # It may also return the tensors of a batch.
_Result = TypeVar("_Result")

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


class ModeKeys:
    """The values of an `input_fn`'s `mode` argument.

    >>> tfext.estimator.ModeKeys.TRAIN, tfext.estimator.ModeKeys.PREDICT
    ('train', 'infer')
    """

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


def call_with_accepted(function: Callable[..., _Result], **offered: object) -> _Result:
    """Calls a user's function with those of `offered` that it names and has not bound."""
    accepted = set(inspect.signature(function).parameters)
    if isinstance(function, functools.partial):
        accepted -= function.keywords.keys()
    return function(**{name: value for name, value in offered.items() if name in accepted})


def step_count(name: str, count: float, minimum: int = 1) -> int:
    """Programs divide rows by a batch's size, so a fraction counts as the next whole step."""
    is_fraction = isinstance(count, float | np.floating) and math.isfinite(count)
    return whole_number(name, math.ceil(count) if is_fraction else count, minimum=minimum)


class LikeNamedTuple:
    """Gives a dataclass a named tuple's methods. `_replace` checks the new values too."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(self))

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]


_IN_TF1 = "[A-Z].*Hook|SessionRun.*|CheckpointSaverListener|NanLoss.*|SecondOrStepTimer|VocabInfo"
_TWINS = {  # A module of `v1` also has the names of this one.
    "tfext.estimator.v1": "tfext.estimator",
    "tfext.estimator.v1.experimental": "tfext.estimator.experimental",
}
_INSTEAD = {
    "BoostedTrees.*": "For boosted trees, use a library such as YDF or XGBoost.",
    "LinearSDCA": "Train with the optimizer 'Ftrl'.",
    "make_stop_at_checkpoint_step_hook": "Use StopAtStepHook.",
    "build_raw_supervised.*|EvalOutput": "Only a model that predicts can be exported.",
    "RNN.*": "Write a model_fn, with SequenceFeatures and a recurrent layer.",
    "tpu": "Use Estimator, EstimatorSpec and RunConfig in place of those for TPUs.",
    "KMeans(Clustering)?": "Use scikit-learn's MiniBatchKMeans.",
}


def look_up(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds an old name elsewhere or says what to use instead."""

    def find(name: str) -> Any:
        if module in ("tfext.estimator", "tfext.estimator.v1") and re.fullmatch(_IN_TF1, name):
            return getattr(tf.compat.v1.train, name)
        if module in _TWINS:
            twin = importlib.import_module(_TWINS[module])
            if name in twin.__all__:
                return getattr(twin, name)
        advice = [text for pattern, text in _INSTEAD.items() if re.fullmatch(pattern, name)]
        raise AttributeError(" ".join([f"module {module!r} has no attribute {name!r}.", *advice]))

    return find
