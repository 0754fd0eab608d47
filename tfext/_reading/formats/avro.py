"""Avro files, by way of tensorflow-io."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfext._compat import tensorflow_io
from tfext._reading.formats import files
from tfext._reading.formats.avro_records import decode
from tfext._reading.formats.format import Fault, Format, Keys, Reject, find_fields
from tfext._reading.formats.records import iterate

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_CODECS = ["null", "deflate", "snappy"]
_BATCH_ROWS = 4096
_BATCH_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Avro(Format):
    """Avro container files: plain, deflate or snappy. Needs the extra `io`.

    A field may be a number, a boolean, text, an enum, an array of those, or a union of one of
    those with null. Logical types, such as dates, read as the numbers that store them. Fields of
    other types may be present as long as no column asks for them.

    >>> tfext.data.Avro()  # Pass it as `format` where the files' names do not end in .avro.
    Avro()
    """

    _suffixes = ("avro",)

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema:
        tensorflow_io.load()
        with files.open_file(path) as file:
            return _select([], _read_header(file)[0], keys).schema

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        with files.open_file(path) as file:
            schema, sync = _read_header(file)
            # tensorflow-io ends in silence where a file is cut off.
            expected = _count_records(file, sync)
            rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * expected // file.size()))
        if not expected:
            return
        records = tensorflow_io.load().experimental.columnar.AvroRecordDataset([path])
        for batch in iterate(records.batch(rows).prefetch(1)):
            expected -= len(batch)
            yield _select(batch.numpy(), schema, list(keys))
        if expected:
            raise Fault(f"is damaged: {expected:,} of its records cannot be read.")


def _select(records: Any, schema: Any, keys: Sequence[str]) -> pa.RecordBatch:
    # tensorflow-io's own decoders refuse either nulls or arrays, and real files have both.
    positions = find_fields(keys, [field["name"] for field in schema["fields"]])
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    columns = decode(b"".join(records), np.cumsum(lengths) - lengths, schema)
    return pa.record_batch([columns[position] for position in positions], names=list(keys))


def _read_header(file: Any) -> tuple[Any, bytes]:
    """Returns the schema of the records, and the marker that follows each block of them."""
    if file.read(len(_MAGIC)) != _MAGIC:
        raise Fault("is not an Avro container file.")
    metadata = {}
    while count := _read_long(file):
        if count < 0:
            _read_long(file)
        for _ in range(abs(count)):
            key = _read_bytes(file, _read_long(file))
            metadata[key] = _read_bytes(file, _read_long(file))
    codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
    if codec not in _CODECS:
        raise Fault(f"is compressed with {codec:.20}, and tensorflow-io reads only {_CODECS}.")
    try:
        schema = json.loads(metadata.get(b"avro.schema", b""))
    except (ValueError, RecursionError):
        raise Fault("has a damaged schema.") from None
    if not isinstance(schema, dict) or schema.get("type") != "record":
        raise Fault("holds single values, not records with named fields.")
    return schema, _read_bytes(file, _SYNC_BYTES)


def _count_records(file: Any, sync: bytes) -> int:
    total, size = 0, file.size()
    while file.tell() < size:
        total += _read_long(file)
        file.seek(min(max(_read_long(file), 0) + file.tell(), size))
        if _read_bytes(file, _SYNC_BYTES) != sync:
            raise OSError("a block does not end with the file's marker")
    return total


def _read_bytes(file: Any, count: int) -> bytes:
    if not 0 <= count <= file.size() - file.tell():
        raise EOFError("it ends too soon")
    return file.read(count)


def _read_long(file: Any) -> int:
    value = 0
    for shift in range(0, 70, 7):
        [byte] = _read_bytes(file, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return (value >> 1) ^ -(value & 1)
