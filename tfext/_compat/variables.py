"""A variable's copies, and the table that it belongs to."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import keras
import tensorflow as tf

from tfext._compat.names import private

Variable: TypeAlias = keras.Variable | tf.Variable
_TABLE = "tfext_table"


class TrainedTable(Protocol):
    """What an optimizer, which is given only variables, needs to know of their table."""

    @property
    def num_columns(self) -> int: ...

    def columns_of(self, rows: tf.Tensor) -> tf.Tensor: ...

    def end_step(self, among: tf.Tensor | None) -> tf.Tensor | None: ...


def backing(variable: Variable) -> tf.Variable:
    """TensorFlow's variable within one of Keras's."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def copies(value: tf.Variable | tf.Tensor) -> Sequence[tf.Variable | tf.Tensor]:
    """A variable or tensor as each of this worker's replicas has it."""
    return value.values if isinstance(value, tf.distribute.DistributedValues) else [value]


def without_copy(variable: tf.Variable) -> tf.Tensor:
    """A variable's value on this worker. Drop it before the next update, or that makes a copy."""
    return private(copies(variable)[0], "read_value_no_copy")()


def note_table(variable: tf.Variable, table: TrainedTable) -> None:
    for each in variable, *copies(variable):
        vars(each)[_TABLE] = table


def table_of(variable: Variable) -> TrainedTable | None:
    """The table whose rows the variable holds, if it is one of tfext's."""
    # Not getattr, which a distributed variable passes on, and may answer by asking all workers.
    return vars(backing(variable)).get(_TABLE)
