"""Gives a program's own modules TensorFlow 1's names when they import `tensorflow`."""

import builtins
import contextlib
import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.run._contrib import contrib_module
from tfext.run._modules import LookUpModule

_AS_THEY_ARE = ("compat", "compiler", "core", "python")


@functools.cache
def give_tensorflow_1() -> None:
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
