"""Puts modules where programs look for them, those of `tensorflow_estimator` included."""

import functools
import importlib.machinery
import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from tfext import estimator
from tfext.estimator import v1
from tfext.estimator.v1 import contrib

# The Estimators' private modules, by package. All find their names in the same places.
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


class LookUpModule(types.ModuleType):
    """A module that has `names`, and asks `find` for any other."""

    def __init__(self, name: str, find: Callable[[str], object], names: Mapping[str, object] = {}):
        super().__init__(name)
        vars(self).update(names, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None))
        self.__find = find

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__git_version__"):
            raise AttributeError(name)
        return self.__find(name)


def provide(path: str, module: types.ModuleType) -> None:
    """Makes `path` an attribute of its parent, and importable with its public modules."""
    parent, _, name = path.rpartition(".")
    if parent:
        setattr(sys.modules[parent], name, module)
    _register(path, module)


def _register(path: str, module: types.ModuleType) -> None:
    sys.modules[path] = module
    for name, inner in vars(module).items():
        if isinstance(inner, types.ModuleType) and _is_within(inner, module, name):
            _register(f"{path}.{name}", inner)


def _is_within(inner: types.ModuleType, module: types.ModuleType, name: str) -> bool:
    # `v1` shares modules such as `export` with its parent, so only the packages must agree.
    package = module.__name__.partition(".")[0]
    is_public = not name.startswith("_") or name == "__internal__"
    return is_public and inner.__name__.startswith(f"{package}.") and inner.__name__.endswith(name)


def provide_private_modules() -> None:
    """Supplies `tensorflow_estimator` and `tensorflow.python.estimator`."""
    for path in ["tensorflow_estimator", "tensorflow_estimator.python"]:
        provide(path, LookUpModule(path, functools.partial(_find, path)))
    provide("tensorflow_estimator.estimator", estimator)
    for root in ["tensorflow_estimator.python.estimator", "tensorflow.python.estimator"]:
        for package, names in _MODULES.items():
            parent = f"{root}.{package}".rstrip(".")
            for path in [parent, *(f"{parent}.{name}" for name in names.split())]:
                provide(path, LookUpModule(path, functools.partial(_find, path)))


def _find(path: str, name: str) -> object:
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
