"""What one pass shows of a field, whatever type it is stored in."""

import dataclasses
import math
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import MISSING_WORDS, Field
from tfext._learning.statistics import Numbers
from tfext._reading import (
    Notation,
    Problems,
    convert_cells,
    element_type,
    fraction,
    is_list,
    is_text,
    lengths_of,
    scramble,
)

_ISO_TIME = r"^\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])(?:[T ][\d:.]+(?:Z|[-+][\d:]+)?)?$"
_PROBES = 1, 16  # Words show among the first few values, and trying all as numbers is slow.
_EXACT = 2**53  # Longer ids run together as floats.
_CAPACITY = 4096
_MISSING_WORDS = pa.array(MISSING_WORDS, pa.binary())


class Values:
    """An even sample of a stream's distinct values, each with its exact count.

    It holds all while they fit, and then those with the least hashes. So it does not depend on the
    order of the rows, and the number of distinct values has a standard error of 1.6%.

    Attributes:
        total: How many values there were.
        sample: The distinct ones that are held.
        counts: How often each of those occurred.
    """

    def __init__(self) -> None:
        self.total, self.sample = 0, pa.array([], pa.binary())
        self.counts: np.ndarray = np.zeros(0)
        self._points, self._share = np.zeros(0), 1.0

    def add(self, values: pa.Array) -> None:
        """Takes text or numbers of one type, none of them null."""
        self.add_counted(pc.value_counts(values))

    def add_counted(self, counted: pa.StructArray) -> None:
        """Takes what Arrow's `value_counts` gives."""
        distinct, times = counted.flatten()
        self.sample = self.sample if self.total else distinct[:0]
        self.total += int(times.to_numpy().sum())
        points = fraction(scramble(_bits(distinct), 0))
        held = points < self._share
        joined = pa.concat_arrays([self.sample, distinct.filter(held)])
        coded = joined.dictionary_encode()
        places, size = coded.indices.to_numpy(), len(coded.dictionary)
        counts = np.bincount(places, np.append(self.counts, times.to_numpy()[held]), size)
        merged = np.zeros(size)
        merged[places] = np.append(self._points, points[held])
        if size > _CAPACITY:
            self._share = np.partition(merged, _CAPACITY)[_CAPACITY]
        held = merged < self._share
        self.sample, self.counts = coded.dictionary.filter(held), counts[held]
        self._points = merged[held]

    @property
    def distinct(self) -> int:
        if self.never_repeats:
            return self.total
        return min(round(len(self.sample) / self._share), self.total)

    @property
    def never_repeats(self) -> bool:
        """No sampled value occurs twice, and too few rows are left for another to be common."""
        return self.counts.max(initial=0) == 1 and len(self.sample) / self._share > 0.9 * self.total

    def describe(self) -> str:
        is_exact = self._share == 1 or self.never_repeats
        return f"{self.distinct:,}" if is_exact else f"about {float(f'{self.distinct:.2g}'):,.0f}"

    def share_matching(self, pattern: str) -> float:
        """Of the distinct texts."""
        return pc.match_substring_regex(self.sample, pattern).true_count / max(len(self.sample), 1)


def _bits(values: pa.Array) -> np.ndarray:
    array = values.to_numpy(zero_copy_only=False)
    if array.dtype == object:
        return np.fromiter(map(zlib.crc32, array), np.uint64, len(array))
    return array.view(np.uint64)


