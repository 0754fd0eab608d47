"""Gives TensorFlow back the names that it had up to 2.15, and a program those of version 1."""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tfext import estimator
from tfext._compat import private, wrap
from tfext.estimator import v1 as estimator_v1
from tfext.migrate import latest_in
from tfext.run._contrib import contrib_module
from tfext.run._modules import LookUpModule, provide, provide_private_modules

_V1_ROOTS = ["compat.v1", "compat.v1.compat.v1", "compat.v2.compat.v1"]
_AS_THEY_ARE = ("compat", "compiler", "core", "python")
_V2_ROOTS = ["", "compat.v2", "compat.v1.compat.v2", "compat.v2.compat.v2"]


def install(v1: bool = False) -> None:
    """Lets this process run programs that were written for `tf.estimator`.

    `python -m tfext.run` calls it. In a notebook, call it in the first cell. It supplies
    `tf.estimator` and the modules that programs import it from, and puts tf_keras behind `tf.keras`
    and `tf.compat.v1.layers`. It cannot be undone.

    Args:
        v1: Whether the program was written for TensorFlow 1. TensorFlow then runs graphs by
            default, and in the program's own modules `import tensorflow` gives TensorFlow 1's
            names. Installed libraries keep TensorFlow 2's.

    >>> import subprocess, sys
    >>> cell = "import tfext; tfext.run.install(); import tensorflow as tf; tf.estimator.Estimator"
    >>> subprocess.run([sys.executable, "-c", cell]).returncode
    0
    """
    _supply_names()
    if v1:
        _give_tensorflow_1()


@functools.cache
def _supply_names() -> None:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # For libraries that choose their Keras by it.
    for root in _V2_ROOTS:
        path = _imported(root)
        provide(f"{path}.estimator", estimator)
        provide(f"{path}.keras", _keras("_v2.keras"))
        for name in ["initializers", "losses", "metrics", "optimizers"]:
            provide(f"{path}.{name}", _keras(f"_v2.keras.{name}"))
    for root in _V1_ROOTS:
        path = _imported(root)
        provide(f"{path}.estimator", estimator_v1)
        provide(f"{path}.estimator.export", estimator.export)
        provide(f"{path}.estimator.inputs", estimator.inputs)
        provide(f"{path}.keras", _keras("_v1.keras"))
        provide(f"{path}.layers", _keras("_v1.keras.__internal__.legacy.layers"))
        provide(
            f"{_imported(f'{root}.nn')}.rnn_cell", _keras("_v1.keras.__internal__.legacy.rnn_cell")
        )
    provide_private_modules()
    _find_resumed_checkpoints()
    if importlib.util.find_spec("tf_keras"):
        _fit_keras_to_estimators()


def _imported(root: str) -> str:
    """The importable name of the module that TensorFlow has as this attribute."""
    path = f"tensorflow.{root}".rstrip(".")
    sys.modules[path] = functools.reduce(getattr, path.split(".")[1:], tf)
    return path


def _keras(path: str) -> types.ModuleType:
    """A module of tf_keras. Keras 3 is no stand-in: its defaults give other numbers."""
    if importlib.util.find_spec("tf_keras"):
        return importlib.import_module(f"tf_keras.api.{path}")

    def refuse(name: str) -> NoReturn:
        raise ModuleNotFoundError(
            f"The program uses {name} of Keras 2 or tf.layers. Install tfext with its extra "
            f'"legacy", or: pip install "tf_keras~={tf.__version__.rpartition(".")[0]}.0"'
        )

    return LookUpModule(path, refuse)


def _find_resumed_checkpoints() -> None:
    """Lets `tf.train.latest_checkpoint` see what tfext has added to a real Estimator's folder."""

    def latest(
        original: Callable[..., str | None], checkpoint_dir: str, latest_filename: str | None = None
    ) -> str | None:
        found = original(checkpoint_dir, latest_filename)
        return latest_in(os.fsdecode(checkpoint_dir)) if found and not latest_filename else found

    inner = private("tensorflow.python.checkpoint", "checkpoint_management")
    for owner in [tf.train, tf.compat.v1.train, inner]:
        wrap(owner, "latest_checkpoint", latest)


def _fit_keras_to_estimators() -> None:
    """Estimators took only the optimizers that were `tf.keras`'s own up to TensorFlow 2.10."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(
            "model_to_estimator is gone. Train the Keras model with its own fit, or call it in the "
            "model_fn of an Estimator."
        )

    for module in [tf.keras.estimator, tf.compat.v1.keras.estimator]:
        module.model_to_estimator = refuse
    for name in ["Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "Nadam", "RMSprop", "SGD"]:
        setattr(tf.keras.optimizers, name, getattr(tf.keras.optimizers.legacy, name))


@functools.cache
def _give_tensorflow_1() -> None:
    tf.compat.v1.disable_v2_behavior()
    names: dict[str, Any] = {name: sys.modules[f"tensorflow.{name}"] for name in _AS_THEY_ARE}
    names |= {"__file__": tf.__file__, "contrib": contrib_module()}
    tensorflow_1 = LookUpModule("tensorflow", functools.partial(getattr, tf.compat.v1), names)
    builtins.__import__ = functools.partial(_import, builtins.__import__, tensorflow_1)


def _import(
    original: Callable[..., types.ModuleType],
    tensorflow_1: types.ModuleType,
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> types.ModuleType:
    package, *inner = name.split(".")
    if package != "tensorflow" or level or not _is_own(globals):
        return original(name, globals, locals, fromlist, level)
    if inner[:2] == ["python", "keras"] and fromlist:  # Now a stale part, it once was tf.keras.
        with contextlib.suppress(ImportError):
            return _walk(tensorflow_1, inner[1:], fromlist)
    if inner and inner[0] in _AS_THEY_ARE:
        module = original(name, globals, locals, fromlist, level)
    else:
        module = _walk(tensorflow_1, inner, fromlist or ())
    return module if fromlist else tensorflow_1


def _walk(root: types.ModuleType, path: Sequence[str], names: Sequence[str]) -> types.ModuleType:
    """The module at `path` below `root`, which must have `names`."""
    try:
        module = functools.reduce(getattr, path, root)
        for name in set(names) - {"*"}:
            getattr(module, name)
    except AttributeError as error:  # Its message names the way forward.
        raise ImportError(str(error)) from None
    return module


def _is_own(importer: Mapping[str, Any] | None) -> bool:
    """Whether a module is the program's: a script, a notebook, or anything not installed."""
    package = (importer or {}).get("__name__", "").partition(".")[0]
    path = (importer or {}).get("__file__")
    if package == "__main__":
        return True
    if package == "tfext" or path is None:  # Such as the code that TensorFlow generates for ops.
        return False
    if package == (sys.modules["__main__"].__package__ or "").partition(".")[0]:
        return True
    installed = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not os.path.realpath(path).startswith(
        tuple(os.path.join(os.path.realpath(folder), "") for folder in installed)
    )
