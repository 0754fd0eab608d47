"""Decodes Avro records into Arrow: one field at a time, for all records at once."""

from typing import Any

import numpy as np
import pyarrow as pa

from tfext._reading.formats.format import Fault
from tfext._reading.pipeline.convert import binary_array, offsets_of

_MAX_DEPTH = 32
_FIXED_WIDTH = {"boolean": "?", "float": "<f4", "double": "<f8"}


def decode(data: bytes, starts: np.ndarray, schema: Any) -> list[pa.Array]:
    """Returns each field of the records that begin at `starts` in `data`."""
    decoder = _Decoder(data, starts)
    decoder.define(schema)
    rows = np.arange(len(starts))
    return [decoder.read(field["type"], rows, 0) for field in schema["fields"]]


class _Decoder:
    """Keeps a position in each record. Every method reads one value from each of `rows`."""

    def __init__(self, data: bytes, starts: np.ndarray) -> None:
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)
        self._positions = starts.copy()
        self._named: dict[str, Any] = {}

    def define(self, schema: Any) -> None:
        """Notes the named types within `schema`, to which later fields may refer."""
        if isinstance(schema, dict) and schema["type"] in ("record", "enum", "fixed"):
            self._named[schema["name"].rpartition(".")[2]] = schema
        if isinstance(schema, dict):
            schema = [schema.get(part) for part in ("type", "fields", "items", "values")]
        for part in schema if isinstance(schema, list) else []:
            self.define(part)

    def read(self, schema: Any, rows: np.ndarray, depth: int) -> pa.Array:
        if depth > _MAX_DEPTH:
            raise Fault(f"its records nest deeper than the limit of {_MAX_DEPTH}.")
        if isinstance(schema, list):
            return self._union(schema, rows, depth)
        if isinstance(schema, str):
            schema = self._named.get(schema.rpartition(".")[2], {"type": schema})
        kind = schema["type"]
        if kind == "null":
            return pa.nulls(len(rows))
        if kind in ("int", "long"):
            return pa.array(self._longs(rows))
        if kind == "enum":
            return pa.array(schema["symbols"], pa.string()).take(self._longs(rows))
        if kind in ("string", "bytes", "fixed"):
            lengths = np.full(len(rows), schema["size"]) if kind == "fixed" else self._longs(rows)
            text = self._text(rows, lengths)
            return _opaque("decimal", rows) if schema.get("logicalType") == "decimal" else text
        if kind == "array":
            return self._array(schema["items"], rows, depth)
        if kind == "map":
            fields = [{"type": "string"}, {"type": schema["values"]}]
            self._array({"type": "record", "fields": fields}, rows, depth)
            return _opaque(kind, rows)
        if kind == "record":
            for field in schema["fields"] if len(rows) else []:
                self.read(field["type"], rows, depth + 1)
            return _opaque(kind, rows)
        dtype = np.dtype(_FIXED_WIDTH[kind])
        places = self._positions[rows, None] + np.arange(dtype.itemsize)
        self._positions[rows] += dtype.itemsize
        return pa.array(self._bytes[places].ravel().view(dtype))

    def _longs(self, rows: np.ndarray) -> np.ndarray:
        values = np.zeros(len(rows), np.uint64)
        unfinished = np.arange(len(rows))
        shift = 0
        while len(unfinished):
            byte = self._bytes[self._positions[rows[unfinished]]]
            self._positions[rows[unfinished]] += 1
            values[unfinished] |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
            unfinished, shift = unfinished[byte >= 0x80], shift + 7
        one = np.uint64(1)
        return (values >> one).astype(np.int64) ^ -(values & one).astype(np.int64)

    def _text(self, rows: np.ndarray, lengths: np.ndarray) -> pa.Array:
        starts = self._positions[rows]
        self._positions[rows] += lengths
        # The pieces between these edges are the values and the gaps between them, in turn.
        edges = np.append(0, np.stack([starts, starts + lengths], 1)).astype(np.int32)
        return binary_array(self._data, edges).take(np.arange(1, 2 * len(rows), 2))

    def _union(self, branches: list[Any], rows: np.ndarray, depth: int) -> pa.Array:
        chosen = self._longs(rows)
        present = [index for index, branch in enumerate(branches) if branch != "null"]
        values = [self.read(branches[i], rows[chosen == i], depth + 1) for i in present]
        if len(present) != 1:
            return _opaque("union", rows)
        valid = chosen == present[0]
        return values[0].take(pa.array(np.cumsum(valid) - 1, mask=~valid))

    def _array(self, items: Any, rows: np.ndarray, depth: int) -> pa.Array:
        unfinished, left = np.arange(len(rows)), np.zeros(len(rows), np.int64)
        pieces: list[pa.Array] = []
        owners = []
        while not pieces or len(unfinished):
            # Items come in counted blocks, the last one empty. A negative count precedes a size.
            due = unfinished[left[unfinished] == 0]
            counts = self._longs(rows[due])
            self._longs(rows[due[counts < 0]])
            left[due] = np.abs(counts)
            unfinished = unfinished[left[unfinished] > 0]
            left[unfinished] -= 1
            pieces.append(self.read(items, rows[unfinished], depth + 1))
            owners.append(unfinished)
        owner = np.concatenate(owners)
        values = pa.concat_arrays(pieces).take(np.argsort(owner, kind="stable"))
        return pa.ListArray.from_arrays(offsets_of(np.bincount(owner, minlength=len(rows))), values)


def _opaque(kind: str, rows: np.ndarray) -> pa.Array:
    """Stands for values that no column can take, so that asking for them names their type."""
    return pa.nulls(len(rows), pa.struct([(f"Avro {kind}", pa.null())]))
