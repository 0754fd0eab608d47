"""A whole source as one Arrow table that means what its files did, and a field of it as times."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import ABSENT_ID, MISSING_WORDS, Field, fold, if_else, show
from tfext._learning.inference.parsers import read_dates
from tfext._learning.inference.survey import is_named_code
from tfext._reading import (
    Notation,
    Problems,
    Scan,
    TFRecord,
    convert_cells,
    is_list,
    is_text,
    lengths_of,
    lists_like,
    only_values,
)

# A longer number would lose digits as a float, and one such as 007 or 1e5 may be a code.
_NUMBER = r"^-?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+|\d(?:\.\d+)?[eE][-+]\d\d|[iI]nf)$"
_INTEGER = r"^(?:0|-?[1-9]\d*)$"
_ANY_NUMBER = f"{_INTEGER}|{_NUMBER}"
# `read` takes these in any letter case. Listing the cases is faster than lowering every cell.
_CASES = str, str.lower, str.upper, str.capitalize
_NO_NUMBER = ["", *{case(word) for word in MISSING_WORDS for case in _CASES}]
_MAX_STRAY_WORDS = 20
_PROBED = 64  # So many first values spare most fields of text a look at all of them.
_MICROSECONDS = 1_000_000

StoredChunks = list[tuple[pa.Array, Notation]]  # A field's chunks as they are stored.


def typed_table(rows: Scan, keys: Sequence[str], strict: Collection[str]) -> pa.Table:
    """All rows. A table has no notation, so text that stands for numbers becomes those.

    In the `strict` fields, a stray word among numbers is an error.
    """
    stored: dict[str, StoredChunks] = {key: [] for key in keys}
    for chunk in rows:
        for key, cells in stored.items():
            cells.append((_plain(chunk.batch[key]), chunk.fragment.notation(key)))
    columns = {}
    for key in keys:
        empty = _plain(pa.nulls(0, rows.stored.field(key).type)), Notation()
        cells = stored.pop(key) or [empty]
        if isinstance(rows.first.format, TFRecord):
            cells = [(values, Notation()) for values in _of_records([each for each, _ in cells])]
        columns[key] = _joined(key, _typed(key, cells, key in strict))
    return pa.table(columns)


def _plain(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _of_records(chunks: list[pa.Array]) -> list[pa.Array]:
    """A `tf.Example` holds single values as lists, and text as bytes."""
    lists = [each for each in chunks if is_list(each.type)]
    if all(lengths_of(each).max(initial=0) <= 1 for each in lists):
        chunks = [only_values(each) if is_list(each.type) else each for each in chunks]
    as_text = {pa.binary(): pa.string(), pa.list_(pa.binary()): pa.list_(pa.string())}
    with contextlib.suppress(pa.ArrowInvalid):
        return [each.cast(as_text.get(each.type, each.type)) for each in chunks]
    return chunks


def _typed(key: str, cells: StoredChunks, is_strict: bool) -> list[pa.Array]:
    """The chunks, with numbers in the place of untyped text if all of it is such."""
    chunks = [values for values, _ in cells]
    untyped: dict[int, tuple[pa.Array, Notation]] = {}
    for at, (values, notation) in enumerate(cells):
        if notation.is_text and values.type in (pa.string(), pa.list_(pa.string())):
            text = values.flatten() if is_list(values.type) else values
            untyped[at] = _without(notation.without_missing(text), [""]), notation
    texts = list(untyped.values())
    numbers = None
    if not any(fold(key) in notation.verbatim for _, notation in texts):
        numbers = _numbers(texts)
        if numbers is None:
            _refuse_stray_word(key, texts, is_strict)
    for at, values in zip(untyped, numbers or [text for text, _ in texts], strict=True):
        chunks[at] = lists_like(chunks[at], values) if is_list(chunks[at].type) else values
    return chunks


def _without(text: pa.Array, words: Sequence[str]) -> pa.Array:
    return if_else(pc.is_in(text, pa.array(words, text.type)), None, text)


def _numerals(text: pa.Array, notation: Notation) -> pa.Array:
    """The text with its numbers as Python writes them, and null where `read` sees none."""
    return notation.as_numbers(_without(pc.utf8_trim_whitespace(text), _NO_NUMBER))


def _numbers(texts: StoredChunks) -> list[pa.Array] | None:
    """The chunks as int64, or else as float64. None unless all are numbers that this keeps."""

    def all_match(chunks: list[pa.Array], pattern: str) -> bool:
        return not any(pc.match_substring_regex(each, pattern).false_count for each in chunks)

    if not all_match(
        [_numerals(text[:_PROBED], notation) for text, notation in texts], _ANY_NUMBER
    ):
        return None
    chunks = [_numerals(text, notation) for text, notation in texts]
    if all(each.null_count == len(each) for each in chunks):
        return None
    for pattern, kind in (_INTEGER, pa.int64()), (_NUMBER, pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            if all_match(chunks, pattern):
                return [each.cast(kind) for each in chunks]
    return None


def _refuse_stray_word(key: str, texts: StoredChunks, is_strict: bool) -> None:
    """Raises as `read` does for a field of numbers with a few words. Ids and codes may have any.

    Other fields than strict ones stay text, unless 1.234 would then be read as another number.
    """
    if is_named_code(key):
        return
    numbers: set[str] = set()
    problems: dict[str, str] = {}
    for text, notation in texts:
        distinct = text.unique()
        numerals = _numerals(distinct, notation)
        is_number = pc.match_substring_regex(numerals, _ANY_NUMBER)
        others = distinct.filter(pc.invert(is_number))
        if len(others) > _MAX_STRAY_WORDS or notation.in_folder:
            return
        bad: Problems = {}
        convert_cells(others, Field(key, tf.float64, None), notation, bad)
        if len(bad) < len(others):  # A number that only text keeps, such as 007, is a code.
            return
        problems |= {others[at].as_py(): problem for at, problem in bad.items()}
        numbers.update(numerals.filter(is_number)[: _MAX_STRAY_WORDS + 1].to_pylist())
        is_strict |= not numerals.equals(_numerals(distinct, Notation()))
    if is_strict and 0 < len(problems) <= min(len(numbers), _MAX_STRAY_WORDS):
        raise ValueError(
            f"{next(iter(problems.values()))} To keep the field as text, pass "
            f"format=Csv(verbatim=[{key!r}])."
        )


def _joined(key: str, chunks: list[pa.Array]) -> pa.ChunkedArray:
    try:
        tables = [pa.table({key: each}) for each in chunks]
        return pa.concat_tables(tables, promote_options="permissive")[key]
    except pa.ArrowException:
        kinds = " and ".join(dict.fromkeys(str(each.type) for each in chunks))
        raise ValueError(f"The files store {key!r} as {kinds}. Give it one type in all.") from None


def sortable_times(key: str, values: pa.ChunkedArray, day_first: bool | None) -> pa.Array:
    """Numbers in the order of the field's times, and null for none."""
    times, kind = values.combine_chunks(), values.type
    if is_text(kind):
        text = _without(pc.utf8_trim_whitespace(times.cast(pa.string())), ["", *MISSING_WORDS])
        [times] = _numbers([(text, Notation())]) or [_from_text(key, text, day_first)]
    elif pa.types.is_temporal(kind):
        return times.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif pa.types.is_floating(kind) or pa.types.is_decimal(kind) or kind == pa.null():
        times = times.cast(pa.float64())
        times = if_else(pc.is_nan(times), None, times)
    elif not pa.types.is_integer(kind):
        raise ValueError(f"`time` names {key!r}, which holds {kind}. Name one with a time a row.")
    lowest = pc.min(times)  # -1 is no time, unless there are earlier ones.
    return if_else(pc.equal(times, lowest), None, times) if lowest.as_py() == ABSENT_ID else times


