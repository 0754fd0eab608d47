"""Numbers: with their defaults and normalizers, as flags of the missing ones, and in buckets."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    IdsAndWeights,
    Spec,
    State,
)
from tfext._columns.built_in import Key, ReadsColumn, ReadsKey, built_in, name_of
from tfext._columns.normalizers import (
    Numbers,
    check_normalizer,
    fills,
    if_unlearned,
    normalize_all,
    steps_of,
)
from tfext._columns.protocol import (
    Column,
    Encoder,
    Lookup,
    Statistics,
    Unmovable,
    check_adapted,
    convert,
    has_steps,
    lenient,
)
from tfext._columns.running import trusted_ids
from tfext._columns.serialization import Value
from tfext._core import Feature, Field, as_sparse, densify, fill_defaults, refuse_nan

_SAMPLES = [-700.0, -3, -0.5, 0.25, 1, 9, 4000, 1e6]  # Saved files hold results for these.


class NormalizedColumn(ReadsKey):
    """Numbers of some `shape` for each row or each step, which pass through a `normalizer_fn`."""

    shape: tuple[int, ...]
    normalizer_fn: Callable[[Feature], Feature] | None

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape)

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        rows = super().row_map(old, state, old_state)
        if self.normalizer_fn == old.normalizer_fn:
            return rows
        # Ours differ if their settings do. Functions are not equal once loaded, so they are run.
        is_ours = steps_of(self.normalizer_fn) or steps_of(old.normalizer_fn)
        if is_ours or not np.array_equal(sample_results(self), sample_results(old), equal_nan=True):
            raise Unmovable(f"its normalizer was {old.normalizer_fn!r:.80}")
        return rows


def sample_results(column: Column) -> np.ndarray:
    """What a column's normalizer makes of some fixed numbers."""
    values = tf.cast(np.multiply.outer(_SAMPLES, np.ones(column.shape)), column.dtype)
    if has_steps(column):
        values = tf.sparse.from_dense(values)
    if column.normalizer_fn is not None:
        values = column.normalizer_fn(values)
    return np.asarray(values.values if isinstance(values, tf.SparseTensor) else values, np.float32)


@built_in
class NumericColumn(NormalizedColumn, DenseColumn):
    key: Key
    shape: tuple[int, ...] = (1,)
    default_value: Numbers = None
    dtype: tf.DType = tf.float32
    normalizer_fn: Callable[[tf.Tensor], tf.Tensor] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "default_value", _nested(self.default_value))

    def _raw_spec(self) -> tf.io.FixedLenFeature:
        return tf.io.FixedLenFeature(self.shape, self.dtype, _field(self).default_value)

    def encoder(self) -> Encoder:
        return Encoder(transform_all=_transform)

    def statistics(self) -> Statistics:
        unlearned = if_unlearned(self.normalizer_fn)
        derived = None if isinstance(self.key, str) else _field(self)
        return Statistics("numbers", unlearned, derived, lenient=self._lenient)

    def _lenient(self) -> Self:
        if self.default_value is not None or not self.dtype.is_floating:
            return self
        return dataclasses.replace(self, default_value=np.full(self.shape, math.nan).tolist())

    def create_state(self, state_manager: State) -> None:
        check_adapted(self)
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


def _field(column: NumericColumn) -> Field:
    """The column's numbers, with what stands in for a missing one before the normalizer."""
    default = column.default_value
    if default is None and fills(column.normalizer_fn):
        default = _checked_default(column.name, math.nan, column.shape, column.dtype)
    return Field(column.name, column.dtype, column.shape, default)


def _given(column: NumericColumn, field: Field, feature: Feature) -> tf.Tensor:
    """The column's feature as a dense tensor, before NaN is replaced."""
    if not isinstance(column.key, str):
        with_nan = dataclasses.replace(field, default_value=math.nan)  # And never zero.
        feature = densify(with_nan, tf.cast(as_sparse(feature), column.dtype))
    is_users = column.normalizer_fn is not None and not steps_of(column.normalizer_fn)
    if not (is_users and feature.dtype == tf.string):  # Which their function may parse.
        feature = checks.as_numbers(column.name, column.dtype, feature)
    return densify(field, feature) if isinstance(feature, tf.SparseTensor) else feature


