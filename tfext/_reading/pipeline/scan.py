"""`scan`: the stages discover, decode and select, which every pass over a source starts with."""

import collections
import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Field
from tfext._reading.formats import (
    Chunk,
    DataError,
    EmptyRows,
    Format,
    Fragment,
    all_empty,
    decode,
    discover,
    error_context,
    files,
)
from tfext._reading.formats.arrays import element_type
from tfext._reading.pipeline.convert import ConvertStage
from tfext._reading.pipeline.selection import (
    Filter,
    Selection,
    count_kept,
    deal,
    filtered,
    undecided,
)
from tfext._reading.threads import stop_if_unwanted

Stage = Callable[[Chunk], Chunk]
"""Gives a chunk for a chunk, and enters the rows that it finds bad in that chunk's problems."""

Dtypes = Mapping[str, tf.DType]
"""What some keys are meant to become, for formats whose types depend on that."""

_MAX_COUNTED_FILES = 256
_MAX_COUNTED_ROWS = 50_000_000
_MAX_ASKED_FILES = 32
_RECORD_DTYPES = {pa.list_(pa.int64()): tf.int64, pa.list_(pa.float32()): tf.float32}


def scan(
    source: object,
    keys: Sequence[str],
    format: Format | None = None,
    selection: Selection | None = None,
    *,
    empty_rows: EmptyRows = EmptyRows.DROP,
    keeps_totals: bool = False,
) -> "Scan":
    """Opens a source for reading the fields `keys` of the rows that `selection` chooses.

    With `keeps_totals`, a last row of totals in a table or a Parquet file counts as a row. Scoring
    asks for that, since its user expects a score for each row.
    """
    selection = selection or Selection()
    everything = discover(source, [*keys, *selection.keys], format)
    matching = selection.where.prune(everything) if selection.where else everything
    if not matching:
        warnings.warn(f"`where` matches no folder of {source!s:.200}.", stacklevel=3)
    if not keeps_totals:
        for fragment in matching:
            with error_context(fragment.name):
                fragment.decoder.leave_out_totals()
    return Scan(everything, matching, selection, empty_rows)


