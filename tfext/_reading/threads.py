"""Reading ahead in threads that stop soon when they are no longer needed."""

import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 1


def one_ahead(items: Iterator[Item], meanwhile: Item | None = None) -> Iterator[Item]:
    """Makes the next item in another thread while this one is in use. Arrow releases the GIL.

    The first is begun at once. While an item is long in coming, yields `meanwhile` ten times a
    second, if that is given.
    """
    thread = _AheadThread(items)
    try:
        thread.start()
    except RuntimeError:  # Python exits, and starts no more threads.
        return items
    ahead = thread.results(meanwhile)
    weakref.finalize(ahead, thread.stop).atexit = False  # For one that is never asked for an item.
    return ahead


def stop_if_unwanted() -> None:
    """To be called between steps of any work that may run under `one_ahead`."""
    thread = threading.current_thread()
    if isinstance(thread, _AheadThread) and thread.is_unwanted:
        raise _Stopped


def stop_all() -> None:
    """Ends the threads before Python exits, but waits for no store that does not answer."""
    deadline = time.monotonic() + _EXIT_SECONDS
    # Until none is left, since a thread may start another before it notices that it is to stop.
    while threads := [each for each in threading.enumerate() if isinstance(each, _AheadThread)]:
        for thread in threads:
            thread.stop()
        for thread in threads:
            with contextlib.suppress(RuntimeError):  # It has not started yet.
                thread.join(max(deadline - time.monotonic(), 0))
        if time.monotonic() > deadline:
            return


class _Stopped(BaseException):
    """Unwinds a thread whose results nobody waits for."""


class _AheadThread(threading.Thread, Generic[Item]):
    """Makes one item each time that the one before is taken."""

    def __init__(self, items: Iterator[Item]) -> None:
        super().__init__(name="tfext.data", daemon=True)
        self.is_unwanted = False
        self._items, self._wanted = items, threading.Semaphore()
        self._results: queue.SimpleQueue[list[Item] | BaseException] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            while self._wanted.acquire():
                stop_if_unwanted()
                self._results.put([next(self._items)])
        except BaseException as end:
            self._results.put(end.with_traceback(None) if isinstance(end, _Stopped) else end)
        finally:
            del self._items  # Closes the files that they have open.

    def results(self, meanwhile: Item | None) -> Iterator[Item]:
        try:
            while True:
                try:
                    result = self._results.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    stop_if_unwanted()
                    if meanwhile is not None:
                        yield meanwhile
                    continue
                if isinstance(result, StopIteration):
                    return
                if isinstance(result, BaseException):
                    raise result
                self._wanted.release()
                yield result.pop()
        finally:
            self.stop()

    def stop(self) -> None:
        self.is_unwanted = True
        self._wanted.release()
