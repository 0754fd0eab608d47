"""The interleave stage: takes rows from several fragments in turn, and regroups them in windows.

For shuffling, large files are cut into pieces where their format allows it. Only so many can be
open, so they form groups of neighbours, which tend to be alike. A group reads its fragments one
after another, and all groups take turns in proportion to their rows, so each lasts the whole epoch.
"""

import bisect
import collections
import contextlib
import itertools
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Bounds, Chunk, Fragment
from tfext._reading.formats.arrays import is_list, with_lists
from tfext._reading.mixing import rounds
from tfext._reading.threads import stop_if_unwanted

MAX_OPEN = 16
_MEMORY = 320 << 20
_ASKED_FOR_MEMORY = 32
_ASKED_FOR_ROWS = 8
_PIECES_PER_BUFFER = 4
_MIN_PIECES, _MAX_PIECES = 32, 256
_LARGE_SHARE = 0.2
MAX_WINDOW_BYTES = 512 << 20
_SMALL_BLOCK = 256


class FragmentGroup(NamedTuple):
    """Fragments that are read one after another, and about how many rows they have."""

    fragments: Sequence[Fragment]
    rows: float


def estimate_rows(fragments: Sequence[Fragment]) -> float:
    """About how many rows the fragments store."""
    return _bytes(fragments) * _rows_per_byte(fragments)


def cut(fragments: Sequence[Fragment], buffers: float, at_any_cost: bool) -> list[Fragment]:
    """Cuts the files of a source that fills so many shuffle `buffers`.

    A file that does not know its length has to be read to be cut, so it must be a large part.
    """
    if buffers <= 1:
        return list(fragments)
    count = np.clip(_PIECES_PER_BUFFER * buffers, _MIN_PIECES, _MAX_PIECES)
    total = _bytes(fragments)

    def pieces(fragment: Fragment) -> list[Fragment]:
        share = fragment.size / total
        if (own_count := round(count * share)) > 1:
            with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
                if at_any_cost or share > _LARGE_SHARE or fragment.num_rows() is not None:
                    return fragment.split(own_count)
        return [fragment]

    return [piece for fragment in fragments for piece in pieces(fragment)]


def make_groups(
    fragments: Sequence[Fragment], count: int | None, alone: Collection[int] = ()
) -> list[FragmentGroup]:
    """At most `count` groups, by default as many as memory allows.

    The fragments with the numbers in `alone` each get a group, so that none reaches across them.
    """
    count = min(count or _affordable(fragments), len(fragments))
    edges = sorted({0, len(fragments), *alone, *(number + 1 for number in alone)})
    runs = [fragments[start:stop] for start, stop in itertools.pairwise(edges)]
    if len(runs) > count:
        runs = [fragments]
    while len(runs) < count:
        at = max(range(len(runs)), key=lambda at: (len(runs[at]) > 1, _bytes(runs[at])))
        runs[at : at + 1] = _halves(runs[at])
    if len(runs) == 1:
        return [FragmentGroup(fragments, 1)]
    densities = list(map(_rows_per_byte, runs))
    usual = max(filter(None, densities), default=0.01)
    return [
        FragmentGroup(r, _bytes(r) * (each or usual))
        for r, each in zip(runs, densities, strict=True)
    ]


def interleave_by_weight(
    streams: Sequence[Iterator[Chunk]], rows: Sequence[float], round_rows: int
) -> Iterator[pa.RecordBatch]:
    """Takes about `round_rows` rows a round, from each stream in proportion to its `rows`."""
    shares = {_GroupCursor(s): each / sum(rows) for s, each in zip(streams, rows, strict=True)}
    passed = 0.0
    while shares:
        passed += round_rows / sum(shares.values())
        for cursor, share in [*shares.items()]:
            if (yield from cursor.until(round(passed * share))):
                del shares[cursor]


