"""Numbers, with their defaults and normalizers."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.gaps import densify, fill_nan, refuse_nan
from tfext._columns.keys import Key, ReadsKey
from tfext._columns.normalizers import (
    check_normalizer,
    check_same_normalizer,
    fills,
    if_unlearned,
    steps_of,
)
from tfext._columns.protocol import Cache, DenseColumn, FeatureColumn, Spec, State
from tfext._columns.registry import built_in
from tfext._core.fields import Feature, Field, as_sparse


@built_in
class NumericColumn(ReadsKey, DenseColumn):
    key: Key
    shape: tuple[int, ...] = (1,)
    default_value: Any = None
    dtype: tf.DType = tf.float32
    normalizer_fn: Callable[[tf.Tensor], tf.Tensor] | None = None

    variable_shape = property(lambda self: tf.TensorShape(self.shape))
    _field = property(lambda self: Field(self.name, self.dtype, self.shape, self._default))
    _summarized_as = "numbers"
    _unlearned = property(lambda self: if_unlearned(self.normalizer_fn))
    _in_bulk = property(lambda self: _transform if self._is_built_in else None)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "default_value", _nested(self.default_value))

    @property
    def parse_example_spec(self) -> Spec:
        return self._spec(tf.io.FixedLenFeature(self.shape, self.dtype, self._default))

    @property
    def _default(self) -> Any:
        """What stands in for a missing value, before the normalizer."""
        if self.default_value is None and fills(self.normalizer_fn):
            return _checked_default(self.name, math.nan, self.shape, self.dtype)
        return self.default_value

    def _feature(self, cache: Cache, state: State) -> Feature:
        feature = cache.get(self.key, state)
        if not self._is_derived:
            return feature
        gaps = Field(self.name, self.dtype, self.shape, math.nan)  # Missing, and never zero.
        return densify(gaps, tf.cast(as_sparse(feature), self.dtype))

    def _forgiving(self) -> Self:
        if self.default_value is not None or not self.dtype.is_floating:
            return self
        return dataclasses.replace(self, default_value=np.full(self.shape, math.nan).tolist())

    def _rows_from(self, old: FeatureColumn, state: State, old_state: State) -> np.ndarray:
        rows = super()._rows_from(old, state, old_state)
        check_same_normalizer(self, old, lambda values: values)
        return rows

    def create_state(self, state_manager: State) -> None:
        self._check_adapted()
        if isinstance(self.normalizer_fn, keras.layers.Layer):
            if self.normalizer_fn.compute_dtype in ("float16", "bfloat16"):
                raise ValueError(
                    f"Column {self.name!r}: its normalizer_fn, layer {self.normalizer_fn.name!r}, "
                    f"computes in {self.normalizer_fn.compute_dtype}, which rounds raw numbers or "
                    'makes them infinite. Create that layer with dtype="float32".'
                )
            state_manager.add_resource(self, "normalizer_fn", self.normalizer_fn)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        return _transform([self], transformation_cache, state_manager)[0]


def _transform(columns: Sequence[NumericColumn], cache: Cache, state: State) -> list[tf.Tensor]:
    fields, given, results = [], [], []
    for column in columns:
        column._check_adapted()
        fields.append(column._field)
        values = column._feature(cache, state)
        is_users = column.normalizer_fn is not None and not steps_of(column.normalizer_fn)
        if not (is_users and values.dtype == tf.string):  # Which their function may parse.
            values = checks.as_numbers(column.name, column.dtype, values)
        given.append(densify(fields[-1], values) if isinstance(values, tf.SparseTensor) else values)
    for column, values in zip(columns, fill_nan(fields, given), strict=True):
        values = values if column.normalizer_fn is None else column.normalizer_fn(values)
        results.append(tf.cast(values, tf.float32))
    return refuse_nan(fields, given, results)


def _checked_default(key: str, value: Any, shape: tuple[int, ...], dtype: tf.DType) -> Any:
    """`value` as nested tuples of `shape`."""
    if value is None:
        return None
    array = np.array(value, object)
    if array.shape not in ((), shape):
        raise ValueError(
            f"Column {key!r}: default_value must be one number or have shape {shape}, "
            f"but got {value!r}."
        )
    kind = numbers.Real if dtype.is_floating else numbers.Integral
    if not all(isinstance(item, kind) for item in array.flat):
        raise TypeError(f"Column {key!r}: default_value {value!r} does not fit {dtype.name}.")
    return _nested(np.broadcast_to(array, shape).tolist())


def _nested(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_nested, value))
    # Tuples that hold NaN are equal only if it is the very same object.
    return math.nan if isinstance(value, float | np.floating) and math.isnan(value) else value


def numeric_column(
    key: Key,
    shape: int | Sequence[int] = (1,),
    default_value: Any = None,
    dtype: tf.DType = tf.float32,
    normalizer_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    *,
    name: str | None = None,
) -> NumericColumn:
    """Numbers, as float32.

    >>> price = fc.numeric_column("price", default_value=9)
    >>> tfext.layers.DenseFeatures([price])({"price": [2.5, None]}).numpy().tolist()
    [[2.5], [9.0]]

    Args:
        key: The feature's name, or a `time_part` of one.
        shape: How many numbers each row has.
        default_value: One number or an array of `shape`, which stands in for a missing value or
            NaN. Without it these are errors, but the gaps of a sparse or ragged feature are zeros.
        dtype: The feature's integer or float type.
        normalizer_fn: Maps a batch in `dtype` to one of the same shape; see `Standardize`,
            `MinMax`, `Log1p`, `Clip`, `FillMissing` and `Chain`.
        name: The column's name; by default the key's.
    """
    column = checks.number_key(key)
    shape, dtype = checks.shape(column, shape), checks.number_dtype(column, dtype)
    if not (isinstance(key, str) or dtype.is_floating):
        dtype = tf.float32  # Which can hold a missing value.
    check_normalizer(column, normalizer_fn, shape)
    if fills(normalizer_fn) and not dtype.is_floating:
        raise ValueError(
            f"Column {column!r}: FillMissing replaces NaN, which {dtype.name} cannot hold. Use a "
            "float dtype, or a default_value."
        )
    default_value = _checked_default(column, default_value, shape, dtype)
    return NumericColumn(key, shape, default_value, dtype, normalizer_fn, given_name=name)
