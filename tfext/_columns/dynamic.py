"""A row for each value that training meets."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.built_in import Key, built_in
from tfext._columns.categorical import KeyedColumn
from tfext._columns.crossed import CrossedColumn
from tfext._columns.protocol import (
    Column,
    Encoder,
    Statistics,
    Unmovable,
    check_alike,
    id_source,
    parent_columns,
)
from tfext._columns.running import LayerState, shared_table_in, training_of, trusted_ids
from tfext._columns.tables import SharedTable
from tfext._core import ABSENT_ID, Feature, is_present, one_of
from tfext._tables import COUNT_BITS, DynamicTable, DynamicVocabulary, Rows


def _keys(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(values, tf.int64.max)
    return tf.cast(values, tf.int64)


@built_in
class DynamicCategoricalColumn(KeyedColumn):
    key: Key
    capacity: int
    dtype: tf.DType = tf.string
    min_count: int = 1
    evict: str = "least_recent"
    shared: SharedTable | None = None  # Holds the vocabulary, for all columns that read it.

    @property
    def num_buckets(self) -> int:
        return self.capacity + 1

    def encoder(self) -> Encoder:
        size = f"{self.capacity} {self.dtype.name}, {self.min_count} times, {self.evict}"
        return self._encoder(
            trusted_ids,
            never_negative=True,
            table_kind=DynamicTable,
            vocabulary=self.vocabulary_in,
            shared_size=size,
        )

    def statistics(self) -> Statistics:
        return self._statistics(f"dynamic vocabulary of {self.capacity:,}")

    def _id_rule(self) -> object:
        return "dynamic"

    def create_state(self, state_manager: State) -> None:
        if self.shared is not None:
            shared_table_in(state_manager, self.shared)  # Builds it, with its vocabulary.
            state_manager.add_resource(self, "table", self.shared)
            return
        if state_manager.has_resource(self, "vocabulary"):
            return

        def add(name: str, values: np.ndarray) -> tf.Variable:
            options = {"trainable": False, "initializer": lambda shape, dtype: values}
            return state_manager.create_variable(self, name, values.shape, tf.int64, **options)

        made = DynamicVocabulary(self.capacity, self.min_count, self.evict == "least_often", add)
        state_manager.add_resource(self, "vocabulary", made)
        for number, id_map in enumerate(made.maps):
            state_manager.add_resource(self, f"index_{number}", id_map.index)

    def vocabulary_in(self, state: State) -> DynamicVocabulary:
        """What holds the column's values and their ids."""
        if self.shared and self.shared.ids:
            return self.shared.state.get_resource(self.shared.ids, "vocabulary")
        return state.get_resource(self, "vocabulary")

    def _unknown_ids(self, values: tf.Tensor, state: State) -> tf.Tensor:
        return tf.constant(self.capacity, tf.int64)

    def keys_in(self, cache: Cache, state: State) -> tf.Tensor:
        """The `[N]` values of a batch as the vocabulary knows them, with -1 for padding."""
        values = super()._feature(cache, state)
        if isinstance(values, tf.SparseTensor):
            return _keys(values.values)
        # A graph hashes them once for this and for the lookup.
        return tf.reshape(tf.where(is_present(values), _keys(values), np.int64(ABSENT_ID)), [-1])

    def _feature(self, cache: Cache, state: State) -> Feature:
        """The ids in place of the values, since the encoder is not told whether a batch trains."""
        values, vocabulary = super()._feature(cache, state), self.vocabulary_in(state)
        stand_ins = training_of(cache) is True and not self.dropout
        if isinstance(values, tf.SparseTensor):
            ids = vocabulary.ids(_keys(values.values), with_stand_ins=stand_ins)
            return values.with_values(ids)
        ids = vocabulary.ids(_keys(values), with_stand_ins=stand_ins)
        return tf.where(is_present(values), ids, np.int64(ABSENT_ID))

    def sharing(self, table: SharedTable) -> Self:
        """The column as a reader of that table, which takes the vocabulary of its first one."""
        table.ids = table.ids or dataclasses.replace(self, shared=None)
        return dataclasses.replace(self, shared=table)

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        check_alike(self, old, state, old_state)
        if old.dtype.is_integer != self.dtype.is_integer:
            raise Unmovable(f"its values were {old.dtype.name}")
        return self.vocabulary_in(state).rows_from(old.vocabulary_in(old_state))


