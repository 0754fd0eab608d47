"""Parquet files."""

import contextlib
import dataclasses
import re
import urllib.parse
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet

from tfext._core.arguments import words
from tfext._core.spelling import fold
from tfext._reading.formats import files
from tfext._reading.formats.format import Format, Keys, Reject, find_fields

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
        with _open(path) as file:
            stored = file.schema_arrow
        partitions = _partitions(path, stored.names)
        types = [*stored.types, *[pa.string()] * len(partitions)]
        positions = find_fields(keys, [*stored.names, *partitions])
        return pa.schema(zip(keys, [types[position] for position in positions], strict=True))

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with _open(path) as file:
            stored = file.schema_arrow.names
            partitions = _partitions(path, stored)
            available = [*stored, *partitions]
            names = [available[position] for position in find_fields(keys, available)]
            wanted = [name for name in dict.fromkeys(names) if name not in partitions]
            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for group in range(file.num_row_groups):
                sizes = file.metadata.row_group(group)
                fitting = _BATCH_BYTES * sizes.num_rows // max(sizes.total_byte_size, 1)
                rows = max(1, min(_BATCH_ROWS, fitting))
                for batch in file.iter_batches(rows, [group], wanted, use_threads=False):
                    columns = [
                        pa.repeat(partitions[name], len(batch))
                        if name in partitions
                        else batch[name]
                        for name in names
                    ]
                    yield pa.record_batch(columns, names=list(keys))

    def _count(self, path: str) -> int:
        with _open(path) as file:
            return file.metadata.num_rows


@contextlib.contextmanager
def _open(path: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    with files.open_file(path) as file:
        yield pyarrow.parquet.ParquetFile(
            file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        )


def _partitions(path: str, stored: Sequence[str]) -> dict[str, pa.Scalar]:
    taken = set(map(fold, stored))
    return {
        key: pa.scalar(
            None if text == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(text),
            pa.string(),
        )
        for key, text in re.findall(r"([^/\\=]+)=([^/\\]*)[/\\]", path)
        if fold(key) not in taken
    }
