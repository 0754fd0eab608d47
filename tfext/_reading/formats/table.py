"""DataFrames and Arrow tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tfext._reading.formats.format import Fault, Format, Keys, Reject, find_fields, reason

_BATCH_ROWS = 16_384


def is_table(source: Any) -> bool:
    # By its methods, so that pandas need not be installed.
    return isinstance(source, pa.Table | pa.RecordBatch) or (
        hasattr(source, "iloc") and hasattr(source, "columns")
    )


def select(source: Any, keys: Sequence[str]) -> pa.Table:
    """Returns the columns named by `keys`. A DataFrame's named index counts among its columns."""
    if isinstance(source, pa.Table | pa.RecordBatch):
        columns = [source.column(at) for at in find_fields(keys, source.schema.names)]
        return pa.table(columns, names=list(keys))
    levels = [name for name in source.index.names if name is not None and name not in source]
    positions = find_fields(keys, [str(name) for name in [*source.columns, *levels]])
    width = len(source.columns)
    series = [
        source.iloc[:, at] if at < width else source.index.to_frame()[levels[at - width]]
        for at in positions
    ]
    return pa.table(list(map(_to_arrow, keys, series)), names=list(keys))


def _to_arrow(key: str, series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise Fault(
            f"the values of {key!r} are not of one type ({reason(error)}). Convert them first, "
            "for example with astype('string')."
        ) from None


class Table(Format):
    """Reads a table from `select` in the place of a file."""

    def _schema(self, path: pa.Table, keys: Sequence[str]) -> pa.Schema:
        return path.select(keys).schema

    def _batches(self, path: pa.Table, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        return iter(path.select(list(keys)).to_batches(_BATCH_ROWS))

    def _count(self, path: pa.Table) -> int:
        return len(path)
