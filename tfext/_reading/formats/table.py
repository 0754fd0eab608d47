"""DataFrames, Arrow tables and dicts of arrays."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfext._core import ArrowColumn, columns_of, fold, in_memory, is_pandas, to_arrow
from tfext._reading.formats.errors import DataError, find_fields
from tfext._reading.formats.format import Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.nested import Projection, names_of
from tfext._reading.formats.totals import FOOTER_ROWS, count_stored_totals

_BATCH_ROWS = 16_384


def select_columns(source: Any, keys: Sequence[str]) -> pa.Table:
    """Returns the columns that are or hold `keys`. A DataFrame's named index counts among them."""
    source = in_memory(source)
    if isinstance(source, pa.Table):  # With its fields' metadata, which may name their types.
        return source.select(_holding(keys, source.schema.names))
    columns = columns_of(source)
    if is_pandas(source):
        levels = [name for name in source.index.names if name is not None and name not in source]
        columns += [(name, source.index.get_level_values(name)) for name in levels]
    names = [str(name) for name, _ in columns]
    return table_of_columns(
        {names[at]: _column(names[at], columns[at][1]) for at in _holding(keys, names)}
    )


def table_of_columns(columns: Mapping[str, pa.Array]) -> pa.Table:
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        (count, name), (other_count, other) = list(lengths.items())[:2]
        raise DataError(
            f"{name!r} has {count:,} rows, but {other!r} has {other_count:,}. Give one entry for "
            "each row."
        )
    return pa.table(columns)


def count_totals(source: Any) -> int:
    """How many last rows of a table are totals, as all its columns and a DataFrame's index tell."""
    cells = [values for _, values in columns_of(source)]
    if is_pandas(source):
        levels = map(source.index.get_level_values, range(source.index.nlevels))
        cells = [level for level in levels if level.dtype.kind == "O"] + [c.iloc for c in cells]

    with contextlib.suppress(TypeError, LookupError):  # What is not being read may be anything.
        if not isinstance(source, Mapping) or len(set(map(len, cells))) == 1:
            types = (_any_column(values[-FOOTER_ROWS:]).type for values in cells)
            return count_stored_totals(cells, types, lambda values, rows: _any_column(values[rows]))
    return 0


def _any_column(values: Any) -> ArrowColumn:
    """A column in Arrow. Of one that has several types, such as ids and `Total`, the words."""
    try:
        return to_arrow("", values)
    except ValueError:
        return pa.array([cell if isinstance(cell, str) else None for cell in values], pa.string())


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


def _column(name: str, values: object) -> ArrowColumn:
    try:
        return to_arrow(name, values)
    except ValueError as error:
        raise DataError(error) from None


class TableDecoder(Decoder):
    """Reads the columns of a table in memory that hold `keys`."""

    def __init__(self, source: object, keys: Sequence[str]) -> None:
        self._source = in_memory(source)
        self._table = select_columns(self._source, keys)

    def leave_out_totals(self) -> None:
        self._table = self._table[: len(self._table) - count_totals(self._source)]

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
