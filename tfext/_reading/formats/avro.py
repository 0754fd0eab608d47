"""Avro files, by way of fastavro."""

import contextlib
import dataclasses
import decimal
import io
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any

import fastavro
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import fold, uuid_text
from tfext._reading.formats.arrays import element_type, is_list, lists_like, offsets_of
from tfext._reading.formats.errors import DataError, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.format import (
    UNIT,
    BuiltInFormat,
    Decoder,
    Keys,
    Piece,
    Pruning,
    RowBlock,
)
from tfext._reading.formats.nested import VECTOR_PARTS, Projection, names_of

_MAGIC = b"Obj\x01"
_BATCH_ROWS = 4096
_MAX_DEPTH = 6  # Of records within records, since a type may hold itself.
_BATCH_BYTES = 4 << 20

Schema = Any  # As in JSON: a type's name, a dict, or a list for a union.
Values = list[Any]  # As fastavro gives them: records as dicts, and all else as plain Python.
Branch = dict[str, Any]  # One type, which is no union and no mere name.

# What each type is in Python, and what it becomes in Arrow. The wider of two comes later.
_TYPES: dict[str, tuple[type, pa.DataType]] = {
    "boolean": (bool, pa.bool_()),
    "int": (int, pa.int32()),
    "long": (int, pa.int64()),
    "float": (float, pa.float32()),
    "double": (float, pa.float64()),
    "enum": (str, pa.string()),
    "string": (str, pa.string()),
    "fixed": (bytes, pa.binary()),
    "bytes": (bytes, pa.binary()),
}
_TIMES = {"date": pa.date32(), "time-millis": pa.time32("ms"), "time-micros": pa.time64("us")}
_TIMES |= {
    f"{local}timestamp-{name}": pa.timestamp(unit)
    for local in ("", "local-")
    for name, unit in [("millis", "ms"), ("micros", "us"), ("nanos", "ns")]
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Avro(BuiltInFormat):
    """Avro container files: plain, deflate, snappy, zstandard, bzip2 or xz.

    The fields of a record are named with a dot, as in `user.age`, and each value of a union is read
    by its own type. Dates and times are text for a string column, and otherwise the numbers that
    store them.

    Those numbers must have one unit in all files. A union of records has the fields of all of them.
    A union cannot be read if its values do not tell their type, as with dates and numbers.

    >>> tfext.data.Avro()  # Pass it as `format` where the files' names do not end in .avro.
    Avro()
    """

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return AvroDecoder(file)


class AvroDecoder(Decoder):
    """Reads one Avro file."""

    def __init__(self, file: File) -> None:
        self._file = file

    def schema(self, keys: Sequence[str]) -> pa.Schema:
        with _open(self._file) as (_, blocks):
            empty = _RecordConverter(blocks.writer_schema, keys)([])
            [batch] = Projection(empty.schema, keys)(empty)
        return _with_counts(batch, keys).schema

    def field_names(self) -> list[str]:
        with _open(self._file) as (_, blocks):
            return names_of(_RecordConverter(blocks.writer_schema, None)([]).schema)

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        numeric = [key for key, dtype in keys.items() if dtype != tf.string]
        with _open(self._file) as (file, blocks):
            convert = _RecordConverter(blocks.writer_schema, keys)
            project = Projection(convert([]).schema, list(keys))
            for records in _records(file, blocks):
                for batch in project(convert(records)):
                    yield RowBlock(_with_counts(batch, numeric))

    def estimate_rows(self) -> float:
        rows = size = 0
        with _open(self._file) as (_, blocks):
            for block in itertools.islice(blocks, 16):
                rows += block.num_records
                size += block.size
        return self._file.size() * rows / max(size, 1)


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
def _open(avro: File) -> Iterator[tuple[IO[bytes], fastavro.block_reader]]:
    with avro.open_stored() as unbuffered:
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


def _records(file: IO[bytes], blocks: fastavro.block_reader) -> Iterator[Values]:
    """Yields the records of several blocks at a time, with their values as they are stored."""
    record = json.loads(blocks.metadata["avro.schema"], object_hook=_plain)
    array = fastavro.parse_schema({"type": "array", "items": record})
    records: Values = []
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
    """A schema without defaults and logical types, since Python's dates cannot hold all values."""
    return {key: value for key, value in schema.items() if key not in ("default", "logicalType")}


class _RecordConverter:
    """Converts the fields that `keys` need, from records whose logical types were not applied.

    With None for `keys` it converts all, and gives null for those that cannot be read.
    """

    def __init__(self, schema: Schema, keys: Collection[str] | None) -> None:
        if not isinstance(schema, dict) or schema["type"] != "record":
            raise DataError("holds single values, not records with named fields.")
        self._schema, self._named = schema, _named_types(schema)
        self._wants_all = keys is None
        parts = [fold(key).split(".") for key in keys or ()]
        self._wanted = {".".join(path[: n + 1]) for path in parts for n in range(len(path))}

    def __call__(self, records: Values) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(self._array(records, self._schema, ""))

    def _branches(self, schema: Schema) -> list[Branch]:
        """The types that a value may have, besides null."""
        if isinstance(schema, list):
            return [branch for each in schema for branch in self._branches(each)]
        branch = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        return [] if branch["type"] == "null" else [branch]

    def _array(self, values: Values, schema: Schema, path: str) -> pa.Array:
        """The values of the field `path`. Those of a union are read each by its own type."""
        branches = self._branches(schema)
        if any(branch["type"] in ("array", "map") for branch in branches):
            return self._lists(values, branches, path)
        by_type: dict[type, list[Branch]] = {}
        for branch in branches:
            kind = dict if "fields" in branch else _TYPES[branch["type"]][0]
            by_type.setdefault(kind, []).append(branch)

        def convert(kind: type, values: Values) -> pa.Array:
            alike = by_type[kind]
            if kind is dict:
                return self._struct(values, alike, path)
            meanings = {(each.get("logicalType"), each.get("scale")) for each in alike}
            if len(meanings) > 1 and kind is not str:
                return self._ambiguous(values, path)
            return _scalars(values, alike)

        if len(by_type) < 2:
            return convert(next(iter(by_type)), values) if by_type else pa.nulls(len(values))
        code_of = {kind: code for code, kind in enumerate(by_type)}
        codes = np.array([code_of.get(type(value), 0) for value in values], np.int8)
        parts, places = [], np.zeros(len(values), np.int32)
        for kind, code in code_of.items():
            rows = np.flatnonzero(codes == code)
            parts.append(convert(kind, [values[row] for row in rows]))
            places[rows] = np.arange(len(rows))
        return pa.UnionArray.from_dense(pa.array(codes), pa.array(places), parts)

    def _lists(self, values: Values, branches: list[Branch], path: str) -> pa.Array:
        """A map is a list of keys and values, and a single value beside lists is a list of one."""
        has_map = any(branch["type"] == "map" for branch in branches)
        if has_map and any("fields" in branch for branch in branches):
            return self._ambiguous(values, path)

        def items(value: object) -> Values:
            if isinstance(value, list):
                return value
            if has_map and isinstance(value, dict):
                return [{"key": key, "value": each} for key, each in value.items()]
            return [] if value is None else [value]

        rows = list(map(items, values))
        flat = [item for row in rows for item in row]
        inner = self._array(flat, list(map(_item_schema, branches)), path)
        return pa.ListArray.from_arrays(offsets_of(np.array(list(map(len, rows)), np.int32)), inner)

    def _struct(self, values: Values, records: Sequence[Branch], path: str) -> pa.Array:
        """Has the fields of all `records`. Unwanted ones are null, which ends a recursive type."""
        fields: dict[str, list[Schema]] = {}
        for record in records:
            for field in record["fields"]:
                fields.setdefault(field["name"], []).append(field["type"])
        is_vector = fields.keys() == VECTOR_PARTS.keys()
        members = []
        for name, union in fields.items():
            inner = f"{path}.{fold(name)}".removeprefix(".")
            if is_vector or self._is_wanted(inner):
                cells = [value.get(name) if value else None for value in values]
                members.append(self._array(cells, union, inner))
            else:
                members.append(pa.nulls(len(values)))
        if not members:
            return pa.nulls(len(values))
        return pa.StructArray.from_arrays(members, list(fields))

    def _is_wanted(self, path: str) -> bool:
        return path.count(".") + 1 < _MAX_DEPTH if self._wants_all else path in self._wanted

    def _ambiguous(self, values: Values, path: str) -> pa.Array:
        if self._wants_all:
            return pa.nulls(len(values))
        raise DataError(
            f"{path!r} is a union whose values do not tell their own type, such as one of dates "
            "and numbers. Store each of those types in a field of its own."
        )


def _named_types(schema: Schema) -> dict[str, Branch]:
    """The records, enums and fixed types that a parsed schema defines, by their full names."""
    if isinstance(schema, str):
        return {}
    if isinstance(schema, list):
        return {name: each for branch in schema for name, each in _named_types(branch).items()}
    inner = [field["type"] for field in schema.get("fields", ())]
    inner += [schema[part] for part in ("items", "values") if part in schema]
    return _named_types(inner) | ({schema["name"]: schema} if "name" in schema else {})


def _item_schema(branch: Branch) -> Schema:
    if branch["type"] == "map":
        fields = [{"name": "key", "type": "string"}, {"name": "value", "type": branch["values"]}]
        return {"type": "record", "fields": fields}
    return branch["items"] if branch["type"] == "array" else branch


def _scalars(values: Values, branches: Sequence[Branch]) -> pa.Array:
    """Values of one type in Python, which all the `branches` give."""
    branch = max(branches, key=lambda branch: list(_TYPES).index(branch["type"]))
    python_type, arrow_type = _TYPES[branch["type"]]
    if python_type is str:
        return _texts(values)
    meaning = branch.get("logicalType", "")
    if meaning == "decimal" and python_type is bytes:
        scale = branch.get("scale", 0)
        whole = (v if v is None else int.from_bytes(v, signed=True) for v in values)
        numbers = [n if n is None else decimal.Decimal(f"{n}e{-scale}") for n in whole]
        return pa.array(numbers, pa.decimal256(76, scale))
    if meaning == "uuid" and branch.get("size") == 16:
        return uuid_text(pa.array(values, pa.binary(16)))
    if meaning == "duration":
        return pa.nulls(len(values), pa.month_day_nano_interval())  # No column takes one.
    array = pa.array(values, arrow_type)
    time = _TIMES.get(meaning) if python_type is int else None
    return array.view(time) if time and time.bit_width == arrow_type.bit_width else array


def _texts(values: list[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeError:  # Some writers put any bytes into a string.
        return pa.array([v and v.encode(errors="surrogateescape") for v in values], pa.binary())
