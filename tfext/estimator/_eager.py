"""Lets programs that turn eager execution off, or work inside a `tf.Graph`, call Estimators."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import tensorflow as tf

from tfext._compat.names import private

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def eagerly(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def wrapped(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if (
            not tf.compat.v1.resource_variables_enabled()
            or not tf.compat.v1.control_flow_v2_enabled()
        ):
            raise RuntimeError(
                "tfext.estimator needs TensorFlow 2's behaviour. Remove disable_v2_behavior() "
                "from the program; disable_eager_execution() may take its place."
            )
        with private("tensorflow.python.eager.context", "eager_mode")():
            return function(*args, **kwargs)

    return wrapped