class _GroupCursor:
    """A place in a group. It goes by the stored rows, so that a filter thins each group evenly."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._chunk: Chunk | None = None
        self._start = self._stop = self._taken = 0

    def until(self, goal: int) -> Generator[pa.RecordBatch, None, bool]:
        """Yields the rows before the position `goal`, and returns whether the group has ended."""
        while True:
            if self._chunk:
                end = len(self._chunk.batch)
                if goal < self._stop:
                    end = end * (goal - self._start) // self._chunk.span
                if end > self._taken:
                    yield self._chunk.batch.slice(self._taken, end - self._taken)
                    self._taken = end
            if goal <= self._stop:
                return False
            self._chunk = None  # Freed before the next is made.
            self._chunk = next(self._chunks, None)
            if self._chunk is None:
                return True
            self._start, self._stop, self._taken = self._stop, self._stop + self._chunk.span, 0


def _bytes(fragments: Sequence[Fragment]) -> int:
    return sum(fragment.size for fragment in fragments) or 1


def _halves(fragments: Sequence[Fragment]) -> list[Sequence[Fragment]]:
    """Cuts where neighbours' names differ soonest, and of such places at the most even one."""
    before = [0, *itertools.accumulate(fragment.size for fragment in fragments)]
    total = _bytes(fragments)

    def cost(at: int) -> tuple[int, int]:
        shared = os.path.commonprefix([fragments[at - 1].name, fragments[at].name])
        return len(shared), abs(2 * before[at] - total)

    at = min(range(1, len(fragments)), key=cost)
    return [fragments[:at], fragments[at:]]


