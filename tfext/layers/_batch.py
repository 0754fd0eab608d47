"""Fused lookups: the ids of many columns in few ops, and then their vectors.

The ids come in blocks, each an `Ids` of several columns: one grid `[B, C]` for all columns with a
single value a row, and flat ids for lists. "Natively" means by the compiled kernels.
"""

import collections
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import tensorflow as tf

from tfext._columns import (
    Column,
    Features,
    Input,
    Joined,
    LayerCache,
    LayerState,
    id_source,
    is_built_in,
    own_ids,
    raw_keys,
)
from tfext._core import ABSENT_ID, Ids, guard, is_serving, same_rows
from tfext._native import hashed_ids
from tfext._tables import Pooling, Table, can_pool_natively, trains_natively

# Pooling lists is serial work, so columns of one kind go in this many independent parts.
_PARTS = 2


class IdSource(NamedTuple):
    """The categorical `column` behind the output `name`. Its ids count from `start`."""

    name: str
    column: Column
    start: int
    strict: bool = True  # Whether an id that is too large is an error, or is skipped.
    pools_all: bool = False  # Whether several lists in a row are one, or are an error.


class OutputPiece(NamedTuple):
    """`[B, total width]` values: the outputs of the named columns, side by side."""

    names: Sequence[str]
    values: tf.Tensor


class Group(NamedTuple):
    """Columns that read one table and pool alike."""

    table: Table
    pooling: Pooling
    sources: list[IdSource]

    def encode(self, batch: "LayerBatch") -> "GroupIds":
        """The ids of the group's columns, as rows of its table."""
        natively = trains_natively(self.table, self.pooling)
        blocks = batch.encode(self.sources, natively=natively)
        if len(blocks) > 1:
            # Beside lists the grid becomes flat too, so that the gradient names each row once.
            blocks = [block.with_cells() for block in blocks]
        return GroupIds(self, blocks, natively and all(map(can_pool_natively, blocks)))

    def lookup(self, blocks: list[Ids]) -> list[OutputPiece]:
        """The vectors, from TensorFlow's own ops."""
        pairs = zip(blocks, self.table.lookup_all(blocks, self.pooling), strict=True)
        return [self.piece(block.names, vectors) for block, vectors in pairs]

    def piece(self, names: Sequence[str], vectors: tf.Tensor) -> OutputPiece:
        return OutputPiece(names, tf.reshape(vectors, [-1, len(names) * self.table.dimension]))


class GroupIds(NamedTuple):
    """A batch's ids for a group."""

    group: Group
    blocks: list[Ids]
    is_native: bool  # Whether the kernels look them up.


