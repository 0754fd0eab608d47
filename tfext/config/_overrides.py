"""Overrides: values addressed by scope path, from code, the command line or a JSON file."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tfext._compat.scopes import ScopePath
from tfext.config import _literals

Overrides: TypeAlias = str | os.PathLike[str] | Mapping[str, object] | Iterable["Overrides"] | None

_ASSIGNMENT = re.compile(r"((?:\\.|[^\\=])*)=(.*)", re.DOTALL)
_PART = re.compile(r"(?:\\.|[^\\/])+", re.DOTALL)
_CHARACTER = re.compile(r"\\.|.", re.DOTALL)
# What people add to JSON: comments and a code fence, then a last comma. Strings are passed over.
_STRING = r'("(?:\\.|[^\\"])*")'
_EXTRAS = [r"(?://|#|```)[^\r\n]*|/\*[\s\S]*?\*/", r",(?=\s*[\]}])"]


@dataclass(frozen=True, eq=False)
class Override:
    """A value for one key in every scope whose path matches."""

    address: str
    scopes: re.Pattern[str]
    key: str
    value: object

    def applies_to(self, path: ScopePath) -> bool:
        return self.scopes.fullmatch("".join(f"{part}/" for part in path)) is not None


def address_of(path: ScopePath, key: str) -> str:
    """The address that matches this key in this scope alone."""
    return "/".join(re.sub(r"[\\/*=]", r"\\\g<0>", part) for part in (*path, key))


def parse_overrides(source: Overrides) -> Iterator[Override]:
    """The overrides in any of the forms that `Config.override` takes, in order."""
    if isinstance(source, Mapping):
        for address, value in source.items():
            yield _override(address, _literals.from_json(value))
    elif isinstance(source, os.PathLike):
        yield from _from_json(Path(source).read_bytes(), f"The file {os.fspath(source)!r}")
    elif isinstance(source, str):
        yield from _from_text(source.strip())
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for item in source:
            yield from parse_overrides(item)
    elif source is not None:  # argparse gives None for an option that was not used.
        raise TypeError(
            "Overrides are 'scope/key=value' strings, mappings, JSON files, or a list of those."
            f" Received: {source!r}"
        )


def _from_text(text: str) -> Iterable[Override]:
    if text.startswith("{"):
        return _from_json(text, "The text")
    if assignment := _ASSIGNMENT.fullmatch(text.removeprefix("--")):
        address, value = map(str.strip, assignment.groups())
        try:
            parsed = _literals.parse(value)
        except ValueError as error:
            raise ValueError(f"In the override of {address!r}, {error}") from None
        return [_override(address, parsed)]
    if text.lower().endswith(".json"):
        return parse_overrides(Path(text))
    raise ValueError(
        f"The override {text!r} has no value. Write it as one argument, such as"
        " 'scale3/block2/stride=1', or name a .json file."
    )


def _from_json(text: str | bytes, what: str) -> Iterable[Override]:
    try:
        text = text.decode(json.detect_encoding(text)) if isinstance(text, bytes) else text
        for extra in _EXTRAS:  # Blanked, so that an error keeps its line and column.
            text = re.sub(f"{_STRING}|{extra}", lambda m: m[1] or re.sub(".", " ", m[0]), text)
        if not text.strip():
            raise ValueError("it is empty. For no overrides, write {}")
        data = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{what} given as overrides is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise ValueError(
            f'{what} given as overrides must hold a JSON object, such as {{"scale3/stride": 1}}.'
            f" It holds: {_literals.describe(data).text[:60]}"
        )
    return parse_overrides(data)


def _override(address: str, value: object) -> Override:
    if not isinstance(address, str):
        raise TypeError(
            f"An override's address is a string like 'scope/key'. Received: {address!r}"
        )
    parts = _PART.findall(address)
    if not parts or not address.endswith(parts[-1]):
        raise ValueError(f"The override {address!r} names no key. Write 'scope/key' or 'key'.")
    *scopes, key = parts
    return Override(
        address="/".join(parts),
        scopes=re.compile("".join(map(_scope_pattern, scopes))),
        key="".join(character[-1] for character in _CHARACTER.findall(key)),
        value=value,
    )


def _scope_pattern(part: str) -> str:
    if part in ("*", "**"):
        return "(?:[^/]+/)*"
    characters = _CHARACTER.findall(part)
    return "".join("[^/]*" if c == "*" else re.escape(c[-1]) for c in characters) + "/"
