"""Ids for combinations of categorical features."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, FeatureColumn, Spec, State
from tfext._columns.built_in import DerivedFeature, Key, Named, built_in, name_of
from tfext._columns.categorical import HashedCategoricalColumn
from tfext._columns.protocol import (
    Column,
    Statistics,
    Unmovable,
    adopt,
    as_given,
    lenient,
    raw_keys,
)
from tfext._columns.running import CrossInput, LayerCache
from tfext._columns.serialization import OPTIONAL
from tfext._columns.vocabulary import VocabularyListCategoricalColumn
from tfext._core import Feature, Field, as_sparse

CrossKey: TypeAlias = CategoricalColumn | Key


class _Leaf(NamedTuple):
    """A key that a cross hashes, and how it has grown if it is a vocabulary.

    The ids for unknown values follow a vocabulary's words, so they move when `adapt` adds words.
    A cross goes on hashing the ids that they had at first, so that its rows keep their meaning.
    """

    key: CrossKey
    size: int = 0  # How many words it lists.
    first_size: int = 0  # Where its ids for unknown values started at first.
    buckets: int = 0  # How many of those it has.

    @property
    def has_grown(self) -> bool:
        return self.first_size != self.size

    def lasting_ids(self, ids: tf.Tensor) -> tf.Tensor:
        """The ids to hash: unknown values keep those they had, and added words come after them."""
        if not self.has_grown:
            return ids
        known = tf.where(ids < self.first_size, ids, ids + self.buckets)
        return tf.where(ids < self.size, known, ids - self.size + self.first_size)


def _leaf(key: CrossKey, extended_after: int | None) -> _Leaf:
    if not isinstance(key, VocabularyListCategoricalColumn):
        return _Leaf(key)
    size = len(key.statistics().words)
    if size and key.num_oov_buckets:
        return _Leaf(key, size, extended_after or size, key.num_oov_buckets)
    return _Leaf(key, size, size)


def _leaves(cross: "CrossedColumn") -> list[_Leaf]:
    keys = _flat(cross.keys)
    sizes = cross.extended_after or [None] * len(keys)
    return [_leaf(key, size) for key, size in zip(keys, sizes, strict=True)]


def _flat(keys: Iterable[CrossKey]) -> list[CrossKey]:
    """The keys of a cross, with an inner cross replaced by its own."""
    flat = []
    for key in keys:
        flat += _flat(key.keys) if isinstance(key, CrossedColumn) else [key]
    return flat


@built_in
class CrossedColumn(Named, CategoricalColumn):
    keys: tuple[CrossKey, ...]
    hash_bucket_size: int
    hash_key: int | None = None
    # The `first_size` of each leaf that has grown. The cross has its own record, since equal
    # vocabularies may have grown from different sizes, and their crosses then differ.
    extended_after: tuple[int | None, ...] | None = dataclasses.field(
        default=None, kw_only=True, metadata=OPTIONAL
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        grown = [leaf.first_size if leaf.has_grown else None for leaf in _leaves(self)]
        object.__setattr__(self, "extended_after", tuple(grown) if any(grown) else None)

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return list(self.keys)

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    @property
    def _default_name(self) -> str:
        return "_X_".join(sorted(map(name_of, _flat(self.keys))))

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
        rule = ["cross", self.hash_key and int(self.hash_key)]
        return [*rule, self.extended_after] if self.extended_after else rule

    def before_extending(self) -> dict[str, object]:
        """The fields with which the cross keeps its ids when its keys' vocabularies grow."""
        return {"extended_after": tuple(leaf.first_size for leaf in _leaves(self))}

    def unknown_ids(self) -> dict[str, str]:
        """The ids under which the unknown values of each vocabulary are hashed, in words."""
        return {
            f"range of ids for unknown values of {name_of(key)}": f"{start}:{start + buckets}"
            for key, _, start, buckets in _leaves(self)
            if buckets
        }

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        if not isinstance(old, CrossedColumn):
            return super().row_map(old, state, old_state)
        ours, theirs = (dataclasses.replace(each, extended_after=None) for each in (self, old))
        rows = Column.row_map(ours, theirs, state, old_state)
        for now, before in zip(_leaves(self), _leaves(old), strict=True):
            in_both = tf.range(min(now.size, before.size), dtype=tf.int64)
            if not np.array_equal(now.lasting_ids(in_both), before.lasting_ids(in_both)):
                raise Unmovable(f"the ids of {name_of(now.key)!r} have moved")
        return rows

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        inputs = [self._input(leaf, transformation_cache, state_manager) for leaf in _leaves(self)]
        # TensorFlow hashes its dense inputs after its sparse ones.
        features = [feature for feature, _ in sorted(inputs, key=lambda each: each.as_dense)]
        if any(as_dense and isinstance(feature, tf.SparseTensor) for feature, as_dense in inputs):
            features = [_with_padding(feature) for feature in features]
        return tf.sparse.cross_hashed(features, self.hash_bucket_size, self.hash_key)

    def _input(self, leaf: _Leaf, cache: Cache, state: State) -> CrossInput:
        key = leaf.key
        if isinstance(key, str):
            if isinstance(cache, LayerCache) and key in cache.for_crosses:
                return cache.for_crosses[key]
            feature = cache.get(key, state)  # TensorFlow casts floats and booleans to int64.
            return CrossInput(feature, not isinstance(feature, tf.SparseTensor))
        if isinstance(key, DerivedFeature):
            return CrossInput(as_sparse(cache.get(key, state)), False)
        ids, weights = key.get_sparse_tensors(cache, state)
        if weights is not None:
            raise ValueError(
                f"Column {self.name!r} cannot cross the weighted column {key.name!r}. Cross "
                "the column without its weights."
            )
        if vocabulary := adopt(key).encoder().vocabulary:
            ids = ids.with_values(vocabulary(state).lasting_ids(ids.values))
        return CrossInput(ids.with_values(leaf.lasting_ids(ids.values)), False)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "CrossedColumn":
        return crossed_column(**fields)


def _with_padding(feature: Feature) -> tf.SparseTensor:
    """Every value of a dense feature, as a cross takes them. A sparse one stays."""
    if isinstance(feature, tf.SparseTensor):
        return feature
    return as_sparse(feature, tf.ones_like(feature, tf.bool))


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
            names. Raw features are crossed in the form in which the layer first trains on them.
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
    first_sizes = tuple(
        key.extended_after if isinstance(key, VocabularyListCategoricalColumn) else None
        for key in _flat(listed)
    )
    return CrossedColumn(tuple(listed), size, hash_key, extended_after=first_sizes, given_name=name)
