"""The hour, weekday, day, month and year of a time.

Times count seconds from the start of the year 1 in UTC, so that none is negative and -1 is none.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfext._columns import checks, instants
from tfext._columns.bases import Cache, FeatureColumn, State
from tfext._columns.instants import CYCLE, DAY, EPOCH, MONTH_STARTS
from tfext._columns.keys import DerivedFeature
from tfext._columns.parsing import SPACE, ValueByValue, checked_missing, is_missing, refuse
from tfext._columns.protocol import built_in
from tfext._columns.serialization import OPTIONAL
from tfext._core import ABSENT_ID, Feature, Field, one_of

_END = 3_652_059 * DAY  # The start of the year 10000.
_NO_TIME = (
    "is no time, or could be several. Give a timestamp, or text such as 2024-01-31T09:30:00Z. For "
    "01/02/2024, give time_part a `day_first`; for a number or a time of day, a `unit`: one of "
    f"{instants.UNITS}."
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
        """The time of each of a vector's values or else -1, and which are neither one nor a gap."""
        if given.dtype == tf.string:
            text = tf.strings.strip(tf.strings.regex_replace(tf.strings.lower(given), SPACE, " "))
            dated = tf.strings.join(["1970-01-01 ", text]) if self.unit == "clock" else text
            counts, seconds = instants.as_counts(text), instants.from_text(dated, self.day_first)
            seconds = tf.where(
                tf.math.is_nan(counts), seconds, instants.from_counts(counts, self.unit)
            )
            absent = is_missing(given, self.missing)
        else:
            counts = tf.cast(given, tf.float64)
            seconds, absent = instants.from_counts(counts, self.unit), tf.math.is_nan(counts)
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
            1970, the digits "yyyymmdd", or a spreadsheet's "serial" day. By default its size tells.
            With "clock", the feature is a time of day such as `9:30 PM`, which has only an hour.
        day_first: Whether 01/02/2024 is in February. By default such a date is an error.
        missing: Words that mean no time, beside the usual ones.
    """
    one_of("part", part, ["hour", "weekday", "day", "month", "year"])
    one_of("unit", unit, [None, *instants.UNITS])
    if unit == "clock" and part != "hour":
        raise ValueError(f"time_part of {key!r}: a time of day has no {part}.")
    one_of("day_first", day_first, [None, True, False])
    if (dtype := tf.as_dtype(dtype)) not in (tf.string, tf.int64):
        raise ValueError(f"time_part of {key!r}: dtype must be tf.string or tf.int64, not {dtype}.")
    return TimePart(checks.raw_key(key), part, dtype, unit, day_first, checked_missing(missing))
