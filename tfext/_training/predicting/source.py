"""`ScoredSource`: a model's outputs for the rows of a source, for `predict` and `evaluate`.

It works on a window at a time, which is the rows of several batches. A row is finished once a
`Reader` has converted its values and filled in its defaults.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import in_memory, plain_errors, whole_number
from tfext._reading import (
    BatchSpec,
    EmptyRows,
    Format,
    Labels,
    Reader,
    Selection,
    is_list,
    lengths_of,
    one_ahead,
    scan,
    windows,
)
from tfext._training.predicting.kept import Keep, KeptFields, kept_types
from tfext._training.predicting.scorer import Scorer
from tfext._training.scoring import activation_of

Arrays: TypeAlias = dict[str, np.ndarray]

_POSITION = "\0position"
_WINDOW_ROWS = 32_768
_WINDOW_CELLS = 1 << 21
# Lists are padded to the longest of their batch. Up to so many cells of a field, that is no matter.
_PADDED_CELLS = 1 << 18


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

    @property
    def positions(self) -> np.ndarray:
        """The number of each row in its table, or in its piece of a file."""
        return self.rows[_POSITION].to_numpy()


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
        if spec.takes_empty_rows:
            empty_rows = EmptyRows.KEEP
        else:
            empty_rows = EmptyRows.DROP if spec.labels else EmptyRows.KEEP_INNER
        opened = scan(
            in_memory(source),
            [*spec.keys, *types],
            format,
            selection,
            empty_rows=empty_rows,
            keeps_totals=not spec.labels,
        )
        self.reader, self.kept = Reader(spec, opened), list(types)
        self.features = {key: self.reader.fields[key] for key in keys}
        self._kept = KeptFields(types, opened.stored)
        self.tasks, self._activations = scorer.tasks, scorer.activations
        self._trace = scorer.trace(self.features, self.reader.schema)

    def __iter__(self) -> Iterator[ScoredRows]:
        packed = ((rows, *self._pack(rows)) for rows in self.rows())
        for rows, batches, places in one_ahead(packed):
            yield ScoredRows(rows, self._run(len(rows), batches, places), self._kept.columns(rows))

    def rows(self) -> Iterator[pa.RecordBatch]:
        """The finished rows of each window, not yet scored."""
        width = len(self.reader.fields) + len(self.kept) + self._trace.width
        batches = min(_WINDOW_ROWS, _WINDOW_CELLS // width) // self._batch_size or 1
        settled = (
            self._kept.settle(chunk).append_column(_POSITION, pa.array(chunk.positions))
            for chunk in self.reader.chunks(self.kept)
        )
        return windows(settled, batches * self._batch_size, self._batch_size)

    def _pack(self, rows: pa.RecordBatch) -> tuple[list[tf.Tensor], np.ndarray | slice]:
        """Cuts rows into batches, and says where each row is among those.

        Where padding would cost much, long rows go with long ones, in smaller batches.
        """
        pack, sizes = self._trace.packer.pack, np.ones(len(rows), int)
        for key, field in self.features.items():
            if field.shape is None and is_list(rows[key].type):
                sizes = np.maximum(sizes, _padded_sizes(rows[key]))
        if sizes.max() * min(self._batch_size, len(rows)) <= _PADDED_CELLS:
            return list(map(tf.constant, pack(rows, self._batch_size))), slice(None)
        order = np.argsort(-sizes, kind="stable")
        rows = rows.take(order)
        batches: list[tf.Tensor] = []
        start = 0
        while start < len(rows):
            count = min(self._batch_size, max(1, _PADDED_CELLS // sizes[order[start]]))
            batches += map(tf.constant, pack(rows.slice(start, count), count))
            start += count
        return batches, np.argsort(order)

    def _run(self, count: int, batches: list[tf.Tensor], places: np.ndarray | slice) -> Arrays:
        """The outputs for `count` packed rows, in the order in which those came."""
        with plain_errors():
            results = list(map(self._trace, batches))
        outputs = {}
        for name in results[0]:
            values = np.concatenate([each[name].numpy() for each in results])
            if len(values) != count:
                raise ValueError(
                    f"The output {name!r} has {len(values):,} rows for {count:,}. "
                    "Scoring needs a model that gives one for each."
                )
            outputs[name] = values[places]
        return outputs

    def score(self, rows: pa.RecordBatch) -> Arrays:
        """The outputs for any rows with the columns of `features`, in the types that they had."""
        return self._run(len(rows), *self._pack(rows))

    def no_rows(self) -> ScoredRows:
        """The outputs and the kept fields of no rows, which tell their names and types."""
        rows = pa.record_batch({_POSITION: pa.array([], pa.int64())})
        outputs = {
            name: np.empty((0, output.shape[1]), output.dtype.as_numpy_dtype)
            for name, output in self._trace.outputs.items()
        }
        return ScoredRows(rows, outputs, self._kept.empty())

    @property
    def activations(self) -> dict[str, str | None]:
        """For each output of probabilities "Sigmoid" or "Softmax", and for the others None."""
        return self._activations or {k: activation_of(x) for k, x in self._trace.outputs.items()}


def _padded_sizes(lists: pa.Array) -> np.ndarray:
    """For each row, the cells that its list fills once it is padded: a list of lists to a block."""
    lengths, widest = lengths_of(lists).astype(int), np.ones(len(lists), int)
    if is_list(lists.type.value_type):
        owners = np.repeat(np.arange(len(lists)), lengths)
        np.maximum.at(widest, owners, _padded_sizes(lists.flatten()))
    return lengths * widest
