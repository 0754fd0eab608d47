"""tensorflow-io, which is optional and loads on one TensorFlow release only."""

import contextlib
import importlib
from typing import Any

import tensorflow as tf

from tfext._compat.names import private

VERSIONS = (
    "tensorflow-io 0.37.1 works with TensorFlow 2.16 only, on Python 3.11 or 3.12: "
    "In tfext's checkout, pip install '.[io]' installs both."
)


def load() -> Any:
    """Returns the package with its ops loaded, or raises ImportError naming versions that work."""
    try:
        package = importlib.import_module("tensorflow_io")
        # The library of ops loads on first use.
        dir(private("tensorflow_io.python.ops", "core_ops"))
    except (ImportError, NotImplementedError, OSError, tf.errors.OpError) as error:
        raise ImportError(
            f"tensorflow-io is missing or cannot load on TensorFlow {tf.__version__}. {VERSIONS}"
        ) from error
    return package


def register_file_systems() -> None:
    """Adds tensorflow-io's file systems to `tf.io.gfile`, where it is installed and loads."""
    with contextlib.suppress(ImportError):
        load()
