"""Which rows `read` yields, and in what order."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfext._reading.pipeline.lanes import Lane, make_lanes, mix_rows
from tfext._reading.pipeline.open_files import MAX_OPEN, affordable
from tfext._reading.pipeline.outputs import Outputs
from tfext._reading.pipeline.part import Part
from tfext._reading.pipeline.rows import interleave_rows, windows
from tfext._reading.pipeline.selection import Selection
from tfext._reading.pipeline.threads import one_ahead

_MAX_COUNTED_FILES = 256
_MAX_COUNTED_ROWS = 50_000_000
_ROUNDS_PER_BUFFER = 4
_WINDOW_ROWS = 16_384
_WINDOW_CELLS = 1 << 22


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stream:
    """The rows of all epochs, as Arrow batches that each hold a whole number of steps."""

    outputs: Outputs
    batch_size: int
    drop_remainder: bool
    seed: int | None  # None: unshuffled.
    shuffle_buffer: int
    cycle_length: int | None
    block_length: int | None
    epochs: int | None
    start_step: int
    selection: Selection

    def windows(self, iteration: int) -> Iterator[pa.RecordBatch]:
        """Yields the rows from `start_step` on. Each iteration carries on the count of epochs."""
        first = iteration * self.epochs if self.epochs else 0
        skip, steps = self.start_step, self._steps_per_epoch() if self.start_step else None
        epoch = 0
        while steps != 0:
            if steps:
                finished, skip = divmod(skip, steps)
                epoch += finished
            if self.epochs is not None and epoch >= self.epochs:
                return
            steps, passed = 0, skip
            for window in self._epoch(first + epoch):
                length = self._steps(len(window))
                steps += length
                if skip < length:
                    size = self.batch_size
                    yield window.slice(skip * size, (length - skip) * size)
                skip = max(skip - length, 0)
            skip = max(passed - steps, 0)
            epoch += 1

    def length(self) -> int | None:
        """The number of batches, where the stream ends and the files' metadata tells it."""
        steps = self._steps_per_epoch() if self.epochs else None
        return None if steps is None else max(steps * (self.epochs or 0) - self.start_step, 0)

    def _steps(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_remainder else -(-rows // self.batch_size)

    def _steps_per_epoch(self) -> int | None:
        parts = self.outputs.source.parts
        if self.selection.skip_bad_rows or len(parts) > _MAX_COUNTED_FILES:
            return None
        total, limit = 0, _MAX_COUNTED_ROWS
        for part in parts:
            try:
                counts = part.count(limit)
            except ValueError:  # Reported when reading reaches this file.
                return None
            if counts is None:
                return None
            total, limit = total + counts[0], limit - counts[1]
        return self._steps(total)

    @functools.cached_property
    def lanes(self) -> list[Lane]:
        parts = self.outputs.source.parts
        return make_lanes(parts, self.cycle_length or affordable(parts))

    def _epoch(self, epoch: int) -> Iterator[pa.RecordBatch]:
        parts, reader = self.outputs.source.parts, self.outputs.reader
        if self.seed is None:
            streams = map(reader.batches, parts)
            rows = interleave_rows(streams, self.cycle_length or 1, self.block_length or 1)
            return self._windows(rows, min(_WINDOW_ROWS, _WINDOW_CELLS // len(reader.fields) + 1))

        # The legacy generator, because NumPy promises never to change its numbers.
        random = np.random.RandomState(np.random.PCG64([self.seed, epoch, self.selection.shard[0]]))

        def shuffled(parts: Sequence[Part]) -> list[Part]:
            return [parts[index] for index in random.permutation(len(parts))]

        if self.block_length:
            streams = map(reader.batches, shuffled(parts))
            rows = interleave_rows(streams, self.cycle_length or MAX_OPEN, self.block_length)
        else:
            orders = [map(reader.pieces, shuffled(lane.parts)) for lane in self.lanes]
            lanes = list(map(itertools.chain.from_iterable, orders))
            round_rows = max(self.shuffle_buffer, self.batch_size) // _ROUNDS_PER_BUFFER
            rows = mix_rows(lanes, [lane.rows for lane in self.lanes], max(round_rows, 1))

        def shuffle(window: pa.RecordBatch) -> pa.RecordBatch:
            return window.take(random.permutation(len(window)))

        return map(shuffle, self._windows(rows, self.shuffle_buffer))

    def _windows(self, rows: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
        steps = -(-size // self.batch_size)
        return one_ahead(windows(rows, steps * self.batch_size, self.batch_size))
