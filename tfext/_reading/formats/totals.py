"""Rows of totals at the end of a file or a table. A word suggests one, and its numbers prove it."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import ArrowColumn, if_else, show
from tfext._reading.formats.arrays import element_type, is_text
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.notation import Notation

FOOTER_ROWS = 5  # So many at the end may be totals, averages and the notes below them.
_CONVINCING_TERMS = 10  # No row is by chance the sum of so many.
_NEARBY_ROWS = 1000
_MEANS = ["mean", "average", "avg", "mittelwert", "moyenne", "promedio", "平均"]
_SUMS = ["tot", "total", "totals", "totale", "totales", "totali", "totaal", "totaux", "toplam"]
_SUMS += ["sum", "suma", "summa", "summe", "somme", "soma", "all", "overall", "razem", "σ"]
_SUMS += ["gesamt", "insgesamt", "gesamtsumme", "gesamtergebnis", "итого", "всего", "총계", "합계"]
_SUMS += ["合计", "合計", "总计", "總計", "小计", "小計"]
_WORD = rf"(?:(?:grand|sub)[ _-]?)?(?:{'|'.join(_SUMS + _MEANS)})"
_EXACT = re.compile(rf"\W*(?:{_WORD})(?: ?\(.*\))?\W*", re.IGNORECASE)
_PHRASE = re.compile(rf"(?:{_WORD})\b.{{,24}}|.{{,24}}\b(?:{_WORD})\W*", re.IGNORECASE)
_ANY_WORD = re.compile(rf"\b{_WORD}(?!\w)", re.IGNORECASE)
_UNNAMED_LINE = re.compile(r'(?=[^a-z]*$)(?:.*[,;\t|])?[ "]*[,;\t|]')
_HINT_BYTES = 1000
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclasses.dataclass(frozen=True)
class Totals:
    """Finds the totals at the end of one file or table, from the text of all its fields.

    Attributes:
        everything: Reads all rows that have data.
        is_sure: Whether the user has said that they end in totals.
    """

    everything: Callable[[], Iterable[pa.Table]]
    notation: Notation
    is_sure: bool = False

    def count(self, end: pa.Table) -> int:
        """How many of the rows at the `end` are totals, or lie below those."""
        rows = [_LastRow(end[at:][:1], self.notation) for at in range(len(end))[-FOOTER_ROWS:]]
        for at, row in enumerate(rows):
            count = len(rows) - at
            has_data_below = any(each.numbers and not each.is_suspect for each in rows[at + 1 :])
            if self.is_sure and row.is_named_exactly and not has_data_below:
                return count
            if not row.is_suspect or self._is_plainly_data(row, end[: len(end) - count]):
                continue
            above = _Above(row, _all_but_last(self.everything(), count), self.notation)
            if above.adds_up():
                if has_data_below and not self.is_sure:
                    raise row.doubt("is the sum of the rows above it, but other rows follow it")
                return count
            if not (has_data_below or self.is_sure) and _is_named_totals(row, above):
                return count
        return min(len(end), 1) if self.is_sure else 0

    def _is_plainly_data(self, row: "_LastRow", nearby: pa.Table) -> bool:
        """Most often the word is a category, and the rows at hand spare a pass over the file."""
        above = _Above(row, [nearby], self.notation)
        is_like_others = above.has_label or not row.is_named_exactly
        return is_like_others and len(nearby) > FOOTER_ROWS and not above.is_exceeded()


def text_may_end_in_totals(text: bytearray) -> bool:
    """A quick look at the last lines of some rows of CSV, which errs towards yes."""
    end = len(text)
    while end and text[end - 1] in b'\r\n ",;\t|':
        end -= 1
    line_break, lines = b"\n" if b"\n" in text else b"\r", []
    for _ in range(2 * FOOTER_ROWS):
        start = text.rfind(line_break, 0, end) + 1
        lines.append(text[start : min(end, start + _HINT_BYTES)].decode(errors="replace").lower())
        end = max(start - 1, 0)
    joined = "\n".join(lines)
    # The plain search is many times faster than the pattern.
    is_named = any(word in joined for word in _SUMS + _MEANS) and _ANY_WORD.search(joined)
    return bool(is_named) or any(map(_UNNAMED_LINE.match, lines))


def count_stored_totals(
    types: Iterable[pa.DataType], columns: Callable[[slice, slice], list[ArrowColumn]]
) -> int:
    """As `Totals.count`, for typed columns.

    Args:
        types: Those of the columns.
        columns: Gives some of the columns, and of those some rows.
    """

    def text(fields: slice, rows: slice) -> pa.Table:
        cells = list(map(_as_text, columns(fields, rows)))
        return pa.table(cells, list(map(str, range(len(cells)))))

    # A word for totals, or the blank in its place, is in the first column or the first of text.
    named = next((at for at, kind in enumerate(types) if is_text(element_type(kind))), 0)
    every, nearby = slice(None), slice(-_NEARBY_ROWS, None)
    labels = text(slice(0, named + 1, named or 1), nearby)
    if not any(map(_may_label_totals, labels.columns)):
        return 0
    return Totals(lambda: [text(every, every)], Notation()).count(text(every, nearby))


def _may_label_totals(cells: pa.ChunkedArray) -> bool:
    last = cells[-FOOTER_ROWS:]
    is_first_blank = 0 < last.null_count == cells.null_count
    return is_first_blank or any(map(_ANY_WORD.search, last.drop_null().to_pylist()))


def _as_text(column: ArrowColumn) -> ArrowColumn:
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # Such as lists, which no spreadsheet adds up.
        return pa.nulls(len(column), pa.string())
    return if_else(pc.is_in(text, pa.array(["", "nan"])), None, text)


class _LastRow:
    """One of the last rows.

    Attributes:
        numbers: The text of each cell that is a number, by its position.
        label: The position of the cell that has a word for totals, if any has.
        is_suspect: Whether it has such a word, or only numbers and a blank where one may belong.
    """

    def __init__(self, row: pa.Table, notation: Notation) -> None:
        self.cells: list[str] = [(column[0].as_py() or "").strip() for column in row.columns]
        texts = _number_texts(pa.array(self.cells, pa.string()), notation).to_pylist()
        self.numbers: dict[int, str] = {at: text for at, text in enumerate(texts) if text}
        named = (
            at
            for words in (_EXACT, _PHRASE)
            for at, cell in enumerate(self.cells)
            if words.fullmatch(cell)
        )
        self.label = next(named, None)
        self.word = "" if self.label is None else self.cells[self.label]
        self.is_named_exactly = bool(_EXACT.fullmatch(self.word))
        is_unnamed = len(self.numbers) == sum(map(bool, self.cells)) and not all(self.cells[:-1])
        self.is_suspect = self.label is not None or is_unnamed
        self._is_csv = notation.is_text

    def doubt(self, cause: str) -> DataError:
        """The error for a row that may be totals or data."""
        fix = "Delete it, or move it up among the others if it is data."
        if self._is_csv:
            fix = (
                "Pass format=Csv(totals=True) to leave it out with all below it, or "
                "Csv(totals=False) if it is data."
            )
        return DataError(f"the row {show(', '.join(self.cells))} at its end {cause}. {fix}")


@dataclasses.dataclass
class _Summary:
    """The numbers of one field."""

    count: int = 0
    terms: int = 0  # Those that are not zero.
    total: float = 0.0
    least: float = math.inf
    greatest: float = -math.inf

    def add(self, numbers: np.ndarray) -> None:
        self.count += len(numbers)
        self.terms += int(np.count_nonzero(numbers))
        self.total += float(numbers.sum())
        self.least = numbers.min(initial=self.least)
        self.greatest = numbers.max(initial=self.greatest)

    def is_outside(self, text: str) -> bool:
        return self.count > 0 and not self.least <= float(text) <= self.greatest

    def is_far_outside(self, text: str) -> bool:
        reach = max(self.greatest - self.least, abs(self.greatest), abs(self.least))
        return self.count > 1 and not self.least - reach <= float(text) <= self.greatest + reach

    def has_sum(self, text: str) -> bool:
        # A spreadsheet adds the terms before it rounds them for the file.
        slack = math.sqrt(self.terms) if _decimals(text) and self.is_outside(text) else 1
        return self.terms > 1 and _rounds_to(self.total, text, slack)

    def has_mean(self, text: str) -> bool:
        return self.count > 0 and _rounds_to(self.total / self.count, text, 1)


class _Above:
    """What the rows above one row hold, as far as that tells whether it sums them up.

    Attributes:
        summaries: For each of its numbers, those of the same field.
        has_label: Whether some row has the same word in the same field.
        repeats_labels: Whether any value of that field comes twice.
        never_blank: The fields in which only that row is blank.
    """

    def __init__(self, row: _LastRow, tables: Iterable[pa.Table], notation: Notation) -> None:
        self._row = row
        self.summaries = {at: _Summary() for at in row.numbers}
        self.has_label = self.repeats_labels = False
        self.never_blank = {at for at, cell in enumerate(row.cells) if not cell}
        for table in tables:
            for at, summary in self.summaries.items():
                texts = _number_texts(table[at].combine_chunks(), notation).drop_null()
                summary.add(texts.cast(pa.float64()).to_numpy())
            self.never_blank -= {at for at in self.never_blank if table[at].null_count}
            if row.label is not None:
                labels = pc.utf8_trim_whitespace(table[row.label])
                self.has_label |= pc.index(labels, row.word).as_py() >= 0
                self.repeats_labels |= len(labels.unique()) < len(labels)

    def is_exceeded(self) -> bool:
        """Whether the row has a number beyond all of its field, and far so if it has no label."""
        is_beyond = _Summary.is_far_outside if self._row.label is None else _Summary.is_outside
        return any(is_beyond(self.summaries[at], text) for at, text in self._row.numbers.items())

    def adds_up(self) -> bool:
        """Whether the row has sums of so many terms that it needs no name."""
        pairs = ((self.summaries[at], text) for at, text in self._row.numbers.items())
        terms = [e.terms for e, text in pairs if e.has_sum(text) and e.is_outside(text)]
        return sum(terms) >= _CONVINCING_TERMS


def _is_named_totals(row: _LastRow, above: _Above) -> bool:
    """Judges a row by its name and what its numbers allow. Raises where that leaves a doubt."""
    if above.has_label or not row.is_named_exactly:
        return False
    pairs = [(above.summaries[at], text) for at, text in row.numbers.items()]
    has_sum = any(each.has_sum(text) for each, text in pairs)
    says_mean = any(word in row.word.lower() for word in _MEANS)
    has_mean = any(
        each.has_mean(text) and each.least < each.greatest and (says_mean or _decimals(text) > 1)
        for each, text in pairs
    )
    all_fit = all(
        e.has_sum(text) or e.has_mean(text) or float(text) in (e.count, e.total)
        for e, text in pairs
    )
    if (all_fit and (has_sum or has_mean)) or re.search("grand|sub", row.word, re.IGNORECASE):
        return True
    # A pivot table has each label once, and its margin may be a weighted mean.
    is_like_margin = not above.repeats_labels and any(_decimals(text) > 2 for _, text in pairs)
    if is_like_margin or above.never_blank or any(e.is_far_outside(text) for e, text in pairs):
        raise row.doubt("looks like one of totals, but the rows above do not add up to it")
    return False


def _all_but_last(tables: Iterable[pa.Table], count: int) -> Iterator[pa.Table]:
    held: Sequence[pa.Table] = []
    for table in tables:
        table = pa.concat_tables([*held, table])
        cut = max(len(table) - count, 0)
        yield table[:cut]
        held = [table[cut:]]


def _number_texts(cells: pa.Array, notation: Notation) -> pa.Array:
    """Each number as Python writes it, however a spreadsheet has dressed it. Null for others."""
    texts = notation.as_numbers(pc.replace_substring_regex(cells, r"[\s\x{a0}$€£¥%]", ""))
    texts = pc.replace_substring_regex(texts, r",(\d{3})", r"\1")
    return if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)


def _decimals(text: str) -> int:
    return len(re.sub(r"[eE].*", "", text).partition(".")[2].rstrip("0"))


def _rounds_to(number: float, text: str, slack: float) -> bool:
    step = 10.0 ** -len(re.sub(r"[eE].*", "", text).partition(".")[2])
    return math.isclose(number, float(text), rel_tol=1e-6, abs_tol=slack * step / 2)
