"""Gives TensorFlow back the names that it had up to 2.15."""

import functools
import importlib
import importlib.util
import os
import sys
import types
from typing import Any, NoReturn

import tensorflow as tf

from tfext import estimator
from tfext._compat import private, wrap
from tfext.estimator import v1 as estimator_v1
from tfext.run._modules import LookUpModule, provide, provide_private_modules
from tfext.run._tensorflow_1 import give_tensorflow_1

_V1_ROOTS = ["compat.v1", "compat.v1.compat.v1", "compat.v2.compat.v1"]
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
        give_tensorflow_1()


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
    _refuse_model_to_estimator()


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

    def latest(original: Any, checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
        found = original(checkpoint_dir, latest_filename)
        return (
            estimator.latest_in(os.fsdecode(checkpoint_dir))
            if found and not latest_filename
            else found
        )

    inner = private("tensorflow.python.checkpoint", "checkpoint_management")
    for owner in [tf.train, tf.compat.v1.train, inner]:
        wrap(owner, "latest_checkpoint", latest)


def _refuse_model_to_estimator() -> None:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "model_to_estimator is gone. Train the Keras model with its own fit, or call it in the "
            "model_fn of an Estimator."
        )

    if importlib.util.find_spec("tf_keras"):
        for module in [tf.keras.estimator, tf.compat.v1.keras.estimator]:
            module.model_to_estimator = refuse
