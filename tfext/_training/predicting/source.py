"""`ScoredSource`: a model's outputs for the rows of a source, for `predict` and `evaluate`."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfext._core import in_memory, whole_number
from tfext._reading import (
    BatchSpec,
    EmptyRows,
    Format,
    Labels,
    Reader,
    Selection,
    one_ahead,
    scan,
    windows,
)
from tfext._training.predicting.kept import Keep, KeptFields, kept_types
from tfext._training.predicting.scorer import Arrays, Packed, Scorer

_POSITION = "\0position"
_WINDOW_ROWS = 32_768
_WINDOW_CELLS = 1 << 21


class ScoredRows(NamedTuple):
    """Some rows of a source, in order.

    Attributes:
        rows: The finished rows, with a column for each feature and some of `ScoredSource`'s own.
        outputs: `[rows, width]` by name. A lone output is "score", those of a dict go by their
            keys, and those of a list are "output_0" and so on.
        kept: The kept fields.
    """

    rows: pa.RecordBatch
    outputs: Arrays
    kept: dict[str, pa.Array]


class ScoredSource:
    """Scores a source a window of rows at a time, as often as it is iterated.

    The arguments are those of `predict` and `read`. With a label the rows are those that `read`
    gives. Without one the empty rows and the totals count too, since each row is due a score.

    Attributes:
        features: The fields that the model reads, by key.
        kept: The keys of the kept fields.
        tasks: The head of each task of a ready model. A lone task goes by None.
        reader: Gives the finished rows.
    """

    def __init__(
        self,
        scorer: Scorer,
        source: object,
        *,
        label: Labels = None,
        optional_labels: Iterable[str] = (),
        keep: Keep = (),
        format: Format | None = None,
        selection: Selection | None = None,
        batch_size: int = 4096,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size)
        types = kept_types(keep)
        keys = dict.fromkeys(scorer.fields) | scorer.inputs
        spec = BatchSpec.of([], label, None, keys, optional_labels)
        spec = dataclasses.replace(spec, features=scorer.fields, kept=scorer.inputs)
        otherwise = EmptyRows.DROP if spec.labels else EmptyRows.KEEP_INNER
        opened = scan(
            in_memory(source),
            [*spec.keys, *types],
            format,
            selection,
            empty_rows=EmptyRows.KEEP if spec.takes_empty_rows else otherwise,
            keeps_totals=not spec.labels,
        )
        self.reader, self.kept = Reader(spec, opened), list(types)
        self.features = {key: self.reader.fields[key] for key in keys}
        self._kept = KeptFields(types, opened.stored)
        self.tasks, self._activations = scorer.tasks, scorer.activations
        self._scorer = scorer.for_rows(self.features, self.reader.schema)

    def __iter__(self) -> Iterator[ScoredRows]:
        for rows, packed in one_ahead((each, self._pack(each)) for each in self.rows()):
            yield ScoredRows(rows, self._scorer.outputs(packed), self._kept.columns(rows))

    def rows(self) -> Iterator[pa.RecordBatch]:
        """The finished rows of each window, not yet scored."""
        width = len(self.reader.fields) + len(self.kept) + self._scorer.width
        batches = min(_WINDOW_ROWS, _WINDOW_CELLS // width) // self._batch_size or 1
        settled = (
            self._kept.settle(chunk).append_column(_POSITION, pa.array(chunk.positions))
            for chunk in self.reader.chunks(self.kept)
        )
        return windows(settled, batches * self._batch_size, self._batch_size)

    def positions_of(self, rows: pa.RecordBatch) -> np.ndarray:
        """The number of each row in its table, or in its piece of a file."""
        return rows[_POSITION].to_numpy()

    def score(self, rows: pa.RecordBatch) -> Arrays:
        """The outputs for any rows with the columns of `features`, in the types that they had."""
        return self._scorer.outputs(self._pack(rows))

    def no_rows(self) -> ScoredRows:
        """The outputs and the kept fields of no rows, which tell their names and types."""
        rows = pa.record_batch({_POSITION: pa.array([], pa.int64())})
        return ScoredRows(rows, self._scorer.empty(), self._kept.empty())

    @property
    def activations(self) -> dict[str, str | None]:
        """For each output of probabilities "Sigmoid" or "Softmax", and for the others None."""
        return self._activations or self._scorer.activations

    def _pack(self, rows: pa.RecordBatch) -> Packed:
        return self._scorer.pack(rows, self._batch_size)
