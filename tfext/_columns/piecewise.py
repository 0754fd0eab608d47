"""A number as one ramp for each stretch of its range. `tfext.fit` gives numbers this form."""

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, DenseColumn, FeatureColumn, Spec, State
from tfext._columns.keys import Named
from tfext._columns.numeric import NumericColumn
from tfext._columns.protocol import built_in


@built_in
class PiecewiseLinearColumn(Named, DenseColumn):
    """Each output rises from 0 at one boundary to 1 at the next, and is level elsewhere.

    A sum of them can follow any curve, and unlike buckets they keep the order of the numbers.
    """

    source_column: NumericColumn  # Of one number a row.
    boundaries: tuple[float, ...]  # Rising, in the units of the source's normalizer.

    @property
    def _default_name(self) -> str:
        return f"{self.source_column.name}_piecewise"

    @property
    def parse_example_spec(self) -> Spec:
        return self.source_column.parse_example_spec

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.source_column]

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([len(self.boundaries) - 1])

    def _id_rule(self) -> object:
        return np.array(self.boundaries, np.float32).tolist()

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        values = transformation_cache.get(self.source_column, state_manager)
        edges = np.array(self.boundaries, np.float32)
        rise = (checks.as_rows(self.name, values, 1) - edges[:-1]) / np.diff(edges)
        return tf.clip_by_value(rise, 0, 1)
