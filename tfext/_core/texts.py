"""The one text of each stored value, whatever its scale, unit or time zone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = (
    *("NA", "N/A", "n/a", "<NA>", "#N/A", "#N/A N/A", "#NA", "None", "NULL", "null", "\\N", "NaT"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""What programs write for no value. All that `pandas.read_csv` turns into NaN is among them."""

_ISO_INSTANT = (
    r"^(?P<day>\d{4}-\d\d-\d\d)(?:[T ](?P<clock>\d\d:\d\d(?::\d\d)?)(?P<fraction>\.\d+)?"
    r" ?(?:Z|UTC|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?$"
)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def if_else(condition: pa.Array, *choices: object) -> pa.Array:
    """`pyarrow.compute.if_else`, mended: up to Arrow 23 it garbles sliced text beside a scalar."""
    arguments = [condition, *choices]
    chosen = pc.if_else(*map(_unsliced, arguments))
    is_chunked = any(isinstance(each, pa.ChunkedArray) for each in arguments)
    return pa.chunked_array([chosen]) if is_chunked else chosen


def _unsliced(value: object) -> object:
    if isinstance(value, pa.ChunkedArray):
        value = value.combine_chunks()
    return pa.concat_arrays([value]) if isinstance(value, pa.Array) and value.offset else value


def boolean_text(values: pa.Array) -> pa.Array:
    """`True` and `False`, as pandas writes them."""
    return if_else(values, "True", "False")


def decimal_text(values: pa.Array) -> pa.Array:
    """Decimals as text such as `7` and `-0.25`: no exponent, and no zeros that end a fraction."""
    kind = values.type
    if kind.byte_width < 16:
        values = values.cast(pa.decimal128(kind.precision, kind.scale))
    unscaled = pa.decimal256(76) if kind.byte_width == 32 else pa.decimal128(38)
    return _with_point(values.view(unscaled).cast(pa.string()), kind.scale)


def time_text(values: pa.Array) -> pa.Array:
    """Times as text such as `2024-01-02 03:04:05.5`, in UTC.

    At midnight it is the date alone. A duration is its seconds. A value beyond the calendar starts
    with `<`.
    """
    kind = values.type
    digits = 0 if pa.types.is_date(kind) else _DIGITS[kind.unit]
    if pa.types.is_duration(kind):
        return _with_point(values.view(pa.int64()).cast(pa.string()), digits)
    if pa.types.is_timestamp(kind):
        values = values.view(pa.timestamp(kind.unit))
    text = values.cast(pa.string())
    return _without_midnight(without_zeros(text) if digits else text)


def canonical_instants(text: pa.Array) -> pa.Array:
    """What `time_text` gives for the instants that `text` spells in ISO 8601. Null for others.

    Raises:
        pa.ArrowInvalid: A date or a time of day does not exist.
    """
    parts = pc.extract_regex(text, _ISO_INSTANT)
    day, clock, fraction, zone = parts.flatten()

    def given(part: pa.Array, default: str) -> pa.Array:
        return if_else(pc.equal(part, ""), default, part)

    whole = pc.binary_join_element_wise(day, "T", given(clock, "00:00"), given(zone, "Z"), "")
    seconds = whole.cast(pa.timestamp("s", "UTC")).view(pa.timestamp("s")).cast(pa.string())
    return _without_midnight(pc.binary_join_element_wise(seconds, without_zeros(fraction), ""))


def uuid_text(values: pa.Array) -> pa.Array:
    """Values of 16 bytes as text such as `01234567-89ab-cdef-0123-456789abcdef`."""
    data = memoryview(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 32)
    characters = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel()
    offsets = 36 * np.arange(len(values) + 1, dtype=np.int32)
    text = pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(characters))
    return if_else(values.is_valid(), text, None)


def without_zeros(fractions: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(fractions, "0"), ".")


def _without_midnight(text: pa.Array) -> pa.Array:
    """So that a day is one category as a date, as a timestamp and in the CSV that pandas writes."""
    midnight = pc.ends_with(text, " 00:00:00")
    if not midnight.true_count:
        return text
    return if_else(midnight, pc.binary_replace_slice(text, -9, 2**31 - 1, ""), text)


def _with_point(integers: pa.Array, scale: int) -> pa.Array:
    """Divides integers in text by `10**scale`."""
    if scale <= 0:
        zeros = rf"\1{'0' * -scale}"
        return pc.replace_substring_regex(integers, "^(-?[1-9].*)", zeros) if scale else integers
    sign = if_else(pc.starts_with(integers, "-"), "-", "")
    digits = pc.ascii_lpad(pc.ascii_ltrim(integers, "-"), scale + 1, "0")
    digits = pc.binary_replace_slice(digits, -scale, -scale, ".")
    return pc.binary_join_element_wise(sign, without_zeros(digits), "")
