"""Reads times from text and numbers, and gives their hour, weekday, day, month and year.

The `_from_*` functions give float64 seconds since 1970 in UTC, and NaN for what has no one reading.
`Instants` counts from the start of the year 1 instead, so that no time is negative and -1 is none.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, FeatureColumn, State
from tfext._columns.built_in import DerivedFeature, built_in
from tfext._columns.serialization import OPTIONAL
from tfext._columns.texts import SPACE, ValueByValue, checked_missing, is_missing, refuse
from tfext._core import ABSENT_ID, Feature, Field, one_of

DAY = 86_400
EPOCH = 719_162 * DAY  # From the start of the year 1 to that of 1970.
# The calendar repeats after 400 years. These are the days on which their months start, and the end.
_MONTHS = np.arange("0001-01", "0401-02", dtype="datetime64[M]").astype("datetime64[D]")
MONTH_STARTS = (_MONTHS - _MONTHS[0]).astype(np.int64)
CYCLE = int(MONTH_STARTS[-1])

PER_SECOND = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
UNITS = [*PER_SECOND, "yyyymmdd", "serial", "clock"]
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # A spreadsheet counts days from the end of 1899.

_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_SPELLINGS = [[name, f"{n}", f"{n:02}"] for n, name in enumerate(_NAMES, 1)]
_NAME = rf"({'|'.join(_NAMES)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_MONTH, _DAY, _LATE_DAY = "0?[1-9]|1[0-2]", r"0?[1-9]|[12]\d|3[01]", r"1[3-9]|2\d|3[01]"
_YEAR, _REST = r"(\d{4}|\d\d)", r"($|[t ,].*)"
_WEEKDAY, _TH = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?", r"(?:st|nd|rd|th|\.)?"
_ALIKE = "|".join(f"0?{n}[-/]0?{n}" for n in range(1, 13))

# Patterns and their replacements, which put the year first. `'` marks one that may be short.
_WITH_NAMES = {
    rf"^{_WEEKDAY}({_DAY}){_TH}[-/ ]?{_NAME}[-/, ]*{_YEAR}{_REST}": r"'\3-\2-\1\4",
    rf"^{_WEEKDAY}{_NAME}[-/ ]?({_DAY}){_TH}[-/, ]+{_YEAR}{_REST}": r"'\3-\1-\2\4",
    rf"^{_NAME}[-/, ]*(\d{{4}})$|^(\d{{4}})[-/](\d\d)$": r"\2\3-\1\4-1",
    r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",
}
_BY_DAY_FIRST: dict[bool | None, dict[str, str]] = {
    True: {rf"^({_DAY})[-/.]({_MONTH})[-/.]{_YEAR}{_REST}": r"'\3-\2-\1\4"},
    False: {rf"^({_MONTH})[-/.]({_DAY})[-/.]{_YEAR}{_REST}": r"'\3-\1-\2\4"},
    None: {
        rf"^(?:({_LATE_DAY})[-/]|({_DAY})\.)({_MONTH})[-/.](\d{{4}}){_REST}": r"\4-\3-\1\2\5",
        rf"^((?:{_MONTH})[-/](?:{_LATE_DAY})|{_ALIKE})[-/](\d{{4}}){_REST}": r"\2-\1\3",
    },
}
_LAST_STEPS = {
    r"^'(69|[7-9]\d)-": r"19\1-",
    r"^'(\d\d)-": r"20\1-",
    r" 12((?::[\d:.,]+)? ?[ap]m)": r" 0\1",
}

_SIXTY = r"([0-5]\d)"
_CLOCK = rf"(?:t|,? +)([01]?\d|2[0-3])(?::{_SIXTY}(?::{_SIXTY}(?:[.,]\d+)?)?)?(?: ?[ap]m)?"
_ZONE = rf" ?(?:z|utc|gmt|(?:\+|(-))([01]\d|2[0-3])(?::?{_SIXTY})?)"
_DATE = rf"'?(\d{{4}})[-/.]({_MONTH}|{'|'.join(_NAMES)})[-/.]({_DAY})"
_TIME = f"{_DATE}(?:{_CLOCK}(?:{_ZONE})?)?"
_AS_WORDS = r"\2 \1 \3 0\4 0\5 0\6 \70\8 \70\9"  # Group 7 is the sign of the offset.
_COUNT = r"-?\d{1,20}(?:\.\d{0,20})?(?:e[-+]?\d{1,2})?"


def _as_counts(text: tf.Tensor) -> tf.Tensor:
    """The number that each text is, or NaN."""
    is_count = tf.strings.regex_full_match(text, _COUNT)
    return tf.strings.to_number(tf.where(is_count, text, "nan"), tf.float64)


def _from_text(text: tf.Tensor, day_first: bool | None) -> tf.Tensor:
    """Reads a vector of dates in lower case, each with or without a clock and a zone."""
    for pattern, replacement in (_WITH_NAMES | _BY_DAY_FIRST[day_first] | _LAST_STEPS).items():
        text = tf.strings.regex_replace(text, pattern, replacement)
    places = tf.where(tf.strings.regex_full_match(text, _TIME))
    times = tf.gather_nd(text, places)
    spaced = tf.strings.regex_replace(times, f"^{_TIME}$", _AS_WORDS)
    words = tf.reshape(tf.raw_ops.StringSplitV2(input=spaced, sep=" ").values, [-1, 8])
    month = tf.where(tf.reduce_any(tf.equal(words[:, :1, None], _MONTH_SPELLINGS), 2))[:, 1] + 1
    year, day, *clock = tf.unstack(tf.strings.to_number(words[:, 1:], tf.int64), 7, axis=1)
    hour, minute, second, hours_ahead, minutes_ahead = clock
    hour = tf.where((hour < 12) & tf.strings.regex_full_match(times, ".*pm.*"), hour + 12, hour)
    seconds = ((hour - hours_ahead) * 60 + minute - minutes_ahead) * 60 + second
    unread = tf.fill(tf.shape(text), _nan())
    return tf.tensor_scatter_nd_update(unread, places, _from_date(year, month, day, seconds))


def _from_counts(counts: tf.Tensor, unit: str | None) -> tf.Tensor:
    """Reads float64 numbers in one of `UNITS`, or else each in the unit that its size tells."""
    if unit == "yyyymmdd":
        return _from_digits(counts)
    if unit == "clock":  # Only text is a time of day.
        return counts * _nan()
    if unit == "serial":
        return tf.round((counts - _SERIAL_1970) * DAY)
    return _by_size(counts) if unit is None else counts / PER_SECOND[unit]


def _by_size(counts: tf.Tensor) -> tf.Tensor:
    """Between the ranges of the units lie gaps, where a number could be either and so is none."""
    seconds = tf.where(_within(counts, -1e8, 0) | tf.equal(counts, 0), counts, _nan())
    for size in PER_SECOND.values():  # The years 1973 to 2286, and as far before 1970.
        seconds = tf.where(_within(tf.abs(counts), 1e8 * size, 1e10 * size), counts / size, seconds)
    is_serial = _within(counts, _SERIAL_1970, _SERIAL_2100)
    seconds = tf.where(is_serial, _from_counts(counts, "serial"), seconds)
    digits = _from_digits(counts)
    is_date = _within(counts, 1.8e7, 2.2e7) | _within(counts, 1.8e13, 2.2e13)
    # 2024013109 may be seconds or an hour, and 202401310930 milliseconds or a minute.
    may_be_both = _within(counts, 1.99e9, 2.04e9) | _within(counts, 1.9e11, 2.1e11)
    seconds = tf.where(may_be_both & ~tf.math.is_nan(digits), _nan(), seconds)
    return tf.where(is_date, digits, seconds)


def _from_digits(counts: tf.Tensor) -> tf.Tensor:
    """Reads 20240131, with or without two digits each for the hour, the minute and the second."""
    is_whole = _within(counts, 1e7, 1e14) & tf.equal(counts, tf.floor(counts))
    digits = tf.cast(tf.where(is_whole, counts, tf.zeros_like(counts)), tf.int64)
    for _ in range(3):
        digits = tf.where(digits < 10**12, digits * 100, digits)
    pairs = digits[:, None] // [10**8, 10**6, 10**4, 100, 1] % 100
    month, day, hour, minute, second = tf.unstack(pairs, 5, axis=1)
    fits = tf.reduce_all((pairs >= [1, 1, 0, 0, 0]) & (pairs <= [12, 31, 23, 59, 59]), 1)
    month = tf.clip_by_value(month, 1, 12)
    seconds = _from_date(digits // 10**10, month, day, (hour * 60 + minute) * 60 + second)
    return tf.where(fits & (digits >= 10**13), seconds, _nan())


def _from_date(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor, seconds: tf.Tensor) -> tf.Tensor:
    """`seconds` after the start of a day, unless its month is too short to have it."""
    month += (year - 1) % 400 * 12 - 1
    day += tf.gather(MONTH_STARTS, month) - 1
    seconds += ((year - 1) // 400 * CYCLE + day) * DAY - EPOCH
    return tf.where(day < tf.gather(MONTH_STARTS, month + 1), tf.cast(seconds, tf.float64), _nan())


def _within(counts: tf.Tensor, low: float, high: float) -> tf.Tensor:
    return (counts >= low) & (counts < high)


def _nan() -> tf.Tensor:
    return tf.constant(math.nan, tf.float64)


_END = 3_652_059 * DAY  # The start of the year 10000.
_NO_TIME = (
    "is no time, or could be several. Give a timestamp, or text such as 2024-01-31T09:30:00Z. For "
    "01/02/2024, give time_part a `day_first`; for a number or a time of day, a `unit`: one of "
    f"{UNITS}."
)


@built_in
class Instants(ValueByValue):
    """A feature's times, which are parsed once for all of their parts."""

    key: str
    dtype: tf.DType = tf.string
    unit: str | None = "seconds"
    day_first: bool | None = None
    missing: tuple[str, ...] = ()

    output_dtype = tf.int64

    @property
    def name(self) -> str:
        return f"{self.key}_instants"

    def fields(self) -> list[Field]:
        return [Field(self.key, self.dtype, None, categorical=True, is_time=True, parsed=True)]

    def parse(self, given: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The time of each of a vector's values or else -1, and which values cannot be read."""
        if given.dtype == tf.string:
            text = tf.strings.strip(tf.strings.regex_replace(tf.strings.lower(given), SPACE, " "))
            dated = tf.strings.join(["1970-01-01 ", text]) if self.unit == "clock" else text
            counts, seconds = _as_counts(text), _from_text(dated, self.day_first)
            is_text = tf.math.is_nan(counts)
            if not (tf.executing_eagerly() and tf.reduce_all(is_text)):  # Eager ops are dear.
                seconds = tf.where(is_text, seconds, _from_counts(counts, self.unit))
            absent = is_missing(given, self.missing)
        else:
            counts = tf.cast(given, tf.float64)
            seconds, absent = _from_counts(counts, self.unit), tf.math.is_nan(counts)
        absent |= tf.equal(counts, ABSENT_ID)
        times = tf.floor(seconds) + EPOCH
        is_time = ~absent & (times >= 0) & (times < _END)
        times = tf.where(is_time, times, tf.constant(ABSENT_ID, tf.float64))
        return tf.cast(times, tf.int64), ~(is_time | absent)

    def _convert(self, values: tf.Tensor) -> tf.Tensor:
        if values.dtype.is_bool:
            raise ValueError(f"Feature {self.key!r} holds booleans, which are not times.")
        given = self._exact(tf.reshape(values, [-1]))
        times = refuse(self.key, *self.parse(given), given, _NO_TIME)
        return tf.ensure_shape(tf.reshape(times, tf.shape(values)), values.shape)

    def _exact(self, given: tf.Tensor) -> tf.Tensor:
        """Refuses narrow floats where they have rounded a time."""
        if not given.dtype.is_floating or given.dtype == tf.float64:
            return given
        rounded = tf.abs(tf.cast(given, tf.float32)) >= 2.0**24
        if self.unit in (None, "serial"):
            rounded |= given > tf.floor(given)
        fix = f"{given.dtype.name} cannot hold to the second. Give the time as text or an integer."
        return refuse(self.key, given, rounded, given, fix)


def _part(times: tf.Tensor, part: str) -> tf.Tensor:
    if part == "hour":
        return times % DAY // 3600
    if part == "weekday":
        return times // DAY % 7  # The year 1 starts on a Monday.
    days = times // DAY % CYCLE
    months = tf.searchsorted(MONTH_STARTS, tf.reshape(days, [-1]), "right", tf.int64) - 1
    months = tf.ensure_shape(tf.reshape(months, tf.shape(days)), days.shape)
    if part == "year":
        return 1 + times // (DAY * CYCLE) * 400 + months // 12
    return 1 + (months % 12 if part == "month" else days - tf.gather(MONTH_STARTS, months))


@built_in
class TimePart(DerivedFeature):
    key: str
    part: str
    dtype: tf.DType = tf.string
    # A saved column that names no unit took every number for seconds.
    unit: str | None = dataclasses.field(default="seconds", metadata=OPTIONAL)
    day_first: bool | None = dataclasses.field(default=None, metadata=OPTIONAL)
    missing: tuple[str, ...] = dataclasses.field(default=(), metadata=OPTIONAL)

    output_dtype = tf.int64

    @property
    def name(self) -> str:
        return f"{self.key}_{self.part}"

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [Instants(self.key, self.dtype, self.unit, self.day_first, self.missing)]

    def _id_rule(self) -> object:
        is_usual = self.unit in (None, "seconds") and self.day_first is None
        return self.part if is_usual else [self.part, self.unit, self.day_first]

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        times = transformation_cache.get(self.parents[0], state_manager)
        if isinstance(times, tf.SparseTensor):
            return times.with_values(_part(times.values, self.part))
        return tf.where(times < 0, times, _part(times, self.part))


def time_part(
    key: str,
    part: str,
    *,
    dtype: tf.DType = tf.string,
    unit: str | None = None,
    day_first: bool | None = None,
    missing: Sequence[str] = (),
) -> TimePart:
    """A part of a time, to use as the key of a categorical or numeric column or a cross.

    A time is a timestamp, text such as `2024-01-31T09:30Z` or `31 Jan 2024`, or a number such as
    20240131 or seconds since 1970. One that could mean several times is an error. Parts are those
    in UTC: a time with a zone or an offset is converted, and one without is taken as it is written.
    Null, "", NaN, words such as `NA` and -1 are no time. Its name is `key`, "_" and `part`.

    Text may have the year first or an English month name; a year of two digits lies between 1969
    and 2068. With the year last, dots put the day first, as in `01.02.2024`. Without a `unit`, a
    number is read as digits for 1800 to 2199, a serial day for 1970 to 2099, or a count since 1970
    for 1654 to 2286. Counts that fall between 1966 and March 1973 may need their `unit`. The model
    raises the errors, so `skip_bad_rows` does not skip a row with a bad time.

    >>> hour = fc.numeric_column(fc.time_part("at", "hour"))
    >>> layer = tfext.layers.DenseFeatures([hour])
    >>> layer({"at": ["2024-01-31T09:30+02:00", "1/31/2024 9:30 PM"]}).numpy().tolist()
    [[7.0], [21.0]]

    Args:
        key: The feature's name.
        part: "hour" (0 to 23), "weekday" (0 for Monday to 6), "day" (1 to 31), "month" (1 to 12)
            or "year".
        dtype: The feature's type in `read`'s batches, `make_inputs` and a `tf.Example`. Text can
            hold every kind of time; `tf.int64` is faster, and holds only whole numbers.
        unit: What a number is: "seconds", "milliseconds", "microseconds" or "nanoseconds" since
            1970, the digits "yyyymmdd", or a spreadsheet's "serial" day. By default, by its size.
            With "clock", the feature is a time of day such as `9:30 PM`, which has only an hour.
        day_first: Whether 01/02/2024 is in February. By default such a date is an error.
        missing: Words that mean no time, beside the usual ones.
    """
    one_of("part", part, ["hour", "weekday", "day", "month", "year"])
    one_of("unit", unit, [None, *UNITS])
    if unit == "clock" and part != "hour":
        raise ValueError(f"time_part of {key!r}: a time of day has no {part}.")
    one_of("day_first", day_first, [None, True, False])
    dtype = tf.as_dtype(dtype)
    if dtype not in (tf.string, tf.int64):
        raise ValueError(f"time_part of {key!r}: dtype must be tf.string or tf.int64, not {dtype}.")
    return TimePart(checks.text(key), part, dtype, unit, day_first, checked_missing(missing))
