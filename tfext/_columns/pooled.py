"""Columns that give a categorical column's ids weights, or pool each list of them into a vector."""

import abc
from collections.abc import Callable

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    IdsAndWeights,
    SequenceDenseColumn,
    Spec,
    State,
    StepsAndLengths,
)
from tfext._columns.encoding import CHECKED, CLIPPED, Input
from tfext._columns.keys import Named
from tfext._columns.protocol import (
    Column,
    Lookup,
    adopt,
    built_in,
    check_layer,
    id_source,
    is_built_in,
    is_sequence,
    parent_columns,
    raw_keys,
)
from tfext._columns.sequence import as_steps, lengths_of
from tfext._core import Field, Ids, as_sparse, multi_hot, weights_of


@built_in
class WeightedCategoricalColumn(Named, CategoricalColumn):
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
    key = checks.raw_key(weight_feature_key, "weight_feature_key")
    return WeightedCategoricalColumn(
        column, key, checks.number_dtype(column.name, dtype), given_name=name
    )


class PooledColumn(Named, DenseColumn, SequenceDenseColumn):
    """Pools along the last axis of the ids: by row, or by step if they are a sequence."""

    categorical_column: CategoricalColumn

    @property
    def parse_example_spec(self) -> Spec:
        return self.categorical_column.parse_example_spec

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.categorical_column]

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        check_layer(self, sequence=False)
        return self._dense(transformation_cache, state_manager)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: State
    ) -> StepsAndLengths:
        check_layer(self, sequence=True)
        ids, _ = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        dense = self._dense(transformation_cache, state_manager)
        return self.TensorSequenceLengthPair(dense, lengths_of(ids))

    @abc.abstractmethod
    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        """One vector for each list of ids."""


def own_ids(column: Column, cache: Cache, state: State, *, strict: bool) -> Input:
    """What the column gives alone. An id that is too large is an error if `strict`, or skipped."""
    return Input(column, CHECKED if strict else CLIPPED, *column.get_sparse_tensors(cache, state))


def pool_lists(found: Input, state: State, pool: Callable[[Ids], tf.Tensor]) -> tf.Tensor:
    """The vector that `pool` makes of each list along the last axis. The other axes stay."""
    sparse, values = found.feature, found.ids(state)
    lists, cells = sparse.dense_shape[:-1], sparse.indices[:, 0]
    if sparse.shape.rank != 2:
        strides = tf.math.cumprod(lists, exclusive=True, reverse=True)
        cells = tf.reduce_sum(sparse.indices[:, :-1] * strides, 1)
    weights = tf.ones_like(values) if found.weights is None else found.weights.values
    rows, cells = tf.cast(tf.reduce_prod(lists), tf.int32), tf.cast(cells, tf.int32)
    ids = Ids([found.column.name], rows, values, cells, tf.cast(weights, tf.float32))
    vectors = pool(ids.only(values >= 0))
    shape = sparse.shape[:-1].concatenate(vectors.shape[1:])
    return tf.ensure_shape(tf.reshape(vectors, tf.concat([lists, vectors.shape[1:]], 0)), shape)


@built_in
class IndicatorColumn(PooledColumn):
    categorical_column: CategoricalColumn

    @property
    def _default_name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([1, self.categorical_column.num_buckets])

    def lookup(self) -> Lookup:
        return Lookup(self, adopt(self.categorical_column))

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        column = adopt(self.categorical_column)
        found = own_ids(column, transformation_cache, state_manager, strict=False)
        return pool_lists(found, state_manager, lambda ids: multi_hot([ids], column.num_buckets))

    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        return cache.get(self, state)


def indicator_column(
    categorical_column: CategoricalColumn, *, name: str | None = None
) -> IndicatorColumn:
    """A multi-hot vector: how often each id occurs in a row, or the sum of its weights.

    >>> tags = fc.indicator_column(fc.categorical_column_with_vocabulary_list("tags", ["a", "b"]))
    >>> tfext.layers.DenseFeatures([tags])({"tags": [["b", "b", "a"]]}).numpy()
    array([[1., 2.]], dtype=float32)

    Args:
        categorical_column: Gives the ids. The vector is as wide as it has buckets.
        name: The column's name; by default that of the ids, followed by "_indicator".
    """
    return IndicatorColumn(
        checks.categorical("indicator_column", categorical_column), given_name=name
    )
