"""`Notation`: how a file writes its values as text, and what to advise where one cannot be read."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import SPACES, if_else, show

MAY_BE_MISSING = r"n\.a\.|#.*|nil|unknown|missing|\W+"


@dataclasses.dataclass(frozen=True)
class Notation:
    """What the text of a file's cells means. By default it is just text.

    Attributes:
        is_text: Whether the cells have no types, so that text stands for numbers and times too.
        in_folder: Whether the text is the name of a `key=value` folder.
        missing: Words that mean no value.
        decimal: The decimal mark.
        thousands: The mark between groups of three digits, if any.
        marks_are_guessed: Whether those two follow from the first rows, and not from an option.
        may_be_padded: Whether spaces around a cell were kept though no option says that they count.
        keeps_times: Whether an option says that timestamps count as they are written.
        verbatim: The folded names of the fields of whose text an option says so.
        units: The cells of the first row, if that looks like one of units.
        without_units: The argument that passes over that row.
    """

    is_text: bool = False
    in_folder: bool = False
    missing: Collection[str] = ()
    decimal: str = "."
    thousands: str | None = None
    marks_are_guessed: bool = False
    may_be_padded: bool = False
    keeps_times: bool = False
    verbatim: Collection[str] = ()
    units: Collection[str] = ()
    without_units: str = ""

    def unpadded(self, text: pa.Array) -> pa.Array:
        """Strings without the spaces around them, unless those are known to count."""
        return pc.utf8_trim(text, SPACES) if self.may_be_padded else text

    def without_missing(self, text: pa.Array) -> pa.Array:
        """Strings or bytes, with null for the words that mean no value."""
        if not self.missing:
            return text
        words = pa.array(list(self.missing), pa.binary())
        return if_else(pc.is_in(self.unpadded(text).cast(pa.binary()), words), None, text)

    def as_numbers(self, text: pa.Array) -> pa.Array:
        """Rewrites strings that are meant as numbers, as Python would write them."""
        if self.thousands:
            mark, point = re.escape(self.thousands), re.escape(self.decimal)
            text = self.unpadded(text)
            grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+({point}|$)")
            text = if_else(grouped, pc.replace_substring(text, self.thousands, ""), text)
        if self.decimal == ",":
            # A point must not pass for a decimal mark here: 1.234 may be a thousand times that.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text

    def advice(self, text: str) -> str:
        """Names what would make `text` readable as a number, after a space."""
        text = text.strip()
        is_csv = self.is_text and not self.in_folder
        if text in self.units:
            return f" If the first row is one of units, pass {self.without_units}."
        if is_csv and (formats := " or ".join(_formats_for(text))):
            return f" Say how numbers are written, with format={formats}."
        if is_csv and re.search(r"\d\s*[|;, ]\s*-?\d|^[\[{].*[\]}]$", text, re.DOTALL):
            return " If it is a list, name its separator with format=Csv(lists=...)."
        if re.search(r"\d", text) and text[0] != "#":
            return " Write it as a plain number, such as -1234.5, or read it with fc.parsed_number."
        if not is_csv:
            return " If it means missing, name it in fc.parsed_number(key, missing=[...])."
        if re.fullmatch(MAY_BE_MISSING, text, re.IGNORECASE):
            return f" If it means missing, pass format=Csv(missing=[{show(text)}])."
        return (
            " A field of words needs a categorical column, and a word for no value goes in "
            "format=Csv(missing=[...])."
        )


def _formats_for(number: str) -> Iterator[str]:
    """The options of `Csv` with which `number` can be read."""
    for point, mark in itertools.product(".,", ["", *",.' \xa0\u202f"]):
        whole = rf"\d{{1,3}}({re.escape(mark)}\d{{3}})+" if mark else r"\d*"
        if point != mark and re.fullmatch(rf"[-+]?{whole}(\{point}\d+)?(?<=\d)", number, re.ASCII):
            options = [f"decimal={point!r}"] if point == "," or not mark else []
            if mark:
                options.append(f"thousands={mark!r}")
            yield f"Csv({', '.join(options)})"


def shows_decimal_mark(mark: str, number: str) -> bool:
    """Whether `mark` is the decimal mark of `number`, and cannot set its thousands apart."""
    other = "," if mark == "." else "."
    has_fraction = re.fullmatch(rf"[-+]?(\d+|\d{{1,3}}([{other}]\d{{3}})+)[{mark}]\d+", number)
    return bool(has_fraction) and not re.fullmatch(rf"[-+]?[1-9]\d?\d?[{mark}]\d{{3}}", number)
