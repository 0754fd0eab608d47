"""Gives each contestant a process, so that none feels another's threads, heap or settings.

This file imports no framework, since PyTorch's contestant has an environment of its own.
"""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from benchmarks.timing import step_seconds

T = TypeVar("T")

# Forks of a process that has only imported the frameworks, which takes longer than most races.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["benchmarks.jobs"])


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """What the function returns in a process that has done nothing else."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Entrant(NamedTuple):
    """`maker(*arguments, *case)` gives the function that takes a number of steps."""

    maker: str  # "module:function"
    arguments: Sequence[Any] = ()
    environment: Mapping[str, str] = {}
    python: str | None = None  # To start anew, in the place of a fork.


class Process:
    def __init__(self, entrant: Entrant) -> None:
        self._entrant = entrant
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            if entrant.python is None:
                child = _FORKS.Process(target=_serve, args=(theirs,))
                child.start()
                self._kill, self._wait = child.kill, child.join
            else:
                command = [entrant.python, "-m", __name__, str(theirs.fileno())]
                child = subprocess.Popen(command, pass_fds=[theirs.fileno()])
                self._kill, self._wait = child.kill, child.wait
        self._connection.send((entrant.maker, dict(entrant.environment)))

    def ask(self, case: Sequence[Any], steps: int) -> None:
        self._connection.send(([*self._entrant.arguments, *case], steps))

    def answer(self) -> Any:
        """What the function returned, or else the seconds that it took."""
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"{self._entrant} failed; its error is above.") from None

    def run(self, case: Sequence[Any], steps: int) -> Any:
        self.ask(case, steps)
        return self.answer()

    def close(self) -> None:
        self._kill()
        self._wait()


@contextlib.contextmanager
def started(entrants: Mapping[str, Entrant]) -> Iterator[dict[str, Process]]:
    """The entrants' processes, once all have done their imports."""
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(contextlib.closing(Process(entrant)))
            for name, entrant in entrants.items()
        }
        for process in processes.values():
            process.answer()
        yield processes


def _serve(connection: Connection) -> None:
    maker, environment = connection.recv()
    os.environ.update(environment)
    warnings.simplefilter("ignore")
    make = functools.lru_cache(1)(pkgutil.resolve_name(maker))
    connection.send("ready")
    while True:
        arguments, steps = connection.recv()
        connection.send(step_seconds(make(*arguments), steps))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
