"""The rules that tell a field's kind from its survey, each with its reason."""

from collections.abc import Callable

import numpy as np

from tfext._columns import Instants
from tfext._core import ABSENT_ID, show, some
from tfext._learning.inference.parsers import Trial
from tfext._learning.inference.survey import Survey, is_named_amount, is_named_code
from tfext._learning.statistics import percent

Verdict = tuple[str, str]  # A kind, and why.
Rule = Callable[[Survey], Verdict | None]
LEFT_OUT = "none"
MAX_BUCKETS = 256  # A number with no more values than this can have a bucket for each.

_FEW_ROWS = 20  # Fewer may all differ by chance.
_UNITS = {
    "yyyymmdd": "dates as digits",
    "serial": "a spreadsheet's days, by its name and range",
    "clock": "times of day",
}


def judge(survey: Survey, trial: Trial | None) -> Verdict:
    """The kind of a field, given what the parser made of it if it has one."""
    if trial is None:
        return _first_verdict(survey, _RULES)
    parser = trial.parser
    words = f"; {some(map(show, parser.missing), 3)} read as missing" if parser.missing else ""
    if isinstance(parser, Instants):
        since = f"{parser.unit} since 1970, by its name and range" if parser.unit else "dates"
        return "time", _with_missing_share(_UNITS.get(parser.unit or "", since), survey) + words
    # No code has a unit.
    rules: list[Rule] = [_unusable, _numbers] if parser.unit else _RULES
    kind, reason = _first_verdict(trial.parsed, rules)
    return kind, reason + words if kind in ("number", "boolean") else reason


def list_separator(survey: Survey) -> str | None:
    """What stands between the values, if each text holds a list."""
    if survey.lengths.longest != 1 or survey.are_numbers:
        return None
    if survey.texts.share_matching(r"^\s*(?:\[.*\]|\{[^:]*\})\s*$") >= 0.5:
        return ","
    return "|" if survey.texts.share_matching(r"[^| ]\|[^| ]") >= 0.5 else None


def _first_verdict(survey: Survey, rules: list[Rule]) -> Verdict:
    kind, reason = next(filter(None, (rule(survey) for rule in rules)))
    return kind, reason if kind == LEFT_OUT else _with_missing_share(reason, survey)


def _with_missing_share(reason: str, survey: Survey) -> str:
    share = 1 - survey.lengths.filled / survey.lengths.rows
    return f"{reason}; {percent(share)} missing" if share else reason


def _unusable(s: Survey) -> Verdict | None:
    if s.unusable or not s.values.total:
        return LEFT_OUT, s.unusable or "has no values"
    if s.are_numbers and not s.numbers.count:
        return LEFT_OUT, "has no finite number"
    if s.values.distinct == 1 and not s.lengths.missing_rate and s.lengths.are_even:
        return LEFT_OUT, "constant"
    if s.are_whole and s.range == (ABSENT_ID, ABSENT_ID):
        return LEFT_OUT, "has only -1, which among categories is no value"
    return None


def _lists(s: Survey) -> Verdict | None:
    longest, is_even = s.lengths.longest, s.lengths.are_even
    if longest <= 1:
        return ("category", "lists written as text") if list_separator(s) else None
    are_ids = s.are_whole and (s.are_words or is_named_code(s.key))
    if not s.are_numbers or are_ids or (s.are_whole and not (is_even and s.range[1] < 256)):
        return "category", f"lists of up to {longest:,}, with {_count(s)}"
    if is_even:
        return "number", f"{longest:,} numbers in each row"
    return LEFT_OUT, "lists of numbers that differ in length, which need sequence_numeric_column"


def _times(s: Survey) -> Verdict | None:
    return ("time", "timestamps") if s.are_times else None


def _row_ids(s: Survey) -> Verdict | None:
    values = s.values
    if values.total < _FEW_ROWS or values.distinct < 0.95 * values.total or _is_prose(s):
        return None
    if s.are_numbers and not _codes(s) and not _too_dense_for_chance(s):
        return None
    if values.never_repeats:
        return LEFT_OUT, "a row id: no value occurs twice"
    return LEFT_OUT, "like a row id: hardly any value occurs twice"


def _too_dense_for_chance(s: Survey) -> bool:
    """Whether amounts in this range would have repeated ten times among the values seen."""
    low, high = s.range
    expected = len(s.values.sample) * s.values.total / (2 * (high - low + 1))
    return s.are_whole and s.values.never_repeats and expected >= 9


def _booleans(s: Survey) -> Verdict | None:
    is_boolean = s.are_whole and s.values.distinct == 2 and s.range == (0, 1)
    return ("boolean", "true or false") if is_boolean else None


