"""A variable's copies, the table that it belongs to, and the rows of that which it holds."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar

import keras
import tensorflow as tf

from tfext._compat.names import private

Variable: TypeAlias = keras.Variable | tf.Variable
Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
_Note = TypeVar("_Note")

# An optimizer is given only variables, so it looks their tables up here, by the variable's `id`.
_LAYOUTS: dict[int, "TableLayout"] = {}
_SHARDS: dict[int, "Shard"] = {}


class EvictedRows(Protocol):
    """The rows of a table that went to other keys. See `_tables/dynamic.py`."""

    def end_step(self, optimizer: int, among: tf.Tensor | None) -> tf.Tensor: ...


class TableLayout(NamedTuple):
    """What an optimizer needs to know of a table. None of it may keep the variable alive."""

    starts: Sequence[int]  # The first row of each column.
    evicted: EvictedRows | None = None

    @property
    def num_columns(self) -> int:
        return len(self.starts)


def backing(variable: Variable) -> tf.Variable:
    """TensorFlow's variable within one of Keras's."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def copies(value: tf.Variable | tf.Tensor) -> Sequence[tf.Variable | tf.Tensor]:
    """A variable or tensor as each of this worker's replicas has it."""
    return value.values if isinstance(value, tf.distribute.DistributedValues) else [value]


def without_copy(variable: tf.Variable) -> tf.Tensor:
    """A variable's value on this worker. Drop it before the next update, or that makes a copy."""
    return private(copies(variable)[0], "read_value_no_copy")()


def note_layout(variable: tf.Variable, layout: TableLayout) -> None:
    _note(_LAYOUTS, variable, layout)


def layout_of(variable: Variable) -> TableLayout | None:
    """None unless the variable holds the rows of one of tfext's tables."""
    return _LAYOUTS.get(id(backing(variable)))


def _note(notes: dict[int, _Note], variable: tf.Variable, note: _Note) -> None:
    """Keeps a note on a variable and on its copies, for as long as each lives."""
    for each in variable, *copies(variable):
        notes[id(each)] = note
        weakref.finalize(each, notes.pop, id(each), None)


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
    return _SHARDS.get(id(backing(variable)))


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
        _note(_SHARDS, made, shard)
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