class LayerBatch:
    """One call's features, and what has been computed from them."""

    def __init__(self, features: Features, state: LayerState, training: bool | None):
        self.cache, self.state = LayerCache(features, training), state
        self.training, self.keys = training, features.keys()
        # False if a column is among the keys, and so stands in for the raw features beneath it.
        self.is_raw = all(isinstance(key, str) for key in features)
        self.steps: tf.Tensor | None = None  # Once set, each step of a sequence counts as a row.

    def checked(self, keys: Sequence[str]) -> AbstractContextManager[None]:
        """A scope whose ops run once these features are known to have the same rows."""
        given = [key for key in keys if key in self.keys and self.is_raw and not is_serving()]
        return tf.control_dependencies(same_rows({k: self.cache.get(k, self.state) for k in given}))

    def transform_in_bulk(self, columns: Sequence[Column]) -> None:
        """Computes the numeric columns together, and leaves their outputs in the cache."""
        alike = collections.defaultdict(list)
        for column in columns:
            transform = is_built_in(column) and column.encoder().transform_all
            if self.is_raw and transform and self.keys >= set(raw_keys(column)):
                alike[transform].append(column)
        for transform, group in alike.items():
            for column, values in zip(group, transform(group, self.cache, self.state), strict=True):
                self.cache.put(column, values)

    def encode(self, sources: Sequence[IdSource], *, natively: bool = False) -> list[Ids]:
        """The ids of all sources: first those with one value per row, and then the lists."""
        inputs = {source: self._input_of(source) for source in sources}
        families = collections.defaultdict(list)  # The sources that one op can encode together.
        for source, (_, encoder, feature, weights) in inputs.items():
            is_sparse = isinstance(feature, tf.SparseTensor)
            is_single = not is_sparse and feature.shape[1] == 1
            layout = is_sparse, feature.shape.rank, feature.dtype, weights is None
            families[is_single, layout, encoder.encode].append(source)
        # Narrow ids are faster, above all in finding the distinct ones.
        height = max(source.start + source.column.num_buckets for source in sources)
        dtype = tf.int32 if height < tf.int32.max else tf.int64
        # The raw features of our own columns were checked on entry.
        is_ours = self.is_raw and all(is_built_in(id_source(source.column)) for source in sources)
        named = {} if is_ours else {source.name: inputs[source].feature for source in sources}
        blocks: list[Ids] = []
        with tf.control_dependencies(same_rows(named)):
            for (is_single, *_), family in families.items():
                size = len(family) if is_single else math.ceil(len(family) / _PARTS)
                for at in range(0, len(family), size):
                    part = {source: inputs[source] for source in family[at : at + size]}
                    ids = _hashed_natively(part, is_single) if natively else None
                    blocks.append(ids or self._encode_block(part, dtype, is_single))
        grids = [ids for ids in blocks if ids.cells is None]
        lists = [ids for ids in blocks if ids.cells is not None]
        if not grids:
            return lists
        names = [name for grid in grids for name in grid.names]
        return [Ids(names, grids[0].rows, tf.concat([grid.values for grid in grids], 1)), *lists]

    def _input_of(self, source: IdSource) -> Input:
        """A source's values as one list a row, or its ids if the column must make those alone."""
        column, encoder = source.column, source.column.encoder()
        read = encoder.read if self.is_raw and is_built_in(column) else None
        if read is not None and (values := read(self.cache, self.state)) is not None:
            found = Input(column, encoder, values)
        else:
            found = own_ids(column, self.cache, self.state, strict=source.strict)
        ids = found.feature
        if self.steps is not None:
            indices = tf.stack(
                [ids.indices[:, 0] * self.steps + ids.indices[:, 1], ids.indices[:, 2]], 1
            )
            shape = tf.stack([ids.dense_shape[0] * self.steps, ids.dense_shape[2]])
            return found._replace(feature=tf.SparseTensor(indices, ids.values, shape))
        if ids.shape.rank == 2 or source.pools_all:
            return found
        return found._replace(feature=_one_list_per_row(source.name, ids))

    def _encode_block(self, inputs: dict[IdSource, Input], dtype: tf.DType, is_single: bool) -> Ids:
        """One block of ids, each moved to its column's rows of the table."""
        listed, names = list(inputs.values()), [source.name for source in inputs]
        joined = Joined([each.column for each in listed], [each.feature for each in listed])
        encoder = listed[0].encoder
        values = encoder.encode(joined, self.state)
        present = None if joined.is_sparse else joined.is_present()  # None: all values are.
        if not encoder.never_negative:
            present = values >= 0 if present is None else present & (values >= 0)
        values = tf.cast(values, dtype) + joined.spread([s.start for s in inputs], dtype)
        if is_single:
            grid = tf.where(present, values, tf.constant(ABSENT_ID, dtype))
            return Ids(names, tf.size(listed[0].feature), grid)
        count, weights = tf.shape(listed[0].feature)[0], None
        if joined.is_sparse:
            rows = tf.cast(tf.concat([each.feature.indices for each in listed], 0)[:, 0], tf.int32)
        else:
            rows = tf.range(count)[:, None]
        if given := [each.weights.values for each in listed if each.weights is not None]:
            weights = tf.concat([tf.cast(each, tf.float32) for each in given], 0)
        cells = tf.reshape(rows * len(names) + joined.owners, [-1])
        ids = Ids(names, count, tf.reshape(values, [-1]), cells, weights)
        return ids if present is None else ids.only(tf.reshape(present, [-1]))


def _hashed_natively(inputs: dict[IdSource, Input], is_single: bool) -> Ids | None:
    """What `LayerBatch._encode_block` gives for dense features of hashed columns, from one op."""
    _, encoder, first, weights = next(iter(inputs.values()))
    is_dense = not isinstance(first, tf.SparseTensor) and weights is None
    if not (encoder.is_hash and is_dense and first.dtype in (tf.string, tf.int32, tf.int64)):
        return None
    dtype = tf.string if first.dtype == tf.string else tf.int64
    features = [tf.cast(each.feature, dtype) for each in inputs.values()]
    buckets = [each.column.num_buckets for each in inputs.values()]
    values, cells = hashed_ids(features, buckets, [source.start for source in inputs], is_single)
    return Ids([source.name for source in inputs], tf.shape(first)[0], values, cells)


def _one_list_per_row(name: str, ids: tf.SparseTensor) -> tf.SparseTensor:
    start = f"Column {name!r} pools one list of ids per row, but its rows have "
    fix = " lists. Flatten the feature to rank 2, or use a sequence column."
    if (known := ids.shape[1:-1].num_elements()) not in (None, 1):
        raise ValueError(f"{start}{known}{fix}")
    lists = tf.reduce_prod(ids.dense_shape[1:-1])
    return ids.with_values(guard(ids.values, tf.not_equal(lists, 1), lambda: [start, lists, fix]))
