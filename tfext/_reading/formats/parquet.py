"""Parquet files."""

import contextlib
import dataclasses
import functools
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from tfext._core.arguments import words
from tfext._core.spelling import fold
from tfext._reading.formats import files
from tfext._reading.formats.format import Format, Keys, Reject
from tfext._reading.formats.parquet_columns import Columns

_BATCH_ROWS = 8192
_BATCH_BYTES = 8 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parquet(Format):
    """Parquet files, read a few pages at a time.

    A list is a multi-valued field. A folder named `key=value` on a file's path, as Spark and Hive
    write partitions, supplies a text field that the file itself lacks.

    Args:
        missing: Text that means the same as null, such as the `"nan"` that `astype(str)` leaves.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pa.table({"city": ["Ulm", "nan"]}), "trips.parquet")
    >>> parquet = tfext.data.Parquet(missing=["nan"])
    >>> [batch] = tfext.data.read("trips.parquet", [], keep=["city"], format=parquet)
    >>> batch["city"].numpy().tolist()
    [[b'Ulm'], [b'']]
    """

    _suffixes = ("parquet", "parq", "pq")

    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        words("missing", self.missing)

    def _words_for_missing(self) -> Sequence[str]:
        return self.missing

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema:
        with _open(path) as (file, reopen):
            partitions = _partitions(path, file.schema_arrow.names, keys)
            stored = Columns(file, [key for key in keys if key not in partitions], reopen).schema
        return pa.schema((k, pa.string()) if k in partitions else stored.field(k) for k in keys)

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with _open(path) as (file, reopen):
            partitions = _partitions(path, file.schema_arrow.names, keys)
            stored = Columns(file, [key for key in keys if key not in partitions], reopen)
            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for group in range(file.num_row_groups):
                sizes = file.metadata.row_group(group)
                fitting = _BATCH_BYTES * sizes.num_rows // max(sizes.total_byte_size, 1)
                rows = max(1, min(_BATCH_ROWS, fitting))
                for batch in stored.batches(rows, group):
                    columns = [
                        pa.repeat(partitions[key], len(batch)) if key in partitions else batch[key]
                        for key in keys
                    ]
                    yield pa.record_batch(columns, names=list(keys))

    def _count(self, path: str) -> int:
        with _open(path) as (file, _):
            return file.metadata.num_rows


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[pyarrow.parquet.ParquetFile, Callable[..., Any]]]:
    with files.open_file(path) as file:
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        reopen = functools.partial(pyarrow.parquet.ParquetFile, file, **options)
        yield reopen(), reopen


def _partitions(path: str, stored: Sequence[str], keys: Collection[str]) -> dict[str, pa.Scalar]:
    taken = set(map(fold, stored))
    folders = {
        fold(key): pa.scalar(
            None if text == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(text),
            pa.string(),
        )
        for key, text in re.findall(r"([^/\\=]+)=([^/\\]*)[/\\]", path)
        if fold(key) not in taken
    }
    return {key: folders[fold(key)] for key in keys if fold(key) in folders}
