"""The features that a layer is called with, checked and made fit for Keras."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns.cache import missing_feature
from tfext._columns.categorical import KeyedColumn
from tfext._columns.crossed import CrossedColumn
from tfext._columns.protocol import convert, lineage
from tfext._compat import columns as stock
from tfext._core.tensors import as_tensor

# Keras sorts a dict's keys and records them as JSON, so a column travels under its number.
_SUPPLIED = "\0column "


class RawFeatures:
    """Knows which keys a list of columns reads, and in which dtypes."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._lineage = lineage(columns)
        self._dtypes: dict[str, tf.DType] = {}
        self._categories: set[str] = set()
        # A cross takes strings or integers, so other columns have the last word.
        for column in sorted(self._lineage, key=lambda c: not isinstance(c, CrossedColumn)):
            keys = [parent for parent in column.parents or () if isinstance(parent, str)]
            if isinstance(column, KeyedColumn | CrossedColumn):
                self._categories.update(keys)
            if keys:
                spec = column.parse_example_spec
                self._dtypes |= {key: getattr(spec.get(key), "dtype", None) for key in keys}
        # Someone else's column may read features that it does not declare.
        self._is_closed = all(type(c).__module__.startswith("tfext.") for c in self._lineage)
        self.forms: dict[str, Any] = {}

    def select(self, features: Any) -> dict[str, Any]:
        """The features that the columns read, as tensors."""
        if not isinstance(features, Mapping) and not hasattr(features, "columns"):
            raise ValueError(
                f"Expected a dict of features with the keys {sorted(self._dtypes)}, but got "
                f"{type(features).__name__}."
            )
        selected = {}
        for key, value in features.items():
            if isinstance(key, stock.FeatureColumn) and convert(key) in self._lineage:
                selected[f"{_SUPPLIED}{self._lineage.index(convert(key))}"] = self._tensor(
                    key, value
                )
            elif key in self._dtypes or (isinstance(key, str) and self._may_be_read(value)):
                selected[key] = self._tensor(key, value)
        if self._is_closed and not any(key.startswith(_SUPPLIED) for key in selected):
            for key in sorted(self._dtypes.keys() - selected.keys()):
                raise missing_feature(key, features.keys())
        return selected

    def _may_be_read(self, value: Any) -> bool:
        return not self._is_closed and (tf.is_tensor(value) or isinstance(value, keras.KerasTensor))

    def _tensor(self, key: Any, value: Any) -> Any:
        dtype = self._dtypes.get(key)
        if not isinstance(value, keras.KerasTensor):
            value = as_tensor(key, value, dtype, ids=key in self._categories)
        arrived = tf.as_dtype(value.dtype)
        if arrived in (tf.float16, tf.bfloat16) and dtype not in (None, arrived):
            raise ValueError(
                f"Feature {key!r} arrived as {arrived.name}, which has already lost precision. "
                "Under a mixed policy, Sequential and subclassed models cast their inputs: set "
                'model.dtype_policy = "float32" on the outer model, whose layers stay mixed, or '
                f"give its __init__ autocast=False. If the data is {arrived.name}, say so in the "
                "column's dtype."
            )
        return value

    def note_forms(self, selected: Mapping[str, Any]) -> None:
        """Remembers how the features arrive, so that an export can feed them the same way."""
        self.forms = {key: form_of(selected[key]) for key in self._dtypes if key in selected}

    def unwrap(self, selected: Mapping[str, Any]) -> dict[Any, Any]:
        """`selected`, with columns as keys again."""
        return {
            self._lineage[int(key.removeprefix(_SUPPLIED))] if key.startswith(_SUPPLIED) else key: x
            for key, x in selected.items()
        }


def form_of(feature: Any) -> list[Any]:
    """The layout, the dtype and the shape of one row of a tensor or its spec, as JSON values."""
    layout = "dense"
    if isinstance(feature, tf.SparseTensor | tf.SparseTensorSpec):
        layout = "sparse"
    elif isinstance(feature, tf.RaggedTensor | tf.RaggedTensorSpec):
        layout = "ragged"
    row = [None] if feature.shape.rank is None else feature.shape.as_list()[1:]
    return [layout, feature.dtype.name, row]
