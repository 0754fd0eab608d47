"""A layer's columns and the features that it is called with, checked and made fit for Keras."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    as_given,
    as_list,
    is_built_in,
    is_column,
    lineage,
    own,
    raw_keys,
)
from tfext._core import as_tensor, form_of, merge, missing_feature

# Keras sorts a dict's keys and records them as JSON, so a column travels under its number.
_SUPPLIED = "\0column "


class Columns:
    """A layer's columns, kept where Keras and TensorFlow do not wrap them for tracking."""

    def __init__(self, feature_columns: Iterable[FeatureColumn]) -> None:
        self.given = sorted(as_list(feature_columns), key=lambda column: column.name)
        if not self.given:
            raise ValueError("feature_columns is empty. Give at least one column.")
        for first, second in zip(self.given, self.given[1:], strict=False):
            if first.name == second.name:
                raise ValueError(
                    f"Duplicate column name {first.name!r}: {first!r} and {second!r}. Remove one, "
                    "or give one another `name=`."
                )
        self.own = own(self.given)
        self.held_at_build: set[str] = set()


class RawFeatures:
    """Knows which keys a list of columns reads, and in which dtypes."""

    def __init__(self, columns: Sequence[FeatureColumn]) -> None:
        self.lineage = lineage(columns)
        self._keys = {key for column in self.lineage for key in raw_keys(column)}
        # Unlike a reader, a layer can serve columns that disagree about a feature.
        read = (field for column in self.lineage if raw_keys(column) for field in column.fields())
        self._fields = merge(read, strict=False)
        # Someone else's column may read features that it does not declare, or rows of its own.
        self._is_closed = all(is_built_in(column) for column in self.lineage)
        self.by_row = sorted({key for c in self.lineage if is_built_in(c) for key in raw_keys(c)})
        self.forms: dict[str, Any] = {}

    def select(self, features: Any) -> dict[str, Any]:
        """The features that the columns read, as tensors."""
        if not isinstance(features, Mapping) and not hasattr(features, "columns"):
            raise ValueError(
                f"Expected a dict of features with the keys {sorted(self._keys)}, but got "
                f"{type(features).__name__}."
            )
        selected = {}
        for key, value in features.items():
            if is_column(key) and (column := own(key)[0]) in self.lineage:
                selected[f"{_SUPPLIED}{self.lineage.index(column)}"] = self._tensor(key, value)
            elif key in self._keys or (isinstance(key, str) and self._may_be_read(value)):
                selected[key] = self._tensor(key, value)
        if self._is_closed and not any(key.startswith(_SUPPLIED) for key in selected):
            for key in sorted(self._keys - selected.keys()):
                raise missing_feature(key, features.keys())
        return selected

    def _may_be_read(self, value: Any) -> bool:
        return not self._is_closed and (tf.is_tensor(value) or isinstance(value, keras.KerasTensor))

    def _tensor(self, key: Any, value: Any) -> Any:
        field = self._fields.get(key)
        if not isinstance(value, keras.KerasTensor):
            value = as_tensor(key, value, field)
        arrived = tf.as_dtype(value.dtype)
        if arrived in (tf.float16, tf.bfloat16) and field and field.dtype != arrived:
            raise ValueError(
                f"Feature {key!r} arrived as {arrived.name}, which has already lost precision. "
                "Under a mixed policy, Sequential and subclassed models cast their inputs: set "
                "model.autocast = False on the outer model. (A float32 dtype_policy would turn "
                f"loss scaling off.) If the data is {arrived.name}, say so in the column's dtype."
            )
        return value

    def note_forms(self, selected: Mapping[str, Any]) -> None:
        """Remembers how the features arrive, so that an export can feed them the same way."""
        self.forms = {key: form_of(selected[key]) for key in sorted(self._keys & {*selected})}

    def unwrap(self, selected: Mapping[str, Any]) -> dict[Any, Any]:
        """`selected`, with columns as keys again."""
        columns = {f"{_SUPPLIED}{at}": as_given(column) for at, column in enumerate(self.lineage)}
        return {columns.get(key, key): value for key, value in selected.items()}
