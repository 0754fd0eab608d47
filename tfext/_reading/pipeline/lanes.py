"""Mixing files in proportion to their rows, so that every stretch of an epoch is like the whole.

Only so many files can be open. So the files form lanes, each of neighbours by name, which tend to
be alike. A lane reads its files one after another, and all lanes last the whole epoch.
"""

import bisect
import collections
import contextlib
import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tfext._reading.formats.format import error_context
from tfext._reading.pipeline.part import Part
from tfext._reading.pipeline.reader import Piece
from tfext._reading.pipeline.threads import stop_if_unwanted

_ASKED_PER_LANE = 8


class Lane(NamedTuple):
    parts: Sequence[Part]
    rows: float  # An estimate.


def make_lanes(parts: Sequence[Part], count: int) -> list[Lane]:
    runs = [parts] if parts else []
    while len(runs) < min(count, len(parts)):
        at = max(range(len(runs)), key=lambda at: (len(runs[at]) > 1, _bytes(runs[at])))
        runs[at : at + 1] = _halves(runs[at])
    if len(runs) == 1:
        return [Lane(parts, 1)]
    densities = list(map(_rows_per_byte, runs))
    usual = max(filter(None, densities), default=0.01)
    return [Lane(r, _bytes(r) * (each or usual)) for r, each in zip(runs, densities, strict=True)]


def mix_rows(
    streams: Sequence[Iterator[Piece]], rows: Sequence[float], round_rows: int
) -> Iterator[pa.RecordBatch]:
    """Takes about `round_rows` rows a round, from each stream in proportion to its `rows`."""
    cursors = {_Cursor(s): each / sum(rows) for s, each in zip(streams, rows, strict=True)}
    passed = 0.0
    while cursors:
        passed += round_rows / sum(cursors.values())
        for cursor, share in [*cursors.items()]:
            if (yield from cursor.until(round(passed * share))):
                del cursors[cursor]


class _Cursor:
    """Goes by the rows that are stored, so that a filter thins each lane evenly."""

    def __init__(self, pieces: Iterator[Piece]) -> None:
        self._pieces = pieces
        self._batch: pa.RecordBatch | None = None
        self._start = self._stop = self._taken = 0

    def until(self, goal: int) -> Generator[pa.RecordBatch, None, bool]:
        """Yields the rows before the position `goal`, and returns whether the stream has ended."""
        while True:
            if self._batch is not None:
                covered = min(goal, self._stop) - self._start
                end = len(self._batch) * covered // (self._stop - self._start)
                if end > self._taken:
                    yield self._batch.slice(self._taken, end - self._taken)
                    self._taken = end
            if goal <= self._stop:
                return False
            self._batch = None  # Freed before the next is made.
            self._batch, length = next(self._pieces, (None, -1))
            if length < 0:
                return True
            self._start, self._stop, self._taken = self._stop, self._stop + length, 0


def _bytes(parts: Sequence[Part]) -> int:
    return sum(part.size for part in parts) or 1


def _halves(parts: Sequence[Part]) -> list[Sequence[Part]]:
    """Cuts where neighbours' names differ soonest, and of such places at the most even one."""
    before, total = [0, *itertools.accumulate(part.size for part in parts)], _bytes(parts)

    def cost(at: int) -> tuple[int, int]:
        shared = os.path.commonprefix([parts[at - 1].name, parts[at].name])
        return len(shared), abs(2 * before[at] - total)

    at = min(range(1, len(parts)), key=cost)
    return [parts[:at], parts[at:]]


def _rows_per_byte(parts: Sequence[Part]) -> float:
    """From files spread evenly over the bytes, so that a large one counts for what it is."""
    ends, total = [*itertools.accumulate(part.size for part in parts)], _bytes(parts)
    marks = [(2 * n + 1) * total // (2 * _ASKED_PER_LANE) for n in range(_ASKED_PER_LANE)]
    asked = collections.Counter(min(bisect.bisect(ends, mark), len(parts) - 1) for mark in marks)
    if len(parts) <= _ASKED_PER_LANE:
        asked = collections.Counter({at: part.size for at, part in enumerate(parts)})
    rows = weight = 0.0
    for at, times in asked.items():
        stop_if_unwanted()
        part = parts[at]
        with contextlib.suppress(ValueError), error_context(part.name):  # Reading it will tell.
            if part.size and (estimate := part.format._estimate(part.location)) is not None:
                rows, weight = rows + times * estimate / part.size, weight + times
    return weight and rows / weight
