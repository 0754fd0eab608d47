"""What to tell the user about a row of a CSV file that has too many or too few cells."""

import pyarrow.csv

from tfext._core.spelling import show
from tfext._reading.formats.csv_chunks import escape_advice
from tfext._reading.formats.csv_header import Header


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
