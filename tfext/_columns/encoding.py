"""The means by which one function makes the ids of one column, or of many in few ops."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._columns.bases import Cache, CategoricalColumn, State
from tfext._columns.running import Joined
from tfext._columns.tables import SharedTable
from tfext._core import ABSENT_ID, Feature
from tfext._tables import DynamicVocabulary, Table


def _checked(joined: "Joined", state: State) -> tf.Tensor:
    return joined.in_range(None)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """How a layer may turn a column's batch into ids or numbers, together with other columns'."""

    # Turns values into int64 ids. Columns that have the same function are encoded together.
    encode: Callable[["Joined", State], tf.Tensor] = _checked
    # The batch's values for `encode`. Without them, the column makes its ids alone.
    read: Callable[[Cache, State], Feature | None] | None = None
    never_negative: bool = False
    is_hash: bool = False  # The id is the value's fingerprint modulo `num_buckets`.
    drops: bool = False  # It gives other ids in training.
    is_sequence: bool = False
    table_kind: type[Table] = Table  # The class of every table that has a row for each id.

    # If ids are admitted in training: what holds them.
    vocabulary: Callable[[State], DynamicVocabulary] | None = None

    # To share a table: what must agree, if `num_buckets` does not say it, and the column as a
    # reader of that table, if the table has to hold its vocabulary.
    shared_size: str | None = None
    sharing: Callable[[SharedTable], CategoricalColumn] | None = None

    # For numbers: transforms many such columns in a few ops; and what pads a short sequence.
    transform_all: Callable[[Sequence[Any], Cache, State], list[tf.Tensor]] | None = None
    padding: float = 0.0

    def wrapped(self) -> "Encoder":
        """The encoder of a column that pools, weights or orders the ids of this one."""
        return Encoder(is_sequence=self.is_sequence, table_kind=self.table_kind)


class Input(NamedTuple):
    """A column's batch, and what finishes turning it into ids."""

    column: CategoricalColumn
    encoder: Encoder
    feature: Feature
    weights: tf.SparseTensor | None = None

    def ids(self, state: State) -> tf.Tensor:
        return self.encoder.encode(Joined([self.column], [self.feature]), state)


def _clipped(joined: Joined, state: State) -> tf.Tensor:
    ids = joined.integers
    return tf.where(ids < joined.limits, ids, tf.constant(ABSENT_ID, tf.int64))


# For ids that a column has made itself. One that is too large must not reach a neighbour's rows.
CHECKED = Encoder()
CLIPPED = Encoder(_clipped)