class Survey:
    """What is known of one field. Each claim about its values holds until one refutes it.

    Attributes:
        notation: How the last file wrote it.
        rows: How many rows there were.
        filled: How many of them had a value.
        shortest: The fewest values in one of those.
        longest: The most.
        texts: The values as text, unless they are stored as numbers that float64 holds.
        amounts: The values as numbers, while all are numbers.
        numbers: The statistics of those.
        are_numbers: Whether all are numbers, or text that reads as one.
        are_whole: Whether all can be read as int64.
        are_times: Whether all are timestamps or dates.
        are_text: Whether they are stored as text, where numbers could have been.
        are_words: Whether they are stored so, or as categories.
        has_missing_words: Whether it has words such as `NA`, which count as no value.
        unusable: Why no column can read the field, if so.
    """

    def __init__(self, key: str) -> None:
        self.key, self.notation, self.rows, self.filled = key, Notation(), 0, 0
        self.shortest, self.longest = math.inf, 0
        self.texts, self.amounts, self.numbers = Values(), Values(), Numbers(ranked=True)
        self.are_numbers = self.are_whole = self.are_times = True
        self.are_text = self.are_words = self.has_missing_words = False
        self.unusable = ""

    @property
    def values(self) -> Values:
        """Numbers where those tell the values apart, so that 8 and 8.0 are one."""
        if not self.are_numbers:
            return self.texts
        is_long = self.texts.total and _largest(self.amounts.sample) >= _EXACT
        return self.texts if is_long else self.amounts

    @property
    def range(self) -> tuple[float, float]:
        """Of the finite numbers."""
        return self.numbers.low, self.numbers.high

    def add(self, cells: pa.Array, notation: Notation) -> None:
        self.rows += len(cells)
        self.notation, stored = notation, element_type(cells.type)
        if is_list(cells.type) and is_list(cells.type.value_type):
            self.unusable = "holds lists of lists"
        elif pa.types.is_duration(stored) or pa.types.is_interval(stored):
            self.unusable = "holds durations, which need converting to numbers"
        if self.unusable or cells.null_count == len(cells):
            return
        self.are_text |= is_text(stored) and not notation.is_text
        self.are_words |= self.are_text or pa.types.is_dictionary(cells.type)
        present = self._take(cells.flatten() if is_list(cells.type) else cells, stored)
        lengths = lengths_of(cells) if is_list(cells.type) else np.ones(present, int)
        if len(lengths := lengths[lengths > 0]):
            self.filled += len(lengths)
            self.shortest = min(self.shortest, int(lengths.min()))
            self.longest = max(self.longest, int(lengths.max()))

    def _take(self, cells: pa.Array, stored: pa.DataType) -> int:
        """Tests the claims, and returns how many values are present."""
        is_time = pa.types.is_timestamp(stored) or pa.types.is_date(stored)
        numbers = self._as_numbers(cells) if not pa.types.is_temporal(stored) else None
        if numbers is None:
            self.are_numbers = self.are_whole = False
        else:
            array = numbers.to_numpy() + 0.0  # So that -0.0 is 0.0.
            self.amounts.add(pa.array(array))
            self.numbers.add(array)
            self.are_whole = self.are_whole and self._are_whole(cells, array)
            self.are_times = self.are_times and not len(array)
        is_long = numbers is not None and _largest(numbers) >= _EXACT
        if pa.types.is_floating(stored) or (pa.types.is_integer(stored) and not is_long):
            return len(numbers or ())
        counted, earlier = pc.value_counts(self._as(cells, tf.string)[0]), self.texts.total
        if (is_missing := pc.is_in(counted.field("values"), _MISSING_WORDS)).true_count:
            self.has_missing_words, counted = True, counted.filter(pc.invert(is_missing))
        self.texts.add_counted(counted)
        if self.are_times and not is_time and numbers is None:
            are_iso = pc.match_substring_regex(counted.field("values"), _ISO_TIME)
            self.are_times = not are_iso.false_count
        return self.texts.total - earlier if numbers is None else len(numbers)

    def _as_numbers(self, cells: pa.Array) -> pa.Array | None:
        if not self.are_numbers:
            return None
        if is_text(element_type(cells.type)):
            present = cells.drop_null()
            if any(self._as(present[:count], tf.float64)[1] for count in _PROBES):
                return None
        numbers, problems = self._as(cells, tf.float64)
        return None if problems else numbers

    def _are_whole(self, cells: pa.Array, numbers: np.ndarray) -> bool:
        """A float may be too coarse for its whole number, and a long one too large for int64."""
        if not (np.isfinite(numbers) & (numbers == np.round(numbers))).all():
            return False
        return np.abs(numbers).max(initial=0) < 2**11 or not self._as(cells, tf.int64)[1]

    def _as(self, cells: pa.Array, dtype: tf.DType) -> tuple[pa.Array, Problems]:
        """The values that a column of this type would get, and what is wrong with the others."""
        field, problems, notation = Field(self.key, dtype, None), Problems(), self.notation
        # pandas leaves such numbers as text, so the model must parse them.
        if notation.marks_are_guessed:
            notation = dataclasses.replace(notation, decimal=".", thousands=None)
        return convert_cells(cells, field, notation, problems).drop_null(), problems


def _largest(numbers: pa.Array) -> float:
    return np.abs(numbers.to_numpy()).max() if len(numbers) else 0
