"""Loads the compiled kernels, and says when they cannot be used."""

import functools
import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfext._compat import compiling_with_xla, is_saving

SETTING = "TFEXT_KERNELS"
_FILE = Path(__file__).with_name("cc") / "kernels.abi3.so"
_IS_ON = {"": True, "on": True, "1": True, "true": True, "off": False, "0": False, "false": False}


@functools.cache
def _load() -> tuple[Any, str | None]:
    if not _FILE.exists():
        return None, "tfext was installed without its kernels, which need Linux and a C++ compiler"
    try:
        ops = tf.load_op_library(str(_FILE))
    except tf.errors.OpError as error:
        return None, f"the kernels do not load ({error.message})"
    if "TfextLookup" not in dir(ops):
        return None, f"TensorFlow {tf.__version__} lacks C functions that the kernels need"
    return ops, None


def library() -> Any:
    """The ops, by their names."""
    return _load()[0]


def reaches_variables() -> bool:
    """Whether this TensorFlow lets a kernel read and write a variable in place."""
    return "TfextAdam" in dir(library())


def obstacle(variable: tf.Variable) -> str | None:
    """Why the kernels never work on this variable in this process, or None."""
    setting = os.environ.get(SETTING, "")
    if setting.strip().lower() not in _IS_ON:
        raise ValueError(f"{SETTING} must be 'on' or 'off', but is {setting!r}.")
    if not _IS_ON[setting.strip().lower()]:
        return f"{SETTING} is {setting!r}"
    if variable.dtype != tf.float32 or variable.shape.rank != 2:
        return "the table is not a float32 matrix"
    if not all(0 < size < tf.int32.max for size in variable.shape):
        return "the table is empty, or has 2^31 rows or more"
    if tf.DeviceSpec.from_string(variable.device).device_type != "CPU":
        return "the table is not on a CPU"
    if isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy):
        return "the table is on a parameter server"
    return _load()[1]


def may_use(variable: tf.Variable) -> bool:
    """Whether the function that is being traced may call the kernels on this variable."""
    return (
        tf.inside_function()
        and not (is_saving() or compiling_with_xla())
        and obstacle(variable) is None
    )


def threads() -> int:
    """How many threads TensorFlow uses within one op."""
    asked = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    count = tf.config.threading.get_intra_op_parallelism_threads()
    return count or (int(asked) if asked.isdigit() else 0) or len(os.sched_getaffinity(0))
