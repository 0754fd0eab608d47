"""Turns the features of many categorical columns into ids, with one op for all like columns.

B is the batch's rows, C the columns and N the values present.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext.feature_column import _checks
from tfext.feature_column._base import Cache, Feature, State
from tfext.feature_column._categorical import (
    HashedCategoricalColumn,
    IdentityCategoricalColumn,
    as_text,
)
from tfext.feature_column._numeric import BucketizedColumn
from tfext.feature_column._pooled import weights_of
from tfext.feature_column._tensors import ABSENT_ID, absent
from tfext.feature_column._vocabulary import (
    VocabularyFileCategoricalColumn,
    VocabularyListCategoricalColumn,
)


class Source(NamedTuple):
    """The categorical `column` behind the output `name`. Its ids count from `offset`."""

    name: str
    column: Any
    offset: int


class Input(NamedTuple):
    """A source's batch, and the function that finishes turning it into ids."""

    source: Source
    encoder: Callable[["_Joined", State], tf.Tensor]
    feature: Feature
    weights: tf.SparseTensor | None = None


class Grid(NamedTuple):
    """Columns with one value per row: `[B, C]` ids, negative where there is none."""

    sources: list[Source]
    ids: tf.Tensor


class Bags(NamedTuple):
    """Columns with any number of values per row: `[N]` each of ids, rows, columns and weights."""

    sources: list[Source]
    ids: tf.Tensor
    rows: tf.Tensor
    columns: tf.Tensor
    weights: tf.Tensor | None
    batch: tf.Tensor


class _Joined:
    """Like inputs end to end: `[B, total width]` values if they are dense, else `[N]`."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = inputs
        self.columns = [each.source.column for each in inputs]
        self.is_sparse = isinstance(inputs[0].feature, tf.SparseTensor)
        self.parts = [each.feature.values if self.is_sparse else each.feature for each in inputs]
        self.is_grid = all(part.shape[1:] == [1] for part in self.parts)
        self.values = tf.concat(self.parts, -1)

    @functools.cached_property
    def owners(self) -> tf.Tensor:
        """The input behind each place along the last axis."""
        numbers = tf.range(len(self.parts), dtype=tf.int64)
        if self.is_grid:
            return numbers
        return tf.repeat(numbers, tf.stack(tf.shape_n(self.parts))[:, -1])

    def spread(self, settings: Sequence[Any], dtype: tf.DType = tf.int64) -> tf.Tensor:
        """One setting per input, shaped to broadcast against the values."""
        if len(set(settings)) == 1:
            return tf.constant(settings[0], dtype)
        constant = tf.constant(settings, dtype)
        return constant if self.is_grid else tf.gather(constant, self.owners)

    def hash(self, sizes: Sequence[int]) -> tf.Tensor:
        text = as_text(self.values)
        if len(set(sizes)) == 1:
            return tf.strings.to_hash_bucket_fast(text, sizes[0])
        fingerprints = tf.bitcast(tf.fingerprint(tf.reshape(text, [-1])), tf.uint64)
        limits = tf.bitcast(self.spread(sizes), tf.uint64)
        return tf.bitcast(tf.reshape(fingerprints, tf.shape(text)) % limits, tf.int64)

    def in_range(self, ids: tf.Tensor, least: int | None) -> tf.Tensor:
        limits = self.spread([column.num_buckets for column in self.columns])
        names = [column.name for column in self.columns]
        return _checks.ids_in_range(ids, least, limits, names, self.owners)


def _hashed(joined: _Joined, state: State) -> tf.Tensor:
    return joined.hash([column.num_buckets for column in joined.columns])


def _identity(joined: _Joined, state: State) -> tf.Tensor:
    return joined.in_range(tf.cast(joined.values, tf.int64), ABSENT_ID)


def _identity_or_default(joined: _Joined, state: State) -> tf.Tensor:
    ids = tf.cast(joined.values, tf.int64)
    limits = joined.spread([column.num_buckets for column in joined.columns])
    defaults = joined.spread([column.default_value for column in joined.columns])
    return tf.where((ids < 0) | (ids >= limits), defaults, ids)


def _vocabulary(joined: _Joined, state: State) -> tf.Tensor:
    pairs = zip(joined.columns, joined.parts, strict=True)
    return tf.concat([column._positions(part, state) for column, part in pairs], -1)


def _vocabulary_or_bucket(joined: _Joined, state: State) -> tf.Tensor:
    ids = _vocabulary(joined, state)
    first = joined.spread([len(column.vocabulary_list) for column in joined.columns])
    buckets = joined.hash([column.num_oov_buckets for column in joined.columns])
    return tf.where(ids < 0, first + buckets, ids)


def _ready(joined: _Joined, state: State) -> tf.Tensor:
    return tf.cast(joined.values, tf.int64)


def _checked(joined: _Joined, state: State) -> tf.Tensor:
    """An id that is too large must not reach the next column's rows."""
    return joined.in_range(_ready(joined, state), None)


