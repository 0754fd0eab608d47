"""Columns that turn each value of one raw feature into an id."""

import abc
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.protocol import Cache, CategoricalColumn, Spec, State, built_in
from tfext._core.tensors import ABSENT_ID, as_sparse


class KeyedColumn(CategoricalColumn):
    """Reads the feature `key`, of strings or integers as `dtype` says."""

    key: str
    dtype: tf.DType

    @property
    def name(self) -> str:
        return self.key

    @property
    def parse_example_spec(self) -> Spec:
        return {self.key: tf.io.VarLenFeature(self.dtype)}

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        feature = transformation_cache.get(self.key, state_manager)
        checks.category_input(self.key, self.dtype, feature)
        present = as_sparse(feature)
        return present.with_values(self._ids(present.values, state_manager))

    @abc.abstractmethod
    def _ids(self, values: tf.Tensor, state_manager: State) -> tf.Tensor:
        """The int64 id of each value."""


@built_in
class HashedCategoricalColumn(KeyedColumn):
    key: str
    hash_bucket_size: int
    dtype: tf.DType = tf.string

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def _ids(self, values: tf.Tensor, state_manager: State) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(as_text(values), self.hash_bucket_size)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "HashedCategoricalColumn":
        return categorical_column_with_hash_bucket(**fields)


@built_in
class IdentityCategoricalColumn(KeyedColumn):
    key: str
    number_buckets: int
    default_value: int | None = None
    dtype = tf.int64

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def _ids(self, values: tf.Tensor, state_manager: State) -> tf.Tensor:
        ids = tf.cast(values, tf.int64)
        if self.default_value is None:
            return checks.ids_in_range(ids, ABSENT_ID, self.num_buckets, [self.name])
        default = tf.constant(self.default_value, tf.int64)
        return tf.where((ids < 0) | (ids >= self.num_buckets), default, ids)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "IdentityCategoricalColumn":
        return categorical_column_with_identity(num_buckets=fields.pop("number_buckets"), **fields)


def as_text(values: tf.Tensor) -> tf.Tensor:
    """Integers are hashed as their decimal digits."""
    return values if values.dtype == tf.string else tf.as_string(values)


def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: tf.DType = tf.string
) -> HashedCategoricalColumn:
    """Ids for strings or integers: their Fingerprint64 modulo `hash_bucket_size`.

    In dense input, "" and -1 mean that there is no value.
    """
    size = checks.count(checks.key(key), "hash_bucket_size", hash_bucket_size)
    return HashedCategoricalColumn(key, size, checks.category_dtype(key, dtype))


def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> IdentityCategoricalColumn:
    """Integers in `[0, num_buckets)`, used as ids.

    In dense input, -1 means that there is no value. Any other integer outside the range becomes
    `default_value`, or without one is an error that names the column.
    """
    num_buckets = checks.count(checks.key(key), "num_buckets", num_buckets)
    if default_value is not None:
        default_value = checks.count(key, "default_value", default_value, least=0)
        if default_value >= num_buckets:
            raise ValueError(
                f"Column {key!r}: default_value must be in [0, {num_buckets}), "
                f"but got {default_value}."
            )
    return IdentityCategoricalColumn(key, num_buckets, default_value)
