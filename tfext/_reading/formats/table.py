"""DataFrames, Arrow tables and dicts of arrays."""

import datetime
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core.spelling import fold
from tfext._core.times import fit_for_arrow
from tfext._reading.formats.decoder import Block, Decoder, Keys, Piece, Pruning, even_ranges
from tfext._reading.formats.errors import DataError, find_fields, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.format import Format
from tfext._reading.formats.nested import Projection, names_of

_BATCH_ROWS = 16_384
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)


def is_table(source: Any) -> bool:
    # By its methods, so that pandas need not be installed.
    return isinstance(source, pa.Table | pa.RecordBatch | Mapping) or (
        hasattr(source, "iloc") and hasattr(source, "columns")
    )


def select(source: Any, keys: Sequence[str]) -> pa.Table:
    """Returns the columns that are or hold `keys`. A DataFrame's named index counts among them."""
    if isinstance(source, pa.Table | pa.RecordBatch):
        return pa.table(source).select(_holding(keys, source.schema.names))
    if isinstance(source, Mapping):
        pairs = [(str(name), values) for name, values in source.items()]
        pairs = [pairs[at] for at in _holding(keys, [name for name, _ in pairs])]
        return of_columns({name: to_arrow(name, values) for name, values in pairs})
    levels = [name for name in source.index.names if name is not None and name not in source]
    names = [str(name) for name in [*source.columns, *levels]]
    positions, width = _holding(keys, names), len(source.columns)
    series = [
        source.iloc[:, at] if at < width else source.index.to_frame()[levels[at - width]]
        for at in positions
    ]
    names = [names[position] for position in positions]
    return pa.table(list(map(to_arrow, names, series)), names=names)


def of_columns(columns: Mapping[str, pa.Array]) -> pa.Table:
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        (count, name), (other_count, other) = list(lengths.items())[:2]
        raise DataError(
            f"{name!r} has {count:,} rows, but {other!r} has {other_count:,}. Give one entry for "
            "each row."
        )
    return pa.table(columns)


def column_names(source: Any) -> list[str]:
    if isinstance(source, pa.Table | pa.RecordBatch):
        return source.schema.names
    return [str(name) for name in source]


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


def to_arrow(name: str, series: Any) -> pa.Array:
    """A Series, an array of any rank or a list, with a value or a list for each row."""
    if isinstance(series, pa.Array | pa.ChunkedArray):
        return series
    series = series.numpy() if isinstance(series, tf.Tensor) else series
    series = series.to_list() if isinstance(series, tf.RaggedTensor) else series
    is_unordered = isinstance(series, Mapping | Set)
    if is_unordered or np.isscalar(series) or not hasattr(series, "__len__"):
        fix = "Give an array or a list, with one entry a row, as a frame's to_dict('list') does."
        raise DataError(f"{name!r} is {series!r:.60}. {fix}")
    if isinstance(series, list | tuple):
        series = np.fromiter(series, object, len(series))
    if isinstance(series, np.ndarray) and series.ndim > 1:
        values = to_arrow(name, series.reshape(-1, *series.shape[2:]))
        if series.shape[1] == 1 and series.ndim == 2:
            return values
        return pa.FixedSizeListArray.from_arrays(values, series.shape[1])
    if isinstance(series, np.ndarray) and series.dtype.kind in "MS":
        series = fit_for_arrow(series) if series.dtype.kind == "M" else series.astype(object)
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
        raise DataError(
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
    """Stands for the format of a table in memory, which has no files to read."""

    def schema(self, file: File) -> None:
        return None

    def chunks(self, file: File, keys: Sequence[str]) -> list[pa.RecordBatch]:
        return []

    def _at(self, path: Any, keys: Sequence[str]) -> Decoder:
        return TableDecoder(path)


class TableDecoder(Decoder):
    """Reads a table from `select`. Its pieces are ranges of rows."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def field_names(self) -> list[str]:
        return names_of(self._table.schema)

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        return Projection(self._table.schema, keys).schema

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[Block]:
        table = self._table[piece.start : piece.stop] if piece else self._table
        project = Projection(table.schema, list(keys))
        return (Block(batch) for rows in table.to_batches(_BATCH_ROWS) for batch in project(rows))

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        ranges = even_ranges(len(self._table), count)
        return [Piece(rows.start, rows.stop, len(rows), len(rows)) for rows in ranges]

    def num_rows(self) -> int:
        return len(self._table)