def _transform(columns: Sequence[NumericColumn], cache: Cache, state: State) -> list[tf.Tensor]:
    """The columns' outputs, in ops that those of one shape share."""
    fields, given = [], []
    for column in columns:
        check_adapted(column)
        fields.append(_field(column))
        given.append(_given(column, fields[-1], cache.get(column.key, state)))
    filled = fill_defaults(fields, given)
    results = normalize_all([column.normalizer_fn for column in columns], filled)
    return refuse_nan(fields, given, [tf.cast(values, tf.float32) for values in results])


def _checked_default(key: str, value: Numbers, shape: tuple[int, ...], dtype: tf.DType) -> Numbers:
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


def _nested(value: Numbers) -> Numbers:
    if isinstance(value, list | tuple):
        return tuple(map(_nested, value))
    # Tuples that hold NaN are equal only if it is the very same object.
    return math.nan if isinstance(value, float | np.floating) and math.isnan(value) else value


def numeric_column(
    key: Key,
    shape: int | Sequence[int] = (1,),
    default_value: Numbers = None,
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
            NaN. Without it these are errors, but a sparse or ragged one's empty places are 0.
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


@built_in
class MissingIndicatorColumn(ReadsKey, DenseColumn):
    key: Key
    shape: tuple[int, ...] = (1,)
    dtype: tf.DType = tf.float32

    @property
    def _default_name(self) -> str:
        return f"{name_of(self.key)}_missing"

    @property
    def parse_example_spec(self) -> Spec:
        return self._unfilled.parse_example_spec

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.shape)

    @property
    def _unfilled(self) -> NumericColumn:
        return numeric_column(self.key, self.shape, math.nan, self.dtype)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        values = self._unfilled.transform_feature(transformation_cache, state_manager)
        return tf.cast(tf.math.is_nan(values), tf.float32)


def missing_indicator_column(
    source_column: NumericColumn, *, name: str | None = None
) -> MissingIndicatorColumn:
    """1 for each number of a numeric column that is missing or NaN, and 0 for the others.

    >>> age = fc.numeric_column("age", normalizer_fn=fc.FillMissing(40))
    >>> tfext.layers.DenseFeatures([age, fc.missing_indicator_column(age)])({"age": [None]}).numpy()
    array([[40., 1.]], dtype=float32)

    Args:
        source_column: A numeric column with a `FillMissing` step, or a `default_value` of NaN.
        name: The column's name; by default the source's, followed by "_missing".
    """
    source = convert(source_column)
    if not isinstance(source, NumericColumn):
        raise ValueError(f"source_column must be a numeric_column, not {source!r}.")
    default = _field(source).default_value
    if default is None or not np.isnan(default).all():
        raise ValueError(
            f"Column {source.name!r} lets no missing value through to be flagged. Give it "
            "normalizer_fn=FillMissing(...) and no default_value."
        )
    if name is None and source.given_name:
        name = f"{source.name}_missing"
    return MissingIndicatorColumn(source.key, source.shape, source.dtype, given_name=name)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Quantiles(Value):
    """`boundaries` for `adapt` to learn, which make buckets that are equally full.

    A value too common for one bucket takes just one, so that the other values share the rest.

    >>> band = fc.bucketized_column(fc.numeric_column("age"), fc.Quantiles(2))
    >>> fc.adapt(band, {"age": [20, 30, 40, 50]}).boundaries
    (40.0,)

    Args:
        num_buckets: How many. There are fewer only if the data has too few distinct values.
    """

    num_buckets: int

    def __post_init__(self) -> None:
        self._check_count("num_buckets", 2)


class BoundariesColumn(ReadsColumn):
    """Cuts the range of a numeric column at some `boundaries`."""

    source_column: NumericColumn

    @property
    def _source(self) -> FeatureColumn:
        return self.source_column

    def _id_rule(self) -> object:
        return np.array(self.boundaries, np.float32).tolist()


