"""What one pass over the data gathers for each column, and the values that follow."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import (
    Chain,
    MinMax,
    NumericColumn,
    Standardize,
    Vocabulary,
    VocabularyListCategoricalColumn,
    as_words,
    if_unlearned,
    learn_steps,
    raw_key,
    steps_of,
)
from tfext._core import Field
from tfext._learning import statistics
from tfext._learning.rows import categories, cells_of, field_of, filled_numbers
from tfext._learning.statistics import Counts, Distribution, Numbers


class VocabularyLearner:
    """Learns one vocabulary for all of `columns`."""

    def __init__(self, columns: Sequence[VocabularyListCategoricalColumn]) -> None:
        self._sources = list(dict.fromkeys(column.key for column in columns))
        self.keys = [raw_key(key) for key in self._sources]
        first = columns[0]
        self._name, self._known = first.name, first.statistics().words
        awaited = first.vocabulary_list
        self._wanted = (
            awaited if isinstance(awaited, Vocabulary) else first.learned_by or Vocabulary()
        )
        if others := [
            column.name for column in columns if column.statistics().words != self._known
        ]:
            raise ValueError(
                f"Columns {first.name!r} and {others[0]!r} share a table, but list other values, "
                "so they cannot be extended together. Give them one vocabulary."
            )
        self._counts = Counts(max(statistics.MAX_COUNTED_VALUES, 4 * (self._wanted.top_k or 0)))

    def add(self, rows: pa.RecordBatch) -> None:
        for key in self._sources:
            self._counts.add(categories(cells_of(rows, key))[0])
        self._check_size()

    def _check_size(self) -> None:
        if self._wanted.top_k is None and self._counts.error >= self._wanted.min_count:
            raise ValueError(
                f"Column {self._name!r} has more than {self._counts.capacity:,} distinct values. "
                "Give its Vocabulary a top_k, or use categorical_column_with_hash_bucket."
            )

    def learn(self) -> dict[str, object]:
        """The columns' new fields."""
        counts, wanted = self._counts, self._wanted
        values = as_words(
            counts.commonest(wanted.top_k, wanted.min_count)["value"].to_numpy().tolist()
        )
        self._check_size()
        if not (counts.total or self._known):
            raise _no_values(self._name)
        if not (values or self._known):
            raise ValueError(
                f"Column {self._name!r}: none of its {counts.total:,} values occurs "
                f"{wanted.min_count} times. Lower min_count."
            )
        if counts.error:
            warnings.warn(
                f"Column {self._name!r} has more than {counts.capacity:,} distinct values, so its "
                f"vocabulary rests on counts that may be off by up to {counts.error:,}.",
                stacklevel=1,  # It runs in a worker thread, far from the caller.
            )
        words = values if wanted.order == "count" else tuple(sorted(values))
        if known := set(self._known):
            return {"vocabulary_list": (*self._known, *(w for w in words if w not in known))}
        return {"vocabulary_list": words, "learned_by": wanted}


class NumberLearner:
    """Learns a numeric column's normalizer and, if `bucketized`, the distribution of its output.

    It watches the numbers that reach the first step to learn. Later ones see that, mapped.
    """

    def __init__(
        self, column: NumericColumn, fields: Mapping[str, Field], bucketized: bool
    ) -> None:
        self.keys = [raw_key(column.key)]
        self._column, self._field = column, field_of(column, fields)
        self._width = math.prod(column.shape)
        steps = steps_of(column.normalizer_fn)
        first = next((at for at, step in enumerate(steps) if if_unlearned(step)), len(steps))
        self._fixed, self._later = steps[:first], steps[first:]
        self._before = (
            (Chain(self._fixed) if self._fixed else None) if steps else column.normalizer_fn
        )
        waiting = [type(step) for step in self._later if if_unlearned(step)]
        ranked = bucketized or waiting not in ([Standardize], [MinMax])
        self._numbers = [Numbers(ranked) for _ in range(self._width)]

    def add(self, rows: pa.RecordBatch) -> None:
        cells = cells_of(rows, self._column.key)
        values = filled_numbers(cells, self._column.name, self._width, self._field)
        if self._before is not None and len(values):
            if not steps_of(self._column.normalizer_fn):  # A function may not expect NaN.
                values = values[~np.isnan(values).any(1)]
            batch = self._as_given(values.reshape(-1, *self._column.shape))
            values = np.asarray(self._before(batch)).reshape(-1, self._width)
        for summary, position in zip(self._numbers, values.T, strict=True):
            summary.add(position)

    def _as_given(self, values: np.ndarray) -> tf.Tensor:
        """Our normalizers take integers as float64, which can hold NaN too."""
        is_ours, dtype = steps_of(self._column.normalizer_fn), self._column.dtype
        return tf.cast(values, tf.float64 if is_ours and dtype.is_integer else dtype)

    def learn(self) -> tuple[object, list[Distribution]]:
        """The complete normalizer, and the distribution of its output at each position."""
        if not all(summary.count for summary in self._numbers):
            raise _no_values(self._column.name)
        seen = [summary.distribution() for summary in self._numbers]
        learned, seen = learn_steps(self._later, seen)
        steps = [*self._fixed, *learned]
        given = self._column.normalizer_fn
        if not self._later:
            return given, seen
        return (Chain(steps) if isinstance(given, Chain) else steps[0]), seen


def boundaries(seen: Sequence[Distribution], buckets: int, normalized: bool) -> tuple[float, ...]:
    """Boundaries for float32 numbers that follow all of `seen` together."""
    pooled = Distribution.pooled(seen).after(np.float32)
    cuts, values = pooled.cuts(buckets), pooled.values
    found = values[cuts] if len(cuts) else values[:1]
    if normalized and len(cuts):
        # A graph may round a normalizer's result otherwise, so no value may lie on a boundary.
        halfway = np.float32((values[cuts - 1] + found) / 2)
        found = np.where(halfway > values[cuts - 1], halfway, found)
    return tuple(float(str(np.float32(value))) for value in found)  # 0.1, not 0.10000000149.


def _no_values(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} has no values to learn from: the data has no rows, or all are missing. "
        "Check the data and `split`, or leave the column out."
    )
