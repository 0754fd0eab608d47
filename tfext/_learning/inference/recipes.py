"""The columns for each kind of field, with what `adapt` is to learn left open."""

import functools
import math

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import _columns as fc
from tfext._columns import Column, Key
from tfext._core import whole_number
from tfext._learning.inference.kinds import LEFT_OUT, MAX_BUCKETS, has_leading_zeros, list_separator
from tfext._learning.inference.parsers import Trial
from tfext._learning.inference.survey import Survey
from tfext._learning.rows import CellsByKey
from tfext._learning.statistics import Distribution, Numbers
from tfext.config import ScopedSettings

KINDS = ["number", "boolean", "category", "text", "time", LEFT_OUT]

_PARTS = ["hour", "weekday", "day", "month", "year"]
_ONE_HOT = 10  # Up to so many values are not embedded.
_MAX_VOCABULARY = 1000
_MAX_HASH_BUCKETS = 1 << 20
_BUCKETS = 16
_ROWS_PER_BUCKET = 100
_SKEW = 2.0  # That of an exponential distribution.
_TAIL = 0.005


class Recipe:
    """Makes the columns of one field, with settings that are read in the scope of its name.

    Attributes:
        notes: What else the columns respond to, beside the field's kind.
    """

    def __init__(self, survey: Survey, trial: Trial | None, settings: ScopedSettings) -> None:
        self._survey, self._key, self._settings = survey, survey.key, settings
        self._parser = trial.parser if trial else None
        self._number_key: Key = survey.key
        self._amounts = survey  # The survey of its numbers.
        if trial and isinstance(self._parser, fc.ParsedNumber):
            self._number_key, self._amounts = self._parser, trial.parsed
        self.notes: list[str] = []

    def columns(self, kind: str) -> list[Column]:
        """The columns for one of `KINDS`."""
        recipes = {
            "number": self._number,
            "boolean": self._boolean,
            "category": self._category,
            "text": self._text,
            "time": self._time,
        }
        return [] if kind == LEFT_OUT else recipes[kind]()

    def _boolean(self) -> list[Column]:
        self._require(self._amounts.are_numbers, "true and false")
        filled = fc.numeric_column(self._number_key, normalizer_fn=fc.FillMissing("mean"))
        return self._flagged(filled)

    def _number(self) -> list[Column]:
        """The scaled number follows a trend, and its bucket anything else."""
        survey, key = self._amounts, self._number_key
        is_even, width = survey.lengths.are_even, survey.lengths.longest
        self._require(survey.are_numbers and survey.numbers.count > 0 and is_even, "only numbers")
        steps = _against_outliers(survey.numbers)
        self.notes += steps
        scale = fc.Chain([fc.FillMissing("median"), *steps.values(), fc.Standardize()])
        columns = self._flagged(fc.numeric_column(key, width, normalizer_fn=scale))
        if width > 1:
            return columns
        return columns + self._buckets(key, survey.amounts.distinct, survey.lengths.filled)

    def _flagged(self, column: fc.NumericColumn) -> list[Column]:
        has_missing = self._amounts.lengths.missing_rate > 0
        return [column, fc.missing_indicator_column(column)] if has_missing else [column]

    def _buckets(self, key: Key, distinct: int, rows: int) -> list[Column]:
        # Values that recur, such as prices or places, may each have a meaning of their own.
        fine = min(distinct, rows // _ROWS_PER_BUCKET, MAX_BUCKETS)
        default = max(fine, _BUCKETS) if 10 * distinct <= rows else _BUCKETS
        if distinct <= 2 or (count := self._size("num_buckets", default, 0)) < 2:
            return []
        filled = fc.numeric_column(key, normalizer_fn=fc.FillMissing("median"))
        buckets = fc.bucketized_column(filled, fc.Quantiles(count))
        return [self._embedded(buckets, min(count, distinct)) or buckets]

    def _category(self) -> list[Column]:
        survey = self._survey
        self._require(survey.are_whole or survey.texts.total > 0, "text or whole numbers")
        if separator := list_separator(survey):
            return self._pieces(fc.items(self._key, separator))
        if survey.are_whole and not (survey.are_text or has_leading_zeros(survey)):
            return [self._categories(self._key, survey.values.distinct, tf.int64)]
        # pandas makes booleans of these in any case, which come back as True and False.
        has_booleans = survey.texts.share_matching(r"^\s*(?i:true|false)\s*$") > 0
        key = fc.cleaned(self._key, lower=has_booleans)
        return [self._categories(key, survey.values.distinct, tf.string)]

    def _text(self) -> list[Column]:
        self._require(self._survey.texts.total > 0, "text")
        return self._pieces(fc.tokens(self._key, clean=True))

    def _pieces(self, key: fc.DerivedFeature) -> list[Column]:
        """The ids of the words or items of each text."""
        texts = self._survey.texts
        seen = _count_distinct(key, self._cells(texts.sample))
        # The vocabulary of a text grows with about the root of its length.
        distinct = round(seen * math.sqrt(texts.distinct / len(texts.sample)))
        return [self._categories(key, distinct, tf.string)] if seen else []

    def _time(self) -> list[Column]:
        """The parts that vary. A month that the data lacks will count as no month."""
        survey = self._survey
        if isinstance(self._parser, fc.Instants):
            times = self._parser
        elif survey.are_times:
            times = fc.Instants(self._key, unit=None)
        else:
            self._require(survey.are_whole, "times")
            times = fc.Instants(self._key, tf.string if survey.are_text else tf.int64, "seconds")
        columns, cells = [], self._cells(survey.values.sample)
        for name in ["hour"] if times.unit == "clock" else _PARTS:
            part = fc.time_part(
                self._key,
                name,
                dtype=times.dtype,
                unit=times.unit,
                day_first=times.day_first,
                missing=times.missing,
            )
            distinct = _count_distinct(part, cells)
            if distinct > 1 and name == "year":
                columns += self._years(part, distinct)
            elif distinct > 1:
                words = fc.Vocabulary(order="sorted")
                ids = fc.categorical_column_with_vocabulary_list(part, words)
                columns.append(self._dense(ids, distinct))
        return columns

    def _years(self, year: fc.DerivedFeature, distinct: int) -> list[Column]:
        """A later year counts as the last one, so that a trend is not carried on for ever."""
        scale = fc.Chain([fc.FillMissing("median"), fc.Clip(quantiles=(0, 1)), fc.Standardize()])
        trend = fc.numeric_column(year, normalizer_fn=scale)
        return [trend, *self._buckets(year, distinct, self._survey.lengths.filled)]

    def _categories(self, key: Key, distinct: int, dtype: tf.DType) -> Column:
        if distinct <= self._size("max_vocabulary", _MAX_VOCABULARY, 0):
            words = fc.Vocabulary(min_count=self._size("min_count", 1))
            ids = fc.categorical_column_with_vocabulary_list(key, words, dtype)
            return self._dense(ids, distinct)
        buckets = min(1 << math.ceil(math.log2(4 * distinct)), _MAX_HASH_BUCKETS)
        buckets = self._size("hash_bucket_size", buckets, 2)
        return self._dense(fc.categorical_column_with_hash_bucket(key, buckets, dtype), distinct)

    def _dense(self, ids: Column, distinct: int) -> Column:
        return self._embedded(ids, distinct) or fc.indicator_column(ids)

    def _embedded(self, ids: Column, distinct: int) -> Column | None:
        """None for ids that are to be one-hot."""
        default = 0 if distinct <= _ONE_HOT else min(4 * math.ceil(distinct**0.25 / 2), 32)
        if not (dimension := self._size("dimension", default, 0)):
            return None
        # Small first values, so that an id that is rare or new says little.
        return fc.embedding_column(ids, dimension, initializer=keras.initializers.RandomUniform)

    def _cells(self, values: pa.Array) -> CellsByKey:
        return CellsByKey(pa.record_batch({self._key: values}))

    def _size(self, key: str, default: int, minimum: int = 1) -> int:
        check = functools.partial(whole_number, minimum=minimum)
        return self._settings.get((self._key,), key, default, check)

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"Field {self._key!r} does not hold {what}. Give it another `kind`.")


