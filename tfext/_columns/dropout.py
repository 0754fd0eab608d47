"""Treats a share of a column's values as unknown in training."""

import dataclasses
import numbers

import tensorflow as tf

from tfext._columns.keys import ReadsKey
from tfext._columns.protocol import Cache, State
from tfext._columns.serialization import OPTIONAL


def training_of(cache: Cache) -> bool | tf.Tensor:
    """Whether the batch trains. Under TensorFlow's own cache none does."""
    training = getattr(cache, "_training", None)
    return False if training is None else training


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WithDropout(ReadsKey):
    """A column whose function may take `dropout=`, if it has `_unknown_ids`."""

    dropout: float = dataclasses.field(default=0.0, kw_only=True, metadata=OPTIONAL)

    _differs_in_training = property(lambda self: self.dropout > 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.dropout, numbers.Real) and 0 <= self.dropout < 1):
            raise ValueError(
                f"Column {self.name!r}: dropout must be in [0, 1), but got {self.dropout!r}."
            )

    def _unknown_ids(self, values: tf.Tensor, state: State) -> tf.Tensor:
        """The int64 id that `[N]` values would get if they were unknown: one each, or a scalar."""
        raise NotImplementedError(f"Column {self.name!r} has no row for unknown values.")

    def _drops(self, cache: Cache) -> bool:
        return self.dropout > 0 and training_of(cache) is not False

    def _dropped(self, ids: tf.Tensor, values: tf.Tensor, cache: Cache, state: State) -> tf.Tensor:
        if not self._drops(cache):
            return ids
        share = float(self.dropout) * tf.cast(training_of(cache), tf.float32)
        is_lost = tf.random.uniform(tf.shape(ids)) < share
        return tf.where(is_lost, self._unknown_ids(values, state), ids)
