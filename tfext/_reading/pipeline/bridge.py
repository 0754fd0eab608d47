"""Datasets whose elements come from Python.

`Dataset.from_generator` would do, but its op retunes the allocator of the whole process, and a
TensorFlow thread that is in Python while Python exits aborts the process. So each call into Python
passes a gate: a TensorFlow mutex, with a flag that closes it when Python exits.
"""

import atexit
import contextlib
import faulthandler
import functools
import gc
import itertools
import math
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._compat import datasets, flat_map, map_each
from tfext._core import fail_with
from tfext._reading.pipeline.packing import Packed
from tfext._reading.threads import one_ahead, stop_all

Block = tuple[np.ndarray, ...]
"""Several batches, as vectors of bytes: a fault's message or nothing, and then their parts."""

_END = "\0"  # In the place of a message: there are no more batches.
_BLOCK_ROWS = 8192
_BLOCK_BATCHES = 256
_GATES = 16  # Readers behind one gate wait for each other, and each gate keeps a thread.
_numbers = itertools.count()
_used_gates: set[tuple[int, str]] = set()  # With the process, since a fork has no such thread.
# A batch ends the wait better than a fault, with which KeyboardInterrupt becomes a RuntimeError.
_PATIENCE_SECONDS = 0.6
_lock = threading.RLock()
_watchers: list[threading.Event] = []


