"""Variables of which each worker holds other rows, and what Keras must not do with them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import keras
import tensorflow as tf

from tfext._compat.names import private, wrap
from tfext._compat.variables import Variable, backing

_SHARD = "tfext_shard"
_LOOPS = {
    "fit": "fit",
    "train_on_batch": "fit",
    "evaluate": "evaluate",
    "test_on_batch": "evaluate",
    "predict": "predict",
}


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


def has_shards(model: keras.Model) -> bool:
    return any(map(shard_of, model.weights))


def shard_scope(
    strategy: tf.distribute.Strategy, shard: Shard
) -> contextlib.AbstractContextManager[None]:
    """A scope whose new variables hold that shard. Enter it outside any graph.

    They pass for mirrored variables, so that Keras updates them, but are never broadcast.
    """
    _install_guards()
    device = private("tensorflow.python.distribute.numpy_dataset", "SingleDevice")
    mirrored = private("tensorflow.python.distribute.values", "MirroredVariable")

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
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


@functools.cache
def _install_guards() -> None:
    wrap("keras.src.legacy.saving.legacy_h5_format", "save_model_to_hdf5", _refuse_legacy_files)
    for name, ours in _LOOPS.items():
        wrap(keras.Model, name, functools.partial(_refuse_keras_loops, ours))


def _refuse_legacy_files(
    save: Callable[..., None], model: keras.Model, *args: Any, **kwargs: Any
) -> None:
    """The legacy format reads the weights itself, where the others ask each layer."""
    if has_shards(model):
        refuse_files()
    save(model, *args, **kwargs)


def _refuse_keras_loops(
    ours: str, loop: Callable[..., Any], model: keras.Model, *args: Any, **kwargs: Any
) -> Any:
    """On one worker alone Keras's loops would wait for the others, even before the first call."""
    if has_shards(model):
        raise ValueError(
            f"Model {model.name!r} has sharded tables, which Keras's {loop.__name__} cannot read. "
            f"Call tfext.distribute.{ours}(model, input_fn) on every worker."
        )
    return loop(model, *args, **kwargs)
