"""Columns to JSON values and back."""

import dataclasses
import uuid
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import columns as tf_columns
from tfext._compat import restored_objects
from tfext._core import whole_number

Config: TypeAlias = dict[str, Any]

_PLAIN = (str, int, float, bool, type(None))
# Marks a setting that is saved only if it is used, so that other configs stay as they were.
OPTIONAL = {"optional": True}
_INSTANCES: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


class Value:
    """An argument of a column, such as a normalizer: a frozen dataclass, saved by its fields."""

    def get_config(self) -> Config:
        """The arguments that rebuild it."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """The value that `get_config` described."""
        return cls(**keras.saving.deserialize_keras_object(config))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_count(self, name: str, minimum: int = 1) -> None:
        owner = type(self).__name__
        self._set(name, whole_number(name, getattr(self, name), minimum=minimum, owner=owner))


class Transient(Config):
    """A value that reaches a copy made with `from_config`, and is None in a saved file."""

    def __init__(self, value: object) -> None:
        super().__init__(_entry("tfext.transient", {}))
        self.value = value


class _Unsavable:
    """A value that reaches a copy made with `from_config`, and stops Keras from saving."""

    def __init__(self, value: object, column: str, field: str) -> None:
        self.value, self.column, self.field = value, column, field

    def get_config(self) -> Config:
        raise ValueError(
            f"Column {self.column!r} cannot be saved, because its {self.field}, {self.value!r}, "
            "could not be loaded again. Use tfext.feature_column's Standardize, MinMax, Log1p, "
            "Clip, FillMissing or a Chain of them, a function of tf.math, or a named function "
            "decorated with @keras.saving.register_keras_serializable()."
        )


def encode(value: object, column: str, field: str) -> Any:
    """`value`, the given field of the named column, in a form that Keras can write."""
    if isinstance(value, (*_PLAIN, Transient, _Unsavable)):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, column, field) for item in value]
    if isinstance(value, dict):
        return {key: encode(item, column, key) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tf.DType):
        return _entry("tf.DType", {"name": value.name})
    for name, function in vars(tf.math).items():  # Some have another `__name__`, such as "neg".
        if function is value:
            return _entry("tf.math", {"name": name})
    if isinstance(value, tf_columns.FeatureColumn):
        return encode_column(value)
    try:
        with warnings.catch_warnings(action="ignore"):
            config = keras.saving.serialize_keras_object(value)
            keras.saving.deserialize_keras_object(config)
    except (TypeError, ValueError, OSError, NotImplementedError):
        # Saved weights take an initializer's place, so it need not stop the saving.
        return Transient(value) if field == "initializer" else _Unsavable(value, column, field)
    is_object = isinstance(value, keras.layers.Layer | keras.initializers.Initializer)
    return _identified(config, value) if is_object else config


def fields_in_use(column: tf_columns.FeatureColumn) -> list[dataclasses.Field[Any]]:
    """A dataclass's fields as its function orders them, without the optional ones left unset."""
    return [
        field
        for field in sorted(dataclasses.fields(column), key=lambda field: bool(field.kw_only))
        if field.metadata != OPTIONAL or getattr(column, field.name) != field.default
    ]


def encode_fields(column: tf_columns.FeatureColumn) -> Config:
    if not dataclasses.is_dataclass(type(column)):
        raise NotImplementedError(
            f"Column {column.name!r} cannot be saved: make {type(column).__name__} a frozen "
            "dataclass, or give it `get_config` and `from_config`."
        )
    names = [field.name for field in fields_in_use(column) if field.init]
    return {name: encode(getattr(column, name), column.name, name) for name in names}


def encode_column(column: tf_columns.FeatureColumn) -> Config:
    """A column's class and config, laid out as Keras lays out any object."""
    entry = {
        **_entry(type(column).__name__, encode(column.get_config(), column.name, "config")),
        "module": type(column).__module__.partition("._")[0],
        "registered_name": keras.saving.get_registered_name(type(column)),
    }
    return _identified(entry, column) if type(column).__eq__ is object.__eq__ else entry


def _identified(entry: Config, value: object) -> Config:
    """Marks an object that equals only itself, so that all its mentions load as one again."""
    return {**entry, "instance": _INSTANCES.setdefault(value, uuid.uuid4().hex)}


def decode(value: Any, sequence: type[list] | type[tuple] = list) -> Any:
    """Undoes `encode`. JSON has one kind of sequence, so the caller says which it wants."""
    if isinstance(value, Transient | _Unsavable):
        return value.value
    if isinstance(value, list):
        return sequence(decode(item, sequence) for item in value)
    if not isinstance(value, dict):
        return value
    if not {"class_name", "config"} <= value.keys():
        return {key: decode(item, sequence) for key, item in value.items()}
    match value["class_name"]:
        case "tf.DType":
            return tf.as_dtype(value["config"]["name"])
        case "tf.math":
            return getattr(tf.math, value["config"]["name"])
        case "tfext.transient":
            return None
    if "module" not in value:  # Written by TensorFlow, for the column's own from_config to read.
        return value
    if "instance" in value:
        entry, restored = dict(value), restored_objects()
        instance = entry.pop("instance")
        if instance not in restored:
            restored[instance] = decode(entry)
        return restored[instance]
    if cls := _column_class(value):
        return cls.from_config(decode(value["config"]))
    return keras.saving.deserialize_keras_object(value)


def _entry(class_name: str, config: Config) -> Config:
    return {"class_name": class_name, "config": config}


def _column_class(entry: Config) -> Any:
    """The registered class, or else the latest column class of that name in this process."""
    found = keras.saving.get_registered_object(entry.get("registered_name") or "")
    if found is None:
        named = [
            c for c in _subclasses(tf_columns.FeatureColumn) if c.__name__ == entry["class_name"]
        ]
        named.sort(key=lambda cls: cls.__module__ == entry["module"])
        found = named[-1] if named else None
    is_column_class = isinstance(found, type) and issubclass(found, tf_columns.FeatureColumn)
    return found if is_column_class else None


def _subclasses(cls: type[object]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
