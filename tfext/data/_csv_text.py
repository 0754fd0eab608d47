"""The text of a CSV file: where its header is, and where its rows end."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TextIO

from tfext.data._format import Fault, fold, show

SEPARATORS = [",", "\t", ";", "|"]
MAX_TITLE_LINES = 100
MAX_ROW_LENGTH = 16 << 20
_CHUNK_LENGTH = 2 << 20


class Header(NamedTuple):
    names: list[str]
    separator: str
    rest: str  # What was read from the file beyond the header.


def read_start(file: TextIO, skip_lines: int) -> list[str]:
    """Returns the lines among which the header must be."""
    lines: list[str] = []
    length = 0
    for number in range(skip_lines + MAX_TITLE_LINES + 1):
        line = file.readline(MAX_ROW_LENGTH + 1)
        if len(line) > MAX_ROW_LENGTH:
            raise _too_long(line)
        if not line:
            break
        if number >= skip_lines:
            lines.append(line if number else line.removeprefix("\ufeff"))
            length += len(line)
        if length > MAX_ROW_LENGTH:
            break
    return lines


def find_header(
    lines: list[str], keys: Collection[str], separators: Sequence[str], quote: str | None
) -> Header:
    """Returns the first line that names all keys or, failing that, the one that names most."""
    wanted = {fold(key) for key in keys}
    best: tuple[list[str], str, int] = [], separators[0], len(lines)
    best_score = -1, False
    for start in range(len(lines)):
        options = [(*_cells(lines, start, separator, quote), separator) for separator in separators]
        names, end, separator = max(
            options, key=lambda option: (len(wanted & set(map(fold, option[0]))), len(option[0]))
        )
        # A title may spell the only key, so a line of several names is the better header.
        score = len(wanted & set(map(fold, names))), sum(map(bool, names)) > 1
        if score > best_score:
            best, best_score = (names, separator, end), score
        if score == (len(wanted), True):
            break
    return Header(best[0], best[1], "".join(lines[best[2] :]))


def assume_header(
    lines: list[str], names: Sequence[str], separators: Sequence[str], quote: str | None
) -> Header:
    """Returns `names`, with the separator that first gives a line as many cells."""
    fitting = (
        separator
        for start, separator in itertools.product(range(len(lines)), separators)
        if len(_cells(lines, start, separator, quote)[0]) == len(names)
    )
    commonest = max(separators, key="".join(lines).count)
    return Header(list(names), next(fitting, commonest), "".join(lines))


def _cells(
    lines: list[str], start: int, separator: str, quote: str | None
) -> tuple[list[str], int]:
    """Returns the cells of the row that begins on line `start`, and the line after its last."""
    reader = csv.reader(
        lines[start:],
        delimiter=separator,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
    )
    try:
        return [cell.strip() for cell in next(reader)], start + reader.line_num
    except csv.Error:  # A cell too long to be a name.
        return [], start + 1


def chunks(file: TextIO, header: Header, quote: str | None, trim: bool) -> Iterator[str]:
    """Yields the rest of the file in pieces of whole rows.

    Arrow could stream the file itself, but it reads far ahead, and it lets an unclosed quote
    swallow the rows that follow.
    """
    quoting = _Quoting(header.separator, quote or '"', trim)
    pending = header.rest
    while True:
        more = file.read(_CHUNK_LENGTH)
        text = pending + (more or "\n")
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        rows = text[:end]
        if quote and quote in rows:
            end = quoting.end_of_rows(rows)
            rows = quoting.tighten(text[:end])
        pending = text[end:]
        if len(pending) > MAX_ROW_LENGTH:
            raise _too_long(pending)
        if rows.strip("\r\n"):
            yield rows
        if not more:
            break
    if pending:
        raise Fault(
            f"a quote is never closed in the row {show(pending)}. If quotes are ordinary "
            "characters in this file, pass format=Csv(quote=None)."
        )


def _too_long(row: str) -> Fault:
    return Fault(
        f"the row {show(row[:100])} is longer than the limit of {MAX_ROW_LENGTH:,} characters. "
        "Look for a quote that is never closed."
    )


class _Quoting:
    """A quote opens a cell only as its first character; elsewhere it is an ordinary one."""

    def __init__(self, separator: str, quote: str, trim: bool) -> None:
        self._quote = quote
        self._trim = trim and separator != " "
        s, q = re.escape(separator), re.escape(quote)
        cell = rf"{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*{q}(?!{q})"
        start = rf"(?<![^{s}\r\n])"
        space = " *+" if self._trim else ""
        self._cell = re.compile(rf"{start}{space}({cell})")
        self._opening = re.compile(rf"{start}{space}{q}")
        self._strict = re.compile(rf"(?:[^{q}]*+{start}{cell}(?= *+[{s}\r\n]))*")
        self._closed = re.compile(rf" *+[{s}\r\n]")

    def end_of_rows(self, text: str) -> int:
        """Returns where the last whole row of `text` ends."""
        strict = self._strict.match(text)
        position = strict.end() if strict else 0
        while opening := self._opening.search(text, position):
            cell = self._cell.match(text, opening.start())
            if cell is None:
                return self._start_of_row(text, opening.start())
            if not self._closed.match(text, cell.end()):
                raise Fault(
                    f"text follows the closing quote of the cell {show(cell[1])}. Double each "
                    "quote inside a quoted cell, or pass format=Csv(quote=None) if quotes are "
                    "ordinary characters in this file."
                )
            position = cell.end()
        return len(text)

    def _start_of_row(self, text: str, position: int) -> int:
        masked = self._cell.sub(lambda cell: "x" * len(cell[0]), text[:position])
        return max(masked.rfind("\n"), masked.rfind("\r")) + 1

    def tighten(self, text: str) -> str:
        """Removes spaces before opening quotes, where Arrow would not see a quoted cell."""
        return self._cell.sub(r"\1", text) if self._trim and f" {self._quote}" in text else text
