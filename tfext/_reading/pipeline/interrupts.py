"""Noticing Ctrl-C while the main thread waits for a batch.

Python raises KeyboardInterrupt only once that thread is back from TensorFlow, so the reader must
end the wait. Python tells other threads of no signal, but `faulthandler` can report one to a pipe
and then pass it on. That is set up only while a reader keeps TensorFlow waiting.
"""

import contextlib
import faulthandler
import functools
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tfext._reading.pipeline.bridge import Block, empty_block, fault_block
from tfext._reading.threads import one_ahead

# A batch ends the wait better than a fault, with which KeyboardInterrupt becomes a RuntimeError.
_PATIENCE_SECONDS = 0.6
_lock = threading.RLock()
_watchers: list[threading.Event] = []


def interruptible(blocks: Iterator[Block], width: int) -> Iterator[Block]:
    """Adds empty blocks while the next is long in coming, or a fault if Ctrl-C comes first."""
    nothing, interrupted = empty_block(width), fault_block("Reading was interrupted.", width)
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
