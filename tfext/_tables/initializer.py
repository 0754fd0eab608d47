"""The initial values of a column's rows, a piece at a time, for a table that no worker can hold."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import Shard
from tfext._tables.table import NUMBERS_AT_ONCE, Gather, TableSpec, rows_at_once

# By name, since Keras and TensorFlow each have several classes for every one of them.
_RANDOM = {"RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling"}
_CONSTANTS = {"Zeros": 0.0, "Ones": 1.0, "Constant": None}


def initial_pieces(
    spec: TableSpec, start: int, shard: Shard
) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
    """Ids and their rows, among which are all that `shard` has of a column that lies at `start`."""
    if spec.initializer is tf.zeros:
        return
    stop = start + spec.size
    if spec.size * spec.dimension <= NUMBERS_AT_ONCE:
        yield tf.range(start, stop, dtype=tf.int64), spec.initializer((spec.size, spec.dimension))
        return
    make, step = _maker(spec), rows_at_once([spec.size, spec.dimension])
    end = math.ceil(stop / shard.workers)
    for row in range(start // shard.workers, end, step):
        ids = shard.ids(row, min(row + step, end))
        if len(ids := ids[(ids >= start) & (ids < stop)]):
            yield ids, make(ids - start)


def _maker(spec: TableSpec) -> Gather:
    """What makes the rows for any of a column's ids, if its initializer allows that."""
    values: Any = spec.initializer  # An embedding's, which knows what the user gave.
    initializer = values.initializer(spec.dimension)
    kinds = {kind.__name__ for kind in type(initializer).__mro__}
    # A user's subclass may give each row values that depend on its place.
    drawing = getattr(type(initializer).__call__, "__module__", "")
    if drawing.partition(".")[0] in ("keras", "tensorflow", "tf_keras"):
        if kinds & _RANDOM:
            return _random(initializer, spec)
        for kind in kinds & _CONSTANTS.keys():
            value = np.asarray(getattr(initializer, "value", _CONSTANTS[kind]), np.float32)
            if value.size in (1, spec.size * spec.dimension):
                shape = spec.size, spec.dimension
                whole = np.broadcast_to(value, shape) if value.size == 1 else value.reshape(shape)
                return lambda ids: tf.constant(whole[ids.numpy()])
    cause = "ckpt_to_load_from" if initializer is None else f"initializer {initializer!r}"
    raise ValueError(
        f"Column {spec.name!r} cannot be sharded with its {cause}, which would make all "
        f"{spec.size:,} rows on every worker. Use one of Keras's normal, uniform or constant "
        "initializers, and give other values afterwards with set_table or warm_start."
    )


def _random(initializer: keras.Initializer, spec: TableSpec) -> Gather:
    seed = initializer.seed
    seed = seed if isinstance(seed, int) else int(tf.random.uniform([], 0, 2**30, tf.int32))

    def fan(rows: int) -> float:
        """What variance scaling divides by. It must be that of the whole column."""
        fans = {"fan_in": rows, "fan_out": spec.dimension, "fan_avg": (rows + spec.dimension) / 2}
        return fans.get(getattr(initializer, "mode", ""), 1)

    def make(ids: tf.Tensor) -> tf.Tensor:
        # With its own seed, it would give every piece the same values.
        own = {"seed": zlib.crc32(f"{seed} {int(ids[0])}".encode()) >> 1}
        reseeded = type(initializer).from_config(initializer.get_config() | own)
        rows = reseeded((len(ids), spec.dimension), dtype=tf.float32)
        return rows * math.sqrt(fan(len(ids)) / fan(spec.size))

    return make
