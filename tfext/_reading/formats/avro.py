"""Avro files, by way of fastavro."""

import contextlib
import dataclasses
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import fastavro
import pyarrow as pa
import tensorflow as tf

from tfext._reading.formats import files
from tfext._reading.formats.arrays import element_type, is_list, lists_like
from tfext._reading.formats.avro_records import RecordConverter, Schema
from tfext._reading.formats.decoder import UNIT, Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.errors import DataError, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat
from tfext._reading.formats.nested import Projection, names_of

_MAGIC = b"Obj\x01"
_BATCH_ROWS = 4096
_MAX_DEPTH = 6  # Of records within records, since a type may hold itself.
_BATCH_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Avro(BuiltInFormat):
    """Avro container files: plain, deflate, snappy, zstandard, bzip2 or xz.

    The fields of a record are named with a dot, as in `user.age`, and each value of a union is read
    by its own type. Dates and times are text for a string column, and otherwise the numbers that
    store them.

    >>> tfext.data.Avro()  # Pass it as `format` where the files' names do not end in .avro.
    Avro()
    """

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return AvroDecoder(file)


class AvroDecoder(Decoder):
    """Reads one Avro file."""

    def __init__(self, file: File) -> None:
        self._path = file.path

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        with _open(self._path) as (_, blocks):
            empty = RecordConverter(blocks.writer_schema, keys)([])
            [batch] = Projection(empty.schema, keys)(empty)
        return _with_counts(batch, keys).schema

    def field_names(self) -> list[str]:
        with _open(self._path) as (file, blocks):
            names: list[str] = []
            for _ in range(_MAX_DEPTH):  # A converter gives only the names within what is wanted.
                names = names_of(RecordConverter(blocks.writer_schema, names)([]).schema)
            return names

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        numeric = [key for key, dtype in keys.items() if dtype != tf.string]
        with _open(self._path) as (file, blocks):
            convert = RecordConverter(blocks.writer_schema, keys)
            project = Projection(convert([]).schema, list(keys))
            for records in _records(file, blocks):
                for batch in project(convert(records)):
                    yield RowBlock(_with_counts(batch, numeric))

    def estimate_rows(self) -> float:
        size = files.size_of(self._path)
        with _open(self._path) as (_, blocks):
            sizes = [(each.num_records, each.size) for each in itertools.islice(blocks, 16)]
        return size * sum(rows for rows, _ in sizes) / (sum(each for _, each in sizes) or 1)


def _with_counts(batch: pa.RecordBatch, keys: Sequence[str]) -> pa.RecordBatch:
    """Replaces the times among `keys` by the numbers that store them, and notes their unit."""

    def counts(times: pa.Array) -> pa.Array:
        if is_list(times.type):
            return lists_like(times, counts(times.flatten()))
        return times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())

    for key in keys:
        kind = element_type(batch[key].type)
        if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
            numbers = counts(batch[key])
            field = pa.field(key, numbers.type, metadata={UNIT: str(kind)})
            batch = batch.set_column(batch.schema.get_field_index(key), field, numbers)
    return batch


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[IO[bytes], fastavro.block_reader]]:
    with files.open_file(path) as unbuffered:
        if unbuffered.read(len(_MAGIC)) != _MAGIC:
            raise DataError("is not an Avro container file.")
        unbuffered.seek(0)
        file = io.BufferedReader(unbuffered, 1 << 18)
        try:
            # Given any `reader_schema`, fastavro lets pass the bad defaults of older writers.
            yield file, fastavro.block_reader(file, reader_schema="null")
        except DataError:
            raise
        except Exception as error:  # Bad bytes surface in fastavro as errors of a dozen types.
            raise OSError(reason(error) or "it ends too soon") from None


def _records(file: IO[bytes], blocks: fastavro.block_reader) -> Iterator[list[Any]]:
    """Yields the records of several blocks at a time, with their values as they are stored."""
    record = json.loads(blocks.metadata["avro.schema"], object_hook=_plain)
    array = fastavro.parse_schema({"type": "array", "items": record})
    records: list[Any] = []
    size, end = 0, file.tell()
    for block in blocks:
        # A block's records follow each other as an array's items do, so one call decodes them.
        data = io.BytesIO()
        fastavro.schemaless_writer(data, "long", block.num_records)
        data.write(block.bytes_.getvalue() + b"\0")  # type: ignore[attr-defined]
        data.seek(0)
        items: Any = fastavro.schemaless_reader(
            data, array, None, handle_unicode_errors="surrogateescape"
        )
        if items and data.read(1):
            raise OSError("a block is longer than its records")
        records += items
        size, end = size + data.tell(), file.tell()
        if len(records) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield records
            records, size = [], 0
    if file.tell() != end:  # fastavro takes a cut within a block's count for the end.
        raise EOFError
    yield records


def _plain(schema: dict[str, Schema]) -> Schema:
    """Without defaults, and without logical types, since Python's dates cannot hold all values."""
    return {key: value for key, value in schema.items() if key not in ("default", "logicalType")}