def _from_text(key: str, text: pa.Array, day_first: bool | None) -> pa.Array:
    for zone in None, "UTC":  # Arrow is much the faster, but takes only ISO 8601.
        with contextlib.suppress(pa.ArrowInvalid):
            text[:_PROBED].cast(pa.timestamp("ns", zone))
            return text.cast(pa.timestamp("ns", zone)).view(pa.int64())
    coded = text.dictionary_encode()
    seconds = _seconds(key, coded.dictionary, day_first)
    digits = pc.extract_regex(coded.dictionary, r":\d\d:\d\d[.,](?P<fraction>\d{1,6})").flatten()[0]
    fraction = pc.utf8_rpad(digits.fill_null(""), 6, "0").cast(pa.int64()).to_numpy()
    return pa.array(seconds * _MICROSECONDS + fraction, mask=seconds < 0).take(coded.indices)


def _seconds(key: str, distinct: pa.Array, day_first: bool | None) -> np.ndarray:
    """Each text's time as `time_part` reads it, or -1 for none."""
    dates = read_dates(key, distinct.cast(pa.binary()), lambda: day_first)
    if len(dates.misfits):
        raise ValueError(
            f"{key!r} has the value {show(dates.misfits[0].as_py())}, which is no time. Write it "
            "as in 2024-01-31 09:30:00, or leave it empty."
        )
    if len(dates.ambiguous):
        raise ValueError(
            f"{key!r} has dates such as {show(dates.ambiguous[0].as_py())}, and none shows whether "
            "the day or the month comes first. Pass day_first=True or False."
        )
    return dates.seconds
