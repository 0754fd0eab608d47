"""Which rows `read` yields, and in what order."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfext._reading.pipeline.outputs import Outputs
from tfext._reading.pipeline.rows import Selection, interleave_rows, one_ahead, windows
from tfext._reading.pipeline.source import Part, select_parts

_MAX_OPEN_FILES = 16
_MAX_COUNTED_FILES = 256
_MAX_COUNTED_ROWS = 50_000_000
_WINDOW_ROWS = 16_384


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
    shard: tuple[int, int]
    split: tuple[float, float]
    skip_bad_rows: bool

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
        parts = self._parts()
        if self.skip_bad_rows or len(parts) > _MAX_COUNTED_FILES:
            return None
        total = 0
        for part, select in parts:
            try:
                count = part.count()
            except ValueError:  # Reported when reading reaches this file.
                return None
            if count is None or (select and total + count > _MAX_COUNTED_ROWS):
                return None
            if select:
                edges = itertools.pairwise([*range(0, count, 1 << 20), count])
                count = sum(len(select(np.arange(*edge))) for edge in edges)
            total += count
        return self._steps(total)

    def _parts(self) -> list[tuple[Part, Selection | None]]:
        return select_parts(self.outputs.source.parts, self.shard, self.split)

    def _epoch(self, epoch: int) -> Iterator[pa.RecordBatch]:
        outputs = self.outputs
        streams = [
            part.batches(
                outputs.wanted,
                outputs.schema,
                select=select,
                finish=outputs.finish,
                skip_bad_rows=self.skip_bad_rows,
            )
            for part, select in self._parts()
        ]
        if self.seed is None:
            rows = interleave_rows(streams, self.cycle_length or 1, self.block_length or 1)
            return self._windows(rows, _WINDOW_ROWS)

        # The legacy generator, because NumPy promises never to change its numbers.
        random = np.random.RandomState(np.random.PCG64([self.seed, epoch, self.shard[0]]))
        streams = [streams[index] for index in random.permutation(len(streams))]
        # Equal cycles, so that an epoch does not end on a file or two read alone.
        cycles = -(-len(streams) // _MAX_OPEN_FILES)
        cycle_length = self.cycle_length or -(-len(streams) // cycles)
        block_length = self.block_length or max(self.shuffle_buffer // cycle_length // 2, 1)
        rows = interleave_rows(streams, cycle_length, block_length)

        def shuffle(window: pa.RecordBatch) -> pa.RecordBatch:
            return window.take(random.permutation(len(window)))

        return map(shuffle, self._windows(rows, self.shuffle_buffer))

    def _windows(self, rows: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
        steps = -(-size // self.batch_size)
        return one_ahead(windows(rows, steps * self.batch_size, self.batch_size))
