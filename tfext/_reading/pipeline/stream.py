"""`Stream`: the stages interleave, shuffle and batch, which decide the order of the rows."""

import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Chunk, Fragment
from tfext._reading.pipeline.interleaving import (
    MAX_OPEN,
    MAX_WINDOW_BYTES,
    FragmentGroup,
    concatenate,
    cut,
    estimate_rows,
    interleave_by_weight,
    interleave_rows,
    make_groups,
    take_rows,
    window_pieces,
    windows,
)
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.sorting import find_changes, find_sorted
from tfext._reading.threads import one_ahead

_ROUNDS_PER_BUFFER = 4
_WINDOW_ROWS = 16_384
_WINDOW_CELLS = 1 << 22
_CELL_BYTES = 8
_PERMUTED_BYTES = 64 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """The arguments of `read` by these names. `seed` is None unless it shuffles."""

    batch_size: int
    drop_remainder: bool
    seed: int | None
    shuffle_buffer: int
    cycle_length: int | None
    block_length: int | None
    epochs: int | None
    start_step: int

    def steps(self, rows: int) -> int:
        """How many batches so many rows give."""
        return rows // self.batch_size if self.drop_remainder else -(-rows // self.batch_size)

    def whole_batches(self, rows: int) -> int:
        """`rows`, rounded up to a multiple of the batch size."""
        return rows + -rows % self.batch_size


