"""Ids for combinations of categorical features."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any, Self

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, FeatureColumn, Spec, State
from tfext._columns.categorical import HashedCategoricalColumn
from tfext._columns.keys import DerivedFeature, Key, Named, name_of
from tfext._columns.protocol import Statistics, adopt, as_given, lenient, raw_keys
from tfext._columns.registry import built_in
from tfext._core import Feature, Field, as_sparse


@built_in
class CrossedColumn(Named, CategoricalColumn):
    keys: tuple[CategoricalColumn | Key, ...]
    hash_bucket_size: int
    hash_key: int | None = None

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return list(self.keys)

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    @property
    def _default_name(self) -> str:
        return "_X_".join(sorted(map(name_of, _leaves(self))))

    @property
    def parse_example_spec(self) -> Spec:
        spec: Spec = {}
        for key in self.keys:
            if isinstance(key, str):
                spec[key] = tf.io.VarLenFeature(tf.string)
            else:
                spec |= key.parse_example_spec
        return spec

    def fields(self) -> list[Field]:
        return [Field(key, tf.string, None, crossed=True) for key in raw_keys(self)]

    def statistics(self) -> Statistics:
        return Statistics("combinations", lenient=self._lenient)

    def _lenient(self) -> Self:
        keys = [key if isinstance(key, str) else as_given(lenient(adopt(key))) for key in self.keys]
        return dataclasses.replace(self, keys=tuple(keys))

    def _id_rule(self) -> object:
        return ["cross", self.hash_key and int(self.hash_key)]

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        inputs = [self._input(key, transformation_cache, state_manager) for key in _leaves(self)]
        is_dense = [not isinstance(feature, tf.SparseTensor) for feature in inputs]
        if is_dense != sorted(is_dense):
            warnings.warn(
                f"Column {self.name!r} hashes its dense inputs after its sparse ones, as "
                "TensorFlow does, so the same rows get other ids from tf.Example or "
                "tfext.data.read. List raw keys after columns: that keeps the ids of this call.",
                stacklevel=2,
            )
        return tf.sparse.cross_hashed(inputs, self.hash_bucket_size, self.hash_key)

    def _input(self, key: CategoricalColumn | Key, cache: Cache, state: State) -> Feature:
        if isinstance(key, str):
            return cache.get(key, state)  # TensorFlow casts floats and booleans to int64.
        if isinstance(key, DerivedFeature):
            return as_sparse(cache.get(key, state))
        ids, weights = key.get_sparse_tensors(cache, state)
        if weights is not None:
            raise ValueError(
                f"Column {self.name!r} cannot cross the weighted column {key.name!r}. Cross "
                "the column without its weights."
            )
        return ids

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "CrossedColumn":
        return crossed_column(**fields)


def _leaves(cross: CrossedColumn) -> list[CategoricalColumn | Key]:
    """The keys of a cross, with an inner cross replaced by its own."""
    return [
        leaf
        for key in cross.keys
        for leaf in (_leaves(key) if isinstance(key, CrossedColumn) else [key])
    ]


def crossed_column(
    keys: Iterable[CategoricalColumn | Key],
    hash_bucket_size: int,
    hash_key: int | None = None,
    *,
    name: str | None = None,
) -> CrossedColumn:
    """One hashed id for each combination of the values of `keys`.

    >>> band = fc.bucketized_column(fc.numeric_column("age"), [18, 65])
    >>> fc.crossed_column([band, "city"], 1000).name
    'age_bucketized_X_city'

    Args:
        keys: Categorical columns that are not hashed, `tokens`, `time_part`s, or raw features'
            names. Raw features are crossed as they arrive: "" and -1 in a tensor count as values,
            and dense inputs are hashed after sparse ones, so list raw keys last.
        hash_bucket_size: The number of ids.
        hash_key: Seeds the hash.
        name: The column's name; by default those of the keys, sorted and joined by "_X_".
    """
    listed = [] if keys is None or isinstance(keys, str) else list(keys)
    if len(listed) < 2:
        raise ValueError(f"keys must list at least two columns or names, but got {keys!r}.")
    listed = [k if isinstance(k, Key) else checks.categorical("crossed_column", k) for k in listed]
    for key in listed:
        if isinstance(key, HashedCategoricalColumn):
            raise ValueError(
                f"Crossing the hashed column {key.name!r} would only add collisions. Give its "
                f"feature's name, {key.key!r}, instead."
            )
    size = checks.count(CrossedColumn(tuple(listed), 1).name, "hash_bucket_size", hash_bucket_size)
    return CrossedColumn(tuple(listed), size, hash_key, given_name=name)
