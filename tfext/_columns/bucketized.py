"""Numbers in buckets."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.encoding import READY, Input
from tfext._columns.keys import Named
from tfext._columns.numeric import NumericColumn
from tfext._columns.placeholders import Quantiles
from tfext._columns.protocol import Cache, CategoricalColumn, DenseColumn, State
from tfext._columns.registry import built_in, convert
from tfext._core.fields import as_sparse


@built_in
class BucketizedColumn(Named, DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: Any  # A tuple, or Quantiles until it is adapted.

    _default_name = property(lambda self: f"{self.source_column.name}_bucketized")
    parse_example_spec = property(lambda self: self.source_column.parse_example_spec)
    parents = property(lambda self: [self.source_column])
    num_buckets = property(lambda self: self.variable_shape.num_elements())
    _counted_ids = property(lambda self: self if self._is_built_in else None)
    _id_rule = property(lambda self: np.float32(self.boundaries).tolist())
    _summarized_as = "buckets"

    @property
    def variable_shape(self) -> tf.TensorShape:
        self._check_adapted()
        return tf.TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def _unlearned(self) -> Quantiles | None:
        return self.boundaries if isinstance(self.boundaries, Quantiles) else None

    @property
    def _shared_size(self) -> int | str:
        awaited = self._unlearned and f"{self.boundaries} x {self.source_column.shape[0]}"
        return awaited or self.num_buckets

    def _forgiving(self) -> Self:
        return dataclasses.replace(self, source_column=self.source_column._forgiving())

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        self._check_adapted()
        values = transformation_cache.get(self.source_column, state_manager)
        return tf.raw_ops.Bucketize(input=values, boundaries=self.boundaries)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        return tf.one_hot(transformation_cache.get(self, state_manager), len(self.boundaries) + 1)

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        ids = self._dense_ids(transformation_cache, state_manager)
        return self.IdWeightPair(as_sparse(ids), None)

    def _to_encode(self, cache: Cache, state: State) -> Input | None:
        return Input(self, READY, self._dense_ids(cache, state)) if self._is_built_in else None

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
    if not (isinstance(listed, list) and listed) or not all(
        low < high for low, high in itertools.pairwise(listed)
    ):
        raise ValueError(
            f"Column {source.name!r}: boundaries must be a sorted list without repeats, "
            f"but got {boundaries!r}."
        )
    return BucketizedColumn(source, tuple(listed), given_name=name)
