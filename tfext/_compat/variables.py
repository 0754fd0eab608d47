"""A variable's copies, the table that it belongs to, and the rows of that which it holds."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, Protocol, TypeAlias

import keras
import tensorflow as tf

from tfext._compat.names import private

Variable: TypeAlias = keras.Variable | tf.Variable
_TABLE, _SHARD = "tfext_table", "tfext_shard"  # The attributes that note these on a variable.


class TrainedTable(Protocol):
    """What an optimizer, which is given only variables, needs to know of their table."""

    @property
    def num_columns(self) -> int: ...

    def columns_of(self, rows: tf.Tensor) -> tf.Tensor: ...

    def end_step(self, optimizer: int, among: tf.Tensor | None) -> tf.Tensor | None: ...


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


class Shard(NamedTuple):
    """The rows that worker `rank` of `workers` owns, of a table of `height` rows.

    Each run of `workers` consecutive ids gives every worker one, in an order that turns from run
    to run. So neither a sorted vocabulary nor ids with a common factor favour a worker. Run `n`
    is row `n` of everyone's variable. Checkpoints depend on this rule.
    """

    rank: int
    workers: int
    height: int

    @property
    def size(self) -> int:
        """The rows of each worker's variable. The last may stand for no id."""
        return -(-self.height // self.workers)

    def place(self, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each id's owner, and its row there."""
        ids = tf.cast(ids, tf.int64)
        rows = ids // self.workers
        return (ids + _turn(rows)) % self.workers, rows

    def owns(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.equal(self.place(ids)[0], self.rank)

    def ids_of(self, rows: tf.Tensor) -> tf.Tensor:
        """The ids that these rows of the variable stand for."""
        rows = tf.cast(rows, tf.int64)
        return rows * self.workers + (self.rank - _turn(rows)) % self.workers

    def ids(self, start: int, stop: int) -> tf.Tensor:
        return self.ids_of(tf.range(start, stop, dtype=tf.int64))


def _turn(rows: tf.Tensor) -> tf.Tensor:
    """A hash of 24 bits. No product on the way overflows."""
    mixed = tf.bitwise.bitwise_and(rows, 2**32 - 1)
    for factor in 0x61C88647, 0x2C1B3C6D:
        mixed = tf.bitwise.bitwise_and(mixed * factor, 2**32 - 1)
        mixed = tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 15))
    return tf.bitwise.right_shift(mixed, 8)


def shard_of(variable: Variable) -> Shard | None:
    """Which rows the variable holds, or None if it is whole."""
    return vars(backing(variable)).get(_SHARD)


def has_shards(model: keras.Layer) -> bool:
    return any(map(shard_of, model.weights))


def shard_scope(
    strategy: tf.distribute.Strategy, shard: Shard
) -> contextlib.AbstractContextManager[None]:
    """A scope whose new variables hold that shard. Enter it outside any graph.

    They pass for mirrored variables, so that Keras updates them, but are never broadcast.
    """
    device = private("tensorflow.python.distribute.numpy_dataset", "SingleDevice")
    mirrored = private("tensorflow.python.distribute.values", "MirroredVariable")

    def create(next_creator: Callable[..., tf.Variable], **options: object) -> tf.Variable:
        here = device(strategy.extended.worker_devices[0])
        own = next_creator(**options | {"colocate_with": here})
        made = mirrored(strategy, [own], tf.VariableAggregation.NONE)
        vars(own)[_SHARD] = vars(made)[_SHARD] = shard
        for hook in "_serialize_to_tensors", "_restore_from_tensors":  # Of tf.train.Checkpoint.
            private(own, hook)
            setattr(made, hook, refuse_files)
        return made

    return tf.variable_creator_scope(create)


def timeout_of(strategy: tf.distribute.Strategy) -> float:
    """The `timeout_seconds` of a strategy's communication options, or 0 for none."""
    return private(strategy.extended, "_communication_options").timeout_seconds or 0


def refuse_files(*unused: object) -> NoReturn:
    raise ValueError(
        "This worker holds only a part of the model's sharded tables, so it cannot save or load "
        "them alone. Give tfext.distribute.fit a checkpoint_dir. From that, one process makes an "
        "ordinary model with tfext.distribute.load."
    )
