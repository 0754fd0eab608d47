"""The means by which one function makes the ids of one column, or of many in few ops."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._columns.bases import Cache, CategoricalColumn, State
from tfext._columns.tables import SharedTable
from tfext._core import ABSENT_ID, Feature, guard, is_present, is_serving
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
        return self.encoder.encode(Joined([self]), state)


class Joined:
    """Inputs of one layout end to end: `[B, total width]` values if they are dense, else `[N]`."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.columns = [each.column for each in inputs]
        self.is_sparse = isinstance(inputs[0].feature, tf.SparseTensor)
        self.parts = [each.feature.values if self.is_sparse else each.feature for each in inputs]
        self.is_grid = all(part.shape[1:] == [1] for part in self.parts)
        self._has_few_values = self.is_grid and is_serving()

    @functools.cached_property
    def values(self) -> tf.Tensor:
        return self.join(self.parts)

    @property
    def integers(self) -> tf.Tensor:
        return tf.cast(self.values, tf.int64)

    @property
    def limits(self) -> tf.Tensor:
        return self.spread([column.num_buckets for column in self.columns])

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """Tensors that are shaped like the inputs, end to end."""
        # Side by side they are copied value by value, which is faster only for a small batch.
        if self.is_grid and len(parts) > 1 and not self._has_few_values:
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
        if self.parts[0].dtype != tf.string or self._has_few_values:
            return is_present(self.values)
        return self.join([tf.strings.length(part) for part in self.parts]) > 0

    def hash(self, sizes: Sequence[int]) -> tf.Tensor:
        if self._has_few_values and len(set(sizes)) == 1:
            return tf.strings.to_hash_bucket_fast(as_text(self.values), sizes[0])
        # Input by input, since joining strings costs more than hashing them.
        pairs = zip(map(as_text, self.parts), sizes, strict=True)
        return self.join([tf.strings.to_hash_bucket_fast(*pair) for pair in pairs])

    def in_range(self, least: int | None) -> tf.Tensor:
        """The values as ids, or an error naming the first outside `[least, num_buckets)`."""
        ids, limits = self.integers, self.limits
        owners = self.owners if len(self.parts) > 1 else 0
        outside = ids >= limits if least is None else (ids >= limits) | (ids < least)

        def message() -> list[str | tf.Tensor]:
            def first(values: Any) -> tf.Tensor:
                return tf.gather_nd(tf.broadcast_to(values, tf.shape(ids)), tf.where(outside)[0])

            name = tf.gather([column.name for column in self.columns], first(owners))
            fix = "). Raise num_buckets, or set default_value to an id in that range."
            return ["Column '", name, "': id ", first(ids), " is outside [0, ", first(limits), fix]

        return guard(ids, tf.reduce_any(outside), message)


def as_text(values: tf.Tensor) -> tf.Tensor:
    """Integers are hashed as their decimal digits."""
    return values if values.dtype == tf.string else tf.as_string(values)


def _clipped(joined: Joined, state: State) -> tf.Tensor:
    ids = joined.integers
    return tf.where(ids < joined.limits, ids, tf.constant(ABSENT_ID, tf.int64))


# For ids that a column has made itself. One that is too large must not reach a neighbour's rows.
CHECKED = Encoder()
CLIPPED = Encoder(_clipped)
