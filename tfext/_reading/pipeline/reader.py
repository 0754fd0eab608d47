"""The one streaming pass over a file or a table, which everything else is built on."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core.fields import Field
from tfext._reading.formats import files
from tfext._reading.formats.format import DataError, Reject, error_context
from tfext._reading.pipeline.batches import Converter
from tfext._reading.pipeline.convert import Problems, check_unit
from tfext._reading.pipeline.part import Filter, Part, without
from tfext._reading.pipeline.steps import column_type
from tfext._reading.pipeline.threads import stop_if_unwanted

CARRIED = "\0carried\0"  # How the names of carried columns start.
Piece = tuple[pa.RecordBatch | None, int]
"""The rows that are chosen from a run of rows, if any, and the length of the run."""


@dataclasses.dataclass(frozen=True)
class Reader:
    """Yields the rows that a part's filters choose, as `convert` makes them.

    Attributes:
        fields: What each column of `schema` is read from.
        schema: From `Source.schema_for`.
        stored: The source's stored types.
        skip_bad_rows: Whether to leave bad rows out, with a warning, instead of raising.
        finish: A last step for each batch, which may find more bad rows.
        fills: Whether that step fills in defaults, so that they may as well come earlier.
        carried: Keys whose cells follow each batch's columns, just as they are stored.
    """

    fields: Mapping[str, Field]
    schema: pa.Schema
    stored: pa.Schema
    skip_bad_rows: bool
    finish: Callable[[pa.RecordBatch, Problems], pa.RecordBatch] = lambda batch, _: batch
    fills: bool = False
    carried: Sequence[str] = ()

    def batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        return (batch for batch, _ in self.pieces(part) if batch is not None)

    def pieces(self, part: Part) -> Iterator[Piece]:
        skipped, first_problem = 0, ""
        position, checked = 0, pa.schema([])
        convert = Converter([], checked, checked, part.format)

        def reject(problem: str) -> None:
            nonlocal skipped, first_problem
            if not self.skip_bad_rows:
                raise DataError(problem)
            skipped, first_problem = skipped + 1, first_problem or problem

        def prepare(stored: pa.RecordBatch | int) -> Piece:
            nonlocal position, checked, convert
            stop_if_unwanted()
            check_unchanged()
            length = stored if isinstance(stored, int) else len(stored)
            start, position = position, position + length
            if isinstance(stored, int) or not length:
                return None, length
            stored = part.with_supplied(stored)
            if not stored.schema.equals(checked):
                self._check(checked := stored.schema)
                fields = list(self.fields.values())
                convert = Converter(fields, self.schema, checked, part.format, self.fills)
            rows = part.choose(filters or (), np.arange(start, position), stored, reject)
            stored = stored.take(rows - start) if len(rows) < length else stored
            return self._convert(convert, stored, rows, reject) if len(rows) else None, length

        watch = (
            files.unchanged(files.File(part.location))
            if part.is_file
            else contextlib.nullcontext(bool)
        )
        with error_context(part.name):
            if (filters := part.undecided_filters()) is None:
                return
        with error_context(part.name), watch as check_unchanged:
            yield from map(prepare, self._stored_batches(part, filters, reject))
            if part.counted not in (None, position):
                raise DataError(files.CHANGED)
        if skipped:
            rows = f"{skipped} bad row{'s' * (skipped > 1)}"
            warnings.warn(f"Skipped {rows} of {part.name}, such as {first_problem}", stacklevel=1)

    def _stored_batches(
        self, part: Part, filters: Sequence[Filter], reject: Reject
    ) -> Iterator[pa.RecordBatch | int]:
        dtypes = {key: _dtype_of(self.stored.field(key).type) for key in part.keys}
        dtypes |= {field.key: field.dtype for field in self.fields.values()}
        keys = {key: dtype for key, dtype in dtypes.items() if key not in part.supplied}
        for pruning in filter(None, (each.pruning(part) for each in filters)):
            return part.format._pruned(part.location, keys, reject, pruning)
        return part.format._batches(part.location, keys, reject)

    def _check(self, stored: pa.Schema) -> None:
        for field in self.fields.values():
            column_type(field, stored.field(field.key).type)
            check_unit(stored.field(field.key), self.stored.field(field.key))

    def _convert(
        self, convert: Converter, stored: pa.RecordBatch, rows: np.ndarray, reject: Reject
    ) -> pa.RecordBatch | None:
        problems: Problems = {}
        columns = convert(stored, problems)
        batch = self.finish(pa.record_batch(columns, names=list(self.fields)), problems)
        if self.carried:
            names = [*batch.schema.names, *(f"{CARRIED}{key}" for key in self.carried)]
            batch = pa.record_batch([*batch.columns, *(stored[k] for k in self.carried)], names)
        batch = batch.filter(without(problems, rows, reject)) if problems else batch
        return batch if len(batch) else None


def _dtype_of(stored: pa.DataType) -> tf.DType:
    """For a field that only a filter reads: what a TFRecord file is expected to hold it as."""
    kinds = {pa.list_(pa.int64()): tf.int64, pa.list_(pa.float32()): tf.float32}
    return kinds.get(stored, tf.string)
