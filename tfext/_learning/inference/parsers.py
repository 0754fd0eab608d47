"""Finds the derived feature that reads a field's cells as numbers or as times, if one does.

The survey's sample suggests a parser, and a `Trial` then puts all values of the field to it.
"""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import Instants, ParsedNumber
from tfext._core import Field, show
from tfext._learning.inference.survey import Survey, is_named_code, is_named_date, is_named_time
from tfext._learning.rows import constant
from tfext._reading import Notation, convert_cells, is_list, lists_like, shows_decimal_mark

Parser: TypeAlias = Instants | ParsedNumber

_MAX_MISSING_WORDS = 20
_MOST = 0.8
_FEW = 32  # So many values lose nothing as categories.
_EPOCH_RANGE = 2e8, 4.2e9  # The years 1976 to 2103, in seconds.
_EPOCH_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}

_CURRENCY = r"[A-Z]{0,2}[$¢-¥\u20a0-\u20bf]|[A-Z]{3}(?=\s)"
_DIGITS = "|".join(
    rf"(?:\d{{1,3}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d+)(?:{point}\d*)?|{point}\d+"
    for point, mark in [(r"\.", r"[,'’\s]"), (",", r"[.'’\s]")]
)
_MARKED_NUMBER = re.compile(
    rf"(?P<bound>[<>≤≥~]=?)?\s*[-+−(]?(?P<before>{_CURRENCY})?\s*[-+−(]?"
    rf"(?P<digits>(?:{_DIGITS})(?:[eE][-+]?\d+)?)"
    r"\s*\)?\s*(?P<after>[^\d\s.,()+−-][^\d\s()+−-]{0,9})?(?:\)|(?P<plus>\+))?"
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = (
    r"^\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?:[T ,]|$)"
    r"|^\s*(?:\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d)(?:[ ,]|$)"
)
_MAY_BE_DATE = rf"{_DATE}|^\s*(?:19|20)\d\d[-/]\d\d\s*$|^\s*\d{{8}}[T ]\d|{_MONTH}\D{{0,8}}\d"


class Trial:
    """Parses all values of a field. A few that are no number or time are taken as missing.

    Attributes:
        parsed: The survey of the numbers that the parser gives.
        misfits: The texts that it cannot read, until there are too many.
    """

    def __init__(self, parser: Parser) -> None:
        self.key, self._parser = parser.key, parser
        self._field = Field(parser.key, tf.string, None, parsed=True)
        self.parsed, self.misfits = Survey(parser.key), set[bytes]()

    def add(self, cells: pa.Array, notation: Notation) -> None:
        if self.has_failed:
            return
        values = cells.flatten() if is_list(cells.type) else cells
        texts = pc.dictionary_encode(convert_cells(values, self._field, notation, {}))
        numbers, is_misfit = _parse(self._parser, texts.dictionary)
        self.misfits.update(texts.dictionary.filter(is_misfit).to_pylist())
        if isinstance(self._parser, ParsedNumber):
            parsed = pa.array(numbers, from_pandas=True).take(texts.indices)
            parsed = lists_like(cells, parsed) if is_list(cells.type) else parsed
            self.parsed.add(parsed, Notation())

    @property
    def has_failed(self) -> bool:
        return len(self.misfits) > _MAX_MISSING_WORDS

    @property
    def parser(self) -> Parser:
        """The parser, with the field's words for missing values."""
        words = {word.decode(errors="replace").strip() for word in self.misfits}
        return dataclasses.replace(self._parser, missing=tuple(sorted(words)))


def usual_decimal_mark(surveys: Iterable[Survey]) -> str:
    """The mark for the fields that do not show their own: a comma if the source uses one."""
    for survey in surveys:
        if survey.notation.decimal == "," or (_is_text(survey) and _decimal_mark(survey) == ","):
            return ","
    return "."


def suggest_parser(
    survey: Survey, decimal: str, day_first: Callable[[], bool | None]
) -> Parser | None:
    """`decimal` is the source's usual mark, and `day_first` gives the user's setting."""
    if survey.unusable or survey.lengths.longest != 1 or survey.are_times:
        return None
    if survey.are_numbers:
        return _time_from_numbers(survey) or _number_from_plain_text(survey, decimal)
    return _time_from_text(survey, day_first) or _number_from_text(survey, decimal)


def refuse_unread(survey: Survey, is_left_out: bool) -> None:
    """Raises for a field that would lose what it tells, since no parser reads all its values."""
    if not _is_text(survey) or survey.lengths.longest != 1:
        return
    texts, share = _sample(survey), survey.texts.share_matching
    if share(_DATE) >= _MOST:
        is_odd = _parse(Instants(survey.key, unit=None, day_first=True), survey.texts.sample)[1]
        odd = min(survey.texts.sample.filter(is_odd).to_pylist() or [b""]) or texts[0]
        problem = f"times, but {show(odd)} is none. Write them as in 2024-01-31 09:30+01:00"
    elif share(r"^\s*\[[-+\d\s.,e]*\.\d[-+\d\s.,e]*\]\s*$") >= _MOST:
        option = f"Csv(lists={{{survey.key!r}: ','}})"
        problem = f"lists of numbers, such as {show(texts[0])}. Split them, as {option} does"
    elif is_left_out and len(_marked(texts)) >= _MOST * len(texts) and share(r"[.,%$]") >= 0.5:
        by_shape = {re.sub(r"[\d.,]+", "0", text): text for text in texts}
        examples = " and ".join(map(show, [*by_shape.values(), *texts[1:]][:2]))
        problem = f"numbers in several units or spellings, such as {examples}. Convert them to one"
    else:
        return
    raise ValueError(f"Field {survey.key!r} holds {problem}, or exclude the field.")


def _time_from_numbers(survey: Survey) -> Instants | None:
    key, (low, high) = survey.key, survey.range
    if not survey.numbers.count:
        return None
    # Ten numbers that are all dates are no chance.
    is_evident = survey.amounts.distinct >= 10 and not is_named_code(key)
    has_a_year = any(1.8 * 10**n <= low and high < 2.2 * 10**n for n in (7, 9, 11, 13))
    if has_a_year and (is_evident or is_named_time(key) or is_named_date(key)):
        parser = Instants(key, unit="yyyymmdd")
        if not _parse(parser, survey.amounts.sample)[1].any():
            return parser
    for unit, size in _EPOCH_UNITS.items():
        is_in_range = _EPOCH_RANGE[0] <= low / size <= high / size <= _EPOCH_RANGE[1]
        if is_in_range and is_named_time(key, unit):
            are_integers = survey.are_whole and not survey.are_text
            return Instants(key, tf.int64 if are_integers else tf.string, unit)
    if is_named_date(key) and low >= 10_000 and high <= 73_050:  # The years 1927 to 2099.
        return Instants(key, unit="serial")
    return None


def _time_from_text(survey: Survey, day_first: Callable[[], bool | None]) -> Instants | None:
    sample = survey.texts.sample
    if len(sample) > _FEW and survey.texts.share_matching(r"^\s*\d\d?:\d\d") >= _MOST:
        parser = Instants(survey.key, unit="clock")
        hours, is_misfit = _parse(parser, sample)
        fills_a_day = len(np.unique(hours // 3600)) > 6
        fits = _mean_missing(sample.filter(is_misfit), len(sample))
        return parser if fills_a_day and fits else None
    if 2 * survey.texts.share_matching(_MAY_BE_DATE) < 1:
        return None
    dates = read_dates(survey.key, sample, day_first)
    if not _mean_missing(dates.misfits, len(sample), dates=True):
        return None
    if len(dates.ambiguous):
        raise ValueError(
            f"Field {survey.key!r} has dates such as {show(min(dates.ambiguous.to_pylist()))}, and "
            "none shows whether the day or the month comes first. Say which, as in "
            "config=tfext.Config({'day_first': True}), or store the field as dates."
        )
    return dates.parser


class Dates(NamedTuple):
    """The likeliest reading of some texts as dates.

    Attributes:
        parser: Reads them so.
        seconds: The time of each, or -1 for none.
        misfits: The texts that it cannot read.
        ambiguous: Those that mean other days by a reading that is as likely.
    """

    parser: Instants
    seconds: np.ndarray
    misfits: pa.Array
    ambiguous: pa.Array


def read_dates(key: str, texts: pa.Array, day_first: Callable[[], bool | None]) -> Dates:
    """Reads distinct texts. The user's `day_first` is asked for only where it matters."""

    def read(order: bool | None) -> Dates:
        parser = Instants(key, unit=None, day_first=order)
        seconds, is_misfit = _parse(parser, texts)
        return Dates(parser, seconds, texts.filter(is_misfit), texts[:0])

    if not pc.match_substring_regex(texts, r"^\s*\d\d?[-/.]\d\d?[-/.]\d").true_count:
        return read(None)
    if (given := day_first()) is not None:
        return read(given)
    by_day, by_month = read(True), read(False)
    if len(by_month.misfits) < len(by_day.misfits):
        return by_month
    if len(by_day.misfits) < len(by_month.misfits):
        return by_day
    # Dots put the day first, but say nothing of the dates that are written in another way.
    differing = texts.filter(by_day.seconds != by_month.seconds)
    has_dots = pc.match_substring_regex(differing, r"^\s*\d\d?\.")
    return by_day._replace(ambiguous=differing.filter(pc.invert(has_dots)))


def _number_from_plain_text(survey: Survey, decimal: str) -> ParsedNumber | None:
    """A reader takes this text for numbers, but a layer or a server would get it as it is."""
    if survey.are_text and (survey.has_missing_words or not survey.are_whole):
        return _number_from_text(survey, decimal)
    # 1.234 in a file of decimal commas.
    is_grouped = survey.texts.share_matching(r"^\s*[-+]?(?:\d+|[1-9]\d?\d?\.\d{3})\s*$") == 1
    if decimal == "," and is_grouped and survey.texts.share_matching(r"\.") > 0:
        return ParsedNumber(survey.key, ",") if survey.notation.marks_are_guessed else None
    return None


def _number_from_text(survey: Survey, decimal: str) -> ParsedNumber | None:
    sample, marked = survey.texts.sample, _marked(_sample(survey))
    if not marked or 2 * len(marked) < len(sample):
        return None
    units = collections.Counter(filter(None, (each["before"] or each["after"] for each in marked)))
    unit = max(sorted(units), key=units.__getitem__, default="")
    are_digits = not unit and all(each["digits"].isdigit() for each in marked)
    has_zeros = not unit and any(re.match(r"0\d", each["digits"]) for each in marked)
    # 12A beside 12 is a flat or a seat, where 12 kg beside 12 kg is an amount.
    has_stray_letters = unit.isalpha() and units[unit] < _MOST * len(marked)
    # `<=50K` and `>50K` would be one number.
    are_classes = len(sample) <= _FEW and any(each["bound"] or each["plus"] for each in marked)
    if has_zeros or are_classes or (are_digits and is_named_code(survey.key)):
        return None
    own_mark = _decimal_mark(survey) or decimal
    parser = ParsedNumber(survey.key, own_mark, "" if has_stray_letters else unit)
    return parser if _mean_missing(sample.filter(_parse(parser, sample)[1]), len(sample)) else None


def _mean_missing(misfits: pa.Array, distinct: int, dates: bool = False) -> bool:
    """Whether these few texts among so many values are words for a missing value, or typos."""
    typos = pc.match_substring_regex(misfits, "[1-9]").true_count
    is_few = len(misfits) <= min(_MAX_MISSING_WORDS, distinct / (3 if dates else 6))
    return is_few and typos <= distinct / 100


def _decimal_mark(survey: Survey) -> str | None:
    """The mark that the field's own numbers show, if they do."""
    if not survey.texts.share_matching(r"\d[.,]\d"):
        return None
    marked = _marked(_sample(survey))
    if len(marked) < _MOST * len(survey.texts.sample):
        return None
    numbers = [re.sub(r"[\s'’]", "", each["digits"]) for each in marked]
    votes = {
        mark: sum(shows_decimal_mark(mark, n) or n.count(other) > 1 for n in numbers)
        for mark, other in (".,", ",.")
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _is_text(survey: Survey) -> bool:
    return bool(survey.texts.total) and not (survey.are_numbers or survey.are_times)


def _sample(survey: Survey) -> list[str]:
    return sorted(text.decode(errors="replace").strip() for text in survey.texts.sample.to_pylist())


def _marked(texts: list[str]) -> list[re.Match[str]]:
    return list(filter(None, map(_MARKED_NUMBER.fullmatch, texts)))


def _parse(parser: Parser, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """What the model's own ops make of `values`, and which of them they cannot read."""
    parsed, is_misfit = parser.parse(constant(values))
    return parsed.numpy(), is_misfit.numpy()
