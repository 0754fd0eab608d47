"""Lets a Config be an argument of a `tf.function`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext._compat.scopes import ScopePath
from tfext.config._literals import describe


class ConfigTraceType(tf.types.experimental.TraceType):
    """Gives the function the caller's Config, and asks for a new trace when its state differs.

    TensorFlow would otherwise rebuild it like any mapping, without its overrides and its record.
    """

    def __init__(
        self, config: object, path: ScopePath, values: Mapping[str, object], overrides: object
    ) -> None:
        self._config = config
        self._keeps_ids_unique = (values, overrides)
        state = frozenset((key, _identity(value)) for key, value in values.items())
        self._key = (id(config), path, state, id(overrides))

    def is_subtype_of(self, other: object) -> bool:
        return self == other

    def most_specific_common_supertype(self, others: Sequence[object]) -> "ConfigTraceType | None":
        return self if all(self == other for other in others) else None

    def placeholder_value(self, placeholder_context: object) -> object:
        return _Handle(self._config)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConfigTraceType) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _forward(name: str) -> Callable[..., Any]:
    return lambda handle, *args: getattr(handle._config, name)(*args)


class _Handle:
    """Acts as its Config but is no `Mapping`, all of whose values TensorFlow would read."""

    def __init__(self, config: object) -> None:
        self._config = config

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_config"), name)

    __getitem__ = _forward("__getitem__")
    __setitem__ = _forward("__setitem__")
    __delitem__ = _forward("__delitem__")
    __contains__ = _forward("__contains__")
    __iter__ = _forward("__iter__")
    __len__ = _forward("__len__")
    __eq__ = _forward("__eq__")
    __repr__ = _forward("__repr__")
    __tf_tracing_type__ = _forward("__tf_tracing_type__")


def _identity(value: object) -> str | int:
    description = describe(value)
    return description.text if description.is_literal else id(value)
