"""What to tell the user about a CSV file: the option that it needs, or what looks wrong in it."""

import itertools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext._core.spelling import SPACES, show
from tfext._reading.formats.csv_chunks import escape_advice
from tfext._reading.formats.csv_header import Header
from tfext._reading.formats.csv_lists import are_printed_lists
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.texts import respelled_instants

_MISSING = r"n/?a|n\.a\.|#.*|<na>|nat|none|null|nil|\\n|unknown|missing|\W+"


def for_number(text: str) -> str:
    """Names what would make `text` readable as a number."""
    if formats := " or ".join(_formats_for(text)):
        return f" Say how numbers are written, with format={formats}."
    if re.search(r"\d\s*[|;, ]\s*-?\d|^[\[{].*[\]}]$", text, re.DOTALL):
        return " If it is a list, name its separator with format=Csv(lists=...)."
    if re.search(r"\d", text) and text[0] != "#":
        return " Write it as a plain number, such as -1234.5."
    advice = f" If it means missing, pass format=Csv(missing=[{show(text)}])."
    if re.fullmatch(_MISSING, text.strip(), re.IGNORECASE):
        return advice
    return (
        " A field of words needs a categorical column, and a row of units or totals needs "
        f"skip_bad_rows=True.{advice}"
    )


def _formats_for(number: str) -> Iterator[str]:
    """The options with which `number` can be read."""
    for point, mark in itertools.product(".,", ["", *",.' \xa0\u202f"]):
        whole = rf"\d{{1,3}}({re.escape(mark)}\d{{3}})+" if mark else r"\d*"
        if point != mark and re.fullmatch(rf"[-+]?{whole}(\{point}\d+)?(?<=\d)", number, re.ASCII):
            options = ["decimal=','"] * (point == ",") + [f"thousands={mark!r}"] * bool(mark)
            yield f"Csv({', '.join(options)})"


def for_misfit(row: pyarrow.csv.InvalidRow, header: Header, is_first: bool, is_named: bool) -> str:
    """Describes a row with too many or too few cells."""
    extra = row.actual_columns - row.expected_columns
    advice = f"A cell that holds {header.separator!r} must be quoted."
    if extra < 0:
        advice = "If rows leave out empty cells at their end, pass Csv(pad_short_rows=True)."
    if row.actual_columns == 1:
        advice += " If it is a note and no row, delete it, or pass skip_bad_rows=True."
    if is_first and is_named:
        advice += " Check Csv(names=...), or pass over a title with Csv(skip_lines=1)."
    elif is_first and extra == 1:
        # Written out only if short, since code that is cut off cannot be pasted.
        names = repr(header.names)[1:-1] if len(header.names) <= 50 else "*the_header"

        def with_names(listed: str) -> str:
            return f"pass format=Csv(names=[{listed}], skip_lines={header.lines})."

        index = with_names(f"'index', {names}")
        advice = f"If rows start with an index that the header does not name, {index} {advice}"
        if row.text.rstrip().endswith(header.separator):
            spare = with_names(f"{names}, ''")
            advice = f"If rows end with a spare separator, {spare} {advice}"
    return (
        f"the row {show(row.text)} has {row.actual_columns} cells instead of "
        f"{row.expected_columns}. {advice}{escape_advice(row.text.encode())}"
    )


def for_categories(key: str, cells: pa.Array, check_times: bool) -> Iterator[str]:
    """Says where cells give other categories than the table that they were written from."""
    [first] = cells.drop_null()[:1].to_pylist() or [None]
    if not isinstance(first, str):
        return
    if re.match(r"\[|\{[^:]*$|set\(\)", first) and are_printed_lists(cells):
        yield (
            f"{key!r} holds lists such as {show(first)}, and each is read as one category. To "
            f"read their values, pass format=Csv(lists={{{key!r}: ','}})."
        )
    if check_times and re.match(r"\d{4}-\d\d-\d\d[T ]\d", first):
        stored = respelled_instants(cells)
        if (row := pc.index(pc.equal(stored, cells), False).as_py()) >= 0:
            yield (
                f"{key!r} holds the text {show(cells[row].as_py())}, but that instant is the "
                f"category {show(stored[row].as_py())} in a DataFrame or in Parquet. To match "
                f"those, pass format=Csv(times=[{key!r}]); to keep the text, Csv(times=[])."
            )


def for_spaced_words(key: str, words: Sequence[str]) -> Iterator[str]:
    """Names words that no trimmed cell can match. Raises where a vocabulary has no others."""
    if spaced := [word for word in words if word != word.strip(SPACES)]:
        doubt = (
            f"the vocabulary of {key!r} has {show(spaced[0])}, which no cell can match, since "
            "spaces around cells are removed. Pass format=Csv(trim=False), or strip the words."
        )
        if len(spaced) == sum(map(bool, words)):
            raise DataError(doubt)
        yield doubt
