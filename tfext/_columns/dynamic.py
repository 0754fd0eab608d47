"""A row for each value that training meets."""

import dataclasses
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.categorical import KeyedColumn
from tfext._columns.encoding import Encoder, Joined
from tfext._columns.keys import Key
from tfext._columns.layer_state import shared_view
from tfext._columns.protocol import Column, Statistics, Unmovable, check_alike
from tfext._columns.registry import built_in
from tfext._columns.shared_table import SharedTable
from tfext._core import as_sparse, one_of
from tfext._tables import DynamicTable, DynamicVocabulary
from tfext._tables.roster import COUNT_BITS


def _keys(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(values, tf.int64.max)
    return tf.cast(values, tf.int64)


def _rows(joined: Joined, state: State) -> tf.Tensor:
    pairs = zip(joined.columns, joined.parts, strict=True)
    return joined.join([column._vocabulary(state).ids(_keys(part)) for column, part in pairs])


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
            _rows,
            never_negative=True,
            table_kind=DynamicTable,
            vocabulary=self._vocabulary,
            admit=self._admit,
            shared_size=size,
            sharing=self._sharing,
        )

    def statistics(self) -> Statistics:
        return self._statistics(f"dynamic vocabulary of {self.capacity:,}")

    def _id_rule(self) -> object:
        return "dynamic"

    def create_state(self, state_manager: State) -> None:
        def add(name: str, values: np.ndarray) -> tf.Variable:
            options: Any = {"trainable": False, "initializer": lambda shape, dtype: values}
            return state_manager.create_variable(self, name, values.shape, tf.int64, **options)

        if self.shared is None and not state_manager.has_resource(self, "vocabulary"):
            made = DynamicVocabulary(
                self.capacity, self.min_count, self.evict == "least_often", add
            )
            state_manager.add_resource(self, "vocabulary", made)
            for number, roster in enumerate(made.rosters):
                state_manager.add_resource(self, f"index_{number}", roster.index)
        elif self.shared is not None:
            shared_view(self.shared, state_manager)
            state_manager.add_resource(self, "table", self.shared)

    def _vocabulary(self, state: State) -> DynamicVocabulary:
        if self.shared and self.shared.ids:
            return self.shared.state.get_resource(self.shared.ids, "vocabulary")
        return state.get_resource(self, "vocabulary")

    def _unknown_ids(self, values: tf.Tensor, state: State) -> tf.Tensor:
        return tf.constant(self.capacity, tf.int64)

    def _admit(self, cache: Cache, state: State) -> None:
        self._vocabulary(state).learn(_keys(as_sparse(self._feature(cache, state)).values))

    def _sharing(self, table: SharedTable) -> Self:
        table.ids = table.ids or dataclasses.replace(self, shared=None)
        return dataclasses.replace(self, shared=table)

    def row_map(self, old: Column, state: State, old_state: State) -> np.ndarray:
        check_alike(self, old, state, old_state)
        if old.dtype.is_integer != self.dtype.is_integer:
            raise Unmovable(f"its values were {old.dtype.name}")
        rows = self._vocabulary(state).roster.rows_from(old._vocabulary(old_state).roster)
        return np.append(rows, old.capacity)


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

    Unknown values share one more id, `capacity`. Evaluation and serving admit none.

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
        name: The column's name; by default the key's.
    """
    column = checks.key(key)
    capacity, min_count = (
        checks.count(column, "capacity", capacity),
        checks.count(column, "min_count", min_count),
    )
    one_of("evict", evict, ["least_recent", "least_often"])
    if min_count >= 2**COUNT_BITS:
        raise ValueError(
            f"Column {column!r}: min_count must be below {2**COUNT_BITS}, not {min_count}."
        )
    dtype = checks.category_dtype(key, dtype)
    return DynamicCategoricalColumn(
        key, capacity, dtype, min_count, evict, dropout=dropout, given_name=name
    )
