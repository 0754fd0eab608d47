"""Shards, and the rules that put each row on one side of a split.

Users compare models across years by these rules, so their numbers must never change.
"""

import abc
import dataclasses
import os
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core.fields import Field
from tfext._reading.formats.format import Format
from tfext._reading.pipeline.convert import Problems, arrow_type, convert
from tfext._reading.pipeline.part import Filter, Part

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio.
_RUN = 128


def scramble(numbers: np.ndarray, salt: int | np.ndarray) -> np.ndarray:
    """SplitMix64: 64 bits for each number, unrelated to those of any other number or salt."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * _GOLDEN + np.asarray(salt, np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def fraction(bits: np.ndarray) -> np.ndarray:
    return (bits >> np.uint64(11)) / 2**53


def key_text(column: pa.Array, key: str, format: Format, problems: Problems) -> pa.Array:
    """One text for a key however it is stored: 7, 7.0, `007` and `7.0`, or True and `true`."""
    field = Field(key, tf.string, (1,))
    text = convert(column, field, arrow_type(field, column.type), format, problems).fill_null(b"")
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text.view(pa.string()))).view(pa.binary())
    return pc.replace_substring_regex(text, r"^(-?)0*(\d+)(\.0*)?$", r"\1\2")


@dataclasses.dataclass(frozen=True)
class Shard(Filter):
    index: int
    count: int

    def mask(self, part: Part, rows: np.ndarray, *_: object) -> np.ndarray:
        return rows % self.count == self.index


@dataclasses.dataclass(frozen=True)
class Split(Filter):
    """Keeps the rows whose point on [0, 1) lies from `start` to `stop`."""

    start: float
    stop: float

    def mask(
        self, part: Part, rows: np.ndarray, stored: pa.RecordBatch, problems: Problems
    ) -> np.ndarray:
        points = fraction(self._bits(part, rows, stored, problems))
        return (self.start <= points) & (points < self.stop)

    @abc.abstractmethod
    def _bits(
        self, part: Part, rows: np.ndarray, stored: pa.RecordBatch, problems: Problems
    ) -> np.ndarray: ...


class ByPosition(Split):
    def _bits(self, part: Part, rows: np.ndarray, *_: object) -> np.ndarray:
        # Multiples of the golden ratio fall evenly, so a short run of rows is split in nearly the
        # exact proportion. Each run starts at a random point, so no period of the data meets them.
        return scramble(rows // _RUN, part.salt) + rows.astype(np.uint64) * _GOLDEN


class ByLegacyPosition(Split):
    def _bits(self, part: Part, rows: np.ndarray, *_: object) -> np.ndarray:
        name = os.path.basename(part.location) if part.is_file else ""
        return (rows + zlib.crc32(os.fsencode(name))).astype(np.uint64) * _GOLDEN


@dataclasses.dataclass(frozen=True)
class ByKey(Split):
    keys: Sequence[str] = ()
    uses_positions = False

    def check(self, part: Part, schema: pa.Schema) -> None:
        for key in self.keys:
            arrow_type(Field(key, tf.string, (1,)), schema.field(key).type)

    def _bits(
        self, part: Part, rows: np.ndarray, stored: pa.RecordBatch, problems: Problems
    ) -> np.ndarray:
        bits = np.zeros(len(rows), np.uint64)
        for key in self.keys:
            coded = key_text(stored[key], key, part.format, problems).dictionary_encode()
            texts = coded.dictionary.to_numpy(zero_copy_only=False)
            sums = np.fromiter(map(zlib.crc32, texts), np.uint64, len(texts))
            bits = scramble(sums[coded.indices.to_numpy()], bits)
        return bits