def batches_per_block(batch_size: int, max_rows: int = _BLOCK_ROWS) -> int:
    """How many batches a call into Python brings: many, since it contends for the GIL."""
    return min(max(min(max_rows, _BLOCK_ROWS) // batch_size, 1), _BLOCK_BATCHES)


def from_python(blocks: Callable[[], Iterator[list[Packed]]], width: int) -> tf.data.Dataset:
    """Batches with `width` parts. Each iteration calls `blocks`, which yields several at a time."""
    _defer_collections()
    gate = _next_gate()
    running: dict[int, Iterator[Block]] = {}  # By token: the number that names an iteration.

    def until_fault(iteration: Iterator[list[Packed]]) -> Iterator[Block]:
        try:
            for batches in iteration:
                yield _as_block(batches, width)
        except ValueError as fault:
            yield _message(str(fault), width)

    def start() -> np.ndarray:
        _used_gates.add((os.getpid(), gate))
        # TensorFlow borrows an array that is aligned as Arrow's are, until the iterator is dropped.
        token = np.frombuffer(pa.allocate_buffer(8), np.int64)
        token[0] = key = id(token)
        running[key] = _interruptible(until_fault(blocks()), width)
        weakref.finalize(token, running.pop, key).atexit = False
        return token

    def fetch(token: np.ndarray) -> Block:
        return next(running[token[0]], None) or _message(_END, width)

    def repeated_token(_: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors(_call(gate, start, [], [tf.int64])).repeat()

    tokens, dtypes = flat_map(tf.data.Dataset.range(1), repeated_token), [tf.string] * (1 + width)
    return _unbatch_blocks(map_each(tokens, lambda token: _call(gate, fetch, [token], dtypes)))


def map_in_python(
    dataset: tf.data.Dataset, function: Callable[..., list[Packed]], width: int
) -> tf.data.Dataset:
    """The batches with `width` parts that `function` makes out of the members of each element."""
    _defer_collections()
    gate, structure = _next_gate(), dataset.element_spec
    _used_gates.add((os.getpid(), gate))

    def block(*arrays: np.ndarray) -> Block:
        try:
            return _as_block(function(*tf.nest.pack_sequence_as(structure, arrays)), width)
        except ValueError as fault:
            return _message(str(fault), width)

    dtypes = [tf.string] * (1 + width)
    blocks = map_each(dataset, lambda *parts: _call(gate, block, tf.nest.flatten(parts), dtypes))
    return _unbatch_blocks(blocks.prefetch(2))


def _as_block(batches: list[Packed], width: int) -> Block:
    """A block is all bytes, since TensorFlow keeps borrowed numbers until Python frees a tensor."""
    return tuple(np.array([[b"", *packed] for packed in batches], object).reshape(-1, 1 + width).T)


def _message(text: str, width: int) -> Block:
    """Carries an error, which would reach the user inside a traceback if it were raised here."""
    return tuple(np.array([[text.encode(errors="replace")] + [b""] * width], object).T)


def _unbatch_blocks(blocks: tf.data.Dataset) -> tf.data.Dataset:
    """The batches up to the end or a fault, each as an empty message and then its parts."""

    def goes_on(messages: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        message = tf.raw_ops.ReduceJoin(inputs=messages, reduction_indices=0)
        is_end = tf.equal(message, _END)
        with tf.control_dependencies([fail_with(tf.where(is_end, "", message))]):
            return tf.logical_not(is_end)

    return datasets.unbatch(datasets.take_while(blocks, goes_on))


@functools.cache
def _defer_collections() -> None:
    """Lets the garbage collector free nothing on TensorFlow's threads, but later on Python's own.

    It might free an abandoned iterator, whose destructor waits for the very call that is running.
    Any young object may be the last owner of one, so all that a collection looks at are held.
    """
    held: list[list[object]] = []

    def hold(phase: str, info: dict[str, int]) -> None:
        held.clear()
        # `threading` names so the threads that it has not started.
        if phase == "start" and threading.current_thread().name.startswith("Dummy-"):
            held.extend(map(gc.get_objects, range(info["generation"] + 1)))

    gc.callbacks.append(hold)


def _next_gate() -> str:
    return f"tfext_reader_{next(_numbers) % _GATES}"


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
        vectors = tf.identity_n(vectors)
    for vector in vectors:
        vector.set_shape([None])
    return tuple(vectors)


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


def _interruptible(blocks: Iterator[Block], width: int) -> Iterator[Block]:
    """Adds empty blocks while the next is long in coming, or a fault if Ctrl-C comes first.

    Python raises KeyboardInterrupt only once the main thread is back from TensorFlow, so the reader
    must end the wait. Python tells other threads of no signal, but `faulthandler` can report one to
    a pipe and then pass it on. That is set up only while a reader keeps TensorFlow waiting.
    """
    nothing, interrupted = _as_block([], width), _message("Reading was interrupted.", width)
    ahead = one_ahead(blocks, meanwhile=nothing)
    for block in ahead:
        if block is nothing:
            with _watching() as is_interrupted:
                while block is nothing:
                    yield interrupted if is_interrupted() else nothing
                    block = next(ahead, ())
        if block:
            yield block


@contextlib.contextmanager
def _watching() -> Iterator[Callable[[], bool]]:
    """Yields a function that says if Ctrl-C has come, and TensorFlow is holding it up."""
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_default and sys.platform != "win32"):
        yield lambda: False
        return
    seen = threading.Event()
    since = math.inf

    def is_interrupted() -> bool:
        nonlocal since
        _poll()
        if seen.is_set():
            seen.clear()
            since = min(since, time.monotonic())
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        is_held = frame and frame.f_globals.get("__name__", "").startswith("tensorflow.")
        is_overdue = time.monotonic() > since + _PATIENCE_SECONDS
        if is_overdue or not is_held:
            since = math.inf
        return bool(is_held and is_overdue)

    with _lock:
        _poll()
        if not _watchers:
            faulthandler.register(signal.SIGINT, _pipe()[1], all_threads=False, chain=True)
        _watchers.append(seen)
    try:
        yield is_interrupted
    finally:
        with _lock:
            _watchers.remove(seen)
            if not _watchers:
                faulthandler.unregister(signal.SIGINT)


def _poll() -> None:
    with _lock, contextlib.suppress(BlockingIOError):
        os.read(_pipe()[0], 1 << 16)
        for seen in _watchers:
            seen.set()


@functools.cache
def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends
