"""Shards, and the rules that put each row on one side of a split.

Users compare models across years by these rules, so their numbers must never change.
"""

import abc
import dataclasses
import hashlib
import itertools
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field
from tfext._reading.formats import Chunk, Decoder, Fragment, Notation, Problems, files
from tfext._reading.pipeline.comparable import spelled_instants
from tfext._reading.pipeline.convert import convert_cells

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio.
_RUN = 128
_SHORT_FILE_ROWS = 3 * _RUN


class Filter(Protocol):
    """A choice among rows, by their positions in their file or by some of their fields."""

    @property
    def keys(self) -> Sequence[str]:
        """The fields that it looks at."""

    @property
    def uses_positions(self) -> bool:
        """Whether it may tell apart two rows that are equal in those fields."""

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        """Whether to keep each row. Those that cannot be judged are entered in `problems`."""


class RowShard:
    """Keeps every `count`th row of each file."""

    keys: Sequence[str] = ()
    uses_positions = True

    def __init__(self, index: int, count: int, fragments: Sequence[Fragment]) -> None:
        self.count = count
        # Each file starts with another shard, so that short files do not all favour the first.
        self.first_rows: Mapping[Decoder, int] = {
            fragment.decoder: (index + number) % count for number, fragment in enumerate(fragments)
        }

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        return chunk.rows % self.count == self.first_rows[chunk.fragment.decoder]


@dataclasses.dataclass
class Split(abc.ABC):
    """Keeps the rows whose point on [0, 1) lies from `start` to `stop`."""

    start: float
    stop: float

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        points = fraction(self._bits(chunk, problems))
        return (self.start <= points) & (points < self.stop)

    @abc.abstractmethod
    def _bits(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        """64 random bits for each row."""


@dataclasses.dataclass
class SplitByPosition(Split):
    """Goes by a row's number alone, so that a table splits alike under any name, in any format.

    Many short files would then all lose the same few rows, or none. So in a source of several
    files, a short one goes by its first bytes too.
    """

    has_several_files: bool
    _salts: dict[Decoder, int] = dataclasses.field(default_factory=dict)
    keys = ()
    uses_positions = True

    def _bits(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        # Multiples of the golden ratio fall evenly, so a short run of rows is split in nearly the
        # exact proportion. Each run starts at a random point, so no period of the data meets them.
        rows = chunk.rows
        return scramble(rows // _RUN, self._salt(chunk.fragment)) + rows.astype(np.uint64) * _GOLDEN

    def _salt(self, fragment: Fragment) -> int:
        if self.has_several_files and fragment.decoder not in self._salts:
            is_short = _is_short(fragment.decoder)
            self._salts[fragment.decoder] = _digest(_first_bytes(fragment)) if is_short else 0
        return self._salts.get(fragment.decoder, 0)


@dataclasses.dataclass
class SplitByKey(Split):
    """Goes by the values of some fields alone."""

    keys: Sequence[str]
    uses_positions = False

    def _bits(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        bits = np.zeros(len(chunk.batch), np.uint64)
        for key in self.keys:
            texts = key_text(chunk.batch[key], key, chunk.fragment.notation(key), problems)
            coded = texts.dictionary_encode()
            distinct = coded.dictionary.to_numpy(zero_copy_only=False)
            sums = np.fromiter(map(zlib.crc32, distinct), np.uint64, len(distinct))
            bits = scramble(sums[coded.indices.to_numpy()], bits)
        return bits


def scramble(numbers: np.ndarray, salt: int | np.ndarray) -> np.ndarray:
    """SplitMix64: 64 bits for each number, unrelated to those of any other number or salt."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * _GOLDEN + np.asarray(salt, np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def fraction(bits: np.ndarray) -> np.ndarray:
    """A number from 0 to below 1 for each 64 bits."""
    return (bits >> np.uint64(11)) / 2**53


def key_text(column: pa.Array, key: str, notation: Notation, problems: Problems) -> pa.Array:
    """One text for all forms of a key: 7, 7.0 and `007`, True and `true`, those of an instant."""
    field = Field(key, tf.string, (1,))
    text = convert_cells(column, field, notation, problems).fill_null(b"")
    text = pc.ascii_trim_whitespace(notation.unpadded(text.view(pa.string())))
    if pc.any(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d[T ]")).as_py():
        text = pc.coalesce(spelled_instants(text), text)
    text = pc.ascii_lower(text).view(pa.binary())
    return pc.replace_substring_regex(text, r"^(-?)0*(\d+)(\.0*)?$", r"\1\2")


def file_identity(fragment: Fragment) -> int:
    """A number that tells a file from others, and stays when they move or others join them.

    It comes from the name and the `key=value` folders right above. Other folders change with a
    move, so there the start of the contents tells files of one name apart.
    """
    if not fragment.is_file:
        return 0
    tail = re.findall(r"(?:[^/]*=[^/]*/)*[^/]*$", fragment.name)[0]
    return _digest(os.fsencode(tail) + (b"" if "/" in tail else _first_bytes(fragment)))


def _is_short(decoder: Decoder) -> bool:
    if (rows := decoder.num_rows()) is not None:
        return rows < _SHORT_FILE_ROWS
    totals = itertools.accumulate(len(block.batch) for block in decoder.blocks({}))
    return all(rows < _SHORT_FILE_ROWS for rows in totals)


def _first_bytes(fragment: Fragment) -> bytes:
    return files.fingerprint(fragment.name, fragment.decoder.notation().is_text)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")
