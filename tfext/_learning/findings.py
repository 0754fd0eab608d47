"""What `profile` looks at, and what it finds for one column."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, FeatureTransformationCache, Key
from tfext._core.fields import ABSENT_ID, Field
from tfext._learning.cells import categories, cells_of, constant, numbers

BARS = 16


@dataclasses.dataclass
class Batch:
    """Arrow rows, which become tensors only for the columns that derive from others."""

    rows: pa.RecordBatch
    fields: Mapping[str, Field]
    _cells: dict[Key, pa.Array] = dataclasses.field(default_factory=dict)

    def cells(self, key: Key) -> pa.Array:
        if key not in self._cells:
            self._cells[key] = cells_of(self.rows, key)
        return self._cells[key]

    def cache(self, column: FeatureColumn) -> FeatureTransformationCache:
        keys = column.parse_example_spec
        return FeatureTransformationCache({key: self._tensor(self.fields[key]) for key in keys})

    def numbers(self, key: Key, field: Field) -> np.ndarray:
        return numbers(self.cells(key), field.key, math.prod(field.shape or ()), field)

    def _tensor(self, field: Field) -> Any:
        if field.shape is not None and field.dtype != tf.string:
            values = self.numbers(field.key, field)
            if field.default_value is not None:
                values = np.where(np.isnan(values), np.ravel(field.default_value), values)
            if field.is_time:
                values = np.nan_to_num(values, nan=ABSENT_ID)
            return tf.cast(values, field.dtype)
        values, rows = categories(self.rows[field.key], keep_absent_id=not field.skips_absent_id)
        return tf.RaggedTensor.from_value_rowids(constant(values), rows, len(self.rows))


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
    unknown: tuple[tuple[Any, int], ...] = ()
    collision_rate: float | None = None
    suggested_buckets: int | None = None
    histogram: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


def percent(share: float) -> str:
    """Shows 0% and 100% only when they are exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
