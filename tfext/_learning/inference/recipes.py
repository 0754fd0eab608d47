"""The columns for each kind of field, with what `adapt` is to learn left open."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Chain,
    FeatureColumn,
    FeatureTransformationCache,
    FillMissing,
    Key,
    Quantiles,
    Standardize,
    Vocabulary,
    bucketized_column,
    categorical_column_with_hash_bucket,
    categorical_column_with_vocabulary_list,
    embedding_column,
    indicator_column,
    missing_indicator_column,
    numeric_column,
    time_part,
    tokens,
)
from tfext._core.arguments import whole_number
from tfext._learning.cells import constant
from tfext._learning.inference.codes import MAX_BUCKETS, has_leading_zeros
from tfext._learning.inference.kinds import LEFT_OUT
from tfext._learning.inference.survey import Survey
from tfext._learning.inference.tails import taming
from tfext.config import Steering

_ONE_HOT = 10  # Up to so many values are not embedded.
_MAX_VOCABULARY = 1000
_MAX_HASH_BUCKETS = 1 << 20
_BUCKETS = 16
_ROWS_PER_BUCKET = 100


class Recipe:
    """Each kind is a method. Settings are read in the scope of the field's name."""

    def __init__(self, survey: Survey, settings: Steering) -> None:
        self._survey, self._key, self._settings = survey, survey.key, settings
        self.notes: list[str] = []
        self.is_hashed = False  # Whether whole values are.

    def _size(self, key: str, default: int, minimum: int = 1) -> int:
        check = functools.partial(whole_number, minimum=minimum)
        return self._settings.get((self._key,), key, default, check)

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"Field {self._key!r} does not hold {what}. Give it another `kind`.")

    def none(self) -> list[FeatureColumn]:
        return []

    def boolean(self) -> list[FeatureColumn]:
        self._require(self._survey.are_numbers, "true and false")
        return self._flagged(numeric_column(self._key, normalizer_fn=FillMissing("mean")))

    def number(self) -> list[FeatureColumn]:
        """The scaled number follows a trend, and its bucket anything else."""
        survey = self._survey
        is_even = survey.shortest == survey.longest
        self._require(survey.are_numbers and survey.numbers.count > 0 and is_even, "only numbers")
        steps = taming(survey.numbers)
        self.notes += steps
        scale = Chain([FillMissing("median"), *steps.values(), Standardize()])
        columns = self._flagged(numeric_column(self._key, survey.longest, normalizer_fn=scale))
        distinct = survey.amounts.distinct
        # Values that recur, such as prices or places, may each have a meaning of their own.
        fine = min(distinct, survey.filled // _ROWS_PER_BUCKET, MAX_BUCKETS)
        default = max(fine, _BUCKETS) if 10 * distinct <= survey.filled else _BUCKETS
        if (
            survey.longest > 1
            or distinct <= 2
            or (count := self._size("num_buckets", default, 0)) < 2
        ):
            return columns
        filled = numeric_column(self._key, normalizer_fn=FillMissing("median"))
        buckets = bucketized_column(filled, Quantiles(count))
        return [*columns, self._dense(buckets, min(count, distinct), lambda column: column)]

    def _flagged(self, column: Any) -> list[FeatureColumn]:
        has_gaps = self._survey.filled < self._survey.rows
        return [column, *[missing_indicator_column(column)] * has_gaps]

    def category(self) -> list[FeatureColumn]:
        survey = self._survey
        self._require(survey.are_whole or survey.texts.total > 0, "text or whole numbers")
        is_text = not survey.are_whole or has_leading_zeros(survey) or survey.are_text
        return [
            self._categories(self._key, survey.values.distinct, tf.string if is_text else tf.int64)
        ]

    def text(self) -> list[FeatureColumn]:
        self._require(self._survey.texts.total > 0, "text")
        texts = self._survey.texts
        words = len(np.unique(_derived(tokens(self._key), texts.sample).values))
        # The vocabulary of a text grows with about the root of its length.
        distinct = round(words * math.sqrt(texts.distinct / len(texts.sample)))
        return [self._categories(tokens(self._key), distinct, tf.string)] if words else []

    def time(self) -> list[FeatureColumn]:
        """The parts that vary. A month that the data lacks will count as no month."""
        survey = self._survey
        self._require(survey.are_times or survey.are_whole, "times")
        dtype, columns = tf.string if survey.are_times or survey.are_text else tf.int64, []
        for name in "hour", "weekday", "day", "month":
            part = time_part(self._key, name, dtype=dtype)
            if (distinct := len(np.unique(_derived(part, survey.values.sample)))) > 1:
                ids = categorical_column_with_vocabulary_list(part, Vocabulary(order="sorted"))
                columns.append(self._dense(ids, distinct))
        return columns

    def _categories(self, key: Key, distinct: int, dtype: tf.DType) -> FeatureColumn:
        if distinct <= self._size("max_vocabulary", _MAX_VOCABULARY, 0):
            words = Vocabulary(min_count=self._size("min_count", 1))
            return self._dense(categorical_column_with_vocabulary_list(key, words, dtype), distinct)
        self.is_hashed = key == self._key
        buckets = min(1 << math.ceil(math.log2(4 * distinct)), _MAX_HASH_BUCKETS)
        buckets = self._size("hash_bucket_size", buckets, 2)
        return self._dense(categorical_column_with_hash_bucket(key, buckets, dtype), distinct)

    def _dense(
        self, ids: Any, distinct: int, one_hot: Callable[..., Any] = indicator_column
    ) -> Any:
        default = 0 if distinct <= _ONE_HOT else min(4 * math.ceil(distinct**0.25 / 2), 32)
        if not (dimension := self._size("dimension", default, 0)):
            return one_hot(ids)
        # Small first values, so that an id that is rare or new says little.
        return embedding_column(ids, dimension, initializer=keras.initializers.RandomUniform)


KINDS = ["number", "boolean", "category", "text", "time", LEFT_OUT]


def _derived(feature: Any, values: Any) -> Any:
    try:
        return FeatureTransformationCache({feature.key: constant(values)}).get(feature, None)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(error.message.rpartition("]\n")[2]) from None