class Scan:
    """The chosen rows of a source, as chunks with the types that it stores.

    It can be iterated any number of times. A bad row raises ValueError, unless those are skipped.

    Args:
        everything: All fragments of the source.
        matching: The fragments whose folders do not rule out a match of `where`.

    Attributes:
        first: The source's first fragment that is not empty.
        stored: The stored type of each field.
        fragments: The fragments that this shard reads.
        shard: The filter that keeps this shard's rows, where it does not get whole files.
        filters: The filters for `shard`, `where`, `split` and `sample`, in that order.
    """

    def __init__(
        self,
        everything: Sequence[Fragment],
        matching: list[Fragment],
        selection: Selection,
        empty_rows: EmptyRows,
    ) -> None:
        self.selection, self._empty_rows = selection, empty_rows
        self.first, self.stored = _first_with_types(matching or everything)
        self._counted: dict[Fragment, int] = {}
        # For a field that only a filter reads: how a TFRecord file is expected to hold it.
        self._stored_dtypes = {
            field.name: _RECORD_DTYPES.get(field.type, tf.string) for field in self.stored
        }
        selection.prepare(self.first, self.stored)
        side = selection.side(len({fragment.name for fragment in everything}) > 1)
        if side:
            self._check_side(matching, side)
        self.fragments, self.shard = deal(matching, *selection.shard)
        filters: list[Filter | None] = [self.shard, selection.where, side, selection.sample]
        self.filters = [each for each in filters if each]

    def select(
        self,
        fragment: Fragment,
        dtypes: Dtypes,
        bad_rows: "BadRows",
        filters: Sequence[Filter] | None = None,
    ) -> Iterator[Chunk]:
        """Decodes a fragment, and yields its rows that pass `filters`, by default the scan's.

        A chunk may be left with no rows.
        """
        filters = undecided(self.filters if filters is None else filters, fragment)
        if filters is None:
            return
        chunks: Iterator[Chunk] = map(bad_rows.drop, self._decode(fragment, dtypes, filters))
        for each in filters:
            chunks = bad_rows.run_stage(functools.partial(filtered, each), chunks)
        yield from chunks
        bad_rows.report(fragment)

    def _decode(
        self, fragment: Fragment, dtypes: Dtypes, filters: Sequence[Filter]
    ) -> Iterator[Chunk]:
        where = self.selection.where
        pruning = where.pruning(fragment) if where and where in filters else None
        dtypes = {**self._stored_dtypes, **dtypes}
        rows = 0
        for chunk in decode(fragment, dtypes, pruning=pruning, empty_rows=self._empty_rows):
            stop_if_unwanted()
            rows += chunk.span
            yield chunk
        if self._counted.get(fragment, rows) != rows:
            raise ValueError(f"{fragment.name}: {files.CHANGED}")

    def __iter__(self) -> Iterator[Chunk]:
        return self.chunks(lambda chunk: chunk, {})

    def chunks(self, stage: Stage, dtypes: Dtypes) -> Iterator[Chunk]:
        """One pass in order: yields the chunks that have rows, after one more `stage`."""
        bad_rows = BadRows(self.selection.skip_bad_rows, self.fragments)
        for fragment in self.fragments:
            chunks = bad_rows.run_stage(stage, self.select(fragment, dtypes, bad_rows))
            yield from (chunk for chunk in chunks if len(chunk.batch))

    def values(self, fields: Mapping[str, Field]) -> Iterator[pa.RecordBatch]:
        """Yields the rows converted to `fields`, in one schema, with null for what is absent."""
        convert = ConvertStage(fields, self.first, self.stored)
        return (convert.uniform(chunk.batch) for chunk in self.chunks(convert, convert.dtypes))

    def peek(self, fragment: Fragment, fields: Mapping[str, Field]) -> Iterator[pa.RecordBatch]:
        """Yields just some fields of a fragment's chosen rows, and passes over the bad rows."""
        convert = ConvertStage(fields, self.first, self.stored)
        chunks = self._peek(fragment, convert.dtypes, self.filters)
        chunks = BadRows(are_skipped=True).run_stage(convert, chunks)
        return (chunk.batch for chunk in chunks if len(chunk.batch))

    def stored_values(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields just some fields of all chosen rows as stored, and passes over the bad rows."""
        dtypes = {key: self._stored_dtypes[key] for key in keys}
        for fragment in self.fragments:
            yield from (chunk.batch for chunk in self._peek(fragment, dtypes, self.filters))

    def _peek(
        self, fragment: Fragment, dtypes: Dtypes, filters: Sequence[Filter]
    ) -> Iterator[Chunk]:
        """The chunks that have good rows, with only the keys of `dtypes` and of `filters`."""
        keys = dict.fromkeys([*dtypes, *(key for each in filters for key in each.keys)])
        narrow = dataclasses.replace(fragment, keys=list(keys))
        chunks = self.select(narrow, dtypes, BadRows(are_skipped=True), filters)
        return (chunk for chunk in chunks if len(chunk.batch))

    def num_rows(self) -> int | None:
        """How many rows are chosen, if the files' metadata tells it."""
        if self.selection.skip_bad_rows or len(self.fragments) > _MAX_COUNTED_FILES:
            return None
        total = judged = 0
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            for fragment in self.fragments:
                if (filters := undecided(self.filters, fragment)) is None:
                    continue
                if any(each.keys for each in filters) or (stored := fragment.num_rows()) is None:
                    return None
                judged += stored if filters else 0
                if judged > _MAX_COUNTED_ROWS:
                    return None
                self._counted[fragment] = stored
                total += count_kept(filters, fragment, stored) if filters else stored
            return total
        return None

    def _check_side(self, fragments: Sequence[Fragment], side: Filter) -> None:
        """Raises if `split` keeps no row in any shard. Mostly the first chunk shows one."""
        where = self.selection.where
        filters = [where, side] if where else [side]
        try:
            if any(any(self._peek(each, {}, filters)) for each in fragments):
                return
        except ValueError:  # Reported when reading reaches this file.
            return
        rows = "row that meets `where`" if where else "row"
        fix = "Make that side larger, or read more rows."
        if self.selection.split_by:
            fix = "Make that side larger, or name a field with more values in `split_by`."
        raise ValueError(f"No {rows} falls in `split`={self.selection.split}. {fix}")


class BadRows:
    """What becomes of the bad rows in one pass: the first is an error, or all are left out.

    Args:
        are_skipped: Whether they are left out.
        reported: The fragments whose files each get a warning with their count.
    """

    def __init__(self, are_skipped: bool, reported: Sequence[Fragment] = ()) -> None:
        self._are_skipped = are_skipped
        self._pieces_left = collections.Counter(fragment.name for fragment in reported)
        self._counts = collections.Counter[str]()
        self._examples: dict[str, str] = {}
        self._lock = threading.Lock()  # Pieces of one file are read in several threads.

    def run_stage(self, stage: Stage, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Yields each chunk after `stage`, without the rows that this finds bad."""
        for chunk in chunks:
            if len(chunk.batch):
                with error_context(chunk.fragment.name):
                    chunk = self.drop(stage(chunk))
            yield chunk

    def drop(self, chunk: Chunk) -> Chunk:
        """The chunk without its bad rows."""
        if not chunk.problems:
            return chunk
        name = chunk.fragment.name
        if not self._are_skipped:
            with error_context(name):
                raise DataError(_first_problem(chunk))
        if name in self._pieces_left:
            if name not in self._examples:
                self._examples[name] = _first_problem(chunk)
            with self._lock:
                self._counts[name] += len(chunk.problems)
        is_good = np.ones(len(chunk.batch), bool)
        is_good[list(chunk.problems)] = False
        return chunk.filter(is_good)

    def report(self, fragment: Fragment) -> None:
        """Warns of what was skipped, once all pieces of the fragment's file have been read."""
        name = fragment.name
        with self._lock:
            self._pieces_left[name] -= 1
            is_last = not self._pieces_left[name]
        if is_last and self._counts[name]:
            rows = "1 bad row" if self._counts[name] == 1 else f"{self._counts[name]} bad rows"
            warnings.warn(f"Skipped {rows} of {name}, such as {self._examples[name]}", stacklevel=1)


def _first_problem(chunk: Chunk) -> str:
    """What is wrong with a chunk's first bad row, after the row's number in its file."""
    place = min(chunk.problems)
    return f"row {chunk.rows[place] + 1}: {chunk.problems[place]}"


def _first_with_types(fragments: Sequence[Fragment]) -> tuple[Fragment, pa.Schema]:
    """The first fragment that is not empty, and the types that it stores.

    A type that it does not tell comes from some of the other fragments, the newest first.
    """
    for first in fragments:
        if (stored := first.schema()) is not None:
            break
    else:
        raise all_empty(fragments)
    newest_first = fragments[1:][::-1]
    for fragment in newest_first[:: len(fragments) // _MAX_ASKED_FILES + 1]:
        untold = [field.name for field in stored if element_type(field.type) == pa.null()]
        if not untold:
            break
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            if later := fragment.schema():
                stored = pa.schema(later.field(f.name) if f.name in untold else f for f in stored)
    return first, stored
