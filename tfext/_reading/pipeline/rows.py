"""Interleaving and regrouping rows, a whole Arrow batch at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tfext._reading.formats.arrays import is_list
from tfext._reading.mixing import rounds
from tfext._reading.pipeline.convert import with_lists

MAX_WINDOW_BYTES = 512 << 20
_SMALL_BLOCK = 256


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
            yield concatenate(pieces).take(order.swapaxes(0, 1).ravel())
        for source in slots.values():
            yield from (pieces := cursors[source].take(block_length))
            if sum(map(len, pieces)) < block_length:
                ended.add(source)


def windows(batches: Iterator[pa.RecordBatch], rows: int, unit: int) -> Iterator[pa.RecordBatch]:
    """Regroups rows into batches of `rows`, or fewer where they are very large.

    The length of all but the last is a multiple of `unit`, which `rows` must be too.
    """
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
        pieces = [concatenate(pieces)]
        yield pieces.pop()


def take_rows(batches: list[pa.RecordBatch], numbers: np.ndarray) -> pa.RecordBatch:
    """The rows with these numbers, counted across batches that may be too large to be joined."""
    if len(batches) == 1:
        return batches[0].take(numbers)
    order, starts = np.argsort(numbers), np.cumsum([0, *map(len, batches)])
    groups = np.split(numbers[order], np.searchsorted(numbers[order], starts[1:-1]))
    taken = zip(batches, groups, starts, strict=False)
    return concatenate([each.take(own - at) for each, own, at in taken]).take(np.argsort(order))


def concatenate(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    if any(batch.schema != batches[0].schema for batch in batches):
        types = zip(*(batch.schema.types for batch in batches), strict=True)
        lists = [any(map(is_list, kinds)) for kinds in types]
        batches = [with_lists(batch, lists) for batch in batches]
    arrays = pa.concat_arrays([batch.to_struct_array() for batch in batches])
    return pa.RecordBatch.from_struct_array(arrays)
