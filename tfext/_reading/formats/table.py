"""DataFrames and Arrow tables."""

import datetime
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfext._core.spelling import fold
from tfext._reading.formats.format import Fault, Format, Keys, Reject, find_fields, reason
from tfext._reading.formats.nested import Projection

_BATCH_ROWS = 16_384
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)


def is_table(source: Any) -> bool:
    # By its methods, so that pandas need not be installed.
    return isinstance(source, pa.Table | pa.RecordBatch) or (
        hasattr(source, "iloc") and hasattr(source, "columns")
    )


def select(source: Any, keys: Sequence[str]) -> pa.Table:
    """Returns the columns that are or hold `keys`. A DataFrame's named index counts among them."""
    if isinstance(source, pa.Table | pa.RecordBatch):
        return pa.table(source).select(_holding(keys, source.schema.names))
    levels = [name for name in source.index.names if name is not None and name not in source]
    names = [str(name) for name in [*source.columns, *levels]]
    positions, width = _holding(keys, names), len(source.columns)
    series = [
        source.iloc[:, at] if at < width else source.index.to_frame()[levels[at - width]]
        for at in positions
    ]
    names = [names[position] for position in positions]
    return pa.table(list(map(_to_arrow, names, series)), names=names)


def _holding(keys: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where the columns are that have a key's name or, failing that, its part before a dot."""
    known = set(map(fold, names))
    inside = [key for key in keys if "." in key and fold(key) not in known]
    outer = {
        key: [at for at, name in enumerate(names) if fold(key).startswith(f"{fold(name)}.")]
        for key in inside
    }
    whole = find_fields([key for key in keys if not outer.get(key)], names)
    return sorted({*whole, *itertools.chain(*outer.values())})


def _to_arrow(name: str, series: Any) -> pa.Array:
    try:
        try:
            array = pa.array(series, from_pandas=True)
        except _REFUSALS:
            return pa.array(list(map(_plain, series)), from_pandas=True)
        has_dates = pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)
        return (
            _exact_times(series.tolist(), array) if has_dates and series.dtype == object else array
        )
    except _REFUSALS as error:
        raise Fault(
            f"the values of {name!r} are not of one type ({reason(error)}). Convert them first, "
            "for example with astype('string')."
        ) from None


def _plain(cell: object) -> object:
    """What Arrow can take for one of the Python objects in a DataFrame."""
    cell = cell.toArray() if hasattr(cell, "toArray") else cell  # A vector of Spark ML.
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    return str(cell) if isinstance(cell, uuid.UUID) else cell


def _exact_times(cells: list[object], guess: pa.Array) -> pa.Array:
    """Arrow cuts all times to the unit of the first, and takes an integer among them for one."""
    kinds = set(map(type, cells))
    if int in kinds:
        raise TypeError("times and integers")
    if not any(issubclass(kind, datetime.datetime) for kind in kinds):
        return guess
    unit = "ns" if any(getattr(cell, "nanosecond", 0) > 0 for cell in cells) else "us"
    return pa.array(list(map(_plain, cells)), pa.timestamp(unit), from_pandas=True)


class Table(Format):
    """Reads a table from `select` in the place of a file."""

    def _schema(self, path: pa.Table, keys: Sequence[str]) -> pa.Schema:
        return Projection(path.schema, keys).schema

    def _batches(self, path: pa.Table, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        project = Projection(path.schema, list(keys))
        return (batch for rows in path.to_batches(_BATCH_ROWS) for batch in project(rows))

    def _count(self, path: pa.Table) -> int:
        return len(path)
