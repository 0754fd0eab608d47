"""Keeps a declared column from giving one value other ids by another route.

Such a column takes text as it comes, as TensorFlow's does. But a frame has `7` where its CSV file
has `7.0`, and nothing in that file says whether the cell was a number or a text. The column's
vocabulary settles it where it can, and what is still open is an error.
"""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import KEEP_BYTES
from tfext._core import SPACES, Field, canonical_instants, fold, if_else, show, without_zeros
from tfext._reading.formats import DataError, Notation
from tfext._reading.formats.arrays import byte_offsets, is_list
from tfext._reading.formats.csv_lists import are_printed_lists

_PROBED = 128  # A route rewrites all numerals of a field, so a few of them show it.
_IS_SPACE = np.isin(np.arange(256), list(SPACES.encode()))  # Or a byte of one.
_BRACKETED = re.compile(r"\s*(\[.*\]|\{[^:]*\}|\(.*\)|set\(\))\s*$", re.DOTALL)
_NUMERAL = re.compile(r"(-?)0*(\d+)(?:\.0+)?", re.ASCII)
_CLOCK = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


class _Form(NamedTuple):
    """How programs write a type as text, where a column gets another text for the stored value.

    Attributes:
        pattern: What all cells of such a field match.
        stored: Gives that other text.
        doubt: What the cells may have been, and how to say so.
    """

    pattern: str
    stored: Callable[[pa.Array], pa.Array]
    doubt: str


