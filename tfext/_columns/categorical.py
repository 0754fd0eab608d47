"""Columns that turn each value of one feature into an id, and the one that gives ids weights."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, FeatureColumn, IdsAndWeights, Spec, State
from tfext._columns.built_in import Key, ReadsIds, ReadsKey, built_in
from tfext._columns.protocol import (
    Encoder,
    Statistics,
    id_source,
    is_built_in,
    is_sequence,
    parent_columns,
    raw_keys,
)
from tfext._columns.running import Joined, LayerCache, training_of
from tfext._columns.serialization import OPTIONAL
from tfext._core import ABSENT_ID, Feature, Field, as_sparse, as_steps, weights_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KeyedColumn(ReadsKey, CategoricalColumn):
    """Reads the feature `key`, of strings or integers as `dtype` says.

    A subclass gives an `encoder` and `statistics`. To take `dropout=`, it has `_unknown_ids`.
    """

    dropout: float = dataclasses.field(default=0.0, kw_only=True, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.dropout, numbers.Real) and 0 <= self.dropout < 1):
            raise ValueError(
                f"Column {self.name!r}: dropout must be in [0, 1), but got {self.dropout!r}."
            )

    def fields(self) -> list[Field]:
        is_subclass = not is_built_in(self)  # Which expects what parse_example gives.
        return [
            dataclasses.replace(
                field, categorical=field.key == self.key, sparse=field.sparse and is_subclass
            )
            for field in super().fields()
        ]

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        present = as_sparse(self._feature(transformation_cache, state_manager))
        ids = self.encoder().encode(Joined([self], [present]), state_manager)
        if self._drops(transformation_cache):
            share = float(self.dropout) * tf.cast(training_of(transformation_cache), tf.float32)
            is_lost = tf.random.uniform(tf.shape(ids)) < share
            ids = tf.where(is_lost, self._unknown_ids(present.values, state_manager), ids)
        return present.with_values(ids)

    def _encoder(self, encode: Callable[[Joined, State], tf.Tensor], **options: Any) -> Encoder:
        """The encoder that gives this column's values to `encode`."""
        return Encoder(encode, self._values_to_encode, drops=self.dropout > 0, **options)

    def _statistics(self, summary: str, **options: Any) -> Statistics:
        derived = self._if_derived(Field(self.name, self.dtype, None, categorical=True))
        return Statistics("categories", derived=derived, summary=summary, **options)

    def _values_to_encode(self, cache: Cache, state: State) -> Feature | None:
        # Values are dropped once, in the cache, so that all who read the column lose the same.
        if self._drops(cache):
            return None
        feature = self._feature(cache, state)
        return feature if feature.shape.rank == 2 else None

    def _feature(self, cache: Cache, state: State) -> Feature:
        feature = cache.get(self.key, state)
        if isinstance(cache, LayerCache) and isinstance(self.key, str):
            feature = cache.for_categories.get(self.key, feature)
        return checks.category_input(self.name, self.dtype, feature)

    def _drops(self, cache: Cache) -> bool:
        return self.dropout > 0 and training_of(cache) is not False

    def _unknown_ids(self, values: tf.Tensor, state: State) -> tf.Tensor:
        """The int64 id that `[N]` values would get if they were unknown: one each, or a scalar."""
        raise NotImplementedError(f"Column {self.name!r} has no row for unknown values.")


def _hashed(joined: Joined, state: State) -> tf.Tensor:
    return joined.hash([column.num_buckets for column in joined.columns])


@built_in
class HashedCategoricalColumn(KeyedColumn):
    key: Key
    hash_bucket_size: int
    dtype: tf.DType = tf.string

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def encoder(self) -> Encoder:
        """Maps each value to its fingerprint, modulo `num_buckets`."""
        return self._encoder(_hashed, never_negative=True, is_hash=True)

    def statistics(self) -> Statistics:
        return self._statistics(f"hash of {self.num_buckets:,}")

    def _id_rule(self) -> object:
        return "hash"

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "HashedCategoricalColumn":
        return categorical_column_with_hash_bucket(**fields)


def _identity(joined: Joined, state: State) -> tf.Tensor:
    return joined.in_range(ABSENT_ID)


def _identity_or_default(joined: Joined, state: State) -> tf.Tensor:
    ids = joined.integers
    defaults = joined.spread([column.default_value for column in joined.columns])
    return tf.where((ids < 0) | (ids >= joined.limits), defaults, ids)


@built_in
class IdentityCategoricalColumn(KeyedColumn):
    key: Key
    number_buckets: int
    default_value: int | None = None
    dtype = tf.int64

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def encoder(self) -> Encoder:
        if self.default_value is None:
            return self._encoder(_identity)
        return self._encoder(_identity_or_default, never_negative=True)

    def statistics(self) -> Statistics:
        return self._statistics(
            f"identity of {self.num_buckets:,}",
            knows=lambda values, state: (values >= 0) & (values < self.num_buckets),
            lenient=lambda: dataclasses.replace(self, default_value=self.default_value or 0),
        )

    def _id_rule(self) -> object:
        return "identity"

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "IdentityCategoricalColumn":
        return categorical_column_with_identity(num_buckets=fields.pop("number_buckets"), **fields)


