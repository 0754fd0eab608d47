"""Turns the features of many categorical columns into ids, with few ops for each column.

B is the batch's rows, C the columns and N the values present.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.categorical import (
    HashedCategoricalColumn,
    IdentityCategoricalColumn,
    as_text,
)
from tfext._columns.numeric import BucketizedColumn
from tfext._columns.pooled import weights_of
from tfext._columns.protocol import Cache, Feature, State
from tfext._columns.vocabulary import (
    VocabularyFileCategoricalColumn,
    VocabularyListCategoricalColumn,
)
from tfext._core.tensors import ABSENT_ID, absent

# Pooling lists is serial work, so like columns go in this many independent parts.
_LANES = 2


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
    """Columns with any number of values per row: `[N]` ids, cells and weights.

    The value in row r of the c-th source has the cell `r * C + c`.
    """

    sources: list[Source]
    ids: tf.Tensor
    cells: tf.Tensor
    weights: tf.Tensor | None
    batch: tf.Tensor

    def only(self, keep: tf.Tensor) -> "Bags":
        places = tf.where(keep)
        ids, cells = tf.gather_nd(self.ids, places), tf.gather_nd(self.cells, places)
        weights = None if self.weights is None else tf.gather_nd(self.weights, places)
        return self._replace(ids=ids, cells=cells, weights=weights)

    def weights_or_ones(self) -> tf.Tensor:
        return tf.ones_like(self.ids, tf.float32) if self.weights is None else self.weights


class _Joined:
    """Like inputs end to end: `[B, total width]` values if they are dense, else `[N]`."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = inputs
        self.columns = [each.source.column for each in inputs]
        self.is_sparse = isinstance(inputs[0].feature, tf.SparseTensor)
        self.parts = [each.feature.values if self.is_sparse else each.feature for each in inputs]
        self.is_grid = all(part.shape[1:] == [1] for part in self.parts)

    @functools.cached_property
    def values(self) -> tf.Tensor:
        return self.join(self.parts)

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """Tensors that are shaped like the inputs, end to end."""
        if self.is_grid and len(parts) > 1:  # Joining them side by side copies value by value.
            return tf.transpose(tf.squeeze(tf.stack(parts), 2))
        return tf.concat(parts, -1)

    @functools.cached_property
    def owners(self) -> tf.Tensor:
        """The input behind each place along the last axis."""
        numbers = tf.range(len(self.parts))
        if self.is_grid:
            return numbers
        return tf.repeat(numbers, tf.stack(tf.shape_n(self.parts))[:, -1])

    def spread(self, settings: Sequence[int], dtype: tf.DType = tf.int64) -> tf.Tensor:
        """One setting per input, shaped to broadcast against the values."""
        if len(set(settings)) == 1:
            return tf.constant(settings[0], dtype)
        constant = tf.constant(settings, dtype)
        return constant if self.is_grid else tf.gather(constant, self.owners)

    def is_present(self) -> tf.Tensor:
        """Where dense values are not padding."""
        if self.parts[0].dtype != tf.string:
            return tf.not_equal(self.values, absent(self.values.dtype))
        return self.join([tf.strings.length(part) for part in self.parts]) > 0

    def hash(self, sizes: Sequence[int]) -> tf.Tensor:
        # Input by input, since joining strings costs more than hashing them.
        pairs = zip(map(as_text, self.parts), sizes, strict=True)
        return self.join([tf.strings.to_hash_bucket_fast(*pair) for pair in pairs])

    def in_range(self, ids: tf.Tensor, least: int | None) -> tf.Tensor:
        limits = self.spread([column.num_buckets for column in self.columns])
        names = [column.name for column in self.columns]
        return checks.ids_in_range(ids, least, limits, names, self.owners)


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
    return joined.join([column._positions(part, state) for column, part in pairs])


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


_NEVER_NEGATIVE = (_hashed, _identity_or_default, _vocabulary_or_bucket, _ready)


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
        checks.category_input(column.key, column.dtype, feature)
        if feature.shape.rank == 2:
            return Input(source, encoder, feature)
    ids, weights = column.get_sparse_tensors(cache, state)
    return Input(source, _checked if strict else _clipped, ids, weights)


def encode(inputs: Sequence[Input], state: State) -> list[Grid | Bags]:
    """The offset ids of all inputs: one grid if there can be one, and then the bags."""
    families = collections.defaultdict(list)
    for each in inputs:
        is_sparse = isinstance(each.feature, tf.SparseTensor)
        is_single = not is_sparse and each.feature.shape[1] == 1
        layout = is_single, is_sparse, each.feature.shape.rank, each.weights is None
        families[layout, each.encoder, each.feature.dtype].append(each)
    # Narrow ids are faster, above all in finding the distinct ones.
    height = max(each.source.offset + each.source.column.num_buckets for each in inputs)
    dtype = tf.int32 if height < tf.int32.max else tf.int64
    grids, bags = [], []
    for ((is_single, *_), _, _), family in families.items():
        if is_single:
            grids.append(_encode_grid(_Joined(family), state, dtype))
            continue
        size = math.ceil(len(family) / _LANES)
        for start in range(0, len(family), size):
            bags.append(_encode_bags(_Joined(family[start : start + size]), state, dtype))
    if not grids:
        return [*bags]
    sources = [source for grid in grids for source in grid.sources]
    return [Grid(sources, tf.concat([grid.ids for grid in grids], 1)), *bags]


def _offset_ids(
    joined: _Joined, state: State, dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The ids, and which of them count; None if all do."""
    encoder = joined.inputs[0].encoder
    ids = encoder(joined, state)
    counts = [] if encoder in _NEVER_NEGATIVE else [ids >= 0]
    if not joined.is_sparse:
        counts.append(joined.is_present())
    offsets = joined.spread([each.source.offset for each in joined.inputs], dtype)
    counted = functools.reduce(tf.logical_and, counts) if counts else None
    return tf.cast(ids, dtype) + offsets, counted


def _encode_grid(joined: _Joined, state: State, dtype: tf.DType) -> Grid:
    ids, counts = _offset_ids(joined, state, dtype)
    ids = tf.where(counts, ids, tf.constant(ABSENT_ID, dtype))
    return Grid([each.source for each in joined.inputs], ids)


def _encode_bags(joined: _Joined, state: State, dtype: tf.DType) -> Bags:
    inputs = joined.inputs
    ids, counts = _offset_ids(joined, state, dtype)
    batch, weights = tf.shape(inputs[0].feature)[0], None
    if joined.is_sparse:
        rows = tf.cast(tf.concat([each.feature.indices for each in inputs], 0)[:, 0], tf.int32)
    else:
        rows = tf.range(batch)[:, None]
    if inputs[0].weights is not None:
        weights = tf.concat([weights_of(each.feature, each.weights) for each in inputs], 0)
    cells = tf.reshape(rows * len(inputs) + joined.owners, [-1])
    bags = Bags([each.source for each in inputs], tf.reshape(ids, [-1]), cells, weights, batch)
    return bags if counts is None else bags.only(tf.reshape(counts, [-1]))


def as_bags(block: Grid | Bags) -> Bags:
    if isinstance(block, Bags):
        return block
    ids = tf.reshape(block.ids, [-1])
    bags = Bags(block.sources, ids, tf.range(tf.size(ids)), None, tf.shape(block.ids)[0])
    return bags.only(ids >= 0)