class Stream:
    """The rows of all epochs, as windows: Arrow batches that each hold a whole number of steps."""

    def __init__(self, reader: Reader, order: Order) -> None:
        self.reader, self.order = reader, order
        self._fragments = reader.scan.fragments
        if order.seed is not None and reader.scan.first.is_file and self._fragments:
            self._fragments, self.order = _plan_mixing(reader, order)

    def windows(self, iteration: int) -> Iterator[pa.RecordBatch]:
        """Yields the rows from `start_step` on. Each iteration carries on the count of epochs."""
        order = self.order
        first = iteration * order.epochs if order.epochs else 0
        skip, steps = order.start_step, self._steps_per_epoch() if order.start_step else None
        epoch = 0
        while steps != 0:
            if steps:
                finished, skip = divmod(skip, steps)
                epoch += finished
            if order.epochs is not None and epoch >= order.epochs:
                return
            steps, passed = 0, skip
            for window in self._epoch(first + epoch):
                length = order.steps(len(window))
                steps += length
                if skip < length:
                    yield window.slice(skip * order.batch_size, (length - skip) * order.batch_size)
                skip = max(skip - length, 0)
            skip = max(passed - steps, 0)
            epoch += 1

    def length(self) -> int | None:
        """The number of batches, where the stream ends and the files' metadata tells it."""
        if self.order.epochs is None or (steps := self._steps_per_epoch()) is None:
            return None
        return max(steps * self.order.epochs - self.order.start_step, 0)

    @functools.cached_property
    def groups(self) -> list[FragmentGroup]:
        """What shuffling reads side by side."""
        scan, fragments = self.reader.scan, self._fragments
        # So that a rare class at the end of a sorted file is spread over the whole epoch.
        labels = self.reader.spec.labels.values() if any(f.piece for f in fragments) else ()
        changes = set().union(*(find_changes(scan, fragments, label) for label in labels))
        return make_groups(fragments, self.order.cycle_length, alone=changes)

    def _steps_per_epoch(self) -> int | None:
        rows = self.reader.scan.num_rows()
        return None if rows is None else self.order.steps(rows)

    def _epoch(self, epoch: int) -> Iterator[pa.RecordBatch]:
        order, scan = self.order, self.reader.scan
        streams = dict(zip(self._fragments, self.reader.streams(self._fragments), strict=True))
        if order.seed is None:
            batches = map(_batches, streams.values())
            rows = interleave_rows(batches, order.cycle_length or 1, order.block_length or 1)
            size = min(_WINDOW_ROWS, _WINDOW_CELLS // len(self.reader.fields) + 1)
            return map(concatenate, self._pieces(rows, size))
        # The legacy generator, because NumPy promises never to change its numbers.
        random = np.random.RandomState(
            np.random.PCG64([order.seed, epoch, scan.selection.shard[0]])
        )
        if not scan.first.is_file:
            return one_ahead(self._permuted(_batches(itertools.chain(*streams.values())), random))
        buffers = self._pieces(self._interleaved(streams, random), order.shuffle_buffer)
        return (concatenate(each, random.permutation(sum(map(len, each)))) for each in buffers)

    def _interleaved(
        self, streams: dict[Fragment, Iterator[Chunk]], random: np.random.RandomState
    ) -> Iterator[pa.RecordBatch]:
        """The rows of all fragments, taken in turns, with the fragments in a random order."""
        order = self.order

        def shuffled(fragments: Sequence[Fragment]) -> list[Iterator[Chunk]]:
            return [streams[fragments[index]] for index in random.permutation(len(fragments))]

        if order.block_length:
            batches = map(_batches, shuffled(self._fragments))
            return interleave_rows(batches, order.cycle_length or MAX_OPEN, order.block_length)
        groups = [itertools.chain(*shuffled(group.fragments)) for group in self.groups]
        round_rows = max(order.shuffle_buffer, order.batch_size) // _ROUNDS_PER_BUFFER
        return interleave_by_weight(
            groups, [group.rows for group in self.groups], max(round_rows, 1)
        )

    def _permuted(
        self, rows: Iterator[pa.RecordBatch], random: np.random.RandomState
    ) -> Iterator[pa.RecordBatch]:
        """All rows of a table, in one random order."""
        whole = list(windows(rows, sys.maxsize, 1))
        permutation = random.permutation(sum(map(len, whole)))
        # Many rows at a time, so that a column is fetched into the processor's cache less often.
        size = _PERMUTED_BYTES * len(permutation) // (sum(each.nbytes for each in whole) + 1)
        size = self.order.whole_batches(max(size, 1))
        for start in range(0, len(permutation), size):
            yield take_rows(whole, permutation[start : start + size])

    def _pieces(self, rows: Iterator[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
        return one_ahead(window_pieces(rows, self.order.whole_batches(size), self.order.batch_size))


def _plan_mixing(reader: Reader, order: Order) -> tuple[list[Fragment], Order]:
    """Cuts the files that outgrow the buffer. Raises if shuffling would leave them sorted."""
    scan, files = reader.scan, reader.scan.fragments
    most = MAX_WINDOW_BYTES // (_CELL_BYTES * len(reader.fields))
    buffer = order.whole_batches(min(order.shuffle_buffer, most))
    rows = estimate_rows(files)
    if 0 < rows < buffer / 2:
        return files, order
    labels = reader.spec.labels.values()
    pieces = cut(files, rows / buffer, at_any_cost=False)
    found = find_sorted(scan, pieces, labels, buffer)
    if found and not found.fragment.piece:
        finer = cut(files, rows / buffer, at_any_cost=True)
        if len(finer) > len(pieces):
            pieces, found = finer, find_sorted(scan, finer, labels, buffer)
    if not found:
        return pieces, order
    needed = 1000 * math.ceil(1.1 * max(rows, found.rows) / 1000)
    if found.fragment.piece and needed <= most:  # A class lies within one piece of a small source.
        return files, dataclasses.replace(order, shuffle_buffer=needed)
    fix = f"Pass shuffle_buffer={needed:_}, or store" if needed <= most else "Store"
    raise ValueError(
        f"{found.fragment.name} is sorted by the label {found.key!r}, and shuffling cannot mix "
        f"rows that lie so far apart in it. {fix} the rows in a random order."
    )


def _batches(chunks: Iterable[Chunk]) -> Iterator[pa.RecordBatch]:
    return (chunk.batch for chunk in chunks if len(chunk.batch))
