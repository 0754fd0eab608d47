"""Datasets whose elements come from Python.

`Dataset.from_generator` would do, but its op retunes the allocator of the whole process, and a
TensorFlow thread that is in Python while Python exits aborts the process.
"""

import atexit
import itertools
import os
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._reading.threads import stop_all

Block = tuple[np.ndarray, ...]
_GATES = 16  # Readers behind one gate wait for each other, and each gate keeps a thread.
_numbers = itertools.count()
_used_gates: set[tuple[int, str]] = set()  # With the process, since a fork has no such thread.


def from_blocks(blocks: Callable[[], Iterator[Block]], width: int) -> tf.data.Dataset:
    """Each iteration calls `blocks`, which yields `width` vectors of bytes at a time.

    It must yield often, if only empty vectors, since an iterator cannot end while it is at work.
    """
    gate = f"tfext_reader_{next(_numbers) % _GATES}"
    running: dict[int, Iterator[Block]] = {}

    def start() -> np.ndarray:
        _used_gates.add((os.getpid(), gate))
        # TensorFlow borrows an array that is aligned as Arrow's are, until the iterator is dropped.
        token = np.frombuffer(pa.allocate_buffer(8), np.int64)
        token[0] = key = id(token)
        running[key] = blocks()
        weakref.finalize(token, running.pop, key).atexit = False
        return token

    def fetch(token: np.ndarray) -> Block:
        block = next(running[token[0]], None)
        # Bytes, since TensorFlow keeps borrowed numbers until Python next frees a tensor.
        return np.array([b"+" * bool(block)], object), *(block or (np.empty(0, object),) * width)

    plain = tf.autograph.experimental.do_not_convert
    return (
        tf.data.Dataset.range(1)
        .map(plain(lambda _: _call(gate, start, [], [tf.int64])))
        .flat_map(plain(lambda token: tf.data.Dataset.from_tensors(token).repeat()))
        .map(plain(lambda token: _call(gate, fetch, [token], [tf.string] * (1 + width))))
        .take_while(plain(lambda goes_on, *_: goes_on[0] != ""))
        .map(plain(lambda _, *block: block))
        .filter(plain(lambda *block: tf.size(block[0]) > 0))
    )


def _call(
    gate: str, function: Callable[..., object], inputs: list[tf.Tensor], dtypes: list[tf.DType]
) -> tuple[tf.Tensor, ...]:
    """Calls into Python while holding the gate's lock, unless the gate is closed."""
    lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=gate))
    with tf.control_dependencies([lock]):
        is_open = ~tf.raw_ops.VarIsInitializedOp(resource=_closed(gate))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_open, data=["Python exits."])]):
        vectors = tf.nest.flatten(tf.numpy_function(function, inputs, dtypes))
    with tf.control_dependencies(vectors):
        released = tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
    with tf.control_dependencies([released]):
        return tuple(tf.ensure_shape(vector, [None]) for vector in vectors)


def _closed(gate: str) -> tf.Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=gate)


@atexit.register
def _close_gates() -> None:
    """Keeps TensorFlow's threads out of Python, and waits for those that are in it."""
    for gate in [gate for process, gate in [*_used_gates] if process == os.getpid()]:
        with tf.device("CPU:0"):
            tf.raw_ops.AssignVariableOp(resource=_closed(gate), value=True)
            tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=gate))
    stop_all()