@built_in
class BucketizedColumn(BoundariesColumn, DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: Any  # A tuple, or Quantiles until it is adapted.

    _suffix = "_bucketized"

    @property
    def num_buckets(self) -> int:
        return self.variable_shape.num_elements()

    @property
    def variable_shape(self) -> tf.TensorShape:
        check_adapted(self)
        return tf.TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def _unlearned(self) -> Quantiles | None:
        return self.boundaries if isinstance(self.boundaries, Quantiles) else None

    def encoder(self) -> Encoder:
        size = f"{self.boundaries} x {self.source_column.shape[0]}" if self._unlearned else None
        return Encoder(trusted_ids, self._dense_ids, never_negative=True, shared_size=size)

    def lookup(self) -> Lookup:
        return Lookup(self, self)

    def statistics(self) -> Statistics:
        return Statistics("buckets", self._unlearned, lenient=self._lenient)

    def _lenient(self) -> Self:
        return dataclasses.replace(self, source_column=lenient(self.source_column))

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        check_adapted(self)
        values = transformation_cache.get(self.source_column, state_manager)
        return tf.raw_ops.Bucketize(input=values, boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        return tf.one_hot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: State
    ) -> IdsAndWeights:
        ids = self._dense_ids(transformation_cache, state_manager)
        return self.IdWeightPair(as_sparse(ids), None)

    def _dense_ids(self, cache: Cache, state: State) -> tf.Tensor:
        """`[B, width]` ids, in which each of a row's numbers has buckets of its own."""
        width = math.prod(self.source_column.shape)
        buckets = checks.as_rows(self.name, cache.get(self, state), width)
        return buckets + np.arange(width) * (len(self.boundaries) + 1) if width > 1 else buckets


def bucketized_column(
    source_column: NumericColumn,
    boundaries: Sequence[float] | Quantiles,
    *,
    name: str | None = None,
) -> BucketizedColumn:
    """The bucket of each number: one-hot in `DenseFeatures`, and an id everywhere else.

    >>> band = fc.bucketized_column(fc.numeric_column("age"), [18, 65])
    >>> tfext.layers.DenseFeatures([band])({"age": [18]}).numpy()
    array([[0., 1., 0.]], dtype=float32)

    Args:
        source_column: A one-dimensional numeric column.
        boundaries: Rising numbers, in the units of the source's normalizer; a bucket includes its
            lower one. Or `Quantiles(n)`, for `adapt` to learn.
        name: The column's name; by default the source's, followed by "_bucketized".
    """
    source = convert(source_column)
    if not isinstance(source, NumericColumn) or len(source.shape) > 1:
        raise ValueError(f"source_column must be a one-dimensional numeric_column, not {source!r}.")
    if isinstance(boundaries, Quantiles):
        return BucketizedColumn(source, boundaries, given_name=name)
    listed = np.asarray(boundaries).tolist()
    is_list = isinstance(listed, list) and len(listed) > 0
    if not (is_list and all(low < high for low, high in itertools.pairwise(listed))):
        raise ValueError(
            f"Column {source.name!r}: boundaries must be a sorted list without repeats, "
            f"but got {boundaries!r}."
        )
    return BucketizedColumn(source, tuple(listed), given_name=name)


@built_in
class PiecewiseLinearColumn(BoundariesColumn, DenseColumn):
    """A number as ramps, each rising from 0 at one boundary to 1 at the next.

    A sum of them can follow any curve, and unlike buckets they keep the order of the numbers.
    `tfext.fit` gives numbers this form.
    """

    source_column: NumericColumn  # Of one number a row.
    boundaries: tuple[float, ...]  # Rising, in the units of the source's normalizer.

    _suffix = "_piecewise"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([len(self.boundaries) - 1])

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        values = transformation_cache.get(self.source_column, state_manager)
        edges = np.array(self.boundaries, np.float32)
        rise = (checks.as_rows(self.name, values, 1) - edges[:-1]) / np.diff(edges)
        return tf.clip_by_value(rise, 0, 1)
