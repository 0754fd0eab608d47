"""Lists in the cells of a CSV file: between separators, or as a program printed them."""

import ast
import json
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import if_else, show
from tfext._reading.formats.arrays import lists_like
from tfext._reading.formats.errors import DataError

_BRACKETED = r"(?s)^(\[.*\]|\{.*\}|\(.*,.*\)|\(\)|set\(\))$"
_PRINTED = r"""^[\[({]+\s*(b?['"]|np\.|array\()"""  # A start that no plain value has.
_NULLS = {"[": {"None", "null", "NULL", "nan", "NaN", "<NA>"}, "{": {"NULL"}}
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf)"
_WORD = "|".join([_NUMBER, "True", "False", r"\.\.\.", *sorted(_NULLS["["])])
_QUOTED = r"""(?P<quoted>b?'(?:[^'\\]|\\.)*'|b?"(?:[^"\\]|\\.)*")"""
_BRACKETS = r"(?P<open>[\[{])|(?P<close>[\]}])"
_CALLS = r"(?:np\.\w+|array|list|Decimal)\(|dtype=[^)]*|\)"
# Python, NumPy and JSON quote all text. DuckDB and Postgres leave most of it bare.
_PYTHON = rf"{_BRACKETS}|{_QUOTED}|(?P<bare>{_WORD})(?=[\s,\])}}])|{_CALLS}|[\s,]+"
_DUCKDB = rf"""{_BRACKETS}|{_QUOTED}(?=\s*[,\]}}])|[\s,]+|(?P<bare>(?!['"])[^,\[\]{{}}]+)"""
_POSTGRES = rf"""(?P<open>{{)|(?P<close>}})|{_QUOTED}(?=[,}}])|,|(?P<bare>(?!np\.)[^\s,"{{}}]+)"""
_GRAMMARS = {"(": [_PYTHON], "[": [_PYTHON, _DUCKDB], "{": [_POSTGRES, _PYTHON, _DUCKDB]}
# Lists that need no parser: of numbers, or of quoted text with no comma, quote or escape in it.
_ITEM = rf"""(?:{_NUMBER}|'[^'",\\]*'|"[^'",\\]*")"""
_SIMPLE = rf"^(?:[\[{{](?:{_ITEM}(?:, ?{_ITEM})*)?[\]}}])?$"


class ListSplitter:
    """Splits the cells of one field of one file. The first of them tell how lists are written.

    An empty list is null, as an empty cell is.
    """

    def __init__(self, key: str, separator: str, missing: Sequence[str], trim: bool | None) -> None:
        self._key, self._separator, self._trim = key, separator, trim
        self._absent = pa.array(["", *missing])
        self.is_printed: bool | None = None

    def __call__(self, text: pa.Array) -> pa.Array:
        text = if_else(pc.is_in(text, self._absent), None, text)
        if self.is_printed is None and text.null_count < len(text):
            are_all_bracketed = _matches(text, _BRACKETED).false_count == 0
            self.is_printed = are_all_bracketed or are_printed_lists(text)
        if not self.is_printed:
            lists = pc.split_pattern(text, self._separator)
            values = lists.flatten()
        elif pc.match_substring_regex(text, _SIMPLE).false_count == 0:
            inside = pc.utf8_slice_codeunits(text, 1, -1)
            lists = pc.split_pattern(if_else(pc.equal(inside, ""), None, inside), ",")
            values = pc.ascii_trim(pc.ascii_ltrim(lists.flatten(), " "), "'\"")
        else:
            rows = [self._parse(cell) if cell else [] for cell in text.to_pylist()]
            lists = pa.array([row or None for row in rows], pa.list_(pa.string()))
            values = lists.flatten()
        # By default, quotes show that the spaces within them count.
        trim = not self.is_printed if self._trim is None else self._trim
        return lists_like(lists, pc.utf8_trim_whitespace(values) if trim else values)

    def _parse(self, cell: str) -> list[str | None]:
        text = cell.strip()
        if re.match(_BRACKETED, text):
            text = text.removeprefix("set")
            listed = f"[{text[1:-1]}]" if text[0] == "(" else text
            for grammar in _GRAMMARS[text[0]]:
                try:
                    values = _values(listed, re.compile(grammar, re.DOTALL), self._separator)
                except (SyntaxError, ValueError) as problem:
                    raise DataError(
                        f"{self._key!r} has the list {show(cell)}: {problem}."
                    ) from None
                if values is not None:
                    return values
        if re.match(_PRINTED, text):
            raise DataError(
                f"{self._key!r} has the cell {show(cell)}, which starts like a list but is not a "
                "whole one of numbers or text."
            )
        return list(cell.split(self._separator))


def are_printed_lists(text: pa.Array) -> bool:
    return _matches(text, _PRINTED).true_count > 0


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(pc.ascii_trim_whitespace(text), pattern)


def _values(text: str, grammar: re.Pattern[str], separator: str) -> list[str | None] | None:
    """The values in a list and the lists within it, or None if `grammar` does not describe it."""
    values: list[str | None] = []
    starts: list[int] = []
    lengths: dict[int, int] = {}  # By depth.
    position = 0
    while token := grammar.match(text, position):
        position, kind = token.end(), token.lastgroup
        if kind == "open":
            starts.append(len(values))
        elif kind == "quoted":
            values.append(_unquoted(token[kind]))
        elif kind == "bare":
            if token[kind] == "..." and text[position].isspace():
                raise ValueError("NumPy left values out of it. Call tolist() before to_csv()")
            words = map(str.strip, token[kind].split(separator.strip() or ","))
            values += [None if word in _NULLS[text[0]] else word for word in words]
        elif kind == "close":
            length = len(values) - starts.pop()
            if not starts:
                return values if position == len(text) else None
            if lengths.setdefault(len(starts), length) != length:
                raise ValueError("the lists within it differ in length")
    return None


def _unquoted(token: str) -> str:
    if "\\" not in token:
        return token.removeprefix("b")[1:-1]
    if token[0] == '"' and not re.search(r"\\[^\"\\/bfnrtu]", token.replace("\\\\", "")):
        text = json.loads(token, strict=False)
    else:
        text = ast.literal_eval(token.replace("\n", "\\n").replace("\r", "\\r"))
    return (text if isinstance(text, bytes) else text.encode()).decode()
