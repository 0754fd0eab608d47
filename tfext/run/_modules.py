"""Puts modules where programs look for them."""

import importlib.machinery
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any


class LookUpModule(types.ModuleType):
    """A module that has `names`, and asks `find` for any other."""

    def __init__(self, name: str, find: Callable[[str], Any], names: Mapping[str, Any] = {}):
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
