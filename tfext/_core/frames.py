"""From the frames, Series, arrays and lists that users pass to Arrow, for readers and layers alike.

A table is a pandas DataFrame, a dict of columns, or anything with `__arrow_c_stream__`, such as an
Arrow table, a polars DataFrame or a DuckDB relation. Only Arrow has to be installed.
"""

import datetime
import sys
import uuid
from collections.abc import Mapping, Set, Sized
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pyarrow as pa
import tensorflow as tf

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)


@runtime_checkable
class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@runtime_checkable
class _SparkVector(Protocol):
    def toArray(self) -> np.ndarray: ...  # noqa: N802


def is_pandas(value: object) -> bool:
    """Whether `value` is a DataFrame or a Series of pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def is_table(source: Any) -> bool:
    if is_pandas(source):
        return bool(source.ndim == 2)
    # One column is a stream too. It has a single type, where a table has several.
    is_series = isinstance(source, pa.ChunkedArray) or "dtype" in dir(type(source))
    return isinstance(source, Mapping | pa.RecordBatch | _ArrowStream) and not is_series


def in_memory(source: Any) -> Any:
    """`source` in a form that can be read again: a stream, which may pass only once, as a table."""
    is_stream = is_table(source) and not (is_pandas(source) or isinstance(source, Mapping))
    return pa.table(source) if is_stream and not isinstance(source, pa.Table) else source


def columns_of(table: Any) -> list[tuple[Any, Any]]:
    """A table's names and columns, in order and not yet converted. A name may occur twice."""
    table = in_memory(table)
    if isinstance(table, pa.Table):
        return list(zip(table.column_names, table.columns, strict=True))
    return list(table.items())


def to_arrow(name: object, values: Any) -> ArrowColumn:
    """A Series, a tensor, an array of any rank or a list, with a value or a list for each row.

    Raises:
        ValueError: `values` is none of these, or its values are of several types.
    """
    if isinstance(values, ArrowColumn):
        return values
    if isinstance(values, _ArrowStream) and not is_pandas(values):
        return pa.chunked_array(values)
    if isinstance(values, tf.Tensor | tf.RaggedTensor):
        values = values.numpy() if isinstance(values, tf.Tensor) else values.to_list()
    if isinstance(values, Mapping | Set) or np.isscalar(values) or not isinstance(values, Sized):
        fix = "Give an array or a list, with one entry a row, as a frame's to_dict('list') does."
        raise ValueError(f"{name!r} is {values!r:.60}. {fix}")
    if isinstance(values, list | tuple):
        values = np.fromiter(values, object, len(values))
    if isinstance(values, np.ndarray) and values.ndim > 1:
        rows = to_arrow(name, values.reshape(-1, *values.shape[2:]))
        is_single = values.shape[1:] == (1,)
        return rows if is_single else pa.FixedSizeListArray.from_arrays(rows, values.shape[1])
    try:
        return _from_cells(_in_arrows_types(values) if isinstance(values, np.ndarray) else values)
    except _REFUSALS as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(
            f"the values of {name!r} are not of one type ({cause}). Convert them first, for "
            "example with astype('string')."
        ) from None


def _in_arrows_types(values: np.ndarray) -> np.ndarray:
    """Arrow has only some of NumPy's units of time, and cuts fixed-width bytes at a zero."""
    if values.dtype.kind == "M":
        is_fine = np.datetime_data(values.dtype) in [("ms", 1), ("us", 1), ("ns", 1)]
        return values if is_fine else values.astype("datetime64[s]")
    return values.astype(object) if values.dtype.kind == "S" else values


def _from_cells(values: Any) -> ArrowColumn:
    try:
        array = pa.array(values, from_pandas=True)
    except _REFUSALS:
        return pa.array(list(map(_plain, values)), from_pandas=True)
    kind = array.type.value_type if pa.types.is_list(array.type) else array.type
    has_dates = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    return _exact_times(list(values), array) if has_dates and values.dtype == object else array


def _plain(cell: object) -> object:
    """What Arrow can take for one of the Python objects in a DataFrame."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind not in "OM":
        return cell.tolist()
    if isinstance(cell, list | tuple | np.ndarray):
        return list(map(_plain, cell))
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    if isinstance(cell, uuid.UUID):
        return str(cell)
    return cell.toArray().tolist() if isinstance(cell, _SparkVector) else cell


def _exact_times(cells: list[object], guess: ArrowColumn) -> ArrowColumn:
    """Arrow cuts all times to the unit of the first, and takes an integer among them for one."""
    is_list = pa.types.is_list(guess.type)
    singles = tf.nest.flatten(cells) if is_list else cells
    kinds = set(map(type, singles))
    if int in kinds:
        raise TypeError("times and integers")
    if not any(issubclass(kind, datetime.datetime) for kind in kinds):
        return guess
    # Only pandas' timestamps have nanoseconds.
    unit = "ns" if any(getattr(cell, "nanosecond", 0) > 0 for cell in singles) else "us"
    kind = pa.list_(pa.timestamp(unit)) if is_list else pa.timestamp(unit)
    return pa.array(list(map(_plain, cells)), kind, from_pandas=True)