def _without_spare_zeros(times: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(times, r"(\.\d*[1-9])0+$", r"\1")


def _unlisted(text: pa.Array) -> pa.Array:
    return pa.repeat("", len(text))


_AS_INTEGERS = "If so, give its column dtype=tf.int64"
_AS_TIMES = "If so, use fc.time_part"
_FORMS = [
    _Form(r"-?\d+\.0", without_zeros, f"be an integer beside a gap. {_AS_INTEGERS}"),
    _Form(r"-?\d+\.\d\d+", without_zeros, "be a decimal. If so, use fc.cleaned"),
    _Form(r"\d\d:\d\d:[\d.]+", _without_spare_zeros, f"be a time of day. {_AS_TIMES}"),
    _Form(r"-?\d+ days \+?[\d:.]+", _unlisted, "be a duration. If so, write its seconds"),
]
_BOOLEAN = _Form("true|false", pc.ascii_capitalize, f"be a boolean. {_AS_INTEGERS}")
_TIMESTAMP = _Form(
    f"{_CLOCK}.*", canonical_instants, f"be a timestamp. {_AS_TIMES}, or Csv(times=[{{key!r}}])"
)
_ANY_FORM = re.compile("|".join(form.pattern for form in [*_FORMS, _BOOLEAN, _TIMESTAMP]))


class _KnownWords:
    """A field's words in the forms that the check looks them up in, each made on first need."""

    def __init__(self, words: tuple[str, ...]) -> None:
        self.words = words

    # Neither walks the words of a column that was seen before.
    def __hash__(self) -> int:
        return hash((len(self.words), self.words[:1], self.words[-1:]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _KnownWords) and (
            self.words is other.words or self.words == other.words
        )

    @functools.cached_property
    def known(self) -> frozenset[str]:
        return frozenset(self.words)

    @functools.cached_property
    def oddly_spelled(self) -> dict[str, str]:
        """The words that are not in their plain spelling, by that spelling."""
        return {plain: word for word in self.words if (plain := _plain(word)) != word}

    def lists(self, cells: pa.Array, asked: pa.Array) -> pa.Array:
        """Whether each cell is one of the words, at least where `asked` is true."""
        distinct = cells.filter(asked).unique().drop_null().to_pylist()
        listed = [cell for cell in distinct if cell.decode(errors=KEEP_BYTES) in self.known]
        return pc.is_in(cells, pa.array(listed, pa.binary()))

    def other_spelling(self, value: str) -> str | None:
        """The word that an unknown `value` is another spelling of, if there is one."""
        plain = _plain(value)
        if (plain == value and plain not in self.oddly_spelled) or value in self.known:
            return None
        return plain if plain in self.known else self.oddly_spelled.get(plain)


@functools.lru_cache(maxsize=64)
def _earliest(words: _KnownWords) -> _KnownWords:
    """Equal words from an earlier pass, if there are any, since a program reads many times."""
    return words


class SpellingCheck:
    """Checks the converted cells of one field. Several threads may call it at once."""

    def __init__(self, field: Field) -> None:
        self._field, self._key, self._folded = field, field.key, fold(field.key)

    @staticmethod
    def applies_to(field: Field) -> bool:
        return field.dtype == tf.string and (field.hashed or bool(field.words))

    def __call__(self, cells: pa.Array, notation: Notation) -> pa.Array:
        """The cells, each in the vocabulary's spelling if the file leaves that open."""
        if self._folded in notation.verbatim or cells.null_count == len(cells):
            return cells
        if notation.is_text and not is_list(cells.type):
            first = _first(cells)
            if _BRACKETED.match(first):
                self._refuse_lists(cells, first)
            if not self._field.parsed:
                cells = self._unpadded(cells, notation)
                if _ANY_FORM.fullmatch(first.strip(SPACES)):
                    cells = self._as_stored(cells, notation)
        if self._field.words:
            self._refuse_other_spellings(_values(cells), notation)
        return cells

    def _refuse_lists(self, cells: pa.Array, first: str) -> None:
        text = cells.view(pa.string())
        if are_printed_lists(text) or _all_match(text, r"\[[-+\d., e]*\]"):
            raise DataError(
                f"{self._key!r} holds lists such as {show(first)}. To read their values, pass "
                f"format=Csv(lists={{{self._key!r}: ','}}); to take each as one category, "
                f"Csv(verbatim=[{self._key!r}])."
            )

    def _unpadded(self, cells: pa.Array, notation: Notation) -> pa.Array:
        """A stray space is part of its value, as pandas has it. Many may be the file's layout."""
        spaced = len(_spaced(cells)) if notation.may_be_padded else 0
        if not spaced:
            return cells
        is_usual = 2 * spaced >= len(cells) - cells.null_count
        doubt = "have spaces that only pad it. If so, pass format=Csv(trim=True)"
        stored = notation.unpadded(cells.view(pa.string()))
        return self._settled(cells, stored, doubt if is_usual else None, notation)

    def _as_stored(self, cells: pa.Array, notation: Notation) -> pa.Array:
        forms = list(_FORMS)
        if notation.in_folder:
            forms.append(_BOOLEAN)
        if not notation.keeps_times:
            forms.append(_TIMESTAMP)
        text, first = cells.view(pa.string()), _first(cells)
        for form in forms:
            if re.fullmatch(form.pattern, first) and _all_match(text, form.pattern):
                with contextlib.suppress(pa.ArrowInvalid):  # Such as a day that does not exist.
                    doubt = form.doubt.format(key=self._key)
                    return self._settled(cells, form.stored(text), doubt, notation)
        return cells

    def _settled(
        self, cells: pa.Array, stored: pa.Array, doubt: str | None, notation: Notation
    ) -> pa.Array:
        """Each cell or its `stored` text, whichever is listed. With a `doubt`, one has to be."""
        stored = stored.view(pa.binary())
        is_open = pc.not_equal(stored, cells).fill_null(False)
        if not is_open.true_count:
            return cells
        is_open = pc.and_not(is_open, self._vocabulary.lists(cells, is_open))
        is_settled = pc.and_(is_open, self._vocabulary.lists(stored, is_open))
        if doubt and self._field.hashed and is_open.true_count > is_settled.true_count:
            value = _first(cells.filter(pc.and_not(is_open, is_settled)))
            keep = f"pass format=Csv(verbatim=[{self._key!r}])"
            if notation.in_folder:
                keep = "read it through fc.cleaned or list it in a vocabulary"
            raise DataError(
                f"{self._key!r} has the value {show(value)}, which may {doubt}. If it is "
                f"this very text, {keep}."
            )
        return if_else(is_settled, stored, cells)

    def _refuse_other_spellings(self, values: pa.Array, notation: Notation) -> None:
        """Raises for a value that is unknown only because its word is spelled otherwise."""
        if not self._vocabulary.oddly_spelled:
            values = pa.concat_arrays([values[:_PROBED], values.take(_spaced(values))])
        for cell in values.unique().drop_null().to_pylist():
            value = cell.decode(errors=KEEP_BYTES)
            if word := self._vocabulary.other_spelling(value):
                raise self._spelling_error(value, word, notation)

    def _spelling_error(self, value: str, word: str, notation: Notation) -> DataError:
        fix = f"Convert the field, list both spellings, or use the key fc.cleaned({self._key!r})."
        if notation.is_text and word.strip(SPACES) == value:
            fix = "Pass format=Csv(trim=False), or strip the words."
        return DataError(
            f"{self._key!r} has the value {show(value)}, which would count as unknown, since its "
            f"vocabulary spells it {show(word)}. {fix}"
        )

    @functools.cached_property
    def _vocabulary(self) -> _KnownWords:
        known = _earliest(_KnownWords(self._field.words))
        known.words = self._field.words  # So that a loaded copy is compared only once.
        return known


def _plain(text: str) -> str:
    """The text that a column gets from a frame in which pandas has parsed this one."""
    text = text.strip(SPACES)
    if numeral := _NUMERAL.fullmatch(text):
        return numeral[1] + numeral[2]
    if text.lower() in ("true", "false"):
        return text.capitalize()
    if text[4:5] == "-" and re.match(_CLOCK, text):
        with contextlib.suppress(ValueError, OverflowError):
            time = datetime.datetime.fromisoformat(text)
            time = time.replace(tzinfo=None) - (time.utcoffset() or datetime.timedelta())
            return str(time).rstrip("0") if time.microsecond else str(time).replace(" 00:00:00", "")
    return text


def _values(cells: pa.Array) -> pa.Array:
    while is_list(cells.type):
        cells = cells.flatten()
    return cells


def _first(cells: pa.Array) -> str:
    return (cells[0].as_py() or cells.drop_null()[0].as_py()).decode(errors="replace")


def _all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, f"^(?:{pattern})$").false_count


def _spaced(values: pa.Array) -> np.ndarray:
    """The positions of the values that may start or end with a space."""
    offsets = byte_offsets(values)
    data = np.frombuffer(values.buffers()[2] or b"", np.uint8)
    # As signed bytes, all that make up a space are at most that of the plain one.
    if data[offsets[0] : offsets[-1]].view(np.int8).min(initial=127) > ord(" "):
        return np.zeros(0, np.int64)
    first, last = data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")
    return np.flatnonzero((_IS_SPACE[first] | _IS_SPACE[last]) & (offsets[1:] > offsets[:-1]))
