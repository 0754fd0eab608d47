"""Declares the built-in columns, and takes in the lists of columns that users give."""

import dataclasses
import reprlib
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import keras
import tensorflow as tf

from tfext._columns.protocol import FeatureColumn, adopt
from tfext._columns.serialization import fields_in_use
from tfext._compat import columns as stock

_Column = TypeVar("_Column", bound=FeatureColumn)
_BUILT_IN: dict[str, type[FeatureColumn]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def built_in(cls: type[_Column]) -> type[_Column]:
    """Declares one of our columns, which has the name and fields of TensorFlow's."""
    made: Any = dataclasses.dataclass(frozen=True, repr=False)(cls)
    # The generated ones would walk a whole vocabulary.
    made.__hash__, made.__repr__ = lambda self: hash(self.name), _short_repr
    made._built_in = True
    _BUILT_IN[cls.__name__] = keras.saving.register_keras_serializable("tfext")(made)
    return made


def _short_repr(column: Any) -> str:
    def show(value: object) -> str:
        is_long = isinstance(value, tuple) and len(value) > 6
        return reprlib.repr(value) if is_long else repr(value)

    shown = [
        f"{field.name}={show(getattr(column, field.name))}"
        for field in fields_in_use(column)
        if field.repr and getattr(column, field.name) is not field.default
    ]
    return f"{type(column).__name__}({', '.join(shown)})"


def is_column(value: object) -> bool:
    return isinstance(value, stock.FeatureColumn | stock.SharedColumnV1)


def convert(column: Any) -> Any:
    """Our equal of a column made by `tf.feature_column`. Anything else stays as it is."""
    fields = stock.stock_fields(column) if is_column(column) else None
    if fields is None:
        return column
    converted = {name: convert(value) for name, value in fields.items()}
    return _BUILT_IN[type(column).__name__.lstrip("_")]._from_stock(**converted)


def as_list(columns: Any) -> list[FeatureColumn]:
    """One column or an iterable of them, as a list, not yet converted."""
    if isinstance(columns, dict):
        raise ValueError("Expected feature columns, but got a dict. Pass its values.")
    is_one = is_column(columns) or isinstance(columns, str) or not isinstance(columns, Iterable)
    listed = [columns] if is_one else list(columns)
    for column in listed:
        if not is_column(column):
            raise ValueError(
                f"Expected a FeatureColumn, but got {column!r}. Make one with the functions of "
                "tfext.feature_column, such as numeric_column."
            )
    return listed


def own(columns: Any) -> list[FeatureColumn]:
    """What the user gave, as columns that answer all of our questions."""
    return [adopt(convert(column)) for column in as_list(columns)]


def lineage(columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
    """The columns and all that they derive from, once each, every column before its parents."""
    parents_first: dict[FeatureColumn, None] = {}

    def visit(column: FeatureColumn) -> None:
        if column not in parents_first:
            for parent in column._parent_columns:
                visit(parent)
            parents_first[column] = None

    for column in reversed(list(columns)):
        visit(column)
    return list(reversed(parents_first))


def width_of(column: FeatureColumn) -> int:
    return tf.TensorShape(column.variable_shape).num_elements()


def meaning(column: FeatureColumn) -> list[Any]:
    """What each of the column's ids or outputs stands for. Saved files hold a digest of this."""
    is_dense = column._is_dense or column._has_steps
    sizes = [column._is_categorical and column.num_buckets, is_dense and width_of(column)]
    parents = [
        p if isinstance(p, str) else meaning(adopt(convert(p))) for p in column.parents or ()
    ]
    return [sizes, column._id_rule, parents]
