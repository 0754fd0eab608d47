"""Reading ahead in threads that stop soon when they are no longer needed."""

import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 1
_stoppers: dict[threading.Thread, Callable[[], None]] = {}


class _ThisThread(threading.local):
    """What a thread of `one_ahead` knows of itself."""

    stop: threading.Event | None = None


_own = _ThisThread()


class _Stopped(BaseException):
    """Unwinds a thread whose results nobody waits for."""


def stop_if_unwanted() -> None:
    """To be called between steps of any work that may run under `one_ahead`."""
    if _own.stop and _own.stop.is_set():
        raise _Stopped


def one_ahead(items: Iterator[Item], meanwhile: Item | None = None) -> Iterator[Item]:
    """Makes the next item in another thread while this one is in use. Arrow releases the GIL.

    The first is begun at once. While an item is long in coming, yields `meanwhile` ten times a
    second, if that is given.
    """
    stop, wanted = threading.Event(), threading.Semaphore()
    results: queue.SimpleQueue[list[Item] | BaseException] = queue.SimpleQueue()

    def work() -> None:
        nonlocal items
        _own.stop = stop
        try:
            while wanted.acquire():
                stop_if_unwanted()
                results.put([next(items)])
        except BaseException as end:
            results.put(end.with_traceback(None) if isinstance(end, _Stopped) else end)
        finally:
            items = iter(())  # Closes the files that they have open.
            del _stoppers[thread]

    def stopper() -> None:
        stop.set()
        wanted.release()

    def taken() -> Iterator[Item]:
        try:
            while True:
                try:
                    result = results.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    stop_if_unwanted()
                    if meanwhile is not None:
                        yield meanwhile
                    continue
                if isinstance(result, StopIteration):
                    return
                if isinstance(result, BaseException):
                    raise result
                wanted.release()
                yield result.pop()
        finally:
            stopper()

    thread = threading.Thread(target=work, name="tfext.data", daemon=True)
    _stoppers[thread] = stopper
    try:
        thread.start()
    except RuntimeError:  # Python exits, and starts no more threads.
        del _stoppers[thread]
        return items
    ahead = taken()
    weakref.finalize(ahead, stopper).atexit = False  # For one that is never asked for an item.
    return ahead


def stop_all() -> None:
    """Ends the threads before Python exits, but waits for no store that does not answer."""
    deadline, stoppers = time.monotonic() + _EXIT_SECONDS, dict(_stoppers)
    for stopper in stoppers.values():
        stopper()
    for thread in stoppers:
        with contextlib.suppress(RuntimeError):  # It has not started yet.
            thread.join(max(deadline - time.monotonic(), 0))
