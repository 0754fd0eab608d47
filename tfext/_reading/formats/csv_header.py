"""Finding the header of a CSV file, and the separator with it."""

import codecs
import csv
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tfext._core.spelling import fold
from tfext._reading.formats import csv_chunks

SEPARATORS = [",", "\t", ";", "|"]
MAX_TITLE_LINES = 100
_START_BYTES = 1 << 16


class Header(NamedTuple):
    names: list[str]
    separator: str
    rest: bytes  # What was read from the file beyond the header.


def read_start(file: Any, skip_lines: int) -> list[bytes]:
    """Returns the first lines of a UTF-8 file. The last may be unfinished."""
    start, size = b"", _START_BYTES
    while more := file.read(size):
        start += more
        size *= 2
        if len(start.splitlines()) > skip_lines + MAX_TITLE_LINES + 1:
            break
        if len(start) > csv_chunks.MAX_ROW_BYTES:
            csv_chunks.check_length(max(start.splitlines(), key=len))
            if len(start.splitlines()) > skip_lines + 1:
                break
    return start.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)[skip_lines:]


def _decode(lines: list[bytes]) -> list[str]:
    """The lines among which the header must be."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    return [decoder.decode(line) for line in lines[: MAX_TITLE_LINES + 1]]


def find_header(
    start_of_file: list[bytes], keys: Collection[str], separators: Sequence[str], quote: str | None
) -> Header:
    """Returns the first line that names all keys or, failing that, the one that names most."""
    lines = _decode(start_of_file)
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
    return Header(best[0], best[1], b"".join(start_of_file[best[2] :]))


def assume_header(
    start_of_file: list[bytes], names: Sequence[str], separators: Sequence[str], quote: str | None
) -> Header:
    """Returns `names`, with the separator that first gives a line as many cells."""
    lines = _decode(start_of_file)
    fitting = (
        separator
        for start, separator in itertools.product(range(len(lines)), separators)
        if len(_cells(lines, start, separator, quote)[0]) == len(names)
    )
    commonest = max(separators, key="".join(lines).count)
    return Header(list(names), next(fitting, commonest), b"".join(start_of_file))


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
