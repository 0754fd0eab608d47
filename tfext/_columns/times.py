"""The hour, weekday, day and month of a time.

Times count seconds from the start of the year 1 in UTC, so that none is negative and -1 is none.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.keys import DerivedFeature
from tfext._columns.registry import built_in
from tfext._core import ABSENT_ID, Feature, Field, guard, one_of

_DAY = 86_400
_EPOCH, _END = 719_162 * _DAY, 3_652_059 * _DAY  # The starts of the years 1970 and 10000.
# The calendar repeats after 400 years. These are the days on which their months start, and the end.
_MONTHS = np.arange("0001-01", "0401-02", dtype="datetime64[M]").astype("datetime64[D]")
_MONTH_STARTS = (_MONTHS - _MONTHS[0]).astype(np.int64)
_CYCLE = int(_MONTH_STARTS[-1])

_HOURS, _SIXTY = r"([01]\d|2[0-3])", r"([0-5]\d)"
_CLOCK = rf"[Tt ]{_HOURS}(?::{_SIXTY}(?::{_SIXTY}(?:[.,]\d+)?)?)?"
_ZONE = rf" ?(?:[Zz]|UTC|(?:\+|(-)){_HOURS}(?::?{_SIXTY})?)"
_ISO = rf"(\d{{4}})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])(?:{_CLOCK}(?:{_ZONE})?)?"
_AS_NUMBERS = r"\1 \2 \3 0\4 0\5 0\6 \70\8 \70\9"  # Group 7 is the sign of the offset.
_SECONDS = r"-?\d{1,20}(?:\.\d{0,20})?"


@built_in
class Instants(DerivedFeature):
    """A feature's times, which are parsed once for all of their parts."""

    key: str
    dtype: tf.DType = tf.string

    name = property(lambda self: f"{self.key}_instants")
    output_dtype = tf.int64

    def fields(self) -> list[Field]:
        return [Field(self.key, self.dtype, None, categorical=True, is_time=True)]

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        feature = transformation_cache.get(self.key, state_manager)
        if not isinstance(feature, tf.SparseTensor):
            flat = self._times(tf.reshape(feature, [-1]))
            return tf.ensure_shape(tf.reshape(flat, tf.shape(feature)), feature.shape)
        times = self._times(feature.values)
        return tf.sparse.retain(feature.with_values(times), times >= 0)

    def _times(self, given: tf.Tensor) -> tf.Tensor:
        if given.dtype.is_bool:
            raise ValueError(f"Feature {self.key!r} holds booleans, which are not times.")
        if given.dtype == tf.string:
            seconds, absent = _parsed(tf.strings.strip(given))
        else:
            seconds = tf.cast(self._exact(given), tf.float64)
            absent = tf.math.is_nan(seconds) | tf.equal(seconds, ABSENT_ID)
        times = tf.floor(seconds) + _EPOCH
        fix = (
            "is not a time in the years 1 to 9999. Give a timestamp, ISO 8601 text such as "
            "2024-01-31T09:30:00Z, or seconds (not milliseconds) since 1970."
        )
        times = self._unless(times, ~(absent | (times >= 0) & (times < _END)), given, fix)
        return tf.cast(tf.where(absent, tf.constant(ABSENT_ID, tf.float64), times), tf.int64)

    def _exact(self, given: tf.Tensor) -> tf.Tensor:
        if given.dtype.is_integer or given.dtype == tf.float64:
            return given
        fix = f"{given.dtype.name} cannot hold to the second. Give the seconds as integers."
        return self._unless(given, tf.abs(tf.cast(given, tf.float32)) >= 2.0**24, given, fix)

    def _unless(self, result: tf.Tensor, bad: tf.Tensor, given: tf.Tensor, fix: str) -> tf.Tensor:
        def message() -> list[Any]:
            value = given[bad][0]
            if value.dtype == tf.string:
                value = tf.strings.unicode_transcode(value, "UTF-8", "UTF-8")
            return [f"Feature {self.key!r} has the value '", value, f"', which {fix}"]

        return guard(result, tf.reduce_any(bad), message)


