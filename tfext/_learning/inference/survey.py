"""What is known of a field: what one pass shows of its values, and what its name suggests."""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import MISSING_WORDS, Field
from tfext._learning.rows import numbers_or_none
from tfext._learning.statistics import Lengths, Numbers, Values
from tfext._reading import (
    Notation,
    Problems,
    convert_cells,
    element_type,
    is_list,
    is_text,
    lengths_of,
)

_ISO_TIME = r"^\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])(?:[T ][\d:.]+(?:Z|[-+][\d:]+)?)?$"
_EXACT = 2**53  # Longer ids run together as floats.
_MISSING_WORDS = pa.array(MISSING_WORDS, pa.binary())

_CODE_WORDS = {"id", "ids", "key", "code", "zip", "zipcode", "postcode", "sku", "uid", "uuid"}
_CODE_WORDS |= {"type", "category", "cat", "tract", "region", "district"}
_THING = "user|customer|client|account|member|item|product|movie|store|shop|brand|city|country|ad"
_AMOUNT_WORDS = {"time", "date", "year", "price", "cost", "amount", "count", "total", "distance"}
_AMOUNT_WORDS |= {"income", "population", "length", "age"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}
_UNIT_WORDS = {
    "seconds": {"s", "sec", "secs", "seconds"},
    "milliseconds": {"ms", "millis", "milliseconds"},
    "microseconds": {"us", "micros", "microseconds"},
    "nanoseconds": {"ns", "nanos", "nanoseconds"},
}


class Survey:
    """What is known of one field. Each claim about its values holds until one refutes it.

    Attributes:
        notation: How the last file wrote it.
        lengths: How many values the rows have.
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
        self.key, self.notation, self.lengths = key, Notation(), Lengths()
        self.texts, self.amounts, self.numbers = Values(), Values(), Numbers(ranked=True)
        self.are_numbers = self.are_whole = self.are_times = True
        self.are_text = self.are_words = self.has_missing_words = False
        self.unusable = ""

    @property
    def values(self) -> Values:
        """Numbers where those tell the values apart, so that 8 and 8.0 are one."""
        if not self.are_numbers:
            return self.texts
        is_long = self.texts.total and _largest(self.amounts.sample.to_numpy()) >= _EXACT
        return self.texts if is_long else self.amounts

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest of the finite numbers."""
        return self.numbers.low, self.numbers.high

    def add(self, cells: pa.Array, notation: Notation) -> None:
        self.notation, stored = notation, element_type(cells.type)
        if is_list(cells.type) and is_list(cells.type.value_type):
            self.unusable = "holds lists of lists"
        elif pa.types.is_duration(stored) or pa.types.is_interval(stored):
            self.unusable = "holds durations, which need converting to numbers"
        if self.unusable or cells.null_count == len(cells):
            self.lengths.add(len(cells), np.zeros(0, int))
            return
        self.are_text |= is_text(stored) and not notation.is_text
        self.are_words |= self.are_text or pa.types.is_dictionary(cells.type)
        # pandas leaves such numbers as text, so the model must parse them.
        if notation.marks_are_guessed:
            notation = dataclasses.replace(notation, decimal=".", thousands=None)
        if is_list(cells.type):
            self._add_values(cells.flatten(), notation)
            self.lengths.add(len(cells), lengths_of(cells))
        else:
            present = self._add_values(cells, notation)
            self.lengths.add(len(cells), np.ones(present, int))

    def _add_values(self, cells: pa.Array, notation: Notation) -> int:
        """Tests the claims, and returns how many values are present."""
        stored = element_type(cells.type)
        may_be_numbers = self.are_numbers and not pa.types.is_temporal(stored)
        found = numbers_or_none(self.key, cells, notation) if may_be_numbers else None
        if found is None:
            self.are_numbers = self.are_whole = False
            texts, count = self._add_texts(cells, notation)
            if self.are_times and not (pa.types.is_timestamp(stored) or pa.types.is_date(stored)):
                self.are_times = not pc.match_substring_regex(texts, _ISO_TIME).false_count
            return count

        numbers = found.drop_null().to_numpy() + 0.0  # So that -0.0 is 0.0.
        self.amounts.add(pa.array(numbers))
        self.numbers.add(numbers)
        self.are_whole = self.are_whole and self._are_whole(cells, notation, numbers)
        self.are_times = self.are_times and not len(numbers)
        is_short = pa.types.is_integer(stored) and _largest(numbers) < _EXACT
        if not (is_short or pa.types.is_floating(stored)):
            self._add_texts(cells, notation)
        return len(numbers)

    def _add_texts(self, cells: pa.Array, notation: Notation) -> tuple[pa.Array, int]:
        """Returns the distinct texts, and how many cells have one."""
        text = convert_cells(cells, Field(self.key, tf.string, None), notation, {})
        counted = pc.value_counts(text.drop_null())
        is_missing = pc.is_in(counted.field("values"), _MISSING_WORDS)
        self.has_missing_words |= is_missing.true_count > 0
        texts, counts = counted.filter(pc.invert(is_missing)).flatten()
        self.texts.add_counted(texts, counts.to_numpy())
        return texts, int(counts.to_numpy().sum())

    def _are_whole(self, cells: pa.Array, notation: Notation, numbers: np.ndarray) -> bool:
        """A float may be too coarse for its whole number, and a long one too large for int64."""
        if not (np.isfinite(numbers) & (numbers == np.round(numbers))).all():
            return False
        problems: Problems = {}
        if _largest(numbers) >= 2**11:
            convert_cells(cells, Field(self.key, tf.int64, None), notation, problems)
        return not problems


def _largest(numbers: np.ndarray) -> float:
    return np.abs(numbers).max(initial=0)


def is_named_code(key: str) -> bool:
    words = _words_in(key) or [""]
    is_thing = re.fullmatch(f"({_THING})(id)?", "".join(words)) is not None
    # As in `order_no` and `Flight Nr.`, but not in `NO` and `NO2`, which are gases.
    is_number = len(words) > 1 and words[-1] in ("no", "nr") and not key[-1].isdigit()
    starts_so = words[0] in ("id", "zip") and not is_named_amount(key)
    return is_thing or is_number or starts_so or words[-1] in _CODE_WORDS


def is_named_amount(key: str) -> bool:
    return not _AMOUNT_WORDS.isdisjoint(_words_in(key))


def is_named_time(key: str, unit: str = "seconds") -> bool:
    """Whether a key sounds like a time, as `created_at` does, or `timestamp_ms` for that unit."""
    words = [word for word in _words_in(key) if word not in {"utc", "unix", *_UNIT_WORDS[unit]}]
    return bool(words) and words[-1] in _TIME_WORDS


def is_named_date(key: str) -> bool:
    words = _words_in(key)
    is_date = not {"date", "datetime", "dob", "birthdate", "timestamp"}.isdisjoint(words)
    return (is_date and words[-2:] != ["to", "date"]) or words in (["day"], ["time"])


def _words_in(key: str) -> list[str]:
    """The words of a key, such as `movie_id`, `movieId`, `MovieID` or `movie id 2`."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", key)]
