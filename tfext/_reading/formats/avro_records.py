"""From Avro's schemas and records to Arrow's."""

import decimal
import io
import itertools
from collections.abc import Collection
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa

from tfext._core.spelling import fold
from tfext._reading.formats import vectors
from tfext._reading.formats.arrays import offsets_of
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.texts import uuid_text
from tfext._reading.formats.unions import merge_branches

Schema = Any  # As in JSON: a type's name, a dict, or a list for a union.

_TYPES = {"null": pa.null(), "boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64()}
_TYPES |= {"float": pa.float32(), "double": pa.float64(), "enum": pa.string()}
_TIMES = {"date": pa.date32(), "time-millis": pa.time32("ms"), "time-micros": pa.time64("us")}
_TIMES |= {
    f"{local}timestamp-{name}": pa.timestamp(unit)
    for local in ("", "local-")
    for name, unit in [("millis", "ms"), ("micros", "us"), ("nanos", "ns")]
}


class RecordDecoder:
    """Decodes the fields that `keys` need."""

    def __init__(self, schema: Schema, keys: Collection[str]) -> None:
        if not isinstance(schema, dict) or schema["type"] != "record":
            raise DataError("holds single values, not records with named fields.")
        self._schema = schema
        parts = [fold(key).split(".") for key in keys]
        self._wanted = {".".join(path[: n + 1]) for path in parts for n in range(len(path))}
        self._named: dict[str, tuple[Schema, str]] = {}
        self._names = (f"T{number}" for number in itertools.count())
        # Records follow each other as an array's items do, so one call can decode them all.
        rows = self._record({"rows": {"type": "array", "items": self._raw(schema)}})
        self._rows = fastavro.parse_schema(rows)

    def decode(self, data: bytes, count: int) -> pa.RecordBatch:
        file = io.BytesIO()
        fastavro.schemaless_writer(file, "long", count)
        file.write(data + b"\0" * bool(count))
        file.seek(0)
        records: Any = fastavro.schemaless_reader(file, self._rows, None)
        if file.read(1):
            raise OSError("a block is longer than its records")
        return pa.RecordBatch.from_struct_array(self._array(records["rows"], self._schema, ""))

    def _record(self, fields: dict[str, Schema], name: str = "") -> Schema:
        listed = [{"name": key, "type": kind} for key, kind in fields.items()]
        return {"type": "record", "name": name or next(self._names), "fields": listed}

    def _raw(self, schema: Schema) -> Schema:
        """A schema of the same encoding, whose values fastavro gives as they are stored.

        Python's dates and text cannot hold every value, and a value does not tell its branch.
        """
        if isinstance(schema, list):
            if sum(branch != "null" for branch in schema) <= 1:
                return list(map(self._raw, schema))
            return [self._record({f"b{n}": self._raw(each)}) for n, each in enumerate(schema)]
        if isinstance(schema, str):
            name = self._named[schema][1] if schema in self._named else schema
            return "bytes" if name == "string" else name
        kind = schema["type"]
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return {"type": kind, part: self._raw(schema[part])}
        if kind not in ("record", "error", "enum", "fixed"):
            return self._raw(kind)
        self._named[schema["name"]] = schema, (name := next(self._names))
        if "fields" in schema:
            return self._record({f["name"]: self._raw(f["type"]) for f in schema["fields"]}, name)
        part = "symbols" if kind == "enum" else "size"
        return {"type": kind, "name": name, part: schema[part]}

    def _array(self, values: list[Any], schema: Schema, path: str) -> pa.Array:
        if isinstance(schema, list):
            present = [branch for branch in schema if branch != "null"] or ["null"]
            if len(present) == 1:
                return self._array(values, present[0], path)
            return self._union(values, schema, path)
        if isinstance(schema, str):
            schema = self._named[schema][0] if schema in self._named else {"type": schema}
        if "fields" in schema:
            fields = {field["name"]: field["type"] for field in schema["fields"]}
            return self._struct(values, fields, path)
        if schema["type"] not in ("array", "map"):
            return _scalars(values, schema)
        if schema["type"] == "array":
            items = [item for value in values if value for item in value]
            flat = self._array(items, schema["items"], path)
        else:
            items = [{"key": k, "value": v} for value in values if value for k, v in value.items()]
            flat = self._struct(items, {"key": "string", "value": schema["values"]}, path)
        lengths = np.array([len(value or ()) for value in values], np.int32)
        return pa.ListArray.from_arrays(offsets_of(lengths), flat)

    def _struct(self, values: list[Any], fields: dict[str, Schema], path: str) -> pa.Array:
        """Unwanted fields are there by name only, which also ends a type that holds itself."""
        is_vector = fields.keys() == vectors.PARTS.keys()
        members = []
        for name, kind in fields.items():
            inner = f"{path}.{fold(name)}".removeprefix(".")
            if inner in self._wanted or is_vector:
                cells = [value and value[name] for value in values]
                members.append(self._array(cells, kind, inner))
            else:
                members.append(pa.nulls(len(values)))
        if not members:
            return pa.nulls(len(values))
        return pa.StructArray.from_arrays(members, list(fields))

    def _union(self, values: list[Any], branches: list[Schema], path: str) -> pa.Array:
        parts, rows = [pa.nulls(values.count(None))], [n for n, v in enumerate(values) if not v]
        for number, branch in enumerate(branches):
            tag = f"b{number}"
            mine = [row for row, value in enumerate(values) if value and tag in value]
            parts.append(self._array([values[row][tag] for row in mine], branch, path))
            rows += mine
        return merge_branches(parts).take(np.argsort(rows))


def _scalars(values: list[Any], schema: Schema) -> pa.Array:
    kind, meaning = schema["type"], schema.get("logicalType")
    if meaning == "decimal" and kind in ("bytes", "fixed"):
        scale = schema.get("scale", 0)
        whole = (v if v is None else int.from_bytes(v, signed=True) for v in values)
        numbers = [n if n is None else decimal.Decimal(f"{n}e{-scale}") for n in whole]
        return pa.array(numbers, pa.decimal256(76, scale))
    if meaning == "uuid" and schema.get("size") == 16:
        return uuid_text(pa.array(values, pa.binary(16)))
    if meaning == "duration":
        return pa.nulls(len(values), pa.month_day_nano_interval())  # No column takes one.
    array = pa.array(values, _TYPES.get(kind, pa.binary()))
    time = _TIMES.get(meaning) if kind in ("int", "long") else None
    return array.view(time) if time and time.bit_width == array.type.bit_width else array
