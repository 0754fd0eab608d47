"""The one text of each stored value, whatever its scale, unit or time zone."""

import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = (
    *("NA", "N/A", "n/a", "<NA>", "#N/A", "#N/A N/A", "#NA", "None", "NULL", "null", "\\N", "NaT"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""What programs write for no value. All that `pandas.read_csv` turns into gaps is among them."""

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def boolean_text(values: pa.Array) -> pa.Array:
    """`True` and `False`, as pandas writes them."""
    return pc.if_else(values, "True", "False")


def decimal_text(values: pa.Array) -> pa.Array:
    """As in `7` and `-0.25`: no exponent, and no zeros at the end of a fraction."""
    kind = values.type
    if kind.byte_width < 16:
        values = values.cast(pa.decimal128(kind.precision, kind.scale))
    unscaled = pa.decimal256(76) if kind.byte_width == 32 else pa.decimal128(38)
    return _with_point(values.view(unscaled).cast(pa.string()), kind.scale)


def time_text(values: pa.Array) -> pa.Array:
    """As in `2024-01-02 03:04:05.5`, in UTC, and at midnight the date alone. A duration is seconds.

    A value beyond the calendar starts with `<`.
    """
    kind = values.type
    digits = 0 if pa.types.is_date(kind) else _DIGITS[kind.unit]
    if pa.types.is_duration(kind):
        return _with_point(values.view(pa.int64()).cast(pa.string()), digits)
    if pa.types.is_timestamp(kind):
        values = values.view(pa.timestamp(kind.unit))
    text = values.cast(pa.string())
    return without_midnight(without_zeros(text) if digits else text)


def without_zeros(fractions: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(fractions, "0"), ".")


def without_midnight(text: pa.Array) -> pa.Array:
    """So that a day is one category as a date, as a timestamp and in the CSV that pandas writes."""
    midnight = pc.ends_with(text, " 00:00:00")
    if not midnight.true_count:
        return text
    return pc.if_else(midnight, pc.binary_replace_slice(text, -9, 2**31 - 1, ""), text)


def _with_point(integers: pa.Array, scale: int) -> pa.Array:
    """Divides integers in text by `10**scale`."""
    if scale <= 0:
        zeros = rf"\1{'0' * -scale}"
        return pc.replace_substring_regex(integers, "^(-?[1-9].*)", zeros) if scale else integers
    sign = pc.if_else(pc.starts_with(integers, "-"), "-", "")
    digits = pc.ascii_lpad(pc.ascii_ltrim(integers, "-"), scale + 1, "0")
    digits = pc.binary_replace_slice(digits, -scale, -scale, ".")
    return pc.binary_join_element_wise(sign, without_zeros(digits), "")
