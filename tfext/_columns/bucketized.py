"""Numbers in buckets."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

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
from tfext._columns.encoding import Encoder, Joined
from tfext._columns.keys import Named
from tfext._columns.numeric import NumericColumn
from tfext._columns.placeholders import Quantiles
from tfext._columns.protocol import Lookup, Statistics, built_in, check_adapted, convert, lenient
from tfext._core import as_sparse


def _as_they_are(joined: Joined, state: State) -> tf.Tensor:
    return joined.integers


@built_in
class BucketizedColumn(Named, DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: Any  # A tuple, or Quantiles until it is adapted.

    @property
    def _default_name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def parse_example_spec(self) -> Spec:
        return self.source_column.parse_example_spec

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [self.source_column]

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
        return Encoder(_as_they_are, self._dense_ids, never_negative=True, shared_size=size)

    def lookup(self) -> Lookup:
        return Lookup(self, self)

    def statistics(self) -> Statistics:
        return Statistics("buckets", self._unlearned, lenient=self._lenient)

    def _lenient(self) -> Self:
        return dataclasses.replace(self, source_column=lenient(self.source_column))

    def _id_rule(self) -> object:
        return np.float32(self.boundaries).tolist()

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
    if not (isinstance(listed, list) and listed) or not all(
        low < high for low, high in itertools.pairwise(listed)
    ):
        raise ValueError(
            f"Column {source.name!r}: boundaries must be a sorted list without repeats, "
            f"but got {boundaries!r}."
        )
    return BucketizedColumn(source, tuple(listed), given_name=name)