def _rows_per_byte(fragments: Sequence[Fragment]) -> float:
    """From fragments spread evenly over the bytes, so that a large one counts for what it is."""
    asked = collections.Counter({at: each.size for at, each in enumerate(fragments)})
    if len(fragments) > _ASKED_FOR_ROWS and not all(each.piece for each in fragments):
        ends, total = [*itertools.accumulate(asked.values())], _bytes(fragments)
        marks = [(2 * n + 1) * total // (2 * _ASKED_FOR_ROWS) for n in range(_ASKED_FOR_ROWS)]
        asked = collections.Counter(min(bisect.bisect(ends, mark), len(ends) - 1) for mark in marks)
    rows = weight = 0.0
    for at, times in asked.items():
        stop_if_unwanted()
        fragment = fragments[at]
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            if fragment.size and (estimate := fragment.estimate_rows()) is not None:
                rows, weight = rows + times * estimate / fragment.size, weight + times
    return weight and rows / weight


def _affordable(fragments: Sequence[Fragment]) -> int:
    """How many to keep open: fewer where each takes much memory, unless their values differ."""
    if len(fragments) <= 2:
        return MAX_OPEN
    sizes, bounds = [], []
    for at in np.unique(np.linspace(0, len(fragments) - 1, _ASKED_FOR_MEMORY, dtype=int)):
        stop_if_unwanted()
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            size, first_bounds = fragments[at].footprint()
            sizes.append(size)
            bounds.append(first_bounds)
        if len(sizes) > 1 and max(sizes) * min(len(fragments), MAX_OPEN) <= _MEMORY:
            return MAX_OPEN
    in_folders = {tuple(each.folder_values(each.keys).items()) for each in fragments}
    if not any(sizes) or len(in_folders) > 1 or _lie_apart(bounds):
        return MAX_OPEN
    return int(np.clip(_MEMORY // np.mean(sizes), 2, MAX_OPEN))


def _lie_apart(bounds: Sequence[Mapping[str, Bounds]]) -> bool:
    """Whether some field has one value in a fragment and others elsewhere, or ranges apart."""
    for key in set().union(*bounds):
        known = [each[key] for each in bounds if key in each and each[key].least.is_valid]
        ranges = {(each.least.as_py(), each.greatest.as_py()) for each in known}
        with contextlib.suppress(TypeError):  # The files store it as different types.
            if len(ranges) > 1 and (
                any(least == greatest for least, greatest in ranges)
                or max(least for least, _ in ranges) >= min(greatest for _, greatest in ranges)
            ):
                return True
    return False


class _RowCursor:
    """Hands out a stream's rows in any amounts."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._batch: pa.RecordBatch | None = None
        self.ready = 0

    def take(self, count: int) -> list[pa.RecordBatch]:
        """Returns the next `count` rows, or all that are left."""
        pieces = []
        while count:
            if not self.ready:
                self._batch = next(self._batches, None)
            if self._batch is None:
                break
            self.ready = self.ready or len(self._batch)
            pieces.append(self._batch.slice(len(self._batch) - self.ready, min(count, self.ready)))
            self.ready -= len(pieces[-1])
            count -= len(pieces[-1])
        return pieces


def interleave_rows(
    streams: Iterable[Iterator[pa.RecordBatch]], cycle_length: int, block_length: int
) -> Iterator[pa.RecordBatch]:
    """Yields the rows of `streams` in the order of `interleave_order`."""
    if cycle_length == 1:
        yield from (batch for stream in streams for batch in stream)
        return
    cursors, ended = [_RowCursor(stream) for stream in streams], set[int]()
    for slots in rounds(len(cursors), cycle_length, ended):
        # Play at once all the rounds in which no stream runs short.
        whole = min(cursors[source].ready for source in slots.values()) // block_length
        if whole and block_length < _SMALL_BLOCK:
            pieces = [cursors[source].take(whole * block_length)[0] for source in slots.values()]
            order = np.arange(len(slots) * whole * block_length).reshape(len(slots), whole, -1)
            yield concatenate(pieces, order.swapaxes(0, 1).ravel())
        for source in slots.values():
            yield from (pieces := cursors[source].take(block_length))
            if sum(map(len, pieces)) < block_length:
                ended.add(source)


def windows(batches: Iterator[pa.RecordBatch], rows: int, unit: int) -> Iterator[pa.RecordBatch]:
    """Regroups rows into batches of `rows`, or fewer where they are very large.

    The length of all but the last is a multiple of `unit`, which `rows` must be too.
    """
    return map(concatenate, window_pieces(batches, rows, unit))


def window_pieces(
    batches: Iterator[pa.RecordBatch], rows: int, unit: int
) -> Iterator[list[pa.RecordBatch]]:
    """The pieces that each of `windows` is made of."""
    cursor = _RowCursor(batches)
    while True:
        pieces: list[pa.RecordBatch] = []
        length = size = exact = measured = 0
        goal = rows
        while length < goal and (more := cursor.take(min(goal - length, cursor.ready or 1))):
            pieces += more
            length += len(more[0])
            size += more[0].get_total_buffer_size()  # Too much for a slice, but quick.
            if size > MAX_WINDOW_BYTES:
                size = exact = exact + sum(piece.nbytes for piece in pieces[measured:])
                measured = len(pieces)
            if size > MAX_WINDOW_BYTES:
                goal = -(-length // unit) * unit
        if not pieces:
            return
        yield pieces


def take_rows(batches: list[pa.RecordBatch], numbers: np.ndarray) -> pa.RecordBatch:
    """The rows with these numbers, counted across batches that may be too large to be joined."""
    if len(batches) == 1:
        return batches[0].take(numbers)
    order, starts = np.argsort(numbers), np.cumsum([0, *map(len, batches)])
    groups = np.split(numbers[order], np.searchsorted(numbers[order], starts[1:-1]))
    taken = zip(batches, groups, starts, strict=False)
    return concatenate([each.take(own - at) for each, own, at in taken], np.argsort(order))


def concatenate(batches: list[pa.RecordBatch], order: np.ndarray | None = None) -> pa.RecordBatch:
    """All rows, or those whose numbers `order` lists. Empties `batches`, to reuse their memory."""
    if len(batches) == 1:
        return batches.pop() if order is None else batches.pop().take(order)
    if any(batch.schema != batches[0].schema for batch in batches):
        types = zip(*(batch.schema.types for batch in batches), strict=True)
        lists = [any(map(is_list, kinds)) for kinds in types]
        batches[:] = [with_lists(batch, lists) for batch in batches]
    schema, columns = batches[0].schema, pa.Table.from_batches(batches).columns
    batches.clear()
    numbers = None if order is None else pa.array(order)
    # A column at a time, so that it is still in the processor's cache when it is shuffled.
    for at, column in enumerate(columns):
        joined = column.combine_chunks()
        columns[at] = joined if numbers is None else joined.take(numbers)
    return pa.RecordBatch.from_arrays(columns, schema=schema)
