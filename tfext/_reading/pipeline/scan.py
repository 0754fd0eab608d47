"""`scan`: the stages discover, decode and select, which every pass over a source starts with."""

import collections
import contextlib
import dataclasses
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
    Problems,
    all_empty,
    decode,
    discover,
    error_context,
    files,
)
from tfext._reading.formats.arrays import element_type
from tfext._reading.pipeline.convert import ConvertStage, column_type
from tfext._reading.pipeline.selection import Selection
from tfext._reading.pipeline.splits import Filter, RowShard
from tfext._reading.threads import stop_if_unwanted

Stage = Callable[[Chunk], Chunk]
"""Gives the same rows with other columns, and enters the bad ones in the chunk's problems."""

Dtypes = Mapping[str, tf.DType]

_MAX_COUNTED_FILES = 256
_MAX_COUNTED_ROWS = 50_000_000
_COUNTED_AT_ONCE = 1 << 20
_RECORD_DTYPES = {pa.list_(pa.int64()): tf.int64, pa.list_(pa.float32()): tf.float32}
_MAX_ASKED_FILES = 32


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

    Scoring `keeps_totals` of a table or a Parquet file, since its user expects a score a row.
    """
    selection = selection or Selection()
    everything = matching = discover(source, [*keys, *selection.keys], format)
    if selection.where and not (matching := selection.where.prune(everything)):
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
        matching: Those whose folders do not rule out a match of `where`.

    Attributes:
        first: The source's first fragment that is not empty.
        stored: The stored type of each field.
        fragments: Those of this shard.
        shard: The filter that keeps this shard's rows, where it does not get whole files.
        filters: All that choose rows.
    """

    def __init__(
        self,
        everything: Sequence[Fragment],
        matching: list[Fragment],
        selection: Selection,
        empty_rows: EmptyRows,
    ) -> None:
        self.first, self.stored = _first_with_types(matching or everything)
        self.selection, self._empty_rows = selection, empty_rows
        self._counted: dict[Fragment, int] = {}
        # For a field that only a filter reads: how a TFRecord file is expected to hold it.
        self._stored_dtypes = {
            field.name: _RECORD_DTYPES.get(field.type, tf.string) for field in self.stored
        }
        self._check_types()
        side = selection.side(len({fragment.name for fragment in everything}) > 1)
        if side:
            self._check_side(matching, side)
        index, count = selection.shard
        # Dealt out by name, since workers that each list a folder may list it in any order.
        by_name = sorted(matching, key=lambda fragment: fragment.name)
        own = set(by_name[index::count])
        self.fragments, self.shard = [each for each in matching if each in own], None
        if count > max(len(matching), 1):
            self.fragments, self.shard = matching, RowShard(index, count, by_name)
        filters: list[Filter | None] = [self.shard, selection.where, side, selection.sample]
        self.filters = [each for each in filters if each]

    def __iter__(self) -> Iterator[Chunk]:
        return self.chunks()

    def chunks(self, stage: Stage | None = None, dtypes: Dtypes | None = None) -> Iterator[Chunk]:
        """Yields the chunks that have rows, in order, after one more `stage`.

        `dtypes` says what some keys are meant to become, for formats whose types depend on that.
        """
        for stream in self.streams(self.fragments, stage, dtypes):
            yield from (chunk for chunk in stream if len(chunk.batch))

    def values(self, fields: Mapping[str, Field]) -> Iterator[pa.RecordBatch]:
        """Yields the rows converted to `fields`, in one schema, with null for what is absent."""
        convert = ConvertStage(fields, self.first, self.stored)
        return (convert.uniform(chunk.batch) for chunk in self.chunks(convert, convert.dtypes))

    def streams(
        self, fragments: Sequence[Fragment], stage: Stage | None, dtypes: Dtypes | None
    ) -> list[Iterator[Chunk]]:
        """One pass, as a stream for each fragment or piece. A chunk may have lost all its rows."""
        bad_rows = _BadRows(fragments, self.selection.skip_bad_rows)

        def stream(fragment: Fragment) -> Iterator[Chunk]:
            yield from self._select(fragment, self.filters, stage, dtypes or {}, bad_rows.drop)
            bad_rows.finish(fragment)

        return list(map(stream, fragments))

    def peek(self, fragment: Fragment, fields: Mapping[str, Field]) -> Iterator[pa.RecordBatch]:
        """Yields just some fields of a fragment's chosen rows, and passes over the bad rows."""
        convert = ConvertStage(fields, self.first, self.stored)
        return (each.batch for each in self._peek(fragment, self.filters, convert, convert.dtypes))

    def stored_values(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields just some fields of all chosen rows as stored, and passes over the bad rows."""
        dtypes = {key: self._stored_dtypes[key] for key in keys}
        for fragment in self.fragments:
            yield from (chunk.batch for chunk in self._peek(fragment, self.filters, None, dtypes))

    def num_rows(self) -> int | None:
        """How many rows are chosen, if the files' metadata tells it."""
        if self.selection.skip_bad_rows or len(self.fragments) > _MAX_COUNTED_FILES:
            return None
        total = judged = 0
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            for fragment in self.fragments:
                if (filters := _undecided(self.filters, fragment)) is None:
                    continue
                if any(each.keys for each in filters) or (stored := fragment.num_rows()) is None:
                    return None
                judged += stored if filters else 0
                if judged > _MAX_COUNTED_ROWS:
                    return None
                self._counted[fragment] = stored
                total += _count_chosen(fragment, stored, filters) if filters else stored
            return total
        return None

    def _select(
        self,
        fragment: Fragment,
        filters: Sequence[Filter],
        stage: Stage | None,
        dtypes: Dtypes,
        drop_bad_rows: Stage,
    ) -> Iterator[Chunk]:
        if (undecided := _undecided(filters, fragment)) is None:
            return
        where = self.selection.where
        pruning = where.pruning(fragment) if where and where in undecided else None
        dtypes, stored = {**self._stored_dtypes, **dtypes}, 0
        for chunk in decode(fragment, dtypes, pruning=pruning, empty_rows=self._empty_rows):
            stop_if_unwanted()
            stored += chunk.span
            with error_context(fragment.name):
                chunk = drop_bad_rows(chunk)
                for each in undecided:
                    chunk = drop_bad_rows(_filtered(chunk, each))
                if stage and len(chunk.batch):
                    chunk = drop_bad_rows(stage(chunk))
            yield chunk
        if self._counted.get(fragment, stored) != stored:
            raise ValueError(f"{fragment.name}: {files.CHANGED}")

    def _peek(
        self, fragment: Fragment, filters: Sequence[Filter], stage: Stage | None, dtypes: Dtypes
    ) -> Iterator[Chunk]:
        keys = dict.fromkeys([*dtypes, *(key for each in filters for key in each.keys)])
        narrow = dataclasses.replace(fragment, keys=list(keys))
        chunks = self._select(narrow, filters, stage, dtypes, _without_bad_rows)
        return (chunk for chunk in chunks if len(chunk.batch))

    def _check_types(self) -> None:
        selection = self.selection
        with error_context(self.first.name):
            if selection.where:
                selection.where.check(self.first, self.stored)
            for key in selection.split_by:
                column_type(Field(key, tf.string, (1,)), self.stored.field(key).type)
        if selection.sample:
            selection.sample.prepare(self.first, self.stored)

    def _check_side(self, fragments: Sequence[Fragment], side: Filter) -> None:
        """Raises if no shard has a row on this side. Mostly the first chunk shows one."""
        where = self.selection.where
        filters = [where, side] if where else [side]
        try:
            if any(any(self._peek(each, filters, None, {})) for each in fragments):
                return
        except ValueError:  # Reported when reading reaches this file.
            return
        rows = "row that meets `where`" if where else "row"
        fix = "Make that side larger, or read more rows."
        if self.selection.split_by:
            fix = "Make that side larger, or name a field with more values in `split_by`."
        raise ValueError(f"No {rows} falls in `split`={self.selection.split}. {fix}")


class _BadRows:
    """Raises for a bad row or, if those are skipped, counts them for each file of one pass."""

    def __init__(self, fragments: Sequence[Fragment], are_skipped: bool) -> None:
        self._are_skipped = are_skipped
        self._pieces_left = collections.Counter(fragment.name for fragment in fragments)
        self._counts = collections.Counter[str]()
        self._examples: dict[str, str] = {}

    def drop(self, chunk: Chunk) -> Chunk:
        """The chunk without its bad rows."""
        if not chunk.problems:
            return chunk
        name = chunk.fragment.name
        if name not in self._examples:
            self._examples[name] = first_problem(chunk)
        if not self._are_skipped:
            raise DataError(self._examples[name])
        self._counts[name] += len(chunk.problems)
        return _without_bad_rows(chunk)

    def finish(self, fragment: Fragment) -> None:
        """Warns of what was skipped, once all pieces of the fragment's file have been read."""
        name = fragment.name
        self._pieces_left[name] -= 1
        if self._counts[name] and not self._pieces_left[name]:
            rows = "1 bad row" if self._counts[name] == 1 else f"{self._counts[name]} bad rows"
            warnings.warn(f"Skipped {rows} of {name}, such as {self._examples[name]}", stacklevel=1)


def first_problem(chunk: Chunk) -> str:
    """What is wrong with a chunk's first bad row, after the row's number in its file."""
    place = min(chunk.problems)
    return f"row {chunk.rows[place] + 1}: {chunk.problems[place]}"


def _without_bad_rows(chunk: Chunk) -> Chunk:
    good = np.ones(len(chunk.batch), bool)
    good[list(chunk.problems)] = False
    return chunk.filter(good)


def _filtered(chunk: Chunk, filter: Filter) -> Chunk:
    """The rows that a filter keeps, and with their problems those that it cannot judge."""
    if not len(chunk.batch):
        return chunk
    problems: Problems = {}
    kept = np.array(filter.mask(chunk, problems))
    kept[list(problems)] = True
    return dataclasses.replace(chunk, problems=problems).filter(kept)


def _undecided(filters: Sequence[Filter], fragment: Fragment) -> list[Filter] | None:
    """The filters that a fragment's folders do not decide. None if they rule out all its rows."""
    undecided = []
    for each in filters:
        if each.uses_positions or not fragment.supplied.keys() >= set(each.keys):
            undecided.append(each)
            continue
        cells = {key: pa.array([text], pa.string()) for key, text in fragment.supplied.items()}
        row = Chunk(pa.record_batch({"": [None], **cells}), fragment, np.zeros(1, np.int64), 1)
        problems: Problems = {}
        with error_context(fragment.name):
            [is_kept] = each.mask(row, problems)
        if problems:
            undecided.append(each)
        elif not is_kept:
            return None
    return undecided


def _count_chosen(fragment: Fragment, stored: int, filters: Sequence[Filter]) -> int:
    """How many of a fragment's rows pass filters that go by positions alone."""
    total = 0
    for start in range(0, stored, _COUNTED_AT_ONCE):
        positions = np.arange(start, min(start + _COUNTED_AT_ONCE, stored))
        blank = pa.record_batch({"": pa.nulls(len(positions))})
        chunk = Chunk(blank, fragment, positions, len(positions))
        with error_context(fragment.name):
            total += int(np.all([each.mask(chunk, {}) for each in filters], axis=0).sum())
    return total


def _first_with_types(fragments: Sequence[Fragment]) -> tuple[Fragment, pa.Schema]:
    """The first fragment that is not empty, and the types that it stores.

    A type that it does not tell comes from other fragments, the newest first.
    """
    for first in fragments:
        if (stored := first.schema()) is not None:
            break
    else:
        raise all_empty(fragments)
    for fragment in fragments[: 0 : -(len(fragments) // _MAX_ASKED_FILES + 1)]:
        untold = [field.name for field in stored if element_type(field.type) == pa.null()]
        if not untold:
            break
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            if later := fragment.schema():
                stored = pa.schema(later.field(f.name) if f.name in untold else f for f in stored)
    return first, stored
