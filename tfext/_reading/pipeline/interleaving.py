"""The stages interleave and shuffle, which put the rows of all fragments in one order.

They yield windows. A window is a record batch with the rows of many training steps. Its length is
a multiple of the batch size, except at the end of an epoch.
"""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Chunk, Fragment
from tfext._reading.formats.arrays import is_list, with_lists
from tfext._reading.mixing import rounds
from tfext._reading.pipeline.planning import MAX_OPEN, MAX_WINDOW_BYTES, ReadPlan
from tfext._reading.threads import one_ahead

Rows = Iterator[pa.RecordBatch]
Random = np.random.RandomState
_ROUNDS_PER_BUFFER = 4
_WINDOW_ROWS = 16_384
_WINDOW_CELLS = 1 << 22
_PERMUTED_BYTES = 64 << 20
_SMALL_BLOCK = 256


def interleave(
    streams: Mapping[Fragment, Iterator[Chunk]], plan: ReadPlan, random: Random | None
) -> Rows:
    """Takes rows from the fragments in turn. With `random`, files come in a random order."""
    order = plan.order
    if random is None:
        return interleave_rows(
            map(_rows, streams.values()), order.cycle_length or 1, order.block_length or 1
        )
    if not plan.reader.scan.first.is_file:
        return _rows(itertools.chain(*streams.values()))

    def shuffled(fragments: Sequence[Fragment]) -> list[Iterator[Chunk]]:
        return [streams[fragments[index]] for index in random.permutation(len(fragments))]

    if order.block_length:
        return interleave_rows(
            map(_rows, shuffled(plan.fragments)), order.cycle_length or MAX_OPEN, order.block_length
        )
    groups = [itertools.chain(*shuffled(group.fragments)) for group in plan.groups]
    round_rows = max(order.shuffle_buffer, order.batch_size) // _ROUNDS_PER_BUFFER
    weights = [group.rows for group in plan.groups]
    reads_ahead = all(fragment.decoder.may_change_threads for fragment in plan.fragments)
    return _interleave_by_weight(groups, weights, max(round_rows, 1), reads_ahead)