def connect_vocabularies(column: Column, tables: Sequence[Rows], state: LayerState) -> None:
    """Tells the dynamic vocabularies behind a layer's column what is learned for their rows."""
    for reached in _read_by_row(column):
        vocabulary, size = reached.vocabulary_in(state), reached.num_buckets
        own = [r for r in tables if isinstance(r.table, DynamicTable) and r.size == size]
        if own and reached == id_source(column):
            for rows in own:
                vocabulary.add_table(rows, functools.partial(state.is_trainable, rows.table))
        else:
            vocabulary.stop_evicting(column.name)


def _read_by_row(column: Column) -> Iterator[DynamicCategoricalColumn]:
    """The dynamic columns whose row numbers reach this one. A cross takes lasting ids instead."""
    if isinstance(column, DynamicCategoricalColumn):
        yield column
    for parent in parent_columns(column):
        if not (isinstance(column, CrossedColumn) and isinstance(parent, DynamicCategoricalColumn)):
            yield from _read_by_row(parent)


def update_vocabularies(
    columns: Sequence[Column], cache: Cache, state: State, *, admit: bool
) -> None:
    """Shows each dynamic vocabulary all its values in a batch, before any is looked up."""
    readers = collections.defaultdict(list)
    for column in columns:
        if isinstance(column, DynamicCategoricalColumn):
            readers[column.vocabulary_in(state)].append(column)

    def keys_of(group: list[DynamicCategoricalColumn]) -> tf.Tensor:
        return tf.concat([column.keys_in(cache, state) for column in group], 0)

    for vocabulary, group in readers.items():
        shared = group[0].shared  # Which another layer may have frozen.
        if admit and (shared is None or shared.trainable):
            vocabulary.learn(keys_of(group))
        else:
            vocabulary.hold(functools.partial(keys_of, group))


def categorical_column_with_dynamic_vocabulary(
    key: Key,
    capacity: int,
    *,
    dtype: tf.DType = tf.string,
    min_count: int = 1,
    evict: str = "least_recent",
    dropout: float = 0.0,
    name: str | None = None,
) -> DynamicCategoricalColumn:
    """Gives each value an id of its own when training first meets it.

    Unknown values share one more id, `capacity`. Evaluation and serving admit none. A value is
    evicted only if all that was learned for its id can start anew, so never if the column feeds an
    `indicator_column` in `DenseFeatures` or a frozen table.

    A custom column that reads this one also stops evictions, and `describe()` says so. No value is
    evicted in a step that looks it up. A step ends when the optimizer applies its gradients, or
    without one, with each `GradientTape`. One optimizer at a time may train the table. Replicas and
    workers count each other's batches, and so agree.

    The vocabulary takes about 40 bytes an id, or twice that with `min_count`, where up to
    `capacity` values wait for their turn. Strings are told apart by a 63-bit hash. `split()`,
    `input_layer`, `linear_model` and the Estimators refuse this column, since they cannot tell a
    training step.

    >>> user = fc.categorical_column_with_dynamic_vocabulary("user", 2)
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(user)])
    >>> _ = layer({"user": ["ann"]}, training=True)
    >>> layer({"user": ["ann", "bo"]}).numpy().tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]

    Args:
        key: The feature's name, or `tokens` or a `time_part` of one.
        capacity: How many values have an id at a time. When all are taken, a new value evicts
            another, whose vector and optimizer state start anew.
        dtype: `tf.string` or an integer type.
        min_count: How often a value must be seen before it gets an id.
        evict: "least_recent" evicts the value that was seen longest ago, and "least_often" the
            one that was seen the fewest times.
        dropout: The share of values that count as unknown in training, to train their row.
            At 0, one value in 16 does so in each step, chosen without random numbers.
        name: The column's name; by default the key's.
    """
    column = checks.key(key)
    capacity = checks.count(column, "capacity", capacity)
    min_count = checks.count(column, "min_count", min_count)
    one_of("evict", evict, ["least_recent", "least_often"])
    if min_count >= 2**COUNT_BITS:
        raise ValueError(
            f"Column {column!r}: min_count must be below {2**COUNT_BITS}, not {min_count}."
        )
    dtype = checks.category_dtype(key, dtype)
    return DynamicCategoricalColumn(
        key, capacity, dtype, min_count, evict, dropout=dropout, given_name=name
    )
