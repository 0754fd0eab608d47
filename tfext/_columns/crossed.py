"""Ids for combinations of categorical features."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    FeatureColumn,
    Spec,
    State,
)
from tfext._columns.categorical import HashedCategoricalColumn
from tfext._columns.keys import DerivedFeature, Key, Named, name_of
from tfext._columns.protocol import (
    Column,
    Statistics,
    Unmovable,
    adopt,
    as_given,
    built_in,
    lenient,
    raw_keys,
)
from tfext._columns.running import CrossInput, LayerCache
from tfext._columns.serialization import OPTIONAL
from tfext._columns.vocabulary import VocabularyListCategoricalColumn
from tfext._core import Feature, Field, as_sparse


@built_in
class CrossedColumn(Named, CategoricalColumn):
    keys: tuple[CategoricalColumn | Key, ...]
    hash_bucket_size: int
    hash_key: int | None = None
    # For each key, how many values it listed before `adapt` first extended it, if it did.
    extended_after: tuple[int | None, ...] | None = dataclasses.field(
        default=None, kw_only=True, metadata=OPTIONAL
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        grown = [None if size == _listed(key) else size for key, size in _keys_and_sizes(self)]
        object.__setattr__(self, "extended_after", tuple(grown) if any(grown) else None)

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
        rule = ["cross", self.hash_key and int(self.hash_key)]
        return [*rule, self.extended_after] if self.extended_after else rule

    def before_extending(self) -> dict[str, Any]:
        """The fields with which the cross keeps its ids when its keys' vocabularies grow."""
        return {"extended_after": tuple(size for _, size in _keys_and_sizes(self))}

    def unknown_ids(self) -> dict[str, str]:
        """The ids under which the unknown values of each vocabulary are hashed, in words."""
        return {
            f"range of ids for unknown values of {name_of(key)}": f"{size}:{size + _buckets(key)}"
            for key, size in _keys_and_sizes(self)
            if size
        }

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        if not isinstance(old, CrossedColumn):
            return super().row_map(old, state, old_state)
        ours, theirs = (dataclasses.replace(each, extended_after=None) for each in (self, old))
        rows = Column.row_map(ours, theirs, state, old_state)
        for now, before in zip(_keys_and_sizes(self), _keys_and_sizes(old), strict=True):
            both = tf.range(min(len(_words(now[0])), len(_words(before[0]))), dtype=tf.int64)
            if not np.array_equal(_as_at_first(both, *now), _as_at_first(both, *before)):
                raise Unmovable(f"the ids of {name_of(now[0])!r} have moved")
        return rows

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        inputs = [
            self._input(key, size, transformation_cache, state_manager)
            for key, size in _keys_and_sizes(self)
        ]
        # TensorFlow hashes its dense inputs after its sparse ones.
        features = [feature for feature, _ in sorted(inputs, key=lambda each: each.as_dense)]
        if any(as_dense and isinstance(feature, tf.SparseTensor) for feature, as_dense in inputs):
            features = [_with_padding(feature) for feature in features]
        return tf.sparse.cross_hashed(features, self.hash_bucket_size, self.hash_key)

    def _input(
        self, key: CategoricalColumn | Key, size: int | None, cache: Cache, state: State
    ) -> CrossInput:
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
        return CrossInput(ids.with_values(_as_at_first(ids.values, key, size)), False)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "CrossedColumn":
        return crossed_column(**fields)


def _with_padding(feature: Feature) -> tf.SparseTensor:
    """Every value of a dense feature, as a cross takes them. A sparse one stays."""
    if isinstance(feature, tf.SparseTensor):
        return feature
    return as_sparse(feature, tf.ones_like(feature, tf.bool))


def _leaves(cross: CrossedColumn) -> list[CategoricalColumn | Key]:
    """The keys of a cross, with an inner cross replaced by its own."""
    return [
        leaf
        for key in cross.keys
        for leaf in (_leaves(key) if isinstance(key, CrossedColumn) else [key])
    ]


def _words(key: CategoricalColumn | Key) -> tuple[str | int, ...]:
    return key.statistics().words if isinstance(key, VocabularyListCategoricalColumn) else ()


def _buckets(key: CategoricalColumn | Key) -> int:
    """How many ids a key has for unknown values."""
    return key.num_oov_buckets if isinstance(key, VocabularyListCategoricalColumn) else 0


def _listed(key: CategoricalColumn | Key) -> int | None:
    """How many values a key lists, if buckets for unknown values follow them."""
    return len(words) if (words := _words(key)) and _buckets(key) else None


def _keys_and_sizes(cross: CrossedColumn) -> list[tuple[CategoricalColumn | Key, int | None]]:
    """Each leaf, with the id at which its buckets for unknown values started at first."""
    leaves = _leaves(cross)
    sizes = cross.extended_after or [None] * len(leaves)
    return [
        (key, _listed(key) and (size or _listed(key)))
        for key, size in zip(leaves, sizes, strict=True)
    ]


def _as_at_first(ids: tf.Tensor, key: CategoricalColumn | Key, size: int | None) -> tf.Tensor:
    """The ids to hash: unknown values keep those they had, and added values come after them."""
    if size is None or size == (listed := len(_words(key))):
        return ids
    known = tf.where(ids < size, ids, ids + _buckets(key))
    return tf.where(ids < listed, known, ids - listed + size)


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
    draft = CrossedColumn(tuple(listed), 1)
    size = checks.count(draft.name, "hash_bucket_size", hash_bucket_size)
    first_sizes = tuple(
        key.extended_after if isinstance(key, VocabularyListCategoricalColumn) else None
        for key in _leaves(draft)
    )
    return CrossedColumn(tuple(listed), size, hash_key, extended_after=first_sizes, given_name=name)