def categorical_column_with_hash_bucket(
    key: Key, hash_bucket_size: int, dtype: tf.DType = tf.string, *, name: str | None = None
) -> HashedCategoricalColumn:
    """Ids for strings or integers, by hashing. In dense input, "" and -1 mean no value.

    >>> fc.categorical_column_with_hash_bucket("user", 1000).num_buckets
    1000

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        hash_bucket_size: The number of ids. A value's is its Fingerprint64 modulo this.
        dtype: `tf.string` or an integer type. Integers are hashed as their digits.
        name: The column's name; by default the key's.
    """
    size = checks.count(checks.key(key), "hash_bucket_size", hash_bucket_size)
    return HashedCategoricalColumn(key, size, checks.category_dtype(key, dtype), given_name=name)


def categorical_column_with_identity(
    key: Key, num_buckets: int, default_value: int | None = None, *, name: str | None = None
) -> IdentityCategoricalColumn:
    """Integers, used as ids. In dense input, -1 means no value.

    >>> day = fc.indicator_column(fc.categorical_column_with_identity("day", 3))
    >>> tfext.layers.DenseFeatures([day])({"day": [2]}).numpy()
    array([[0., 0., 1.]], dtype=float32)

    Args:
        key: The feature's name, or a `time_part` of one.
        num_buckets: The integers lie in `[0, num_buckets)`.
        default_value: The id of any other integer. Without it, such a one is an error.
        name: The column's name; by default the key's.
    """
    column = checks.number_key(key)
    num_buckets = checks.count(column, "num_buckets", num_buckets)
    if default_value is not None:
        default_value = checks.count(column, "default_value", default_value, least=0)
        if default_value >= num_buckets:
            raise ValueError(
                f"Column {column!r}: default_value must be in [0, {num_buckets}), "
                f"but got {default_value}."
            )
    return IdentityCategoricalColumn(key, num_buckets, default_value, given_name=name)


@built_in
class WeightedCategoricalColumn(ReadsIds, CategoricalColumn):
    categorical_column: CategoricalColumn
    weight_feature_key: str
    dtype: tf.DType = tf.float32

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    @property
    def _default_name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def parse_example_spec(self) -> Spec:
        spec = self.categorical_column.parse_example_spec
        if self.weight_feature_key in spec:
            raise ValueError(
                f"Column {self.name!r} reads {self.weight_feature_key!r} both as ids and as "
                "weights. Give the weights a feature of their own."
            )
        return {**spec, self.weight_feature_key: tf.io.VarLenFeature(self.dtype)}

    def fields(self) -> list[Field]:
        """Weights can be padded if a reader can tell, from the raw ids, that none is missing."""
        source, key = id_source(self), self.weight_feature_key
        is_plain = is_built_in(source) and not parent_columns(source) and len(raw_keys(source)) == 1
        weighs = frozenset(raw_keys(source) if is_plain else ())
        dtype = self.parse_example_spec[key].dtype
        return [Field(key, dtype, None, sparse=not weighs, keeps_padding=True, weighs=weighs)]

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tuple[tf.SparseTensor, tf.SparseTensor]:
        ids = as_sparse(transformation_cache.get(self.categorical_column, state_manager))
        feature = transformation_cache.get(self.weight_feature_key, state_manager)
        numbers = checks.as_numbers(self.name, tf.float32, feature)
        weights = weights_of(ids, numbers, self.categorical_column.name, self.weight_feature_key)
        return ids, ids.with_values(weights)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: State
    ) -> IdsAndWeights:
        pair = transformation_cache.get(self, state_manager)
        return self.IdWeightPair(*(map(as_steps, pair) if is_sequence(self) else pair))


def weighted_categorical_column(
    categorical_column: CategoricalColumn,
    weight_feature_key: str,
    dtype: tf.DType = tf.float32,
    *,
    name: str | None = None,
) -> WeightedCategoricalColumn:
    """Weights each id by the number at its position.

    An id without a weight is an error, and a weight without an id is ignored. The "mean" and
    "sqrtn" combiners skip ids whose weight is zero or less; "sum" keeps them.

    >>> genre = fc.categorical_column_with_identity("genre", 2)
    >>> liked = fc.indicator_column(fc.weighted_categorical_column(genre, "stars"))
    >>> tfext.layers.DenseFeatures([liked])({"genre": [[1, 0]], "stars": [[4, 2]]}).numpy()
    array([[2., 4.]], dtype=float32)

    Args:
        categorical_column: A categorical or sequence column without weights.
        weight_feature_key: The name of the feature that holds the weights.
        dtype: That feature's integer or float type.
        name: The column's name; by default such as "genre_weighted_by_stars".
    """
    column = checks.categorical("weighted_categorical_column", categorical_column)
    if isinstance(column, WeightedCategoricalColumn):
        raise ValueError(f"Column {column.name!r} has weights already. Multiply them in the data.")
    key = checks.text(weight_feature_key, "weight_feature_key")
    return WeightedCategoricalColumn(
        column, key, checks.number_dtype(column.name, dtype), given_name=name
    )
