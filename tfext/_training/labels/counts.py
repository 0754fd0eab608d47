"""From the values of a label to its task and its classes."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import as_words
from tfext._core import ABSENT_ID, MISSING_WORDS, Field, fold, show, some
from tfext._reading import Notation, Problems, Scan, convert_cells, error_context, is_list
from tfext._training.heads.base import Class, Classes
from tfext._training.heads.task import Task

_MOST_VALUES = 10_000
_FIRST_ROWS = 32_768
_FEW_CLASSES = 20
_MOST_NUMBERED_CLASSES = 100
_NUMBERS = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
# Among words, as in None, Mild and Severe, that one is a class.
_NO_WORD = frozenset(MISSING_WORDS) - {"None"}
_MARK = re.compile(r"[-?.]+")  # As tables write no value.
_AMOUNT = re.compile(r"[-+(]?[^\w\s]? ?[-+]?\d[\d,.' ]*[^\d]{0,4}")  # Such as $1,200 or 12 kg.


@dataclasses.dataclass(frozen=True)
class LabelCounts:
    """How often each value of a label occurs.

    Attributes:
        name: The label, for messages.
        counts: The rows of each value, in the label's own type and in sorted order.
        rows: The rows that have a value.
        missing: The rows that have none.
        numbers: The number that each value is or spells. Words are not in it.
        has_more: Whether there are too many different values to count, so that these are a sample.
    """

    name: str
    counts: Mapping[Class, int]
    rows: int
    missing: int
    numbers: Mapping[Class, float]
    has_more: bool

    @property
    def has_words(self) -> bool:
        return len(self.numbers) < len(self.counts)

    def as_numbers(self) -> "LabelCounts":
        """The counts of the label as `read` gives it by name: with numbers in the place of text."""
        counts = collections.Counter[Class]()
        for value, count in self.counts.items():
            counts[self.numbers.get(value, value) if isinstance(value, str) else value] += count
        numbers: dict[Class, float] = {n: n for n in counts if not isinstance(n, str)}
        return dataclasses.replace(self, counts=counts, numbers=numbers)

    def task(self, kind: str | None = None) -> Task:
        """The task that suits these values: of this `kind`, or of the likeliest."""
        if kind == "regression" or (kind is None and self._are_amounts()):
            return Task("regression")
        if kind is None and (doubt := self._doubt()):
            raise ValueError(
                f'{self._description()}.\n{doubt}. If they are classes, give task="multiclass".'
            )
        count = len(self._classes())
        if count < 2 or self.has_more or (kind is None and self._are_too_many()):
            need = "needs at least two" if count < 2 else "is a number or one of a few classes"
            raise ValueError(f"{self._description()}, but a label {need}.")
        kind = kind or ("binary" if count == 2 else "multiclass")
        size = 2 if kind == "binary" else count
        return Task(kind, 1 if kind == "binary" else size, self.classes_for(kind, size))

    def classes_for(self, kind: str, size: int, *, among_tasks: bool = False) -> Classes | None:
        """The classes of a task that has `size` of them, or None if the values are its ids.

        Raises:
            ValueError: The values do not suit such a task.
        """
        values = tuple(self.counts)
        if size == 2 and values and all(isinstance(value, bool) for value in values):
            return False, True
        is_text = any(isinstance(value, str) for value in values)
        if self.are_ids(kind, size, among_tasks) and not (is_text and len(values) == size):
            return None
        for classes in values, self._classes():
            if len(classes) == size and not self.has_more:
                return classes
        raise self.misfit(kind, size)

    def are_ids(self, kind: str, size: int, among_tasks: bool = False) -> bool:
        """Whether such a task takes the values as they are. A binary one takes rates too."""
        lowest = ABSENT_ID if among_tasks and kind == "multiclass" else 0
        return not self.has_words and all(
            lowest <= number <= size - 1 and (kind == "binary" or not number % 1)
            for number in self.numbers.values()
        )

    def misfit(self, kind: str, size: int) -> ValueError:
        """The error for a model whose task is not the one that these values call for."""
        count, fix = len(self._classes()), "Give labels of each class, and no others"
        if self._are_amounts():
            fix = 'To predict a number, make the model with task="regression"'
        elif doubt := self._doubt():
            fix = doubt
        elif count > 1 and not self._are_too_many():
            task = f'"multiclass", num_outputs={count}' if count > 2 else '"binary"'
            other = "" if self.has_words or count == 2 else ', or task="regression"'
            fix = f"Make the model with task={task}{other}"
        if count < size and kind != "regression":
            fix += f", or list all {size} classes in model.classes"
        has = f"has {size} classes" if kind == "multiclass" else f'is "{kind}"'
        return ValueError(f"{self._description()}, but the model's task {has}.\n{fix}.")

    def _doubt(self) -> str | None:
        """What to do about words that are more likely something else than classes."""
        words = [value for value in self.counts if isinstance(value, str)]
        marks = list(filter(_MARK.fullmatch, words))
        if len(marks) == 1 and len(words) > 2:
            return (
                f"If {marks[0]!r} means no label, empty those cells or read the file with "
                f"format=Csv(missing={marks})"
            )
        for word in words:
            if word.endswith(".") and word[:-1] in self.counts:
                return f"If {show(word)} means {show(word[:-1])}, spell them alike"
        amounts = [word for word in words if word not in self.numbers and _AMOUNT.fullmatch(word)]
        if len(amounts) > _FEW_CLASSES and len(amounts) + len(self.numbers) > 0.9 * len(words):
            return f"To predict an amount such as {show(amounts[0])}, store it as a plain number"
        return None

    def _description(self) -> str:
        count, shown = len(self.counts), some(map(show, self.counts), 6)
        if count < 2:
            return f"{self.name} has " + (f"only the value {shown}" if count else "no values")
        return f"{self.name} has {'over ' if self.has_more else ''}{count:,} values ({shown})"

    def _classes(self) -> Classes:
        """The values, with only the commonest of those that differ in spaces or letter case."""
        spellings = collections.defaultdict[object, list[Class]](list)
        for value in self.counts:
            key = value.strip().encode().lower() if isinstance(value, str) else value
            spellings[key].append(value)
        words = [value.strip() for value in self.counts if isinstance(value, str)]
        if {*words, *map(str.lower, words)} & {*MISSING_WORDS, str(ABSENT_ID)}:
            return tuple(self.counts)  # With a class such as "None", labels are read uncleaned.
        if len(spellings) != 2 and any(len(str(value)) < 3 for value in self.counts):
            return tuple(self.counts)  # Such as "a" and "A", or "Bb" and "BB".
        found = [max(each, key=self.counts.__getitem__) for each in spellings.values()]
        return tuple(sorted(found, key=lambda value: _order(value, self.numbers)))

    def _are_too_many(self) -> bool:
        """Whether most rows have a value of their own, as in ids, dates or free text."""
        return self.has_more or len(self._classes()) > max(self.rows / 2, _FEW_CLASSES)

    def _are_amounts(self) -> bool:
        """Whether the values are numbers that measure, and do not just name."""
        numbers, counts = sorted(self.numbers.values()), list(self.counts.values())
        if self.has_words:  # A stray word among many numbers is a bad cell, as `read` will say.
            return len(numbers) > max(_FEW_CLASSES, 0.9 * len(counts))
        if len(numbers) <= 2:
            return False
        if any(number % 1 for number in numbers) or self.rows < 5 * len(numbers):
            return True
        if min(counts) * 3 * len(counts) < self.rows:  # Some are rare, as in the tail of a count.
            falls = counts == sorted(counts, reverse=True)
            return len(numbers) > (_FEW_CLASSES // 4 if falls else _FEW_CLASSES // 2)
        is_numbered = numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1
        return len(numbers) > (_MOST_NUMBERED_CLASSES if is_numbered else _FEW_CLASSES)


def count_labels(rows: Scan, key: str, enough: int | None = None) -> LabelCounts:
    """Counts the values of a field, in one pass over it alone.

    Args:
        rows: A scan that reads the field.
        key: The field's name.
        enough: With this many different values, the first rows will do for all.
    """
    cells = (batch[key] for batch in rows.stored_values([key]))
    with error_context(rows.first.name):
        return count_cells(f"The label {key!r}", cells, rows.first.notation(key), enough)


def count_cells(
    name: str, cells: Iterable[pa.Array], notation: Notation, enough: int | None = None
) -> LabelCounts:
    """Counts values that have been read already, as `count_labels` does those of a field."""
    counts, most = collections.Counter[Any](), max(_MOST_VALUES, 2 * (enough or 0))
    seen = missing = 0
    for each in cells:
        values = _single_values(each, notation)
        seen, missing = seen + len(each), missing + max(len(each) - len(values), 0)
        if len(counts) <= most:
            distinct, times = pc.value_counts(values).flatten()
            counts.update(dict(zip(as_words(distinct.to_pylist()), times.to_pylist(), strict=True)))
        may_stop = enough is not None and seen >= _FIRST_ROWS
        if may_stop and len({fold(str(value)) for value in counts}) >= (enough or 0):
            break
    own, numbers = _own_values(list(counts), notation)
    merged = collections.Counter[Any]()
    for value, count in zip(own, counts.values(), strict=True):
        merged[value] += count
    missing += merged.pop(None, 0)
    ordered = {value: merged[value] for value in sorted(merged, key=lambda v: _order(v, numbers))}
    return LabelCounts(name, ordered, seen - missing, missing, numbers, len(counts) > most)


def _single_values(cells: pa.Array, notation: Notation) -> pa.Array:
    """The numbers, booleans or texts that the cells hold, without what is absent."""
    while is_list(cells.type):
        cells = cells.flatten()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return cells.filter(pc.invert(pc.is_nan(cells)))
    if any(is_kind(cells.type) for is_kind in _NUMBERS):
        return cells.drop_null()
    if pa.types.is_decimal(cells.type):
        return convert_cells(cells, Field("", tf.float64, ()), notation, {}).drop_null()
    text = convert_cells(cells, Field("", tf.string, ()), notation, {}).drop_null()
    if notation.is_text:
        text = text.filter(pc.invert(pc.is_in(text, pa.array(_NO_WORD, pa.binary()))))
    return text


def _own_values(values: list[Any], notation: Notation) -> tuple[list[Any], dict[Class, float]]:
    """Each value in the label's own type or None, and the numbers that those are or spell.

    A file without types gives text for all, which stands for numbers or booleans if it can.
    """
    if not any(isinstance(value, str) for value in values):
        return list(map(_plain, values)), {_plain(value): _plain(value) for value in values}
    words = [str(value).strip() if notation.may_be_padded else str(value) for value in values]
    not_numbers: Problems = {}
    cells = pa.array([word.encode(errors="replace") for word in words])
    parsed = convert_cells(cells, Field("", tf.float64, ()), notation, not_numbers).to_pylist()
    pairs = zip(words, parsed, strict=True)
    numbers: dict[Any, float] = {word: _plain(n) for word, n in pairs if n is not None}
    if not_numbers:
        return [word or None for word in words], numbers
    spelled = {word.strip().lower() for word in numbers}
    if not notation.is_text or spelled <= {"t", "f"}:
        return [word if word in numbers else None for word in words], numbers
    if spelled <= {"true", "false"}:
        numbers = {word: bool(number) for word, number in numbers.items()}
    return list(map(numbers.get, words)), {number: number for number in numbers.values()}


def _plain(number: Any) -> Any:
    """A whole float is its integer, since pandas makes floats of integers that have a gap."""
    if not isinstance(number, float):
        return number
    return int(number) if number.is_integer() else number


def _order(value: Class, numbers: Mapping[Class, float]) -> tuple[float, str]:
    """Numbers come by their size, also where they are text, and words by their letters."""
    is_numeral = value in numbers and not str(value).strip().isalpha()
    return numbers[value] if is_numeral else np.inf, str(value)
