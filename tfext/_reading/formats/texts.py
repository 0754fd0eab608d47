"""The one text of each UUID, and of each instant that is written in ISO 8601."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import texts
from tfext._reading.formats.arrays import binary_array

_ISO_INSTANT = (
    r"^(?P<day>\d{4}-\d\d-\d\d)(?:[T ](?P<clock>\d\d:\d\d(?::\d\d)?)(?P<fraction>\.\d+)?"
    r" ?(?:Z|UTC|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?$"
)


def respelled_instants(text: pa.Array) -> pa.Array:
    """What `time_text` gives for the instants that `text` spells in ISO 8601. Null for others.

    Raises:
        pa.ArrowInvalid: A date or a time of day does not exist.
    """
    parts = pc.extract_regex(text, _ISO_INSTANT)
    day, clock, fraction, zone = parts.flatten()

    def given(part: pa.Array, default: str) -> pa.Array:
        return pc.if_else(pc.equal(part, ""), default, part)

    whole = pc.binary_join_element_wise(day, "T", given(clock, "00:00"), given(zone, "Z"), "")
    seconds = whole.cast(pa.timestamp("s", "UTC")).view(pa.timestamp("s")).cast(pa.string())
    return texts.without_midnight(
        pc.binary_join_element_wise(seconds, texts.without_zeros(fraction), "")
    )


def uuid_text(values: pa.Array) -> pa.Array:
    """As in `01234567-89ab-cdef-0123-456789abcdef`, from 16 bytes each."""
    data = memoryview(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 32)
    characters = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel()
    text = binary_array(characters, 36 * np.arange(len(values) + 1, dtype=np.int32))
    return pc.if_else(values.is_valid(), text.view(pa.string()), None)
