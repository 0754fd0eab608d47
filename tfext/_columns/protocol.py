"""The protocol that every column follows."""

import abc
import dataclasses
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import keras
import tensorflow as tf

from tfext._columns import serialization
from tfext._compat import columns as stock

# Shapes in this package: B rows in the batch, T steps, N values present, D the dimension.
Feature: TypeAlias = tf.Tensor | tf.SparseTensor
Spec = dict[str, Any]
# Columns also run under TensorFlow's own cache and state manager, so these are not ours alone.
Cache = Any
State = Any


class FeatureColumn(stock.FeatureColumn):
    """An immutable description of how raw features become a model's input.

    Write a subclass as a frozen dataclass: that gives it equality, a hash, a repr and its
    config. A column holds no variable itself; it asks the state manager for them.
    """

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Unique within a layer, whose output is sorted by it."""

    @property
    @abc.abstractmethod
    def parse_example_spec(self) -> Spec:
        """The raw features that the column reads, as `tf.io.parse_example` takes them."""

    @property
    def parents(self) -> list[Any]:
        """The columns and raw keys that this column reads directly; by default its raw keys."""
        return list(self.parse_example_spec)

    def create_state(self, state_manager: State) -> None:
        """Creates the column's variables and lookup tables. The layer calls it once."""

    @abc.abstractmethod
    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        """Computes the column's value from its parents, which it gets from the cache."""

    def get_config(self) -> dict[str, Any]:
        """The arguments that rebuild the column; by default its dataclass fields."""
        if not dataclasses.is_dataclass(self):
            raise NotImplementedError(
                f"Column {self.name!r} cannot be saved: make {type(self).__name__} a frozen "
                "dataclass, or give it `get_config` and `from_config`."
            )
        return {
            field.name: serialization.encode(getattr(self, field.name), self.name, field.name)
            for field in dataclasses.fields(self)
            if field.init
        }

    @classmethod
    def from_config(
        cls,
        config: dict[str, Any],
        custom_objects: dict[str, Any] | None = None,
        columns_by_name: dict[str, Any] | None = None,
    ) -> Self:
        """The column that `get_config` described."""
        with keras.saving.custom_object_scope(custom_objects or {}):
            return cls(**serialization.decode(config, sequence=tuple))

    @classmethod
    def _from_stock(cls, **fields: Any) -> "FeatureColumn":
        return cls(**fields)

    @property
    def _open_part(self) -> Any:
        """The argument of this very column that `adapt` has yet to learn, if any."""
        return None

    def _check_adapted(self) -> None:
        if self._open_part is not None:
            raise not_adapted(f"Column {self.name!r}", self._open_part)

    @property
    def _is_v2_column(self) -> bool:
        return True


class DenseColumn(FeatureColumn, stock.DenseColumn):
    """A column that gives each row a fixed number of floats."""

    @property
    @abc.abstractmethod
    def variable_shape(self) -> tf.TensorShape:
        """The shape of one row's output."""

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        """A `[batch, *variable_shape]` tensor; by default the transformed feature."""
        return transformation_cache.get(self, state_manager)


class CategoricalColumn(FeatureColumn, stock.CategoricalColumn):
    """A column that gives each row any number of ids."""

    @property
    @abc.abstractmethod
    def num_buckets(self) -> int:
        """Ids lie in `[0, num_buckets)`. A negative id stands for no value."""

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        """An `IdWeightPair` of `tf.SparseTensor`s; by default the transformed ids and None."""
        return self.IdWeightPair(transformation_cache.get(self, state_manager), None)


class SequenceDenseColumn(FeatureColumn, stock.SequenceDenseColumn):
    """A column that gives each step of each row a fixed number of floats."""

    @abc.abstractmethod
    def get_sequence_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> Any:
        """A `TensorSequenceLengthPair`: `[batch, steps, *variable_shape]` and `[batch]`."""


_Column = TypeVar("_Column", bound=FeatureColumn)
_BUILT_IN: dict[str, Any] = {}


@dataclass_transform(frozen_default=True)
def built_in(cls: type[_Column]) -> type[_Column]:
    """Declares one of our columns, which has the name and fields of TensorFlow's."""
    made: Any = dataclasses.dataclass(frozen=True, repr=False)(cls)
    # The generated ones would walk a whole vocabulary.
    made.__hash__ = lambda self: hash(self.name)
    made.__repr__ = _short_repr
    _BUILT_IN[cls.__name__] = keras.saving.register_keras_serializable("tfext")(made)
    return made


def _short_repr(column: Any) -> str:
    def show(value: Any) -> str:
        is_long = isinstance(value, tuple) and len(value) > 6
        return reprlib.repr(value) if is_long else repr(value)

    shown = [
        f"{field.name}={show(getattr(column, field.name))}"
        for field in dataclasses.fields(column)
        if getattr(column, field.name) is not field.default
    ]
    return f"{type(column).__name__}({', '.join(shown)})"


def convert(column: Any) -> Any:
    """Our equal of a column made by `tf.feature_column`. Anything else stays as it is."""
    fields = stock.stock_fields(column) if isinstance(column, stock.FeatureColumn) else None
    if fields is None:
        return column
    converted = {name: convert(value) for name, value in fields.items()}
    return _BUILT_IN[type(column).__name__]._from_stock(**converted)


def as_list(columns: Any) -> list[Any]:
    """One column or an iterable of them, as a list, not yet converted."""
    if isinstance(columns, dict):
        raise ValueError("Expected feature columns, but got a dict. Pass its values.")
    is_many = isinstance(columns, Iterable) and not isinstance(columns, stock.FeatureColumn | str)
    listed = list(columns) if is_many else [columns]
    for column in listed:
        if not isinstance(column, stock.FeatureColumn):
            raise ValueError(
                f"Expected a FeatureColumn, but got {column!r}. Make one with the functions of "
                "tfext.feature_column, such as numeric_column."
            )
    return listed


def lineage(columns: Iterable[Any]) -> list[Any]:
    """The columns and all that they derive from, once each, every column before its parents."""
    parents_first: dict[Any, None] = {}

    def visit(column: Any) -> None:
        if not isinstance(column, str) and column not in parents_first:
            for parent in column.parents or ():
                visit(parent)
            parents_first[column] = None

    for column in reversed(list(columns)):
        visit(column)
    return list(reversed(parents_first))


def open_part(column: Any) -> Any:
    return getattr(column, "_open_part", None)


def not_adapted(subject: str, placeholder: Any) -> ValueError:
    return ValueError(
        f"{subject} is not adapted: its {placeholder!r} has yet to be learned from data. Use "
        "the columns that tfext.feature_column.adapt(columns, data) returns."
    )


def call_with_training(method: Callable[..., Any], *args: Any, training: Any) -> Any:
    """Calls a column's method, passing `training` only if the method asks for it."""
    if training is not None and "training" in inspect.signature(method).parameters:
        return method(*args, training=training)
    return method(*args)


def escape(name: str) -> str:
    """A valid name for an op, variable or input. Distinct keys keep distinct names."""
    escaped = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"_{ord(match[0]):x}_", name)
    return escaped if escaped[:1].isalnum() else f"x{escaped}"
