"""A source of rows: its files, and the types that they store."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.spelling import fold
from tfext._reading.formats import table
from tfext._reading.formats.arrays import element_type, is_list
from tfext._reading.formats.discover import _format_of
from tfext._reading.formats.format import DataError, Format, error_context
from tfext._reading.formats.listing import list_files
from tfext._reading.pipeline.convert import with_lists
from tfext._reading.pipeline.part import Part
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.selection import Selection
from tfext._reading.pipeline.splits import key_text
from tfext._reading.pipeline.steps import column_type, end_to_end

_MAX_ASKED_FILES = 32


def scan(
    source: Any,
    fields: Mapping[str, Field],
    format: Format | None = None,
    selection: Selection | None = None,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that `read` would, once, in order, in batches of one schema.

    Each field has its own dtype (`binary` for strings), as a list where rows may hold several
    values. Whatever is absent is null; no default is filled in. Faults raise ValueError.
    """
    selection = selection or Selection()
    opened = Source(source, [field.key for field in fields.values()], format, selection)
    schema = opened.schema_for(fields)
    lists = [is_list(kind) for kind in schema.types]
    reader = Reader(fields, schema, opened.stored, selection.skip_bad_rows)
    return (
        with_lists(pa.record_batch(list(map(end_to_end, rows.columns)), schema.names), lists)
        for part in opened.parts
        for rows in reader.batches(part)
    )


def field_names(source: Any, format: Format | None, unwanted: Sequence[str]) -> list[str]:
    """The keys of the first file that has any, and of its folders, or those of a table.

    Columns of a table that are `unwanted` are named but not looked into, so they may hold anything.
    """
    if table.is_table(source):
        passed = set(map(fold, unwanted))
        names = table.column_names(source)
        [part] = _parts(source, [name for name in names if fold(name) not in passed], format)
        return part.format._names(part.location) + [n for n in names if fold(n) in passed]
    parts = _parts(source, [], format)
    for part in parts:
        with error_context(part.name):
            if names := part.format._names(part.location) if part.size else []:
                known = set(map(fold, names))
                return names + [k for k in dict.fromkeys(part.folder_keys) if fold(k) not in known]
    raise _all_empty(parts)


class Source:
    """The files or the table that a selection reads `keys` from.

    Attributes:
        parts: Those of its shard, but for the ones whose folders rule out a match.
        first: The first of all shards that is not empty.
        stored: The types that it stores or, for a field that it lacks, that a later one does.
    """

    def __init__(
        self, source: Any, keys: Sequence[str], format: Format | None, selection: Selection
    ) -> None:
        everything = _parts(source, list(dict.fromkeys([*keys, *selection.keys])), format)
        where, parts = selection.where, everything
        if where:
            parts = where.prune(everything)
            # A folder may have the name of a field and mean something else.
            if other := _contradicted(_first(parts or everything)[0], where.keys):
                parts = where.prune(everything, ignored=other)
            if not parts:
                warnings.warn(f"`where` matches no folder of {source!s:.200}.", stacklevel=4)
        self.first, self.stored = _first(parts or everything)
        supplied = frozenset(self.first.supplied)
        parts = [dataclasses.replace(part, never_stored=supplied) for part in parts]
        self._complete(parts)
        with error_context(self.first.name):
            for each in selection.filters:
                each.check(self.first, self.stored)
        self.parts = selection.assign(parts)

    def schema_for(self, fields: Mapping[str, Field]) -> pa.Schema:
        with error_context(self.first.name):
            return pa.schema(
                (name, column_type(field, self.stored.field(field.key).type))
                for name, field in fields.items()
            )

    def _complete(self, parts: list[Part]) -> None:
        """Takes the types that the first file does not tell from others, the newest first."""
        for part in parts[: 0 : -(len(parts) // _MAX_ASKED_FILES + 1)]:
            untold = [field.name for field in self.stored if element_type(field.type) == pa.null()]
            if not untold:
                return
            with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
                if later := part.schema():
                    self.stored = pa.schema(
                        later.field(f.name) if f.name in untold else f for f in self.stored
                    )


def _parts(source: Any, keys: list[str], format: Format | None) -> list[Part]:
    if format is not None and not isinstance(format, Format):
        raise ValueError(
            "`format` must be tfext.data.Csv(...), Parquet(), TFRecord(...) or Avro(). "
            f"Received: format={format!r}"
        )
    if not table.is_table(source):
        return [
            Part(path, path, format or _format_of(path), size, keys)
            for path, size in list_files(source)
        ]
    if format is not None:
        raise ValueError("`format` describes files, and `source` is a table in memory.")
    name = f"the {type(source).__name__}"
    with error_context(name):
        return [Part(name, table.select(source, keys), table.Table(), 1, keys)]


def _first(parts: list[Part]) -> tuple[Part, pa.Schema]:
    for part in parts:
        if (stored := part.schema()) is not None:
            return part, stored
    raise _all_empty(parts)


def _all_empty(parts: list[Part]) -> ValueError:
    others = ", and so is every other file" * (len(parts) > 1)
    return ValueError(f"{parts[0].name} is empty{others}.")


def _contradicted(part: Part, keys: Sequence[str]) -> list[str]:
    """The keys that a file's first rows hold with other values than its folders give them."""
    both = {k: text for k, text in part.folder_values(keys).items() if k not in part.supplied}
    if not both:
        return []
    own = dict.fromkeys([key for key in part.keys if key not in part.supplied], tf.string)
    with error_context(part.name):
        rows = next(filter(len, part.format._batches(part.location, own, lambda _: None)), None)
    if rows is None:
        return list(both)

    def texts(key: str, column: pa.Array) -> set[bytes]:
        return set(key_text(column, key, part.format, {}).unique().to_pylist())

    def agrees(key: str) -> bool:
        with contextlib.suppress(DataError):
            return texts(key, rows[key]) == texts(key, pa.array([both[key]], pa.string()))
        return False

    return [key for key in both if not agrees(key)]
