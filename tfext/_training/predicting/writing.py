"""Writes batches as Parquet or CSV: a whole file, or none."""

import contextlib
import itertools
import json
import os
import re
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tfext._core.file_systems import file_system, real_path
from tfext._core.spelling import show
from tfext._core.texts import time_text
from tfext._reading.formats import table
from tfext._reading.formats.arrays import is_text
from tfext._reading.formats.files import compression_of
from tfext._reading.formats.listing import list_files

_NAME = r"(?i).*\.(?:parquet|parq|pq|(csv|tsv)(?:\.gz|\.bz2|\.zst)?)"
_FORMULA = r"^(?:[\t\r]|\s*[-+=@])"
_HARMLESS = r"^(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-)$"


class Destination:
    """Checks `to` at once, so that a mistake does not wait for the end of the work."""

    def __init__(self, to: Any, source: Any) -> None:
        path = os.fsdecode(to)
        if not (named := re.fullmatch(_NAME, path, re.DOTALL)):
            raise ValueError(
                "`to` must end in .parquet, .csv or .tsv; the last two may be followed by .gz, "
                f".bz2 or .zst. Received: to={path!r}"
            )
        self._separator = named[1] and {"csv": ",", "tsv": "\t"}[named[1].lower()]
        self._compression = compression_of(path)
        self._path = real_path(path)
        self._system = file_system(self._path)
        earlier = self._system.entry(self._path)
        if earlier and earlier.is_folder:
            raise ValueError(f"{path} is a folder. Name a file to write.")
        read = [] if table.is_table(source) or not earlier else list_files(source)
        if any(real_path(each) == self._path for each, _ in read):
            raise ValueError(f"{path} is one of the files to score. Write the scores elsewhere.")

    def write(self, batches: Iterator[pa.RecordBatch]) -> None:
        # Readers pass over a name that starts with a dot.
        draft = os.path.join(os.path.dirname(self._path), f".scores-{uuid.uuid4().hex}.tmp")
        try:
            with self._system.create(draft) as file:
                if self._separator:
                    self._write_text(file, batches)
                else:
                    _write_all(batches, lambda schema: pyarrow.parquet.ParquetWriter(file, schema))
            self._system.move(draft, self._path)
        finally:
            if self._system.entry(draft):
                self._system.remove(draft)

    def _write_text(self, file: pa.NativeFile, batches: Iterator[pa.RecordBatch]) -> None:
        escaped: dict[str, str] = {}
        options = pyarrow.csv.WriteOptions(delimiter=self._separator)
        with contextlib.ExitStack() as stack:
            if self._compression != "none":
                file = stack.enter_context(pa.CompressedOutputStream(file, self._compression))
            _write_all(
                (_for_spreadsheets(batch, escaped) for batch in batches),
                lambda schema: pyarrow.csv.CSVWriter(file, schema, write_options=options),
            )
        for name, text in escaped.items():
            warnings.warn(
                f"{name!r} holds text such as {show(text)}, which a spreadsheet would run as a "
                "formula, so it is written with a ' before it. Parquet keeps it as it is.",
                stacklevel=4,
            )


def _write_all(batches: Iterator[pa.RecordBatch], open_writer: Any) -> None:
    first = next(batches)
    with open_writer(first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _for_spreadsheets(batch: pa.RecordBatch, escaped: dict[str, str]) -> pa.RecordBatch:
    """Lists as JSON, durations as seconds, and no formulas, of which it notes examples."""

    def safe(name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_duration(cells.type):
            return time_text(cells)
        if not (is_text(cells.type) or cells.type.num_fields):
            return cells
        text = _as_text(name, cells)
        matches = [pc.match_substring_regex(text, each) for each in (_FORMULA, _HARMLESS)]
        if not (is_formula := pc.and_not(*matches)).true_count:
            return text
        escaped.setdefault(name, text.filter(is_formula)[0].as_py())
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)

    names = batch.schema.names
    header = safe("The header", pa.array(names)).to_pylist()
    return pa.record_batch(list(map(safe, names, batch.columns)), header)


def _as_text(name: str, cells: pa.Array) -> pa.Array:
    def plain(value: object) -> str:
        return value.decode() if isinstance(value, bytes) else str(value)

    try:
        if is_text(cells.type):
            return cells.cast(pa.string())
        rows = cells.to_pylist()
        texts = [
            None if r is None else json.dumps(r, ensure_ascii=False, default=plain) for r in rows
        ]
        return pa.array(texts, pa.string())
    except (pa.ArrowInvalid, UnicodeDecodeError):
        raise ValueError(f"{name!r} holds bytes that are no UTF-8 text. Write Parquet.") from None
