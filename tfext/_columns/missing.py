"""A flag for each missing number."""

import math

import numpy as np
import tensorflow as tf

from tfext._columns.keys import Key, ReadsKey, name_of
from tfext._columns.numeric import NumericColumn, numeric_column
from tfext._columns.protocol import Cache, DenseColumn, State
from tfext._columns.registry import built_in, convert


@built_in
class MissingIndicatorColumn(ReadsKey, DenseColumn):
    key: Key
    shape: tuple[int, ...] = (1,)
    dtype: tf.DType = tf.float32

    _default_name = property(lambda self: f"{name_of(self.key)}_missing")
    parse_example_spec = property(lambda self: self._unfilled.parse_example_spec)
    variable_shape = property(lambda self: tf.TensorShape(self.shape))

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
    if source._default is None or not np.isnan(source._default).all():
        raise ValueError(
            f"Column {source.name!r} lets no missing value through to be flagged. Give it "
            "normalizer_fn=FillMissing(...) and no default_value."
        )
    if name is None and source.given_name:
        name = f"{source.name}_missing"
    return MissingIndicatorColumn(source.key, source.shape, source.dtype, given_name=name)
