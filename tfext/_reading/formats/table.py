"""DataFrames, Arrow tables and dicts of arrays."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfext._core import frames
from tfext._core.frames import columns_of, is_pandas
from tfext._core.frames import is_table as is_table
from tfext._core.spelling import fold
from tfext._reading.formats.errors import DataError, find_fields
from tfext._reading.formats.format import Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.nested import Projection, names_of

_BATCH_ROWS = 16_384


def select(source: Any, keys: Sequence[str]) -> pa.Table:
    """Returns the columns that are or hold `keys`. A DataFrame's named index counts among them."""
    source = frames.in_memory(source)
    if isinstance(source, pa.Table):  # With its fields' metadata, which may name their types.
        return source.select(_holding(keys, source.schema.names))
    columns = columns_of(source)
    if is_pandas(source):
        levels = [name for name in source.index.names if name is not None and name not in source]
        columns += [(name, source.index.get_level_values(name)) for name in levels]
    names = [str(name) for name, _ in columns]
    return of_columns(
        {names[at]: to_arrow(names[at], columns[at][1]) for at in _holding(keys, names)}
    )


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
    return [str(name) for name, _ in columns_of(source)]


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


def to_arrow(name: str, values: Any) -> frames.ArrowColumn:
    try:
        return frames.to_arrow(name, values)
    except ValueError as error:
        raise DataError(error) from None


class TableDecoder(Decoder):
    """Reads a table from `select`."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def field_names(self) -> list[str]:
        return names_of(self._table.schema)

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        return Projection(self._table.schema, keys).schema

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        project = Projection(self._table.schema, list(keys))
        for rows in self._table.to_batches(_BATCH_ROWS):
            yield from map(RowBlock, project(rows))

    def num_rows(self) -> int:
        return len(self._table)
