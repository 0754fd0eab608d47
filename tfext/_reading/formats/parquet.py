"""Parquet files."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tfext._core.arguments import words
from tfext._core.spelling import fold
from tfext._reading.formats import files
from tfext._reading.formats.format import Bounds, DataError, Format, Keys, Pruning, Reject
from tfext._reading.formats.nested import members_of, names_of
from tfext._reading.formats.parquet_bounds import bounds, memory
from tfext._reading.formats.parquet_columns import Columns

Reopen = Callable[..., ParquetFile]
# Arrow 17 garbles values behind a buffer, in silence. Without one it holds a column's whole chunk.
_BUFFER_BYTES = 1 << 16 if pa.cpp_version_info.major >= 18 else 0
_BATCH_ROWS = 8192
_BATCH_BYTES = 8 << 20
_FIELD_BYTES = 16 << 10  # Each field of each batch takes time, so more fields get larger batches.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parquet(Format):
    """Parquet files, read a few pages at a time; with Arrow 17, a row group at a time.

    A list is a multi-valued field, and a struct's fields are named with a dot, as in `user.age`.

    Args:
        missing: Text that means the same as null, such as the `"nan"` that `astype(str)` leaves.
        optional: Fields that some files lack, such as those written before the field existed.
            They are absent in the rows of those files.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pa.table({"city": ["Ulm", "nan"]}), "trips.parquet")
    >>> parquet = tfext.data.Parquet(missing=["nan"])
    >>> [batch] = tfext.data.read("trips.parquet", [], keep=["city"], format=parquet)
    >>> batch["city"].numpy().tolist()
    [[b'Ulm'], [b'']]
    """

    _suffixes = ("parquet", "parq", "pq")

    missing: Sequence[str] = ()
    optional: Sequence[str] = ()

    def __post_init__(self) -> None:
        words("missing", self.missing)
        words("optional", self.optional)

    def _words_for_missing(self) -> Sequence[str]:
        return self.missing

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema:
        with _open(path) as (file, reopen):
            stored = self._columns(file, keys, reopen).schema
        return pa.schema(stored.field(k) if k in stored.names else (k, pa.null()) for k in keys)

    def _names(self, path: str) -> list[str]:
        with _open(path) as (file, _):
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            return [name for name in names_of(file.schema_arrow) if name not in index]

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        return self._pruned(path, keys, reject, None)

    def _pruned(
        self, path: str, keys: Keys, reject: Reject, pruning: Pruning | None
    ) -> Iterator[pa.RecordBatch | int]:
        with _open(path) as (file, reopen):
            stored = self._columns(file, keys, reopen)
            lacking = keys.keys() - stored.schema.names
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            wanted = [True] * len(groups)
            if pruning:
                wanted = pruning.may_match(
                    stored.schema, [*bounds(file, stored.schema, pruning.keys)]
                )
            # One row group at a time, since Arrow keeps what it has read until its reader ends.
            for number, group in enumerate(groups):
                if not wanted[number]:
                    yield group.num_rows
                    continue
                size = max(_BATCH_BYTES, _FIELD_BYTES * len(keys))
                fitting = size * group.num_rows // max(group.total_byte_size, 1)
                left = group.num_rows
                for batch in stored.batches(max(1, min(_BATCH_ROWS, fitting)), number):
                    left -= len(batch)
                    for key in lacking:
                        batch = batch.append_column(key, pa.nulls(len(batch)))
                    yield batch
                if left:
                    raise OSError(f"a row group ends {left:,} rows early")

    def _footprint(self, path: str, keys: Sequence[str]) -> tuple[int, dict[str, Bounds]]:
        with _open(path) as (file, reopen):
            if not file.num_row_groups:
                return 0, {}
            schema = self._columns(file, keys, reopen).schema
            return memory(file, schema.names), next(bounds(file, schema, keys))

    def _columns(self, file: ParquetFile, keys: Collection[str], reopen: Reopen) -> Columns:
        """The reader of the keys, but for the optional ones that the file lacks."""
        names = {fold(".".join(member.path)) for member in members_of(file.schema_arrow)}
        optional = tuple(f"{fold(name)}." for name in self.optional)
        lacking = [key for key in keys if fold(key) not in names]
        needed = [key for key in lacking if not f"{fold(key)}.".startswith(optional)]
        try:
            return Columns(file, [k for k in keys if k in needed or k not in lacking], reopen)
        except DataError as fault:
            if not needed:
                raise
            raise DataError(
                f"{fault} If only some files have it, pass "
                f"format=Parquet(optional={[*self.optional, *needed]})."
            ) from None

    def _count(self, path: str) -> int:
        with _open(path) as (file, _):
            return file.metadata.num_rows


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[ParquetFile, Reopen]]:
    with files.open_file(path) as file:
        options = {"pre_buffer": False, "page_checksum_verification": True}
        reopen = functools.partial(ParquetFile, file, buffer_size=_BUFFER_BYTES, **options)
        yield reopen(), reopen
