"""What the built-in columns have in common: how they are declared and named, and what they read.

A column reads either a `Key`, which is a raw or a derived feature, or one other column.
"""

import abc
import dataclasses
import reprlib
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import keras
import numpy as np
import tensorflow as tf

from tfext._columns.bases import CategoricalColumn, FeatureColumn, Spec, State
from tfext._columns.protocol import BUILT_IN, Column, adopt, is_built_in, pools_rows, raw_keys
from tfext._columns.serialization import OPTIONAL, fields_in_use
from tfext._core import Field

_Column = TypeVar("_Column", bound=Column)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def built_in(cls: type[_Column]) -> type[_Column]:
    """Declares one of our columns, which has the name and fields of TensorFlow's."""
    made: Any = dataclasses.dataclass(frozen=True, repr=False)(cls)
    # The generated ones would walk a whole vocabulary.
    made.__hash__ = _hash_of_name
    made.__repr__ = _short_repr
    BUILT_IN[cls.__name__] = keras.saving.register_keras_serializable("tfext")(made)
    return made


def _hash_of_name(column: Column) -> int:
    return hash(column.name)


def _short_repr(column: Column) -> str:
    def show(value: object) -> str:
        is_long = isinstance(value, tuple) and len(value) > 6
        return reprlib.repr(value) if is_long else repr(value)

    shown = [
        f"{field.name}={show(getattr(column, field.name))}"
        for field in fields_in_use(column)
        if field.repr and getattr(column, field.name) is not field.default
    ]
    return f"{type(column).__name__}({', '.join(shown)})"


class DerivedFeature(Column):
    """Values that the model computes from the raw feature `key`, and that stand where a key does.

    They are a dense tensor with "" or -1 for no value, or a sparse one of just the values.
    """

    key: str
    dtype: tf.DType  # The raw feature's.
    output_dtype: tf.DType

    @property
    def name(self) -> str:
        return self.key

    @property
    def parse_example_spec(self) -> Spec:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    def fields(self) -> list[Field]:
        keys = raw_keys(self)
        return [Field(key, self.dtype, None, categorical=True, parsed=True) for key in keys]


Key: TypeAlias = str | DerivedFeature


def name_of(key: str | FeatureColumn) -> str:
    return key if isinstance(key, str) else key.name


def raw_key(key: Key) -> str:
    """The raw feature that a key is, or derives from."""
    return key if isinstance(key, str) else key.key


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Named(Column):
    """A column whose function takes `name=`."""

    given_name: str | None = dataclasses.field(default=None, kw_only=True, metadata=OPTIONAL)

    @property
    def name(self) -> str:
        return self.given_name or self._default_name

    @property
    @abc.abstractmethod
    def _default_name(self) -> str:
        """The name of a column that was given none."""

    def __post_init__(self) -> None:
        given = self.given_name
        if given is not None and not (isinstance(given, str) and given):
            raise ValueError(
                f"Column {self._default_name!r}: name must be a string that is not empty, but "
                f"got {given!r}."
            )


class ReadsKey(Named):
    """A column of one raw or derived feature, `key`."""

    key: Key

    @property
    def _default_name(self) -> str:
        return name_of(self.key)

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [*self.parse_example_spec] if isinstance(self.key, str) else [self.key]

    @property
    def parse_example_spec(self) -> Spec:
        if isinstance(self.key, str):
            return {self.key: self._raw_spec()}
        return self.key.parse_example_spec

    def _raw_spec(self) -> tf.io.FixedLenFeature | tf.io.VarLenFeature:
        """How a raw key is parsed."""
        return tf.io.VarLenFeature(self.dtype)

    def _if_derived(self, field: Field) -> Field | None:
        return None if isinstance(self.key, str) else field


class ReadsColumn(Named):
    """A column that is made from one other, its source, and is named after it."""

    _suffix = ""  # Follows the source's name.

    @property
    @abc.abstractmethod
    def _source(self) -> FeatureColumn:
        """The source, whose field has TensorFlow's name."""

    @property
    def _default_name(self) -> str:
        return self._source.name + self._suffix

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self._source]

    @property
    def parse_example_spec(self) -> Spec:
        return self._source.parse_example_spec


class ReadsIds(ReadsColumn):
    """A column that pools or weights the ids of its source, or puts them in order."""

    categorical_column: CategoricalColumn

    @property
    def _source(self) -> FeatureColumn:
        return self.categorical_column

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        keeps_ids = is_built_in(self) or pools_rows(self)  # Another subclass may make its own.
        if keeps_ids and type(self).__name__ == type(old).__name__:
            return adopt(self._source).row_map(adopt(old.categorical_column), state, old_state)
        return super().row_map(old, state, old_state)