def _count_distinct(feature: fc.DerivedFeature, cells: CellsByKey) -> int:
    return len(cells[feature].flatten().unique())


def _against_outliers(numbers: Numbers) -> dict[str, fc.Normalizer]:
    """The steps that keep a few large numbers from drowning all others, each under its reason."""
    steps: dict[str, fc.Normalizer] = {}
    seen = numbers.distribution()
    if (skew := _skew(seen)) > _SKEW:
        logs = seen.after(fc.Log1p())
        if skew > 1.1 * _skew(logs):
            seen, steps["skewed"] = logs, fc.Log1p()
    low, high = _fences(seen)
    if (low, high) != (seen.values[0], seen.values[-1]) or numbers.infinite:
        steps["outliers"] = fc.Clip(float(f"{low:.7g}"), float(f"{high:.7g}"))
    return steps


def _fences(seen: Distribution) -> tuple[float, float]:
    """The limits past which a number is an outlier: as far from the bulk as that is wide."""
    low, high = seen.quantile(_TAIL), seen.quantile(1 - _TAIL)
    width = high - low or math.inf
    return max(seen.values[0], low - width), min(seen.values[-1], high + width)


def _skew(seen: Distribution) -> float:
    """The skewness of the numbers without their outliers, whichever way they lean."""
    inner = np.clip(seen.values, *_fences(seen))
    deviations = inner - np.average(inner, weights=seen.weights)
    squares = deviations * deviations
    variance = np.average(squares, weights=seen.weights) if inner[0] < inner[-1] else math.inf
    return abs(float(np.average(squares * deviations, weights=seen.weights) / variance**1.5))