def _codes(s: Survey) -> Verdict | None:
    sign = _sign_of_codes(s)
    return ("category", f"integer codes, {sign}: {_count(s)}") if sign else None


def _numbers(s: Survey) -> Verdict | None:
    if not s.are_numbers:
        return None
    low, high = s.range
    return "number", f"{_count(s)} from {low:.6g} to {high:.6g}"


def _texts(s: Survey) -> Verdict:
    if _is_prose(s):
        return "text", f"several words in a value, with {_count(s)}"
    return "category", _count(s)


def _is_prose(s: Survey) -> bool:
    """Names of firms have several words too, but they recur."""
    if s.are_numbers or s.texts.share_matching(r"\S\s+\S") < 0.5:
        return False
    is_long = s.texts.share_matching(r"(?:\S+\s+){4}\S") >= 0.5
    is_varied = s.texts.distinct > (0.1 if is_long else 0.5) * s.texts.total
    return is_varied and all(map(_is_utf8, s.texts.sample.to_pylist()))


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="replace").encode() == text


def _count(s: Survey) -> str:
    distinct = s.values.distinct
    is_exact = s.values.share == 1 or s.values.never_repeats
    count = f"{distinct:,}" if is_exact else f"about {float(f'{distinct:.2g}'):,.0f}"
    return f"{count} distinct {'values' if distinct > 1 else 'value'}"


def _sign_of_codes(s: Survey) -> str | None:
    """Why the integers name something, and do not measure or count, if so."""
    if not (s.are_whole or (s.are_numbers and s.texts.share_matching(r"^\s*-?\d+\s*$") == 1)):
        return None
    may_be = s.are_whole and not is_named_amount(s.key)
    is_many = may_be and s.amounts.distinct > MAX_BUCKETS and not _are_round(s)
    signs = {
        "stored as text or categories": s.are_words,
        "with leading zeros": has_leading_zeros(s),
        "by their name": is_named_code(s.key) and not (s.are_whole and _are_measured(s)),
        "too long for amounts": not s.are_whole or s.range[1] >= 1e15,
        "of one length, and scattered": may_be and _are_scattered(s),
        "whose neighbours are far commoner or rarer": is_many and _are_erratic(s),
    }
    return next((sign for sign, holds in signs.items() if holds), None)


def has_leading_zeros(s: Survey) -> bool:
    return s.texts.share_matching(r"^\s*0\d") > 0


def _are_measured(s: Survey) -> bool:
    """Readings fall below zero, or crowd round a usual value and thin out to both sides."""
    (low, high), values = s.range, s.amounts
    if values.distinct < 20 or _are_erratic(s):
        return False
    if -1e4 < low < ABSENT_ID and np.count_nonzero(values.sample.to_numpy() < 0) > 3:
        return True
    seen = s.numbers.distribution()
    edges = np.array([seen.quantile(rank) for rank in np.linspace(0, 1, 21)])
    densest = max((edges[4:] - edges[:-4]).min(), 1) / 4  # The width of a twentieth, at the peak.
    has_outliers = min(edges[1] - low, high - edges[-2]) > 2 * densest
    # Codes that recur leave holes between them, and readings none.
    is_compact = values.total < 2 * values.distinct or 2 * values.distinct > edges[-3] - edges[2]
    return bool(values.total >= 200 and has_outliers and is_compact)


def _are_scattered(s: Survey) -> bool:
    """Codes such as postal ones recur, and leave most of their range unused."""
    (low, high), values = s.range, s.amounts
    has_one_length = low >= 10_000 and len(str(int(low))) == len(str(int(high)))
    # pandas has read 01067 as 1067.
    lost_zeros = low >= 500 and high < 100_000 and s.numbers.distribution().quantile(0.2) >= 1e4
    is_sparse = high - low > 10 * values.distinct
    recur = values.total >= 5 * values.distinct
    return (has_one_length or lost_zeros) and is_sparse and recur and not _are_round(s)


def _are_erratic(s: Survey) -> bool:
    """An amount is about as common as the next one, give or take the root of its count."""
    counts = s.amounts.counts[np.argsort(s.amounts.sample.to_numpy())]
    deviations = np.abs(np.diff(counts)) / np.sqrt(counts[1:] + counts[:-1])
    return bool(np.mean(deviations > 3) > 0.2)


def _are_round(s: Survey) -> bool:
    """Prices and timetables favour the last digits 0, 5 and 9. Codes have no favourite."""
    are_round = np.isin(np.abs(s.amounts.sample.to_numpy()) % 10, [0, 5, 9])
    return bool(np.average(are_round, weights=np.sqrt(s.amounts.counts)) > 0.55)


_RULES: list[Rule] = [_unusable, _lists, _times, _row_ids, _booleans, _codes, _numbers, _texts]
