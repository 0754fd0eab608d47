"""Declares the built-in columns, and takes in the lists of columns that users give."""

import dataclasses
import reprlib
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import keras

from tfext._columns.bases import FeatureColumn, is_column
from tfext._columns.protocol import BUILT_IN, Column, adopt, convert, parent_columns
from tfext._columns.serialization import fields_in_use

_Column = TypeVar("_Column", bound=Column)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def built_in(cls: type[_Column]) -> type[_Column]:
    """Declares one of our columns, which has the name and fields of TensorFlow's."""
    made: Any = dataclasses.dataclass(frozen=True, repr=False)(cls)
    # The generated ones would walk a whole vocabulary.
    made.__hash__, made.__repr__ = lambda self: hash(self.name), _short_repr
    BUILT_IN[cls.__name__] = keras.saving.register_keras_serializable("tfext")(made)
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


def own(columns: Any) -> list[Column]:
    """What the user gave, as columns that answer all of our questions."""
    return [adopt(convert(column)) for column in as_list(columns)]


def lineage(columns: Iterable[Column]) -> list[Column]:
    """The columns and all that they derive from, once each, every column before its parents."""
    parents_first: dict[Column, None] = {}

    def visit(column: Column) -> None:
        if column not in parents_first:
            for parent in parent_columns(column):
                visit(parent)
            parents_first[column] = None

    for column in reversed(list(columns)):
        visit(column)
    return list(reversed(parents_first))
