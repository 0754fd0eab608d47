"""Sequences of categories whose steps hold several values each, beside all other fields."""

import numpy as np
import pyarrow as pa

from tfext._core.fields import Field
from tfext._reading.formats.arrays import as_list, is_list, lengths_of, lists_like, offsets_of
from tfext._reading.formats.format import DataError, Format
from tfext._reading.pipeline.convert import Problems, arrow_type, convert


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
