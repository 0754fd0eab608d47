"""A weight for each id."""

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, FeatureColumn, IdsAndWeights, Spec, State
from tfext._columns.keys import Named
from tfext._columns.protocol import (
    built_in,
    id_source,
    is_built_in,
    is_sequence,
    parent_columns,
    raw_keys,
)
from tfext._columns.sequence import as_steps
from tfext._core import Field, as_sparse, weights_of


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