def _parsed(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each text's seconds since 1970, or NaN if it is no time; and where there is no value."""
    is_count = tf.strings.regex_full_match(text, _SECONDS)
    counts = tf.strings.to_number(tf.where(is_count, text, "nan"), tf.float64)
    places = tf.where(tf.strings.regex_full_match(text, _ISO))
    spaced = tf.strings.regex_replace(tf.gather_nd(text, places), f"^{_ISO}$", _AS_NUMBERS)
    numbers = tf.strings.to_number(tf.raw_ops.StringSplitV2(input=spaced, sep=" ").values, tf.int64)
    year, month, day, *clock = tf.unstack(tf.reshape(numbers, [-1, 8]), 8, axis=1)
    hour, minute, second, hours_ahead, minutes_ahead = clock
    month += (year - 1) % 400 * 12 - 1
    day += tf.gather(_MONTH_STARTS, month) - 1
    exists = day < tf.gather(_MONTH_STARTS, month + 1)
    minutes = (hour - hours_ahead) * 60 + minute - minutes_ahead
    seconds = ((year - 1) // 400 * _CYCLE + day) * _DAY + minutes * 60 + second - _EPOCH
    seconds = tf.where(exists, tf.cast(seconds, tf.float64), tf.constant(np.nan, tf.float64))
    # A reader gives the integer -1 as text.
    absent = tf.equal(text, "") | tf.equal(counts, ABSENT_ID)
    return tf.tensor_scatter_nd_update(counts, places, seconds), absent


def _part(times: tf.Tensor, part: str) -> tf.Tensor:
    if part == "hour":
        return times % _DAY // 3600
    if part == "weekday":
        return times // _DAY % 7  # The year 1 starts on a Monday.
    days = times // _DAY % _CYCLE
    months = tf.searchsorted(_MONTH_STARTS, tf.reshape(days, [-1]), "right", tf.int64) - 1
    months = tf.ensure_shape(tf.reshape(months, tf.shape(days)), days.shape)
    return 1 + (months % 12 if part == "month" else days - tf.gather(_MONTH_STARTS, months))


@built_in
class TimePart(DerivedFeature):
    key: str
    part: str
    dtype: tf.DType = tf.string

    name = property(lambda self: f"{self.key}_{self.part}")
    parents = property(lambda self: [Instants(self.key, self.dtype)])
    output_dtype = tf.int64

    def _id_rule(self) -> object:
        return self.part

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        times = transformation_cache.get(self.parents[0], state_manager)
        if isinstance(times, tf.SparseTensor):
            return times.with_values(_part(times.values, self.part))
        return tf.where(times < 0, times, _part(times, self.part))


def time_part(key: str, part: str, *, dtype: tf.DType = tf.string) -> TimePart:
    """A part of a time, to use as the key of a categorical or numeric column or a cross.

    A time is a timestamp, ISO 8601 text, or seconds since 1970. Parts are those in UTC: a time
    with a zone or an offset is converted, and one without is taken as it is written. Null, "",
    NaN and the number -1 are no time. Its name is `key`, "_" and `part`.

    >>> hour = fc.numeric_column(fc.time_part("at", "hour"))
    >>> tfext.layers.DenseFeatures([hour])({"at": ["2024-01-31T09:30+02:00"]}).numpy()
    array([[7.]], dtype=float32)

    Args:
        key: The feature's name.
        part: "hour" (0 to 23), "weekday" (0 for Monday to 6), "day" (1 to 31) or "month" (1 to 12).
        dtype: The feature's type in `read`'s batches, `make_inputs` and a `tf.Example`. Text can
            hold every kind of time; `tf.int64` is faster, and holds only seconds.
    """
    one_of("part", part, ["hour", "weekday", "day", "month"])
    if tf.as_dtype(dtype) not in (tf.string, tf.int64):
        raise ValueError(f"time_part of {key!r}: dtype must be tf.string or tf.int64, not {dtype}.")
    return TimePart(checks.raw_key(key), part, tf.as_dtype(dtype))
