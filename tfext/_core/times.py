"""Timestamps and dates as text, since a tensor has no type for them."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf


def fit_for_arrow(value: Any) -> Any:
    """Arrow has only some of NumPy's units, and after a date it drops the hours of other times."""
    dtype = getattr(value, "dtype", None)
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        is_fine = np.datetime_data(value.dtype) in [("ms", 1), ("us", 1), ("ns", 1)]
        return value if is_fine else value.astype("datetime64[s]")
    if isinstance(value, list | tuple) or dtype == np.dtype(object):
        return tf.nest.map_structure(_with_clock, list(value) if dtype is None else value.tolist())
    return value


def _with_clock(value: Any) -> Any:
    is_date = type(value) is datetime.date
    return datetime.datetime.combine(value, datetime.time()) if is_date else value


def as_text(values: pa.Array) -> pa.Array:
    """Times as in `2024-01-02 03:04:05.5`: in UTC, and at midnight the date alone. Others stay."""
    kind = values.type
    if pa.types.is_timestamp(kind):
        values = values.view(pa.timestamp(kind.unit))
    elif not (pa.types.is_date(kind) or pa.types.is_time(kind)):
        return values
    text = values.cast(pa.string())
    return without_midnight(text if getattr(kind, "unit", "s") == "s" else without_zeros(text))


def without_zeros(fractions: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(fractions, "0"), ".")


def without_midnight(text: pa.Array) -> pa.Array:
    """So that a day is one category as a date, as a timestamp and in the CSV that pandas writes."""
    midnight = pc.ends_with(text, " 00:00:00")
    if not midnight.true_count:
        return text
    return pc.if_else(midnight, pc.binary_replace_slice(text, -9, 2**31 - 1, ""), text)
