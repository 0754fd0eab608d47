"""The decode stage: from a fragment to chunks of its rows, with the types that it stores."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._reading.formats.decoder import Pruning, RowBlock
from tfext._reading.formats.errors import Problems, error_context
from tfext._reading.formats.files import unchanged
from tfext._reading.formats.fragment import Fragment


class EmptyRows(enum.Enum):
    """What becomes of the rows of a text file that have nothing in any field.

    Spreadsheets leave such rows, and pandas writes one for a row of nulls. Either way they count
    in the numbers of the rows that follow.
    """

    DROP = enum.auto()
    KEEP = enum.auto()
    KEEP_INNER = enum.auto()  # Drops those at the end of a file, which moves none of its others.


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some rows of one fragment, on their way through the stages.

    Attributes:
        positions: The number of each row in the fragment, from 0.
        span: How many stored rows the chunk stands for, with those that were left out.
        problems: What is wrong with each bad row, by its place in `batch`.
    """

    batch: pa.RecordBatch
    fragment: Fragment
    positions: np.ndarray
    span: int
    problems: Problems = dataclasses.field(default_factory=dict)

    @property
    def rows(self) -> np.ndarray:
        """The number of each row in its file, from 0. See `Fragment.first_row` for the cost."""
        return self.positions + self.fragment.first_row

    def filter(self, mask: np.ndarray) -> Self:
        """The rows that `mask` marks, with their problems."""
        if mask.all():
            return self
        places = np.cumsum(mask) - 1
        problems = {int(places[at]): text for at, text in self.problems.items() if mask[at]}
        batch, positions = self.batch.filter(pa.array(mask)), self.positions[mask]
        return dataclasses.replace(self, batch=batch, positions=positions, problems=problems)

    def with_batch(self, batch: pa.RecordBatch) -> Self:
        """The same rows, with other columns."""
        return dataclasses.replace(self, batch=batch)


def decode(
    fragment: Fragment,
    dtypes: Mapping[str, tf.DType],
    *,
    pruning: Pruning | None = None,
    empty_rows: EmptyRows = EmptyRows.DROP,
) -> Iterator[Chunk]:
    """Yields a fragment's rows in order, with a column for each of its keys.

    Args:
        fragment: What to read.
        dtypes: What some keys are meant to become, for formats whose types depend on that.
        pruning: Tells which runs of rows need not be read. Each gives a chunk with no rows.
        empty_rows: Whether rows with nothing in them are wanted.

    Raises:
        ValueError: The file cannot be read, or is written to meanwhile.
    """
    keys = {key: dtypes.get(key, tf.string) for key in fragment.own_keys}
    watch = unchanged(fragment.file) if fragment.file else contextlib.nullcontext(lambda: None)
    with error_context(fragment.name), watch as check_unchanged:
        blocks = fragment.decoder.blocks(keys, fragment.piece, pruning)
        for chunk in _chunks(fragment, blocks, empty_rows):
            check_unchanged()
            yield chunk


def _chunks(
    fragment: Fragment, blocks: Iterable[RowBlock], empty_rows: EmptyRows
) -> Iterator[Chunk]:
    position = 0
    waiting: list[Chunk] = []  # Empty rows, until a row with data shows that they are inner ones.
    for block in blocks:
        batch = _with_folder_values(block.batch, fragment.supplied)
        positions = np.arange(position, position + len(batch))
        chunk = Chunk(batch, fragment, positions, len(batch) + block.pruned, block.problems)
        position += chunk.span
        if not chunk.span:
            continue
        if block.is_empty is None or empty_rows is EmptyRows.KEEP:
            yield from [*waiting, chunk]
            waiting = []
        elif empty_rows is EmptyRows.DROP:
            yield chunk.filter(~block.is_empty)
        elif block.is_empty.all():
            waiting.append(chunk)
        else:
            is_inner = positions <= positions[~block.is_empty][-1]
            yield from [*waiting, chunk.filter(is_inner)]
            waiting = (
                [] if is_inner.all() else [dataclasses.replace(chunk.filter(~is_inner), span=0)]
            )


def _with_folder_values(batch: pa.RecordBatch, values: Mapping[str, str | None]) -> pa.RecordBatch:
    for key, text in values.items():
        batch = batch.append_column(key, pa.repeat(pa.scalar(text, pa.string()), len(batch)))
    return batch
