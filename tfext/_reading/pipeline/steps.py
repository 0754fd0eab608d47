"""The convert stage, with the sequences of categories whose steps hold several values each."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tfext._core import Field
from tfext._reading.formats import Chunk, DataError, Format, Fragment, Problems, error_context
from tfext._reading.formats.arrays import as_list, is_list, lengths_of, lists_like, offsets_of
from tfext._reading.pipeline.convert import arrow_type, check_unit, convert, with_lists


class ConvertStage:
    """Turns chunks as they are stored into chunks with a column for each field.

    Whatever is absent is null; no default is filled in.

    Attributes:
        schema: The type of each field, given the types that the source stores.
        dtypes: What each key is meant to become, for formats whose types depend on that.
    """

    def __init__(self, fields: Mapping[str, Field], first: Fragment, stored: pa.Schema) -> None:
        self._fields, self._stored, self._checked = fields, stored, pa.schema([])
        with error_context(first.name):
            self._types = [column_type(f, stored.field(f.key).type) for f in fields.values()]
        self.schema = pa.schema(zip(fields, self._types, strict=True))
        self.dtypes = {field.key: field.dtype for field in fields.values()}

    def __call__(self, chunk: Chunk) -> Chunk:
        self._check(chunk.batch.schema)
        problems, format = dict(chunk.problems), chunk.fragment.format
        columns = [
            convert_column(chunk.batch[field.key], field, kind, format, problems)
            for field, kind in zip(self._fields.values(), self._types, strict=True)
        ]
        batch = pa.record_batch(columns, names=list(self._fields))
        return dataclasses.replace(chunk, batch=batch, problems=problems)

    def uniform(self, converted: pa.RecordBatch) -> pa.RecordBatch:
        """Converted rows with a flat list wherever a field may have several values."""
        columns = list(map(end_to_end, converted.columns))
        lists = list(map(is_list, self._types))
        return with_lists(pa.record_batch(columns, converted.schema.names), lists)

    def _check(self, stored: pa.Schema) -> None:
        """Raises if a later file stores a field in a way that cannot be read like the first's."""
        if not stored.equals(self._checked, check_metadata=True):
            for field in self._fields.values():
                column_type(field, stored.field(field.key).type)
                check_unit(stored.field(field.key), self._stored.field(field.key))
            self._checked = stored


def is_nested(kind: pa.DataType) -> bool:
    return is_list(kind) and is_list(kind.value_type)


def column_type(field: Field, stored: pa.DataType) -> pa.DataType:
    """As `arrow_type`, but a list of lists where steps hold several categories."""
    if _has_sets(field, stored):
        return pa.list_(arrow_type(field, stored.value_type))
    return arrow_type(field, stored)


def convert_column(
    column: pa.Array, field: Field, kind: pa.DataType, format: Format, problems: Problems
) -> pa.Array:
    """As `convert`, for a `kind` from `column_type`."""
    if not is_nested(kind):
        if _has_sets(field, column.type):
            raise DataError(unexpected_steps(field, format))
        return convert(column, field, kind, format, problems)
    column, bad = as_list(column), Problems()
    steps = as_list(convert(column.flatten(), field, kind.value_type, format, bad))
    ends = np.cumsum(lengths_of(column))
    for step, problem in bad.items():
        problems.setdefault(int(np.searchsorted(ends, step, "right")), problem)
    return lists_like(column, steps)


def unexpected_steps(field: Field, format: Format) -> str:
    cause = "has a step of several values, and the first file's first rows have none"
    return f"{field.key!r} {cause}.{format._nesting_advice(field.key)}"


def end_to_end(column: pa.Array) -> pa.Array:
    """Each row's steps as one list."""
    if not is_nested(column.type):
        return column
    steps = column.flatten()
    offsets = offsets_of(lengths_of(steps))[offsets_of(lengths_of(column))]
    return pa.ListArray.from_arrays(offsets, steps.flatten(), mask=pa.array(np.diff(offsets) == 0))


def _has_sets(field: Field, stored: pa.DataType) -> bool:
    return field.sequence and field.categorical and is_nested(stored)
