"""Numbers, as they are or in buckets."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.normalizers import check_normalizer, fills, if_open
from tfext._columns.placeholders import Quantiles
from tfext._columns.protocol import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    Feature,
    Spec,
    State,
    built_in,
    convert,
)
from tfext._core.tensors import sparse_where


@built_in
class NumericColumn(DenseColumn):
    key: str
    shape: tuple[int, ...] = (1,)
    default_value: Any = None
    dtype: tf.DType = tf.float32
    normalizer_fn: Callable[[tf.Tensor], tf.Tensor] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "default_value", _nested(self.default_value))

    @property
    def name(self) -> str:
        return self.key

    @property
    def parse_example_spec(self) -> Spec:
        return {self.key: tf.io.FixedLenFeature(self.shape, self.dtype, self._default)}

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape)

    @property
    def _default(self) -> Any:
        """What stands in for a missing value, before the normalizer."""
        if self.default_value is None and fills(self.normalizer_fn):
            return _checked_default(self.key, math.nan, self.shape, self.dtype)
        return self.default_value

    @property
    def _open_part(self) -> Any:
        return if_open(self.normalizer_fn)

    def create_state(self, state_manager: State) -> None:
        self._check_adapted()
        if isinstance(self.normalizer_fn, keras.layers.Layer):
            if self.normalizer_fn.compute_dtype in ("float16", "bfloat16"):
                raise ValueError(
                    f"Column {self.key!r}: its normalizer_fn, layer {self.normalizer_fn.name!r}, "
                    f"computes in {self.normalizer_fn.compute_dtype}, which rounds raw numbers or "
                    'makes them infinite. Create that layer with dtype="float32".'
                )
            state_manager.add_resource(self, "normalizer_fn", self.normalizer_fn)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        self._check_adapted()
        values = as_numbers(self.key, self.dtype, transformation_cache.get(self.key, state_manager))
        if isinstance(values, tf.SparseTensor):
            values = self._densify(values)
        if self.normalizer_fn is not None:
            values = self.normalizer_fn(values)
        return tf.cast(values, tf.float32)

    def _densify(self, values: tf.SparseTensor) -> tf.Tensor:
        row = self.shape if values.shape.rank == len(self.shape) + 1 else [math.prod(self.shape)]
        default = tf.cast(0 if self._default is None else self._default, values.dtype)
        defaults = tf.reshape(tf.broadcast_to(default, self.shape), row)
        fix = f" holds. Give each row {math.prod(self.shape)} values, or change the shape."
        indices = checks.guard(
            values.indices,
            tf.reduce_any(values.indices[:, 1:] >= row),
            lambda: [f"Column {self.key!r}: a row has more values than shape {self.shape}{fix}"],
        )
        filled = tf.broadcast_to(defaults, [tf.shape(values)[0], *row])
        return tf.tensor_scatter_nd_update(filled, indices, values.values)


@built_in
class BucketizedColumn(DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: Any  # A tuple, or Quantiles until it is adapted.

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parse_example_spec(self) -> Spec:
        return self.source_column.parse_example_spec

    @property
    def parents(self) -> list[Any]:
        return [self.source_column]

    @property
    def variable_shape(self) -> tf.TensorShape:
        self._check_adapted()
        return tf.TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def num_buckets(self) -> int:
        return self.variable_shape.num_elements()

    @property
    def _open_part(self) -> Any:
        return self.boundaries if isinstance(self.boundaries, Quantiles) else None

    def create_state(self, state_manager: State) -> None:
        self._check_adapted()

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        self._check_adapted()
        values = transformation_cache.get(self.source_column, state_manager)
        return tf.raw_ops.Bucketize(input=values, boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        return tf.one_hot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        ids = self._dense_ids(transformation_cache, state_manager)
        return self.IdWeightPair(sparse_where(ids, tf.ones_like(ids, tf.bool)), None)

    def _dense_ids(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        """`[B, width]` ids, in which each of a row's numbers has buckets of its own."""
        width = math.prod(self.source_column.shape)
        buckets = as_rows(self.name, transformation_cache.get(self, state_manager), width)
        return buckets + np.arange(width) * (len(self.boundaries) + 1) if width > 1 else buckets


def as_numbers(column: str, dtype: tf.DType, feature: Feature) -> Feature:
    """A numeric feature, in the column's dtype if that is a float type."""
    if feature.dtype == tf.string:
        raise ValueError(
            f"Column {column!r} takes numbers, but its feature holds strings. Convert the "
            "feature, or use a categorical column."
        )
    return tf.cast(feature, dtype) if dtype.is_floating and feature.dtype != dtype else feature


def as_rows(column: str, values: tf.Tensor, width: int) -> tf.Tensor:
    """`values` as `[B, width]`."""
    if values.shape[1:] == [width]:
        return values
    if values.shape[1:].num_elements() not in (None, width):
        raise ValueError(
            f"Column {column!r} has {width} values per row, but got shape {values.shape}. "
            "Correct the feature or the column's shape."
        )
    return tf.reshape(values, [tf.shape(values)[0], width])


def checked_shape(key: str, shape: Any) -> tuple[int, ...]:
    sizes = list(shape) if isinstance(shape, Sequence | tf.TensorShape) else [shape]
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise TypeError(f"Column {key!r}: shape must hold integers, but got {shape!r}.")
    return tuple(checks.count(key, "each size in shape", size) for size in sizes)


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
    key: str,
    shape: int | Sequence[int] = (1,),
    default_value: Any = None,
    dtype: tf.DType = tf.float32,
    normalizer_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> NumericColumn:
    """Numbers, `shape` of them per row, as float32.

    `default_value`, one number or an array of `shape`, stands in for a value that a file or a
    sparse or ragged feature lacks. Without it, files must have the value and sparse features
    get zero. `normalizer_fn` maps a batch in `dtype` to a batch of the same shape; see
    `Standardize`, `MinMax`, `Log1p`, `Clip`, `FillMissing` and `Chain`.
    """
    shape = checked_shape(checks.key(key), shape)
    dtype = checks.number_dtype(key, dtype)
    check_normalizer(key, normalizer_fn, shape)
    if fills(normalizer_fn) and not dtype.is_floating:
        raise ValueError(
            f"Column {key!r}: FillMissing replaces NaN, which {dtype.name} cannot hold. Use a "
            "float dtype, or a default_value."
        )
    default_value = _checked_default(key, default_value, shape, dtype)
    return NumericColumn(key, shape, default_value, dtype, normalizer_fn)


def bucketized_column(
    source_column: Any, boundaries: Sequence[float] | Quantiles
) -> BucketizedColumn:
    """The bucket of each number of a one-dimensional numeric column.

    Buckets include their lower boundary: `[0, 1]` makes `(-inf, 0)`, `[0, 1)` and `[1, inf)`.
    The column is one-hot in `DenseFeatures`, and categorical everywhere else. Boundaries are
    in the units of the source's normalizer; `Quantiles(n)` leaves them for `adapt` to learn.
    """
    source = convert(source_column)
    if not isinstance(source, NumericColumn) or len(source.shape) > 1:
        raise ValueError(f"source_column must be a one-dimensional numeric_column, not {source!r}.")
    if isinstance(boundaries, Quantiles):
        return BucketizedColumn(source, boundaries)
    listed = np.asarray(boundaries).tolist()
    if not (isinstance(listed, list) and listed) or not all(
        low < high for low, high in itertools.pairwise(listed)
    ):
        raise ValueError(
            f"Column {source.name!r}: boundaries must be a sorted list without repeats, "
            f"but got {boundaries!r}."
        )
    return BucketizedColumn(source, tuple(listed))
