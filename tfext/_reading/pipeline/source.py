"""A source of rows, and the one streaming pass that everything else is built on."""

import dataclasses
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfext._core.fields import Field
from tfext._reading.formats import files, table
from tfext._reading.formats.format import Fault, Format, naming
from tfext._reading.pipeline.convert import Problems, arrow_type, convert, is_list, with_lists
from tfext._reading.pipeline.rows import Selection


def scan(
    source: Any,
    fields: Mapping[str, Field],
    *,
    format: Format | None = None,
    shard: tuple[int, int] = (0, 1),
    split: tuple[float, float] = (0, 1),
    skip_bad_rows: bool = False,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that `read` would, once, in order, in batches of one schema.

    Each field has its own dtype (`binary` for strings), as a list where rows may hold several
    values. Whatever is absent is null; no default is filled in. Faults raise ValueError.
    """
    opened = Source(source, [field.key for field in fields.values()], format)
    schema = opened.schema_for(fields)
    lists = [is_list(kind) for kind in schema.types]
    return (
        with_lists(batch, lists)
        for part, select in select_parts(opened.parts, shard, split)
        for batch in part.batches(fields, schema, select=select, skip_bad_rows=skip_bad_rows)
    )


def select_parts(
    parts: list["Part"], shard: tuple[int, int], split: tuple[float, float]
) -> list[tuple["Part", Selection | None]]:
    """A shard's files, each with the choice of its rows unless all are wanted."""
    index, count = shard
    if len(parts) >= count:
        parts, index, count = parts[index::count], 0, 1
    if count == 1 and split == (0, 1):
        return [(part, None) for part in parts]
    # Each file starts with another shard, so that short files do not all favour the first.
    return [
        (part, Selection(part.salt, split, ((index + number) % count, count)))
        for number, part in enumerate(parts)
    ]


class Source:
    """The parts to read, and the types that the first non-empty one stores for `keys`."""

    def __init__(self, source: Any, keys: Sequence[str], format: Format | None) -> None:
        keys = list(dict.fromkeys(keys))
        if format is not None and not isinstance(format, Format):
            raise ValueError(
                "`format` must be tfext.data.Csv(...), Parquet(), TFRecord(...) or Avro(). "
                f"Received: format={format!r}"
            )
        if table.is_table(source):
            if format is not None:
                raise ValueError("`format` describes files, and `source` is a table in memory.")
            name = f"the {type(source).__name__}"
            with naming(name):
                self.parts = [Part(name, table.select(source, keys), table.Table())]
        else:
            paths = files.list_files(source)
            self.parts = [Part(path, path, format or _format_of(path)) for path in paths]
        for part in self.parts:
            with naming(part.name):
                stored = part.format._schema(part.location, keys)
            if stored is not None:
                self._first, self.stored = part, stored
                return
        others = ", and so is every other file" * (len(self.parts) > 1)
        raise ValueError(f"{self.parts[0].name} is empty{others}.")

    def schema_for(self, fields: Mapping[str, Field]) -> pa.Schema:
        with naming(self._first.name):
            return pa.schema(
                (name, arrow_type(field, self.stored.field(field.key).type))
                for name, field in fields.items()
            )


def _format_of(path: str) -> Format:
    formats = {suffix: kind for kind in Format.__subclasses__() for suffix in kind._suffixes}
    # The last telling word, so that train.csv.gz and train.tfrecord-00000-of-00002 both work.
    for word in reversed(re.findall("[a-z]+", os.path.basename(path).lower())):
        if word in formats:
            return formats[word]()
    raise ValueError(
        f"The name of {path} does not tell its format. Pass format=tfext.data.Csv(), Parquet(), "
        "TFRecord() or Avro(), or a glob that leaves this file out."
    )


@dataclasses.dataclass(frozen=True)
class Part:
    """One file, or a table in memory."""

    name: str
    location: Any
    format: Format

    @property
    def salt(self) -> int:
        """A number that tells files apart, and stays when they move or others join them."""
        name = os.path.basename(self.location) if isinstance(self.location, str) else ""
        return zlib.crc32(os.fsencode(name))

    def count(self) -> int | None:
        with naming(self.name):
            return self.format._count(self.location)

    def batches(
        self,
        fields: Mapping[str, Field],
        schema: pa.Schema,
        *,
        select: Callable[[np.ndarray], np.ndarray] | None = None,
        finish: Callable[[pa.RecordBatch, Problems], pa.RecordBatch] | None = None,
        skip_bad_rows: bool = False,
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows as `convert` makes them for `schema`, never an empty batch.

        Args:
            fields: What each column of `schema` is read from.
            schema: From `Source.schema_for`.
            select: Returns which of the given row positions to keep.
            finish: A last step for each batch, which may find more bad rows.
            skip_bad_rows: Whether to leave bad rows out, with a warning, instead of raising.
        """
        skipped, first_problem = 0, ""
        position, checked = 0, pa.schema([])

        def reject(problem: str) -> None:
            nonlocal skipped, first_problem
            if not skip_bad_rows:
                raise Fault(problem)
            skipped, first_problem = skipped + 1, first_problem or problem

        def prepare(stored: pa.RecordBatch) -> pa.RecordBatch:
            nonlocal position, checked
            if not stored.schema.equals(checked):
                checked = stored.schema
                for field in fields.values():
                    arrow_type(field, stored.schema.field(field.key).type)
            rows = np.arange(position, position + len(stored))
            position += len(stored)
            if select:
                rows = select(rows)
                stored = stored.take(rows - position + len(stored))
            problems: Problems = {}
            columns = [
                convert(stored[field.key], field, kind, self.format, problems)
                for field, kind in zip(fields.values(), schema.types, strict=True)
            ]
            batch = pa.record_batch(columns, names=schema.names)
            batch = finish(batch, problems) if finish and len(batch) else batch
            for row in sorted(problems):
                reject(f"row {rows[row] + 1}: {problems[row]}")
            return batch.take(np.delete(np.arange(len(batch)), [*problems])) if problems else batch

        keys = {field.key: field.dtype for field in fields.values()}
        with naming(self.name):
            yield from filter(len, map(prepare, self.format._batches(self.location, keys, reject)))
        if skipped:
            rows = f"{skipped} bad row{'s' * (skipped > 1)}"
            warnings.warn(f"Skipped {rows} of {self.name}, such as {first_problem}", stacklevel=1)