def shuffle(rows: Rows, plan: ReadPlan, random: Random | None) -> Rows:
    """Gathers rows in windows. With `random`, each window is shuffled, and a table as a whole."""
    order = plan.order

    def buffers(size: int) -> Iterator[list[pa.RecordBatch]]:
        return one_ahead(_window_pieces(rows, order.whole_batches(size), order.batch_size))

    if random is None:
        size = min(_WINDOW_ROWS, _WINDOW_CELLS // len(plan.reader.fields) + 1)
        return map(concatenate, buffers(size))
    if not plan.reader.scan.first.is_file:
        return one_ahead(_permuted(rows, plan, random))
    return (
        concatenate(buffer, random.permutation(sum(map(len, buffer))))
        for buffer in buffers(order.shuffle_buffer)
    )


def _rows(chunks: Iterable[Chunk]) -> Rows:
    return (chunk.batch for chunk in chunks if len(chunk.batch))


def interleave_rows(streams: Iterable[Rows], cycle_length: int, block_length: int) -> Rows:
    """Yields the rows of `streams` in the order of `interleave_order`."""
    if cycle_length == 1:
        yield from itertools.chain.from_iterable(streams)
        return
    cursors = [_RowCursor(stream) for stream in streams]
    ended: set[int] = set()
    for slots in rounds(len(cursors), cycle_length, ended):
        # Play at once all the rounds in which no stream runs short.
        whole = min(cursors[source].ready for source in slots.values()) // block_length
        if whole and block_length < _SMALL_BLOCK:
            pieces = [cursors[source].take(whole * block_length)[0] for source in slots.values()]
            order = np.arange(len(slots) * whole * block_length).reshape(len(slots), whole, -1)
            yield concatenate(pieces, order.swapaxes(0, 1).ravel())
        for source in slots.values():
            pieces = cursors[source].take(block_length)
            if sum(map(len, pieces)) < block_length:
                ended.add(source)
            yield from pieces


class _RowCursor:
    """Hands out a stream's rows in any amounts.

    Attributes:
        ready: How many it has at hand, without asking the stream for more.
    """

    def __init__(self, batches: Rows) -> None:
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


def _interleave_by_weight(
    streams: Sequence[Iterator[Chunk]], weights: Sequence[float], round_rows: int, reads_ahead: bool
) -> Rows:
    """Takes about `round_rows` rows a round, from each stream in proportion to its weight."""
    shares = {
        _GroupCursor(stream): weight / sum(weights)
        for stream, weight in zip(streams, weights, strict=True)
    }
    passed = 0.0
    while shares:
        passed += round_rows / sum(shares.values())
        goals = {cursor: round(passed * share) for cursor, share in shares.items()}
        for cursor, following in itertools.zip_longest(goals, list(goals)[1:]):
            # The groups tend to need new chunks in the same round, so two are made at a time.
            if following and reads_ahead:
                following.read_ahead(goals[following])
            has_ended = yield from cursor.until(goals[cursor])
            if has_ended:
                del shares[cursor]


class _GroupCursor:
    """A place in a `FragmentGroup`. It counts stored rows, so that a filter thins all evenly."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._ahead: Iterator[Chunk] | None = None
        self._chunk: Chunk | None = None
        self._start = self._stop = 0  # Of the stored rows that the chunk stands for.
        self._taken = 0

    def read_ahead(self, goal: int) -> None:
        """Has another thread make the next chunk, if `until` will need it for this goal."""
        if goal > self._stop:
            self._ahead = one_ahead(itertools.islice(self._chunks, 1))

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
            self._chunk = next(self._ahead or self._chunks, None)
            self._ahead = None
            if self._chunk is None:
                return True
            self._start, self._stop = self._stop, self._stop + self._chunk.span
            self._taken = 0


def _permuted(rows: Rows, plan: ReadPlan, random: Random) -> Rows:
    """All rows of a table, in one random order."""
    parts = list(windows(rows, sys.maxsize, 1))
    permutation = random.permutation(sum(map(len, parts)))
    # Many rows at a time, so that a column is fetched into the processor's cache less often.
    size = _PERMUTED_BYTES * len(permutation) // (sum(part.nbytes for part in parts) + 1)
    size = plan.order.whole_batches(max(size, 1))
    for start in range(0, len(permutation), size):
        yield _take(parts, permutation[start : start + size])


def _take(parts: list[pa.RecordBatch], numbers: np.ndarray) -> pa.RecordBatch:
    """The rows with these numbers, counted across parts that may be too large to be joined."""
    if len(parts) == 1:
        return parts[0].take(numbers)
    order, starts = np.argsort(numbers), np.cumsum([0, *map(len, parts[:-1])])
    by_part = np.split(numbers[order], np.searchsorted(numbers[order], starts[1:]))
    taken = [part.take(own - at) for part, own, at in zip(parts, by_part, starts, strict=True)]
    return concatenate(taken, np.argsort(order))


def windows(batches: Rows, rows: int, unit: int) -> Rows:
    """Regroups rows into batches of `rows`, or fewer where they are very large.

    The length of all but the last is a multiple of `unit`, which `rows` must be too.
    """
    return map(concatenate, _window_pieces(batches, rows, unit))


def _window_pieces(batches: Rows, rows: int, unit: int) -> Iterator[list[pa.RecordBatch]]:
    """The pieces that each of `windows` is made of."""
    cursor = _RowCursor(batches)
    while True:
        pieces: list[pa.RecordBatch] = []
        length, goal = 0, rows
        size = measured_size = measured = 0  # Only the first `measured` pieces count exactly.
        while length < goal and (more := cursor.take(min(goal - length, cursor.ready or 1))):
            pieces += more
            length += len(more[0])
            size += more[0].get_total_buffer_size()  # Too much for a slice, but quick.
            if size > MAX_WINDOW_BYTES:
                measured_size += sum(piece.nbytes for piece in pieces[measured:])
                size, measured = measured_size, len(pieces)
            if size > MAX_WINDOW_BYTES:
                goal = length + -length % unit
        if not pieces:
            return
        yield pieces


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
