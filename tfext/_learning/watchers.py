"""What `profile` gathers for each kind of column, and what it finds from that."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import (
    BucketizedColumn,
    Column,
    CrossedColumn,
    FeatureTransformationCache,
    Key,
    KeyedColumn,
    LayerState,
    NumericColumn,
    as_given,
    as_text,
    as_words,
    fills,
    is_sequence,
    lenient,
    lineage,
    name_of,
    raw_key,
)
from tfext._core import ABSENT_ID, Feature, Field, fold, show
from tfext._learning import statistics
from tfext._learning.drift import HASHES, Tally
from tfext._learning.rows import CellsByKey, categories, constant, field_of, filled_numbers, numbers
from tfext._learning.statistics import Counts, Distinct, Lengths, Numbers, Values, percent

_BARS = 16
_COUNTED_VALUES = 10_000
_MISSING_MARKS = pa.array([b"?", b"nan", b"NaN", b"null", b"NULL", b"N/A", b"#N/A", b"\\N"])
_ALMOST_ALL = 0.9
_ACCEPTED_COLLISIONS = 0.1


@dataclasses.dataclass(frozen=True)
class Findings:
    """The figures of one column. Those that do not apply to it are None or empty.

    Attributes:
        name: The column's name.
        kind: What sort of column it is, with its size.
        missing_rate: The share of rows without a value, before any default is filled in. For a
            numeric column of fixed shape, the share of its numbers.
        minimum: The least finite number or integer id, before any normalizer.
        maximum: The greatest.
        distinct: How many different values or combinations occur.
        approximate: Whether `distinct` and `collision_rate` are estimates.
        oov_rate: The share of values outside the vocabulary or the identity column's range.
        unknown: The ten commonest of those, each with its count.
        collision_rate: The share of distinct values that have another in their bucket.
        suggested_buckets: A bucket count at which at most a tenth would be expected to.
        histogram: Counts, for equal steps from `minimum` to `maximum`, for each bucket, or for the
            commonest categories.
        notes: What deserves attention.
    """

    name: str
    kind: str
    missing_rate: float
    minimum: float | None = None
    maximum: float | None = None
    distinct: int | None = None
    approximate: bool = False
    oov_rate: float | None = None
    unknown: tuple[tuple[str | int, int], ...] = ()
    collision_rate: float | None = None
    suggested_buckets: int | None = None
    histogram: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


class Watcher(Protocol):
    """Gathers the figures of one column, a batch at a time."""

    def add(self, cells: CellsByKey) -> None: ...
    def findings(self) -> Findings: ...

    def tallies(self) -> Sequence[Tally]:
        """What a later profile compares itself with. Buckets and crosses leave it to their keys."""
        return ()


class NumberWatcher(Watcher):
    """The range, missing values and histogram of a numeric column, or of a raw field."""

    def __init__(self, field: Field, column: NumericColumn | None) -> None:
        self._field, self._column = field, column
        self._key = column.key if column else field.key
        self._name = column.name if column else field.key
        self._numbers, self._lengths = Numbers(ranked=True), Lengths()
        self._cells = self._missing = 0  # Numbers for a fixed shape, and else rows.

    def add(self, cells: CellsByKey) -> None:
        own = cells[self._key]
        values = _numbers(own, self._field).ravel()
        self._numbers.add(values)
        if self._field.shape is None:
            self._lengths.add(len(own), np.bincount(categories(own, keep_absent_id=True)[1]))
            self._cells = self._lengths.rows
            self._missing = self._lengths.rows - self._lengths.filled
        else:
            self._lengths.add(len(own), np.zeros(0, int))
            self._cells += len(values)
            self._missing = self._numbers.missing

    def tallies(self) -> Sequence[Tally]:
        values = counts = np.zeros(0)
        if self._numbers.count:
            seen = self._numbers.distribution()
            values, counts = seen.values, seen.weights
        missing = self._missing / self._cells
        return _tallies(self._key, "numbers", values, counts, self._lengths, missing)

    def findings(self) -> Findings:
        has_steps = self._field.sequence or (self._column and is_sequence(self._column))
        kind = "sequence of numbers" if has_steps else "numeric"
        found = Findings(self._name, kind, self._missing / self._cells, notes=tuple(self._notes()))
        if not self._numbers.count:
            return found
        seen = self._numbers.distribution()
        low, high = float(seen.values[0]), float(seen.values[-1])
        # A bar for each of a few whole numbers, so that none falls between two.
        bars = int(min(high - low + 1, _BARS)) if not (seen.values % 1).any() else _BARS
        places = np.minimum((seen.values - low) / (high - low or 1) * bars, bars - 1).astype(int)
        counts = np.ceil(np.bincount(places, seen.weights)).astype(int).tolist()
        return dataclasses.replace(found, minimum=low, maximum=high, histogram=tuple(counts))

    def _notes(self) -> Iterator[str]:
        if self._missing == self._cells:
            yield "every value is missing."
        elif self._missing and self._column and not is_sequence(self._column):
            default = self._column.default_value
            unfilled = default is None or np.isnan(default).any()
            if unfilled and not fills(self._column.normalizer_fn):
                yield (
                    f"{self._missing:,} missing, and nothing fills them. Give the column a "
                    "default_value or a FillMissing normalizer."
                )
        if self._numbers.infinite:
            yield f"{self._numbers.infinite:,} infinite. A Clip normalizer makes them finite."


class BucketWatcher(Watcher):
    """How full each bucket of a bucketized column is."""

    def __init__(
        self, column: BucketizedColumn, fields: Mapping[str, Field], state: LayerState
    ) -> None:
        self._column, self._fields, self._state = column, fields, state
        self._sizes = np.zeros(len(column.boundaries) + 1, np.int64)
        self._cells = self._missing = 0

    def add(self, cells: CellsByKey) -> None:
        source = self._column.source_column
        missing = np.isnan(_numbers(cells[source.key], field_of(source, self._fields)))
        self._cells += missing.size
        self._missing += int(missing.sum())
        cache = _cache_for(self._column, cells, self._fields)
        has_number = ~np.isnan(cache.get(source, self._state).numpy())
        ids = cache.get(self._column, self._state).numpy()[has_number]
        self._sizes += np.bincount(ids, minlength=len(self._sizes))

    def findings(self) -> Findings:
        used, count = np.count_nonzero(self._sizes), len(self._sizes)
        note = f"only {used} of its {count} buckets {'is' if used == 1 else 'are'} used."
        if self._column.source_column.normalizer_fn is not None:
            note += " Boundaries apply after the normalizer."
        return Findings(
            self._column.name,
            f"{count:,} buckets",
            self._missing / self._cells,
            histogram=tuple(self._sizes.tolist()),
            notes=(note,) if used <= count / 2 else (),
        )


class _IdCounts:
    """Counts distinct values by a wide hash, whose remainder is their bucket if they have one.

    Attributes:
        num_hashes: The hashes are to lie below this.
        lengths: How many values the rows have.
    """

    def __init__(self, buckets: int | None) -> None:
        self._buckets = buckets
        self.num_hashes = 2**62 - 2**62 % (buckets or 1)
        self._distinct, self._counts = Distinct(), Counts(_COUNTED_VALUES)
        self.lengths = Lengths()

    def add(self, num_rows: int, rows: np.ndarray, hashes: np.ndarray) -> None:
        """Takes the row and the hash of each value."""
        self.lengths.add(num_rows, np.bincount(rows))
        self._distinct.add(hashes)
        self._counts.add(pa.array(hashes))

    def findings(self, name: str, kind: str) -> Findings:
        hashes, distinct = self._distinct.exact(), self._distinct.count()
        found = Findings(
            name,
            kind,
            self.lengths.missing_rate,
            distinct=distinct,
            approximate=hashes is None,
            histogram=tuple(_commonest(self._counts, _BARS).values()),
            notes=() if distinct else ("every value is missing.",),
        )
        if not (self._buckets and distinct):
            return found
        if hashes is None:
            rate = 1 - (1 - 1 / self._buckets) ** (distinct - 1)
        else:
            _, sizes = np.unique(hashes % self._buckets, return_counts=True)
            rate = float(sizes[sizes > 1].sum() / distinct)
        needed = max(math.ceil((distinct - 1) / -math.log1p(-_ACCEPTED_COLLISIONS)), 1)
        step = 10 ** max(len(str(needed)) - 2, 0)
        suggested = math.ceil(needed / step) * step
        note = (
            f"{percent(rate)} of its {distinct:,} distinct values share a bucket. With "
            f"{suggested:,} buckets in place of {self._buckets:,}, about a tenth would."
        )
        notes = (note,) if rate > 0.5 and suggested > self._buckets else ()
        return dataclasses.replace(
            found, collision_rate=rate, suggested_buckets=suggested, notes=notes
        )


class CategoryWatcher(Watcher):
    """The distinct and the unknown values of a categorical column, or of a raw field."""

    def __init__(self, field: Field, column: KeyedColumn | None, state: LayerState) -> None:
        self._ids = _IdCounts(column.num_buckets if column and column.encoder().is_hash else None)
        self._field, self._column, self._state = field, column, state
        self._key = column.key if column else field.key
        self._name = column.name if column else field.key
        self._unknown, self._extremes = Counts(_COUNTED_VALUES), np.zeros(0, np.int64)
        self._words = column.statistics().words if column else ()
        self._marks: set[str] = set()
        self._knows = column.statistics().knows if column else None
        self._hashes = Values(statistics.MAX_COUNTED_VALUES)  # For drift.
        self._total = 0

    def add(self, cells: CellsByKey) -> None:
        values, rows = categories(cells[self._key], ABSENT_ID in self._field.listed)
        self._total += len(values)
        if pa.types.is_integer(values.type):
            values = values.cast(pa.int64(), safe=False)
            seen = np.append(self._extremes, values.to_numpy())
            self._extremes = np.array([seen.min(), seen.max()]) if len(seen) else seen
        encoded = pc.dictionary_encode(values)
        unique, places = constant(encoded.dictionary), encoded.indices.to_numpy()
        text = as_text(unique)
        wide = tf.strings.to_hash_bucket_fast(text, self._ids.num_hashes).numpy()
        self._ids.add(len(cells.batch), rows, wide[places])
        hashes = tf.strings.to_hash_bucket_fast(text, HASHES).numpy()
        self._hashes.add_counted(pa.array(hashes), _rows_with(places, rows), hashes / HASHES)
        if values.type == pa.binary():
            marks = encoded.dictionary.filter(pc.is_in(encoded.dictionary, _MISSING_MARKS))
            self._marks.update(as_words(marks.to_pylist()))
        if self._knows:
            known = self._knows(unique, self._state).numpy()
            self._unknown.add(values.filter(~known[places]))

    def tallies(self) -> Sequence[Tally]:
        sampled, lengths = self._hashes, self._ids.lengths
        hashes = sampled.sample.to_numpy().astype(float)
        order = np.argsort(hashes)
        limit = sampled.share * HASHES if sampled.share < 1 else np.inf
        counts, missing = sampled.counts[order], lengths.missing_rate
        return _tallies(self._key, "categories", hashes[order], counts, lengths, missing, limit)

    def findings(self) -> Findings:
        kind = self._column.statistics().summary if self._column else "categorical"
        found = self._ids.findings(self._name, kind)
        low, high = self._extremes.tolist() or (None, None)
        marks = [f"{mark!r} is read as a value, not as missing." for mark in sorted(self._marks)]
        found = dataclasses.replace(found, minimum=low, maximum=high, notes=(*found.notes, *marks))
        if not (self._knows and found.distinct):
            return found
        rate, unknown = self._unknown.total / self._total, _commonest(self._unknown, 10)
        return dataclasses.replace(
            found,
            oov_rate=rate,
            unknown=tuple(unknown.items()),
            notes=(*found.notes, *self._notes(rate, [*unknown])) if unknown else found.notes,
        )

    def _notes(self, rate: float, unknown: list[str | int]) -> Iterator[str]:
        if not self._words:
            is_strict = lenient(self._column) != self._column if self._column else True
            if is_strict or rate >= _ALMOST_ALL:
                yield (
                    f"{percent(rate)} of its ids, such as {unknown[0]}, are out of range. Raise "
                    "num_buckets, or set default_value, without which they stop training."
                )
            return
        if rate >= _ALMOST_ALL:
            yield (
                f"the vocabulary matches almost nothing ({percent(1 - rate)} of the values). It "
                f"starts with {show(self._words[0])}; the data has {show(unknown[0])}."
            )
        spelling = {fold(str(word)): word for word in self._words}
        for value in unknown:
            if listed := spelling.get(fold(str(value))):
                yield f"{show(value)} and the listed {show(listed)} differ only in case or spaces."
                return


class CrossWatcher(Watcher):
    """The distinct combinations of a cross, and how many of them collide."""

    def __init__(
        self, column: CrossedColumn, fields: Mapping[str, Field], state: LayerState
    ) -> None:
        self._column, self._fields, self._state = column, fields, state
        self._ids = _IdCounts(column.num_buckets)
        self._wide = dataclasses.replace(column, hash_bucket_size=self._ids.num_hashes)
        for each in lineage([self._wide]):
            if not state.variables[as_given(each)]:
                each.create_state(state)

    def add(self, cells: CellsByKey) -> None:
        ids = _cache_for(self._wide, cells, self._fields).get(self._wide, self._state)
        self._ids.add(len(cells.batch), ids.indices.numpy()[:, 0], ids.values.numpy())

    def findings(self) -> Findings:
        return self._ids.findings(self._column.name, f"cross of {self._column.num_buckets:,}")


def _numbers(cells: pa.Array, field: Field) -> np.ndarray:
    return numbers(cells, field.key, math.prod(field.shape or ()), field)


def _cache_for(
    column: Column, cells: CellsByKey, fields: Mapping[str, Field]
) -> FeatureTransformationCache:
    """The raw features of a column that derives from others, as tensors."""
    keys = column.parse_example_spec
    return FeatureTransformationCache({key: _tensor(cells[key], fields[key]) for key in keys})


def _tensor(cells: pa.Array, field: Field) -> Feature:
    if field.shape is not None and field.dtype != tf.string:
        values = filled_numbers(cells, field.key, math.prod(field.shape), field)
        if field.is_time:
            values = np.nan_to_num(values, nan=ABSENT_ID)
        return tf.cast(values, field.dtype)
    values, rows = categories(cells, keep_absent_id=not field.skips_absent_id)
    return tf.RaggedTensor.from_value_rowids(constant(values), rows, len(cells))


def _commonest(counts: Counts, limit: int) -> dict[str | int, int]:
    """Where counts are approximate these are lower bounds, and a value seen has at least 1."""
    values, times = counts.commonest(limit).to_pydict().values()
    return {value: max(count, 1) for value, count in zip(as_words(values), times, strict=True)}


def _rows_with(places: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many rows have each distinct value, from each value's place among those and its row."""
    if (rows[1:] == rows[:-1]).any():
        pairs = np.sort(rows << 32 | places)
        places = pairs[np.append(True, pairs[1:] != pairs[:-1])] % 2**32
    return np.bincount(places)


def _tallies(
    key: Key,
    kind: str,
    values: np.ndarray,
    counts: np.ndarray,
    lengths: Lengths,
    missing: float,
    limit: float = np.inf,
) -> list[Tally]:
    """The tally of a key's values, and that of the lengths of its lists."""
    tally = Tally(raw_key(key), name_of(key), kind, values, counts, lengths.rows, missing, limit)
    sizes, rows = (each.astype(float) for each in lengths.counted())
    return [tally, tally._replace(kind="lengths", values=sizes, counts=rows)]
