"""A weight for each id."""

from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.numeric import as_numbers
from tfext._columns.protocol import Cache, CategoricalColumn, Feature, Spec, State, built_in
from tfext._columns.sequence import as_steps, is_sequence
from tfext._core.tensors import as_sparse


@built_in
class WeightedCategoricalColumn(CategoricalColumn):
    categorical_column: Any
    weight_feature_key: str
    dtype: tf.DType = tf.float32

    @property
    def name(self) -> str:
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

    @property
    def parents(self) -> list[Any]:
        return [self.categorical_column, self.weight_feature_key]

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        ids = as_sparse(transformation_cache.get(self.categorical_column, state_manager))
        feature = transformation_cache.get(self.weight_feature_key, state_manager)
        weights = self._weight_of_each(ids, as_numbers(self.name, tf.float32, feature))
        return ids, ids.with_values(weights)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        pair = transformation_cache.get(self, state_manager)
        return self.IdWeightPair(*(map(as_steps, pair) if is_sequence(self) else pair))

    def _weight_of_each(self, ids: tf.SparseTensor, weights: Feature) -> tf.Tensor:
        def message() -> list[str]:
            return [
                f"Column {self.name!r}: the weights in {self.weight_feature_key!r} do not line "
                "up with the ids. Give each id one weight, at the same position."
            ]

        if not isinstance(weights, tf.SparseTensor):
            outside = tf.reduce_any(ids.indices >= tf.shape(weights, tf.int64))
            return tf.gather_nd(weights, checks.guard(ids.indices, outside, message))
        same = tf.raw_ops.Equal(x=ids.indices, y=weights.indices, incompatible_shape_error=False)
        differ = (tf.size(ids.values) != tf.size(weights.values)) | ~tf.reduce_all(same)
        return checks.guard(weights.values, differ, message)


def weighted_categorical_column(
    categorical_column: Any, weight_feature_key: str, dtype: tf.DType = tf.float32
) -> WeightedCategoricalColumn:
    """Weights each id of a categorical or sequence column by the number at its position.

    The "mean" and "sqrtn" combiners skip ids whose weight is zero or less; "sum" keeps them.
    """
    column = checks.categorical("weighted_categorical_column", categorical_column)
    if isinstance(column, WeightedCategoricalColumn):
        raise ValueError(f"Column {column.name!r} has weights already. Multiply them in the data.")
    key = checks.key(weight_feature_key, "weight_feature_key")
    return WeightedCategoricalColumn(column, key, checks.number_dtype(column.name, dtype))