def _clipped(joined: _Joined, state: State) -> tf.Tensor:
    ids = _ready(joined, state)
    limits = joined.spread([column.num_buckets for column in joined.columns])
    return tf.where(ids < limits, ids, tf.constant(ABSENT_ID, tf.int64))


def _raw_encoder(column: Any) -> Callable[[_Joined, State], tf.Tensor] | None:
    """By exact type, since a subclass may make its ids another way."""
    if type(column) is HashedCategoricalColumn:
        return _hashed
    if type(column) is IdentityCategoricalColumn:
        return _identity if column.default_value is None else _identity_or_default
    is_vocabulary = type(column) in (
        VocabularyListCategoricalColumn,
        VocabularyFileCategoricalColumn,
    )
    if is_vocabulary and column.default_value < column.num_buckets:
        return _vocabulary_or_bucket if column.num_oov_buckets else _vocabulary
    return None


def read(source: Source, cache: Cache, state: State, *, raw: bool, strict: bool) -> Input:
    """The source's raw feature if `raw` allows and we can encode it, or else its own ids.

    `strict` says whether one of those that is too large is an error or is skipped.
    """
    column = source.column
    if type(column) is BucketizedColumn:
        return Input(source, _ready, column._dense_ids(cache, state))
    if raw and (encoder := _raw_encoder(column)):
        feature = cache.get(column.key, state)
        _checks.category_input(column.key, column.dtype, feature)
        if feature.shape.rank == 2:
            return Input(source, encoder, feature)
    ids, weights = column.get_sparse_tensors(cache, state)
    return Input(source, _checked if strict else _clipped, ids, weights)


def encode(inputs: Sequence[Input], state: State) -> list[Grid | Bags]:
    """The offset ids of all inputs, in at most one grid and one set of bags."""
    families = collections.defaultdict(list)
    for each in inputs:
        is_sparse = isinstance(each.feature, tf.SparseTensor)
        layout = each.feature.shape.rank if is_sparse else str(each.feature.shape[1] == 1)
        families[each.encoder, each.feature.dtype, layout, each.weights is None].append(each)
    blocks = [_encode_family(_Joined(family), state) for family in families.values()]
    grids = [block for block in blocks if isinstance(block, Grid)]
    bags = [block for block in blocks if isinstance(block, Bags)]
    return [*([_join_grids(grids)] if grids else []), *([join_bags(bags)] if bags else [])]


def _encode_family(joined: _Joined, state: State) -> Grid | Bags:
    first, sources = joined.inputs[0], [each.source for each in joined.inputs]
    ids = first.encoder(joined, state)
    present = ids >= 0
    if not joined.is_sparse:
        present &= tf.not_equal(joined.values, absent(joined.values.dtype))
    ids += joined.spread([source.offset for source in sources])
    if joined.is_grid:
        return Grid(sources, tf.where(present, ids, tf.constant(ABSENT_ID, tf.int64)))
    batch = tf.shape(first.feature, tf.int64)[0]
    kept = tf.where(present)
    ids, columns = tf.gather_nd(ids, kept), tf.gather(joined.owners, kept[:, -1])
    if not joined.is_sparse:
        return Bags(sources, ids, kept[:, 0], columns, None, batch)
    rows = tf.concat([each.feature.indices for each in joined.inputs], 0)[:, 0]
    weights = None
    if first.weights is not None:
        weights = tf.concat([weights_of(each.feature, each.weights) for each in joined.inputs], 0)
        weights = tf.gather_nd(weights, kept)
    return Bags(sources, ids, tf.gather_nd(rows, kept), columns, weights, batch)


def _join_grids(grids: Sequence[Grid]) -> Grid:
    sources = [source for grid in grids for source in grid.sources]
    return Grid(sources, tf.concat([grid.ids for grid in grids], 1))


def join_bags(blocks: Sequence[Grid | Bags]) -> Bags:
    """All the blocks as one set of bags."""
    parts = [_as_bags(block) for block in blocks]
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.sources) for part in parts[:-1])])
    weights = None
    if any(part.weights is not None for part in parts):
        weights = tf.concat([weights_or_ones(part) for part in parts], 0)
    return Bags(
        [source for part in parts for source in part.sources],
        tf.concat([part.ids for part in parts], 0),
        tf.concat([part.rows for part in parts], 0),
        tf.concat([part.columns + start for part, start in zip(parts, starts, strict=True)], 0),
        weights,
        parts[0].batch,
    )


def _as_bags(block: Grid | Bags) -> Bags:
    if isinstance(block, Bags):
        return block
    kept = tf.where(block.ids >= 0)
    batch = tf.shape(block.ids, tf.int64)[0]
    return Bags(block.sources, tf.gather_nd(block.ids, kept), kept[:, 0], kept[:, 1], None, batch)


def weights_or_ones(bags: Bags) -> tf.Tensor:
    return tf.ones_like(bags.ids, tf.float32) if bags.weights is None else bags.weights
