"""What `profile` gathers for numeric and bucketized columns."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfext._columns import FeatureColumn, StateManager, fills, is_sequence
from tfext._core.fields import Field
from tfext._learning.cells import categories, field_of
from tfext._learning.findings import BARS, Batch, Findings
from tfext._learning.statistics import Numbers


class NumberWatcher:
    def __init__(self, field: Field, column: FeatureColumn | None, state: StateManager) -> None:
        self._field, self._column = field, column
        self._key = column.key if column else field.key
        self._name = column.name if column else field.key
        self._numbers, self._cells, self._missing = Numbers(ranked=True), 0, 0

    def add(self, batch: Batch) -> None:
        values = batch.numbers(self._key, self._field).ravel()
        self._numbers.add(values)
        if self._field.shape is not None:
            self._cells, self._missing = self._cells + len(values), self._numbers.missing
            return
        _, rows = categories(batch.cells(self._key), keep_absent_id=True)
        self._cells += len(batch.rows)
        self._missing += len(batch.rows) - len(np.unique(rows))

    def findings(self) -> Findings:
        has_steps = self._field.sequence or (self._column and is_sequence(self._column))
        kind = "sequence of numbers" if has_steps else "numeric"
        found = Findings(self._name, kind, self._missing / self._cells, notes=(*self._notes(),))
        if not self._numbers.count:
            return found
        seen = self._numbers.distribution()
        low, high = float(seen.values[0]), float(seen.values[-1])
        # A bar for each of a few whole numbers, so that none falls between two.
        bars = int(min(high - low + 1, BARS)) if not (seen.values % 1).any() else BARS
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


class BucketWatcher:
    def __init__(self, column: FeatureColumn, state: StateManager) -> None:
        self._column, self._state = column, state
        self._sizes = np.zeros(len(column.boundaries) + 1, np.int64)
        self._cells = self._missing = 0

    def add(self, batch: Batch) -> None:
        source, cache = self._column.source_column, batch.cache(self._column)
        missing = np.isnan(batch.numbers(source.key, field_of(source, batch.fields)))
        self._cells, self._missing = self._cells + missing.size, self._missing + int(missing.sum())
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
