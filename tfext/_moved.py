"""Lets pickles find classes under the modules that they had in format version 1."""

import sys
import types

_OLD_MODULES = {
    "tfext": "_report",
    "tfext.data": "_avro _csv _findings _parquet _profile _tfrecord",
    "tfext.feature_column": "_base _cache _categorical _crossed _embedding _missing _normalizers "
    "_numeric _open _pooled _schema _sequence _serialization _shared _state _vocabulary _weighted",
}
_NEW_PACKAGES = ("tfext._columns.", "tfext._core.", "tfext._learning.", "tfext._reading.")


def alias_old_modules() -> None:
    """Makes each old module one that holds all the classes and functions that have moved."""
    moved = types.ModuleType(__name__)
    for name, module in list(sys.modules.items()):
        if name.startswith(_NEW_PACKAGES):
            own = {k: v for k, v in vars(module).items() if getattr(v, "__module__", "") == name}
            vars(moved).update(own)
    for package, names in _OLD_MODULES.items():
        sys.modules.update({f"{package}.{name}": moved for name in names.split()})
