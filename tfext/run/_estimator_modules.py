"""The package `tensorflow_estimator`, and the private modules that programs import from it."""

import functools
import re
from typing import Any

from tfext import estimator
from tfext.estimator import v1
from tfext.estimator.v1 import contrib
from tfext.run._modules import LookUpModule, provide

# By package: its modules. All of them find their names in the same places.
_MODULES = {
    "": "early_stopping estimator estimator_lib exporter extenders mode_keys model_fn run_config "
    "training util",
    "canned": "baseline boosted_trees dnn dnn_linear_combined head linear metric_keys optimizers "
    "parsing_utils prediction_keys",
    "export": "export export_lib export_output",
    "head": "base_head binary_class_head head_utils multi_class_head multi_head multi_label_head "
    "regression_head",
    "hooks": "basic_session_run_hooks hooks session_run_hook",
    "inputs": "inputs numpy_io pandas_io",
}


def provide_private_modules() -> None:
    for path in ["tensorflow_estimator", "tensorflow_estimator.python"]:
        provide(path, LookUpModule(path, functools.partial(_find, path)))
    provide("tensorflow_estimator.estimator", estimator)
    for root in ["tensorflow_estimator.python.estimator", "tensorflow.python.estimator"]:
        for package, names in _MODULES.items():
            parent = f"{root}.{package}".rstrip(".")
            for path in [parent, *(f"{parent}.{name}" for name in names.split())]:
                provide(path, LookUpModule(path, functools.partial(_find, path)))


def _find(path: str, name: str) -> Any:
    """In these modules, `DNNClassifier` is TensorFlow 1's, and `DNNClassifierV2` the later one."""
    bare = re.sub("^_|(V2|_v2)$", "", name)
    first = [estimator] if name.endswith(("V2", "_v2")) else [contrib, v1]
    if name in vars(contrib):  # A private head, whose public twin has other defaults.
        return vars(contrib)[name]
    advice = ""
    for module in [*first, v1.export, v1.experimental, v1.inputs]:
        try:
            return getattr(module, bare)
        except AttributeError as error:
            advice = advice or str(error).partition("'. ")[2]
    # `from ... import` would hide the message of an AttributeError.
    raise ImportError(
        f"{path}.{name} was private to the Estimators, and tfext does not have it. "
        + (advice or "Use the public names of tf.estimator, or copy it into the program.")
    )
