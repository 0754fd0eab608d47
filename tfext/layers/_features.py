"""The features that a layer is called with, checked and made fit for Keras."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import (
    Column,
    as_given,
    is_built_in,
    is_column,
    own,
    raw_keys,
)
from tfext._core import as_tensor, columns_of, is_table, merge, missing_feature

# Keras sorts a dict's keys and records them as JSON, so a column travels under its number.
_SUPPLIED = "\0column "


class RawFeatures:
    """Knows which keys a list of columns reads, and in which dtypes."""

    def __init__(self, lineage: list[Column]) -> None:
        self._lineage = lineage
        self._keys = {key for column in self._lineage for key in raw_keys(column)}
        # Unlike a reader, a layer can serve columns that disagree about a feature.
        read = (field for column in self._lineage if raw_keys(column) for field in column.fields())
        self.fields = merge(read, strict=False)
        # Someone else's column may read features that it does not declare, or rows of its own.
        self._is_closed = all(is_built_in(column) for column in self._lineage)
        self.by_row = sorted({key for c in self._lineage if is_built_in(c) for key in raw_keys(c)})

    def select(self, features: Any) -> dict[str, Any]:
        """The features that the columns read, as tensors."""
        if not (isinstance(features, Mapping) or is_table(features)):
            raise ValueError(
                f"Expected a dict of features with the keys {sorted(self._keys)}, but got "
                f"{type(features).__name__}."
            )
        given = features if isinstance(features, Mapping) else dict(columns_of(features))
        selected = {}
        for key, value in given.items():
            if is_column(key) and (column := own(key)[0]) in self._lineage:
                selected[f"{_SUPPLIED}{self._lineage.index(column)}"] = self._tensor(key, value)
            elif key in self._keys or (isinstance(key, str) and self._may_be_read(value)):
                selected[key] = self._tensor(key, value)
        if self._is_closed and not any(key.startswith(_SUPPLIED) for key in selected):
            for key in sorted(self._keys - selected.keys()):
                raise missing_feature(key, given)
        return selected

    def _may_be_read(self, value: Any) -> bool:
        return not self._is_closed and (tf.is_tensor(value) or isinstance(value, keras.KerasTensor))

    def _tensor(self, key: Any, value: Any) -> Any:
        field = self.fields.get(key)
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

    def unwrap(self, selected: Mapping[str, Any]) -> dict[Any, Any]:
        """`selected`, with columns as keys again."""
        columns = {f"{_SUPPLIED}{at}": as_given(column) for at, column in enumerate(self._lineage)}
        return {columns.get(key, key): value for key, value in selected.items()}
