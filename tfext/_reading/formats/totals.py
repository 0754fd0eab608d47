"""Rows of totals at the end of a file or a table. A word suggests one, and its numbers prove it."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import ArrowColumn, if_else, show
from tfext._reading.formats.arrays import element_type, is_text
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.notation import Notation

Column = TypeVar("Column")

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
            compared = _Comparison(row, _all_but_last(self.everything(), count), self.notation)
            if compared.adds_up():
                if has_data_below and not self.is_sure:
                    raise self._doubt(
                        row, "is the sum of the rows above it, but other rows follow it"
                    )
                return count
            if row.is_named_exactly and not (compared.has_label or has_data_below or self.is_sure):
                if compared.fits_its_name():
                    return count
                if compared.is_unlike_data():
                    raise self._doubt(
                        row, "looks like one of totals, but the rows above do not add up to it"
                    )
        return min(len(end), 1) if self.is_sure else 0

    def _is_plainly_data(self, row: "_LastRow", nearby: pa.Table) -> bool:
        """Most often the word is a category, and the rows at hand spare a pass over the file."""
        compared = _Comparison(row, [nearby], self.notation)
        is_like_others = compared.has_label or not row.is_named_exactly
        return is_like_others and len(nearby) > FOOTER_ROWS and not compared.stands_out()

    def _doubt(self, row: "_LastRow", cause: str) -> DataError:
        fix = "Delete it, or move it up among the others if it is data."
        if self.notation.is_text:
            fix = (
                "Pass format=Csv(totals=True) to leave it out with all below it, or "
                "Csv(totals=False) if it is data."
            )
        return DataError(f"the row {show(', '.join(row.cells))} at its end {cause}. {fix}")


def text_may_end_in_totals(text: bytearray) -> bool:
    """A quick look at the last lines of some rows of CSV, which errs towards yes."""
    end = len(text)
    while end and text[end - 1] in b'\r\n ",;\t|':
        end -= 1
    line_break = b"\n" if b"\n" in text else b"\r"
    lines = []
    for _ in range(2 * FOOTER_ROWS):
        start = text.rfind(line_break, 0, end) + 1
        lines.append(text[start : min(end, start + _HINT_BYTES)].decode(errors="replace").lower())
        end = max(start - 1, 0)
    joined = "\n".join(lines)
    # The plain search is many times faster than the pattern.
    is_named = any(word in joined for word in _SUMS + _MEANS) and _ANY_WORD.search(joined)
    return bool(is_named) or any(map(_UNNAMED_LINE.match, lines))


def count_stored_totals(
    columns: Sequence[Column],
    types: Iterable[pa.DataType],
    read: Callable[[Column, slice], ArrowColumn],
) -> int:
    """The `Totals.count` of `columns` of these `types`, of which `read` gives some rows."""

    def text(chosen: Sequence[Column], rows: slice) -> pa.Table:
        return pa.table({str(at): _as_text(read(each, rows)) for at, each in enumerate(chosen)})

    # A word for totals, or the blank in its place, is in the first column or the first of text.
    first_text = next((at for at, kind in enumerate(types) if is_text(element_type(kind))), 0)
    labels = [columns[0], columns[first_text]] if first_text else columns[:1]
    nearby = slice(-_NEARBY_ROWS, None)
    if not any(map(_may_label_totals, text(labels, nearby).columns)):
        return 0
    return Totals(lambda: [text(columns, slice(None))], Notation()).count(text(columns, nearby))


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
        exact = [at for at, cell in enumerate(self.cells) if _EXACT.fullmatch(cell)]
        named = exact or [at for at, cell in enumerate(self.cells) if _PHRASE.fullmatch(cell)]
        self.label = named[0] if named else None
        self.word = self.cells[named[0]] if named else ""
        self.is_named_exactly = bool(exact)
        has_only_numbers = len(self.numbers) == sum(map(bool, self.cells))
        self.is_suspect = bool(named) or (has_only_numbers and "" in self.cells[:-1])


class _Number:
    """A number of a last row, with a summary of those above it in the same field."""

    def __init__(self, text: str) -> None:
        self.value = float(text)
        fraction = re.sub(r"[eE].*", "", text).partition(".")[2]
        self.decimals = len(fraction.rstrip("0"))
        self._rounding = 10.0 ** -len(fraction) / 2
        self.count = 0
        self.terms = 0  # Those that are not zero.
        self.total, self.least, self.greatest = 0.0, math.inf, -math.inf

    def add_above(self, numbers: np.ndarray) -> None:
        self.count += len(numbers)
        self.terms += int(np.count_nonzero(numbers))
        self.total += float(numbers.sum())
        self.least = numbers.min(initial=self.least)
        self.greatest = numbers.max(initial=self.greatest)

    def is_outside(self) -> bool:
        return self.count > 0 and not self.least <= self.value <= self.greatest

    def is_far_outside(self) -> bool:
        reach = max(self.greatest - self.least, abs(self.greatest), abs(self.least))
        return self.count > 1 and not self.least - reach <= self.value <= self.greatest + reach

    def is_sum(self) -> bool:
        # A spreadsheet adds the terms before it rounds them for the file.
        slack = math.sqrt(self.terms) if self.decimals and self.is_outside() else 1
        return self.terms > 1 and self._is_near(self.total, slack)

    def is_mean(self) -> bool:
        return self.count > 0 and self._is_near(self.total / self.count, 1)

    def _is_near(self, exact: float, slack: float) -> bool:
        return math.isclose(exact, self.value, rel_tol=1e-6, abs_tol=slack * self._rounding)


class _Comparison:
    """A last row beside the rows `above` it.

    Attributes:
        has_label: Whether one of those has the same word in the same field.
    """

    def __init__(self, row: _LastRow, above: Iterable[pa.Table], notation: Notation) -> None:
        self._row = row
        self._numbers = [_Number(text) for text in row.numbers.values()]
        self.has_label = self._repeats_labels = False
        self._only_blanks = [at for at, cell in enumerate(row.cells) if not cell]  # Of their field.
        for table in above:
            for at, number in zip(row.numbers, self._numbers, strict=True):
                texts = _number_texts(table[at].combine_chunks(), notation).drop_null()
                number.add_above(texts.cast(pa.float64()).to_numpy())
            self._only_blanks = [at for at in self._only_blanks if not table[at].null_count]
            if row.label is not None:
                labels = pc.utf8_trim_whitespace(table[row.label])
                self.has_label |= pc.index(labels, row.word).as_py() >= 0
                self._repeats_labels |= len(labels.unique()) < len(labels)

    def stands_out(self) -> bool:
        """Whether the row has a number beyond all of its field, and far so if it has no label."""
        if self._row.label is None:
            return any(each.is_far_outside() for each in self._numbers)
        return any(each.is_outside() for each in self._numbers)

    def adds_up(self) -> bool:
        """Whether the row has sums of so many terms that it needs no name."""
        terms = sum(each.terms for each in self._numbers if each.is_sum() and each.is_outside())
        return terms >= _CONVINCING_TERMS

    def fits_its_name(self) -> bool:
        """Whether all its numbers are sums, means or counts, or its name leaves no doubt."""
        word, numbers = self._row.word.lower(), self._numbers
        says_mean = any(each in word for each in _MEANS)
        has_sum = any(each.is_sum() for each in numbers)
        has_mean = any(
            each.is_mean() and each.least < each.greatest and (says_mean or each.decimals > 1)
            for each in numbers
        )
        all_fit = all(
            each.is_sum() or each.is_mean() or each.value in (each.count, each.total)
            for each in numbers
        )
        return (all_fit and (has_sum or has_mean)) or "grand" in word or "sub" in word

    def is_unlike_data(self) -> bool:
        # A pivot table has each label once, and its margin may be a weighted mean.
        is_like_margin = not self._repeats_labels and any(n.decimals > 2 for n in self._numbers)
        is_far = any(each.is_far_outside() for each in self._numbers)
        return is_like_margin or is_far or bool(self._only_blanks)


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
